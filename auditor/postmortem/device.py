"""Compares one GPU of each run, in the most direct way that their GEMMs allow."""

from dataclasses import dataclass
from functools import cached_property

from auditor.postmortem import by_order
from auditor.postmortem.by_shape import by_shape
from auditor.postmortem.by_step import by_step
from auditor.postmortem.pairs import Catalogue, Pairing, Routes, timeline_of
from auditor.postmortem.phases import PhaseDiff, compare_phases
from auditor.postmortem.split import Split, split
from auditor.shapes.reduced import RankRun
from auditor.shapes.timeline import BUSY

MIN_MATCHED_SHARE = 0.5


@dataclass
class DeviceDiff:
    before: RankRun
    after: RankRun
    pairing: Pairing
    split: Split

    @property
    def scale(self) -> float:
        """By how much the time after was multiplied, so that both runs stand for the same work."""
        timeline = timeline_of(self.after)
        busy_ns = timeline.time_ns[:, BUSY].sum(axis=1)
        if self.pairing.observed or not busy_ns.any():
            return 1
        return float(self.pairing.after_weights[timeline.step_kind] @ busy_ns / busy_ns.sum())

    @cached_property
    def phases(self) -> list[PhaseDiff]:
        return compare_phases(self.before, self.after, self.pairing)


def compare_device(before: RankRun, after: RankRun, waited: tuple[float, float], catalogue: Catalogue) -> DeviceDiff:
    pairing = _pairing(before, after, catalogue.routes(before, after))
    return DeviceDiff(before, after, pairing, split(before, after, pairing, waited))


def _pairing(before: RankRun, after: RankRun, routes: Routes) -> Pairing:
    """The first that matches enough, or else the one that matches most."""
    tried = []
    for method in (by_order.in_full, by_step, by_order.but_for_strays, by_shape, by_order.in_part):
        if pairing := method(before, after, routes):
            # Like steps whose sites do not match are those of two models, whatever shapes they have in common.
            if pairing.matched_share >= MIN_MATCHED_SHARE or method is by_step:
                return pairing
            tried.append(pairing)
    return max(tried, key=lambda pairing: pairing.matched_share)
