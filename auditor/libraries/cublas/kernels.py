"""cuBLAS and cuBLASLt. They are column-major, so a tile's first number covers N."""

import re
from dataclasses import replace
from functools import lru_cache

from auditor.libraries.names import CACHED_NAMES, NUMBER, identifier, type_in
from auditor.model.bounds import ANY, Bounds, Shape, cdiv
from auditor.model.gemm import Gemm, Operand
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, Role
from auditor.model.numbers import BF16, FP4, FP8, FP16, FP32, FP64, INT8, MXFP4, MXFP8, NVFP4, TF32, NumberType
from auditor.model.path import Path
from auditor.model.signature import Signature

FAMILIES = ("cublas-nvjet", "cublas-xmma", "cublas-cutlass", "cublas-legacy", "cublas-gemv")
# Whole clusters fill 120 of an H100's 132 SMs or more. A grid that large may be persistent, and hide more tiles.
SATURATED_SHARE = 0.85
NARROWEST_TILE = 8
_NVJET = re.compile(
    r"nvjet_(?:(?P<arch>sm\d+)_)?(?P<types>[a-z]+)_(?P<n>\d{1,4})x(?P<m>\d{1,4})_(?P<k>\d{1,4})x(?P<stages>\d\d?)"
    r"_(?P<cluster_n>\d\d?)x(?P<cluster_m>\d\d?)(?P<flags>\w*)_(?P<layout>[NT]{2})(?P<output>[NT])"
)
_NVJET_TYPES = {"t": BF16, "h": FP16, "s": FP32, "d": FP64, "q": FP8, "r": FP8, "o": FP4, "b": INT8}
_BLAS_TYPES = {"s": FP32, "h": FP16, "d": FP64, "i": INT8}
_SMALL = r"gemv\w*|gemmSN_\w+|gemmk1_kernel|dot_kernel|\w*gemm_largek_lds64|magma_[sdh]gemm\w*"
_TILE = rf"gemm_\w*?(?<![\dx]){NUMBER}x{NUMBER}"
_REDUCTION_BLOCK = (32, 16, 1)


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    if "splitKreduce_kernel" in name and launch.block == _REDUCTION_BLOCK and launch.grid[2] == 1:
        # Seen in every H100 and H200 capture: a thread for each column, and one or two for each row.
        return Kernel(Role.FINISH, shape=Shape.of("reduce", n=Bounds.tiles(launch.grid[0], 32)))
    return _by_name(name)


def width(path: Path, launch: Signature, gpu: Gpu, m: int) -> Bounds | None:
    """On Hopper, nvjet launches a workgroup a tile, in whole clusters, until the GPU is full.

    NVIDIA does not document this. It holds for every launch whose shape was logged in the H100 and H200 captures.
    """
    if path.family != "cublas-nvjet" or gpu.arch != "sm90" or not (gpu.sms and launch.workgroups):
        return ANY
    if (
        not (path.tile_m and path.tile_n and path.cluster_m and path.cluster_n)
        or path.split_k != 1
        or launch.grid[2] > 1
    ):
        return ANY
    is_saturated = launch.workgroups >= SATURATED_SHARE * gpu.sms
    # A weight of one row is a vector, which cuBLAS may put on the tile's short side, with M along the long one.
    if path.tile_m == NARROWEST_TILE:
        swapped = cdiv(cdiv(m, path.tile_n), path.cluster_n) * path.cluster_n * path.cluster_m
        if swapped == launch.workgroups or (is_saturated and swapped > launch.workgroups):
            return ANY
    row_tiles = cdiv(cdiv(m, path.tile_m), path.cluster_m) * path.cluster_m
    columns = Bounds.tiles(cdiv(launch.workgroups, row_tiles), path.tile_n, path.cluster_n)
    if is_saturated:
        return Bounds(columns.low)
    return None if launch.workgroups % row_tiles else columns


@lru_cache(CACHED_NAMES)
def _by_name(name: str) -> Kernel | None:
    if re.search(r"splitKreduce_kernel|xmma_gemm\w*_execute_split_k_kernel|reduce_1Block_kernel", name):
        return Kernel(Role.FINISH)
    if name.startswith("nvjet_"):
        return _nvjet(name)
    if found := re.match(r"sm\d+_xmma_gemm_([^_]+)_(\w+)", name):
        operands, output = _type_in(found[1]), re.match(r"\w+?_\w+?_(\w+?)_", found[2])
        out = _type_in(output[1]) if output and operands == FP8 else None
        return _described("cublas-xmma", found[2], rf"tilesize{NUMBER}x{NUMBER}x{NUMBER}", operands, out)
    if found := re.search(r"cutlass(?:3x_sm|_)\d+_(\w*?(?:([sdhi])\d*(?:x\d+x\d+)?)?gemm_\w+)", name):
        operands = _type_in(found[1]) or _BLAS_TYPES.get(found[2])
        if operands == FP32 and "tensorop" in found[1]:
            operands = FP16 if "s884gemm" in found[1] else TF32
        return _described("cublas-cutlass", found[1], rf"{_TILE}[_x]{NUMBER}?", operands)
    if found := re.match(r"(?:maxwell|pascal|volta|turing|ampere|ada|hopper)_(\w*?([sdhicz])(\d*)gemm_\w+)", name):
        # Before the instruction's shape, `s` is the type of the sum, and Volta's 8x8x4 takes halves alone.
        operands = FP16 if found[3] == "884" else _type_in(found[1]) or _BLAS_TYPES.get(found[2])
        return _described("cublas-legacy", found[1], f"{_TILE}()", operands, on_cuda_cores=not found[3])
    return _matrix_vector(name)


def _type_in(text: str) -> NumberType | None:
    """An instruction's shape, as in `s884gemm`, is no type."""
    return type_in(re.sub(r"[sdhi]\d+(x\d+x\d+)?gemm", "gemm", text))


def _matrix_vector(name: str) -> Kernel | None:
    kind = "gemvx" if "gemvx::kernel" in name else identifier(name)
    from_another_library = "gemv" in kind and "gemv2" not in kind and "cublas" not in name
    if kind != "gemvx" and (from_another_library or not re.fullmatch(_SMALL, kind)):
        return None
    tensor = re.search(r"cublasGemvTensor\w*<([^<>]*)", name)
    operand = Operand(_type_in(tensor[1] if tensor else name))
    return Kernel(Role.GEMM, Path("cublas-gemv", kind, math="simt"), Gemm(w=operand, x=operand, grouped=False))


def _nvjet(name: str) -> Kernel:
    found = _NVJET.fullmatch(name)
    if not found or not all(int(found[size]) for size in ("m", "n", "cluster_m", "cluster_n")):
        return Kernel(Role.GEMM, Path("cublas-nvjet", name[6:60], math="tensor"), Gemm())
    flags = found["flags"]
    tile = f"{found['n']}x{found['m']}_{found['k']}x{found['stages']}_{found['cluster_n']}x{found['cluster_m']}"
    variant = re.findall(r"(?<=_)(?:2cta|[hv]|splitK|coop[AB])(?![^_])", flags)
    path = Path(
        "cublas-nvjet",
        "_".join([tile, *variant]),
        math="tensor",
        tile_m=int(found["m"]),
        tile_n=int(found["n"]),
        tile_k=int(found["k"]),
        cluster_m=int(found["cluster_m"]),
        cluster_n=int(found["cluster_n"]),
        stages=int(found["stages"]),
        split_k=None if "splitK" in flags else 1,
    )
    operand = _nvjet_operand(_NVJET_TYPES.get(found["types"][0]), flags)
    gemm = Gemm(w=operand, x=operand, out=_NVJET_TYPES.get(found["types"][-1]), layout=found["layout"].lower())
    return Kernel(Role.GEMM, path, replace(gemm, grouped="ptrGroup" in flags), arch=found["arch"] or "")


def _nvjet_operand(element: NumberType | None, flags: str) -> Operand:
    if element == FP4:
        return Operand(NVFP4 if "vec16" in flags else MXFP4 if "vec32" in flags else FP4)
    if element == FP8 and "vec32" in flags:
        return Operand(MXFP8)
    if element == FP8:
        return Operand(FP8, "block" if "128" in flags else "tensor")
    return Operand(TF32 if element == FP32 else element)


def _described(
    family: str,
    text: str,
    tile_pattern: str,
    operands: NumberType | None,
    out: NumberType | None = None,
    on_cuda_cores: bool = False,
) -> Kernel:
    """A kernel whose name spells its fields out between underscores."""
    tile = re.search(tile_pattern, text)
    layout = re.search(r"_([nt]{2})[nt]?(?:_|$)", text)
    align = re.search(rf"_aligna?{NUMBER}", text)
    label = "x".join(filter(None, tile.groups())) if tile else text[:40]
    path = Path(
        family,
        "-".join([label, *re.findall(r"simt|ffma|wmma|sliced\d+x\d+|align\d+|stream_k", text)]),
        math="simt" if on_cuda_cores or re.search("simt|ffma", text) else "tensor",
        tile_m=int(tile[2]) if tile else None,
        tile_n=int(tile[1]) if tile else None,
        tile_k=int(tile[3]) if tile and tile[3] else None,
        align=int(align[1]) if align else None,
        stream_k=True if "stream_k" in text else None,
    )
    operand = Operand(operands, "tensor" if operands == FP8 and "blockscaled" not in text else None)
    gemm = Gemm(w=operand, x=operand, out=out, layout=layout[1] if layout else None, grouped=False)
    return Kernel(Role.GEMM, path, gemm)
