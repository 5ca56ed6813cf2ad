"""One weight's time against size in two runs: what the run after takes at each size of the run before."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from auditor.columns import Column
from auditor.model.group import Group
from auditor.postmortem.pairs import Basis, Pair, with_weight_of

MEMORY_BOUND_ROWS = 256  # up to about here a GEMM's time is that of reading its weights, and beyond it grows with M
# Time is no straight line in M over a wide range, so a size is estimated only from sizes within these factors of it.
BETWEEN_REACH = 2  # with one on either side
NEAR_REACH = 1.25  # or else the nearest
COMPUTE_BOUND_ROWS = 2048  # from here on time is proportional to M, so BETWEEN_REACH holds with a size on one side too
REROUTED_SLACK = 2  # a change of path dwarfs an estimate's error, so for it the reaches are this many times as long
WINDOW = 8  # sizes within this factor show whether a path is still in use
CHANCE = 0.01  # below this, a path's absence from the other run is no accident


class Point(NamedTuple):
    size: float  # M, or the tokens of a step
    route: int
    repeats: float  # launches, or steps
    time_ns: float  # of all of them
    launches: float
    group: Group
    step_kind: int = -1


@dataclass
class Comparison:
    pairs: list[Pair]
    unmatched: list[Point]  # of the run before


class Interpolation(NamedTuple):
    """Each wanted size as a weighted sum of two known ones. Both weights are 0 where it is out of reach."""

    lower: Column
    upper: Column
    lower_weight: Column
    upper_weight: Column

    @property
    def reached(self) -> Column:
        return self.lower_weight + self.upper_weight > 0

    def of(self, values: Column) -> Column:
        return self.lower_weight * values[self.lower] + self.upper_weight * values[self.upper]


def interpolate(known: Column, wanted: Column, slack: float = 1) -> Interpolation:
    """`known` is sorted and has no size twice."""
    upper = np.searchsorted(known, wanted).clip(max=len(known) - 1)
    lower = np.where(known[upper] <= wanted, upper, (upper - 1).clip(min=0))
    low, high = known[lower], known[upper]
    between = low < high
    upper_weight = np.divide(wanted - low, high - low, out=np.zeros(len(wanted)), where=between)
    growth = np.maximum(wanted, MEMORY_BOUND_ROWS) / np.maximum(low, MEMORY_BOUND_ROWS)
    lower_weight = np.where(between, 1 - upper_weight, growth)
    apart = np.array([_apart(wanted, low), _apart(wanted, high)]) / slack
    near = np.where(np.minimum(wanted, low) >= COMPUTE_BOUND_ROWS, BETWEEN_REACH, NEAR_REACH)
    reached = (apart.min(axis=0) <= near) | (between & (apart.max(axis=0) <= BETWEEN_REACH))
    return Interpolation(lower, upper, lower_weight * reached, upper_weight * reached)


def _apart(ours: Column, theirs: Column) -> Column:
    return np.maximum(ours / theirs, theirs / ours)


def _nearest(known: Column, wanted: Column) -> Column:
    upper = np.searchsorted(known, wanted).clip(max=len(known) - 1)
    lower = (upper - 1).clip(min=0)
    return np.where(_apart(wanted, known[lower]) < _apart(wanted, known[upper]), lower, upper)


class _Curve:
    """One run's points, by size."""

    def __init__(self, points: list[Point]) -> None:
        self.points = sorted(points, key=lambda point: point.size)
        self.size, route, self.repeats, self.time_ns = np.array([point[:4] for point in self.points], float).T
        self.route = route.astype(np.int64)
        self.at_size: dict[float, list[Point]] = defaultdict(list)
        for point in self.points:
            self.at_size[point.size].append(point)
        order = np.argsort(self.route, kind="stable")
        routes, starts = np.unique(self.route[order], return_index=True)
        self.rows_of_route = dict(zip(routes.tolist(), np.split(order, starts[1:]), strict=True))

    def routes_at(self, size: float) -> set[int]:
        return {point.route for point in self.at_size[size]}

    def estimate_ns(self, rows: Column, wanted: Column, slack: float = 1) -> Column:
        """The time of one launch or step at each wanted size, going by these rows; 0 where they do not reach."""
        sizes, codes = np.unique(self.size[rows], return_inverse=True)
        each_ns = np.bincount(codes, self.time_ns[rows]) / np.bincount(codes, self.repeats[rows])
        return interpolate(sizes, wanted, slack).of(each_ns)

    def missing_from(self, other: "_Curve") -> Column:
        """For each point, whether the other run avoids its path at nearby sizes, beyond what chance explains."""
        missing = np.zeros(len(self.points), bool)
        our_sizes, other_sizes = np.unique(self.size), np.unique(other.size)
        for route, rows in self.rows_of_route.items():
            sizes = self.size[rows]
            # A path serves a range of sizes, so only the range that it is seen to serve is evidence.
            low = sizes[np.searchsorted(sizes, sizes / WINDOW)]
            high = sizes[np.searchsorted(sizes, sizes * WINDOW, "right") - 1]
            their_sizes = other.size[other.rows_of_route.get(route, [])]
            on_path, ours, theirs, theirs_on_path = (
                np.searchsorted(each, high, "right") - np.searchsorted(each, low)
                for each in (np.unique(sizes), our_sizes, other_sizes, their_sizes)
            )
            missing[rows] = (theirs_on_path == 0) & ((ours / (ours + theirs)) ** on_path < CHANCE)
        return missing


def compare(ours: list[Point], theirs: list[Point], families: list[str]) -> Comparison:
    """Pairs are weighted as the run before ran them. `families` has the family of each route."""
    before, after = _Curve(ours), _Curve(_merged(theirs))
    pairs = [
        pair
        for size, points in before.at_size.items()
        if size in after.at_size
        for pair in _at_one_size(points, after.at_size[size])
    ]
    rows = np.flatnonzero(~np.isin(before.size, after.size))
    if not len(rows):
        return Comparison(pairs, [])
    sizes = before.size[rows]
    nearest = _nearest(after.size, sizes)
    rerouted = _rerouted(before, after, families, rows, nearest)
    route = np.where(rerouted, after.route[nearest], before.route[rows])
    each_ns = np.zeros(len(rows))
    for number in set(route.tolist()) & after.rows_of_route.keys():
        wanted, known = route == number, after.rows_of_route[number]
        each_ns[wanted] = after.estimate_ns(known, sizes[wanted])
        nearest[wanted] = known[_nearest(after.size[known], sizes[wanted])]
    any_path = (route != before.route[rows]) & (each_ns == 0)
    each_ns[any_path] = after.estimate_ns(np.arange(len(after.points)), sizes[any_path], REROUTED_SLACK)

    unmatched = []
    for row, other, time_ns in zip(rows.tolist(), nearest.tolist(), each_ns.tolist(), strict=True):
        point = before.points[row]
        if time_ns:
            pairs.append(estimated(point, after.points[other], time_ns * point.repeats))
        else:
            unmatched.append(point)
    return Comparison(pairs, unmatched)


def _merged(points: list[Point]) -> list[Point]:
    """One point for each size and route, however many kinds of step it comes from."""
    merged: dict[tuple[float, int], Point] = {}
    for point in points:
        first = merged.setdefault((point.size, point.route), point)
        if first is not point:
            totals = first._replace(repeats=first.repeats + point.repeats, time_ns=first.time_ns + point.time_ns)
            merged[point.size, point.route] = totals
    return list(merged.values())


def estimated(ours: Point, nearest: Point, after_ns: float) -> Pair:
    sizes = with_weight_of(ours.group.shape.hull, nearest.group.shape.hull)
    routes = ours.route, nearest.route
    return Pair(
        ours.group, nearest.group, sizes, ours.launches, ours.time_ns, after_ns, routes, Basis.ESTIMATED, ours.step_kind
    )


def _at_one_size(ours: list[Point], theirs: list[Point]) -> list[Pair]:
    """Where both runs mix the same paths at one size, each path is compared with itself."""
    same_mix = len(theirs) > 1 and {point.route for point in ours} == {point.route for point in theirs}
    as_often = sum(point.repeats for point in ours) == sum(point.repeats for point in theirs)
    basis = Basis.OBSERVED if as_often and not same_mix else Basis.SCALED
    pairs = []
    for point in ours:
        others = [other for other in theirs if other.route == point.route] if same_mix else theirs
        count = sum(other.repeats for other in others)
        for other in others:
            share = other.repeats / count
            sizes = with_weight_of(point.group.shape.hull, other.group.shape.hull)
            times_ns = share * point.time_ns, other.time_ns * point.repeats / count
            routes = point.route, other.route
            pairs.append(
                Pair(point.group, other.group, sizes, share * point.launches, *times_ns, routes, basis, point.step_kind)
            )
    return pairs


def _rerouted(before: _Curve, after: _Curve, families: list[str], rows: Column, nearest: Column) -> Column:
    """For sizes that only the run before has, whether the run after is seen to choose its paths otherwise there.

    A library picks its tile by size, so another path at the next size is by itself no sign of a change.
    """
    ours, theirs = ({families[route] for route in curve.rows_of_route} for curve in (before, after))
    if ours.isdisjoint(theirs):
        return np.ones(len(rows), bool)
    rerouted = before.missing_from(after)[rows] | after.missing_from(before)[nearest]
    if len(shared := np.intersect1d(before.size, after.size)):
        differs = np.array([before.routes_at(size).isdisjoint(after.routes_at(size)) for size in shared.tolist()])
        rerouted |= differs[_nearest(shared, before.size[rows])]
    return rerouted
