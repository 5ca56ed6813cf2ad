"""What to do about aiter's own kernels where they are slow. Checked against aiter e4048607."""

from auditor.libraries.advising import TUNABLE, Advice, Remedy

EXPERTS = Advice(
    TUNABLE,
    Remedy(
        "Tune these experts with aiter's csrc/ck_gemm_moe_2stages_codegen/gemm_moe_tune.py, and name the table in "
        "AITER_CONFIG_FMOE."
    ),
    lambda group: bool(group.gemm.grouped),
)

ADVICE = (
    EXPERTS,
    Advice(
        TUNABLE,
        Remedy(
            "aiter's Triton kernels take a default tile, in silence, for a weight that has no table. Audit with "
            "--tables aiter/ops/triton/configs/gemm to list those."
        ),
        lambda group: group.path.family in ("aiter-triton", "aiter-gluon"),
    ),
)
