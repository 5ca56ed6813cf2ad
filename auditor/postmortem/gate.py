"""Whether the run after is slower than allowed, on any rank."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from auditor.postmortem.by_step import MIN_LIKE_WORK
from auditor.postmortem.device import DeviceDiff
from auditor.postmortem.split import CAUSES, GEMM, WORK


class Measure(StrEnum):
    busy = "busy"
    gemm = "gemm"
    wall = "wall"


_CAUSES = {Measure.busy: WORK, Measure.gemm: GEMM, Measure.wall: tuple(CAUSES)}


@dataclass(frozen=True)
class Gate:
    measure: Measure
    limit_percent: float
    worst: DeviceDiff  # the rank that slowed most
    percent: float  # on that rank
    exit_status: int
    doubt: str = ""  # why it is inconclusive


def apply_gate(devices: Sequence[DeviceDiff], has_gaps: bool, limit_percent: float, measure: Measure) -> Gate:
    kinds = _CAUSES[measure]
    worst = max(devices, key=lambda device: _percent(device, kinds, kinds))
    percent = _percent(worst, kinds, kinds)
    if percent > limit_percent:
        sure = measure == Measure.wall or any(
            _percent(each, _sure(each, kinds), kinds) > limit_percent for each in devices
        )
        doubt = "" if sure else "the runs did different work, which may explain it; capture the same workload twice"
        return Gate(measure, limit_percent, worst, percent, 3 if doubt else 1, doubt)
    doubt = "a capture is incomplete" if has_gaps else _unseen(devices, limit_percent, measure)
    return Gate(measure, limit_percent, worst, percent, 3 if doubt else 0, doubt)


def _percent(device: DeviceDiff, counted: Sequence[str], kinds: Sequence[str]) -> float:
    return 100 * round(device.split.total(counted).delta_ns) / max(device.split.total(kinds).before_ns, 1)


def _sure(device: DeviceDiff, kinds: Sequence[str]) -> Sequence[str]:
    """The causes whose change owes nothing to another workload or to an estimate's error."""
    if device.pairing.observed and device.pairing.same_work:
        return kinds
    return [kind for kind in device.split.real_causes(kinds) if kind != "shape-mix" or device.pairing.same_work]


def _unseen(devices: Sequence[DeviceDiff], limit_percent: float, measure: Measure) -> str:
    """Where a regression could hide, though the total is within the limit."""
    kinds = _CAUSES[measure]
    if measure == Measure.gemm and any(each.before.hidden_ns or each.after.hidden_ns for each in devices):
        return "graphs hide GEMMs; capture with --cuda-graph-trace=node"
    if any(min(each.pairing.compared_shares) < MIN_LIKE_WORK for each in devices):
        return "most of one run's work has no like in the other; capture the same workload twice"
    if measure != Measure.wall and any(_percent(each, _sure(each, kinds), kinds) > limit_percent for each in devices):
        return "a lighter workload hides a larger regression; capture the same workload twice"
    return ""
