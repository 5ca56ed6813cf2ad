"""Finds where a profiler may have dropped kernels, so that the kernels on either side are not taken for neighbours.

Launch calls and graph nodes are numbered in order. A node that ran in another replay shows a loss for certain.
Ahead of a given kind of kernel the calls usually advance by the same distance, and by more than twice that if a
launch like it is missing in between.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from auditor.columns import Column
from auditor.readers.trace import IN_GRAPH

SLACK_CALLS, SLACK_NODES = 16, 2  # allocations, copies and lazy loading add a few
MAX_TIMES_USUAL = 6  # attention, the costliest kernel to launch, takes 3 to 4 times the calls of others
MAX_HOLE_NS = 50_000  # the kernels of a graph follow each other within a few microseconds
SAMPLED_ROWS = 200_000  # enough for the usual distance of any kind that matters
GRAPH_ID_SHIFT = 32  # CUPTI puts a graph's number above its node's
# With this share of a graph's kernels lost, or of quantisers without their GEMM, even the usual distances hide
# losses. A whole trace can have such quantisers: up to a third, in latent attention.
HEAVY_NODE_LOSS, HEAVY_ORPHAN_SHARE = 0.1, 0.4


class Numbering(NamedTuple):
    correlation: Column
    node: Column
    start_ns: Column
    duration_ns: Column


class Breaks(NamedTuple):
    broken: Column  # for each kernel, whether something may be missing ahead of it
    is_lossy: bool


def find_breaks(
    numbering: Numbering, kind: Column, feeds: Column, starts_chain: Column, orphan_share: float, has_gaps: bool
) -> Breaks:
    """`feeds` marks quantisers, of which `orphan_share` have no GEMM after them. `has_gaps` is the reader's finding."""
    broken = starts_chain.copy()
    if len(kind) < 2:
        return Breaks(broken, has_gaps)
    correlation, node = numbering.correlation, numbering.node
    distance = np.diff(correlation)
    in_replay, in_graph, fed = distance == 0, node != 0, feeds[:-1]
    np.subtract(node[1:], node[:-1], out=distance, where=in_replay)
    np.abs(distance, out=distance)
    skipping = _skipping_nodes(node, np.flatnonzero((distance != 1) | ~in_replay), in_replay, starts_chain)
    if len(skipping) > HEAVY_NODE_LOSS * np.count_nonzero(in_graph) or orphan_share > HEAVY_ORPHAN_SHARE:
        return Breaks(np.ones(len(kind), bool), True)
    is_lossy = has_gaps or orphan_share > 0 or len(skipping) > 0
    broken[skipping + 1] = True

    key = kind[1:] * 4 + (kind[1:] == kind[:-1]) * np.int32(2) + in_replay
    limits = _limits(distance, key, 4 * (int(kind.max()) + 1), is_lossy)
    far = np.flatnonzero(distance > limits[key])
    if starts_chain[1:].any() and not is_lossy and len(far):
        # Launches on other streams use up numbers too, but none comes between a quantiser and its GEMM.
        ordered = np.sort(correlation, kind="stable")
        between = np.searchsorted(ordered, correlation[far + 1]) - np.searchsorted(ordered, correlation[far], "right")
        between[in_replay[far] | fed[far]] = 0
        far = far[distance[far] > limits[key[far]] * (1 + between.clip(0))]
    broken[far + 1] = True
    # One replay does not continue another, and no graph begins or ends between a quantiser and its GEMM.
    broken[1:] |= ~in_replay & ((in_graph[:-1] & in_graph[1:]) | (fed & (in_graph[:-1] | in_graph[1:])))
    # Where the nodes have no numbers, a dropped kernel still leaves a hole in time.
    rows = np.flatnonzero(in_replay & (node[1:] == IN_GRAPH))
    hole_ns = numbering.start_ns[rows + 1] - numbering.start_ns[rows] - numbering.duration_ns[rows]
    broken[rows + 1] |= hole_ns > MAX_HOLE_NS
    return Breaks(broken, is_lossy)


def _skipping_nodes(node: Column, rows: Column, in_replay: Column, starts_chain: Column) -> Column:
    """Those of these rows after which a node is missing that another replay of the same graph shows."""
    rows = rows[~starts_chain[rows + 1] & ((node[rows] > 0) | (node[rows + 1] > 0))]
    if not len(rows):
        return rows
    known = np.sort(np.append(pd.unique(node), [IN_GRAPH, np.iinfo(np.int64).max]))
    ours, theirs = node[rows], node[rows + 1]
    following, preceding = known[np.searchsorted(known, ours, "right")], known[np.searchsorted(known, theirs) - 1]

    def same_graph(a: Column, b: Column) -> Column:
        return (a >> GRAPH_ID_SHIFT == b >> GRAPH_ID_SHIFT) & (a >> GRAPH_ID_SHIFT > 0)

    at_an_end = same_graph(ours, following) | same_graph(theirs, preceding)
    return rows[np.where(in_replay[rows], (ours > 0) & (following < theirs), at_an_end)]


def _limits(distance: Column, key: Column, keys: int, is_lossy: bool) -> Column:
    """For each key, the longest distance that needs no loss to explain it. Odd keys count nodes, even ones calls."""
    rows = slice(None) if len(key) <= SAMPLED_ROWS else np.random.default_rng(0).integers(len(key), size=SAMPLED_ROWS)
    sampled, sampled_key = pd.Series(distance[rows].clip(max=1 << 24)), key[rows]
    # Losses only lengthen distances, so in a lossy trace a lower quantile stands for the usual one.
    quantile = 0.4 if is_lossy else 0.75
    usual = sampled.groupby(sampled_key).quantile(quantile, interpolation="lower").reindex(range(keys)).to_numpy()
    overall = sampled.groupby(sampled_key % 2).quantile(quantile, interpolation="lower").reindex(range(2), fill_value=1)
    typical, slack = np.tile(overall.to_numpy(), keys // 2), np.tile((SLACK_CALLS, SLACK_NODES), keys // 2)
    limits = np.minimum(2 * np.where(np.isnan(usual), typical, usual), MAX_TIMES_USUAL * typical)
    return (limits if is_lossy else limits + slack).astype(np.int32)
