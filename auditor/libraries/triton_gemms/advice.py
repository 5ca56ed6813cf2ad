"""What to do about the Triton GEMMs where they are slow. Checked against vLLM 0.26 and SGLang 1.0."""

from collections.abc import Sequence

from auditor.libraries.advising import TUNABLE, Advice, Outclassed, Remedy
from auditor.libraries.triton_gemms.tables import Engine, table_name
from auditor.model.group import Group


def _is_block_fp8(group: Group) -> bool:
    return group.path.family == "triton-blockwise-fp8"


def _is_fused_moe(group: Group) -> bool:
    return group.launch.name.startswith("fused_moe_kernel")


def _table(group: Group, others: Sequence[Group], framework: str) -> str | None:
    return table_name(group, others, Engine(framework)) if framework in (Engine.VLLM, Engine.SGLANG) else None


# sglang#6890 and sglang#22300 report about 3, both in decode.
OUTCLASSED = (
    Outclassed(
        lambda group: _is_block_fp8(group) and group.rank.gpu.arch in ("sm90", "sm100", "sm103"),
        2,
        "Block FP8 runs on Triton, which engines take on this GPU only when DeepGEMM and their other kernels refuse.",
    ),
)

ADVICE = (
    Advice(
        ("fallback-kernel",),
        Remedy(
            "DeepGEMM needs a BF16 model, 128x128 blocks, N % 64 == 0 and K % 128 == 0.",
            vllm="pass --dtype bfloat16, and --linear-backend deep_gemm or cutlass.",
            sglang="pass --dtype bfloat16, or on SM100 --fp8-gemm-backend flashinfer_trtllm.",
        ),
    ),
    Advice(
        ("small-expert-tiles",),
        Remedy(
            "Grouped DeepGEMM is about twice as fast on long prefills, and slower on small steps.",
            vllm="try --moe-backend deep_gemm, or tune with benchmarks/kernels/benchmark_moe.py --tune.",
            sglang="try --moe-runner-backend deep_gemm, or tune with benchmark/kernels/fused_moe_triton.",
        ),
        lambda group: _is_fused_moe(group) and group.gemm.dtype == "fp8" and group.rank.gpu.arch == "sm90",
    ),
    Advice(
        TUNABLE,
        Remedy(
            "Give the expert kernel a tuning table for this model and GPU.",
            vllm="write one with benchmarks/kernels/benchmark_moe.py --tune, and name its folder in "
            "VLLM_TUNED_CONFIG_FOLDER.",
            sglang="write one with benchmark/kernels/fused_moe_triton, and name its folder in SGLANG_MOE_CONFIG_DIR.",
        ),
        _is_fused_moe,
        _table,
    ),
    Advice(
        TUNABLE,
        Remedy(
            "Give the kernel a tuning table for this weight and GPU.",
            vllm="benchmarks/kernels/benchmark_w8a8_block_fp8.py writes one.",
        ),
        _is_block_fp8,
        _table,
    ),
)
