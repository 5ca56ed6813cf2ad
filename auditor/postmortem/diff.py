"""Splits the gap between two runs into causes that add up to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from auditor.notebook import Displayed
from auditor.postmortem import bands
from auditor.postmortem.bits import Bits
from auditor.postmortem.device import MIN_MATCHED_SHARE, DeviceDiff, compare_device
from auditor.postmortem.gate import Gate, Measure, apply_gate
from auditor.postmortem.others import MovedKernel, moved_kernels
from auditor.postmortem.pairs import Catalogue, Pair, same_width, timeline_of
from auditor.postmortem.ranks import Straggler, find_straggler, waited_shares
from auditor.postmortem.split import BUSY, GEMM, WORK, Split, mean
from auditor.postmortem.widths import hidden_size
from auditor.shapes.reduced import RankRun, Run


@dataclass(repr=False)
class Diff(Displayed):
    """With several GPUs, each figure is the mean over them."""

    before: str
    after: str
    devices: list[DeviceDiff]
    refusals: list[str]  # why there is no verdict
    gaps: list[str] = field(default_factory=list)  # what the captures lack
    notes: list[str] = field(default_factory=list)
    bits: list[Bits] = field(default_factory=list)
    fail_above_percent: float | None = None
    measure: Measure = Measure.busy

    @property
    def comparable(self) -> bool:
        return not self.refusals

    @cached_property
    def split(self) -> Split:
        return mean([device.split for device in self.devices])

    @property
    def before_ns(self) -> int:
        return round(self.split.total().before_ns)

    @property
    def causes_ns(self) -> dict[str, int]:
        """Largest first."""
        causes = {kind: round(change.delta_ns) for kind, change in self.split.causes.items()}
        return dict(sorted(causes.items(), key=lambda cause: -abs(cause[1])))

    @property
    def gap_ns(self) -> int:
        return self.split.gap_ns()

    @property
    def busy_gap_ns(self) -> int:
        return self.split.gap_ns(BUSY)

    @property
    def gemm_gap_ns(self) -> int:
        return self.split.gap_ns(GEMM)

    @property
    def matched_share(self) -> float:
        return sum(device.pairing.matched_share for device in self.devices) / max(len(self.devices), 1)

    @property
    def observed(self) -> bool:
        """Whether the times after are as the trace has them, and not scaled to the work before."""
        return all(device.pairing.observed for device in self.devices)

    @cached_property
    def straggler(self) -> Straggler | None:
        return find_straggler([device.split for device in self.devices])

    @cached_property
    def focus(self) -> "Diff":
        """The part whose kernels explain the gap: a rank that straggles through its work, or else the whole."""
        if self.straggler and self.straggler.by_work:
            return Diff(self.before, self.after, [self.devices[self.straggler.index]], self.refusals)
        return self

    @cached_property
    def pairs(self) -> list[Pair]:
        return [pair for device in self.devices for pair in device.pairing.pairs]

    @cached_property
    def _cells(self) -> list[bands.Band]:
        return bands.cells(self.pairs)

    @cached_property
    def weight_bands(self) -> list[bands.Band]:
        return bands.by_weight(self._cells, self.split)

    @cached_property
    def m_bands(self) -> list[bands.Band]:
        return bands.by_m(self._cells, self.split)

    @cached_property
    def moved_kernels(self) -> list[MovedKernel]:
        sides = (
            (
                timeline_of(d.before).others,
                d.pairing.before_weights,
                timeline_of(d.after).others,
                d.pairing.after_weights,
            )
            for d in self.devices
        )
        moved = moved_kernels(sides, self.split.total(WORK).before_ns)
        # A collective's time includes its waiting, so it is named only if the transfer itself changed.
        return [k for k in moved if k.kind != "communication" or self.split.causes[k.kind].beyond_noise]

    @property
    def gate(self) -> Gate | None:
        if self.fail_above_percent is None or not self.comparable:
            return None
        return apply_gate(self.devices, bool(self.gaps), self.fail_above_percent, self.measure)

    def exit_status(self, fail_above_percent: float | None = None, gate: str | None = None) -> int:
        """By default, with the limit and the measure that the comparison was given."""
        limit = self.fail_above_percent if fail_above_percent is None else fail_above_percent
        if not self.comparable:
            return 3
        if limit is None:
            return 0
        return apply_gate(self.devices, bool(self.gaps), limit, Measure(gate or self.measure)).exit_status

    def to_dict(self) -> dict[str, Any]:
        from auditor.postmortem import records

        return records.of_diff(self)

    @property
    def causes(self) -> pd.DataFrame:
        from auditor.postmortem import records

        return pd.DataFrame(records.of_causes(self.split))

    @property
    def shapes(self) -> pd.DataFrame:
        from auditor.postmortem import records

        return pd.DataFrame(records.of_pairs(self.pairs))


def compare(before_name: str, before: Sequence[Run], after_name: str, after: Sequence[Run]) -> Diff:
    ours, theirs = _ranks(before), _ranks(after)
    waited = zip(*(waited_shares([timeline_of(rank) for rank in side]) for side in (ours, theirs)), strict=False)
    catalogue = Catalogue()
    devices = [
        compare_device(old, new, shares, catalogue) for old, new, shares in zip(ours, theirs, waited, strict=False)
    ]
    diff = Diff(before_name, after_name, devices, [])
    for side, runs in (("before", before), ("after", after)):
        diff.gaps += _remarks(side, runs, [run.gaps for run in runs])
        diff.notes += _remarks(side, runs, [run.notes for run in runs])
    if not devices:
        diff.refusals.append(f"{after_name if ours else before_name} has no GEMM launches.")
    elif len(ours) != len(theirs):
        diff.refusals.append(f"One run has {len(ours)} ranks and the other {len(theirs)}.")
    elif any(rank.hidden_ns for rank in ours) != any(rank.hidden_ns for rank in theirs):
        diff.refusals.append("Only one run hides the kernels in its graphs; capture both with --cuda-graph-trace=node.")
    elif not same_width(hidden_size(ours[0]), hidden_size(theirs[0])):
        diff.refusals.append("They run models with different hidden sizes.")
    elif (least := min(device.pairing.matched_share for device in devices)) < MIN_MATCHED_SHARE:
        where = " on one rank" if diff.matched_share >= MIN_MATCHED_SHARE else ""
        diff.refusals.append(f"Only {least:.0%} of GEMM time{where} is on weights that both runs are known to have.")
    if any(timeline_of(rank).untimed for rank in (*ours, *theirs)):
        diff.refusals.append("Some kernels have no valid duration.")
    return diff


def _ranks(runs: Sequence[Run]) -> list[RankRun]:
    """By device where each has its own, since the files and processes of two runs need not sort alike."""
    ranks = [rank for run in runs for rank in run.ranks if rank.groups or rank.hidden_ns]
    if len({rank.rank.device for rank in ranks}) == len(ranks):
        ranks.sort(key=lambda rank: rank.rank.device)
    return ranks


def _remarks(side: str, runs: Sequence[Run], texts: Sequence[Sequence[str]]) -> list[str]:
    """Each text once, with the file that it is about if only one of several has it."""
    files: dict[str, list[str]] = {}
    for run, own in zip(runs, texts, strict=True):
        for text in own:
            files.setdefault(text, []).append(run.file)
    return [
        f"{side.capitalize()}, {names[0]}: {text}" if len(names) == 1 < len(runs) else f"{side.capitalize()}: {text}"
        for text, names in files.items()
    ]
