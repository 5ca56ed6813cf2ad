"""aiter's Triton kernel for block FP8."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path as File
from types import ModuleType
from typing import TYPE_CHECKING, ClassVar

from auditor.errors import InputError
from auditor.kernels.problem import SCALE_BLOCK, Problem
from auditor.libraries.aiter.tables_json import BLOCKSCALE, TritonTables, as_launched
from auditor.libraries.engine_search import GROUP_M, STAGES, TILE_K, TILE_M, TILE_N, WARPS, TritonEngine
from auditor.libraries.engines import Bound, Candidate, Contrast, Settings, Twin
from auditor.model.gpu import Gpu, parse_arch
from auditor.model.path import Path

if TYPE_CHECKING:
    from torch import Tensor

    from auditor.kernels.operands import Operands

SPLIT_K = "NUM_KSPLIT"
AMD_ONLY = ("waves_per_eu", "matrix_instr_nonkdim", "kpack")  # Triton's NVIDIA backend refuses these


def _blockscale() -> ModuleType:
    return importlib.import_module("aiter.ops.triton.gemm.basic.gemm_a8w8_blockscale")


class Blockscale(TritonEngine):
    name = "aiter"
    families = ("aiter-triton", "aiter-gluon")
    usual_operands = "fp8-block"
    table_sizes = (1, *(2**power for power in range(2, 15)))  # the loader's bounds, and one M beyond them
    table_by_octave = True
    axes: ClassVar = {
        TILE_M: (16, 32, 64, 128, 256),
        TILE_N: (16, 32, 64, 128, 256),
        TILE_K: (SCALE_BLOCK,),  # the kernel requires it
        GROUP_M: (1, 4, 8),
        WARPS: (1, 2, 4, 8),
        STAGES: (1, 2, 3),
        SPLIT_K: (1, 2, 4, 8, 16),
    }

    def takes(self, problem: Problem, gpu: Gpu) -> bool:
        return problem.operands == "fp8-block" and problem.is_linear and not gpu.arch.startswith("sm")

    def load(self, build: File | None) -> str:
        _blockscale()
        return f"aiter {getattr(importlib.import_module('aiter'), '__version__', '')}".strip()

    def tuned(self, settings: Settings, stock: bool = False) -> Candidate:
        candidate = super().tuned({SPLIT_K: 1, **settings}, stock)
        extras = f"split {settings.get(SPLIT_K, 1)} {settings.get('cache_modifier') or ''}"
        return replace(candidate, label=f"{candidate.label} {extras}".strip())

    def candidates(self, problem: Problem, gpu: Gpu) -> list[Candidate]:
        stock, _ = _blockscale()._get_config(problem.m, problem.n, problem.k)
        stock = {key: value for key, value in stock.items() if key != "SPLITK_BLOCK_SIZE"}  # it follows from the rest
        other_cache = stock | {"cache_modifier": ".ca" if stock.get("cache_modifier") == ".cg" else ".cg"}
        return [self.tuned(stock, stock=True), self.tuned(other_cache), *self.seeds(stock, problem)]

    def forcing(self, path: Path, problem: Problem) -> list[Candidate]:
        if not (path.tile_m and path.tile_n):
            return []
        settings = {
            TILE_M: path.tile_m,
            TILE_N: path.tile_n,
            TILE_K: SCALE_BLOCK,
            GROUP_M: path.group_m or 1,
            WARPS: path.warps or 4,
            STAGES: path.stages or 2,
            SPLIT_K: path.split_k or 1,
        }
        cache_modifier = None if path.cache_modifier == "none" else path.cache_modifier
        return [self.tuned({**settings, "cache_modifier": cache_modifier})]

    def bind(self, candidate: Candidate, problem: Problem, operands: Operands, out: Tensor) -> Bound:
        import torch

        settings = {key: value for key, value in candidate.pairs if torch.version.hip or key not in AMD_ONLY}
        multiply, tensors = _blockscale().gemm_a8w8_blockscale, (operands.x[0], operands.w[0], *operands.scales)
        bound = Bound.writing(lambda: multiply(*tensors, out.dtype, out[0], dict(settings)), out)  # it edits the dict
        if len(settings) < len(candidate.pairs):
            bound.notes.append("The settings that only AMD GPUs have were left out.")
        return bound


def compare_tables(
    old: File, new: File, arch: str, weights: Sequence[tuple[int, int]], sizes: Sequence[int]
) -> tuple[list[Contrast], list[str]]:
    """What two sets of tables choose, by default for every weight that has a file; and the faults in those tables."""
    before = TritonTables.at(old, parse_arch(arch))
    if not before.arch:
        raise InputError(f"{old}: holds tables for {' and '.join(before.archs) or 'no GPU'}; choose with --arch")
    after = TritonTables.at(new, before.arch)

    def choice(name: str, tables: TritonTables, problem: Problem) -> tuple[Path, Candidate]:
        if not (config := tables.config(BLOCKSCALE, problem.m, problem.n, problem.k)):
            raise InputError(f"--tables: the {name} {before.arch} tables have no entry for {problem}")
        path = Path("aiter-triton", name, **as_launched(config, BLOCKSCALE, problem.k)[0])
        return path, Blockscale().candidate(config, name)

    weights = weights or sorted({*before.weights(BLOCKSCALE), *after.weights(BLOCKSCALE)})
    if not weights:
        raise InputError(f"--tables: no {before.arch} table names an (N, K); give some with --weight")
    problems = [Problem(m, n, k, "fp8", "block") for n, k in weights for m in sizes]
    contrasts = [Contrast(each, choice("old", before, each), choice("new", after, each)) for each in problems]
    return contrasts, [fault for tables in (before, after) for fault in (*tables.faults.errors, *tables.faults.remarks)]


ENGINES = (Blockscale(),)
_KNOBS = "waves_per_eu and matrix_instr_nonkdim"
TWINS = {
    "aiter-triton": Twin(lacks=(_KNOBS,)),
    "aiter-gluon": Twin(lacks=(_KNOBS, "Gluon's loads (the cache modifier goes on the weights)")),
    "aiter-asm": Twin(operands="fp8-block"),
}
