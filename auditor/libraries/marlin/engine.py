"""Marlin on 4-bit GPTQ weights, called as vLLM calls it."""

from __future__ import annotations

from pathlib import Path as File
from typing import TYPE_CHECKING

from auditor.kernels.problem import SCALE_BLOCK, Problem
from auditor.libraries import vllm_ops
from auditor.libraries.engines import Bound, Candidate, Engine, is_nvidia
from auditor.model.gpu import Gpu

if TYPE_CHECKING:
    from torch import Tensor

    from auditor.kernels.operands import Operands

MAX_SMS = 1024  # the workspace is one lock for each SM


class Marlin(Engine):
    name = "marlin"
    families = ("marlin",)
    usual_operands = "int4"

    def takes(self, problem: Problem, gpu: Gpu) -> bool:
        aligned = problem.n % 64 == 0 and problem.k % SCALE_BLOCK == 0 and problem.k > SCALE_BLOCK
        return vllm_ops.is_w4a16(problem) and aligned and is_nvidia(gpu)

    def owns(self, build: File) -> bool:
        return vllm_ops.is_library(build)

    def load(self, build: File | None) -> str:
        return vllm_ops.load(build, "marlin_gemm")

    def bind(self, candidate: Candidate, problem: Problem, operands: Operands, out: Tensor) -> Bound:
        import torch

        m, n, k = problem.m, problem.n, problem.k
        empty = operands.w.new_empty(0)  # in place of zero points, and of the two permutations of act-order
        if self.name not in operands.prepared:
            assert operands.w_scale is not None
            operands.prepared[self.name] = (
                torch.ops._C.gptq_marlin_repack(operands.w[0], empty, k, n, 4, False),
                operands.w_scale.reshape(-1, 8, 8).mT.reshape(-1, n),  # each 64 scales are read as their transpose
                operands.w.new_zeros(MAX_SMS),
            )
        w, scales, locks = operands.prepared[self.name]
        tensors = (operands.x[0], out[0], w, None, scales, None, None, empty, empty, empty, locks)
        is_k_full, atomic_add, fp32_reduce, float_zero_points = True, False, True, False
        flags = (is_k_full, atomic_add, fp32_reduce, float_zero_points)
        return Bound.writing(lambda: torch.ops._C.marlin_gemm(*tensors, vllm_ops.UINT4B8, m, n, k, *flags), out)


ENGINES = (Marlin(),)
