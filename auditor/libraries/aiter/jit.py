"""aiter's Triton and Gluon kernels. Their names end in `_{KEY}_{value}` for each setting."""

import re
from dataclasses import replace
from functools import lru_cache

from auditor.libraries.decoding import tiled, warps_of, with_shape
from auditor.libraries.names import CACHED_NAMES, NUMBER
from auditor.model.bounds import Bounds, Shape
from auditor.model.gemm import Gemm, Operand
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, Role
from auditor.model.numbers import FP8, MXFP4
from auditor.model.path import Path
from auditor.model.signature import Signature

TRITON, GLUON = "aiter-triton", "aiter-gluon"
NAME = re.compile(r"_(?:(?:batched_|fused_|moe_)?gemm_(?:a\d|afp|bf16|int8|splitk)|fused_moe_(?:\w+_)?kernel)")
_SETTING = re.compile(
    r"_(BLOCK_(?:SIZE_)?[MNK]|SPLITK_BLOCK_SIZE|NUM_KSPLIT|GRID_MN|GROUP_SIZE_M|EVEN_K|NUM_BUFFERS|num_warps|num_stages)"
    rf"_{NUMBER}(?=_|$)"
)
# The kernels whose launch was read. FP4 packs two values to a byte and counts K either way, so it is not here.
_ONE_WORKGROUP_A_TILE = re.compile(
    r"_(batched_gemm_a8w8\w*|gemm_(a8w8(_blockscale|_per_token_scale)?|a16_?w16|a16w8_blockscale)(_preshuffle)?"
    r"(_gfx1250_(bandwidth|compute)_bound)?)_kernel"
)
_BLOCK_FP8, _MXFP4 = Operand(FP8, "block"), Operand(MXFP4, "block")
# The first whose pattern is in the name gives the weights and the activations. A bare a8w8 is FP8 or int8.
_OPERANDS = (
    ("a8w8_blockscale", _BLOCK_FP8, _BLOCK_FP8),
    ("a16w8_blockscale", _BLOCK_FP8, Operand()),
    ("afp4_?wfp4|a4w4", _MXFP4, _MXFP4),
    ("a8w(fp)?4", _MXFP4, Operand(FP8)),
    ("a16w(fp)?4|mxfp4", _MXFP4, Operand()),
    ("afp8wfp8", Operand(FP8), Operand(FP8)),
)


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel:
    function, settings = _parsed(name)
    if "reduce" in function:
        return _reduce(settings, launch)
    kernel = _named(name, warps_of(launch, gpu))
    path = kernel.path
    if not (path and path.tile_m and path.tile_n and _ONE_WORKGROUP_A_TILE.fullmatch(function)):
        return kernel
    tiles = settings.get("GRID_MN", 0)
    if not tiles and path.split_k and not function.startswith("_batched"):
        tiles = launch.workgroups // path.split_k
    return with_shape(kernel, Shape.tile_product("grid", tiles, path.tile_m, path.tile_n))


@lru_cache(CACHED_NAMES)
def _parsed(name: str) -> tuple[str, dict[str, int]]:
    """The function's name, and its settings, with BLOCK_M spelled as BLOCK_SIZE_M."""
    function = re.split(r"_[A-Z]", name, maxsplit=1)[0]
    pairs = _SETTING.findall(name)
    return function, {re.sub("^BLOCK_(?=.$)", "BLOCK_SIZE_", key): int(value) for key, value in pairs}


@lru_cache(CACHED_NAMES)
def _named(name: str, launched_warps: int | None) -> Kernel:
    function, settings = _parsed(name)
    gluon = "gfx1250" in function
    family = GLUON if gluon else TRITON
    m, n, k = (settings.get(f"BLOCK_SIZE_{axis}") for axis in "MNK")
    kind = function.removeprefix("_").removeprefix("gemm_").removesuffix("_kernel")
    path = tiled(family, m, n, k) if m and n and k else Path(family, kind[:60], math="tensor")
    split_k, modifier = settings.get("NUM_KSPLIT") or None, _cache_modifier(name)
    label = f"{path.label}-k{split_k}" if split_k and split_k > 1 else path.label
    path = replace(
        path,
        label=label + modifier if modifier and modifier != "none" else label,
        split_k=split_k,
        warps=settings.get("num_warps") or launched_warps,
        stages=settings.get("NUM_BUFFERS") or settings.get("num_stages"),
        group_m=settings.get("GROUP_SIZE_M"),
        cache_modifier=modifier,
    )
    w, x = next(((w, x) for pattern, w, x in _OPERANDS if re.search(pattern, function)), (Operand(), Operand()))
    shape = _depth(settings) if k and _ONE_WORKGROUP_A_TILE.fullmatch(function) else Shape()
    gemm = Gemm(shape, w, x, layout="preshuffled" if "preshuffle" in function else None, grouped="moe" in function)
    return Kernel(Role.GEMM, path, gemm, arch="gfx1250" if gluon else "")


def _cache_modifier(name: str) -> str | None:
    found = re.search(r"_cache_modifier_([A-Z]+)", name)
    if not found:
        return None
    return "none" if found[1] == "NONE" else f".{found[1].lower()}"


def _depth(settings: dict[str, int]) -> Shape:
    """K, from the length of each split's slice. Since July 2026 aiter rounds that up to whole tiles."""
    length, split_k, tile_k = settings.get("SPLITK_BLOCK_SIZE"), settings.get("NUM_KSPLIT"), settings["BLOCK_SIZE_K"]
    if not length or not split_k:
        return Shape()
    if split_k == 1:
        return Shape.of("name", k=length)
    low = split_k * (length - 1) + 1 if length % tile_k else (split_k - 1) * length + 1
    shape = Shape.of("name", k=Bounds(low, split_k * length))
    return shape.narrowed(Shape.of("name", k=Bounds.multiples(tile_k))) if settings.get("EVEN_K") else shape


def _reduce(settings: dict[str, int], launch: Signature) -> Kernel:
    m, n = settings.get("BLOCK_SIZE_M"), settings.get("BLOCK_SIZE_N")
    # The batched and the fused kernels' reductions have other grids.
    if not (m and n and launch.has_axes and launch.name.startswith("_gemm_")):
        return Kernel(Role.FINISH)
    shape = Shape.of("reduce", m=Bounds.tiles(launch.grid[0], m), n=Bounds.tiles(launch.grid[1], n))
    return Kernel(Role.FINISH, shape=shape)
