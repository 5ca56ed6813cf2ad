"""Compares steps with like steps and sites with sites, so that the schedule makes no difference.

The run after is weighted to the schedule of the run before. Steps that it has nothing like are left out.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from auditor.columns import Column, distinct
from auditor.model.bounds import Box
from auditor.model.group import Group
from auditor.model.step import Phase, Place
from auditor.postmortem import curves
from auditor.postmortem.curves import MEMORY_BOUND_ROWS, Interpolation, Point
from auditor.postmortem.pairs import Basis, Pair, Pairing, Routes, same_weight, timeline_of, with_weight_of
from auditor.shapes.reduced import RankRun
from auditor.shapes.timeline import BUSY, Part

BASIS = "step by step"
# With fewer like steps, and less of the work in them, the runs are compared shape by shape.
MIN_LIKE_STEPS = 4
MIN_LIKE_WORK = 0.25
# A size between two others has a wave or a tile more or less than a line through them says. On the H100 captures, that
# puts a step's GEMMs out by about a tenth.
ESTIMATE_ERROR = 0.1


@dataclass
class _Site:
    """One site of one run, or all those of one place."""

    sizes: Box = field(default_factory=Box)  # of its weight
    time_ns: dict[int, float] = field(default_factory=dict)  # by kind of step, as are the next two
    launches: dict[int, int] = field(default_factory=dict)
    costliest: dict[int, int] = field(default_factory=dict)  # a group


def by_step(before: RankRun, after: RankRun, routes: Routes) -> Pairing | None:
    ours, theirs = timeline_of(before), timeline_of(after)
    if ours.time_ns[:, Part.HIDDEN_GRAPHS].any() or theirs.time_ns[:, Part.HIDDEN_GRAPHS].any():
        return None
    like = _like_steps(before, after)
    before_weights = like.reached.astype(float)
    compared_share = _share_of_work(before, before_weights)
    has_like_before = _like_steps(after, before).reached
    like_steps = max(_steps_of_kind(before) @ like.reached, _steps_of_kind(after) @ has_like_before)
    if like_steps < MIN_LIKE_STEPS and compared_share < MIN_LIKE_WORK:
        return None
    our_steps, their_steps = _steps_of_kind(before), _steps_of_kind(after).clip(min=1)
    wanted = np.bincount(like.lower, like.lower_weight * our_steps, len(their_steps))
    wanted += np.bincount(like.upper, like.upper_weight * our_steps, len(their_steps))
    after_weights = wanted / their_steps

    keys = _site_keys(before, after)
    our_sites, their_sites = _sites(before, keys), _sites(after, keys)
    shared = [
        key for key in our_sites if key in their_sites and same_weight(our_sites[key].sizes, their_sites[key].sizes)
    ]
    if not _same_depth(before, after, [(our_sites[key], their_sites[key]) for key in shared if key != Place.HEAD]):
        shared = []
    pairs, unmatched = [], []
    for key in shared:
        points = _points(before, our_sites[key], routes.before, like.reached)
        if points:
            others = _points(after, their_sites[key], routes.after, np.ones(len(their_steps), bool))
            found = curves.compare(points, others, routes.families) if others else curves.Comparison([], points)
            pairs += found.pairs
            unmatched += found.unmatched
    pairs += _at_the_usual_ratio(unmatched, pairs)
    for pair in pairs:
        _excuse_other_m(pair)

    unshared_ns = np.zeros(len(their_steps))  # by kind, at sites that only the run after has
    for key in their_sites.keys() - set(shared):
        unshared_ns[list(their_sites[key].time_ns)] += list(their_sites[key].time_ns.values())
    like_ns = np.column_stack([like.of(_by_kind(after, theirs.time_ns[:, part]) / their_steps) for part in Part])
    kinds = np.array([pair.step_kind for pair in pairs], int)
    paired_ns = np.bincount(kinds, [pair.after_ns for pair in pairs], len(our_steps))
    estimated_ns = np.bincount(kinds, [pair.after_ns if pair.basis == Basis.ESTIMATED else 0 for pair in pairs])
    like_ns[:, Part.GEMM] = paired_ns / our_steps.clip(min=1) * like.reached + like.of(unshared_ns / their_steps)
    return Pairing(
        basis=BASIS,
        pairs=pairs,
        matched_share=min(_share_at(our_sites, shared), _share_at(their_sites, shared)),
        before_weights=before_weights,
        after_weights=after_weights,
        after_gemm_ns=paired_ns.sum() + after_weights @ unshared_ns,
        compared_shares=(compared_share, _share_of_work(after, has_like_before)),
        gemm_variance=float(((ESTIMATE_ERROR * estimated_ns) ** 2).sum()),
        like_steps_ns=like_ns[ours.step_kind],
    )


def _by_kind(run: RankRun, of_steps: Column) -> Column:
    """Totals, with a last for what lies outside steps."""
    rows = len(run.steps.kinds) + 1
    return np.bincount(timeline_of(run).step_kind % rows, of_steps, rows)


def _steps_of_kind(run: RankRun) -> Column:
    """With a last 0, for what lies outside steps."""
    kind = timeline_of(run).step_kind
    return np.bincount(kind[kind >= 0], minlength=len(run.steps.kinds) + 1)


def _tokens_of_kind(run: RankRun) -> Column:
    """0 where unknown, or where no whole step is of the kind."""
    return np.array([*(kind.tokens or 0 for kind in run.steps.kinds), 0], float) * (_steps_of_kind(run) > 0)


def _like_steps(before: RankRun, after: RankRun) -> Interpolation:
    """Each kind of step before, in terms of the kinds after that have its phase and about its size."""
    our_tokens, their_tokens = _tokens_of_kind(before), _tokens_of_kind(after)
    our_phase, their_phase = (np.array([*(kind.phase for kind in run.steps.kinds), ""]) for run in (before, after))
    like = Interpolation(*(np.zeros(len(our_tokens), dtype) for dtype in (int, int, float, float)))
    for phase in Phase:
        wanted = np.flatnonzero((our_phase == phase) & (our_tokens > 0))
        fits = (their_phase == phase) | (their_phase == Phase.UNKNOWN) | (phase == Phase.UNKNOWN)
        known = np.flatnonzero(fits & (their_tokens > 0))
        if len(wanted) and len(known):
            sizes, first = np.unique(their_tokens[known], return_index=True)
            found = curves.interpolate(sizes, our_tokens[wanted])
            like.lower[wanted], like.upper[wanted] = known[first[found.lower]], known[first[found.upper]]
            like.lower_weight[wanted], like.upper_weight[wanted] = found.lower_weight, found.upper_weight
    return like


def _share_of_work(run: RankRun, weights: Column) -> float:
    timeline = timeline_of(run)
    busy_ns = timeline.time_ns[:, BUSY].sum(axis=1)
    return float(weights[timeline.step_kind] @ busy_ns / max(busy_ns.sum(), 1))


def _site_keys(before: RankRun, after: RankRun) -> dict[str, Hashable]:
    """A site stands alone, unless the runs divide its place differently, as when only one fuses Q, K and V."""
    ours, theirs = (
        {(group.site.name, group.site.place) for group in run.groups if group.site} for run in (before, after)
    )
    divided = {place for _, place in ours ^ theirs}
    return {name: place if place in divided else name for name, place in ours | theirs}


def _sites(run: RankRun, keys: dict[str, Hashable]) -> dict[Hashable, _Site]:
    """GEMMs that have no site are taken together."""
    timeline = timeline_of(run)
    codes, examples = distinct(timeline.gemm_group, timeline.gemm_kind)
    launches, time_ns = np.bincount(codes), np.bincount(codes, timeline.gemm_ns)
    columns = timeline.gemm_group[examples], timeline.gemm_kind[examples], launches, time_ns
    order = np.argsort(-time_ns)
    sites: dict[Hashable, _Site] = defaultdict(_Site)
    for index, kind, count, total_ns in zip(*(column[order].tolist() for column in columns), strict=True):
        if kind >= 0:
            group = run.groups[index]
            key = keys[group.site.name] if group.site else None
            site = sites[key]
            if group.site and not isinstance(key, Place):
                site.sizes = with_weight_of(site.sizes, group.shape.hull)
            site.costliest.setdefault(kind, index)
            site.launches[kind] = site.launches.get(kind, 0) + count
            site.time_ns[kind] = site.time_ns.get(kind, 0) + total_ns
    return dict(sites)


def _same_depth(before: RankRun, after: RankRun, sites: list[tuple[_Site, _Site]]) -> bool:
    """Whether some site is launched as often in a step of either run. Otherwise the models differ in their layers."""
    our_steps, their_steps = _steps_of_kind(before), _steps_of_kind(after)

    def launches_a_step(site: _Site, steps: Column) -> int:
        return round(float(np.median([count / steps[kind] for kind, count in site.launches.items()])))

    return any(launches_a_step(ours, our_steps) == launches_a_step(theirs, their_steps) for ours, theirs in sites)


def _points(run: RankRun, site: _Site, routes: list[int], wanted: Column) -> list[Point]:
    tokens, steps = (_tokens_of_kind(run) * wanted).tolist(), _steps_of_kind(run).tolist()
    return [
        Point(
            tokens[kind], routes[index], steps[kind], site.time_ns[kind], site.launches[kind], run.groups[index], kind
        )
        for kind, index in site.costliest.items()
        if tokens[kind]
    ]


def _at_the_usual_ratio(unmatched: list[Point], pairs: list[Pair]) -> list[Pair]:
    """A path that the run after did not take at a like size changes speed as the other unchanged paths do."""

    def memory_bound(group: Group) -> bool:
        return group.shape.hull.m.high <= MEMORY_BOUND_ROWS

    ratios = {}
    for regime in (False, True):
        kept = [pair for pair in pairs if not pair.path_changed and memory_bound(pair.before) == regime]
        before_ns = sum(pair.before_ns for pair in kept)
        ratios[regime] = sum(pair.after_ns for pair in kept) / before_ns if before_ns else 1
    return [curves.estimated(point, point, point.time_ns * ratios[memory_bound(point.group)]) for point in unmatched]


def _excuse_other_m(pair: Pair) -> None:
    """The head's M counts requests, not tokens, so in like steps one library may rightly give it another tile."""
    old, new = pair.before, pair.after
    if old.site and old.site.place == Place.HEAD and old.path.family == new.path.family:
        m = old.shape.hull.m
        if not m.value or m != new.shape.hull.m:
            pair.routes = pair.routes[0], pair.routes[0]


def _share_at(sites: dict[Hashable, _Site], keys: list[Hashable]) -> float:
    time_ns = {key: sum(site.time_ns.values()) for key, site in sites.items()}
    return sum(time_ns[key] for key in keys) / max(sum(time_ns.values()), 1)
