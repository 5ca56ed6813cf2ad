"""The value of each name for every group of launches, and the truth of an expression over them."""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, cached_property
from operator import attrgetter
from typing import Any

import numpy as np

from auditor.model.bounds import Bounds, Box
from auditor.model.group import Group
from auditor.model.path import UNRECOGNISED
from auditor.policy import intervals as iv
from auditor.policy.expressions import NUMBER, TEXT, Expression, Lookup, Text
from auditor.policy.intervals import Interval, Truth, Truths
from auditor.policy.names import PATH_FIELDS, SHAPE_NAMES, TABLE_NAMES, TYPES
from auditor.policy.peers import Peers, factorise
from auditor.policy.tables import Tables

# A launch that runs a whole MLP has the shape of its input weight. With its output weight the work is 1.5 times
# that where the MLP is gated, and twice where it is not.
WHOLE_MLP_WORK = (1.5, 2)


def _grouped(group: Group) -> Truth:
    if group.gemm.grouped is not None:
        return group.gemm.grouped
    if group.gemm.experts:
        return True
    return None if group.path.family == UNRECOGNISED else False


def _at_least_one(count: int | None) -> Bounds:
    return Bounds.exactly(count) if count else Bounds()


# Each gives None where the trace does not show the value.
_READERS: dict[str, Callable[[Group], Any]] = {
    **{name: attrgetter(f"path.{name}") for name in PATH_FIELDS},
    "path": attrgetter("path.label"),
    "dtype": attrgetter("gemm.dtype"),
    "x_dtype": lambda group: group.gemm.x.type and group.gemm.x.type.name,
    "out_dtype": lambda group: group.gemm.out and group.gemm.out.name,
    "element_bytes": lambda group: group.gemm.w.type and group.gemm.w.type.size_bytes,
    "scaling": attrgetter("gemm.w.scaling"),
    "layout": attrgetter("gemm.layout"),
    "bias": attrgetter("gemm.bias"),
    "grouped": _grouped,
    "site": lambda group: group.site and group.site.name,
    "phase": lambda group: group.step and group.step.phase,
    "name": attrgetter("launch.name"),
    "workgroups": lambda group: group.launch.workgroups or None,
    "threads": lambda group: group.launch.threads or None,
    "gpu": attrgetter("rank.gpu.name"),
    "arch": attrgetter("rank.gpu.arch"),
    "sms": lambda group: group.rank.gpu.sms or None,
    "helpers": attrgetter("helpers"),
    "duration_us": lambda group: group.time_ns / group.launches / 1e3,
    "helper_us": lambda group: group.helper_ns / group.launches / 1e3,
    "quantiser_us": lambda group: group.quantiser_ns / group.launches / 1e3,
}
# Where these are not shown, they are still whole numbers from 1 up.
_COUNTS: dict[str, Callable[[Group], int | None]] = {
    "batch": attrgetter("gemm.batch"),
    "experts": attrgetter("gemm.experts"),
    "top_k": attrgetter("gemm.top_k"),
    "tokens": lambda group: group.step.tokens if group.step else None,
}


def _as_array(boxes: Iterable[Box]) -> np.ndarray:
    """Indexed by box, then by M, N or K, then by low, high or step."""
    flatten = itertools.chain.from_iterable
    return np.fromiter(flatten(flatten(boxes)), np.int64).reshape(-1, 3, 3)


class _Shapes:
    """Boxes that groups may lie in, with the values of the names that follow from them."""

    def __init__(self, boxes: Iterable[Box], owners: np.ndarray, facts: "Facts") -> None:
        self.owners, self._sizes, self._facts = owners, _as_array(boxes), facts
        self.column = cache(self._column)

    def _column(self, name: str) -> Interval:
        match name:
            case "m" | "n" | "k":
                return Interval.within(self._sizes[:, "mnk".index(name)])
            case "pairs":
                return self.column("m")
            case "rows_per_expert":
                return iv.divide(self.column("m"), self._facts.all_experts.take(self.owners))
        m, n, k = map(self.column, "mnk")
        lows, highs = (np.stack(ends, axis=1).tolist() for ends in ((m.low, n.low, k.low), (m.high, n.high, k.high)))
        groups = self._facts.peers.at(self.owners)
        rates = np.array([_rate(name, *each) for each in zip(groups, lows, highs, strict=True)]).reshape(-1, 2)
        return iv.spanning([rates[:, 0], rates[:, 1]])


def _rate(name: str, group: Group, low: Sequence[float], high: Sequence[float]) -> tuple[float, float]:
    """The least and the most `tflops` or `gb_per_s`, given the least and the most M, N and K."""
    gemm = group.gemm
    if not group.mean_ns or (name == "gb_per_s" and not gemm.w.type):
        return np.nan, np.nan
    if name == "tflops":
        least, most = gemm.flops(*low) / 1e3, gemm.flops(*high) / 1e3
    else:
        # The trace does not show how many experts the tokens chose.
        most_read = min(gemm.experts or np.inf, high[0]) if _grouped(group) else 1
        least, most = gemm.moved_bytes(*low) or 0, gemm.moved_bytes(high[0], high[1], high[2], most_read) or 0
    if group.whole_mlp:
        least, most = least * (WHOLE_MLP_WORK[0] if name == "tflops" else 1), most * WHOLE_MLP_WORK[1]
    return least / group.mean_ns, most / group.mean_ns if gemm.batch or gemm.experts else np.inf


class Facts:
    """Works out each name once, when a rule first reads it. `rows` are indices into the groups."""

    def __init__(self, peers: Peers, tables: Tables) -> None:
        self.peers, self.tables = peers, tables
        self.column: Callable[[str], Any] = cache(self._column)

    def truth(self, expression: Expression, rows: np.ndarray) -> Truths:
        return self.decide(expression.evaluate, expression.names, rows)

    def decide(self, evaluate: Callable[[Lookup], Truths], names: Collection[str], rows: np.ndarray) -> Truths:
        """True or false only where it is so for every shape within the bounds."""
        truths = np.broadcast_to(evaluate(lambda name: self.values(name, rows)), len(rows)).copy()
        if SHAPE_NAMES.isdisjoint(names):
            return truths
        # The hull of several boxes holds shapes that none of them does, so each box may yet decide.
        again = np.flatnonzero((truths == iv.MAYBE) & (self._box_counts[rows] > 1))
        if len(again):
            counts = self._box_counts[rows[again]]
            starts = np.cumsum(counts) - counts
            first_boxes = np.searchsorted(self._boxes.owners, rows[again])
            boxes = np.arange(counts.sum()) + np.repeat(first_boxes - starts, counts)
            each = np.broadcast_to(evaluate(lambda name: self._in_boxes(name, boxes)), len(boxes))
            least, most = np.minimum.reduceat(each, starts), np.maximum.reduceat(each, starts)
            truths[again] = np.where(least == most, least, iv.MAYBE)
        return truths

    def values(self, name: str, rows: np.ndarray) -> Any:
        return self.column(name).take(rows)

    def lacking(self, expressions: Iterable[Expression], rows: np.ndarray) -> dict[str, np.ndarray]:
        """For each name that leaves a test undecided, where among the rows it does."""
        found: dict[str, np.ndarray] = {}
        for test in (test for expression in expressions for test in expression.tests):
            undecided = test.evaluate(lambda name: self.values(name, rows)) == iv.MAYBE
            # A table's answer is unknown for want of the shape or the type, if those are unknown.
            names = {*test.names, *"mnk", "dtype"} - TABLE_NAMES if test.names & TABLE_NAMES else test.names
            lacks = {name: undecided & ~self._is_exact(name, rows) for name in sorted(names)}
            # What is left is undecided though all is shown, as `dtype == 'mxfp4'` is for a launch that shows fp4.
            rest = undecided & ~np.any([np.zeros(len(rows), bool), *lacks.values()], axis=0)
            for name in sorted({*names, *test.names}):
                found[name] = found.get(name, False) | lacks.get(name, False) | (rest & (name in test.names))
        return found

    def _is_exact(self, name: str, rows: np.ndarray) -> np.ndarray:
        values = self.values(name, rows)
        return values != iv.MAYBE if isinstance(values, np.ndarray) else values.exact

    @cached_property
    def all_experts(self) -> Interval:
        """On all the ranks that share them. M counts the pairs of all of these."""
        return iv.multiply(self.column("experts"), Interval.of([group.gemm.ep for group in self.peers.groups]))

    @cached_property
    def has_table(self) -> Truths:
        """Whether the tables are for each group's kernel."""
        return iv.truths([self.tables.covers(group) for group in self.peers.groups])

    def _in_boxes(self, name: str, boxes: np.ndarray) -> Any:
        if name in SHAPE_NAMES:
            return self._boxes.column(name).take(boxes)
        return self.values(name, self._boxes.owners[boxes])

    @cached_property
    def _box_counts(self) -> np.ndarray:
        return np.array([len(group.shape.boxes) for group in self.peers.groups], np.intp)

    @cached_property
    def _hulls(self) -> _Shapes:
        return _Shapes((group.shape.hull for group in self.peers.groups), np.arange(len(self.peers.groups)), self)

    @cached_property
    def _boxes(self) -> _Shapes:
        several = np.flatnonzero(self._box_counts > 1)
        boxes = (box for group in self.peers.at(several) for box in group.shape.boxes)
        return _Shapes(boxes, np.repeat(several, self._box_counts[several]), self)

    def _column(self, name: str) -> Interval | Text | Truths:
        peers = self.peers
        match name:
            case _ if name in SHAPE_NAMES:
                return self._hulls.column(name)
            case _ if name in _COUNTS:
                return Interval.within([_at_least_one(_COUNTS[name](group)) for group in peers.groups])
            case _ if name in TABLE_NAMES:
                return iv.truths([getattr(self.tables.look_up(group), name) for group in peers.groups])
            case "time_share":
                return iv.spanning([peers.time_shares()])
            case "slowdown":
                return iv.spanning([peers.slowdowns()])
            case "paths_for_shape" | "paths_for_weight":
                counts = peers.path_counts(peers.shape_codes if name == "paths_for_shape" else peers.weight_codes)
                return Interval.within([_at_least_one(count) for count in counts.tolist()])
        values = list(map(_READERS[name], peers.groups))
        if TYPES[name] == TEXT:
            return Text(factorise(values), [word.lower() if word else None for word in dict.fromkeys(values)])
        return Interval.of(values) if TYPES[name] == NUMBER else iv.truths(values)
