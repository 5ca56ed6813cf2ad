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
    in_replay, in_graph = distance == 0, node != 0
    np.subtract(node[1:], node[:-1], out=distance, where=in_replay)
    distance = np.abs(distance, out=distance).clip(max=MAX_DISTANCE, out=distance).astype(np.int32)
    codes, rows = distinct(name[1:], in_replay, distance)
    steps = pd.DataFrame({"distance": distance[rows], "count": np.bincount(codes)})
    steps = steps.assign(kind=distinct(name[rows + 1], in_replay[rows])[0]).sort_values("distance")
    counts = steps.groupby("kind")["count"]
    upper_half = steps["distance"].where(2 * counts.cumsum() >= counts.transform("sum"))
    median = upper_half.groupby(steps["kind"]).transform("min").sort_index().to_numpy()
    slack = 0 if is_lossy else np.where(in_replay[rows], SLACK_NODES, SLACK_CALLS)
    broken = (distance[rows] > 2 * median + slack)[codes] | (lane[1:] != lane[:-1])
    # Two replays are strangers, and no graph begins or ends between a quantiser and its GEMM.
    broken |= ~in_replay & ((in_graph[:-1] & in_graph[1:]) | (feeds[:-1] & (in_graph[:-1] | in_graph[1:])))
    return np.cumsum(np.concatenate([[False], broken]), dtype=np.int32)
