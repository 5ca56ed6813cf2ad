"""Finds where a profiler may have dropped kernels, so that the kernels on either side are not taken for neighbours.

Launch calls and graph nodes are numbered in order. Ahead of a given kind of kernel the numbers usually advance by
the same distance, and by more than twice that if a launch like it is missing in between.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from auditor.columns import Column
from auditor.readers.trace import IN_GRAPH

SLACK_CALLS, SLACK_NODES = 16, 2  # allocations, copies and lazy loading add a few
MAX_HOLE_NS = 50_000  # the kernels of a graph follow each other within a few microseconds
SAMPLED_ROWS = 200_000  # enough for the usual distance of any kind that matters


class Numbering(NamedTuple):
    correlation: Column
    node: Column
    start_ns: Column
    duration_ns: Column


def find_breaks(numbering: Numbering, kind: Column, feeds: Column, starts_chain: Column, is_lossy: bool) -> Column:
    """For each kernel, whether something may be missing ahead of it. `feeds` marks quantisers.

    A trace that is known to have lost kernels gets no slack.
    """
    broken = starts_chain.copy()
    if len(kind) < 2:
        return broken
    correlation, node = numbering.correlation, numbering.node
    distance = np.diff(correlation)
    in_replay, in_graph, fed = distance == 0, node != 0, feeds[:-1]
    np.subtract(node[1:], node[:-1], out=distance, where=in_replay)
    np.abs(distance, out=distance)
    key = kind[1:] * 4 + (kind[1:] == kind[:-1]) * np.int32(2) + in_replay
    slack = np.tile((0, 0) if is_lossy else (SLACK_CALLS, SLACK_NODES), 2 * (int(kind.max()) + 1))
    limits = (2 * _usual(distance, key, len(slack), is_lossy) + slack).astype(np.int32)
    far = np.flatnonzero(distance > limits[key])
    if starts_chain[1:].any() and not is_lossy and len(far):
        # Launches on other streams use up numbers too, but none comes between a quantiser and its GEMM.
        ordered = np.sort(correlation, kind="stable")
        between = np.searchsorted(ordered, correlation[far + 1]) - np.searchsorted(ordered, correlation[far], "right")
        between[in_replay[far] | fed[far]] = 0
        calls_each = np.median(limits[0::2][key[far] // 2])
        far = far[distance[far] > limits[key[far]] + calls_each * between.clip(0)]
    broken[far + 1] = True
    # One replay does not continue another, and no graph begins or ends between a quantiser and its GEMM.
    broken[1:] |= ~in_replay & ((in_graph[:-1] & in_graph[1:]) | (fed & (in_graph[:-1] | in_graph[1:])))
    # Where the nodes have no numbers, a dropped kernel still leaves a hole in time.
    rows = np.flatnonzero(in_replay & (node[1:] == IN_GRAPH))
    broken[rows + 1] |= (
        numbering.start_ns[rows + 1] - numbering.start_ns[rows] - numbering.duration_ns[rows] > MAX_HOLE_NS
    )
    return broken


def _usual(distance: Column, key: Column, keys: int, is_lossy: bool) -> Column:
    """Each key's upper quartile of distance. Losses lengthen distances, so in a lossy trace the lower one serves."""
    rows = slice(None) if len(key) <= SAMPLED_ROWS else np.random.default_rng(0).integers(len(key), size=SAMPLED_ROWS)
    sampled = pd.Series(distance[rows].clip(max=1 << 24))
    usual = sampled.groupby(key[rows]).quantile(0.25 if is_lossy else 0.75, interpolation="lower")
    return usual.reindex(range(keys), fill_value=sampled.median()).to_numpy()
