"""What groups show only beside each other: a cliff between near-identical shapes, or one shape on two paths."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from auditor.model.group import Group, Rank
from auditor.model.path import Path
from auditor.policy.estimates import nominal_m
from auditor.policy.findings import Flagged
from auditor.suspects.signs import Sign

NEAR = np.log(1.1)
CLIFF, DISAGREEMENT = 1.5, 1.2
MAX_COMPARED = 2000  # groups, by time


def _point(group: Group) -> tuple[tuple, tuple[float, float, float]] | None:
    """Groups are comparable within one class, at a point (M, N, K). Without N, the class is the place in the layer."""
    m, (_, n, k) = nominal_m(group), group.shape.hull
    narrow = n.high - n.low <= n.low // 8
    if not m or not group.mean_ns or group.path.grouped or k.high - k.low > k.low // 4 or not (narrow or group.weight):
        return None
    by_place = not (n.value and k.value) and group.weight
    dequantised = "conversions" in group.shape.sources or group.path.scaling == "ggml"
    kind = (group.rank.gpu, "ggml" if dequantised else group.path.dtype, group.batch or 1, by_place)
    return kind, (m, 1 if by_place else n.high, k.high)


def cliffs(groups: Sequence[Group]) -> Iterator[tuple[Sign, Flagged]]:
    classes = defaultdict(list)
    for group in groups:
        if placed := _point(group):
            classes[placed[0]].append((group, placed[1]))
    for members in classes.values():
        members = sorted(members, key=lambda member: -member[0].time_ns)[:MAX_COMPARED]
        sizes = np.array([point for _, point in members], float)
        cost = np.array([group.mean_ns for group, _ in members]) / sizes.prod(axis=1)
        for index, (group, point) in enumerate(members):
            apart = np.abs(np.log(sizes / point)).max(axis=1)
            faster = np.flatnonzero((apart <= NEAR) & (cost * np.where(apart > 0, CLIFF, DISAGREEMENT) < cost[index]))
            rivals = [other for other in faster if _is_rival(group, members[other][0])]
            if rivals:
                best = min(rivals, key=lambda other: apart[other])
                recoverable_ns = round(group.mean_ns * (1 - cost[best] / cost[index]) * group.launches)
                yield (
                    _contrast(group, members[best][0], not apart[best]),
                    Flagged(group, members[best][0].path, recoverable_ns),
                )


def _is_rival(slow: Group, fast: Group) -> bool:
    layouts = {slow.path.layout, fast.path.layout} - {None}
    both_quantised = slow.path.scaling == fast.path.scaling == "ggml"
    return slow.path != fast.path and len(layouts) < 2 and (not both_quantised or slow.path.dtype == fast.path.dtype)


def _contrast(slow: Group, fast: Group, identical: bool) -> Sign:
    if identical:
        reason = (
            f"The same shapes also took {fast.path.label}, elsewhere in the run or on another rank, and ran faster."
        )
        return Sign("one-shape-two-paths", reason, "true", f"path != {slow.path.label!r}")
    reason = f"Near-identical shapes took {fast.path.label}, at two thirds of the time per FLOP or less."
    return Sign("cliff", reason, "true", f"path != {slow.path.label!r}")


def odd_ranks(groups: Sequence[Group]) -> Iterator[tuple[Sign, Flagged]]:
    """Ranks that launch equally many GEMMs should take the same paths. This needs no shapes."""
    by_rank: dict[Rank, list[Group]] = defaultdict(list)
    for group in groups:
        by_rank[group.rank].append(group)
    cohorts = defaultdict(list)
    for rank, own in by_rank.items():
        cohorts[rank.gpu, sum(group.launches for group in own)].append(own)
    for cohort in cohorts.values():
        counts = [sum((Counter({group.path: group.launches}) for group in own), Counter()) for own in cohort]
        common = {path for path in counts[0] if all(count[path] == counts[0][path] for count in counts)}
        disputed = [[group for group in own if group.path not in common] for own in cohort]
        times_ns = [sum(group.total_ns for group in own) for own in disputed]
        best = disputed[times_ns.index(min(times_ns))]
        for own, time_ns in zip(disputed, times_ns, strict=True):
            for group in own if time_ns > DISAGREEMENT * min(times_ns) else ():
                rivals = [other for other in best if other.path.dtype == group.path.dtype and other.shape & group.shape]
                if rivals and all(other.path != group.path for other in best):
                    reason = "Other ranks ran as many GEMMs on other paths, in less time."
                    saved_ns = round(group.total_ns * (1 - min(times_ns) / time_ns))
                    sign = Sign("ranks-disagree", reason, "true", f"path != {group.path.label!r}")
                    yield sign, Flagged(group, max(rivals, key=lambda other: other.time_ns).path, saved_ns)


def disagreements(groups: Sequence[Group]) -> dict[Rank, tuple[set[Path], set[Path]]]:
    """For each rank that differs from most, overall or on one shape: the paths that it took, and those it did not."""
    taken: dict[tuple, dict[Rank, set[Path]]] = defaultdict(lambda: defaultdict(set))
    for group in groups:
        m = group.shape.hull.m.value
        for shape in {(), (group.weight, m) if group.weight and m else ()}:
            taken[shape][group.rank].add(group.path)
    odd: dict[Rank, tuple[set[Path], set[Path]]] = {}
    for paths in (paths for paths in taken.values() if len(paths) > 1):
        takers = Counter(path for own in paths.values() for path in own)
        usual = {path for path, ranks in takers.items() if 2 * ranks > len(paths)}
        for rank, own in paths.items():
            if own != usual:
                extra, lacking = odd.get(rank, (set(), set()))
                odd[rank] = extra | (own - usual), lacking | (usual - own)
    return odd
