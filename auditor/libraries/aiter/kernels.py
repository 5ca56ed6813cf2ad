"""AMD's aiter: its Triton and Gluon kernels, whose names list their settings, and its assembly kernels."""

import re

from auditor.libraries.names import NUMBER, dtype_in, integers, template_args
from auditor.model.bounds import Bounds, Groups, Shape
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, Role, gemm
from auditor.model.path import Path
from auditor.model.signature import Signature

FAMILIES = ("aiter-triton", "aiter-gluon", "aiter-asm")


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    if found := re.match(r"_(batched_)?gemm_(a\w+?)_kernel(?=_|$)", name):
        if "reduce" in found[2]:
            return _reduce(name, launch)
        return _triton(name, found[2], bool(found[1]), launch, gpu)
    if re.match(r"_gemm_splitk_reduce", name):
        return _reduce(name, launch)
    if found := re.search(rf"aiter::(\w*gemm\w*?)_{NUMBER}x{NUMBER}", name):
        return _assembly(found[1], int(found[2]), int(found[3]), launch)
    if args := template_args(name, "dynamic_per_group_scaled_quant_kernel"):
        if integers(args) not in ([32], [32, 128]) or launch.threads != 64:
            return Kernel(Role.QUANTISE)
        counts = range((launch.workgroups - 1) * 16 + 1, launch.workgroups * 16 + 1)
        return Kernel(Role.QUANTISE, feeds="block", groups=Groups(counts))
    if name.startswith("_fused_rms_fp8_group_quant_kernel") and launch.workgroups:
        rows = launch.workgroups
        return Kernel(Role.NORM, shape=Shape.of("quantiser", m=rows), rows=rows, feeds="block")
    return None


def _setting(name: str, key: str) -> int | None:
    found = re.search(rf"(?<!SPLITK)_{key}_{NUMBER}(?:_|$)", name)
    return int(found[1]) if found else None


def _triton(name: str, kind: str, batched: bool, launch: Signature, gpu: Gpu) -> Kernel:
    m, n, k = (_setting(name, f"BLOCK_SIZE_{axis}") or _setting(name, f"BLOCK_{axis}") for axis in "MNK")
    split_k = _setting(name, "NUM_KSPLIT")
    modifier = re.search(r"_cache_modifier_([A-Z]+)", name)
    cache_modifier = None if not modifier else "none" if modifier[1] == "NONE" else f".{modifier[1].lower()}"
    gluon = "gfx1250" in kind
    warp_size = 32 if gluon else gpu.warp_size
    warps = _setting(name, "num_warps") or (launch.threads // warp_size if warp_size else 0) or None
    dtype = "fp4" if "fp4" in kind else "fp8" if "blockscale" in kind else None
    parts = [
        f"{m}x{n}x{k}" if m and n and k else kind,
        split_k and split_k > 1 and f"k{split_k}",
        warps and f"w{warps}",
    ]
    path = Path(
        "aiter-gluon" if gluon else "aiter-triton",
        "-".join(str(part) for part in parts if part) + (cache_modifier or "").replace("none", ""),
        dtype,
        scaling="block" if kind.startswith("a8w8_blockscale") else None,
        layout="preshuffled" if "preshuffle" in kind else None,
        math="tensor",
        tile_m=m,
        tile_n=n,
        tile_k=k,
        split_k=split_k,
        warps=warps,
        stages=_setting(name, "NUM_BUFFERS") or _setting(name, "num_stages"),
        group_m=_setting(name, "GROUP_SIZE_M"),
        cache_modifier=cache_modifier,
    )
    shape = Shape()
    if m and n and k and dtype != "fp4":  # FP4 packs two elements to the byte, and counts K either way
        tiles = _setting(name, "GRID_MN") or (launch.workgroups // split_k if split_k and not batched else 0)
        shape = Shape.tile_product("grid", tiles, m, n).narrowed(_depth(name, split_k, k))
    return gemm(path, shape, "gfx1250" if gluon else "")


def _depth(name: str, split_k: int | None, tile_k: int) -> Shape:
    """K, from the length of each split's slice. Since July 2026 aiter rounds that up to whole tiles."""
    length = _setting(name, "SPLITK_BLOCK_SIZE")
    if not length or not split_k:
        return Shape()
    if split_k == 1:
        return Shape.of("name", k=length)
    low = split_k * (length - 1) + 1 if length % tile_k else (split_k - 1) * length + 1
    shape = Shape.of("name", k=Bounds(low, split_k * length))
    return shape.narrowed(Shape.of("name", k=Bounds.multiples(tile_k))) if _setting(name, "EVEN_K") else shape


def _reduce(name: str, launch: Signature) -> Kernel:
    m, n = _setting(name, "BLOCK_SIZE_M"), _setting(name, "BLOCK_SIZE_N")
    if not (m and n and launch.has_axes):
        return Kernel(Role.FINISH)
    return Kernel(
        Role.FINISH, shape=Shape.of("reduce", m=Bounds.tiles(launch.grid[0], m), n=Bounds.tiles(launch.grid[1], n))
    )


def _assembly(kind: str, tile_m: int, tile_n: int, launch: Signature) -> Kernel:
    blockscale = "blockscale" in kind
    scaling = "block" if blockscale else None
    path = Path(
        "aiter-asm", f"{tile_m}x{tile_n}", dtype_in(kind), scaling=scaling, math="tensor", tile_m=tile_m, tile_n=tile_n
    )
    if not launch.has_axes or not kind.startswith(("fp8gemm_bf16_blockscale", "bf16gemm", "f4gemm")):
        return gemm(path)
    n = Bounds.tiles(launch.grid[0], tile_n)
    # The blockscale kernel folds its split-K factor into the same axis as N.
    return gemm(
        path, Shape.of("grid", m=Bounds.tiles(launch.grid[1], tile_m), n=Bounds(1, n.high) if blockscale else n)
    )
