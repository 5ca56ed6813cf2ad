"""The names of Triton GEMMs. Only those of triton_kernels hold a tile; `tiles` works out the others'."""

import re
from dataclasses import replace
from functools import lru_cache, partial

from auditor.libraries.decoding import tiled, warps_of
from auditor.libraries.names import CACHED_NAMES, NUMBER, TILE, type_in
from auditor.libraries.triton_gemms import tiles
from auditor.model.gemm import Gemm, Operand
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, Role
from auditor.model.numbers import FP4, FP8, MXFP4
from auditor.model.path import Path
from auditor.model.signature import Signature

BLOCKWISE, INDUCTOR, MOE = "triton-blockwise-fp8", "triton-inductor", "triton-moe"
FAMILIES = (BLOCKWISE, INDUCTOR, MOE, "triton")
_NAME = re.compile(
    r"(?P<blockwise>_w8a8_(?:triton_block_scaled_mm|block_fp8_matmul))"
    r"|triton_tem_(?:fused_?)?(?P<inductor>\w*?(?:mm|matmul|linear)(?![a-z])\w*?)(?:_\d+)?$"
    r"|(?P<experts>fused_moe_kernel|batched_triton_kernel$|grouped_gemm_triton_kernel$)"
    r"|(?P<ogs>(?:_p)?_matmul(?:_ogs)?_[NT]{3}_)"
    r"|(?P<finish>_finalize_matmul)"
    r"|(?:triton_)?scaled_mm_kernel$|matmul_kernel_persistent$|awq_gemm_kernel$|triton_b?mm$|_w8a8_block_int8_matmul$"
)
# The types of the output, the activations and the weights, then the tile and the split of K.
_OGS = re.compile(rf"_[NT]{{3}}_((?:mx)?[^x]+)x((?:mx)?[^x]+)x((?:mx)?[^x_]+)_{TILE}x{NUMBER}")


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    if not _NAME.match(name):
        return None
    kernel = _decoded(name, warps_of(launch, gpu), launch.shared_bytes)
    if not launch.workgroups or not kernel.path:
        return kernel
    if name.startswith(tiles.FUSED_MOE):
        return replace(kernel, fits_pairs=partial(tiles.fused_moe_fits_pairs, launch.workgroups))
    if name.startswith("_matmul") and kernel.path.tile_m:
        return replace(kernel, fits_pairs=partial(tiles.ogs_fits_pairs, launch.workgroups, kernel.path.tile_m))
    return kernel


@lru_cache(CACHED_NAMES)
def _decoded(name: str, warps: int | None, shared_bytes: int | None) -> Kernel:
    found = _NAME.match(name)
    assert found
    if found["finish"]:
        return Kernel(Role.FINISH)
    if found["ogs"]:
        path, gemm = _matmul_ogs(name)
    elif found["blockwise"]:
        operand = Operand(FP8, "block")
        path = Path(BLOCKWISE, name.removeprefix("_w8a8_"), math="tensor")
        gemm = Gemm(w=operand, x=operand, layout="tn", grouped=False)
    elif found["inductor"]:
        path, gemm = Path(INDUCTOR, found["inductor"][:40]), Gemm(grouped="grouped_mm" in name)
    elif found["experts"]:
        path, gemm = Path(MOE, name[:40], math="tensor"), Gemm(layout="tn", grouped=True)
    else:
        path, gemm = Path("triton", name, math="tensor"), Gemm(grouped=False)
    # Builds with other settings share a name, and differ only in these.
    return Kernel(Role.GEMM, replace(path, warps=warps, shared_bytes=None if path.tile_m else shared_bytes), gemm)


def _matmul_ogs(name: str) -> tuple[Path, Gemm]:
    found = _OGS.search(name)
    if not found:
        return Path(MOE, name[:40], math="tensor"), Gemm(grouped=True)
    out, x, w = (
        Operand(MXFP4, "block") if type_in(each) == FP4 else Operand(type_in(each)) for each in found.groups()[:3]
    )
    m, n, k, split_k = map(int, found.groups()[3:])
    return replace(tiled(MOE, m, n, k), split_k=split_k or None), Gemm(w=w, x=x, out=out.type, grouped=True)
