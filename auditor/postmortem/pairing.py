"""Finds, for each GEMM of one run, what the same work cost in another."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from auditor.columns import distinct
from auditor.model.bounds import Bounds, Shape
from auditor.model.group import Group
from auditor.policy.estimates import MAX_REACH, Curve, nominal_m
from auditor.shapes.reduced import RankRun

MAX_PADDING = 128
CHANCE = 0.01  # below this, a path's absence from the other run is no accident
SAME_SIZES = 0.9


@dataclass
class Pair:
    """Times are totals for `launches`, with helpers, where overlapping kernels share the wall time."""

    before: Group
    after: Group
    shape: Shape
    launches: float
    before_ns: float
    after_ns: float
    observed: bool = True  # both sides ran this shape; otherwise one is interpolated over M

    @property
    def path_changed(self) -> bool:
        return self.before.path != self.after.path

    @property
    def delta_ns(self) -> float:
        return self.after_ns - self.before_ns


def same_other_kernels(before: RankRun, after: RankRun) -> bool:
    """Whether the other kernels have the same grids, which shows equal sizes where the GEMMs hide theirs."""
    assert before.timeline and after.timeline
    ours, theirs = before.timeline.others, after.timeline.others
    shared = sum(ours[key] + theirs[key] for key in ours.keys() & theirs.keys())
    return shared >= SAME_SIZES * (sum(ours.values()) + sum(theirs.values()))


def by_order(before: RankRun, after: RankRun) -> list[Pair] | None:
    """Launch against launch, if both runs are the same sequence of GEMMs apart from padding."""
    ours, theirs = before.timeline, after.timeline
    assert ours and theirs
    if len(ours.gemm_group) != len(theirs.gemm_group):
        return None
    codes, examples = distinct(ours.gemm_group, theirs.gemm_group)
    counts, before_ns, after_ns = (np.bincount(codes, weights) for weights in (None, ours.gemm_ns, theirs.gemm_ns))
    alike, pairs = same_other_kernels(before, after), []
    for code, row in enumerate(examples):
        a, b = before.groups[ours.gemm_group[row]], after.groups[theirs.gemm_group[row]]
        shape = (a.shape & b.shape) or (a.shape if _padded(a, b) else None)
        if not shape:
            return None
        if alike or (a.shape.hull.m.bounded and b.shape.hull.m.bounded) or a.launch == b.launch:
            pairs.append(Pair(a, b, shape, int(counts[code]), float(before_ns[code]), float(after_ns[code])))
    return pairs


def _padded(a: Group, b: Group) -> bool:
    """Whether one M is the other rounded up to a power of two."""
    small, large = sorted((a.shape.hull.m, b.shape.hull.m))
    unit = 1 << max(large.low - small.high, 0).bit_length()
    any_m = Shape(frozenset(box._replace(m=Bounds()) for box in b.shape.boxes))
    return unit <= MAX_PADDING and large.low % unit == 0 and bool(a.shape & any_m)


def _on_wall_clock(run: RankRun) -> list[Group]:
    assert run.timeline
    shares_ns = np.bincount(run.timeline.gemm_group, run.timeline.gemm_ns, len(run.groups))
    return [replace(group, time_ns=round(ns), helper_ns=0) for group, ns in zip(run.groups, shares_ns, strict=True)]


def by_shape(before: RankRun, after: RankRun, scale: float) -> tuple[list[Pair], float]:
    """Pairs weighted as `before` ran them, and the share of GEMM time on weights that both runs have."""
    runs = _on_wall_clock(before), _on_wall_clock(after)
    # N tells weights apart only where both runs know it throughout; otherwise their place in the layer does.
    vague = {(g.path.dtype, g.shape.hull.k) for run in runs for g in run if not g.shape.hull.n.value and g.place}
    alike = same_other_kernels(before, after)
    weights: dict[tuple, tuple[list[Group], list[Group]]] = defaultdict(lambda: ([], []))
    for side, run in enumerate(runs):
        for group in run:
            depth = (group.path.dtype, group.shape.hull.k)
            if nominal_m(group) and group.shape.hull.k.bounded:
                key: tuple = (*depth, group.place if depth in vague else group.shape.hull.n, group.batch or 1)
            else:
                key = (group.launch, None if alike else side)
            weights[key][side].append(group)
    pairs = [pair for ours, theirs in weights.values() if ours and theirs for pair in _one_weight(ours, theirs, scale)]
    shared = [
        sum(group.time_ns for both in weights.values() if all(both) for group in both[side])
        / max(sum(group.time_ns for group in run), 1)
        for side, run in enumerate(runs)
    ]
    return pairs, min(shared)


def _one_weight(ours: list[Group], theirs: list[Group], scale: float) -> Iterator[Pair]:
    sizes = [nominal_m(group) for group in ours], [nominal_m(group) for group in theirs]
    if None in sizes[0] or None in sizes[1]:
        return  # the same kernel and grid, but perhaps not the same shape
    before, after = _Side(ours), _Side(theirs)
    rerouted = []
    for group, m in before.sized:
        if exact := after.at_size.get(m):
            same_mix = before.paths_at(m) == after.paths_at(m)
            others = [other for other in exact if other.path == group.path or not same_mix]
            launches = sum(other.launches for other in others)
            for other in others:
                weight = group.launches * other.launches / launches
                yield Pair(group, other, group.shape, weight, weight * group.mean_ns, weight * other.mean_ns)
        elif found := after.estimate(group, m, before):
            other, estimate_ns = found
            rerouted += [m] * (other.path != group.path)
            yield Pair(group, other, group.shape, group.launches, group.time_ns, estimate_ns * group.launches, False)
    # A path that is new in `after`, at sizes where `before` gave nothing up.
    for group, m in after.sized:
        found = None if m in before.at_size or _near(rerouted, m) else before.estimate(group, m, after)
        if found and found[0].path != group.path:
            scaled = group.launches * scale
            yield Pair(found[0], group, group.shape, scaled, found[1] * scaled, group.time_ns * scale, False)


def _near(sizes: list[float], m: float) -> list[float]:
    return [size for size in sizes if m / MAX_REACH <= size <= m * MAX_REACH]


class _Side:
    """One run's launches of one weight."""

    def __init__(self, groups: list[Group]) -> None:
        self.sized = [(group, nominal_m(group) or 1.0) for group in groups]
        self.at_size: dict[float, list[Group]] = defaultdict(list)
        on_path = defaultdict(list)
        for group, m in self.sized:
            self.at_size[m].append(group)
            on_path[group.path].append(group)
        self._curves = {path: Curve(members) for path, members in on_path.items()}
        self._sizes = np.array([m for _, m in self.sized])

    def paths_at(self, m: float) -> set:
        return {group.path for group in self.at_size[m]}

    def _count_near(self, group: Group, m: float) -> tuple[int, int]:
        """Distinct sizes near M: on the group's path, and in all."""
        curve = self._curves.get(group.path)
        every = np.unique(self._sizes)
        return tuple(
            int((np.abs(np.log(s / m)) <= np.log(MAX_REACH)).sum())
            for s in (curve.sizes if curve else every[:0], every)
        )  # type: ignore[return-value]

    def estimate(self, group: Group, m: float, home: "_Side") -> tuple[Group, float] | None:
        """What this run would have done with a group of the `home` run: its nearest launch, and a time."""
        same, every = self._count_near(group, m)
        nearest = self.sized[int(np.abs(np.log(self._sizes / m)).argmin())][0]
        if same:
            nearest = next(other for other, _ in self.sized if other.path == group.path)
        else:
            home_same, home_every = home._count_near(group, m)
            if (1 - home_same / home_every) ** every >= CHANCE:
                return None
        estimate_ns = self._curves[nearest.path].at(m, 2 if same else MAX_REACH)
        return None if estimate_ns is None else (nearest, estimate_ns)
