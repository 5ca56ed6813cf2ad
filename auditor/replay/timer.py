"""Times launches as a trace does: by the profiler's record of each kernel, which holds no cost of launching it."""

import json
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path as File
from typing import NamedTuple

import torch
from torch.profiler import ProfilerActivity, profile

from auditor.kernels.problem import Unsupported
from auditor.model.signature import UNKNOWN, Signature

INFINITY_CACHE_BYTES = 256 << 20  # on AMD's data-centre GPUs, behind the L2 that PyTorch reports
MARK = "spin_kernel"  # what torch.cuda._sleep launches
# The profiler drops kernels that seem to lie outside its session, and the GPU's clock can be off from the host's.
# Each attempt waits this long at both ends.
MARGINS_S = (0.001, 0.02, 0.2)
# Long launches back to back reach the power limit, which slows some kernels more than others: on an H100, one
# took 18% longer than in its trace and its rival 4%. So the GPU rests for as long as it worked.
REST_AFTER_S, MAX_REST_S = 0.0005, 0.05
_ON_GPU = ("kernel", "gpu_memcpy", "gpu_memset")


class Shot(NamedTuple):
    write_input: Callable[[], object]  # stands for the kernel before a GEMM, which leaves the activations in L2
    launch: Callable[[], object]


class Span(NamedTuple):
    launch: Signature
    start_ns: float
    end_ns: float


class Stopwatch:
    def __init__(self, evict: Callable[[], object]) -> None:
        self._evict = evict

    def spans(self, shots: Sequence[Shot]) -> list[list[Span]]:
        """The GPU's work for each shot, with the weights out of L2."""
        for margin_s in MARGINS_S:
            with profile(activities=[ProfilerActivity.CUDA]) as profiler:
                time.sleep(margin_s)
                for shot in shots:
                    self._fire(shot)
                time.sleep(margin_s)
            with tempfile.TemporaryDirectory() as folder:
                profiler.export_chrome_trace(str(file := File(folder, "profile.json")))
                found = between_marks(json.loads(file.read_bytes())["traceEvents"])
            if len(found) == len(shots):
                return found
        raise Unsupported("the profiler lost kernels; another profiler may be attached to this process")

    def _fire(self, shot: Shot) -> None:
        began_s = time.perf_counter()
        self._evict()
        shot.write_input()
        torch.cuda._sleep(1)
        shot.launch()
        torch.cuda._sleep(1)
        torch.cuda.synchronize()
        if (busy_s := time.perf_counter() - began_s) > REST_AFTER_S:
            time.sleep(min(busy_s, MAX_REST_S))


def between_marks(events: Iterable[dict]) -> list[list[Span]]:
    """From a PyTorch profile, whose times are in microseconds, the work between each pair of marks."""
    found: list[list[Span]] = []
    current: list[Span] | None = None
    for event in sorted((each for each in events if each.get("cat") in _ON_GPU), key=lambda each: each["ts"]):
        if MARK in event["name"]:
            if current is not None:
                found.append(current)
            current = [] if current is None else None
        elif current is not None:
            grid, block = (tuple(event.get("args", {}).get(key, UNKNOWN)) for key in ("grid", "block"))
            if not current:
                origin_us = event["ts"]  # a float of microseconds since boot cannot hold a start plus a duration
            start_ns = (event["ts"] - origin_us) * 1e3
            current.append(Span(Signature(event["name"], grid, block), start_ns, start_ns + event["dur"] * 1e3))
    return found


def busy_ns(spans: Iterable[Span]) -> float:
    """The time in which any of these ran. They come in order of their starts, and may overlap."""
    total_ns = reached_ns = 0.0
    for span in spans:
        total_ns += max(span.end_ns - max(span.start_ns, reached_ns), 0)
        reached_ns = max(reached_ns, span.end_ns)
    return total_ns


@cache
def stopwatch() -> Stopwatch:
    """It evicts L2 by reading. After a write, a decode GEMM pays 10% to 25% more for evicting the dirty lines."""
    l2_bytes = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    cached_bytes = max(l2_bytes, INFINITY_CACHE_BYTES if torch.version.hip else 0)
    return Stopwatch(torch.zeros(2 * cached_bytes // 4, dtype=torch.float32, device="cuda").sum)
