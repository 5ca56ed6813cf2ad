"""Times launches on the GPU's clock, with a cold L2 and none of the host's launch cost."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
import torch

from auditor.replay.statistics import MIN_PAIRS, NEGLIGIBLE, Comparison, compare

Launch = Callable[[], object]
TIGHT = 0.002
ENOUGH_S, PATIENT_S, GIVE_UP_S = 0.06, 0.2, 1.0
MANY_PAIRS = 64
CYCLES_PER_S = 2.5e9  # at least any GPU's clock, so that a hold is never shorter than asked
INFINITY_CACHE_BYTES = 256 << 20


class Stopwatch:
    def __init__(self) -> None:
        l2_bytes = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
        cached_bytes = max(l2_bytes, INFINITY_CACHE_BYTES if torch.version.hip else 0)
        self._flush = torch.empty(2 * cached_bytes // 4, dtype=torch.int32, device="cuda")
        self._events = [torch.cuda.Event(enable_timing=True) for _ in range(4 * MIN_PAIRS + 1)]
        self._queue_s = 1e-4  # the host's time to queue one launch
        self.host_was_timed = False

    def times_ns(self, launches: Sequence[Launch]) -> list[float]:
        """The GPU spins while the host queues the work, so it never waits between a launch's two events.

        A launch that itself waits for the GPU defeats this, and sets `host_was_timed`.
        """
        gate, *events = self._events
        spans = list(zip(launches, events[::2], events[1::2], strict=False))
        for attempt in range(3):
            torch.cuda._sleep(int(self._queue_s * len(launches) * 2**attempt * CYCLES_PER_S))
            gate.record()
            began = time.perf_counter()
            for launch, start, end in spans:
                self._flush.zero_()
                start.record()
                launch()
                end.record()
            late = gate.query()
            self._queue_s = min((time.perf_counter() - began) / len(launches), 2e-3)
            torch.cuda.synchronize()
            if not late:
                break
        self.host_was_timed |= late
        return [start.elapsed_time(end) * 1e6 for _, start, end in spans]


@cache
def stopwatch() -> Stopwatch:
    return Stopwatch()


def interleaved(pairs: Iterator[Sequence[Launch]]) -> Callable[[], np.ndarray]:
    """A sampler that times the next pairs of launches as ABBA, so that drift and order favour neither."""

    def sample() -> np.ndarray:
        launches = [launch for turn in range(MIN_PAIRS) for launch in next(pairs)[:: -1 if turn % 2 else 1]]
        times_ns = np.array(stopwatch().times_ns(launches)).reshape(-1, 2)
        times_ns[1::2] = times_ns[1::2, ::-1]
        return times_ns

    return sample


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
