"""What each way of comparing two GPUs' GEMMs returns, and the tests that they share."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from auditor.columns import Column
from auditor.model.bounds import Bounds, Box
from auditor.model.group import Group
from auditor.model.path import Path
from auditor.shapes.reduced import RankRun
from auditor.shapes.timeline import Timeline

# A backend may pad a weight, as from 5,760 to 6,144. The widths of two models mostly differ by more.
MAX_PADDING_RATIO, MAX_PADDING = 1.1, 384
SAME_LAUNCHES = 0.9  # the rest is left for kernels that only one build has, such as its padding or its sampler


class Basis(StrEnum):
    OBSERVED = "observed"  # both runs launched it so often
    SCALED = "scaled"  # both ran this size; the time after is its mean, times the launches before
    ESTIMATED = "estimated"  # one side comes from other sizes


@dataclass(slots=True)
class Pair:
    """The same GEMM in both runs. Times are totals for `launches`, with helpers, in shares of the wall time."""

    before: Group
    after: Group
    sizes: Box
    launches: float
    before_ns: float
    after_ns: float
    routes: tuple[int, int]  # before and after, as a Catalogue numbers them
    basis: Basis = Basis.OBSERVED
    step_kind: int = -1  # before, where steps are compared

    @property
    def path_changed(self) -> bool:
        return self.routes[0] != self.routes[1]

    @property
    def delta_ns(self) -> float:
        return self.after_ns - self.before_ns


@dataclass
class Pairing:
    """The weights, one for each kind of step and a last for all outside steps, make both runs do the same work."""

    basis: str
    pairs: list[Pair]
    matched_share: float  # of GEMM time, on weights that both runs have
    before_weights: Column
    after_weights: Column
    after_gemm_ns: float
    same_work: bool = True  # otherwise only its amount is the same, and the shapes may differ
    compared_shares: tuple[float, float] = (1, 1)  # of the work before and after that has a like in the other run
    gemm_variance: float = 0  # of the change in GEMM time, in square nanoseconds, from its launches or its estimates
    like_steps_ns: Column | None = None  # for each row of Timeline.time_ns before, what the run after takes; or 0

    @cached_property
    def observed(self) -> bool:
        """Whether every time is as the traces have it."""
        unweighted = (self.before_weights == 1).all() and (self.after_weights == 1).all()
        return bool(unweighted) and all(pair.basis == Basis.OBSERVED for pair in self.pairs)


def timeline_of(run: RankRun) -> Timeline:
    assert run.timeline
    return run.timeline


def tokens_by_kind(run: RankRun) -> Column:
    """For each kind of step, and last for all outside steps; 0 where unknown."""
    return np.array([*(kind.tokens or 0 for kind in run.steps.kinds), 0])


class Routes(NamedTuple):
    before: list[int]  # of each group
    after: list[int]
    families: list[str]  # of each route


class Catalogue:
    """Numbers routes. Launches of the same code on the same type of weights share one, in any run and on any rank."""

    def __init__(self) -> None:
        self._families: list[str] = []
        self._numbers: dict[tuple[Path, str | None], int] = {}
        self._by_label: dict[tuple[str, str], list[tuple[Path, str | None, int]]] = defaultdict(list)

    def routes(self, before: RankRun, after: RankRun) -> Routes:
        return Routes(self._number_all(before.groups), self._number_all(after.groups), self._families)

    def _number_all(self, groups: Iterable[Group]) -> list[int]:
        known: dict[tuple[int, str | None], int] = {}  # by identity, which is far quicker to hash than a Path
        numbers = []
        for group in groups:
            key = id(group.path), group.gemm.dtype
            if key not in known:
                known[key] = self._number(group.path, group.gemm.dtype)
            numbers.append(known[key])
        return numbers

    def _number(self, path: Path, dtype: str | None) -> int:
        if (number := self._numbers.get((path, dtype))) is None:
            namesakes = self._by_label[path.family, path.label]
            for other, other_dtype, other_number in namesakes:
                if path.same_code(other) and (dtype == other_dtype or not dtype or not other_dtype):
                    number = other_number
                    break
            else:
                number = len(self._families)
                self._families.append(path.family)
                namesakes.append((path, dtype, number))
            self._numbers[path, dtype] = number
        return number


def same_other_kernels(before: RankRun, after: RankRun) -> bool:
    """Whether the other kernels have the same grids in the same proportions, which shows that the sizes are equal."""
    ours, theirs = timeline_of(before).other_launches, timeline_of(after).other_launches
    if not ours and not theirs:
        return True
    our_total, their_total = sum(ours.values()), sum(theirs.values())
    shared = sum(min(ours[key] / our_total, theirs[key] / their_total) for key in ours.keys() & theirs.keys())
    return shared >= SAME_LAUNCHES


def same_weight(ours: Box, theirs: Box) -> bool:
    """Whether N and K can be those of one weight, allowing for padding."""
    return same_width(ours.n, theirs.n) and same_width(ours.k, theirs.k)


def same_width(ours: Bounds, theirs: Bounds) -> bool:
    least_larger, most_smaller = max(ours.low, theirs.low), min(ours.high, theirs.high)
    return least_larger <= min(MAX_PADDING_RATIO * most_smaller, most_smaller + MAX_PADDING)


def with_weight_of(ours: Box, theirs: Box) -> Box:
    """Our sizes, narrowed by what the other run shows of the same weight."""
    if ours.n == theirs.n and ours.k == theirs.k:
        return ours
    return Box(ours.m, ours.n.meet(theirs.n) or ours.n, ours.k.meet(theirs.k) or ours.k)
