"""Two engines that belong to no GEMM library: PyTorch's operators, and a user's own function."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path as File
from typing import TYPE_CHECKING

from auditor.errors import InputError
from auditor.kernels.problem import FLOATS, Problem, Unsupported
from auditor.libraries import LIBRARIES
from auditor.libraries.engines import Bound, Candidate, Engine
from auditor.model.gpu import Gpu

if TYPE_CHECKING:
    from torch import Tensor

    from auditor.kernels.operands import Operands

ALIGNED, PADDED_TO = 8, 64  # elements: 16-byte loads need the first, and whole tiles the second
BLOCK_FP8_ROWS = 4  # _scaled_mm takes block scales only for multiples of this


class PyTorch(Engine):
    name = "torch"
    families = tuple(family for library in LIBRARIES if library.blas for family in library.families)

    def takes(self, problem: Problem, gpu: Gpu) -> bool:
        if problem.dtype == "fp8":
            return problem.is_linear and problem.n % 16 == 0 and problem.k % 16 == 0
        return problem.dtype in FLOATS and not problem.experts

    def load(self, build: File | None) -> str:
        return ""  # every report gives PyTorch's version

    def variant(self, name: str) -> Candidate:
        """torch, torch-padded or torch-tf32."""
        _, _, change = name.partition("-")
        return self.candidate({change: True}, change) if change else self.candidate(stock=True)

    def candidates(self, problem: Problem, gpu: Gpu) -> list[Candidate]:
        """TF32 is no candidate, since it rounds the inputs."""
        ragged = problem.dtype in FLOATS and (problem.n % ALIGNED or problem.k % ALIGNED)
        return [self.variant(name) for name in (("torch", "torch-padded") if ragged else ("torch",))]

    def bind(self, candidate: Candidate, problem: Problem, operands: Operands, out: Tensor) -> Bound:
        if problem.dtype in FLOATS:
            return _multiply(problem, operands, out, "padded" in candidate.settings, "tf32" in candidate.settings)
        if problem.dtype == "fp8" and candidate.stock:
            return _scaled_multiply(problem, operands, out)
        raise Unsupported(f"{candidate} does not take {problem.operands} operands")


def _scaled_multiply(problem: Problem, operands: Operands, out: Tensor) -> Bound:
    import torch

    from auditor.kernels.operands import padded

    rows = problem.m + (-problem.m % BLOCK_FP8_ROWS if problem.scaling == "block" else 0)
    x, w, matrix = padded(operands.x[0], rows, problem.k), operands.w[0].T, padded(out[0], rows, problem.n)
    scales = operands.blas_scales(rows)
    return Bound.writing(
        lambda: torch._scaled_mm(x, w, *scales, out_dtype=out.dtype, out=matrix), matrix[None, : problem.m]
    )


def _multiply(problem: Problem, operands: Operands, out: Tensor, pad: bool, tf32: bool) -> Bound:
    import torch

    from auditor.kernels.operands import padded

    def grown(size: int) -> int:
        return size + -size % PADDED_TO if pad and size % ALIGNED else size

    rows = grown(problem.m) if problem.layout[1] == "t" else problem.m  # only then is M the length of a row
    columns, depth = grown(problem.n), grown(problem.k)
    x, w, out = padded(operands.x, rows, depth), padded(operands.w, columns, depth).mT, padded(out, rows, columns)
    multiply: Callable = torch.bmm if problem.batch > 1 else torch.mm
    x, w, written = (x, w, out) if problem.batch > 1 else (x[0], w[0], out[0])
    widening = {} if out.dtype == x.dtype else {"out_dtype": out.dtype}

    def launch() -> None:
        torch.backends.cuda.matmul.allow_tf32 = tf32
        multiply(x, w, **widening, out=written)
        torch.backends.cuda.matmul.allow_tf32 = False

    return Bound.writing(launch, out[:, : problem.m, : problem.n])


class Function(Engine):
    """Calls `f(x, w, out, x_scale, w_scale)`, without the scales that the operands lack. It must write `out`."""

    name = "function"

    def takes(self, problem: Problem, gpu: Gpu) -> bool:
        return not problem.experts

    def load(self, build: File | None) -> str:
        return ""

    def named(self, name: str) -> Candidate:
        return self.candidate({"name": name}, name)

    def candidates(self, problem: Problem, gpu: Gpu) -> list[Candidate]:
        return []  # only the command line names one

    def bind(self, candidate: Candidate, problem: Problem, operands: Operands, out: Tensor) -> Bound:
        call = _imported(str(candidate.settings["name"]))
        tensors = [each[0] if problem.batch == 1 else each for each in (operands.x, operands.w, out)]
        tensors += [scale for scale in (operands.x_scale, operands.w_scale) if scale is not None]
        return Bound.writing(lambda: call(*tensors), out)


def _imported(name: str) -> Callable:
    module, _, attribute = name.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise InputError(f"cannot load {name}: {error}") from None
