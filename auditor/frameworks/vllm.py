"""The kernels that vLLM and SGLang run between GEMMs, whose grids give the number of tokens."""

import re
from dataclasses import replace

from auditor.libraries.names import dtype_in, identifier, integers, template_args
from auditor.model.bounds import Bounds, Groups, Shape, cdiv
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, Role
from auditor.model.signature import Signature

FAMILIES = ()
GROUP = 128
THREADS_PER_GROUP = 16
# Kernels with one workgroup a token: their role, and the scaling of the GEMM that reads their output.
_ONE_ROW_EACH = {
    "fused_add_rms_norm_kernel": (Role.NORM, ""),
    "FusedAddRMSNormKernel": (Role.NORM, ""),
    "rms_norm_kernel": (Role.PLAIN_NORM, ""),
    "RMSNormKernel": (Role.PLAIN_NORM, ""),
    "fused_add_rms_norm_static_fp8_quant_kernel": (Role.NORM, "tensor"),
    "rms_norm_static_fp8_quant_kernel": (Role.NORM, "tensor"),
    "rms_norm_dynamic_per_token_quant_kernel": (Role.NORM, "tensor"),
    "rms_norm_per_block_quant_kernel": (Role.NORM, "block"),
    "act_and_mul_kernel": (Role.ACTIVATION, ""),
    "act_and_mul_quant_kernel": (Role.ACTIVATION, "tensor"),
    "silu_and_mul_per_block_quant_kernel": (Role.ACTIVATION, "block"),
    "rotary_embedding_kernel": (Role.ATTENTION, ""),
    "dynamic_per_token_scaled_fp8_quant_kernel": (Role.QUANTISE, "tensor"),
    "dynamic_per_token_scaled_fp8_quant_kernel_strided": (Role.QUANTISE, "tensor"),
    "scaled_fp8_quant_kernel_strided": (Role.QUANTISE, "tensor"),
    "scaled_fp8_quant_kernel_strided_dynamic": (Role.QUANTISE, "tensor"),
    "scaled_fp8_quant_kernel_strided_group_shape": (Role.QUANTISE, "tensor"),
}


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    kind = identifier(name)
    args = template_args(name, kind)
    if kind in _ONE_ROW_EACH:
        return _one_row_each(kind, args, name, launch)
    if re.match(r"triton_(red|per)_fused\w*(rsqrt|rms_norm)", kind):
        # Inductor usually gives a workgroup one row of a wide norm, but autotuning can give it more.
        return Kernel(Role.NORM, rows=launch.workgroups, rows_certain=False)
    if not launch.workgroups:
        return None
    count = launch.workgroups
    match kind:
        case "per_token_group_quant_8bit_kernel" if args and dtype_in(args[0]):
            groups = _shared_memory_groups(count, launch.threads // THREADS_PER_GROUP, old_release=len(args) <= 5)
        case "per_token_group_quant_8bit_register_kernel" if integers(args) == [GROUP]:
            groups = _rounded_up(count, 32)
        case "silu_and_mul_per_block_quant_vec_kernel" if integers(args) == [GROUP]:
            return Kernel(Role.ACTIVATION, feeds="block", groups=_rounded_up(count, 16))
        case "per_token_group_quant_8bit_packed_register_kernel" if launch.has_axes:
            return _packed(integers(args), launch)
        case _ if re.fullmatch(r"_per_token_group_quant_(fp8|8bit)(_colmajor)?", kind):
            groups = _rounded_up(count, 1)
        case _:
            return None
    return Kernel(Role.QUANTISE, feeds="block", groups=groups)


def _one_row_each(kind: str, args: list[str], name: str, launch: Signature) -> Kernel:
    role, feeds = _ONE_ROW_EACH[kind]
    # Other libraries reuse these names with other grids.
    known = re.search(r"vllm::|flashinfer::", name) or "<" not in name or (role == Role.QUANTISE and "::" not in kind)
    rows = launch.grid[0] if known and launch.has_axes else 0
    if not rows or not feeds:
        return Kernel(role, rows=rows)
    kernel = Kernel(role, shape=Shape.of("quantiser", m=rows), rows=rows, feeds=feeds)
    if kind == "silu_and_mul_per_block_quant_kernel" and (group := integers(args)):
        return replace(kernel, shape=Shape.of("quantiser", m=rows, k=launch.grid[1] * group[-1]))
    return kernel


def _rounded_up(workgroups: int, groups_each: int) -> Groups:
    return Groups(range((workgroups - 1) * groups_each + 1, workgroups * groups_each + 1))


def _shared_memory_groups(workgroups: int, groups_each: int, old_release: bool) -> Groups | None:
    """Up to vLLM 0.29 the groups fill every workgroup. From 0.30 the last may be partly empty when M is odd.

    The name gained a sixth template argument at some point after 0.29, so a name with five fits both.
    """
    if groups_each not in (1, 2, 4, 8, 16):
        return None

    def fits(m: int, k: int) -> bool:
        groups, even_groups = m * k // GROUP, (m + m % 2) * k // GROUP
        chosen = min(even_groups & -even_groups, 16)
        return (old_release and groups == workgroups * groups_each) or (
            chosen == groups_each and cdiv(groups, chosen) == workgroups
        )

    return replace(_rounded_up(workgroups, groups_each), fits=fits)


def _packed(numbers: list[int], launch: Signature) -> Kernel:
    """DeepGEMM's packed scales round M up to 4 and K up to 512."""
    if len(numbers) != 3 or numbers[0] != GROUP:
        return Kernel(Role.QUANTISE)
    m, k = Bounds.tiles(launch.grid[0], numbers[2]), Bounds.tiles(launch.grid[1], numbers[1] * GROUP)
    shape = Shape.of("quantiser", m=Bounds(max(m.low - 3, 1), m.high), k=Bounds(max(k.low - 3 * GROUP, 1), k.high))
    return Kernel(Role.QUANTISE, shape=shape, feeds="block")
