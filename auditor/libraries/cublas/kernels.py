"""cuBLAS and cuBLASLt. They are column-major, so a tile's first number covers N. Their grids are undocumented."""

import re
from dataclasses import replace

from auditor.libraries.names import NUMBER, dtype_in, identifier
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, Role, gemm
from auditor.model.path import Path
from auditor.model.signature import Signature

FAMILIES = ("cublas-nvjet", "cublas-xmma", "cublas-cutlass", "cublas-legacy", "cublas-gemv")
_NVJET_TYPES = {"t": "bf16", "h": "fp16", "s": "fp32", "d": "fp64", "q": "fp8", "r": "fp8", "o": "fp4", "b": "int8"}
_BLAS_TYPES = {"s": "fp32", "h": "fp16", "d": "fp64", "i": "int8"}
_SMALL = r"gemv\w*|gemmSN_\w+|gemmk1_kernel|dot_kernel|\w*gemm_largek_lds64|magma_[sdh]gemm\w*"


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    if re.search(r"splitKreduce_kernel|xmma_gemm\w*_execute_split_k_kernel|reduce_1Block_kernel", name):
        return Kernel(Role.FINISH)
    if name.startswith("nvjet_"):
        return _nvjet(name)
    if found := re.match(r"sm\d+_xmma_gemm_([^_]+)_(\w+)", name):
        out_dtype = re.match(r"\w+?_\w+?_(\w+?)_", found[2])
        path = _described("cublas-xmma", found[2], rf"tilesize{NUMBER}x{NUMBER}x{NUMBER}", dtype_in(found[1]))
        return gemm(replace(path, out_dtype=dtype_in(out_dtype[1]) if out_dtype and "e4m3" in found[1] else None))
    if found := re.search(r"cutlass(?:3x_sm|_)\d+_(\w*?(?:([sdhi])\d*(?:x\d+x\d+)?)?gemm_\w+)", name):
        dtype = dtype_in(found[1]) or _BLAS_TYPES.get(found[2])
        dtype = "tf32" if dtype == "fp32" and "tensorop" in found[1] else dtype
        return gemm(
            _described("cublas-cutlass", found[1], rf"gemm_\w*?(?<![\dx]){NUMBER}x{NUMBER}[_x]{NUMBER}?", dtype)
        )
    if found := re.match(r"(?:maxwell|pascal|volta|turing|ampere|ada|hopper)_(\w*?([sdhicz])(\d*)gemm_\w+)", name):
        dtype = dtype_in(found[1]) or _BLAS_TYPES.get(found[2])
        path = _described("cublas-legacy", found[1], rf"gemm_\w*?(?<![\dx]){NUMBER}x{NUMBER}()", dtype)
        return gemm(replace(path, math="tensor" if found[3] else "simt"))
    kind = "gemvx" if "gemvx::kernel" in name else identifier(name)
    if kind == "gemvx" or (re.fullmatch(_SMALL, kind) and ("cublas" in name or "gemv" not in kind or "gemv2" in kind)):
        operand = re.search(r"cublasGemvTensor\w*<([^<>]*)", name)
        return gemm(Path("cublas-gemv", kind, dtype_in(operand[1] if operand else name), math="simt"))
    return None


def _nvjet(name: str) -> Kernel:
    found = re.fullmatch(
        rf"nvjet_(?:(sm\d+)_)?([a-z]+)_({NUMBER}x{NUMBER}_{NUMBER}x{NUMBER}_{NUMBER}x{NUMBER}(\w*)_([NT]{{2}})[NT])",
        name,
    )
    if not found:
        return gemm(Path("cublas-nvjet", name[6:60], math="tensor"))
    arch, types, _, tile_n, tile_m, tile_k, stages, cluster_n, cluster_m, flags, layout = found.groups()
    dtype = _NVJET_TYPES.get(types[0])
    path = Path(
        "cublas-nvjet",
        f"{tile_n}x{tile_m}_{tile_k}x{stages}_{cluster_n}x{cluster_m}" + "_splitK" * ("splitK" in flags),
        "tf32" if dtype == "fp32" else dtype,
        _NVJET_TYPES.get(types[-1]),
        scaling=None if dtype != "fp8" or "vec32" in flags else "block" if "128" in flags else "tensor",
        layout=layout.lower(),
        math="tensor",
        tile_m=int(tile_m),
        tile_n=int(tile_n),
        tile_k=int(tile_k),
        cluster_m=int(cluster_m),
        cluster_n=int(cluster_n),
        stages=int(stages),
        split_k=None if "splitK" in flags else 1,
    )
    return gemm(path, arch=arch or "")


def _described(family: str, text: str, tile_pattern: str, dtype: str | None) -> Path:
    """The fields that cuBLAS spells out between underscores."""
    tile = re.search(tile_pattern, text)
    layout = re.search(r"_([nt]{2})[nt]?(?:_|$)", text)
    align = re.search(rf"_aligna?{NUMBER}", text)
    simt = bool(re.search("simt|ffma", text))
    label = "x".join(filter(None, tile.groups())) if tile else text[:40]
    return Path(
        family,
        "-".join([label, *re.findall(r"simt|ffma|wmma|sliced\d+x\d+|align\d+|stream_k", text)]),
        dtype,
        scaling="tensor" if dtype == "fp8" and "blockscaled" not in text else None,
        layout=layout[1] if layout else None,
        math="simt" if simt else "tensor",
        tile_m=int(tile[2]) if tile else None,
        tile_n=int(tile[1]) if tile else None,
        tile_k=int(tile[3]) if tile and tile[3] else None,
        align=int(align[1]) if align else None,
        stream_k=True if "stream_k" in text else None,
    )
