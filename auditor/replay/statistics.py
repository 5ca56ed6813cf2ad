"""The ratio of two paths' times, with an interval that assumes nothing about their distribution."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

CONFIDENCE = 0.99
NEGLIGIBLE = 0.01  # a gap that memory placement alone can cause; it also absorbs the error of stopping early
WORTHWHILE = 3 * NEGLIGIBLE  # a gain for which a rule or a table is worth keeping
MIN_PAIRS = 8  # the fewest whose range holds the median with that confidence
TIGHT = 0.002  # an interval this narrow prints as one number
MANY_PAIRS = 64
# How long to sample: once the verdict is plain; once there are many pairs; and at most.
ENOUGH_S, PATIENT_S, GIVE_UP_S = 0.06, 0.2, 1.0


@dataclass(frozen=True)
class Comparison:
    """`speedup` is the first path's time over the second's, and the verdict is about the second."""

    a_ns: float
    b_ns: float
    speedup: float
    low: float
    high: float
    pairs: int

    @property
    def verdict(self) -> str:
        return "faster" if self.low > 1 + NEGLIGIBLE else "slower" if self.high < 1 / (1 + NEGLIGIBLE) else "undecided"

    @property
    def half_width(self) -> float:
        return math.log(self.high / self.low) / 2


@cache
def _trimmed(pairs: int) -> int:
    """How many ratios the sign test lets go from each end."""
    tail, ways, count = 0, 1, 0
    while (tail + ways) / 2**pairs <= (1 - CONFIDENCE) / 2:
        tail, ways, count = tail + ways, ways * (pairs - count) // (count + 1), count + 1
    return max(count - 1, 0)


def compare(times_ns: np.ndarray) -> Comparison:
    """From rows of (a, b), each timed back to back."""
    ratios = np.sort(times_ns[:, 0] / times_ns[:, 1])
    trimmed = _trimmed(len(ratios))
    a_ns, b_ns = np.median(times_ns, axis=0).tolist()
    return Comparison(
        a_ns, b_ns, float(np.median(ratios)), float(ratios[trimmed]), float(ratios[-1 - trimmed]), len(ratios)
    )


def measure(sample: Callable[[], np.ndarray]) -> Comparison:
    """Sample until the interval is tight, or the verdict is plain and the time for precision is spent."""
    began, batches = time.perf_counter(), []
    while True:
        batches.append(sample())
        result, spent_s = compare(np.concatenate(batches)), time.perf_counter() - began
        settled = result.verdict != "undecided" or result.half_width < NEGLIGIBLE / 2
        allowed_s = ENOUGH_S if settled else PATIENT_S if result.pairs >= MANY_PAIRS else GIVE_UP_S
        if result.half_width < TIGHT or spent_s > allowed_s:
            return result
