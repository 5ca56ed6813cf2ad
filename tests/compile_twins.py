"""Compiles each twin for one GPU architecture, with no GPU present. Run by test_kernels.py, in its own process."""

import sys

from triton.backends.compiler import GPUTarget
from triton.runtime import driver
from triton.runtime.jit import JITFunction

from auditor.kernels import hopper
from auditor.kernels.config import Config
from auditor.kernels.inputs import make_operands, new_output
from auditor.kernels.operands import Frame
from auditor.kernels.problem import Problem
from auditor.kernels.twin import prepare


class CompileOnly:
    def __init__(self, arch):
        self.target = GPUTarget("cuda", int(arch[2:]), 32) if arch.startswith("sm") else GPUTarget("hip", arch, 64)

    def get_current_target(self):
        return self.target

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def compile_all(arch):
    driver.set_active(CompileOnly(arch))
    compiled, run = [], JITFunction.run
    JITFunction.run = lambda self, *args, **options: compiled.append(run(self, *args, **options | {"warmup": True}))
    block, swapped = Problem(33, 256, 512, "fp8", "block"), Config(16, 128, 128, swap_ab=True)
    for problem, config in [
        (block, swapped),
        (block, Config(16, 64, 128, split_k=2, warps=2, cache_modifier=".cg")),
        (Problem(33, 256, 512, "fp8", "tensor"), Config(64, 64, 128)),
        (Problem(33, 256, 512, "bf16", layout="nt", batch=2), Config(48, 64, 64)),
        *((Problem(33, 256, 512, dtype), Config(32, 64)) for dtype in ("q4_K", "q6_K", "q8_0")),
    ]:
        prepare(make_operands(problem, 0, "cpu", arch), new_output(problem, "cpu"), config)()
    for problem, config in [
        (block, swapped),
        (block, Config(128, 128, 128)),
        (block, Config(128, 256, 128)),
        (Problem(33, 256, 512, "fp8", "tensor"), Config(64, 128, 128)),
        (Problem(33, 256, 512, "bf16"), Config(128, 256, 64)),
        (Problem(33, 256, 512, "bf16"), Config(128, 320, 64)),
        (Problem(33, 256, 512, "fp16"), Config(160, 128, 64, swap_ab=True)),
        (Problem(33, 256, 512, "bf16"), Config(320, 128, 64, swap_ab=True)),
    ] * (arch == "sm90"):
        frame = Frame(make_operands(problem, 0, "cpu"), new_output(problem, "cpu"), config.swap_ab)
        assert hopper.supports(frame, config)
        hopper.prepare(frame, config, 132)()
    return compiled


if __name__ == "__main__":
    for kernel in compile_all(sys.argv[1]):
        print(kernel.name, len(kernel.kernel), kernel.metadata.shared)
