"""What to do about llama.cpp's GEMMs where they are slow. Checked against llama.cpp f5e6915c2."""

from auditor.libraries.advising import Advice, Remedy

ADVICE = (
    Advice(
        ("cliff", "one-shape-two-paths"),
        Remedy("Compare builds of llama.cpp with -DGGML_CUDA_FORCE_MMQ=ON and with -DGGML_CUDA_FORCE_CUBLAS=ON."),
    ),
)
