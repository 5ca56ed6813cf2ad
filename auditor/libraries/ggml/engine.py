"""llama.cpp's kernels, from the shared libraries of the user's own build."""

from __future__ import annotations

import ctypes
import os
import weakref
from ctypes import c_bool, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path as File
from typing import TYPE_CHECKING, Any

from auditor.kernels.problem import GGUF_BLOCKS, Problem, Unsupported
from auditor.libraries.engines import Bound, Candidate, Engine, Twin
from auditor.model.gpu import Gpu

if TYPE_CHECKING:
    from torch import Tensor

    from auditor.kernels.operands import Operands

CONTEXT_BYTES = 1 << 20  # for the descriptions of three tensors and one graph
_F32 = 0


class _InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


# Each function's result type, then its arguments'.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "ggml_backend_cuda_init": (c_void_p, c_int),  # the HIP build keeps this name
    "ggml_init": (c_void_p, _InitParams),
    "ggml_free": (None, c_void_p),
    "ggml_new_tensor_2d": (c_void_p, c_void_p, c_int, c_int64, c_int64),
    "ggml_mul_mat": (c_void_p, c_void_p, c_void_p, c_void_p),
    "ggml_new_graph": (c_void_p, c_void_p),
    "ggml_build_forward_expand": (None, c_void_p, c_void_p),
    "ggml_backend_alloc_ctx_tensors": (c_void_p, c_void_p, c_void_p),
    "ggml_backend_buffer_free": (None, c_void_p),
    "ggml_backend_tensor_set": (None, c_void_p, c_void_p, c_size_t, c_size_t),
    "ggml_backend_tensor_get": (None, c_void_p, c_void_p, c_size_t, c_size_t),
    "ggml_backend_graph_compute": (c_int, c_void_p, c_void_p),
}


def _backend_file(build: File) -> File | None:
    """Given itself, or in a build folder or its bin or lib."""
    names = ("libggml-cuda.so", "libggml-hip.so")
    places = [build / folder / name for folder in ("", "bin", "lib") for name in names]
    return next((file for file in (build, *places) if file.name in names and file.is_file()), None)


class _Graph:
    """One multiplication, with its tensors in ggml's own memory."""

    def __init__(self, ggml: ctypes.CDLL, backend: int, problem: Problem) -> None:
        import gguf

        self._ggml, self._backend, self.problem = ggml, backend, problem
        context = ggml.ggml_init(_InitParams(CONTEXT_BYTES, None, True))
        weakref.finalize(self, ggml.ggml_free, context)
        kind = gguf.GGMLQuantizationType[problem.dtype.upper()]
        self.w = ggml.ggml_new_tensor_2d(context, kind, problem.k, problem.n)
        self.x = ggml.ggml_new_tensor_2d(context, _F32, problem.k, problem.m)
        self.out = ggml.ggml_mul_mat(context, self.w, self.x)
        self._graph = ggml.ggml_new_graph(context)
        ggml.ggml_build_forward_expand(self._graph, self.out)
        if not (buffer := ggml.ggml_backend_alloc_ctx_tensors(context, backend)):
            raise Unsupported("ggml ran out of memory")
        weakref.finalize(self, ggml.ggml_backend_buffer_free, buffer)

    def write(self, tensor: int, values: Tensor) -> None:
        host = values.contiguous().cpu()
        self._ggml.ggml_backend_tensor_set(tensor, host.data_ptr(), 0, host.nbytes)

    def read(self, like: Tensor) -> Tensor:
        host = like.cpu()
        self._ggml.ggml_backend_tensor_get(self.out, host.data_ptr(), 0, host.nbytes)
        return host.to(like.device)

    def compute(self) -> None:
        """ggml has a stream of its own, so it waits for PyTorch's before, and for its own after."""
        import torch

        torch.cuda.synchronize()
        if status := self._ggml.ggml_backend_graph_compute(self._backend, self._graph):
            raise Unsupported(f"ggml failed with status {status}")


class Ggml(Engine):
    name = "ggml"
    families = ("ggml-mmq", "ggml-mmvq")
    usual_operands = "q4_K"

    def takes(self, problem: Problem, gpu: Gpu) -> bool:
        return problem.dtype in GGUF_BLOCKS and problem.is_linear

    def owns(self, build: File) -> bool:
        return _backend_file(build) is not None

    def load(self, build: File | None) -> str:
        import torch

        if not (file := build and _backend_file(build)):
            raise Unsupported("it needs the folder of a llama.cpp build with shared libraries, given with --build")
        os.environ["GGML_CUDA_DISABLE_GRAPHS"] = "1"
        # Loaded first, so that the backend does not take an installed one of the same name.
        ctypes.CDLL(str(file.resolve().with_name("libggml-base.so")))
        self._ggml = ctypes.CDLL(str(file.resolve()))
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(self._ggml, name)
            function.restype, function.argtypes = result, arguments
        self._backend = self._ggml.ggml_backend_cuda_init(torch.cuda.current_device())
        if not self._backend:
            raise Unsupported(f"{file.name} finds no GPU")
        return file.name

    def bind(self, candidate: Candidate, problem: Problem, operands: Operands, out: Tensor) -> Bound:
        graph = operands.prepared.get(self.name)
        if graph is None or graph.problem != problem:
            graph = operands.prepared[self.name] = _Graph(self._ggml, self._backend, problem)
            graph.write(graph.w, operands.w)
        graph.write(graph.x, operands.x)
        graph.write(graph.out, out)
        return Bound(graph.compute, lambda: graph.read(out))


def _two_builds_command(problem: Problem) -> str:
    return f"audit replay --paths ggml,ggml --build-a OLD --build-b NEW --dtype {problem.dtype} --shape {problem}"


ENGINES = (Ggml(),)
TWINS = {
    family: Twin(lacks=("ggml's staging in shared memory",), own_benchmark=_two_builds_command)
    for family in Ggml.families
}
