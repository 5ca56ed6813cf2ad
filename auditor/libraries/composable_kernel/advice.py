"""What to do about Composable Kernel's GEMMs, as aiter runs them. Checked against aiter e4048607."""

from auditor.libraries.advising import Advice, Remedy

_UNTUNED = ("small-tile-large-m", "small-tile-large-output", "oversized-tile", "slow-site", "below-roofline", "cliff")

ADVICE = (
    Advice(
        (*_UNTUNED, "small-expert-tiles", "padded-expert-tiles"),
        Remedy(
            "aiter has no tuned row for these experts. Make one with its csrc/ck_gemm_moe_2stages_codegen/"
            "gemm_moe_tune.py, and name the table in AITER_CONFIG_FMOE."
        ),
        lambda group: bool(group.gemm.grouped),
    ),
    Advice(
        _UNTUNED,
        Remedy(
            'aiter takes a default tile for shapes that its table lacks, and logs each as "not found tuned config". '
            "Tune those with its csrc/ck_gemm_a8w8_blockscale/gemm_a8w8_blockscale_tune.py, and name the table in "
            "AITER_CONFIG_GEMM_A8W8_BLOCKSCALE."
        ),
        lambda group: group.gemm.dtype == "fp8" and group.gemm.w.scaling == "block",
    ),
    Advice(_UNTUNED, Remedy('Tune the shapes that aiter logs as "not found tuned config", with its csrc/ck_gemm_*.')),
)
