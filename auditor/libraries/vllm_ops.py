"""vLLM's compiled operators, through which several libraries' kernels are reached."""

import importlib
from functools import cache
from pathlib import Path as File

from auditor.kernels.problem import Problem, Unsupported

# vLLM's ScalarType id for 4-bit integers stored plus 8, as GPTQ writes them.
UINT4B8 = 1125899907892224


def is_library(build: File) -> bool:
    """Such as _C_stable_libtorch.abi3.so, under any name."""
    return build.suffix == ".so" and not build.name.startswith("lib")


def load(build: File | None, operator: str) -> str:
    import torch

    version = _load(build)
    if not hasattr(torch.ops._C, operator):
        raise Unsupported(f"{version} has no {operator}")
    return version


@cache
def _load(build: File | None) -> str:
    import torch

    if build:
        torch.ops.load_library(str(build))
        return f"vLLM's {build.name}"
    importlib.import_module("vllm._custom_ops")
    return version()


def version() -> str:
    return f"vLLM {importlib.import_module('vllm').__version__}"


def is_w4a16(problem: Problem) -> bool:
    return problem.dtype == "int4" and problem.is_linear and problem.output_type in ("bf16", "fp16")
