"""Folds hundreds of shapes into a few rows: one for each weight, path and run of nearby M."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from auditor.bounds import Box, Shape, hull
from auditor.report.words import sizes
from auditor.shapes.groups import Group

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
        for m, item in sorted(members, key=lambda member: member[0]):
            if m > MAX_JUMP * previous:
                rows.append([])
            rows[-1].append(item)
            previous = m
    return rows


def size_cells(shapes: Sequence[Shape]) -> list[str]:
    """M, N and K, each as the range that holds it for all of the shapes."""
    boxes: list[Box] = [shape.hull for shape in shapes]
    return [sizes(hull(axis)) for axis in zip(*boxes, strict=True)]
