"""Engines whose kernel is a Triton function of a few settings. They are too many to list, so a race climbs."""

from dataclasses import replace
from typing import ClassVar

from auditor.kernels.problem import Problem
from auditor.libraries.engines import Candidate, Engine, Settings
from auditor.model.path import Path

TILE_M, TILE_N, TILE_K, GROUP_M = "BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M"
WARPS, STAGES = "num_warps", "num_stages"
# Steps along two axes at once. Each keeps shared memory or registers a thread about level, so it can gain where
# either step alone would lose.
_DIAGONALS = (
    {TILE_N: 1, TILE_K: -1},
    {TILE_K: 1, STAGES: -1},
    {TILE_N: 1, STAGES: -1},
    {TILE_M: 1, TILE_N: -1},
    {TILE_N: 1, WARPS: 1},
    {TILE_M: 1, WARPS: 1},
)
MAX_ACCUMULATORS = 128  # a thread; more spill out of its 255 registers, and take minutes to compile
MAX_SHARED_BYTES = 228 << 10  # the most that any GPU gives one workgroup


class TritonEngine(Engine):
    compiles = True
    axes: ClassVar[dict[str, tuple[int, ...]]]  # the values that a search may give each setting

    def tuned(self, settings: Settings, stock: bool = False) -> Candidate:
        label = f"{settings[TILE_M]}x{settings[TILE_N]}x{settings[TILE_K]}"
        label += f" g{settings[GROUP_M]} w{settings[WARPS]} s{settings[STAGES]}"
        return self.candidate(settings, label, stock)

    def seeds(self, stock: Settings, problem: Problem) -> list[Candidate]:
        """Far-apart places from which to climb: the shortest tile that holds the rows, narrow to wide."""
        rows = problem.m / problem.ep / (problem.active_experts or problem.experts or 1)
        tile_m = next((tile for tile in (16, 32, 64) if rows <= tile), 128)
        depth = 128 if problem.dtype == "fp8" else 64
        starts = [(32, 256, 4, 3), (64, 128, 4, 4), (128, depth, 4, 4), (128, 128, 8, 3), (256, depth, 8, 4)]
        changes = [
            {TILE_M: tile_m, TILE_N: tile_n, TILE_K: self._nearest(TILE_K, tile_k), WARPS: warps, STAGES: stages}
            for tile_n, tile_k, warps, stages in starts
        ]
        return self._that_fit([{**stock, **change} for change in changes], problem)

    def neighbours(self, candidate: Candidate, problem: Problem) -> list[Candidate]:
        settings, found = candidate.settings, []
        for move in (*({axis: 1} for axis in self.axes), *_DIAGONALS):
            for sign in (1, -1):
                moved = {axis: self._step(axis, settings[axis], sign * step) for axis, step in move.items()}
                if all(moved.values()):
                    found.append(settings | moved)
        return [replace(each, setup=candidate.setup) for each in self._that_fit(found, problem)]

    def settled(self, path: Path, candidate: Candidate) -> Path:
        size = {axis: value for axis, value in candidate.settings.items() if isinstance(value, int)}
        return replace(path, tile_m=size[TILE_M], tile_n=size[TILE_N], warps=size[WARPS])

    def _nearest(self, axis: str, value: int) -> int:
        return min(self.axes[axis], key=lambda each: abs(each - value))

    def _step(self, axis: str, value: object, direction: int) -> int | None:
        assert isinstance(value, int)
        if direction > 0:
            return min((each for each in self.axes[axis] if each > value), default=None)
        return max((each for each in self.axes[axis] if each < value), default=None)

    def _that_fit(self, all_settings: list, problem: Problem) -> list[Candidate]:
        def fits(size: dict[str, int]) -> bool:
            stage_bytes = (size[TILE_M] + size[TILE_N]) * size[TILE_K] * (1 if problem.dtype == "fp8" else 2)
            accumulators = size[TILE_M] * size[TILE_N] / (32 * size[WARPS])
            # Under block scales vLLM cuts a deeper tile to the block, so that would only repeat a kernel.
            too_deep = problem.scaling == "block" and size[TILE_K] > 128
            return (
                stage_bytes * (size[STAGES] - 1) <= MAX_SHARED_BYTES
                and accumulators <= MAX_ACCUMULATORS
                and not too_deep
            )

        return [self.tuned(each) for each in all_settings if fits(each)]
