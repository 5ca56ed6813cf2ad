"""Time, rates and headroom for any set of launches."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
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
        """A rate that is known for less than half of the time would not stand for the whole, and is left out."""
        work, reachable = survey.rates.work, survey.rates.reachable
        launches = total_ns = with_work_ns = with_reach_ns = 0
        for group in groups:
            time_ns = group.total_ns
            launches += group.launches
            total_ns += time_ns
            with_work_ns += time_ns if group in work else 0
            with_reach_ns += time_ns if group in reachable else 0
        rate = survey.rates.of(groups)
        if 2 * with_work_ns < total_ns:
            rate = replace(rate, tflops=None, gb_per_s=None)
        if 2 * with_reach_ns < total_ns:
            rate = replace(rate, share=None, bound=None)
        headroom_ns = survey.headroom.of(groups)
        return cls(launches, total_ns, rate, headroom_ns if headroom_ns or rate.share else None)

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
    members: dict[Phase, list[Group]] = defaultdict(list)
    for each in sites:
        members[each.phase] += each.groups
    return members
