"""Across ranks: who waits, and for whom."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from auditor.postmortem.noise import DRIFT
from auditor.postmortem.split import WORK, Split, mean
from auditor.shapes.timeline import Timeline


@dataclass(frozen=True)
class Straggler:
    index: int  # among the devices
    run: Literal["before", "after"]
    by_work: bool  # its kernels take longer; otherwise it is late to launch them


def waited_shares(timelines: Sequence[Timeline]) -> list[float]:
    """For each rank, the share of its communication time in which it waited for another.

    The last rank to reach a collective does not wait, so the shortest time is that of the transfer. Where the ranks
    do not have the same number of collectives, only their totals can be set against each other.
    """
    collectives = [each.collective_ns for each in timelines if len(each.collective_ns)]
    if len({len(each) for each in collectives}) == 1:
        transfer_ns = np.min(collectives, axis=0).sum()
    else:
        transfer_ns = min((each.sum() for each in collectives), default=0)
    totals_ns = (each.collective_ns.sum() for each in timelines)
    return [float(1 - transfer_ns / total_ns) if total_ns else 0 for total_ns in totals_ns]


def find_straggler(splits: Sequence[Split]) -> Straggler | None:
    """The rank that holds up the others in one run and not in the other."""
    if len(splits) < 2:
        return None
    work = [each.total(WORK) for each in splits]
    before_ns, after_ns = np.array([[each.before_ns, each.after_ns] for each in work]).clip(min=1).T
    if (index := _slowed_most(before_ns, after_ns)) is not None:
        return Straggler(index, "after", True)
    if (index := _slowed_most(after_ns, before_ns)) is not None:
        return Straggler(index, "before", True)
    waiting = mean(splits).causes["waiting"]
    if not waiting.beyond_noise:
        return None
    growth_ns = np.array([each.causes["waiting"].delta_ns for each in splits]) * np.sign(waiting.delta_ns)
    index = int(growth_ns.argmin())
    if growth_ns[index] > np.median(np.delete(growth_ns, index)) / 2:  # the ranks take turns at being late
        return None
    return Straggler(index, "after" if waiting.delta_ns > 0 else "before", False)


def _slowed_most(old_ns: np.ndarray, new_ns: np.ndarray) -> int | None:
    """The rank that slowed by more than the others did, and so became slower than they are."""
    ratio = new_ns / old_ns
    index = int(ratio.argmax())
    slowed = ratio[index] > (1 + DRIFT) * np.median(np.delete(ratio, index))
    slower = new_ns[index] > (1 + DRIFT / 2) * np.median(np.delete(new_ns, index))
    return index if slowed and slower else None
