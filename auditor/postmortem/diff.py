"""Splits the gap between two runs into causes that add up to it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from auditor.model.group import Group, bounds_fields
from auditor.policy.estimates import nominal_m
from auditor.postmortem.pairing import Pair, by_order, by_shape
from auditor.shapes.reduced import RankRun, Run

SCHEMA = 1
SAME_LENGTH = 0.02
MIN_MATCHED_SHARE = 0.5
CAUSES = {
    "path-change": "shapes that changed path",
    "speed-change": "the same paths changing speed",
    "shape-mix": "a different mix of shapes",
    "attention": "attention kernels",
    "communication": "communication kernels",
    "quantisation": "quantisation kernels",
    "other-kernels": "other kernels",
    "hidden-graphs": "graphs that hide their kernels",
    "idle": "idle GPU",
}


@dataclass
class DeviceDiff:
    """One GPU of each run. Times after are multiplied by `scale`, so that both stand for the same amount of work."""

    before: RankRun
    after: RankRun
    basis: str
    scale: float
    matched_share: float
    pairs: list[Pair]
    before_ns: int
    causes_ns: dict[str, float]


@dataclass
class Diff:
    """With several GPUs, each figure is the mean over them."""

    before: str
    after: str
    devices: list[DeviceDiff]
    refusals: list[str]  # why there is no verdict
    notes: list[str] = field(default_factory=list)

    def _mean(self, value: Callable[[DeviceDiff], float]) -> float:
        return sum(map(value, self.devices)) / max(len(self.devices), 1)

    @property
    def comparable(self) -> bool:
        return not self.refusals

    @property
    def before_ns(self) -> int:
        return round(self._mean(lambda device: device.before_ns))

    @property
    def gap_ns(self) -> int:
        return round(self._mean(lambda device: sum(device.causes_ns.values())))

    @property
    def matched_share(self) -> float:
        return self._mean(lambda device: device.matched_share)

    @property
    def causes_ns(self) -> dict[str, int]:
        """Largest first."""
        causes = {kind: round(self._mean(lambda device: device.causes_ns[kind])) for kind in CAUSES}  # noqa: B023
        causes["idle"] += self.gap_ns - sum(causes.values())  # rounding
        return dict(sorted(causes.items(), key=lambda cause: -abs(cause[1])))

    @property
    def pairs(self) -> list[Pair]:
        return sorted((pair for device in self.devices for pair in device.pairs), key=lambda pair: -abs(pair.delta_ns))

    def exit_status(self, fail_above_percent: float | None = None) -> int:
        if not self.comparable:
            return 3
        return int(fail_above_percent is not None and 100 * self.gap_ns > fail_above_percent * self.before_ns)

    def to_dict(self) -> dict[str, Any]:
        def listed(causes: dict[str, Any]) -> list[dict[str, Any]]:
            return [{"kind": kind, "delta_ns": round(delta_ns)} for kind, delta_ns in causes.items()]

        devices = [
            {"before": str(each.before.rank), "after": str(each.after.rank), "basis": each.basis, "scale": each.scale}
            | {"matched_share": each.matched_share, "causes": listed(each.causes_ns)}
            for each in self.devices
        ]
        shapes = [
            bounds_fields(pair.shape)
            | {"kind": "path-change" if pair.path_changed else "speed-change", "dtype": pair.before.path.dtype}
            | {"path_before": pair.before.path.label, "path_after": pair.after.path.label, "launches": pair.launches}
            | {"before_ns": round(pair.before_ns), "after_ns": round(pair.after_ns), "delta_ns": round(pair.delta_ns)}
            | {"basis": "observed" if pair.observed else "estimated", "rank": str(pair.before.rank)}
            for pair in self.pairs
        ]
        return {
            "schema": SCHEMA,
            "before": self.before,
            "after": self.after,
            "comparable": self.comparable,
            "matched_share": self.matched_share,
            "before_ns": self.before_ns,
            "gap_ns": self.gap_ns,
            "causes": listed(self.causes_ns),
            "devices": devices,
            "shapes": shapes,
            "notes": self.refusals + self.notes,
        }

    @property
    def causes(self) -> pd.DataFrame:
        return pd.DataFrame(self.to_dict()["causes"])

    @property
    def shapes(self) -> pd.DataFrame:
        return pd.DataFrame(self.to_dict()["shapes"])


def compare(before_name: str, before: Sequence[Run], after_name: str, after: Sequence[Run]) -> Diff:
    ours, theirs = (
        [rank for run in runs for rank in run.ranks if rank.groups or rank.hidden_ns] for runs in (before, after)
    )
    diff = Diff(before_name, after_name, [_device(a, b) for a, b in zip(ours, theirs, strict=False)], [])
    diff.notes = [f"{run.file}: {note}" for run in (*before, *after) for note in run.notes]
    if not diff.devices:
        diff.refusals.append(f"{after_name if ours else before_name} has no GEMM launches.")
    elif len(ours) != len(theirs):
        diff.refusals.append(f"One run has {len(ours)} ranks and the other {len(theirs)}.")
    elif any(rank.hidden_ns for rank in ours) != any(rank.hidden_ns for rank in theirs):
        diff.refusals.append("Only one run hides the kernels in its graphs; capture both with --cuda-graph-trace=node.")
    elif diff.matched_share < MIN_MATCHED_SHARE:
        diff.refusals.append(
            f"Only {diff.matched_share:.0%} of GEMM time is on weights that both runs are known to have."
        )
    if any(run.partial for run in (*before, *after)):
        diff.refusals.append("Some kernels have no valid duration.")
    gpus = {(each.before.rank.gpu, each.after.rank.gpu) for each in diff.devices}
    diff.notes += [
        f"The runs are on different GPUs: {a} and {b}." for a, b in gpus if a.name and b.name and a.name != b.name
    ]
    return diff


def _work(run: RankRun, size: Callable[[Group], float | None]) -> float:
    """The total of `size` over the GEMMs, if it is known for most of their time."""
    known = [(group, amount) for group in run.groups if (amount := size(group))]
    covered = sum(group.time_ns for group, _ in known) > 0.5 * sum(group.time_ns for group in run.groups)
    return sum(group.launches * amount for group, amount in known) if covered else 0


def _scale(before: RankRun, after: RankRun) -> tuple[str, float]:
    def flops(group: Group) -> float | None:
        return group.work(*group.shape.exact)[0] if group.shape.exact else None

    def inputs(group: Group) -> float:
        return (nominal_m(group) or 0) * group.shape.hull.k.high * group.shape.hull.k.bounded

    measures: dict[str, Callable[[RankRun], float]] = {
        "token": lambda run: run.tokens,
        "FLOP": lambda run: _work(run, flops) if all(g.shape.exact or not inputs(g) for g in run.groups) else 0,
        "token of GEMM input": lambda run: _work(run, inputs),
        "GEMM launch": lambda run: sum(group.launches for group in run.groups),
    }
    for unit, measure in measures.items():
        if (ours := measure(before)) and (theirs := measure(after)):
            return f"per {unit}", 1 if abs(ours / theirs - 1) < SAME_LENGTH else ours / theirs
    return "as they are", 1


def _device(before: RankRun, after: RankRun) -> DeviceDiff:
    ours, theirs = before.timeline, after.timeline
    assert ours and theirs
    pairs = by_order(before, after)
    if pairs is None:
        basis, scale = _scale(before, after)
        pairs, matched = by_shape(before, after, scale)
    else:
        basis, scale = "launch by launch", 1
        matched = sum(pair.before_ns for pair in pairs) / max(ours.gemm_ns.sum(), 1)
    causes = dict.fromkeys(CAUSES, 0.0)
    causes |= {kind: scale * theirs.rest_ns[kind] - time_ns for kind, time_ns in ours.rest_ns.items()}
    for pair in pairs:
        causes["path-change" if pair.path_changed else "speed-change"] += pair.delta_ns
    causes["shape-mix"] = scale * theirs.span_ns - ours.span_ns - sum(causes.values())
    return DeviceDiff(before, after, basis, scale, float(matched), pairs, ours.span_ns, causes)
