"""What to do about the kernels of rocBLAS and hipBLASLt where they are slow."""

from auditor.libraries.advising import Advice, Remedy

ADVICE = (
    Advice(
        (
            "small-tile-large-m",
            "small-tile-large-output",
            "oversized-tile",
            "few-workgroups",
            "one-shape-two-paths",
            "cliff",
            "slow-site",
            "below-roofline",
        ),
        Remedy(
            "The library's first choice is often not its best; hipblaslt-bench --algo_method all times the others.",
            pytorch="PYTORCH_TUNABLEOP_ENABLED=1 times every solution for each shape, and keeps the fastest.",
        ),
    ),
)
