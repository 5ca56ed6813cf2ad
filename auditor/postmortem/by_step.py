"""Compares steps with like steps and sites with sites, so that the schedule makes no difference.

The run after is weighted to the schedule of the run before. Steps that it has nothing like are left out.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from auditor.columns import Column, distinct
from auditor.model.bounds import Box
from auditor.model.group import Group
from auditor.model.step import Place
from auditor.policy.estimates import nominal_m
from auditor.postmortem import curves
from auditor.postmortem.curves import MEMORY_BOUND_ROWS, Comparison, Point
from auditor.postmortem.pairs import Basis, Pair, Pairing, Routes, same_weight, timeline_of, with_weight_of
from auditor.postmortem.schedule import Schedule
from auditor.shapes.reduced import RankRun
from auditor.shapes.timeline import Part

BASIS = "step by step"
# With fewer like steps, and less of the work in them, the runs are compared shape by shape.
MIN_LIKE_STEPS = 4
MIN_LIKE_WORK = 0.25
# A size between two others has a wave or a tile more or less than a line through them says, which is about a tenth of a
# GEMM of a few hundred rows.
ESTIMATE_ERROR = 0.1


@dataclass
class _Site:
    """One site of one run, or all those of one place. The columns have a row for each group and kind of step."""

    schedule: Schedule
    groups: list[Group]
    route: Column
    kind: Column
    launches: Column
    time_ns: Column
    sizes: Box | None  # of its weight; None if it has several

    def by_kind(self, values: Column) -> Column:
        return np.bincount(self.kind, values, len(self.schedule.steps))

    @property
    def launches_a_step(self) -> int:
        launches = self.by_kind(self.launches)
        return round(float(np.median(self.schedule.a_step(launches)[launches > 0])))

    @property
    def has_own_m(self) -> bool:
        """Whether M counts requests, as the head's and a draft model's do, so that like steps may differ in it."""
        first = self.groups[0]
        return bool((first.site and first.site.place == Place.HEAD) or (first.step and first.step.draft))

    def steps(self, kinds: Column) -> list[Point]:
        """A point for each of these kinds of step, with its costliest group."""
        order = np.lexsort((-self.time_ns, self.kind))
        kind, first = np.unique(self.kind[order], return_index=True)
        row, kind = order[first][kinds[kind]], kind[kinds[kind]]
        totals = (self.by_kind(each)[kind] for each in (self.time_ns, self.launches))
        return self._points(self.schedule.tokens[kind], row, self.schedule.steps[kind], *totals)

    def shapes(self, kinds: Column) -> list[Point]:
        """A point for each group in these kinds of step."""
        row = np.flatnonzero(kinds[self.kind])
        m = np.array([nominal_m(self.groups[each]) for each in row.tolist()])
        return self._points(m, row, self.launches[row], self.time_ns[row], self.launches[row])

    def _points(self, size: Column, row: Column, repeats: Column, time_ns: Column, launches: Column) -> list[Point]:
        numbers = (each.tolist() for each in (size, self.route[row], repeats, time_ns, launches))
        return list(map(Point, *numbers, [self.groups[each] for each in row.tolist()], self.kind[row].tolist()))


def by_step(before: RankRun, after: RankRun, routes: Routes) -> Pairing | None:
    if before.hidden_ns or after.hidden_ns:
        return None
    ours, theirs = Schedule(before), Schedule(after)
    like, like_before = ours.in_terms_of(theirs), theirs.in_terms_of(ours)
    compared = ours.share_of_work(like.reached), theirs.share_of_work(like_before.reached)
    if (
        max(ours.steps @ like.reached, theirs.steps @ like_before.reached) < MIN_LIKE_STEPS
        and compared[0] < MIN_LIKE_WORK
    ):
        return None

    keys = _site_keys(before, after)
    our_sites, their_sites = _sites(before, ours, routes.before, keys), _sites(after, theirs, routes.after, keys)
    shared = _shared(our_sites, their_sites)
    pairs, unmatched = [], []
    extra_ns = np.zeros(len(ours.steps))  # by kind before: GEMMs that like steps after have more, or fewer
    for key, site in their_sites.items():
        if key not in shared:
            extra_ns += like.of(theirs.a_step(site.by_kind(site.time_ns))) * ours.steps
            continue
        if _by_own_m(our_sites[key], site):
            found = _compare(our_sites[key].shapes(like.reached), site.shapes(theirs.steps > 0), routes)
            more = max(site.launches_a_step, 1) / max(our_sites[key].launches_a_step, 1) - 1
            extra_ns += more * _after_ns(found.pairs, len(ours.steps))
        else:
            found = _compare(our_sites[key].steps(like.reached), site.steps(theirs.tokens > 0), routes)
            if site.has_own_m:
                _excuse_other_tiles(found.pairs)
        pairs += found.pairs
        unmatched += found.unmatched
    pairs += _at_the_usual_ratio(unmatched, pairs)

    gemm_ns = _after_ns(pairs, len(ours.steps)) + extra_ns
    estimated_ns = _after_ns([pair for pair in pairs if pair.basis == Basis.ESTIMATED], len(ours.steps))
    like_ns = np.column_stack([like.of(theirs.a_step(part_ns)) for part_ns in theirs.time_ns.T])
    like_ns[:, Part.GEMM] = ours.a_step(gemm_ns)
    return Pairing(
        basis=BASIS,
        pairs=pairs,
        matched_share=min(_share_at(our_sites, shared), _share_at(their_sites, shared)),
        before_weights=like.reached.astype(float),
        after_weights=theirs.weights_for(like, ours.steps),
        after_gemm_ns=float(gemm_ns.sum()),
        compared_shares=compared,
        gemm_variance=float(((ESTIMATE_ERROR * estimated_ns) ** 2).sum()),
        like_steps_ns=like_ns[timeline_of(before).step_kind],
    )


def _site_keys(before: RankRun, after: RankRun) -> dict[str, str]:
    """A site stands alone, unless the runs divide its place differently, as when only one fuses Q, K and V."""
    ours, theirs = (
        {group.site.name: group.site.place for group in run.groups if group.site} for run in (before, after)
    )
    divided = {place for _, place in ours.items() ^ theirs.items()}
    return {name: place.value if place in divided else name for name, place in (ours | theirs).items()}


def _sites(run: RankRun, schedule: Schedule, routes: list[int], keys: dict[str, str]) -> dict[str, _Site]:
    """The GEMMs in steps. Those that have no site are taken together."""
    timeline = timeline_of(run)
    codes, examples = distinct(timeline.gemm_group, timeline.gemm_kind)
    index, kind = timeline.gemm_group[examples], timeline.gemm_kind[examples]
    columns = np.array(routes, int)[index], kind, np.bincount(codes), np.bincount(codes, timeline.gemm_ns)
    groups = [run.groups[each] for each in index.tolist()]
    rows_of_name = defaultdict(list)
    for row in np.flatnonzero(kind >= 0).tolist():
        site = groups[row].site
        rows_of_name[site.name if site else ""].append(row)
    names_of_key = defaultdict(list)
    for name in rows_of_name:
        names_of_key[keys.get(name, "")].append(name)
    sites = {}
    for key, names in names_of_key.items():
        rows = [row for name in names for row in rows_of_name[name]]
        members = [groups[row] for row in rows]
        sizes = _weight_of(members) if key and len(names) == 1 else None
        route, step_kind, launches, time_ns = (column[rows] for column in columns)
        sites[key] = _Site(schedule, members, route, step_kind, launches, time_ns, sizes)
    return sites


def _weight_of(groups: list[Group]) -> Box:
    sizes = Box()
    for n, k in dict.fromkeys(group.shape.hull[1:] for group in groups):
        sizes = with_weight_of(sizes, Box(n=n, k=k))
    return sizes


def _shared(ours: dict[str, _Site], theirs: dict[str, _Site]) -> set[str]:
    """The sites that multiply one weight in both runs; none if the models differ in a layer's widths or in depth."""
    common = ours.keys() & theirs.keys()
    shared = {key for key in common if same_weight(ours[key].sizes or Box(), theirs[key].sizes or Box())}
    same_widths = all(ours[key].has_own_m for key in common - shared)  # a head or a draft model may be replaced
    same_depth = any(ours[key].launches_a_step == theirs[key].launches_a_step for key in shared - {Place.HEAD.value})
    return shared if same_widths and same_depth else set()


def _by_own_m(ours: _Site, theirs: _Site) -> bool:
    return all(site.has_own_m and site.sizes and all(map(nominal_m, site.groups)) for site in (ours, theirs))


def _compare(ours: list[Point], theirs: list[Point], routes: Routes) -> Comparison:
    return curves.compare(ours, theirs, routes.families) if ours and theirs else Comparison([], ours)


def _after_ns(pairs: list[Pair], kinds: int) -> Column:
    return np.bincount(np.array([pair.step_kind for pair in pairs], int), [pair.after_ns for pair in pairs], kinds)


def _excuse_other_tiles(pairs: list[Pair]) -> None:
    """Where M is unknown and may differ, another tile of the same library is no change of path."""
    for pair in pairs:
        if pair.before.path.family == pair.after.path.family and pair.before.gemm.dtype == pair.after.gemm.dtype:
            pair.routes = pair.routes[0], pair.routes[0]


def _at_the_usual_ratio(unmatched: list[Point], pairs: list[Pair]) -> list[Pair]:
    """A path that the run after did not take at a like size changes speed as the other unchanged paths do."""
    if not unmatched:
        return []
    kept = [pair for pair in pairs if not pair.path_changed]
    ratios = {}
    for memory_bound in (False, True):
        alike = [pair for pair in kept if (pair.sizes.m.high <= MEMORY_BOUND_ROWS) == memory_bound]
        before_ns = sum(pair.before_ns for pair in alike)
        ratios[memory_bound] = sum(pair.after_ns for pair in alike) / before_ns if before_ns else 1
    return [
        curves.estimated(point, point, point.time_ns * ratios[point.group.shape.hull.m.high <= MEMORY_BOUND_ROWS])
        for point in unmatched
    ]


def _share_at(sites: dict[str, _Site], keys: set[str]) -> float:
    time_ns = {key: float(site.time_ns.sum()) for key, site in sites.items()}
    return sum(each for key, each in time_ns.items() if key in keys) / max(sum(time_ns.values()), 1)
