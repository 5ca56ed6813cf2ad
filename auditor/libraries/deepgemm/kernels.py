"""DeepGEMM, which compiles N and K into each kernel."""

import re

from auditor.libraries.names import integers, template_args
from auditor.model.bounds import Shape
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, gemm
from auditor.model.path import Path
from auditor.model.signature import Signature

FAMILIES = ("deepgemm",)
# Among the plain integers of each kernel: where M, N and K start, and where the tile does.
_POSITIONS = {
    "sm90_fp8_gemm_1d2d_impl": (0, 4),
    "sm90_fp8_gemm_1d1d_impl": (0, 4),
    "sm90_bf16_gemm_impl": (0, 4),
    "sm100_fp8_gemm_1d1d_impl": (0, 3),
    "sm100_bf16_gemm_impl": (0, 3),
    "sm100_fp8_fp4_gemm_1d1d_impl": (3, 6),
    "sm120_fp8_fp4_gemm_1d1d_impl": (0, 6),
}


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    found = re.search(r"deep_gemm::((?:(sm\d+)_)?\w*gemm\w*)", name)
    if not found:
        return None
    kernel, dtype = found[1], "bf16" if "bf16" in found[1] else "fp8"
    numbers = integers(template_args(name, kernel))
    kind = re.search(r"GemmType\)(\d)", name)
    grouped = kind[1] != "0" if kind else None
    scaling = "block" if dtype == "fp8" else None
    sizes_at, tile_at = _POSITIONS.get(kernel, (0, len(numbers)))
    sizes, tile = numbers[sizes_at : sizes_at + 3], numbers[tile_at : tile_at + 3]
    # A size of 0 is given at run time. If none is, or the tile is no tile, this release has another layout.
    if len(tile) < 3 or 0 not in sizes or min(sizes) < 0 or not all(8 <= side <= 512 for side in tile):
        return gemm(Path("deepgemm", kernel, dtype, scaling=scaling, math="tensor", grouped=grouped))
    m, n, k = tile
    path = Path(
        "deepgemm", f"{m}x{n}x{k}", dtype, scaling=scaling, math="tensor", tile_m=m, tile_n=n, tile_k=k, grouped=grouped
    )
    compiled = {axis: size for axis, size in zip("mnk", sizes, strict=True) if size}
    return gemm(path, Shape.of("name", **compiled) if compiled else None, found[2] or "")
