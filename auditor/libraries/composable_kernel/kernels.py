"""Composable Kernel's names spell out their C++ templates, with the tile among a long run of integers."""

import re
from dataclasses import replace
from functools import lru_cache

from auditor.libraries.decoding import tiled, with_shape, within_decoded_shape
from auditor.libraries.names import CACHED_NAMES, NUMBER, identifier, integers, template_args, type_in
from auditor.model.bounds import Bounds, Box, Shape
from auditor.model.gemm import Gemm, Operand
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, Role
from auditor.model.numbers import FP4, FP8, INT8, MXFP4, MXFP8, NumberType
from auditor.model.path import Path
from auditor.model.signature import Signature

FAMILIES = ("ck", "ck-tile")
TEMPLATES = ("kentry",)
WORKGROUP_SIZES = (64, 128, 256, 512)
_MICROSCALED: dict[NumberType | None, NumberType] = {FP4: MXFP4, FP8: MXFP8}


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    kernel = _named(name) if "ck::kernel_" in name or "ck_tile::kentry" in name else None
    path = kernel.path if kernel else None
    if not (kernel and path and path.family == "ck" and path.tile_m and path.tile_n and launch.has_axes):
        return kernel
    function = identifier(name)
    if function.startswith("kernel_moe_"):
        return with_shape(kernel, _expert_grid(launch, path.tile_m, path.tile_n))
    if not function.startswith("kernel_gemm_xdl_cshuffle_v3") or "streamk" in name or launch.grid[1] > 1:
        return kernel
    kernel = replace(kernel, path=replace(path, split_k=launch.grid[2] or None))
    return with_shape(kernel, Shape.tile_product("grid", launch.grid[0], path.tile_m, path.tile_n))


fits = within_decoded_shape(decode)


def _expert_grid(launch: Signature, tile_m: int, tile_n: int) -> Shape:
    """(N tiles, row tiles). The rows include padding, and a tile of the first GEMM covers both gate and up."""
    n_tiles, row_tiles, _ = launch.grid
    if row_tiles == 1 or n_tiles < 1:  # a swizzled launch multiplies the two together
        return Shape()
    pairs = Bounds(1, row_tiles * tile_m)
    return Shape.any_of("grid", (Box(pairs, Bounds.tiles(n_tiles, width)) for width in (tile_n, 2 * tile_n)))


@lru_cache(CACHED_NAMES)
def _named(name: str) -> Kernel | None:
    if re.match(r"ck::kernel_\w*(gemm|tsmm)", name):
        return _gridwise(name)
    found = re.search(r"ck_tile::kentry<[\w:,]*?ck_tile::(\w*(?:Gemm|Flatmm)\w*Kernel)\b", name)
    return _ck_tile(found[1], name) if found else None


def _operand(element: str, scaling: str | None) -> Operand:
    number_type = type_in(element)
    return Operand(number_type, scaling if number_type in (FP8, INT8) else None)


def _gridwise(name: str) -> Kernel:
    found = re.search(r"Gridwise\w+", name)
    gridwise = found[0] if found else ""
    args, function = template_args(name, gridwise) if found else [], identifier(name)
    grouped = "moe" in function or "grouped" in function
    block_scaled = bool(re.search("abscale|blockscale", gridwise, re.IGNORECASE))
    microscaled = "MX" in gridwise
    # After the layouts come the types of x and w, each followed by its scales' type if microscaled.
    types = [arg for arg in args if not arg.startswith(("ck::tensor_", "ck::Tuple", "ck::e8m0")) and type_in(arg)]
    gemm = Gemm(grouped=grouped)
    if len(types) > 1:
        scaling = "block" if block_scaled else "tensor"
        x, w = _operand(types[0], scaling), _operand(types[1] if "Tsmm" not in gridwise else types[0], scaling)
        if microscaled:
            x, w = (Operand(_MICROSCALED.get(each.type), "block") for each in (x, w))
        gemm = replace(gemm, w=w, x=x, layout=_layout(gridwise, args))
    start = next((index for index, arg in enumerate(args) if "GemmSpecialization" in arg), len(args))
    numbers = integers(args[start:])
    if microscaled:  # the size of a scale's block, the threads, then the tile
        threads, tile = numbers[1:2], numbers[2:5]
    elif block_scaled:  # the threads, the three sides of a scale's block, then the tile
        threads, tile = numbers[:1], numbers[4:7]
    else:
        threads, tile = numbers[:1], numbers[1:4]
    if len(tile) < 3 or threads[0] not in WORKGROUP_SIZES or any(side < 16 or side % 16 for side in tile):
        return Kernel(Role.GEMM, Path("ck", function.removeprefix("kernel_")), gemm)
    return Kernel(Role.GEMM, tiled("ck", *tile), gemm)


def _layout(gridwise: str, args: list[str]) -> str | None:
    if "preshuffle" in gridwise.lower() or "Moe" in gridwise:
        return "preshuffled"
    x_order, w_order = (arg.rpartition("::")[2] for arg in args[:2])
    letters = {"ColumnMajor": "t", "RowMajor": "n"}
    return letters[w_order] + letters[x_order] if x_order in letters and w_order in letters else None


def _ck_tile(kind: str, name: str) -> Kernel:
    """Its grids may be persistent, so they give no shape."""
    tile = re.search(rf"TileGemmShape<ck_tile::sequence<{NUMBER},{NUMBER},{NUMBER}>", name)
    path = tiled("ck-tile", *map(int, tile.groups())) if tile else Path("ck-tile", kind, math="tensor")
    gemm = Gemm(grouped="Moe" in kind or "Grouped" in kind, layout="preshuffled" if "Flatmm" in kind else None)
    problem = re.search(r"\w+PipelineProblem\w*(?=<)", name)
    if problem and len(types := template_args(name, problem[0])) > 1:
        scaling = "block" if "ABQuant" in name else None
        x, w = _operand(types[0], scaling), _operand(types[1], scaling)
        # ck_tile has FP4 only with MX scales.
        x, w = (Operand(MXFP4, "block") if each.type == FP4 else each for each in (x, w))
        gemm = replace(gemm, w=w, x=x)
    return Kernel(Role.GEMM, path, gemm, whole_mlp=kind == "FusedMoeGemmKernel")
