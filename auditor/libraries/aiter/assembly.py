"""aiter's assembly kernels, whose names hold their types and `{tokens}x{weight rows}`."""

import re
from functools import lru_cache

from auditor.libraries.decoding import with_shape
from auditor.libraries.names import CACHED_NAMES, NUMBER
from auditor.model.bounds import Bounds, Shape, cdiv
from auditor.model.gemm import Gemm, Operand
from auditor.model.kernel import Kernel, Role
from auditor.model.numbers import BF16, FP8, FP16, INT4, INT8, MXFP4, MXFP8, NVFP4
from auditor.model.path import Path
from auditor.model.signature import Signature

FAMILY = "aiter-asm"
NAME = re.compile(r"(?:aiter::)?(fmoe_\w+|(?:bf16|fp8|f4|f8|I8)gemm_\w+)$")
_BLOCK_FP8, _MXFP4, _MXFP8 = Operand(FP8, "block"), Operand(MXFP4, "block"), Operand(MXFP8, "block")
# The first whose pattern is in the lower-case name gives the weights and the activations.
_OPERANDS = (
    ("blockscalebf16", _BLOCK_FP8, Operand()),
    ("blockscale", _BLOCK_FP8, _BLOCK_FP8),
    ("mxfp8fp4", _MXFP4, _MXFP8),
    ("mxfp8fp8", _MXFP8, _MXFP8),
    ("nvfp4", Operand(NVFP4, "block"), Operand(NVFP4, "block")),
    ("fp4", _MXFP4, _MXFP4),
    ("int4fp8", Operand(INT4), Operand(FP8, "tensor")),
    ("fp8", Operand(FP8, "tensor"), Operand(FP8, "tensor")),
    ("int8|i8", Operand(INT8, "tensor"), Operand(INT8, "tensor")),
    ("noquantfp16", Operand(FP16), Operand(FP16)),
    ("noquantbf16|bf16gemm", Operand(BF16), Operand(BF16)),
)


def decode(kind: str, launch: Signature) -> Kernel:
    kernel = _named(kind)
    path = kernel.path
    # The others, such as gfx1250's, may be persistent.
    counts_tiles = kind.startswith(("fp8gemm_bf16_blockscale", "bf16gemm", "f4gemm_bf16_per1x32"))
    if not (counts_tiles and launch.has_axes and path and path.tile_m and path.tile_n):
        return kernel
    m, n = Bounds.tiles(launch.grid[1], path.tile_m), Bounds.tiles(launch.grid[0], path.tile_n)
    # The blockscale kernel folds its split of K into the same axis as N.
    return with_shape(kernel, Shape.of("grid", m=m, n=Bounds(1, n.high) if "blockscale" in kind else n))


def fits_experts(path: Path, n: int, launch: Signature) -> bool:
    """Unless it is persistent, a kernel for the whole gated MLP has a workgroup for each tile of its inner width."""
    x, y, _ = launch.grid
    if y <= 1 or not path.tile_n or "g1u1" not in launch.name or "stage1" in launch.name:
        return True
    return cdiv(n // 2, path.tile_n) in (x, y)


@lru_cache(CACHED_NAMES)
def _named(kind: str) -> Kernel:
    tile = re.search(rf"_{NUMBER}x{NUMBER}(?:_|$)", kind)
    if tile:
        m, n = int(tile[1]), int(tile[2])
        path = Path(FAMILY, f"{m}x{n}", math="tensor", tile_m=m or None, tile_n=n or None)
    else:
        path = Path(FAMILY, kind[:60], math="tensor")
    lower, experts = kind.lower(), kind.startswith("fmoe")
    w, x = next(((w, x) for pattern, w, x in _OPERANDS if re.search(pattern, lower)), (Operand(), Operand()))
    preshuffled = experts or ("shuffle" in lower and "nobpreshuffle" not in lower)
    gemm = Gemm(w=w, x=x, layout="preshuffled" if preshuffled else "tn", grouped=experts)
    return Kernel(Role.GEMM, path, gemm, whole_mlp=experts and "stage1" not in kind)
