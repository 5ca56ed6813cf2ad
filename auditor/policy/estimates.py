"""What a launch would have cost on another path, judging by launches in a trace that took that path."""

import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from auditor.model.group import Group

MAX_REACH = 8  # how many times larger or smaller than any comparable launch a launch may be
FLOPS_PER_BYTE = 300  # where current GPUs turn from memory-bound to compute-bound, for 16-bit operands


def nominal_m(group: Group) -> float | None:
    """M, or the middle of bounds that are tight enough to time by."""
    m = group.shape.hull.m
    return (m.low + m.high) / 2 if m.high - m.low <= max(m.low // 8, 15) else None


class Curve:
    """Time against M for one weight."""

    def __init__(self, groups: Iterable[Group]) -> None:
        totals: dict[float, list[float]] = defaultdict(lambda: [0, 0])
        for group in groups:
            if (m := nominal_m(group)) and group.mean_ns:
                totals[m][0] += group.total_ns
                totals[m][1] += group.launches
        self.sizes = np.array(sorted(totals))
        self._times_ns = np.array([totals[m][0] / totals[m][1] for m in self.sizes])

    def at(self, m: float, reach: float = MAX_REACH) -> float | None:
        """Beyond the ends it errs high: flat below the smallest M, in proportion above the largest."""
        if not len(self.sizes) or np.abs(np.log(self.sizes / m)).min() > math.log(reach):
            return None
        return float(np.interp(m, self.sizes, self._times_ns)) * max(m / self.sizes[-1], 1)


class Comparables:
    def __init__(self, groups: Iterable[Group]) -> None:
        weights, self._sized = defaultdict(list), defaultdict(list)
        for group in groups:
            if group.weight:
                weights[group.rank.gpu, group.weight].append(group)
            if group.shape.exact and group.mean_ns and not group.path.grouped:
                self._sized[group.rank.gpu, group.path.dtype].append((*_effort(group), group.mean_ns))
        self._curves = {key: Curve(members) for key, members in weights.items()}
        self._efforts = {key: np.array(rows) for key, rows in self._sized.items()}

    def recoverable_ns(self, group: Group) -> int | None:
        estimate_ns = self._same_weight(group) or self._similar_size(group)
        return None if estimate_ns is None else max(round((group.mean_ns - estimate_ns) * group.launches), 0)

    def _same_weight(self, group: Group) -> float | None:
        curve, m = self._curves.get((group.rank.gpu, group.weight)), nominal_m(group)
        return curve.at(m) if curve and m else None

    def _similar_size(self, group: Group) -> float | None:
        """Scale the launch that is nearest in size and in arithmetic per byte."""
        others = self._efforts.get((group.rank.gpu, group.path.dtype))
        if others is None or not group.shape.exact:
            return None
        effort = _effort(group)
        apart = np.abs(np.log(others[:, :2] / effort))
        nearest = int((apart[:, 0] + 2 * apart[:, 1]).argmin())
        if apart[nearest, 0] > math.log(MAX_REACH) or apart[nearest, 1] > math.log(2):
            return None
        return float(others[nearest, 2] * max(effort[0] / others[nearest, 0], 0.5))


def _effort(group: Group) -> tuple[float, float]:
    """A launch's size as operations plus their equal in traffic, and how many times its traffic alone that is."""
    flops, moved_bytes = group.work(*(bounds.low for bounds in group.shape.hull))
    return flops + FLOPS_PER_BYTE * moved_bytes, 1 + flops / (FLOPS_PER_BYTE * moved_bytes)
