"""A path's fields become a twin's configuration."""

import re

from auditor.kernels import Config
from auditor.model.bounds import cdiv
from auditor.model.gpu import Gpu
from auditor.model.path import Path
from auditor.replay.problem import Problem

# Libraries whose Hopper kernels are persistent and warp-specialised.
_SPECIALISED = re.compile("cutlass|machete|deepgemm|cublas-(nvjet|xmma)|twin")
# Each tile's time for a unit of output, relative to the best; measured on an H100.
_TILE_COSTS = {(128, 256): 1.0, (128, 128): 1.2, (64, 256): 1.2, (64, 128): 1.6, (64, 64): 2.2}
# These fill the last wave better, but only the Hopper kernel runs them without padding. Tall ones are swapped.
_HOPPER_COSTS = {(128, 160): 1.12, (160, 128): 1.12, (128, 192): 1.05, (192, 128): 1.04, (256, 128): 1.02}
_HOPPER_COSTS |= {(128, 320): 1.05, (320, 128): 1.06}


def fitted(problem: Problem, gpu: Gpu) -> Config:
    """The tile whose waves of workgroups finish soonest."""
    if problem.dtype.startswith("q"):
        return Config(min(cdiv(problem.m, 16) * 16, 128), 128, warps=8)
    depth = {"fp8": 128, "fp32": 32}.get(problem.dtype, 64)
    if problem.m <= 32:
        width = 128 if problem.n >= 64 * gpu.sms else 64
        return Config(cdiv(problem.m, 16) * 16, width, depth, swap_ab=True, specialised=True)
    plain = problem.dtype in ("bf16", "fp16") and (problem.layout, problem.batch) == ("tn", 1)
    on_hopper = gpu.arch == "sm90" and plain and problem.out_dtype != "fp32" and not (problem.n % 8 or problem.k % 8)
    costs = _TILE_COSTS | (_HOPPER_COSTS if on_hopper else {})

    def cost(tile: tuple[int, int]) -> float:
        tiles = cdiv(problem.m, tile[0]) * cdiv(problem.n, tile[1]) * problem.batch
        return cdiv(tiles, gpu.sms) * tile[0] * tile[1] * costs[tile]

    tile_m, tile_n = min((tile for tile in costs if tile != (64, 256) or problem.scaling != "block"), key=cost)
    return Config(tile_m, tile_n, depth, swap_ab=tile_m > 128, group_m=16, specialised=True)


def configure(path: Path | None, problem: Problem, gpu: Gpu) -> Config:
    default = fitted(problem, gpu)
    if path is None or not path.tile_n:
        return default
    cutlass = path.family.startswith("cutlass")
    return Config(
        path.tile_m or min(default.tile_m, 128),
        path.tile_n,
        path.tile_k or default.tile_k,
        bool(path.swap_ab),
        path.split_k or 1,
        # A wave of 64 holds twice the registers of a warp, so Tensile's count would not carry over.
        path.warps if path.family != "tensile" else None,
        path.stages,
        path.group_m or (None if cutlass else 8),
        path.cache_modifier if path.cache_modifier in (".ca", ".cg", ".cv") else "",
        (path.cluster_m if path.swap_ab else path.cluster_n) or 1,
        bool(_SPECIALISED.match(path.family)) and not path.warps,
    )


def unmodelled(path: Path | None) -> list[str]:
    """What the real path has and its twin lacks."""
    if path is None:
        return []
    ragged = any(side and side & (side - 1) for side in (path.tile_m, path.tile_n))
    missing = {
        "the custom main-loop schedule (CMS)": path.cms,
        "ggml's staging in shared memory, so it checks bits but may name the wrong winner": "ggml" in path.family,
        "Stream-K": path.stream_k,
        "narrow loads": path.align is not None and path.align < 8,
        "SIMT arithmetic": path.math == "simt",
        "a tile that is no power of two (it may be padded to one)": ragged,
        "waves_per_eu and matrix_instr_nonkdim": path.family.startswith("aiter"),
        "Gluon's loads (the cache modifier goes on the weights)": path.family == "aiter-gluon",
        "its tile, which the name does not show": not path.tile_n,
    }
    return [what for what, lacks in missing.items() if lacks]
