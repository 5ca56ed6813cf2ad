"""One module a framework: its step marks, its operators, and the kernels that it runs around a GEMM."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from auditor.frameworks import generic, vllm
from auditor.libraries import LIBRARIES, number_type
from auditor.libraries.names import MAX_NAME_CHARS, normalise
from auditor.model.gemm import Gemm, Operand
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel
from auditor.model.signature import Signature

NamedKernel = tuple[str, Kernel]  # a user's shell-style pattern, and what the kernels that match it are


def decode(launch: Signature, gpu: Gpu, named: Sequence[NamedKernel] = ()) -> Kernel:
    """A kernel's role, and for a GEMM its path and what it shows of the problem."""
    return _bridged(_decode(launch, gpu, named))


def _decode(launch: Signature, gpu: Gpu, named: Sequence[NamedKernel]) -> Kernel:
    for pattern, kernel in named:
        if fnmatchcase(launch.name[:MAX_NAME_CHARS], pattern):
            return kernel
    name = normalise(launch.name)
    if (role := generic.lookalike(name)) is not None:
        return Kernel(role)
    for decoder in (*(library.decode for library in LIBRARIES), vllm.decode):
        if found := decoder(name, launch, gpu):
            return found
    return generic.other(name)


def _bridged(kernel: Kernel) -> Kernel:  # LEGACY
    path, gemm = kernel.path, kernel.gemm
    if path is None:
        return kernel
    if gemm is None:
        operand = Operand(number_type(path.dtype), path.scaling)
        gemm = Gemm(kernel.shape, operand, operand, number_type(path.out_dtype), path.layout, grouped=path.grouped)
    out = gemm.out.name if gemm.out else None
    path = replace(
        path, dtype=gemm.dtype, out_dtype=out, scaling=gemm.w.scaling, layout=gemm.layout, grouped=gemm.grouped
    )
    return replace(kernel, path=path, gemm=gemm, shape=gemm.shape)
