"""SGLang. The kernels that it shares with vLLM are in that module."""

import re

from auditor.frameworks.framework import Framework, Operator, Weights
from auditor.libraries.names import NUMBER, identifier, template_args
from auditor.model.bounds import Groups
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, Role
from auditor.model.signature import Signature
from auditor.model.step import Phase, Step

SMALLEST_GROUP = 32
VALUES_PER_THREAD = 16  # of both quantisers, whatever the group's size
_FUSES_ACTIVATION_AT = 7  # among the template arguments of the v2 kernel, and of the flat kernel's trait
_STEP = re.compile(rf"step\[(?:EXTEND bs=\d+ toks={NUMBER}|DECODE bs={NUMBER})\]")
_BETWEEN_STEPS = ("resolve_future_token_ids_kernel", "clamp_position_kernel", "compute_position_kernel")


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    match kind := identifier(name):
        case "per_token_group_quant_flat_kernel":
            return _quantiser(template_args(name, "QuantTrait"), launch)
        case "per_token_group_quant_8bit_v2_kernel" if "NaiveScheduler" in name:
            return _quantiser(template_args(name, kind), launch)
        case "per_token_quant_fp8_kernel" | "per_token_quant_fp8_small_batch_kernel":
            return Kernel(Role.QUANTISE, feeds="tensor")
    return Kernel(Role.SAMPLE) if kind in _BETWEEN_STEPS else None


def _quantiser(args: list[str], launch: Signature) -> Kernel:
    fused = args[_FUSES_ACTIVATION_AT : _FUSES_ACTIVATION_AT + 1] == ["true"]
    groups_each = launch.threads * VALUES_PER_THREAD // SMALLEST_GROUP
    counts = range((launch.workgroups - 1) * groups_each + 1, launch.workgroups * groups_each + 1)
    groups = Groups(counts, SMALLEST_GROUP) if launch.workgroups and counts else None
    return Kernel(Role.ACTIVATION if fused else Role.QUANTISE, feeds="block", groups=groups, gated=fused)


def step_mark(text: str) -> Step | None:
    if not (found := _STEP.match(text)):
        return None
    return Step(int(found[1]), Phase.PREFILL) if found[1] else Step(int(found[2]), Phase.DECODE)


FRAMEWORK = Framework(
    "sglang",
    decode,
    telltale=r"sglang::|sgl_hip::|sgl_kernel::|create_flashinfer_kv_indices_triton|resolve_future_token_ids|^step\[",
    operators={
        "sgl_kernel::fp8_blockwise_scaled_mm": Operator(0, 1, Weights.K_BY_N),
        "sgl_kernel::fp8_scaled_mm": Operator(0, 1, Weights.K_BY_N),
        "sglang::deep_gemm_fp8_fp8_bf16_nt": Operator(0, 2, Weights.N_BY_K),
        "sglang::deep_gemm_mxfp8_fp8_bf16_nt": Operator(0, 2, Weights.N_BY_K),
        "sglang::flashinfer_gemm_fp8_nt_groupwise": Operator(0, 1, Weights.N_BY_K),
        "sglang::fp8_blockwise_scaled_mm": Operator(1, 2, Weights.K_BY_N),
        "sglang::tiny_gemm_bf16": Operator(0, 1, Weights.N_BY_K),
    },
    mark_prefix="step[",
    step_mark=step_mark,
)
