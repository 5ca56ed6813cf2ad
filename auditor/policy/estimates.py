"""What a launch would have cost on another path, judging by launches in a trace that took that path."""

import math
from functools import cached_property

import numpy as np

from auditor.model.group import Group
from auditor.policy.peers import Peers, factorise

# An estimate reaches no further than this from a launch that it is scaled from. Both are judgements, not measurements.
MAX_REACH = 8  # times as large or as small
MAX_INTENSITY_RATIO = 2  # times as much arithmetic for each byte
MIN_SCALE = 0.5  # a small launch is mostly fixed costs, so its time shrinks less than its size does
FLOPS_PER_BYTE = 300  # where current GPUs turn from memory-bound to compute-bound, for 16-bit operands
CELL = 0.1  # launches within about 10% in size and in intensity share their nearest neighbour
_M_SPAN = 2.0**32  # above any M, so that weight * _M_SPAN + M sorts by weight and then by M


def nominal_m(group: Group) -> float | None:
    """M, or the middle of bounds that are tight enough to time by: within an eighth, or one 16-row tile."""
    m = group.shape.hull.m
    return (m.low + m.high) / 2 if m.high - m.low <= max(m.low // 8, 15) else None


class Estimator:
    """Arguments are indices into the groups. Results are NaN where no launch is comparable."""

    def __init__(self, peers: Peers) -> None:
        self._peers = peers

    def recoverable_ns(self, flagged: np.ndarray, good: np.ndarray) -> np.ndarray:
        """For each flagged group, what its launches would save at the pace of the good ones."""
        peers = self._peers
        good = good[peers.total_ns[good] > 0]
        if not len(good):
            return np.full(len(flagged), np.nan)
        launch_ns = self._same_weight(flagged, good)
        if len(rest := np.flatnonzero(np.isnan(launch_ns))):
            launch_ns[rest] = self._similar_size(flagged[rest], good)
        return np.maximum(np.round(peers.total_ns[flagged] - launch_ns * peers.launches[flagged]), 0)

    @cached_property
    def _points(self) -> np.ndarray:
        """Each group's weight and M as one number; NaN where either is unknown."""
        m = np.array([nominal_m(group) for group in self._peers.groups], float)
        weights = self._peers.weight_codes
        return np.where((weights >= 0) & (m < _M_SPAN), weights * _M_SPAN + m, np.nan)

    def _same_weight(self, flagged: np.ndarray, good: np.ndarray) -> np.ndarray:
        """Interpolates in M. Beyond the ends it errs high: flat below the least M, in proportion above the greatest."""
        good = good[~np.isnan(self._points[good])]
        if not len(good):
            return np.full(len(flagged), np.nan)
        points, inverse = np.unique(self._points[good], return_inverse=True)
        times_ns = np.bincount(inverse, self._peers.total_ns[good]) / np.bincount(inverse, self._peers.launches[good])
        wanted = self._points[flagged]
        weight = np.floor(wanted / _M_SPAN)
        m = wanted - weight * _M_SPAN

        def neighbour(index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Its M and its time, where there is one with the same weight."""
            clipped = index.clip(0, len(points) - 1)
            exists = (index == clipped) & (np.floor(points[clipped] / _M_SPAN) == weight)
            return np.where(exists, points[clipped] - weight * _M_SPAN, np.nan), times_ns[clipped]

        above = np.searchsorted(points, wanted)
        (m_below, below_ns), (m_above, above_ns) = neighbour(above - 1), neighbour(above)
        between_ns = below_ns + (above_ns - below_ns) * (m - m_below) / (m_above - m_below)
        launch_ns = np.select([np.isnan(m_below), np.isnan(m_above)], [above_ns, below_ns * m / m_below], between_ns)
        return np.where((m <= m_below * MAX_REACH) | (m * MAX_REACH >= m_above), launch_ns, np.nan)

    @cached_property
    def _efforts(self) -> np.ndarray:
        return np.log(np.array([_effort(group) for group in self._peers.groups]))

    @cached_property
    def _types(self) -> np.ndarray:
        kinds = self._peers.by_scope
        return factorise((group.rank.gpu, group.gemm.dtype) for group in kinds.examples)[kinds.codes]

    @cached_property
    def _cells(self) -> np.ndarray:
        """Equal for groups of one type that are close in effort, and -1 where the effort is unknown."""
        cells = factorise(zip(self._types.tolist(), *np.nan_to_num(self._efforts // CELL).T.tolist(), strict=True))
        return np.where(np.isnan(self._efforts[:, 0]), -1, cells)

    def _similar_size(self, flagged: np.ndarray, good: np.ndarray) -> np.ndarray:
        """Scales the launch of the same type that is nearest in size and in arithmetic for each byte."""
        cells, efforts, types = self._cells, self._efforts, self._types
        good = good[cells[good] >= 0]
        if not len(good):
            return np.full(len(flagged), np.nan)
        good = good[np.unique(cells[good], return_index=True)[1]]
        _, first, inverse = np.unique(cells[flagged], return_index=True, return_inverse=True)
        size, intensity = (np.abs(efforts[flagged[first], axis, None] - efforts[good, axis]) for axis in (0, 1))
        near = (size <= math.log(MAX_REACH)) & (intensity <= math.log(MAX_INTENSITY_RATIO))
        near &= types[flagged[first], None] == types[good]
        nearest = good[np.where(near, size + 2 * intensity, np.inf).argmin(axis=1)][inverse]
        scale = np.maximum(np.exp(efforts[flagged, 0] - efforts[nearest, 0]), MIN_SCALE)
        launch_ns = scale * self._peers.total_ns[nearest] / self._peers.launches[nearest]
        return np.where(near.any(axis=1)[inverse], launch_ns, np.nan)


def _effort(group: Group) -> tuple[float, float]:
    """A launch's size as operations plus their equal in traffic, and how many times its traffic alone that is."""
    gemm, sizes = group.gemm, group.shape.exact
    moved_bytes = gemm.moved_bytes(*sizes) if sizes and not gemm.grouped else None
    if not sizes or not moved_bytes:
        return math.nan, math.nan
    traffic = FLOPS_PER_BYTE * moved_bytes
    return gemm.flops(*sizes) + traffic, 1 + gemm.flops(*sizes) / traffic
