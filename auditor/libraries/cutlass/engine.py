"""vLLM's kernels that are built on CUTLASS: FP8 with scales, and Machete for 4-bit weights."""

from __future__ import annotations

from pathlib import Path as File
from typing import TYPE_CHECKING

from auditor.kernels.problem import SCALE_BLOCK, Problem
from auditor.libraries import vllm_ops
from auditor.libraries.engines import Bound, Candidate, Engine, Twin, is_nvidia
from auditor.model.gpu import Gpu
from auditor.model.path import Path

if TYPE_CHECKING:
    from torch import Tensor

    from auditor.kernels.operands import Operands

ALIGNED_ROWS = 4  # vLLM's blockwise dispatch takes the swapAB tile unless M is a multiple of this
SWAP_AB_MAY_WIN_TO = 256  # the largest M at which any engine is known to choose it on purpose


class ScaledFp8(Engine):
    """vLLM dispatches on M alone, so its other path is reached by adding rows."""

    name = "cutlass"
    families = ("cutlass-blockwise-fp8", "cutlass-scaled-fp8")
    usual_operands = "fp8-block"

    def takes(self, problem: Problem, gpu: Gpu) -> bool:
        aligned = problem.n % 16 == 0 and problem.k % 16 == 0
        return problem.dtype == "fp8" and problem.is_linear and aligned and is_nvidia(gpu)

    def owns(self, build: File) -> bool:
        return vllm_ops.is_library(build)

    def load(self, build: File | None) -> str:
        return vllm_ops.load(build, "cutlass_scaled_mm")

    def candidates(self, problem: Problem, gpu: Gpu) -> list[Candidate]:
        worth_padding = problem.m % ALIGNED_ROWS or problem.m <= SWAP_AB_MAY_WIN_TO
        return self._both(problem) if problem.scaling == "block" and worth_padding else [self.candidate(stock=True)]

    def forcing(self, path: Path, problem: Problem) -> list[Candidate]:
        return self._both(problem)

    def _both(self, problem: Problem) -> list[Candidate]:
        missing = -problem.m % ALIGNED_ROWS
        label = f"with M padded to a multiple of {ALIGNED_ROWS}" if missing else "with one more row"
        return [self.candidate(stock=True), self.candidate({"added_rows": missing or 1}, label)]

    def bind(self, candidate: Candidate, problem: Problem, operands: Operands, out: Tensor) -> Bound:
        import torch

        from auditor.kernels.operands import padded

        rows = problem.m + int(candidate.settings.get("added_rows") or 0)
        x, w, matrix = padded(operands.x[0], rows, problem.k), operands.w[0].T, padded(out[0], rows, problem.n)
        x_scale, w_scale = operands.blas_scales(rows)
        bound = Bound.writing(
            lambda: torch.ops._C.cutlass_scaled_mm(matrix, x, w, x_scale, w_scale, None), matrix[None, : problem.m]
        )
        if rows > problem.m:
            bound.notes.append("vLLM reaches one path only with up to 3 more rows; their time is included.")
        return bound


class Machete(Engine):
    name = "machete"
    families = ("machete",)
    usual_operands = "int4"

    def takes(self, problem: Problem, gpu: Gpu) -> bool:
        aligned = problem.n % 128 == 0 and problem.k % SCALE_BLOCK == 0
        return vllm_ops.is_w4a16(problem) and aligned and gpu.arch in ("sm90", "")

    def owns(self, build: File) -> bool:
        return vllm_ops.is_library(build)

    def load(self, build: File | None) -> str:
        return vllm_ops.load(build, "machete_mm")

    def candidates(self, problem: Problem, gpu: Gpu) -> list[Candidate]:
        import torch

        from auditor.kernels.inputs import TORCH_TYPES

        half = TORCH_TYPES[problem.output_type]
        schedules = torch.ops._C.machete_supported_schedules(half, vllm_ops.UINT4B8, half, None, None, None, None)
        forced = [self.candidate({"schedule": each}, each.partition("_Tma")[0]) for each in schedules]
        return [self.candidate(stock=True), *forced]

    def bind(self, candidate: Candidate, problem: Problem, operands: Operands, out: Tensor) -> Bound:
        import torch

        x, scales, schedule = operands.x[0], operands.w_scale, candidate.settings.get("schedule")
        if self.name not in operands.prepared:
            by_column = operands.w[0].T.contiguous().T
            operands.prepared[self.name] = torch.ops._C.machete_prepack_B(by_column, x.dtype, vllm_ops.UINT4B8, x.dtype)
        w = operands.prepared[self.name]
        return Bound.returning(
            lambda: torch.ops._C.machete_mm(
                x, w, vllm_ops.UINT4B8, None, scales, None, SCALE_BLOCK, None, None, schedule
            )
        )


ENGINES = (ScaledFp8(), Machete())
TWINS = {
    "cutlass-blockwise-fp8": Twin(checked_on=("sm90",), specialised=True, shorter_side_first=True),
    "cutlass-scaled-fp8": Twin(specialised=True, shorter_side_first=True, operands="fp8-row"),
    "cutlass": Twin(specialised=True, shorter_side_first=True),
}
