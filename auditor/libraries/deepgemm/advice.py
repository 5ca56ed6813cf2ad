"""What to do about DeepGEMM where it is slow. Checked against vLLM 0.26 and SGLang 1.0."""

from auditor.libraries.advising import Advice, Remedy

ADVICE = (
    Advice(
        ("padded-expert-tiles",),
        Remedy(
            "Triton's expert kernel has tiles from 16 rows. It is about half as fast on long prefills, so switch "
            "where small steps take most of the time.",
            vllm="pass --moe-backend triton, or set VLLM_MOE_USE_DEEP_GEMM=0.",
            sglang="pass --moe-runner-backend triton.",
        ),
    ),
    Advice(
        ("slow-quantiser",),
        Remedy(
            "DeepGEMM needs its scales in a layout of its own. Use a quantiser that writes it in one pass, or "
            "another FP8 backend.",
            vllm="try --linear-backend cutlass.",
            sglang="try --fp8-gemm-backend flashinfer_trtllm on SM100.",
        ),
        lambda group: group.quantiser_ns > group.glue_ns,
    ),
)
