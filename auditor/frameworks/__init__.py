"""One module a framework: its step marks, its operators, and the kernels that it runs around a GEMM."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from auditor.frameworks import generic, llamacpp, pytorch, sglang, tensorrt_llm, vllm
from auditor.libraries import LIBRARIES, number_type
from auditor.libraries.names import MAX_NAME_CHARS, normalise
from auditor.model.gemm import Gemm, Operand
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel
from auditor.model.signature import Signature

# One that builds on another comes before it.
FRAMEWORKS = (sglang.FRAMEWORK, tensorrt_llm.FRAMEWORK, vllm.FRAMEWORK, llamacpp.FRAMEWORK, pytorch.FRAMEWORK)

NamedKernel = tuple[str, Kernel]  # a user's shell-style pattern, and what the kernels that match it are
_Decode = Callable[[str, Signature, Gpu], Kernel | None]


class Decoder:
    """Decodes the launches of one GPU. Whose kernel a name is gets settled once for each name."""

    def __init__(self, gpu: Gpu, named: Sequence[NamedKernel] = ()) -> None:
        self._gpu, self._named = gpu, named
        self._owners: dict[str, Kernel | tuple[_Decode, str]] = {}

    def __call__(self, launch: Signature) -> Kernel:
        return _bridged(self._decode(launch))

    def _decode(self, launch: Signature) -> Kernel:
        owner = self._owners.get(launch.name)
        if isinstance(owner, Kernel):
            return owner
        if owner and (kernel := owner[0](owner[1], launch, self._gpu)):
            return kernel
        kernel = next((k for pattern, k in self._named if fnmatchcase(launch.name[:MAX_NAME_CHARS], pattern)), None)
        name = normalise(launch.name)
        if kernel is None:
            role = generic.lookalike(name)
            libraries = LIBRARIES if role is None else ()
            for each in (*(library.decode for library in libraries), *(each.decode for each in FRAMEWORKS)):
                if found := each(name, launch, self._gpu):
                    self._owners[launch.name] = each, name
                    return found
            kernel = generic.other(name) if role is None else Kernel(role)
        self._owners[launch.name] = kernel
        return kernel


def decode(launch: Signature, gpu: Gpu, named: Sequence[NamedKernel] = ()) -> Kernel:
    """A kernel's role, and for a GEMM its path and what it shows of the problem."""
    return Decoder(gpu, named)(launch)


def identify(names: Iterable[str]) -> str:
    """The framework that ran, from the names of kernels and ranges; empty if they do not show it."""
    lines = "\n".join(names)
    return next((each.name for each in FRAMEWORKS if re.search(each.telltale, lines, re.MULTILINE)), "")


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
