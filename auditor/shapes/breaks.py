"""Finds where a profiler may have dropped kernels, so that strangers are not taken for neighbours.

Launch calls and graph nodes are numbered in order. Ahead of a given kernel the numbers usually advance by the same
distance, and by more than twice that if a launch like it is missing in between.
"""

import numpy as np
import pandas as pd

from auditor.columns import Column, distinct

SLACK_CALLS, SLACK_NODES = 16, 2  # allocations and lazy loading add a few
MAX_DISTANCE = 1 << 16


def stretches(lane: Column, name: Column, correlation: Column, node: Column, feeds: Column, is_lossy: bool) -> Column:
    """Number the unbroken runs of kernels. `feeds` marks quantisers. A trace that seems lossy gets no slack."""
    if len(lane) < 2:
        return lane
    distance = np.diff(correlation)
    in_replay, in_graph, fed = distance == 0, node != 0, feeds[:-1]
    np.subtract(node[1:], node[:-1], out=distance, where=in_replay)
    distance = np.abs(distance, out=distance).clip(max=MAX_DISTANCE, out=distance).astype(np.int32)
    codes, rows = distinct(name[1:], in_replay, fed, distance)
    counts, kind = np.bincount(codes), (name[rows + 1], in_replay[rows])
    usual = np.minimum(_medians(distance[rows], counts, *kind), _medians(distance[rows], counts, *kind, fed[rows]))
    limit = 2 * usual + (0 if is_lossy else np.where(in_replay[rows], SLACK_NODES, SLACK_CALLS))
    broken = (distance[rows] > limit)[codes]
    if lane[0] != lane[-1] and not is_lossy and not in_replay.all():
        # Launches on other streams use up numbers too, but none comes between a quantiser and its GEMM.
        at, ordered = np.flatnonzero(broken & ~in_replay & ~fed), np.sort(correlation)
        between = np.searchsorted(ordered, correlation[at + 1]) - np.searchsorted(ordered, correlation[at], "right")
        broken[at] = distance[at] > limit[codes[at]] + 2 * np.median(distance[~in_replay]) * between
    broken |= lane[1:] != lane[:-1]
    # Two replays are strangers, and no graph begins or ends between a quantiser and its GEMM.
    broken |= ~in_replay & ((in_graph[:-1] & in_graph[1:]) | (fed & (in_graph[:-1] | in_graph[1:])))
    return np.cumsum(np.concatenate([[False], broken]), dtype=np.int32)


def _medians(values: Column, counts: Column, *keys: Column) -> Column:
    """For each value, which occurs so many times, the median of all that have the same keys."""
    rows = pd.DataFrame({"value": values, "count": counts, "key": distinct(*keys)[0]}).sort_values("value")
    by_key = rows.groupby("key")["count"]
    upper_half = rows["value"].where(2 * by_key.cumsum() >= by_key.transform("sum"))
    return upper_half.groupby(rows["key"]).transform("min").sort_index().to_numpy()
