"""One rank's kernels in the order that the program launched them."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from auditor.columns import Column, distinct, intern
from auditor.model.kernel import NORMS, Kernel, Role
from auditor.readers.trace import Trace
from auditor.shapes.breaks import Numbering, find_breaks
from auditor.shapes.company import compile_time_trials, lone_reductions, routed_gemms

NODE_BITS = 24  # a graph numbers its nodes in the low bits of their ids
MAX_CALLS_IN_SPLIT = 8  # between two launches of one call; an operator of its own takes dozens


class Sequence:
    """A *chain* is the kernels of one stream, with the branches that fork from it put back in their place.

    The columns have one row a kernel, chain after chain. `rank_rows` turns such positions into the rank's rows.
    """

    def __init__(self, trace: Trace, rows: slice, kernels: dict[int, Kernel]) -> None:
        self.signatures, self.kernels = list(trace.signatures), dict(kernels)
        self._trace, self._rows = trace, rows
        self._order: Column | None = None
        chain = self._chains(self.column("lane"))
        self.signature, node = self.column("signature"), self.column("node")
        self.kernels |= lone_reductions(self.signatures, self.signature, self.kernels)
        self.kernels |= compile_time_trials(self.signatures, self.kernels)
        routed, codes = routed_gemms(self.signatures, self.signature, self.kernels)
        if len(routed):
            self.signature = self.signature.copy()
            self.signature[routed] = codes
        self.in_graph = node != 0
        self.starts_chain = np.ones(len(chain), bool)
        self.starts_chain[1:] = chain[1:] != chain[:-1]

        numbering = Numbering(self.column("correlation"), node, self.column("start_ns"), self.column("duration_ns"))
        feeds = self.flags(lambda kernel: bool(kernel.feeds))[self.signature]
        self.broken, self.is_lossy = find_breaks(
            numbering,
            self._kinds[self.signature],
            feeds,
            self.starts_chain,
            self._orphan_share(feeds),
            bool(trace.gaps),
        )

        launches = np.flatnonzero(self.flags(lambda kernel: kernel.role == Role.GEMM)[self.signature]).astype(np.int32)
        continues = self._continues(launches, numbering)
        self.gemms = launches[~continues]  # the first launch of each call
        self.gemm_ends = launches[~np.append(continues[1:], False)] if len(launches) else launches
        self.continuations = launches[continues]
        self.continued = np.cumsum(~continues)[continues] - 1  # for each continuation, its place in `gemms`

    def column(self, name: str) -> Column:
        values = self._trace.column(name)[self._rows]
        return values if self._order is None else values[self._order]

    def rank_rows(self, positions: Column) -> Column:
        return positions if self._order is None else self._order[positions]

    def in_rank_order(self, values: Column) -> Column:
        if self._order is None:
            return values
        restored = np.empty_like(values)
        restored[self._order] = values
        return restored

    def flags(self, test: Callable[[Kernel], bool]) -> Column:
        """One for each signature of the trace."""
        flags = np.zeros(len(self.signatures), bool)
        flags[[code for code, kernel in self.kernels.items() if test(kernel)]] = True
        return flags

    @cached_property
    def _kinds(self) -> Column:
        """Kernels of one kind take about as many API calls to launch: a GEMM library's, or those of one name."""
        kinds = np.zeros(len(self.signatures), np.int32)
        names = (k.path.family if k.path else self.signatures[code].name for code, k in self.kernels.items())
        kinds[list(self.kernels)] = intern(names)[0]
        return kinds

    def _orphan_share(self, feeds: Column) -> float:
        """Of the quantisers, those that another quantiser or a landmark of the layer follows, and no GEMM."""
        landmarks = (*NORMS, Role.ACTIVATION, Role.ROTARY, Role.SAMPLE)
        following = self.signature[1:][feeds[:-1] & ~self.starts_chain[1:]]
        orphans = self.flags(lambda kernel: kernel.role in landmarks or bool(kernel.feeds))[following]
        return float(orphans.mean()) if len(orphans) else 0

    def _chains(self, lane: Column) -> Column:
        """The driver spreads a forked graph over streams as it likes, and engines run shared experts on a second."""
        if not len(lane) or lane[0] == lane[-1]:
            return lane
        correlation, node, signature = (self.column(name) for name in ("correlation", "node", "signature"))
        main = np.bincount(lane[node == 0], minlength=lane[0] + 1).argmax()
        joins = np.isin(lane, self._mlp_lanes(lane, signature, main)) & (node == 0) & (correlation > 0)
        numbered = node > 0
        replay = correlation[numbered]
        replays, lanes = np.unique(replay[distinct(replay, lane[numbered])[1]], return_counts=True)
        joins[numbered] |= np.isin(replay, replays[lanes > 1])
        if not joins.any():
            return lane
        joins |= lane == main
        joined = np.flatnonzero(joins)
        launch_order = correlation[joined] << NODE_BITS | node[joined].clip(0) & ((1 << NODE_BITS) - 1)
        self._order = np.concatenate([joined[np.argsort(launch_order, kind="stable")], np.flatnonzero(~joins)])
        return np.where(joins, -1, lane)[self._order]

    def _mlp_lanes(self, lane: Column, signature: Column, main: np.integer) -> list[int]:
        """The streams that run an MLP and no attention, beside a main stream that runs experts."""

        def lanes_with(test: Callable[[Kernel], bool]) -> set[int]:
            return set(np.flatnonzero(np.bincount(lane[self.flags(test)[signature]])).tolist())

        if main not in lanes_with(lambda kernel: bool(kernel.gemm and kernel.gemm.grouped)):
            return []
        activating = lanes_with(lambda kernel: kernel.role == Role.ACTIVATION)
        return list(activating - lanes_with(lambda kernel: kernel.role == Role.ATTENTION))

    def _continues(self, launches: Column, numbering: Numbering) -> Column:
        """Which GEMM launches go on with the call of the launch before them."""
        continues = np.zeros(len(launches), bool)
        splits = self.flags(lambda kernel: kernel.splits_call)[self.signature[launches[:-1]]]
        at = np.flatnonzero(splits & (np.diff(launches) == 1)) + 1
        rows, kinds = launches[at], self._kinds
        calls = numbering.correlation[rows] - numbering.correlation[rows - 1]
        nodes = np.abs(numbering.node[rows] - numbering.node[rows - 1])
        close = np.where(self.in_graph[rows], (calls == 0) & (nodes <= 1), (calls <= MAX_CALLS_IN_SPLIT) & (nodes == 0))
        continues[at] = close & ~self.broken[rows] & (kinds[self.signature[rows]] == kinds[self.signature[rows - 1]])
        return continues
