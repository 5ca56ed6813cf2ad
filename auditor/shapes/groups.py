"""Launches that are alike in everything known about them. All later stages work on these, never on rows."""

from dataclasses import dataclass
from typing import NamedTuple

from auditor.bounds import Shape
from auditor.families.kernel import ELEMENT_BYTES, Path
from auditor.readers.trace import Gpu, Signature


class Rank(NamedTuple):
    """One process on one GPU."""

    file: str
    process: int
    device: int
    gpu: Gpu

    def __str__(self) -> str:
        return f"{self.file}{f' pid {self.process}' * bool(self.process)} device {self.device}"


@dataclass(eq=False)
class Group:
    rank: Rank
    launch: Signature
    path: Path
    shape: Shape
    place: str  # in the layer; tells weights apart where N is unknown
    batch: int | None
    bias: bool | None
    helpers: int  # kernels a launch
    launches: int = 0
    time_ns: int = 0  # main kernels
    helper_ns: int = 0

    @property
    def mean_ns(self) -> float:
        """One launch, with its helpers."""
        return (self.time_ns + self.helper_ns) / self.launches

    @property
    def element_bytes(self) -> float | None:
        return ELEMENT_BYTES.get(self.path.dtype or "")

    def work(self, m: float, n: float, k: float) -> tuple[float, float]:
        """One launch's floating-point operations and least bytes moved, at the given sizes."""
        size, batch = self.element_bytes or 0.5, self.batch or 1
        return 2 * m * n * k * batch, ((m + n) * k * size + m * n * max(size, 2)) * batch

    @property
    def weight(self) -> tuple:
        """Equal for launches that multiply the same weight, as far as is known; empty if nothing is."""
        _, n, k = self.shape.hull
        if n.value and k.value:
            return (self.path.dtype, n.value, k.value, self.batch or 1)
        return (self.path.dtype, self.place, k) if self.place and k.bounded else ()
