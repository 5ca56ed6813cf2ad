"""Tensile is column-major: in `MT{a}x{b}x{c}`, a covers N and b covers M."""

import re
from dataclasses import replace
from functools import lru_cache

from auditor.libraries.decoding import UNKNOWN_TILE
from auditor.libraries.names import CACHED_NAMES, NUMBER, TILE
from auditor.model.bounds import cdiv
from auditor.model.gemm import Gemm, Operand
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, Role
from auditor.model.numbers import BF16, FP4, FP8, FP16, FP32, FP64, INT8, MXFP4, MXFP8, TF32
from auditor.model.path import Path
from auditor.model.signature import Signature

FAMILIES = ("tensile",)
_TYPES = {"F8": FP8, "B8": FP8, "F4": FP4, "I8": INT8, "B": BF16, "H": FP16, "S": FP32, "D": FP64}
_PROBLEM = re.compile(rf"Cijk_A(ilk|lik)C?_B(ljk|jlk)C?_(\w+?)_MT{TILE}")
_INPUT_AND_OUTPUT = re.compile(r"((?:[FB]8N?){1,2}|F4|I8|[BHSD])_?([FB]8|[BHSD](?=[SD]))?")
_SETTING = re.compile(rf"_(SK|GSU|WS|PK){NUMBER}(?=_|$)")


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    if not name.startswith(("Cijk_", "Custom_Cijk_")):
        return None
    return _decoded(name, launch.threads, gpu.warp_size)


def fits(path: Path, gemm: Gemm, launch: Signature, gpu: Gpu) -> bool:
    """Without Stream-K there is one workgroup a tile, times a split of K that the name may not show."""
    sizes = gemm.shape.exact
    if not (sizes and path.tile_m and path.tile_n) or path.stream_k or gemm.grouped:
        return True
    if _settings(launch.name).get("PK"):  # rocBLAS's persistent kernels
        return True
    tiles = cdiv(sizes[0], path.tile_m) * cdiv(sizes[1], path.tile_n) * (gemm.batch or 1)
    return launch.workgroups % tiles == 0


@lru_cache(CACHED_NAMES)
def _settings(name: str) -> dict[str, int]:
    return {key: int(value) for key, value in _SETTING.findall(name)}


@lru_cache(CACHED_NAMES)
def _decoded(name: str, threads: int, gpu_warp_size: int) -> Kernel:
    found = _PROBLEM.search(name)
    if not found:
        if "PostGSU" in name or "Reduction" in name:
            return Kernel(Role.FINISH)
        if "Cijk_A" in name:
            return Kernel(Role.GEMM, Path("tensile", UNKNOWN_TILE), Gemm())
        # Without operands in its name, it only scales the output ahead of a split-K kernel.
        return Kernel(Role.PREPARE)
    tile_n, tile_m, tile_k = map(int, found.groups()[3:])
    settings, cms = _settings(name), "_CMS_" in name
    label = [f"MT{tile_n}x{tile_m}x{tile_k}"]
    if cms:
        label.append("cms")
    if stream_k := settings.get("SK"):
        label.append(f"sk{stream_k}")
    path = Path(
        "tensile",
        "-".join(label),
        math="tensor" if re.search(r"_MI\d", name) else "simt",
        tile_m=tile_m or None,
        tile_n=tile_n or None,
        tile_k=tile_k or None,
        split_k=settings.get("GSU") or None,  # hipBLASLt passes its factor at run time
        stream_k=bool(stream_k),
        warps=threads // (settings.get("WS") or gpu_warp_size or 64) or None,
        cms=cms,
    )
    layout = ("t" if found[1] == "lik" else "n") + ("t" if found[2] == "jlk" else "n")
    isa = re.search(r"_ISA(\d+a?)_", name)
    return Kernel(Role.GEMM, path, _problem(found[3], layout), arch=f"gfx{isa[1]}" if isa else "")


@lru_cache(CACHED_NAMES)
def _problem(types_and_flags: str, layout: str) -> Gemm:
    gemm = Gemm(layout=layout, grouped="_GG" in types_and_flags)
    letters = _INPUT_AND_OUTPUT.match(types_and_flags)
    if not letters:
        return gemm
    stored = _TYPES[letters[1][:2]]
    if types_and_flags.startswith("S_MX"):
        operand = Operand(TF32)
    elif "_MXA" in types_and_flags and stored in (FP4, FP8):
        operand = Operand(MXFP4 if stored == FP4 else MXFP8, "block")
    else:
        operand = Operand(stored, "tensor" if stored == FP8 else None)
    return replace(gemm, w=operand, x=operand, out=_TYPES.get(letters[2], stored))
