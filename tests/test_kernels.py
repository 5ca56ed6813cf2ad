"""The twins against float64: on the GPU where there is one, and otherwise under Triton's interpreter."""

import os
import subprocess
import sys

import pytest
import torch
from conftest import DEVICE, ROOT, needs_gpu

from auditor.kernels.config import Config
from auditor.kernels.inputs import make_operands, new_output
from auditor.kernels.problem import Problem
from auditor.kernels.reference import exact as reference
from auditor.kernels.twin import prepare

BLOCK, EVEN = Problem(37, 200, 400, "fp8", "block"), Problem(150, 392, 512, "bf16")
CASES = [
    (BLOCK, Config(32, 64, 128)),
    (BLOCK, Config(16, 128, 128, swap_ab=True)),
    (BLOCK, Config(16, 64, 64, split_k=3, warps=2, stages=2, group_m=1, cache_modifier=".cg")),
    (Problem(1, 2112, 128, "fp8", "block"), Config(16, 256, 128)),
    *((Problem(37, 72, 208, "fp8", scaling), Config(32, 64, 128, split_k=2)) for scaling in ("row", "tensor")),
    *(
        (Problem(37, 70, 99, dtype, layout=layout, batch=2), Config(32, 32, 32, swap_ab=layout == "tt"))
        for dtype in ("bf16", "fp16")
        for layout in ("tn", "nn", "nt", "tt")
    ),
    (Problem(100, 200, 64, "bf16", layout="nn"), Config(56, 48, 64)),
    *((Problem(41, 70, 512, dtype), Config(24, 64)) for dtype in ("q4_K", "q6_K", "q8_0")),
    # These take the Hopper kernel on an SM90 GPU.
    (BLOCK, Config(16, 128, 128, swap_ab=True, specialised=True)),
    (BLOCK, Config(128, 256, 128, specialised=True)),
    (Problem(70, 136, 256, "fp8", "row"), Config(64, 128, 128, specialised=True)),
    (EVEN, Config(128, 160, 64, specialised=True)),
    (EVEN, Config(192, 128, 64, swap_ab=True, specialised=True)),
]


def relative_error(problem, config, rows, columns):
    operands, out = make_operands(problem, 0, DEVICE), new_output(problem, DEVICE).fill_(float("nan"))
    prepare(operands, out, config)()
    assert not out.isnan().any()
    if problem.batch > 1:
        torch.testing.assert_close(out.double(), operands.x.double() @ operands.w.double().mT, rtol=0.01, atol=0.01)
    exact = reference(operands, rows.to(DEVICE), columns.to(DEVICE))
    return float((out[0][rows][:, columns].double() - exact).norm() / exact.norm())


@pytest.mark.parametrize(("problem", "config"), CASES, ids=range(len(CASES)))
def test_twin_agrees_with_float64(problem, config):
    tolerance = 0.01 if problem.dtype.startswith("q") else 0.005  # ggml rounds the activations to 8 bits
    assert relative_error(problem, config, torch.arange(problem.m), torch.arange(problem.n)) < tolerance


@needs_gpu
@pytest.mark.parametrize("specialised", [False, True])
def test_output_past_two_billion_elements(specialised):
    problem = Problem(66001, 32768, 128, "fp8", "block")
    config = Config(128, 128, 128, specialised=specialised)
    assert relative_error(problem, config, torch.arange(65000, problem.m), torch.arange(32000, problem.n)) < 0.005


@pytest.mark.parametrize("arch", ["sm90", "sm100", "sm120", "gfx942", "gfx950"])
def test_twins_compile(arch):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, ROOT / "tests/compile_twins.py", arch]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    kernels = [line.split() for line in done.stdout.splitlines()]
    assert {name for name, _, _ in kernels} == {"gemm_kernel", "reduce_kernel", "mmq_kernel"}
    shared_limit_bytes = {"sm120": 99 << 10, "gfx942": 64 << 10, "gfx950": 160 << 10}.get(arch, 227 << 10)
    assert all(int(code_bytes) > 0 and int(shared) <= shared_limit_bytes for _, code_bytes, shared in kernels)
