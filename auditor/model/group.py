"""Launches that are alike in everything known about them. All later stages work on these, never on rows."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from auditor.model.bounds import Bounds, Shape
from auditor.model.gemm import Gemm
from auditor.model.gpu import Gpu
from auditor.model.kernel import ELEMENT_BYTES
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
        return f"{self.file}{f' pid {self.process}' * bool(self.process)} device {self.device}"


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

    @property
    def shape(self) -> Shape:
        return self.gemm.shape

    @property
    def place(self) -> str:  # LEGACY
        return self.site.name if self.site else ""

    @property
    def batch(self) -> int | None:  # LEGACY
        return self.gemm.batch

    @property
    def bias(self) -> bool | None:  # LEGACY
        return self.gemm.bias

    @property
    def total_ns(self) -> int:
        return self.time_ns + self.helper_ns

    @property
    def mean_ns(self) -> float:
        """One launch, with its helpers."""
        return self.total_ns / self.launches

    @property
    def element_bytes(self) -> float | None:  # LEGACY
        return ELEMENT_BYTES.get(self.path.dtype or "")

    def work(self, m: float, n: float, k: float) -> tuple[float, float]:  # LEGACY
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


def bounds_fields(shape: Shape) -> dict[str, int | None]:
    """m_min to k_max, with None for a bound that says nothing."""
    fields = {}
    for axis, bounds in zip("mnk", shape.hull, strict=True):
        fields[f"{axis}_min"] = bounds.low if bounds.low > 1 or bounds.bounded else None
        fields[f"{axis}_max"] = bounds.high if bounds.bounded else None
    return fields


def likely_widths(groups: Iterable[Group]) -> dict[tuple, int]:
    """A likely N for each weight that is known only by its place. Replay needs a point; this is never a bound.

    Small launches of a weight show N to within a tile, and a gated MLP's input is twice as wide as its output's K.
    """
    windows: dict[tuple, Bounds | None] = {}
    depths = defaultdict(set)
    for group in groups:
        _, n, k = group.shape.hull
        if group.weight and not n.value:
            known = windows.get(group.weight, Bounds())
            windows[group.weight] = known and known.meet(n)
            depths[group.place].add(k.value)
    widths = {weight: n.high for weight, n in windows.items() if n and n.bounded}
    if len(depths["mlp-out"]) == 1 and (depth := depths["mlp-out"].pop()):
        widths |= {
            weight: 2 * depth for weight, n in windows.items() if "mlp-in" in weight and n and n.admits(2 * depth)
        }
    return widths
