"""FlyDSL kernels are named by hand, usually with types and a tile. Many are persistent, so grids give nothing."""

import re
from dataclasses import replace
from functools import lru_cache

from auditor.libraries.decoding import tiled
from auditor.libraries.names import CACHED_NAMES, NUMBER, TILE, type_in
from auditor.model.gemm import Gemm, Operand
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, Role
from auditor.model.numbers import FP4, FP8, MXFP4, MXFP8
from auditor.model.path import Path
from auditor.model.signature import Signature

FAMILY = "flydsl"
FAMILIES = (FAMILY,)
_NAME = re.compile(
    r"(?P<experts>mfma_moe[12]|megamoe_stage[12]|moe_gemm[12]|gemm[12]_a\d+w\d\w*?_port)(?=_|$)"
    r"|(?:smallm_)?hgemm_(?P<type>b?f16)_\d|gemm_a8w8_(?P<scales>\w+?)_t\d|kernel_(?:mxscale_)?gemm(?:_\d+)?$"
)


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    return _named(name) if _NAME.match(name) else None


@lru_cache(CACHED_NAMES)
def _named(name: str) -> Kernel:
    found = _NAME.match(name)
    assert found
    if tile := re.search(rf"_t?{TILE}", name):
        path = tiled(FAMILY, *map(int, tile.groups()))
    else:
        rows = re.search(rf"_bm{NUMBER}", name)
        label = re.sub(r"_\d+$", "", name)[:60]  # the compiler numbers its kernels
        path = Path(FAMILY, label, math="tensor", tile_m=int(rows[1]) or None if rows else None)
    if split := re.search(rf"_(?:SPK|sk){NUMBER}", name):
        path = replace(path, split_k=int(split[1]) or None)
    w = x = Operand()
    if found["type"]:
        w = x = Operand(type_in(found["type"]))
    elif found["scales"]:
        w = x = Operand(MXFP8, "block") if found["scales"] == "mx32" else Operand(FP8)
    elif types := re.search(r"_a([a-z]+\d+)_w([a-z]+\d+)_", name):
        x, w = _operand(types[1]), _operand(types[2])
    elif "_a4w4_" in name:
        w = x = Operand(MXFP4, "block")
    return Kernel(Role.GEMM, path, Gemm(w=w, x=x, grouped=bool(found["experts"])))


def _operand(spelling: str) -> Operand:
    """AMD's FP4 always has MX scales."""
    number_type = type_in(spelling)
    return Operand(MXFP4, "block") if number_type == FP4 else Operand(number_type)
