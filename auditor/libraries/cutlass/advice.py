"""What to do about the CUTLASS GEMMs where they are slow. Checked against vLLM 0.26 and SGLang 1.0."""

from auditor.libraries.advising import Advice, Remedy

ADVICE = (
    Advice(
        ("small-tile-large-m", "cliff"),
        Remedy(
            "Block FP8 takes the swapAB tile whenever M % 4 != 0, so pad M to a multiple of 4.",
            vllm="upgrade to 0.36, or on Hopper and SM100 pass --linear-backend deep_gemm.",
            sglang="try another --fp8-gemm-backend.",
        ),
        lambda group: group.path.family == "cutlass-blockwise-fp8" and bool(group.path.swap_ab),
    ),
    Advice(
        ("oversized-tile",),
        Remedy(
            "DeepGEMM has smaller tiles for decode.",
            vllm="on Hopper and SM100, pass --linear-backend deep_gemm, and check that VLLM_USE_DEEP_GEMM is not 0.",
            sglang="on Hopper and SM100, pass --fp8-gemm-backend deep_gemm.",
        ),
        lambda group: group.path.family == "cutlass-blockwise-fp8",
    ),
)
