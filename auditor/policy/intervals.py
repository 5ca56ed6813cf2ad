"""Arithmetic and comparison on numbers known only within bounds. A truth value is True, False or None (undecided)."""

import math
from typing import NamedTuple

from auditor.model.bounds import Bounds

Truth = bool | None
_EXACT = 2.0**53  # floats hold every integer below this


class Interval(NamedTuple):
    """Every value lies in [low, high]. With a `step`, each is also a whole multiple of it."""

    low: float = -math.inf
    high: float = math.inf
    step: int = 0

    @classmethod
    def of(cls, value: "float | Bounds | Interval | None") -> "Interval":
        if isinstance(value, Interval):
            return value
        if isinstance(value, Bounds):
            return (
                cls.of(value.low)
                if value.value
                else cls(value.low, value.high if value.bounded else math.inf, value.step)
            )
        if value is None or not math.isfinite(value):
            return cls()
        return cls(float(value), float(value), max(abs(int(value)), 1) if value % 1 == 0 and abs(value) < _EXACT else 0)

    @property
    def exact(self) -> bool:
        return self.low == self.high


def _spanning(values: list[float], step: int = 0) -> Interval:
    if any(math.isnan(value) for value in values):
        return Interval()
    low, high = min(values), max(values)
    return Interval.of(low) if low == high else Interval(low, high, step if step < _EXACT else 0)


def add(a: Interval, b: Interval) -> Interval:
    return _spanning([a.low + b.low, a.high + b.high], math.gcd(a.step, b.step) if a.step and b.step else 0)


def negate(a: Interval) -> Interval:
    return Interval(-a.high, -a.low, a.step)


def subtract(a: Interval, b: Interval) -> Interval:
    return add(a, negate(b))


def multiply(a: Interval, b: Interval) -> Interval:
    return _spanning([x * y if x and y else 0.0 for x in a[:2] for y in b[:2]], a.step * b.step)


def divide(a: Interval, b: Interval) -> Interval:
    if b.low <= 0 <= b.high:
        return Interval()
    # Where both are unbounded the quotient can be anything of that sign, which the other corners already span.
    return _spanning([0.0 if math.isinf(y) else x / y for x in a[:2] for y in b[:2]])


def floor_divide(a: Interval, b: Interval) -> Interval:
    return _spanning([math.floor(x) if math.isfinite(x) else x for x in divide(a, b)[:2]], 1)


def ceil_divide(a: Interval, b: Interval) -> Interval:
    return negate(floor_divide(negate(a), b))


def modulo(a: Interval, b: Interval) -> Interval:
    if b.low <= 0:
        return Interval()
    step = math.gcd(a.step, b.step) if a.step and b.step else 0
    if b.exact and step and a.step % b.low == 0:
        return Interval.of(0)
    if b.exact and math.isfinite(a.high - a.low) and a.low // b.low == a.high // b.low:
        return _spanning([a.low % b.low, a.high % b.low], step)
    return _spanning([0, b.high - step], step)


def minimum(a: Interval, b: Interval) -> Interval:
    return _spanning([min(a.low, b.low), min(a.high, b.high)], math.gcd(a.step, b.step) if a.step and b.step else 0)


def maximum(a: Interval, b: Interval) -> Interval:
    return negate(minimum(negate(a), negate(b)))


def less(a: Interval, b: Interval) -> Truth:
    return True if a.high < b.low else False if a.low >= b.high else None


def equal(a: Interval, b: Interval) -> Truth:
    if a.exact and b.exact:
        return a.low == b.low
    off_step = any(x.exact and y.step and x.low % y.step for x, y in ((a, b), (b, a)))
    return False if a.high < b.low or b.high < a.low or off_step else None


def negation(truth: Truth) -> Truth:
    return None if truth is None else not truth


def conjunction(*truths: Truth) -> Truth:
    return False if False in truths else None if None in truths else True


def disjunction(*truths: Truth) -> Truth:
    return True if True in truths else None if None in truths else False


def unanimous(truths: set[Truth]) -> Truth:
    return next(iter(truths)) if len(truths) == 1 else None
