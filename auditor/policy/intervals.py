"""Arithmetic and logic on values that are known only within bounds, for many launches at once.

Every function takes arrays with one element for each group of launches, or scalars that stand for all of them.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from auditor.model.bounds import UNBOUNDED, Bounds

Truth = bool | None  # None is undecided
Truths = np.ndarray  # of the three values below, which are ordered so that `and` is the least and `or` the greatest
FALSE, MAYBE, TRUE = np.int8(0), np.int8(1), np.int8(2)
_EXACT = 2.0**53  # floats hold every integer below this


def truths(values: Sequence[Truth]) -> Truths:
    return np.array([MAYBE if value is None else TRUE if value else FALSE for value in values], np.int8)


def _decided(true: np.ndarray, false: np.ndarray) -> Truths:
    return MAYBE + true.astype(np.int8) - false.astype(np.int8)


def negation(truth: Truths) -> Truths:
    return TRUE - truth


def surely(truth: Truths) -> Truths:
    return np.where(truth == TRUE, TRUE, FALSE)


def conjunction(*parts: Truths) -> Truths:
    return reduce(np.minimum, parts, np.asarray(TRUE))


def disjunction(*parts: Truths) -> Truths:
    return reduce(np.maximum, parts, np.asarray(FALSE))


def any_true(verdicts: set[Truth]) -> Truth:
    return True if True in verdicts else None if None in verdicts else False


def unanimous(verdicts: set[Truth]) -> Truth:
    return next(iter(verdicts)) if len(verdicts) == 1 else None


class Interval(NamedTuple):
    """Each value lies in [low, high]. Where `step` is not 0, the value is also a whole multiple of it."""

    low: np.ndarray
    high: np.ndarray
    step: np.ndarray

    @classmethod
    def of(cls, values: float | Sequence[float | None]) -> "Interval":
        """Numbers that are known exactly, or as None not at all."""
        array = np.asarray(values, float)
        return spanning([array])

    @classmethod
    def within(cls, bounds: Sequence[Bounds] | np.ndarray) -> "Interval":
        low, high, step = np.asarray(bounds, np.int64).reshape(-1, 3).T
        return spanning([low.astype(float), np.where(high < UNBOUNDED, high, np.inf)], step)

    @property
    def exact(self) -> np.ndarray:
        return self.low == self.high

    def take(self, rows: np.ndarray) -> "Interval":
        return Interval(self.low[rows], self.high[rows], self.step[rows])


def spanning(corners: Sequence[np.ndarray], step: np.ndarray | int = 0) -> Interval:
    """From the least of the corners to the greatest. A corner that is not a number leaves the value unknown."""
    low, high = reduce(np.minimum, corners), reduce(np.maximum, corners)
    unknown = ~((low < np.inf) & (high > -np.inf))
    # An exact whole number is a multiple of itself, and 0 is a multiple of 1.
    own_step = np.where(low == np.floor(low), np.maximum(np.abs(low), 1), 0)
    steps = np.where(low == high, own_step, step)
    steps = np.where(unknown | (steps >= _EXACT), 0, steps).astype(np.int64)
    return Interval(np.where(unknown, -np.inf, low), np.where(unknown, np.inf, high), steps)


def _common_step(a: Interval, b: Interval) -> np.ndarray:
    return np.where((a.step > 0) & (b.step > 0), np.gcd(a.step, b.step), 0)


def add(a: Interval, b: Interval) -> Interval:
    return spanning([a.low + b.low, a.high + b.high], _common_step(a, b))


def negate(a: Interval) -> Interval:
    return Interval(-a.high, -a.low, a.step)


def subtract(a: Interval, b: Interval) -> Interval:
    return add(a, negate(b))


def multiply(a: Interval, b: Interval) -> Interval:
    corners = [np.where((x == 0) | (y == 0), 0.0, x * y) for x in (a.low, a.high) for y in (b.low, b.high)]
    return spanning(corners, a.step.astype(float) * b.step)


def divide(a: Interval, b: Interval) -> Interval:
    # Where both are unbounded the quotient can be anything of that sign, which the other corners already span.
    corners = [np.where(np.isinf(y), 0.0, x / y) for x in (a.low, a.high) for y in (b.low, b.high)]
    by_zero = (b.low <= 0) & (b.high >= 0)
    return spanning([*corners, np.where(by_zero, np.nan, corners[0])])


def floor_divide(a: Interval, b: Interval) -> Interval:
    quotient = divide(a, b)
    return spanning([np.floor(quotient.low), np.floor(quotient.high)], 1)


def ceil_divide(a: Interval, b: Interval) -> Interval:
    return negate(floor_divide(negate(a), b))


def modulo(a: Interval, b: Interval) -> Interval:
    step = _common_step(a, b)
    always_zero = b.exact & (step == b.low)
    periods = np.floor(a.low / b.low)
    in_one_period = b.exact & (a.high < _EXACT) & (a.low > -_EXACT) & (periods == np.floor(a.high / b.low))
    cases = [b.low <= 0, always_zero, in_one_period]
    low = np.select(cases, [np.nan, 0.0, a.low - periods * b.low], 0.0)
    high = np.select(cases, [np.nan, 0.0, a.high - periods * b.low], b.high - step)
    return spanning([low, high], step)


def minimum(a: Interval, b: Interval) -> Interval:
    return spanning([np.minimum(a.low, b.low), np.minimum(a.high, b.high)], _common_step(a, b))


def maximum(a: Interval, b: Interval) -> Interval:
    return negate(minimum(negate(a), negate(b)))


def less(a: Interval, b: Interval) -> Truths:
    return _decided(a.high < b.low, a.low >= b.high)


def equal(a: Interval, b: Interval) -> Truths:
    apart = (a.high < b.low) | (b.high < a.low) | _between_steps(a, b) | _between_steps(b, a)
    return _decided(a.exact & b.exact & ~apart, apart)


def _between_steps(a: Interval, b: Interval) -> np.ndarray:
    """Where `a` is exact, and is no multiple of the step of `b`."""
    steps = a.low / b.step
    return a.exact & (b.step > 0) & (steps != np.floor(steps))
