"""Time, rates and headroom for any set of launches."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from auditor.model.group import Group
from auditor.model.step import Phase, Site
from auditor.suspects import Survey
from auditor.suspects.rates import Rate

_PHASES = (Phase.PREFILL, Phase.DECODE, Phase.UNKNOWN)


@dataclass(frozen=True)
class Totals:
    launches: int
    total_ns: int  # with helper kernels
    rate: Rate
    headroom_ns: int | None

    @classmethod
    def of(cls, groups: Sequence[Group], survey: Survey) -> "Totals":
        launches, total_ns = sum(group.launches for group in groups), sum(group.total_ns for group in groups)
        return cls(launches, total_ns, survey.rates.of(groups), survey.headroom.of(groups))

    @property
    def mean_ns(self) -> float:
        return self.total_ns / self.launches


class SiteLaunches(NamedTuple):
    """The launches of one site in one phase, on all ranks."""

    phase: Phase
    site: str  # empty for launches outside the model's layers
    groups: list[Group]


def phase_of(group: Group) -> Phase:
    return group.step.phase if group.step else Phase.UNKNOWN


def by_site(groups: Iterable[Group]) -> list[SiteLaunches]:
    """Prefill, then decode, and within each as a step runs them."""
    members = defaultdict(list)
    sites: dict[str, Site] = {}
    for group in groups:
        name = sites.setdefault(group.site.name, group.site).name if group.site else ""
        members[phase_of(group), name].append(group)
    names = [*sorted(sites, key=lambda name: sites[name].order), ""]
    return [
        SiteLaunches(phase, name, members[phase, name]) for phase in _PHASES for name in names if members[phase, name]
    ]


def by_phase(sites: Iterable[SiteLaunches]) -> dict[Phase, list[Group]]:
    members = defaultdict(list)
    for each in sites:
        members[each.phase] += each.groups
    return members
