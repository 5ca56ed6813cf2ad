"""TensorRT-LLM's generated kernels for Blackwell, and its hand-written ones for a handful of tokens."""

import re
from dataclasses import replace
from functools import lru_cache

from auditor.libraries.decoding import tiled, with_shape, within_decoded_shape
from auditor.libraries.names import CACHED_NAMES, NUMBER, TILE, identifier, integers, template_args, type_in
from auditor.model.bounds import Bounds, Shape
from auditor.model.gemm import Gemm, Operand
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, Role
from auditor.model.numbers import BF16, FP8, FP16, FP32, INT4, MXFP4, MXFP8, NVFP4
from auditor.model.path import Path
from auditor.model.signature import Signature

GENERATED, SMALL = "trtllm-gen", "trtllm-small"
FAMILIES = (GENERATED, SMALL)
_OPERANDS = {
    "MxE2m1": Operand(MXFP4, "block"),
    "MxE4m3": Operand(MXFP8, "block"),
    "MxInt4": Operand(INT4, "block"),
    "E2m1": Operand(NVFP4, "block"),
    "E4m3": Operand(FP8, "tensor"),
    "Bfloat16": Operand(BF16),
    "Fp16": Operand(FP16),
    "Fp32": Operand(FP32),
}
_TYPE = "|".join(_OPERANDS)
# The output's type, those of the kernel's operands A and B, and later the tile in the kernel's frame.
_GENERATED = re.compile(rf"([bB]mm|[gG]emm)_({_TYPE})_({_TYPE})({_TYPE})?(?:\w*?_t{TILE}[_u])?")
_SMALL = re.compile(r"\w*router_gemm_(?:kernel\w*|m\d+_k\d+\w*)|fused_a_gemm_kernel|tinygemm_kernel")


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    if _GENERATED.match(name):
        return _generated(name)
    function = identifier(name)
    if "gemm_" not in function or not _SMALL.fullmatch(function):
        return None
    kernel = _small(function, name)
    path = kernel.path
    if function == "tinygemm_kernel" and launch.has_axes and path and path.tile_m and path.tile_n:
        m, n = Bounds.tiles(launch.grid[1], path.tile_m), Bounds.tiles(launch.grid[0], path.tile_n)
        return with_shape(kernel, Shape.of("grid", m=m, n=n))
    return kernel


fits = within_decoded_shape(decode)


@lru_cache(CACHED_NAMES)
def _generated(name: str) -> Kernel:
    """`bmm_` serves experts, and `gemm_` a dense layer. Their schedulers are closed, so grids give nothing."""
    found = _GENERATED.match(name)
    assert found
    a, b = _OPERANDS[found[3]], _OPERANDS[found[4] or found[3]]
    if "_dsFp8" in name:  # DeepSeek's 128-wide scales
        a, b = replace(a, scaling="block"), replace(b, scaling="block")
    # A transposed output means that A is the weight. Serving engines always use it, so a cut name implies it.
    swap_ab = "_transOut" in name or not re.search(r"_sm\d+[af]?$", name)
    w, x = (a, b) if swap_ab else (b, a)
    gemm = Gemm(w=w, x=x, out=_OPERANDS[found[2]].type, grouped=found[1].lower() == "bmm")
    if not found[5]:
        return Kernel(Role.GEMM, Path(GENERATED, name[:60], math="tensor"), gemm)
    rows, columns, depth = map(int, found.groups()[4:])
    path = tiled(GENERATED, columns, rows, depth) if swap_ab else tiled(GENERATED, rows, columns, depth)
    stages, split = re.search(rf"_s{NUMBER}[_x]", name), re.search(rf"_splitK{NUMBER}", name)
    path = replace(
        path,
        swap_ab=swap_ab,
        stages=int(stages[1]) if stages else None,
        split_k=int(split[1]) if split else 1,
    )
    return Kernel(Role.GEMM, path, gemm)


@lru_cache(CACHED_NAMES)
def _small(function: str, name: str) -> Kernel:
    args = template_args(name, function)
    numbers = integers(args)
    path, shape, operand = Path(SMALL, "router"), Shape(), Operand(BF16)
    if function == "fused_a_gemm_kernel":
        path = Path(SMALL, "fused-a", math="tensor", swap_ab=True)
        if len(numbers) == 7:  # batch, N, K, the tile with its weight rows first, stages
            path = replace(path, tile_n=numbers[3], tile_m=numbers[4], tile_k=numbers[5], stages=numbers[6])
            shape = Shape.of("name", n=numbers[1], k=numbers[2])
    elif function == "tinygemm_kernel":
        path = Path(SMALL, "tinygemm", math="tensor", swap_ab=True)
        if len(numbers) == 6:  # a warp's rows, the tile with its weight rows first, stages, their unrolling
            path = replace(path, tile_n=numbers[1], tile_m=numbers[2], tile_k=numbers[3], stages=numbers[4])
    elif function == "fp32_router_gemm_kernel":
        operand = Operand(FP32)
        if len(numbers) == 6:  # threads, M, experts a workgroup, N, K, groups of tokens
            shape = Shape.of("name", m=numbers[1], n=numbers[3], k=numbers[4])
    elif sizes := re.search(rf"_m{NUMBER}_k{NUMBER}", function):
        shape = Shape.of("name", m=int(sizes[1]), k=int(sizes[2]))
    else:
        operand = Operand(type_in(args[0]) if args else None)
        if len(numbers) == 5:  # threads, values a thread, M, N, K
            shape = Shape.of("name", m=numbers[2], n=numbers[3], k=numbers[4])
    return Kernel(Role.GEMM, path, Gemm(shape or Shape(), operand, operand, layout="tn", grouped=False))
