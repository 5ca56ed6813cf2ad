"""What a worker sends back about its GPU and about a candidate."""

from dataclasses import dataclass, field
from statistics import median

from auditor.model.gpu import Gpu
from auditor.model.path import Path


@dataclass(frozen=True)
class Machine:
    gpu: Gpu
    versions: dict[str, str]
    free_bytes: int


@dataclass(frozen=True)
class Checked:
    """A candidate whose output was whole and right."""

    error: float  # relative, against float64
    notes: tuple[str, ...] = ()
    records: tuple[str, ...] = ()


@dataclass
class Timing:
    total_ns: list[float] = field(default_factory=list)  # of each launch, with its helper kernels
    main_ns: list[float] = field(default_factory=list)
    gemms: list[tuple[str, Path]] = field(default_factory=list)  # the main kernels of one launch, by name and path

    @property
    def median_ns(self) -> float:
        return median(self.total_ns)

    @property
    def median_main_ns(self) -> float:
        return median(self.main_ns)

    def scaled(self, factor: float) -> "Timing":
        return Timing([each * factor for each in self.total_ns], [each * factor for each in self.main_ns], self.gemms)
