"""What to do about Composable Kernel's GEMMs, as aiter runs them. Checked against aiter e4048607."""

from auditor.libraries.advising import TUNABLE, Advice, Remedy
from auditor.libraries.aiter.advice import EXPERTS

ADVICE = (
    EXPERTS,
    Advice(
        TUNABLE,
        Remedy(
            'aiter takes a default tile for shapes that its table lacks, and logs each as "not found tuned config". '
            "Tune those with its csrc/ck_gemm_a8w8_blockscale/gemm_a8w8_blockscale_tune.py, and name the table in "
            "AITER_CONFIG_GEMM_A8W8_BLOCKSCALE."
        ),
        lambda group: group.gemm.dtype == "fp8" and group.gemm.w.scaling == "block",
    ),
    Advice(TUNABLE, Remedy('Tune the shapes that aiter logs as "not found tuned config", with its csrc/ck_gemm_*.')),
)
