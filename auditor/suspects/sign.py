"""What every sign gives, and the estimates that signs share."""

from dataclasses import dataclass

from auditor.libraries.advising import Remedy
from auditor.model.group import Group
from auditor.model.path import Path
from auditor.suspects.rates import Rates

# 19 in 20 of the measured best kernels reach this share of the fitted speed, so such a launch is not slow.
HEALTHY_SHARE = 0.72


@dataclass(frozen=True, slots=True)
class Sign:
    """Something amiss in one group. Those with one rule, family and `variant` make one suspect."""

    rule: str
    group: Group
    reason: str
    remedy: Remedy  # for a library that has no advice of its own
    saved_ns: float  # a launch, estimated
    when: str  # with `expect`, a policy's rule that would flag it. If empty, the group's own sizes
    expect: str  # empty where no rule can say it
    variant: str = ""
    instead: Path | None = None  # a path on which the trace shows such launches to be faster
    replay: tuple[str, str] = ("", "auto")  # the path to time, if not the group's own, and the one to time against


def is_healthy(group: Group, rates: Rates) -> bool:
    """Whether its sizes show it to be about as fast as its GPU allows."""
    found = rates.reachable.get(group)
    return bool(found and found.sized and found.time_ns >= HEALTHY_SHARE * group.mean_ns)


def saved_ns(group: Group, rates: Rates, usual_speedup: float) -> float:
    """A launch's gap to its reachable time. Where the sizes do not give that, what such a fix usually gains."""
    found = rates.reachable.get(group)
    return max(group.mean_ns - (found.time_ns if found and found.sized else group.mean_ns / usual_speedup), 0)
