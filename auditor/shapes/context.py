"""Each GEMM's surroundings on its stream, reduced to the few distinct contexts that a trace repeats."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from auditor.columns import Column, distinct, take
from auditor.model.kernel import Kernel, Role
from auditor.model.signature import Signature
from auditor.readers.trace import Trace
from auditor.shapes.breaks import stretches
from auditor.shapes.calls import Call

NORMS = (Role.NORM, Role.PLAIN_NORM)
LANDMARKS = (*NORMS, Role.ACTIVATION, Role.ATTENTION, Role.RECURRENT, Role.ROUTER)
MAX_GAP = 3
_LEADING, _MAX_LEADING = (Role.FILL, Role.CONCAT, Role.PREPARE, Role.CONVERT), 6
_TRAILING, _MAX_TRAILING = (Role.FINISH, Role.CONVERT), 3


class Neighbour(NamedTuple):
    kernel: Kernel
    name: str
    gap: int  # GEMMs in between, up to MAX_GAP


class Context(NamedTuple):
    launch: Signature
    kernel: Kernel
    leading: tuple[Kernel, ...]  # its helpers, nearest first
    trailing: tuple[Kernel, ...]
    quantiser: Kernel | None  # what wrote its input
    rows_before: Neighbour | None  # the nearest kernels whose grids count tokens
    rows_after: Neighbour | None
    consumed: bool  # `rows_after` is the very next kernel to read activations
    before: Neighbour | None  # the nearest kernels that mark a place in the model
    after: Neighbour | None
    forked: bool  # in a graph with parallel branches, which the driver spreads over streams as it likes
    call: Call | None
    step_tokens: int

    @property
    def padded(self) -> bool:
        return any(helper.role in (Role.FILL, Role.CONCAT) for helper in self.leading)

    @property
    def place(self) -> str:
        """Which projection of a transformer layer this is, where the kernels on both sides agree."""
        before = self.before.kernel.role if self.before and not self.before.gap else None
        after = self.after.kernel.role if self.after and not self.after.gap else None
        if after == Role.ACTIVATION and (before in NORMS or self.forked):
            return "mlp-in"
        if before == Role.ACTIVATION:
            return "mlp-out"
        if before in NORMS and after in (Role.ATTENTION, Role.PLAIN_NORM):
            return "attention-in"
        if before in NORMS and self.after and self.after.kernel.role == Role.RECURRENT and self.after.gap <= 1:
            return "recurrent-in"
        if after in NORMS and before in (Role.ATTENTION, Role.RECURRENT):
            return "attention-out" if before == Role.ATTENTION else "recurrent-out"
        return ""


class Streams:
    """The kernels of one rank, which are a contiguous run of the trace's rows."""

    def __init__(self, trace: Trace, rows: slice, kernels: dict[int, Kernel]) -> None:
        self._trace, self._rows, self._kernels = trace, rows, kernels
        self._signature, self._lane = trace.column("signature")[rows], trace.column("lane")[rows]
        self.gemms = np.flatnonzero(self._is([Role.GEMM])[self._signature]).astype(np.int32)
        self._feeds = self._where([code for code, kernel in kernels.items() if kernel.feeds])
        name = pd.factorize(np.array([each.name for each in trace.signatures], object))[0].astype(np.int32)
        ids = trace.column("correlation")[rows], trace.column("node")[rows]
        feeds = self._feeds[self._signature]
        # A quantiser with no GEMM or router after it suggests that the profiler dropped kernels.
        is_lossy = not self._is([Role.GEMM, Role.ROUTER, *_LEADING])[self._signature[1:][feeds[:-1]]].all()
        self._stretch = stretches(self._lane, name[self._signature], *ids, feeds, is_lossy)
        self._gemm_stretch = self._stretch[self.gemms]

    def _where(self, codes: Collection[int]) -> Column:
        """A flag for each signature, and a last one that is false for the code -1."""
        flags = np.zeros(len(self._trace.signatures) + 1, bool)
        flags[list(codes)] = True
        return flags

    def _is(self, roles: Collection[Role]) -> Column:
        return self._where([code for code, kernel in self._kernels.items() if kernel.role in roles])

    def _at(self, rows: Column) -> Column:
        """The signatures at one row for each GEMM, or -1 past a break in its stream."""
        inside = np.clip(rows, 0, len(self._lane) - 1)
        return np.where((inside == rows) & (self._stretch[inside] == self._gemm_stretch), self._signature[inside], -1)

    def _run(self, roles: Collection[Role], direction: int, limit: int) -> tuple[list[Column], Column]:
        """The unbroken run of such kernels beside each GEMM, and the first row past it."""
        wanted, columns = self._is(roles), list[Column]()
        rows = self.gemms + direction
        while len(columns) < limit and (going := wanted[found := self._at(rows)]).any():
            columns.append(np.where(going, found, -1))
            rows = rows + direction * going.astype(np.int32)
        return columns, rows

    def _nearest(self, flags: Column, direction: int) -> tuple[Column, Column, Column]:
        """The signature of the nearest flagged kernel, the number of GEMMs in between, and its row."""
        flagged = np.flatnonzero(flags[self._signature]).astype(np.int32)
        position = np.searchsorted(flagged, self.gemms) + (direction > 0)
        rows = np.concatenate([[-1], flagged, [-1]], dtype=np.int32)[position]
        found, gap = self._at(rows), np.zeros(len(rows), np.int8)
        for distance in range(1, MAX_GAP + 1):
            shared = position[distance:] == position[:-distance]
            gap[slice(distance, None) if direction < 0 else slice(None, -distance)] += shared
        return found, gap * (found >= 0), rows

    def _forked(self) -> Column:
        in_graph = self._trace.column("node")[self._rows] != 0
        forked = np.zeros(len(self.gemms), bool)
        lane = self._lane[in_graph]
        if len(lane) and lane[0] != lane[-1]:
            replay = self._trace.column("correlation")[self._rows]
            replays, lanes = np.unique(replay[in_graph][distinct(replay[in_graph], lane)[1]], return_counts=True)
            forked = in_graph[self.gemms] & np.isin(replay[self.gemms], replays[lanes > 1])
        return forked

    def contexts(self, call_index: Column, calls: list[Call], step_tokens: Column) -> tuple[Column, list[Context]]:
        """The distinct contexts, and which of them each GEMM is in."""
        leading, feeder_row = self._run(_LEADING, -1, _MAX_LEADING)
        trailing, _ = self._run(_TRAILING, 1, _MAX_TRAILING)
        feeds, feeder = self._feeds, self._at(feeder_row)
        # After two quantisers in a row, either could belong to this GEMM, and another GEMM may be missing.
        doubled = feeds[feeder] & feeds[self._at(feeder_row - 1)]
        feeder[~feeds[feeder] | doubled] = -1
        counts_rows = self._where([code for code, kernel in self._kernels.items() if kernel.rows]) & self._is(LANDMARKS)
        *rows_before, _ = self._nearest(counts_rows, -1)
        *rows_after, after_row = self._nearest(counts_rows & ~self._is([Role.PLAIN_NORM]), 1)
        passed = (Role.FINISH, Role.COMMUNICATION, Role.PLAIN_NORM, Role.FILL)
        consumed = self._run(passed, 1, _MAX_LEADING)[1] == after_row
        *before, _ = self._nearest(self._is(LANDMARKS), -1)
        before[0][doubled] = -1
        *after, _ = self._nearest(self._is(LANDMARKS), 1)
        forked = self._forked()
        # A graph's M is padded past its step's, and kernels that count rows are better evidence than steps.
        certain = self._where([code for code, k in self._kernels.items() if k.rows and k.rows_certain])
        eager = self._trace.column("node")[self._rows][self.gemms] == 0
        step_tokens = step_tokens * (eager & (feeder >= 0) & ~certain[rows_before[0]] & ~certain[rows_after[0]])

        own = self._signature[self.gemms]
        neighbours = [*rows_before, *rows_after, *before, *after]
        codes, examples = distinct(
            own, feeder, *leading, *trailing, *neighbours, consumed, forked, call_index, step_tokens
        )
        contexts = []
        for row in examples:
            kernel = self._kernels[own[row]]
            assert kernel.path
            quantiser = self._kernels.get(feeder[row])
            quantiser = quantiser if quantiser and quantiser.feeds == kernel.path.scaling else None
            leads = _leading_helpers([self._kernels[c[row]] for c in leading if c[row] >= 0], kernel, quantiser)
            trails = _trailing_helpers([self._kernels[c[row]] for c in trailing if c[row] >= 0], leads)
            near = [self._neighbour(found[row], gap[row]) for found, gap in (rows_before, rows_after, before, after)]
            call = calls[call_index[row]] if call_index[row] >= 0 else None
            launch = self._trace.signatures[own[row]]
            contexts.append(
                Context(
                    launch,
                    kernel,
                    leads,
                    trails,
                    quantiser,
                    rows_before=near[0],
                    rows_after=near[1],
                    consumed=bool(consumed[row]),
                    before=near[2],
                    after=near[3],
                    forked=bool(forked[row]),
                    call=call,
                    step_tokens=int(step_tokens[row]),
                )
            )
        return codes, contexts

    def _neighbour(self, code: int, gap: int) -> Neighbour | None:
        return Neighbour(self._kernels[code], self._trace.signatures[code].name, int(gap)) if code >= 0 else None

    def helper_rows(self, codes: Column, contexts: list[Context]) -> tuple[Column, Column]:
        """The row of every helper kernel, and the position among `gemms` of the GEMM that it is charged to."""
        rows, owners = [np.empty(0, np.int32)], [np.empty(0, np.int64)]
        for direction, lengths in ((-1, [len(c.leading) for c in contexts]), (1, [len(c.trailing) for c in contexts])):
            for distance in range(1, max(lengths, default=0) + 1):
                owners.append(np.flatnonzero(take(np.array(lengths), codes) >= distance))
                rows.append(self.gemms[owners[-1]] + direction * distance)
        return np.concatenate(rows), np.concatenate(owners)


def _leading_helpers(run: list[Kernel], kernel: Kernel, quantiser: Kernel | None) -> tuple[Kernel, ...]:
    """Fills and copies count only where they pad: after the quantiser, or as a concatenation before an FP8 GEMM."""
    roles = [each.role for each in run]
    if quantiser or (kernel.path and kernel.path.dtype == "fp8" and Role.CONCAT in roles):
        return tuple(run)
    for expected in ([Role.PREPARE], [Role.CONVERT, Role.PREPARE]):
        if roles[: len(expected)] == expected:
            return tuple(run[: len(expected)])
    return ()


def _trailing_helpers(run: list[Kernel], leading: tuple[Kernel, ...]) -> tuple[Kernel, ...]:
    """A conversion counts only where ggml turns a half-precision product back into floats."""
    finishing = next((index for index, each in enumerate(run) if each.role != Role.FINISH), len(run))
    return tuple(run[: finishing + any(each.role == Role.CONVERT for each in leading)])
