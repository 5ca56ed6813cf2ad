"""A path's fields become a twin's configuration."""

import re

from auditor.bounds import cdiv
from auditor.families.kernel import Path
from auditor.kernels import Config
from auditor.replay.problem import Problem

# Libraries whose Hopper kernels are persistent and warp-specialised.
_SPECIALISED = re.compile("cutlass|machete|deepgemm|cublas-(nvjet|xmma)|twin")
# Each tile's time for a unit of output, relative to the largest.
_TILE_COSTS = {(128, 256): 1.0, (128, 128): 1.1, (64, 256): 1.2, (64, 128): 1.5, (64, 64): 2.2}


def fitted(problem: Problem, sms: int) -> Config:
    """The tile whose waves of workgroups finish soonest."""
    if problem.dtype.startswith("q"):
        return Config(min(cdiv(problem.m, 16) * 16, 128), 128, warps=8)
    depth = {"fp8": 128, "fp32": 32}.get(problem.dtype, 64)
    if problem.m <= 32:
        return Config(
            cdiv(problem.m, 16) * 16, 128 if problem.n >= 64 * sms else 64, depth, swap_ab=True, specialised=True
        )

    def cost(tile: tuple[int, int]) -> float:
        tiles = cdiv(problem.m, tile[0]) * cdiv(problem.n, tile[1]) * problem.batch
        return cdiv(tiles, sms) * tile[0] * tile[1] * _TILE_COSTS[tile]

    tiles = [tile for tile in _TILE_COSTS if tile != (64, 256) or problem.scaling != "block"]
    return Config(*min(tiles, key=cost), depth, group_m=16, specialised=True)


def configure(path: Path | None, problem: Problem, sms: int) -> Config:
    if path is None or not path.tile_n:
        return fitted(problem, sms)
    default = fitted(problem, sms)
    cutlass = path.family.startswith("cutlass")
    return Config(
        path.tile_m or default.tile_m,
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
        "Stream-K": path.stream_k,
        "narrow loads": path.align is not None and path.align < 8,
        "SIMT arithmetic": path.math == "simt",
        "a tile that is no power of two (it is padded to one)": ragged,
        "waves_per_eu and matrix_instr_nonkdim": path.family.startswith("aiter"),
        "Gluon's loads (the cache modifier goes on the weights)": path.family == "aiter-gluon",
        "its tile, which the name does not show": not path.tile_n,
    }
    return [what for what, lacks in missing.items() if lacks]
