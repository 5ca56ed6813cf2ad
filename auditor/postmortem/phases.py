"""Time a step and tokens a second, for prefill and decode apart, as each run had them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from auditor.columns import Column
from auditor.model.step import Phase
from auditor.postmortem.pairs import Pairing, timeline_of, tokens_by_kind
from auditor.shapes.reduced import RankRun
from auditor.shapes.timeline import BUSY, Part


class Spread(NamedTuple):
    """The median over steps, and the 10th and 90th percentiles."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Column) -> "Spread":
        return cls(*np.percentile(values, [50, 10, 90]).tolist())


@dataclass(frozen=True)
class StepTimes:
    """One run's steps of one phase. Warm-up and pauses are left out."""

    steps: int
    tokens: int | None  # with a graph's padding; None unless every step's size is known
    busy_ns: int
    wall_ns: int  # with the gaps inside each step and after it
    step_busy_ns: Spread
    step_wall_ns: Spread

    def tokens_per_s(self, time_ns: int) -> float | None:
        return 1e9 * self.tokens / time_ns if self.tokens and time_ns else None


@dataclass(frozen=True)
class PhaseDiff:
    phase: Phase
    before: StepTimes | None
    after: StepTimes | None
    speedup: Spread | None  # of the GPU's work, over like steps


def compare_phases(before: RankRun, after: RankRun, pairing: Pairing) -> list[PhaseDiff]:
    found = []
    for phase in (Phase.PREFILL, Phase.DECODE, Phase.UNKNOWN):
        ours, theirs = _rows(before, phase), _rows(after, phase)
        if max(len(ours), len(theirs)) > (1 if phase == Phase.UNKNOWN else 0):  # one such step may be the whole trace
            speedup = _speedup(before, ours, pairing)
            found.append(PhaseDiff(phase, _times(before, ours), _times(after, theirs), speedup))
    return found


def _speedup(before: RankRun, rows: Column, pairing: Pairing) -> Spread | None:
    if pairing.like_steps_ns is None:
        return None
    old_ns, new_ns = (each[rows, BUSY].sum(axis=1) for each in (timeline_of(before).time_ns, pairing.like_steps_ns))
    return Spread.of(old_ns[new_ns > 0] / new_ns[new_ns > 0]) if new_ns.any() else None


def _rows(run: RankRun, phase: Phase) -> Column:
    in_phase = np.array([*(kind.phase == phase for kind in run.steps.kinds), False])
    return np.flatnonzero(in_phase[timeline_of(run).step_kind])


def _times(run: RankRun, rows: Column) -> StepTimes | None:
    if not len(rows):
        return None
    timeline = timeline_of(run)
    tokens = tokens_by_kind(run)[timeline.step_kind[rows]]
    busy_ns = timeline.time_ns[rows, BUSY].sum(axis=1)
    wall_ns = timeline.time_ns[rows, : Part.PAUSES].sum(axis=1)
    return StepTimes(
        steps=len(rows),
        tokens=int(tokens.sum()) if tokens.all() else None,
        busy_ns=round(busy_ns.sum()),
        wall_ns=round(wall_ns.sum()),
        step_busy_ns=Spread.of(busy_ns),
        step_wall_ns=Spread.of(wall_ns),
    )
