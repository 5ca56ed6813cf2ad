"""What to do about Marlin where it is slow. Checked against vLLM 0.26 and SGLang 1.0."""

from auditor.libraries.advising import Advice, Outclassed, Remedy
from auditor.model.group import Group

LARGE_M = ("weight-only-large-m",)
_WITH_FP4_UNITS = ("sm100", "sm103", "sm120", "sm121")

# Measured on an H100: Machete is 1.7 to 2 times as fast on the int4 captures in traces/vllm. AIConfigurator has
# 1.75 there for experts on Triton's MXFP4 kernel, and 1.7 on a B200 for those on TensorRT-LLM's.
OUTCLASSED = (
    Outclassed(
        lambda group: group.rank.gpu.arch in ("sm90", "sm100", "sm103"),
        1.7,
        "Marlin multiplies with Ampere's instructions, which reach about 60% of this GPU's rate or less.",
    ),
)


def _has_fp4_units(group: Group) -> bool:
    weights = group.gemm.w.type
    return bool(weights and weights.unit == "fp4" and group.rank.gpu.arch in _WITH_FP4_UNITS)


def _is_dense_integer_on_hopper(group: Group) -> bool:
    weights = group.gemm.w.type
    return bool(weights and weights.unit == "int8" and group.rank.gpu.arch == "sm90" and not group.gemm.grouped)


ADVICE = (
    Advice(
        LARGE_M,
        Remedy(
            "Run the experts on the FP4 units. That quantises the activations too, so check accuracy.",
            vllm="try --moe-backend flashinfer_cutlass, or flashinfer_trtllm on SM100; older releases need an upgrade.",
            sglang="try --moe-runner-backend flashinfer_cutlass for NVFP4, or flashinfer_mxfp4 for MXFP4.",
        ),
        lambda group: _has_fp4_units(group) and bool(group.gemm.grouped),
    ),
    Advice(
        LARGE_M,
        Remedy(
            "Run these on the FP4 units. That needs a checkpoint with scales for its activations.",
            vllm="try --linear-backend cutlass or flashinfer_cutlass.",
            sglang="try --fp4-gemm-backend flashinfer_cutlass.",
        ),
        _has_fp4_units,
    ),
    Advice(
        LARGE_M,
        Remedy(
            "Use a kernel written for Hopper, or an FP8 checkpoint if prefill matters most.",
            vllm=(
                "that is Machete: take MacheteLinearKernel out of VLLM_DISABLED_KERNELS, or pass --linear-backend "
                "machete to see why it was refused. It needs N % 128 == 0 and K % 64 == 0 on each rank."
            ),
        ),
        _is_dense_integer_on_hopper,
    ),
    Advice(
        LARGE_M,
        Remedy(
            "Choose another expert backend, or an FP8 checkpoint with quantised activations if prefill matters most.",
            vllm="try --moe-backend triton for FP8 or MXFP4 weights.",
            sglang="try --moe-runner-backend triton for FP8 weights.",
        ),
        lambda group: bool(group.gemm.grouped),
    ),
    Advice(LARGE_M, Remedy("If prefill matters most, serve a checkpoint whose activations are quantised too.")),
)
