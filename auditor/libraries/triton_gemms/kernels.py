"""The Triton GEMMs of vLLM, SGLang, Inductor and triton_kernels. Most names hold no tile."""

import re

from auditor.libraries.names import NUMBER, dtype_in
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, Role, gemm
from auditor.model.path import Path
from auditor.model.signature import Signature

FAMILIES = ("triton-blockwise-fp8", "triton-inductor", "triton-moe", "triton")


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    warps = launch.threads // gpu.warp_size or None if gpu.warp_size else None
    if re.match(r"_w8a8_(triton_block_scaled_mm|block_fp8_matmul)", name):
        return gemm(Path("triton-blockwise-fp8", name[6:], "fp8", scaling="block", math="tensor", warps=warps))
    if found := re.match(r"triton_tem_(?:fused_?)?(\w*?(?:mm|matmul|linear)\w*?)(?:_\d+)?$", name):
        return gemm(Path("triton-inductor", found[1][:40], warps=warps))
    if re.match(r"(triton_)?scaled_mm_kernel$|matmul_kernel_persistent$|awq_gemm_kernel$|triton_mm$", name):
        return gemm(Path("triton", name, math="tensor", warps=warps))
    if name.startswith("fused_moe_kernel"):
        return gemm(Path("triton-moe", name[:40], math="tensor", warps=warps, grouped=True))
    if found := re.match(
        rf"(?:_p)?_matmul(?:_ogs)?_[NT]{{3}}_\w+?x\w+?x(\w+?)_{NUMBER}x{NUMBER}x{NUMBER}x{NUMBER}", name
    ):
        m, n, k, split_k = map(int, found.groups()[1:])
        tile = {"tile_m": m, "tile_n": n, "tile_k": k, "split_k": split_k, "warps": warps}
        return gemm(Path("triton-moe", f"{m}x{n}x{k}", dtype_in(found[1]), math="tensor", grouped=True, **tile))  # type: ignore[arg-type]
    if name.startswith("_finalize_matmul"):
        return Kernel(Role.FINISH)
    return None
