"""Compares GEMMs weight by weight and size by size, where the runs have neither one sequence nor like steps."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import cache

import numpy as np

from auditor.policy.estimates import nominal_m
from auditor.postmortem import curves
from auditor.postmortem.curves import Point
from auditor.postmortem.pairs import Pairing, Routes, same_other_kernels, timeline_of, tokens_by_kind
from auditor.shapes.reduced import RankRun

SAME_LENGTH = 0.02  # runs whose work differs by less are not scaled
UNKNOWN_SIZE = 1.0  # stands for the M of launches that are matched by kernel and grid alone


def by_shape(before: RankRun, after: RankRun, routes: Routes) -> Pairing:
    runs = _points(before, routes.before), _points(after, routes.after)
    boxes = [[point.group.shape.hull for point in run] for run in runs]
    # N tells weights apart only where both runs know it throughout; otherwise their site does.
    vague = {
        k
        for side, run in enumerate(runs)
        for point, (_, n, k) in zip(run, boxes[side], strict=True)
        if n.low < n.high and point.group.site
    }
    alike = cache(lambda: same_other_kernels(before, after))
    weights: dict[Hashable, tuple[list[Point], list[Point]]] = defaultdict(lambda: ([], []))
    for side, run in enumerate(runs):
        for point, (_, n, k) in zip(run, boxes[side], strict=True):
            group = point.group
            if point.size and k.bounded:
                site = group.site.name if group.site and k in vague else None
                weights[k, site or n, group.gemm.batch or 1][side].append(point)
            else:
                weights[group.launch, None if alike() else side][side].append(point._replace(size=UNKNOWN_SIZE))
    shared = [both for both in weights.values() if all(both)]
    pairs = [pair for ours, theirs in shared for pair in curves.compare(ours, theirs, routes.families).pairs]
    shares = (
        sum(point.time_ns for both in shared for point in both[side]) / max(sum(point.time_ns for point in run), 1)
        for side, run in enumerate(runs)
    )
    paired_share = sum(pair.before_ns for pair in pairs) / max(sum(point.time_ns for point in runs[0]), 1)
    unit, scale = _scale(before, after, *runs)
    return Pairing(
        basis=f"per {unit}",
        pairs=pairs,
        matched_share=min(shares),
        before_weights=np.ones(len(before.steps.kinds) + 1),
        after_weights=np.full(len(after.steps.kinds) + 1, scale),
        after_gemm_ns=scale * timeline_of(after).gemm_ns.sum(),
        same_work=False,
        compared_shares=(paired_share, paired_share),
    )


def _points(run: RankRun, routes: list[int]) -> list[Point]:
    """One for each group, with a size of 0 where M is not known well enough."""
    timeline = timeline_of(run)
    launches = np.bincount(timeline.gemm_group, minlength=len(run.groups)).tolist()
    times_ns = np.bincount(timeline.gemm_group, timeline.gemm_ns, len(run.groups)).tolist()
    return [
        Point(nominal_m(group) or 0, route, count, time_ns, count, group)
        for group, route, count, time_ns in zip(run.groups, routes, launches, times_ns, strict=True)
        if count
    ]


def _scale(before: RankRun, after: RankRun, ours: list[Point], theirs: list[Point]) -> tuple[str, float]:
    """The best measure of work that both runs have, and the factor that gives the run after as much of it."""
    unit, old, new = "token", _tokens(before), _tokens(after)
    if not old or not new:
        unit, old, new = "token of GEMM input", _total(ours, _inputs), _total(theirs, _inputs)
        # Where N is known for only some launches, their FLOPs would be a different part of each run.
        if all(_flops(point) or not _inputs(point) for point in (*ours, *theirs)):
            unit, old, new = "FLOP", _total(ours, _flops), _total(theirs, _flops)
    if not old or not new:
        unit, old, new = "GEMM launch", len(timeline_of(before).gemm_ns), len(timeline_of(after).gemm_ns)
    return unit, 1.0 if not old or not new or abs(old / new - 1) < SAME_LENGTH else old / new


def _tokens(run: RankRun) -> float:
    """0 unless most GEMM time is in steps of a known size."""
    timeline = timeline_of(run)
    tokens = tokens_by_kind(run)
    known = timeline.gemm_ns[tokens[timeline.gemm_kind] > 0].sum() > timeline.gemm_ns.sum() / 2
    return float(tokens[timeline.step_kind].sum()) if known else 0


def _flops(point: Point) -> float:
    _, n, k = point.group.shape.hull
    return point.group.gemm.flops(point.size, n.low, k.low) if n.low == n.high and k.low == k.high else 0


def _inputs(point: Point) -> float:
    k = point.group.shape.hull.k
    return point.size * k.high if k.bounded else 0


def _total(points: list[Point], amount: Callable[[Point], float]) -> float:
    """The sum of `amount` over the launches; 0 unless it is known for most of their time."""
    amounts = np.array([amount(point) for point in points], float)
    time_ns = np.array([point.time_ns for point in points])
    if time_ns[amounts > 0].sum() <= time_ns.sum() / 2:
        return 0
    return float(amounts @ [point.repeats for point in points])
