"""DeepGEMM compiles N and K into each kernel. Its grid is the number of SMs, which says nothing of M."""

import re
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from auditor.libraries.decoding import tiled, within_decoded_shape
from auditor.libraries.names import CACHED_NAMES, integers, template_args
from auditor.model.bounds import Shape
from auditor.model.gemm import Gemm, Operand
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, Role
from auditor.model.numbers import BF16, FP8, MXFP4, TF32
from auditor.model.path import Path
from auditor.model.signature import Signature

DEEPGEMM, IN_HOUSE = "deepgemm", "deepseek"
FAMILIES = (DEEPGEMM, IN_HOUSE)
DENSE, K_GROUPED, BATCHED = 0, 3, 4  # values of GemmType; the others group rows by expert
SCALE_GRANULARITIES = (32, 64, 128)  # of the two operands, where a name starts with them
_BLOCK_FP8 = Operand(FP8, "block")


class _Layout(NamedTuple):
    """Places among a kernel's plain integers, counted from SHAPE_M."""

    tile: int
    groups: int
    leading: tuple[int, ...] = (0,)  # how many integers may come before SHAPE_M, by release


_LAYOUTS = {
    "sm90_fp8_gemm_1d2d_impl": _Layout(tile=4, groups=3),
    "sm90_fp8_gemm_1d1d_impl": _Layout(tile=4, groups=3),
    "sm90_bf16_gemm_impl": _Layout(tile=4, groups=3),
    "sm100_fp8_gemm_1d1d_impl": _Layout(tile=3, groups=6, leading=(0, 2)),
    "sm100_fp8_fp4_gemm_1d1d_impl": _Layout(tile=3, groups=6, leading=(2, 3)),
    "sm100_bf16_gemm_impl": _Layout(tile=3, groups=6),
    "sm120_fp8_fp4_gemm_1d1d_impl": _Layout(tile=6, groups=5),
    "sm120_bf16_gemm_impl": _Layout(tile=4, groups=3),
}


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    return _named(name) if "deep_gemm::" in name or "dpsk::" in name else None


fits = within_decoded_shape(decode)


@lru_cache(CACHED_NAMES)
def _named(name: str) -> Kernel | None:
    if found := re.search(r"dpsk::(grouped_)?gemm::cuda::(\w+)::GemmKernel", name):
        operand = _BLOCK_FP8 if "fp8" in found[2] else Operand()
        gemm = Gemm(w=operand, x=operand, grouped=bool(found[1]))
        return Kernel(Role.GEMM, Path(IN_HOUSE, found[2], math="tensor"), gemm)
    found = re.match(r"(?:\w+::)*?(?:deep_gemm|dpsk::gemm)::((?:(sm\d+)_)?\w*(?:gemm|mega_moe)\w*)", name)
    if not found:
        return None
    kernel, args = found[1], template_args(name, found[1])
    if kernel in ("fp8_gemm_kernel", "fp8_gemm_kernel_swapAB"):
        return _first_release(kernel, args)
    w, x = _operands(kernel, args)
    kind = _gemm_type(args)
    whole_mlp = "mega_moe" in kernel
    grouped = True if whole_mlp else None if kind is None else kind not in (DENSE, BATCHED)
    path, gemm = Path(DEEPGEMM, kernel, math="tensor"), Gemm(w=w, x=x, grouped=grouped)
    if kernel in _LAYOUTS and (numbers := _from_shape_m(integers(args), _LAYOUTS[kernel])):
        layout = _LAYOUTS[kernel]
        path = tiled(DEEPGEMM, *numbers[layout.tile : layout.tile + 3])
        groups = numbers[layout.groups] if len(numbers) > layout.groups else None
        gemm = replace(gemm, experts=groups if grouped else None, batch=groups if kind == BATCHED else None)
        if kind != K_GROUPED:
            compiled = {axis: size for axis, size in zip("mnk", numbers, strict=False) if size}
            gemm = replace(gemm, shape=Shape.of("name", **compiled) if compiled else Shape())
    return Kernel(Role.GEMM, path, gemm, arch=found[2] or "", whole_mlp=whole_mlp)


def _from_shape_m(numbers: list[int], layout: _Layout) -> list[int] | None:
    """The integers from SHAPE_M on, or None if they are laid out in no known way. A size of 0 is given at run time.

    A forward call leaves M open, so where releases differ in what comes first, M is the first 0.
    """
    first_zero = numbers.index(0) if 0 in numbers else None
    start = first_zero if first_zero in layout.leading else layout.leading[0] if len(layout.leading) == 1 else None
    if start is None or any(number not in SCALE_GRANULARITIES for number in numbers[:start][:2]):
        return None
    numbers = numbers[start:]
    return numbers if 0 in numbers[:3] and min(numbers) >= 0 and _is_tile(numbers[layout.tile :]) else None


def _is_tile(numbers: list[int]) -> bool:
    """Whether the first three can be a tile. DeepGEMM's sides are multiples of 8."""
    return len(numbers) >= 3 and all(8 <= side <= 512 and side % 8 == 0 for side in numbers[:3])


def _gemm_type(args: list[str]) -> int | None:
    return next((int(found[1]) for arg in args if (found := re.search(r"GemmType\)(\d)$", arg))), None)


def _operands(kernel: str, args: list[str]) -> tuple[Operand, Operand]:
    """The weights, then the activations."""
    if "fp8" not in kernel:
        plain = Operand(BF16 if "bf16" in kernel else TF32 if "tf32" in kernel else None)
        return plain, plain
    fp4 = Operand(MXFP4, "block")
    if kernel.startswith("sm120_fp8_fp4"):
        # Its flags: accumulate; both operands are FP4; only the weights are.
        flags = [arg == "true" for arg in args if arg in ("true", "false")]
        if len(flags) < 3:
            return Operand(), Operand()
        return (fp4 if flags[1] or flags[2] else _BLOCK_FP8), (fp4 if flags[1] else _BLOCK_FP8)
    if "fp8_fp4_mega_moe" in kernel:
        return fp4, _BLOCK_FP8
    fp4_operands = sum("e2m1" in arg for arg in args)
    return (fp4 if fp4_operands else _BLOCK_FP8), (fp4 if fp4_operands > 1 else _BLOCK_FP8)


def _first_release(kernel: str, args: list[str]) -> Kernel:
    """DeepGEMM 1, which FlashInfer and TensorRT-LLM keep: N, K and the tile come first."""
    numbers, swap_ab = integers(args), kernel.endswith("swapAB")
    kind = _gemm_type(args)
    scheduler = next((arg for arg in args if "Scheduler" in arg), "")
    grouped = "Grouped" in scheduler if scheduler else None if kind is None else kind != DENSE
    gemm = Gemm(w=_BLOCK_FP8, x=_BLOCK_FP8, out=BF16, layout="tn", grouped=grouped)
    if not _is_tile(numbers[2:]) or min(numbers[:2]) < 1:
        return Kernel(Role.GEMM, Path(DEEPGEMM, kernel, math="tensor"), gemm, arch="sm90")
    n, k, rows, columns, depth = numbers[:5]
    path = replace(tiled(DEEPGEMM, rows, columns, depth), swap_ab=swap_ab)
    if swap_ab:
        path = replace(path, label=f"{path.label}-swap-ab", tile_m=columns, tile_n=rows)
    # Only the fork, which has schedulers, always names its groups next.
    experts = numbers[5] if grouped and scheduler and len(numbers) > 5 else None
    gemm = replace(gemm, shape=Shape.of("name", n=n, k=k), experts=experts)
    return Kernel(Role.GEMM, path, gemm, arch="sm90")
