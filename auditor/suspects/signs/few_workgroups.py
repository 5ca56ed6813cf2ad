"""A long launch that leaves most of the GPU idle."""

from collections.abc import Iterator, Sequence

from auditor.libraries.advising import Remedy
from auditor.model.group import Group
from auditor.suspects.rates import Rates
from auditor.suspects.sign import Sign, saved_ns

LONG_US = 50  # ten times the fixed cost of a launch
SMALLEST_GPU = 8  # SMs, for a trace that does not give them
USUAL_SPEEDUP = 2  # the least that twice as many SMs should give
MAX_SHARE = 0.4  # half of the SMs can saturate the memory, so one that is faster than this is left alone
REMEDY = Remedy("Use a smaller tile or split K, so that every SM has work.")


def find(groups: Sequence[Group], rates: Rates) -> Iterator[Sign]:
    for group in groups:
        enough = (group.rank.gpu.sms or SMALLEST_GPU) // 2
        if not 0 < group.launch.workgroups < enough or group.time_ns <= LONG_US * 1000 * group.launches:
            continue
        if (rates.share(group) or 0) < MAX_SHARE:
            reason = f"Fewer than {enough} workgroups run for a long time, and leave most of the GPU idle."
            when, expect = f"duration_us > {LONG_US}", f"workgroups >= {enough}"
            yield Sign("few-workgroups", group, reason, REMEDY, saved_ns(group, rates, USUAL_SPEEDUP), when, expect)
