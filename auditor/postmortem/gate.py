"""Whether the run after is slower than allowed, on any rank."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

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
    def percent(device: DeviceDiff, with_mix: bool = True) -> float:
        change = device.split.total(_CAUSES[measure])
        mix_ns = 0 if with_mix or device.pairing.same_work else device.split.causes["shape-mix"].delta_ns
        return 100 * round(change.delta_ns - mix_ns) / max(change.before_ns, 1)

    worst = max(devices, key=percent)
    fails = percent(worst) > limit_percent
    doubt = ""
    if measure != Measure.wall and fails != any(percent(device, with_mix=False) > limit_percent for device in devices):
        doubt = "the runs have different shapes, and those decide it; capture the same workload twice"
    elif has_gaps and not fails:
        doubt = "a capture is incomplete"
    elif (
        measure == Measure.gemm and not fails and any(each.before.hidden_ns or each.after.hidden_ns for each in devices)
    ):
        doubt = "graphs hide GEMMs; capture with --cuda-graph-trace=node"
    return Gate(measure, limit_percent, worst, percent(worst), 3 if doubt else int(fails), doubt)
