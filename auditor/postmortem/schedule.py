"""The steps that a run took, and which of another run's are like them.

Columns have one row for each kind of step, and a last for all that lies outside steps.
"""

import numpy as np

from auditor.columns import Column
from auditor.model.step import Phase
from auditor.postmortem.curves import Interpolation, interpolate
from auditor.postmortem.pairs import timeline_of, tokens_by_kind
from auditor.shapes.reduced import RankRun
from auditor.shapes.timeline import BUSY


class Schedule:
    def __init__(self, run: RankRun) -> None:
        timeline, kinds = timeline_of(run), run.steps.kinds
        rows = len(kinds) + 1
        kind = timeline.step_kind % rows
        self.steps = np.bincount(kind, timeline.step_kind >= 0, rows)
        self.tokens = tokens_by_kind(run).astype(float) * (self.steps > 0)  # 0 if unknown
        self.phase = np.array([*(each.phase for each in kinds), Phase.UNKNOWN])
        self.time_ns = np.column_stack([np.bincount(kind, part_ns, rows) for part_ns in timeline.time_ns.T])

    def a_step(self, totals: Column) -> Column:
        return totals / self.steps.clip(min=1)

    def share_of_work(self, chosen: Column) -> float:
        busy_ns = self.time_ns[:, BUSY].sum(axis=1)
        return float(busy_ns[chosen].sum() / max(busy_ns.sum(), 1))

    def in_terms_of(self, other: "Schedule") -> Interpolation:
        """Each kind of step as a weighted sum of the other run's kinds that have its phase and about its size."""
        like = Interpolation(*(np.zeros(len(self.tokens), dtype) for dtype in (int, int, float, float)))
        for phase in Phase:
            wanted = np.flatnonzero((self.phase == phase) & (self.tokens > 0))
            fits = (other.phase == phase) | (other.phase == Phase.UNKNOWN) | (phase == Phase.UNKNOWN)
            known = np.flatnonzero(fits & (other.tokens > 0))
            if len(wanted) and len(known):
                sizes, first = np.unique(other.tokens[known], return_index=True)
                found = interpolate(sizes, self.tokens[wanted])
                like.lower[wanted], like.upper[wanted] = known[first[found.lower]], known[first[found.upper]]
                like.lower_weight[wanted], like.upper_weight[wanted] = found.lower_weight, found.upper_weight
        return like

    def weights_for(self, like: Interpolation, wanted_steps: Column) -> Column:
        """By how much to multiply each of our kinds, to stand for another run's steps. `like` is in terms of ours."""
        steps = np.bincount(like.lower, like.lower_weight * wanted_steps, len(self.steps))
        steps += np.bincount(like.upper, like.upper_weight * wanted_steps, len(self.steps))
        return self.a_step(steps)
