"""CUTLASS kernels as vLLM, SGLang and others instantiate them. Those inside cuBLAS are in `cublas`."""

import math
import re
from dataclasses import replace

from auditor.libraries.names import NUMBER, TRIPLE, dtype_in, template_args
from auditor.model.bounds import Bounds, Box, Shape
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, gemm
from auditor.model.path import Path
from auditor.model.signature import Signature

BLOCKWISE, SCALED = "cutlass-blockwise-fp8", "cutlass-scaled-fp8"
FAMILIES = (BLOCKWISE, SCALED, "cutlass", "machete")
SATURATED_SHARE = 0.85  # clusters leave a few SMs of a full persistent grid unused
_VLLM_BLOCKWISE = "cutlass_3x_gemm_fp8_blockwise"


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    if _VLLM_BLOCKWISE in name:
        return _vllm_blockwise(name, launch, gpu)
    if "MacheteCollectiveMma" in name:
        return gemm(
            _path("machete", _triples(name), True, dtype="int4" if "subbyte<4" in name else "int8"), arch="sm90"
        )
    if "cutlass_3x_gemm" in name and "GemmUniversal" not in name:
        return _vllm_scaled(name, launch, gpu)
    if "GemmUniversal" in name and "Mainloop" in name:
        return _universal(name, launch)
    if re.search(r"Kernel2?<", name) and (tile := re.search(rf"GemmShape<{NUMBER},{NUMBER},{NUMBER}>", name)):
        m, n, k = map(int, tile.groups())
        dtype = dtype_in(name)
        family = SCALED if dtype == "fp8" else "cutlass"
        math_unit = "simt" if "Simt" in name else "tensor"
        scaling, grouped = "tensor" if dtype in ("fp8", "int8") else None, "Grouped" in name
        path = Path(family, f"{m}x{n}x{k}", dtype, scaling=scaling, math=math_unit, swap_ab=False, grouped=grouped)
        return gemm(replace(path, tile_m=m, tile_n=n, tile_k=k))
    return None


def _triples(text: str) -> list[tuple[int, ...]]:
    return [tuple(max(int(size), 1) for size in found) for found in re.findall(TRIPLE, text)[:2]]


def _arch(name: str, gpu: Gpu | None = None) -> str:
    found = re.search(r"Sm(90|100|120)|sm(90)_fp8|(FP8Block)", name)
    return (f"sm{found[1] or 90}") if found else gpu.arch if gpu else ""


def _path(family: str, triples: list[tuple[int, ...]], swap_ab: bool | None, **fields: object) -> Path:
    """`triples` is the tile, then the cluster, in the kernel's frame: under swapAB its rows are weight rows."""
    path = replace(Path(family, "unknown-tile", math="tensor", swap_ab=swap_ab), **fields)  # type: ignore[arg-type]
    for prefix, sizes in zip(("tile", "cluster"), triples, strict=False):
        m, n = (sizes[1], sizes[0]) if swap_ab else sizes[:2]
        path = replace(path, **{f"{prefix}_m": m, f"{prefix}_n": n})  # type: ignore[arg-type]
    if triples:
        path = replace(path, tile_k=triples[0][2], label="x".join(map(str, triples[0])) + "-swap-ab" * bool(swap_ab))
    return path


def _blockwise_label(path: Path, arch: str, name: str) -> Path:
    if path.swap_ab:
        label = "swap-ab"
    elif path.tile_m is None:
        label = "unswapped"
    elif arch.startswith("sm10") and path.tile_m < 256:
        label = f"tile-m{path.tile_m}"
    else:
        label = "pingpong" if "Pingpong" in name else "default"
    return replace(path, label=label, scaling="block")


def _vllm_blockwise(name: str, launch: Signature, gpu: Gpu) -> Kernel:
    # The scale granularity comes first, so it shows the swap even in a name that was cut short.
    granularity = re.search(r",(128,1|1,128),128|Li(128ELi1|1ELi128)ELi128E", name)
    swap_ab = (granularity[1] or granularity[2]).startswith("128") if granularity else None
    out_dtype = dtype_in(name.partition(_VLLM_BLOCKWISE)[2][:40])
    path = _path(BLOCKWISE, _triples(name), swap_ab, dtype="fp8", out_dtype=out_dtype)
    arch = "sm120" if "KernelScheduleAuto" in name else _arch(name, gpu)
    path = _blockwise_label(path, arch, name) if granularity else replace(path, scaling="block")
    shape = _persistent_grid(path, launch, gpu) if arch == "sm90" else _tile_grid(path, launch, name, arch)
    return gemm(path, shape, arch)


def _vllm_scaled(name: str, launch: Signature, gpu: Gpu) -> Kernel:
    args = template_args(name, "cutlass_3x_gemm_sm90_fp8")
    types = name.partition("cutlass_3x_gemm")[2].partition("<")[2].split(",")
    dtype = dtype_in(types[0])
    swap_ab = args[7] == "true" if len(args) > 7 else None if "sm90_fp8" in name else False
    out_dtype = dtype_in(types[1]) if len(types) > 1 else None
    family = SCALED if dtype == "fp8" else "cutlass"
    path = _path(family, _triples(name), swap_ab, dtype=dtype, out_dtype=out_dtype, scaling="tensor")
    if len(args) <= 7:
        return gemm(path, arch=_arch(name))
    if re.search("Pingpong|Cooperative", args[5]):
        return gemm(path, _persistent_grid(path, launch, gpu), "sm90")
    return gemm(path, _counts(path, [launch.grid[:2]]) if launch.has_axes else None, "sm90")


def _universal(name: str, launch: Signature) -> Kernel:
    mainloop = template_args(name, "CollectiveMma")
    if len(mainloop) < 3:
        return gemm(Path("cutlass", "unknown-tile"))
    cluster, tile = _triples(mainloop[0])[:1], _triples(mainloop[1])
    # The name has no swap flag, but a swapped kernel writes its output column-major.
    epilogue = template_args(name, "CollectiveEpilogue")
    swap_ab = epilogue[6].startswith("tuple<C<1>,") if len(epilogue) > 6 and epilogue[6].startswith("tuple") else None
    dtype, arch, grouped = dtype_in(mainloop[2]), _arch(mainloop[0]), "GroupProblemShape" in name
    dense_fp8 = dtype == "fp8" and not grouped and "BlockScaled" not in mainloop[0]
    blockwise = dense_fp8 and bool(re.search("Blockwise|BlockScaling", mainloop[0]))
    path = _path(
        BLOCKWISE if blockwise else SCALED if dense_fp8 else "cutlass",
        tile + cluster if tile else [],
        swap_ab,
        dtype=dtype,
        out_dtype=dtype_in(epilogue[5]) if len(epilogue) > 5 else None,
        scaling="tensor" if dense_fp8 else None,
        stream_k="StreamK" in name,
        grouped=grouped,
    )
    path = _blockwise_label(path, arch, mainloop[0]) if blockwise else path
    shape = _tile_grid(path, launch, name, arch) if dense_fp8 and not path.stream_k else None
    # SGLang rounds M up to 4 as it quantises.
    return gemm(path, shape, arch, pads_m=3 if blockwise else 0)


def _frame(path: Path) -> tuple[int, int, int, int] | None:
    """Tile rows, tile columns, cluster rows and cluster columns, as the kernel sees them."""
    if not (path.tile_m and path.tile_n and path.cluster_m and path.cluster_n) or path.swap_ab is None:
        return None
    if path.swap_ab:
        return path.tile_n, path.tile_m, path.cluster_n, path.cluster_m
    return path.tile_m, path.tile_n, path.cluster_m, path.cluster_n


def _box(path: Path, rows: Bounds, columns: Bounds) -> Box:
    return Box(m=columns, n=rows) if path.swap_ab else Box(m=rows, n=columns)


def _counts(path: Path, counts: list[tuple[int, int]], sms_per_tile: int = 1) -> Shape:
    """The sizes behind any of these (row, column) counts of workgroups, which come rounded up to whole clusters."""
    if not (frame := _frame(path)):
        return Shape()
    rows, columns, cluster_rows, cluster_columns = frame
    boxes = (
        _box(
            path, Bounds.tiles(r, max(rows // sms_per_tile, 1), cluster_rows), Bounds.tiles(c, columns, cluster_columns)
        )
        for r, c in counts
        if r > 0 and c > 0 and r % cluster_rows == 0 and c % cluster_columns == 0
    )
    return Shape.any_of("grid", boxes)


def _tile_grid(path: Path, launch: Signature, name: str, arch: str) -> Shape:
    """SM100 and SM120 launch one workgroup a tile, but sort the two counts, so either axis may be M."""
    if not (frame := _frame(path)) or not arch.startswith(("sm10", "sm12")) or launch.grid[2] != 1:
        return Shape()
    cluster_rows, cluster_columns = frame[2:]
    a, b = launch.grid[0] // cluster_rows, launch.grid[1] // cluster_columns
    counts = [(a * cluster_rows, b * cluster_columns), (b * cluster_rows, a * cluster_columns)]
    return _counts(path, counts, 2 if re.search("2SmSm100|2x1SM", name) else 1)


def _persistent_grid(path: Path, launch: Signature, gpu: Gpu) -> Shape:
    """SM90 launches a workgroup a tile until the GPU is full, along x if columns outnumber rows and else along y."""
    if not (frame := _frame(path)) or not gpu.sms or launch.grid[2] != 1 or launch.workgroups > 4096:
        return Shape()
    rows, columns, cluster_rows, cluster_columns = frame
    total = launch.workgroups
    wide, tall = launch.grid[1] == cluster_columns, launch.grid[0] == cluster_rows
    if total < SATURATED_SHARE * gpu.sms:
        pairs = [(r, total // r) for r in range(1, total + 1) if total % r == 0]
        return _counts(path, [(r, c) for r, c in pairs if (wide if c > r else tall)])
    larger = math.isqrt(total - 1) + 1
    boxes = [_box(path, Bounds(), Bounds(Bounds.tiles(larger, columns, cluster_columns).low))] * wide
    boxes += [_box(path, Bounds(Bounds.tiles(larger, rows, cluster_rows).low), Bounds())] * tall
    return Shape.any_of("grid", boxes)
