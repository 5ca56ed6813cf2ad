"""A launch that takes several times as long as its sizes call for, with no cause in sight."""

import math
from collections.abc import Iterator, Sequence

from auditor.libraries.advising import Remedy
from auditor.model.group import Group
from auditor.suspects.rates import Rates
from auditor.suspects.reach import LAUNCH_NS, Reach, speeds
from auditor.suspects.sign import Sign

MAX_SHARE = 0.25  # of the reachable speed, which is about 15% of a data sheet's roofline
MIN_NS = 15_000  # a shorter launch is mostly fixed cost, which the fit knows least well
ANY_GPU = Reach(LAUNCH_NS, gb_per_s=200, tflops=10)  # so slow that only the plainest cases stand out
REMEDY = Remedy("Time other kernels on this shape. If none is faster, look for other work that shared the GPU.")


def find(groups: Sequence[Group], rates: Rates) -> Iterator[Sign]:
    for group in groups:
        # An unseen batch would multiply the work.
        if group.mean_ns < MIN_NS or not (group.gemm.batch or group.site):
            continue
        needed_ns = _needed_ns(group, rates)
        if needed_ns and needed_ns < MAX_SHARE * group.mean_ns:
            reason = f"These take {group.mean_ns / needed_ns:.0f} times as long as a good kernel would at their sizes."
            expect = f"duration_us <= {math.ceil(needed_ns / MAX_SHARE / 1e3)}" if group.shape.exact else ""
            yield Sign("below-roofline", group, reason, REMEDY, group.mean_ns - needed_ns, "", expect)


def _needed_ns(group: Group, rates: Rates) -> float | None:
    if reachable := rates.reachable.get(group):
        return reachable.time_ns
    work = rates.work.get(group)
    if work and not speeds(group.rank.gpu) and group.gemm.dtype != "fp64":
        return ANY_GPU.time_ns(work.flops, work.moved_bytes or 0)
    return None
