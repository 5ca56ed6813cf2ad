"""Whether the run after is slower than allowed, on any rank."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from auditor.postmortem.device import DeviceDiff
from auditor.postmortem.split import CAUSES, GEMM, WORK, Change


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
    change: Change  # on that rank
    blind: bool  # a capture lacks something, so the change may be larger than it seems

    @property
    def percent(self) -> float:
        return _percent(self.change)

    @property
    def exit_status(self) -> int:
        if self.percent > self.limit_percent:
            return 1
        return 3 if self.blind else 0


def _percent(change: Change) -> float:
    return 100 * round(change.delta_ns) / max(change.before_ns, 1)


def apply_gate(devices: Sequence[DeviceDiff], has_gaps: bool, limit_percent: float, measure: Measure) -> Gate:
    worst = max(devices, key=lambda device: _percent(device.split.total(_CAUSES[measure])))
    hides_gemms = any(device.before.hidden_ns or device.after.hidden_ns for device in devices)
    blind = has_gaps or (measure == Measure.gemm and hides_gemms)
    return Gate(measure, limit_percent, worst, worst.split.total(_CAUSES[measure]), blind)
