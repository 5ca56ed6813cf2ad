"""Folds hundreds of shapes into a few rows: one for each weight, path and run of nearby M."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from auditor.model.bounds import Shape, hull
from auditor.model.group import Group
from auditor.report.words import sizes

T = TypeVar("T")
MAX_JUMP = 8  # a range of M ends where the next is more than this many times larger


def fold(items: Iterable[T], group: Callable[[T], Group], key: Callable[[T], Hashable]) -> list[list[T]]:
    alike = defaultdict(list)
    for item in items:
        own = group(item)
        m, n, k = own.shape.hull
        alike[key(item), own.weight or (n.value, k.value), m.bounded].append((m.high, item))
    rows: list[list[T]] = []
    for members in alike.values():
        previous = 0
        for size, item in sorted(members, key=lambda member: member[0]):
            if size > MAX_JUMP * previous:
                rows.append([])
            rows[-1].append(item)
            previous = size
    return rows


def size_cells(shapes: Sequence[Shape], place: str = "") -> list[str]:
    """M, N and K, each as the range that holds it for all of the shapes. The place in the layer stands for N."""
    m, n, k = (hull(axis) for axis in zip(*(shape.hull for shape in shapes), strict=True))
    return [sizes(m), place if place and k.bounded and not n.bounded else sizes(n), sizes(k)]
