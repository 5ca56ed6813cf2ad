"""The solutions of hipBLASLt and rocBLAS, which PyTorch's TunableOp races by itself."""

from __future__ import annotations

import os
from pathlib import Path as File
from typing import TYPE_CHECKING, Any

from auditor.kernels.problem import FLOATS, Problem
from auditor.libraries.engines import Bound, Candidate, Engine, Twin
from auditor.model.gpu import Gpu

if TYPE_CHECKING:
    from torch import Tensor

    from auditor.kernels.operands import Operands


class TunableOp(Engine):
    name = "tunableop"

    def takes(self, problem: Problem, gpu: Gpu) -> bool:
        is_plain = problem.dtype in FLOATS and problem.output_type == problem.dtype and not problem.experts
        return is_plain and gpu.arch.startswith("gfx")

    def load(self, build: File | None) -> str:
        import torch

        torch.cuda.tunable.set_filename(os.devnull)  # or it writes its results into the working directory
        return f"ROCm {torch.version.hip}"

    def candidates(self, problem: Problem, gpu: Gpu) -> list[Candidate]:
        return [self.candidate(label="solution")]

    def bind(self, candidate: Candidate, problem: Problem, operands: Operands, out: Tensor) -> Bound:
        import torch

        tunable: Any = torch.cuda.tunable  # its annotations give one result where it returns them all

        def launch() -> None:
            tunable.enable(True)
            try:
                if problem.batch > 1:
                    torch.bmm(operands.x, operands.w.mT, out=out)
                else:
                    torch.mm(operands.x[0], operands.w[0].T, out=out[0])
            finally:
                tunable.enable(False)

        launch()  # the first call with a shape tunes it
        sizes = f"{problem.layout}_{problem.n}_{problem.m}_{problem.k}_"
        results = [each for each in tunable.get_results() if f"{each[1]}_".startswith(sizes)]
        lines = [("Validator", *each) for each in tunable.get_validators()] + results
        return Bound(launch, lambda: out, records=tuple(",".join(map(str, line)) for line in lines))


def _bench_command(problem: Problem) -> str:
    """BLAS calls N `m`, and M `n`."""
    if problem.dtype not in FLOATS:
        return ""
    kind, a, b = f"{problem.dtype.replace('fp', 'f')}_r", problem.layout[0].upper(), problem.layout[1].upper()
    types = " ".join(f"--{operand}_type {kind}" for operand in "abcd")
    return (
        f"hipblaslt-bench -m {problem.n} -n {problem.m} -k {problem.k} --transA {a} --transB {b} "
        f"--batch_count {problem.batch} {types} --compute_type f32_r --algo_method all --print_kernel_info"
    )


ENGINES = (TunableOp(),)
# A wave of 64 holds twice the registers of a warp, so Tensile's count of them would not carry over.
TWINS = {"tensile": Twin(takes_warps=False, own_benchmark=_bench_command)}
