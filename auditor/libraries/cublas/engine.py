"""The algorithms that cuBLASLt proposes for a problem, through NVIDIA's binding, nvmath-python."""

from __future__ import annotations

from ctypes import addressof, c_float, c_int32, c_uint64, sizeof
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path as File
from typing import TYPE_CHECKING, Any

from auditor.kernels.problem import FLOATS, Problem
from auditor.libraries.engines import Bound, Candidate, Engine, Twin, is_nvidia
from auditor.model.gpu import Gpu

if TYPE_CHECKING:
    from torch import Tensor

    from auditor.kernels.operands import Operands

PROPOSALS = 8  # the heuristic gives no more on Hopper
WORKSPACE_BYTES = 32 << 20  # what NVIDIA recommends for Hopper
_DATA_TYPES = {"fp32": 0, "fp16": 2, "bf16": 14}  # cudaDataType
_COMPUTE_32F = 68  # cublasComputeType
_ONE, _ZERO = c_float(1), c_float(0)


@cache
def _handle() -> int:
    from nvmath.bindings import cublasLt

    return cublasLt.create()


@lru_cache(maxsize=1024)
def _plan(problem: Problem) -> _Plan:
    return _Plan(problem)


class _Plan:
    """BLAS is column-major, so it computes the transpose: out.T[N,M] = w[N,K] @ x.T[K,M]."""

    def __init__(self, problem: Problem) -> None:
        from nvmath.bindings import cublasLt as lt

        def layout(dtype: str, rows: int, columns: int, transposed: bool = False) -> int:
            rows, columns = (columns, rows) if transposed else (rows, columns)
            return lt.matrix_layout_create(_DATA_TYPES[dtype], rows, columns, rows)

        w_transposed, x_transposed = (letter == "t" for letter in problem.layout)
        self.w = layout(problem.dtype, problem.n, problem.k, w_transposed)
        self.x = layout(problem.dtype, problem.k, problem.m, x_transposed)
        self.out = layout(problem.output_type, problem.n, problem.m)
        self.operation = lt.matmul_desc_create(_COMPUTE_32F, _DATA_TYPES["fp32"])
        for attribute, flag in (
            (lt.MatmulDescAttribute.TRANSA, c_int32(w_transposed)),
            (lt.MatmulDescAttribute.TRANSB, c_int32(x_transposed)),
        ):
            lt.matmul_desc_set_attribute(self.operation, attribute, addressof(flag), sizeof(flag))
        preference, limit, found = lt.matmul_preference_create(), c_uint64(WORKSPACE_BYTES), c_int32()
        lt.matmul_preference_set_attribute(
            preference, lt.MatmulPreferenceAttribute.MAX_WORKSPACE_BYTES, addressof(limit), sizeof(limit)
        )
        self.results: Any = lt.MatmulHeuristicResult(PROPOSALS)
        layouts = (self.w, self.x, self.out, self.out)
        lt.matmul_algo_get_heuristic(
            _handle(), self.operation, *layouts, preference, PROPOSALS, self.results.ptr, addressof(found)
        )
        lt.matmul_preference_destroy(preference)
        self.count = found.value


class CublasLt(Engine):
    name = "cublaslt"

    def takes(self, problem: Problem, gpu: Gpu) -> bool:
        return problem.dtype in FLOATS and problem.batch == 1 and not problem.experts and is_nvidia(gpu)

    def load(self, build: File | None) -> str:
        _handle()
        return f"nvmath-python {metadata.version('nvmath-python')}"

    def candidates(self, problem: Problem, gpu: Gpu) -> list[Candidate]:
        return [self.candidate({"proposal": index}, f"proposal {index + 1}") for index in range(_plan(problem).count)]

    def bind(self, candidate: Candidate, problem: Problem, operands: Operands, out: Tensor) -> Bound:
        import torch
        from nvmath.bindings import cublasLt as lt

        if self.name not in operands.prepared:
            operands.prepared[self.name] = out.new_empty(WORKSPACE_BYTES, dtype=torch.uint8)
        plan, workspace = _plan(problem), operands.prepared[self.name]
        algorithm = plan.results[candidate.settings["proposal"]].ptr  # it is the first member of a result

        def launch() -> None:
            inputs = (addressof(_ONE), operands.w.data_ptr(), plan.w, operands.x.data_ptr(), plan.x)
            outputs = (addressof(_ZERO), out.data_ptr(), plan.out, out.data_ptr(), plan.out)
            stream = torch.cuda.current_stream().cuda_stream
            lt.matmul(
                _handle(), plan.operation, *inputs, *outputs, algorithm, workspace.data_ptr(), WORKSPACE_BYTES, stream
            )

        return Bound.writing(launch, out)


ENGINES = (CublasLt(),)
TWINS = {"cublas-nvjet": Twin(specialised=True), "cublas-xmma": Twin(specialised=True)}
