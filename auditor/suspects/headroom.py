"""How much GEMM time could be won back, and where. Every figure here is an estimate."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from auditor.model.group import Group
from auditor.suspects.rates import Rates

# A gap counts only beyond the scatter of good kernels about the fit: its upper quartile, or for a short launch,
# what a profiler and a cold cache add to the fixed cost.
SCATTER, SCATTER_NS = 0.07, 3000
SHORT_NS = 10_000  # a shorter reachable time is mostly fixed cost, which varies too much for a gap to mean anything


class Part(NamedTuple):
    """The launches of one site in one phase, on all ranks."""

    site: str  # empty where unknown
    phase: str
    groups: list[Group]
    recoverable_ns: int


class Headroom:
    """A launch's headroom is what a finding or suspect could recover, or else its gap to the reachable time."""

    def __init__(self, groups: Sequence[Group], rates: Rates, explained: dict[Group, int], quantiser_ns: int) -> None:
        """`explained` is the recoverable time of the groups that have a finding or a suspect."""
        self.quantiser_ns = quantiser_ns  # what could be won back from quantisers, which are no part of GEMM time
        gaps = {group: _gap_ns(group, reachable.time_ns) for group, reachable in rates.reachable.items()}
        self._by_group = gaps | explained
        self.gemm_ns = sum(group.total_ns for group in groups)
        self.covered_ns = sum(group.total_ns for group in self._by_group)  # the GEMM time that has an estimate
        self.recoverable_ns = sum(self._by_group.values())
        self.explained_ns = sum(explained.values())  # the part of `recoverable_ns` that has a named cause

    @property
    def covered_share(self) -> float:
        return self.covered_ns / self.gemm_ns if self.gemm_ns else 0

    def of(self, groups: Iterable[Group]) -> int | None:
        """The time that these could win back. None if none of them has an estimate."""
        known = [self._by_group[group] for group in groups if group in self._by_group]
        return sum(known) if known else None

    def parts(self) -> list[Part]:
        """Where the headroom is, the most first."""
        places = defaultdict(list)
        for group, recoverable_ns in self._by_group.items():
            if recoverable_ns:
                places[group.site.name if group.site else "", group.step.phase if group.step else ""].append(group)
        parts = [Part(site, phase, groups, self.of(groups) or 0) for (site, phase), groups in places.items()]
        return sorted(parts, key=lambda part: -part.recoverable_ns)


def _gap_ns(group: Group, reachable_ns: float) -> int:
    if reachable_ns < SHORT_NS:
        return 0
    allowed_ns = reachable_ns + max(SCATTER * reachable_ns, SCATTER_NS)
    return max(round(group.total_ns - group.launches * allowed_ns), 0)
