"""What the auditor needs of a GEMM library."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from auditor.model.gemm import Gemm
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel
from auditor.model.numbers import NumberType
from auditor.model.path import Path
from auditor.model.signature import Signature


@dataclass(frozen=True)
class Library:
    families: tuple[str, ...]
    # Takes the normalised name, and returns None for the kernels of others.
    decode: Callable[[str, Signature, Gpu], Kernel | None]
    # Whether a launch could have served a problem whose shape is exact. False only where that is certain.
    fits: Callable[[Path, Gemm, Signature, Gpu], bool] = lambda path, gemm, launch, gpu: True
    # The path with the settings that follow once the problem is known, such as a tile that only the grid shows.
    settle: Callable[[Path, Gemm, Signature, Gpu], Path] = lambda path, gemm, launch, gpu: path
    # What reports print before the labels of a family, where that is not the family's first word.
    prefixes: Mapping[str, str] = field(default_factory=dict)
    number_types: tuple[NumberType, ...] = ()
    blas: bool = False  # it serves BLAS calls, one launch each, so a log of those joins to its launches
