"""What the auditor needs of a GEMM library."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from auditor.model.bounds import ANY, Bounds
from auditor.model.gemm import Gemm
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel
from auditor.model.numbers import NumberType
from auditor.model.path import Path
from auditor.model.signature import Signature


@dataclass(frozen=True)
class Library:
    families: tuple[str, ...]
    # Takes the normalised name, and returns None for the kernels of others; that depends on the name alone.
    decode: Callable[[str, Signature, Gpu], Kernel | None]
    # Whether a launch could have served a problem whose shape is exact. False only where that is certain.
    fits: Callable[[Path, Gemm, Signature, Gpu], bool] = lambda path, gemm, launch, gpu: True
    # The path with the settings that follow once the problem is known, such as a tile that only the grid shows.
    settle: Callable[[Path, Gemm, Signature, Gpu], Path] = lambda path, gemm, launch, gpu: path
    # What reports print before the labels of a family, where that is not the family's first word.
    prefixes: Mapping[str, str] = field(default_factory=dict)
    # What the grid shows of N once M is known, provided that the call had no batch.
    width: Callable[[Path, Signature, Gpu, int], Bounds | None] = lambda path, launch, gpu, m: ANY
    number_types: tuple[NumberType, ...] = ()
    blas: bool = False  # it serves BLAS calls, one launch each, so a log of those joins to its launches
