"""Real kernels: vLLM's, PyTorch's, and a user's own function."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path as File

import torch
from torch.profiler import ProfilerActivity, profile

from auditor import frameworks
from auditor.errors import InputError
from auditor.kernels import Operands, Unsupported
from auditor.model.bounds import cdiv
from auditor.model.gpu import Gpu
from auditor.model.path import Path
from auditor.model.signature import Signature
from auditor.policy.judge import is_path

VLLM_FAMILIES = ("cutlass-blockwise-fp8", "cutlass-scaled-fp8")
PADDED_TO = 64


@dataclass
class Bound:
    """A launch that is ready to run, and the [B, M, N] output that it writes."""

    launch: Callable[[], object]
    out: torch.Tensor
    notes: list[str] = field(default_factory=list)


@cache
def load_vllm(library: File | None) -> str:
    """Where vLLM's kernels came from, or empty if they are not here."""
    try:
        if library:
            torch.ops.load_library(str(library))
        elif importlib.util.find_spec("vllm"):
            importlib.import_module("vllm._custom_ops")
    except (OSError, ImportError, RuntimeError) as error:
        if library:
            raise InputError(f"{library}: cannot load vLLM's kernels: {error}") from None
    if not hasattr(torch.ops._C, "cutlass_scaled_mm"):
        if library:
            raise InputError(f"{library}: has no cutlass_scaled_mm")
        return ""
    return library.name if library else f"vLLM {getattr(sys.modules.get('vllm'), '__version__', '')}"


def launched_paths(launch: Callable[[], object]) -> list[Path]:
    """The GEMM kernels that a call runs, according to the profiler."""
    launch()
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as profiler:
        launch()
        torch.cuda.synchronize()
    kernels = (frameworks.decode(Signature(event.name), Gpu()) for event in profiler.events() or ())
    return [kernel.path for kernel in kernels if kernel.path]


def _grown(matrix: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """A copy with zeros added, in the same layout."""
    if matrix.shape[-2:] == (rows, columns):
        return matrix
    if matrix.stride(-1) > 1 == matrix.stride(-2):
        return _grown(matrix.mT, columns, rows).mT
    raw = matrix.view(torch.uint8) if matrix.itemsize == 1 else matrix
    grown = raw.new_zeros((*raw.shape[:-2], rows, columns))
    grown[..., : raw.shape[-2], : raw.shape[-1]] = raw
    return grown.view(matrix.dtype)


def _scales(operands: Operands, rows: int) -> tuple[torch.Tensor, torch.Tensor]:
    """As the CUTLASS and cuBLAS kernels take them: x's with M contiguous, and w's transposed."""
    x_scale, w_scale = operands.x_scale, operands.w_scale
    assert x_scale is not None and w_scale is not None
    if x_scale.stride(0) == 0 or w_scale.stride(0) == 0:
        return x_scale[:1].clone(), w_scale[:1].clone()
    by_token = x_scale.new_zeros((x_scale.shape[1], rows)).T
    by_token[: len(x_scale)] = x_scale
    return by_token, w_scale.T


def vllm_rows(operands: Operands, out: torch.Tensor, rows: int) -> Bound:
    (_, m, k), n = operands.x.shape, operands.w.shape[1]
    x, w, (x_scale, w_scale) = _grown(operands.x[0], rows, k), operands.w[0].T, _scales(operands, rows)
    out = _grown(out, rows, n)
    matrix = out[0]
    return Bound(lambda: torch.ops._C.cutlass_scaled_mm(matrix, x, w, x_scale, w_scale, None), out[:, :m])


def rows_that_force(operands: Operands, out: torch.Tensor, path: Path) -> int:
    """vLLM dispatches on M alone, so a path is forced by adding rows until the profiler shows it."""
    m = operands.x.shape[1]
    for rows in dict.fromkeys((m + (m % 4 == 0), m) if path.swap_ab and m > 64 else (m, cdiv(m, 4) * 4, m + 1)):
        if any(is_path(ran, path) for ran in launched_paths(vllm_rows(operands, out, rows).launch)):
            return rows
    raise Unsupported(f"vLLM's dispatch does not reach {path.label} on this GPU at this M")


def pytorch(name: str, operands: Operands, out: torch.Tensor) -> Bound:
    (_, m, k), n = operands.x.shape, operands.w.shape[1]
    if operands.quantisation or (operands.scaling != "none" and name != "torch"):
        raise Unsupported(f"{name} does not take these operands")
    if operands.scaling != "none":
        rows = cdiv(m, 4) * 4 if operands.scaling == "block" else m
        x, w, scales, out = (
            _grown(operands.x[0], rows, k),
            operands.w[0].T,
            _scales(operands, rows),
            _grown(out, rows, n),
        )
        return Bound(lambda: torch._scaled_mm(x, w, *scales, out_dtype=out.dtype, out=out[0]), out[:, :m])
    rows, columns, depth = (size + -size % PADDED_TO * (name == "torch-padded" and size % 8 > 0) for size in (m, n, k))
    rows = m if operands.x.stride(2) == 1 else rows  # M is a row's length only where x is transposed
    x, w, out = _grown(operands.x, rows, depth), _grown(operands.w, columns, depth).mT, _grown(out, rows, columns)
    multiply, (x, w, written) = (torch.bmm, (x, w, out)) if len(x) > 1 else (torch.mm, (x[0], w[0], out[0]))

    def launch() -> None:
        previous, torch.backends.cuda.matmul.allow_tf32 = torch.backends.cuda.matmul.allow_tf32, name == "torch-tf32"
        multiply(x, w, out=written)
        torch.backends.cuda.matmul.allow_tf32 = previous

    return Bound(launch, out[:, :m, :n])


def load_function(name: str) -> Callable:
    module, _, attribute = name.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise InputError(f"--paths: cannot load {name}: {error}") from None


def function(name: str, operands: Operands, out: torch.Tensor) -> Bound:
    """Calls `f(x, w, out, x_scale, w_scale)`, without the scales where there are none. It must write `out`."""
    call = load_function(name)
    tensors = [each[0] if len(out) == 1 else each for each in (operands.x, operands.w, out)]
    tensors += [scale for scale in (operands.x_scale, operands.w_scale) if scale is not None]
    return Bound(lambda: call(*tensors), out)
