"""AMD's Composable Kernel."""

import re

from auditor.libraries.names import dtype_in, identifier, integers, template_args
from auditor.model.bounds import Shape
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, gemm
from auditor.model.path import Path
from auditor.model.signature import Signature

FAMILIES = ("ck",)


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    if not re.search(r"\bck::kernel_\w*(gemm|tsmm)|ck_tile::kentry<.*(Gemm|Flatmm)Kernel", name):
        return None
    gridwise = re.search(r"Gridwise\w+", name)
    args = template_args(name, gridwise[0]) if gridwise else []
    dtype = dtype_in(",".join(arg for arg in args if "ck::tensor_" not in arg) or name)
    grouped = bool(re.search("moe|grouped", name, re.IGNORECASE))
    start = next((index for index, arg in enumerate(args) if "GemmSpecialization" in arg), len(args))
    numbers = integers(args[start:])
    if not gridwise or not re.search("ABScale|blockscale", gridwise[0]) or len(numbers) < 7 or grouped:
        return gemm(Path("ck", identifier(name).removeprefix("kernel_"), dtype, grouped=grouped))
    m, n, k = numbers[4:7]  # after the thread count and the three sizes of a scale block
    split_k = launch.grid[2] or None
    path = Path(
        "ck",
        f"{m}x{n}x{k}" + (f"-k{split_k}" if split_k and split_k > 1 else ""),
        dtype,
        scaling="block" if numbers[3] == 128 else None,
        math="tensor",
        tile_m=m,
        tile_n=n,
        tile_k=k,
        split_k=split_k,
    )
    return gemm(path, Shape.tile_product("grid", launch.grid[0], m, n) if launch.has_axes else None)
