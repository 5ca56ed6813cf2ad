"""Launches that are alike in everything known about them. All later stages work on these, never on rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from auditor.model.bounds import Shape
from auditor.model.gemm import Gemm
from auditor.model.gpu import Gpu
from auditor.model.path import Path
from auditor.model.signature import Signature
from auditor.model.step import Site, Step


class Rank(NamedTuple):
    """One process on one GPU."""

    file: str
    process: int
    device: int
    gpu: Gpu

    def __str__(self) -> str:
        process = f" pid {self.process}" if self.process else ""
        return f"{self.file}{process} device {self.device}"


@dataclass(eq=False)
class Group:
    rank: Rank
    launch: Signature
    path: Path
    gemm: Gemm
    site: Site | None = None
    step: Step | None = None
    helpers: int = 0  # kernels a launch
    conflict: bool = False  # two sources of its shape disagreed, so neither was used
    whole_mlp: bool = False  # each launch multiplies by an expert's input and output weights; the shape is the input's
    gemms_in_layer: int = 0  # mean count of GEMMs between the norms or attention kernels on either side of a launch
    launches: int = 0
    time_ns: int = 0  # main kernels
    helper_ns: int = 0
    quantiser_ns: int = 0  # the kernels that only quantise its input; they are no helpers, and not in `total_ns`
    glue_ns: int = 0  # general elementwise kernels around that quantiser, likewise

    @property
    def shape(self) -> Shape:
        return self.gemm.shape

    @property
    def total_ns(self) -> int:
        return self.time_ns + self.helper_ns

    @property
    def mean_ns(self) -> float:
        """One launch, with its helpers."""
        return self.total_ns / self.launches

    @property
    def weight(self) -> tuple:
        """Equal for launches that multiply the same weight, as far as is known; empty if nothing is."""
        _, n, k = self.shape.hull
        if n.value and k.value:
            return (self.gemm.dtype, n.value, k.value, self.gemm.batch or 1)
        return (self.gemm.dtype, self.site.name, k) if self.site and k.bounded else ()


def likely_widths(groups: Iterable[Group]) -> dict[tuple, int]:
    """A likely N for each weight that is known only by its site: the top of its bounds, a whole number of tiles.

    Replay needs a point. This is never a bound.
    """
    widths = ((group.weight, group.shape.hull.n) for group in groups)
    return {weight: n.high for weight, n in widths if weight and n.bounded and not n.value}
