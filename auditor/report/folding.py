"""Folds hundreds of shapes into a few rows: one for each weight, path and run of nearby M."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from auditor.model.bounds import Shape, hull
from auditor.model.group import Group
from auditor.report.words import sizes

MAX_JUMP = 8  # a range of M ends where the next is more than this many times larger, as from decode to prefill


def fold(groups: Iterable[Group], key: Callable[[Group], Hashable]) -> list[list[Group]]:
    """Groups with different keys never share a row."""
    alike = defaultdict(list)
    for group in groups:
        m, n, k = group.shape.hull
        alike[key(group), group.weight or (n.value, k.value), m.bounded].append(group)
    rows: list[list[Group]] = []
    for members in alike.values():
        previous = 0
        for group in sorted(members, key=lambda member: member.shape.hull.m.high):
            size = group.shape.hull.m.high
            if size > MAX_JUMP * previous:
                rows.append([])
            rows[-1].append(group)
            previous = size
    return rows


def size_cells(shapes: Sequence[Shape]) -> list[str]:
    """M, N and K, each as the range that holds it for all of the shapes."""
    return [sizes(hull(axis)) for axis in zip(*(shape.hull for shape in shapes), strict=True)]
