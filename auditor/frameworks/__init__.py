"""One module a framework: its step marks, its operators, and the kernels that it runs around a GEMM."""

import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from auditor.frameworks import generic, llamacpp, pytorch, sglang, tensorrt_llm, vllm
from auditor.libraries import LIBRARIES
from auditor.libraries.names import CACHED_NAMES, MAX_NAME_CHARS, normalise
from auditor.model.copying import changed
from auditor.model.gpu import Gpu
from auditor.model.kernel import NORMS, Kernel, Role
from auditor.model.numbers import FP8
from auditor.model.signature import Signature

# One that builds on another comes before it.
FRAMEWORKS = (sglang.FRAMEWORK, tensorrt_llm.FRAMEWORK, vllm.FRAMEWORK, llamacpp.FRAMEWORK, pytorch.FRAMEWORK)

NamedKernel = tuple[str, Kernel]  # a user's shell-style pattern, and what the kernels that match it are
_Decode = Callable[[str, Signature, Gpu], Kernel | None]
FIRST_SERIAL = "1000"  # shorter numbers are too often a size or a stage
_NAMES_FP8 = re.compile("fp8|e4m3|e5m2|float8", re.IGNORECASE)


class Decoder:
    """Decodes the launches of one GPU. Whose kernel a name is gets settled once for each name."""

    def __init__(self, gpu: Gpu, named: Sequence[NamedKernel] = ()) -> None:
        self._gpu, self._named = gpu, named
        self._decoded: dict[Signature, Kernel] = {}  # the ranks of a trace launch much the same
        self._owners: dict[str, Kernel | tuple[_Decode, str]] = {}

    def __call__(self, launch: Signature) -> Kernel:
        if (kernel := self._decoded.get(launch)) is None:
            kernel = self._as_first_of_series(launch) or _with_traits(self._decode(launch), launch.name)
            self._decoded[launch] = kernel
        return kernel

    def _as_first_of_series(self, launch: Signature) -> Kernel | None:
        """Compilers number their kernels into the thousands. Outside the GEMM libraries, the number means nothing."""
        stem, _, number = launch.name.rpartition("_")
        if len(number) < len(FIRST_SERIAL) or not number.isdigit() or number == FIRST_SERIAL or self._named:
            return None
        first = Signature(f"{stem}_{FIRST_SERIAL}", *launch[1:])
        kernel, owner = self(first), self._owners[first.name]
        return kernel if not kernel.path and (isinstance(owner, Kernel) or owner[0] is pytorch.decode) else None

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


def _with_traits(kernel: Kernel, name: str) -> Kernel:
    """What a name shows whoever wrote the kernel. One that quantises says so, and mostly to which type."""
    traits = _traits(kernel.role, bool(kernel.feeds), name)
    return changed(kernel, **traits) if traits else kernel


@lru_cache(CACHED_NAMES)
def _traits(role: Role, feeds: bool, name: str) -> dict[str, object]:
    if role in (Role.OTHER, Role.FILL, Role.CONCAT) and pytorch.is_elementwise(name):
        return {"is_glue": True}
    is_fused = role in (*NORMS, Role.ACTIVATION) and "quant" in name.lower()
    if role == Role.QUANTISE or feeds or is_fused:
        return {"quantises": True, "quantised_type": FP8 if _NAMES_FP8.search(name) else None}
    return {}
