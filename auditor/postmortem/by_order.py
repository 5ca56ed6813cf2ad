"""Compares launch against launch, where both runs are the same sequence of GEMMs."""

from functools import cache

import numpy as np

from auditor.columns import Column, distinct
from auditor.model.bounds import Bounds, Box
from auditor.model.group import Group
from auditor.model.step import Place
from auditor.postmortem.pairs import Basis, Pair, Pairing, Routes, same_other_kernels, same_weight, timeline_of
from auditor.shapes.reduced import RankRun

MAX_PADDING = 128  # the largest multiple to which libraries round M
MAX_STRAY_SHARE = 0.02  # of GEMM time; two captures of one workload may begin or end a few launches apart
# Where sizes are unknown, long and short launches must fall at the same places. On the sample captures, the logarithms
# of the times correlate at 0.75 to 0.99 across backends and GPUs, and at 0.3 to 0.73 across schedules.
MIN_CORRELATION = 0.9
MIN_CORRELATED_LAUNCHES = 20


def in_full(before: RankRun, after: RankRun, routes: Routes) -> Pairing | None:
    """The runs have as many launches, and the same ones apart from padding."""
    ours, theirs = timeline_of(before), timeline_of(after)
    if len(ours.gemm_ns) != len(theirs.gemm_ns):
        return None
    pairing = _aligned(before, after, routes, slice(None), 1)
    if pairing and np.array_equal(ours.step_kind >= 0, theirs.step_kind >= 0):
        pairing.like_steps_ns = theirs.time_ns
    return pairing


def but_for_strays(before: RankRun, after: RankRun, routes: Routes) -> Pairing | None:
    """One run has a few launches more, at its start or its end."""
    shorter, longer = sorted((timeline_of(before).gemm_ns, timeline_of(after).gemm_ns), key=len)
    strays = len(longer) - len(shorter)
    ends = [end for end in _ends(len(shorter)) if longer[end].sum() >= (1 - MAX_STRAY_SHARE) * longer.sum()]
    return _best(before, after, routes, ends, 1) if strays else None


def in_part(before: RankRun, after: RankRun, routes: Routes) -> Pairing | None:
    """One run repeats the same launches for longer than the other."""
    ours, theirs = len(timeline_of(before).gemm_ns), len(timeline_of(after).gemm_ns)
    return _best(before, after, routes, _ends(min(ours, theirs)), ours / theirs) if ours and theirs else None


def _ends(launches: int) -> list[slice]:
    return [slice(launches), slice(-launches, None)] if launches else []


def _best(before: RankRun, after: RankRun, routes: Routes, ends: list[slice], scale: float) -> Pairing | None:
    ours, theirs = timeline_of(before).gemm_ns, timeline_of(after).gemm_ns
    end = max(ends, key=lambda end: _correlation(ours[end], theirs[end]), default=None)
    if end is None or _correlation(ours[end], theirs[end]) < MIN_CORRELATION:
        return None
    return _aligned(before, after, routes, end, scale)


def _correlation(ours_ns: Column, theirs_ns: Column) -> float:
    ours, theirs = np.log1p(ours_ns), np.log1p(theirs_ns)
    if len(ours) < MIN_CORRELATED_LAUNCHES or not np.ptp(ours) or not np.ptp(theirs):
        return 0
    return float(np.corrcoef(ours, theirs)[0, 1])


def _aligned(before: RankRun, after: RankRun, routes: Routes, part: slice, scale: float) -> Pairing | None:
    """Pair the launches in `part` of each run. The run after is multiplied by `scale`."""
    ours, theirs = timeline_of(before), timeline_of(after)
    our_group, their_group = ours.gemm_group[part], theirs.gemm_group[part]
    our_ns, their_ns = ours.gemm_ns[part], theirs.gemm_ns[part]
    codes, examples = distinct(our_group, their_group)
    counts = np.bincount(codes)
    before_ns, after_ns = np.bincount(codes, our_ns), np.bincount(codes, their_ns)
    stretch = 1 if scale == 1 else len(ours.gemm_ns) / len(our_ns)
    basis = Basis.OBSERVED if stretch == 1 else Basis.SCALED
    alike = cache(lambda: _correlation(our_ns, their_ns) >= MIN_CORRELATION or same_other_kernels(before, after))

    pairs = []
    spare_ns = MAX_STRAY_SHARE * our_ns.sum() * stretch
    totals = ((column * stretch).tolist() for column in (counts, before_ns, after_ns))
    for i, j, launches, old_ns, new_ns in zip(
        our_group[examples].tolist(), their_group[examples].tolist(), *totals, strict=True
    ):
        old, new = before.groups[i], after.groups[j]
        if not (sizes := _common_sizes(old, new)):
            spare_ns -= old_ns
            if spare_ns < 0:
                return None
        elif _known_alike(old, new) or alike():
            pairs.append(Pair(old, new, sizes, launches, old_ns, new_ns, (routes.before[i], routes.after[j]), basis))

    residual_ns = their_ns - our_ns - ((after_ns - before_ns) / counts)[codes]
    return Pairing(
        basis="launch by launch",
        pairs=pairs,
        matched_share=min(sum(pair.before_ns for pair in pairs) / max(ours.gemm_ns.sum(), 1), 1),
        before_weights=np.ones(len(before.steps.kinds) + 1),
        after_weights=np.full(len(after.steps.kinds) + 1, float(scale)),
        after_gemm_ns=scale * theirs.gemm_ns.sum(),
        gemm_variance=float(residual_ns @ residual_ns) * stretch**2,
    )


def _common_sizes(old: Group, new: Group) -> Box | None:
    """What both show of the sizes, or None if they cannot be the same GEMM."""
    if old.site and new.site and len({old.site.place, new.site.place} - {Place.OTHER}) > 1:
        return None
    if old.shape.boxes == new.shape.boxes:
        return old.shape.hull
    if both := old.shape & new.shape:
        return both.hull
    ours, theirs = old.shape.hull, new.shape.hull
    same_m = ours.m.meet(theirs.m) or _padded(ours.m, theirs.m)
    if old.site and new.site:
        return ours if same_m and same_weight(ours, theirs) else None
    return ours if same_m and ours.n.meet(theirs.n) and ours.k.meet(theirs.k) else None


def _padded(ours: Bounds, theirs: Bounds) -> bool:
    """Whether one M is the other rounded up to a multiple of a power of two."""
    small, large = sorted((ours, theirs))
    unit = 1 << max(large.low - small.high, 0).bit_length()
    return unit <= MAX_PADDING and large.low % unit == 0


def _known_alike(old: Group, new: Group) -> bool:
    if old.site and new.site and old.step and new.step and old.step.tokens and old.step.tokens == new.step.tokens:
        return True
    return (old.shape.hull.m.bounded and new.shape.hull.m.bounded) or old.launch == new.launch
