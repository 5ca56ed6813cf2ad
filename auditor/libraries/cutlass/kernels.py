"""The names of CUTLASS kernels, which spell out their C++ templates."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from auditor.libraries.cutlass import grids, machete
from auditor.libraries.decoding import UNKNOWN_TILE, tiled, with_shape, within_decoded_shape
from auditor.libraries.names import CACHED_NAMES, NUMBER, integers, template_args, type_in
from auditor.model.bounds import Shape
from auditor.model.gemm import Gemm, Operand
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, Role
from auditor.model.numbers import FP4, FP8, INT4, INT8, MXFP4, MXFP8, NVFP4, NumberType
from auditor.model.path import Path
from auditor.model.signature import Signature

BLOCKWISE, SCALED, MACHETE = "cutlass-blockwise-fp8", "cutlass-scaled-fp8", "machete"
FAMILIES = (BLOCKWISE, SCALED, "cutlass", MACHETE)
TEMPLATES = ("device_kernel", "Kernel2")
_VLLM_BLOCKWISE = "cutlass_3x_gemm_fp8_blockwise"
_TRIPLE = re.compile(rf"tuple<C<{NUMBER}>,C<{NUMBER}>,C<{NUMBER}>>")
_STRIDE = re.compile(r"tuple<(C<1>,long|long,C<1>),")
_BLOCK_FP8 = Operand(FP8, "block")

Triple = tuple[int, int, int]


class _Named(NamedTuple):
    kernel: Kernel
    scheduler: Callable[[grids.Frame, Signature, Gpu], Shape] | None = None  # reads the grid
    sms_per_tile: int = 1


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    named = _named(name, gpu.arch) if "cutlass" in name else None
    if named is None:
        return None
    frame = _frame(named) if named.scheduler and launch.grid[2] == 1 else None
    if frame is None or named.scheduler is None:
        return named.kernel
    return with_shape(named.kernel, named.scheduler(frame, launch, gpu))


_within_grid = within_decoded_shape(decode)


def fits(path: Path, gemm: Gemm, launch: Signature, gpu: Gpu) -> bool:
    if path.family == MACHETE and path.tile_m and path.tile_n and (sizes := gemm.shape.exact):
        return machete.serves((path.tile_m, path.tile_n), *sizes)
    return _within_grid(path, gemm, launch, gpu)


@lru_cache(CACHED_NAMES)
def _named(name: str, gpu_arch: str) -> _Named | None:
    if _VLLM_BLOCKWISE in name:
        return _vllm_blockwise(name, gpu_arch)
    if "MacheteCollectiveMma" in name:
        return _machete(name)
    if "GemmUniversal" in name and "Mainloop" in name:
        return _universal(name)
    if "cutlass_3x_group_gemm" in name:
        return _vllm_grouped(name)
    if "cutlass_3x_gemm" in name:
        return _vllm_scaled(name)
    if "GemmShape<" in name and re.search(r"Kernel2?<", name):
        return _version_2(name)
    return None


def _frame(named: _Named) -> grids.Frame | None:
    path = named.kernel.path
    if not (path and path.tile_m and path.tile_n and path.cluster_m and path.cluster_n) or path.swap_ab is None:
        return None
    if path.swap_ab:
        rows = max(path.tile_n // named.sms_per_tile, 1)
        return grids.Frame(rows, path.tile_m, path.cluster_n, path.cluster_m, swap_ab=True)
    rows = max(path.tile_m // named.sms_per_tile, 1)
    return grids.Frame(rows, path.tile_n, path.cluster_m, path.cluster_n, swap_ab=False)


def _triples(text: str) -> list[Triple]:
    return [(int(a), int(b), int(c)) for a, b, c in _TRIPLE.findall(text)[:2]]


def _arch(name: str) -> str:
    found = re.search(r"Sm(90|100|120)|sm90_fp8|FP8Block", name)
    return f"sm{found[1] or 90}" if found else ""


def _sms_per_tile(name: str) -> int:
    return 2 if "2SmSm100" in name or "2x1SM" in name else 1


def _path(family: str, triples: list[Triple], swap_ab: bool | None) -> Path:
    """`triples` is the tile, then the cluster, in the kernel's frame."""
    if not triples or min(map(min, triples)) < 1:
        return Path(family, UNKNOWN_TILE, math="tensor", swap_ab=swap_ab)
    m_axis, n_axis = (1, 0) if swap_ab else (0, 1)
    tile, cluster = triples[0], triples[1] if len(triples) > 1 else None
    label = "x".join(map(str, tile))
    return Path(
        family,
        f"{label}-swap-ab" if swap_ab else label,
        math="tensor",
        tile_m=tile[m_axis],
        tile_n=tile[n_axis],
        tile_k=tile[2],
        cluster_m=cluster[m_axis] if cluster else None,
        cluster_n=cluster[n_axis] if cluster else None,
        swap_ab=swap_ab,
    )


def _blockwise_label(path: Path, arch: str, schedule: str) -> str:
    if path.swap_ab:
        return "swap-ab"
    if path.tile_m is None:
        return "unswapped"
    if arch.startswith("sm10") and path.tile_m < 256:
        return f"tile-m{path.tile_m}"
    return "pingpong" if "Pingpong" in schedule else "default"


def _vllm_blockwise(name: str, gpu_arch: str) -> _Named:
    args, start = template_args(name, _VLLM_BLOCKWISE), name.partition(_VLLM_BLOCKWISE)[2][:120]
    # The scale granularity comes first, so it shows the swap even in a name that was cut short.
    granularity = re.search(r",(128,1|1,128),128|Li(128ELi1|1ELi128)ELi128E", start)
    swap_ab = (granularity[1] or granularity[2]).startswith("128") if granularity else None
    triples, numbers = _triples(name), integers(args)
    arch = "sm120" if "KernelScheduleAuto" in name else _arch(name) or gpu_arch
    stream_k = None
    if args and args[0].endswith("Scheduler"):
        # vLLM 0.8 names a scheduler, the output, the granularity and the tile's rows. Its one triple is the cluster.
        triples = [(numbers[3], numbers[1], numbers[2]), *triples] if len(numbers) == 4 else []
        arch, stream_k = "sm90", "StreamK" in args[0]
    path = replace(_path(BLOCKWISE, triples, swap_ab), stream_k=stream_k)
    if granularity:
        path = replace(path, label=_blockwise_label(path, arch, name))
    gemm = Gemm(w=_BLOCK_FP8, x=_BLOCK_FP8, out=type_in(start), layout="tn", grouped=False)
    # Until SM90 had a swapped kernel, and so a flag for it, vLLM padded M by up to 4 rows.
    pads_m = 4 if arch == "sm90" and len(args) == 8 else 0
    kernel = Kernel(Role.GEMM, path, gemm, arch=arch, pads_m=pads_m)
    if stream_k or not arch.startswith(("sm90", "sm10", "sm12")):
        return _Named(kernel)
    return _Named(kernel, grids.persistent if arch == "sm90" else grids.sorted_axes, _sms_per_tile(name))


def _vllm_scaled(name: str) -> _Named:
    """Its arguments: input, output, epilogue, tile, cluster, two schedules, and for FP8 on SM90 a swap flag."""
    args = template_args(name, "cutlass_3x_gemm_sm90_fp8")
    types = name.partition("cutlass_3x_gemm")[2].partition("<")[2].split(",", 2)
    operand = Operand(type_in(types[0]), "tensor")
    out = type_in(types[1]) if len(types) > 1 else None
    has_flag = len(args) > 7
    swap_ab = args[7] == "true" if has_flag else None if "sm90_fp8" in name else False
    path = _path(SCALED if operand.type == FP8 else "cutlass", _triples(name), swap_ab)
    gemm = Gemm(w=operand, x=operand, out=out, layout="tn", grouped=False)
    if not has_flag:
        return _Named(Kernel(Role.GEMM, path, gemm, arch=_arch(name)))
    is_persistent = "Pingpong" in args[5] or "Cooperative" in args[5]
    return _Named(Kernel(Role.GEMM, path, gemm, arch="sm90"), grids.persistent if is_persistent else grids.plain)


def _vllm_grouped(name: str) -> _Named:
    args = template_args(name, "cutlass_3x_group_gemm")
    operand = Operand(type_in(args[0]) if args else None, "tensor")
    gemm = Gemm(w=operand, x=operand, out=type_in(args[1]) if len(args) > 1 else None, layout="tn", grouped=True)
    path = _path("cutlass", _triples(name), args[-1] == "true" if args else None)
    return _Named(Kernel(Role.GEMM, path, gemm, arch=_arch(name)))


def _machete(name: str) -> _Named:
    args = template_args(name, "MacheteCollectiveMma")
    w, x = (Operand(type_in(args[0])), Operand(type_in(args[3]))) if len(args) > 3 else (Operand(), Operand())
    gemm = Gemm(w=w, x=x, out=_output_type(name), layout="preshuffled", grouped=False)
    return _Named(Kernel(Role.GEMM, _path(MACHETE, _triples(name), swap_ab=True), gemm, arch="sm90"))


def _output_type(name: str) -> NumberType | None:
    epilogue = template_args(name, "CollectiveEpilogue")
    return type_in(epilogue[5]) if len(epilogue) > 5 else None


def _operand(element: str, policy: str) -> Operand:
    """An element type, which for the microscaling formats is paired with the type of its scales."""
    number_type = type_in(element)
    if "BlockScaled" in policy and "Accum" not in policy:
        if number_type == FP4:
            return Operand(NVFP4 if "ue4m3" in element else MXFP4 if "ue8m0" in element else FP4, "block")
        return Operand(MXFP8 if number_type == FP8 else None, "block")
    if number_type not in (FP8, INT8):
        return Operand(number_type)
    return Operand(number_type, "block" if re.search("Blockwise|BlockScal", policy) else "tensor")


def _universal(name: str) -> _Named:
    mainloop, grouped = template_args(name, "CollectiveMma"), "GroupProblemShape" in name
    if len(mainloop) < 3:
        return _Named(Kernel(Role.GEMM, Path("cutlass", UNKNOWN_TILE), Gemm(grouped=grouped)))
    policy = mainloop[0]
    a = _operand(mainloop[2], policy)
    b = _operand(mainloop[4], policy) if len(mainloop) > 4 else a
    # The name has no swap flag, but a swapped kernel writes its output column-major.
    stride = _STRIDE.search(name.partition("epilogue::collective::")[2])
    swap_ab = stride[1].startswith("C<1>") if stride else None
    if a.type and b.type and a.type.bits != b.type.bits:
        swap_ab = a.type.bits < b.type.bits  # the narrower operand is the weight
    w, x = (a, b) if swap_ab else (b, a)
    family = "cutlass" if w.type != FP8 or grouped else BLOCKWISE if w.scaling == "block" else SCALED
    tile, arch = _triples(mainloop[1]), _arch(policy)
    path = _path(family, tile + _triples(policy)[:1] if tile else [], swap_ab)
    path = replace(path, stream_k="StreamK" in name)
    if family == BLOCKWISE:
        path = replace(path, label=_blockwise_label(path, arch, policy))
    gemm = Gemm(w=w, x=x, out=_output_type(name), grouped=grouped)
    # SGLang rounds M up to a multiple of 4 as it quantises.
    kernel = Kernel(Role.GEMM, path, gemm, arch=arch, pads_m=3 if family == BLOCKWISE else 0)
    if family == "cutlass" or arch not in ("sm100", "sm120") or path.stream_k or "StaticPersistent" in name:
        return _Named(kernel)
    return _Named(kernel, grids.sorted_axes, _sms_per_tile(name))


def _version_2(name: str) -> _Named | None:
    tile = re.search(rf"GemmShape<{NUMBER},{NUMBER},{NUMBER}>", name)
    if not tile:
        return None
    grouped, number_type = "Grouped" in name or "MoeFCGemm" in name, type_in(name)
    x = Operand(number_type, "tensor" if number_type in (FP8, INT8) else None)
    # TensorRT-LLM's Dq pipelines widen quantised weights, whose type comes much later in the name.
    w = Operand(INT4 if "subbyte<4" in name else None) if "DqMma" in name else x
    path = tiled(SCALED if number_type == FP8 and not grouped else "cutlass", *map(int, tile.groups()))
    path = replace(path, math="simt" if "Simt" in name else "tensor", swap_ab=False)
    return _Named(Kernel(Role.GEMM, path, Gemm(w=w, x=x, grouped=grouped)))
