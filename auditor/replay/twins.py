"""The twins as an engine: a path's fields become a Triton kernel's configuration."""

from __future__ import annotations

from pathlib import Path as File
from typing import TYPE_CHECKING

import msgspec

from auditor import libraries
from auditor.kernels.config import Config
from auditor.kernels.problem import FLOATS, GGUF_BLOCKS, Problem, Unsupported
from auditor.libraries.engines import Bound, Candidate, Engine, Twin
from auditor.model.bounds import cdiv
from auditor.model.gpu import Gpu
from auditor.model.path import Path

if TYPE_CHECKING:
    from torch import Tensor

    from auditor.kernels.operands import Operands

OWN_FAMILY = "twin"  # of settings given by hand, which stand in for nothing
TYPES = ("fp8", *FLOATS, "q4_K", "q6_K", "q8_0")
MAX_SPILLS = 32  # registers a thread
# Each tile's time for a unit of output, relative to the best; measured on an H100.
_TILE_COSTS = {(128, 256): 1.0, (128, 128): 1.2, (64, 256): 1.2, (64, 128): 1.6, (64, 64): 2.2}
# These fill the last wave better, but only the Hopper kernel runs them without padding. Tall ones are swapped.
_HOPPER_COSTS = {(128, 160): 1.12, (160, 128): 1.12, (128, 192): 1.05, (192, 128): 1.04, (256, 128): 1.02}
_HOPPER_COSTS |= {(128, 320): 1.05, (320, 128): 1.06}


def fitted(problem: Problem, gpu: Gpu) -> Config:
    """The tile whose waves of workgroups finish soonest."""
    if problem.dtype in GGUF_BLOCKS:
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


def traits(family: str) -> Twin:
    if family == OWN_FAMILY:
        return Twin(specialised=True)
    known = (getattr(module, "TWINS", {}).get(family) for module in libraries.parts("engine"))
    return next(filter(None, known), Twin())


def is_checked(path: Path | None, gpu: Gpu) -> bool:
    """Whether a twin's time on this GPU says something about the path."""
    return path is None or path.family == OWN_FAMILY or gpu.arch in traits(path.family).checked_on


def configure(path: Path | None, problem: Problem, gpu: Gpu) -> Config:
    default = fitted(problem, gpu)
    if path is None or not path.tile_n:
        return default
    twin = traits(path.family)
    return Config(
        tile_m=path.tile_m or min(default.tile_m, 128),
        tile_n=path.tile_n,
        tile_k=path.tile_k or default.tile_k,
        swap_ab=bool(path.swap_ab),
        split_k=path.split_k or 1,
        warps=path.warps if twin.takes_warps else None,
        stages=path.stages,
        group_m=path.group_m or (None if twin.shorter_side_first else 8),
        cache_modifier=path.cache_modifier if path.cache_modifier in (".ca", ".cg", ".cv") else "",
        cluster=(path.cluster_m if path.swap_ab else path.cluster_n) or 1,
        specialised=twin.specialised and not path.warps,
    )


def unmodelled(path: Path) -> list[str]:
    """What the real path has and its twin lacks."""
    ragged = any(side and side & (side - 1) for side in (path.tile_m, path.tile_n))
    missing = {
        "the custom main-loop schedule (CMS)": path.cms,
        "Stream-K": path.stream_k,
        "narrow loads": path.align is not None and path.align < 8,
        "SIMT arithmetic": path.math == "simt",
        "a tile that is no power of two (it may be padded to one)": ragged,
        "its tile, which the name does not show": not path.tile_n,
    }
    return [*traits(path.family).lacks, *(what for what, lacks in missing.items() if lacks)]


class Twins(Engine):
    name = "twin"
    compiles = True

    def takes(self, problem: Problem, gpu: Gpu) -> bool:
        return problem.dtype in TYPES and not problem.experts

    def load(self, build: File | None) -> str:
        return ""

    def candidates(self, problem: Problem, gpu: Gpu) -> list[Candidate]:
        return [self.of(None)]

    def of(self, path: Path | None) -> Candidate:
        """With no path, the tile is fitted to each shape."""
        return self.candidate(path.known(), path.label) if path else self.candidate(label="auto")

    def bind(self, candidate: Candidate, problem: Problem, operands: Operands, out: Tensor) -> Bound:
        from auditor.kernels.twin import prepare
        from auditor.replay.stand import gpu_of

        if not self.takes(problem, Gpu()):
            raise Unsupported(f"there is no twin for {'experts' if problem.experts else problem.dtype}")
        path = msgspec.convert(candidate.settings, Path) if candidate.pairs else None
        bound = Bound.writing(prepare(operands, out, configure(path, problem, gpu_of(out.device.type))), out)
        if path and (lacks := unmodelled(path)):
            bound.notes.append(f"The twin of {path.label} does not model {'; '.join(lacks)}.")
        return bound
