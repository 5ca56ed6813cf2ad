"""What to do about the kernels of rocBLAS and hipBLASLt where they are slow."""

from auditor.libraries.advising import TUNABLE, Advice, Remedy

ADVICE = (
    Advice(
        (*TUNABLE, "one-shape-two-paths"),
        Remedy(
            "The library's first choice is often not its best; hipblaslt-bench --algo_method all times the others.",
            pytorch="PYTORCH_TUNABLEOP_ENABLED=1 times every solution for each shape, and keeps the fastest.",
        ),
    ),
)
