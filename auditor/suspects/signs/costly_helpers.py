"""Helper kernels that pad every launch, or that outlast their GEMM."""

from collections.abc import Iterator, Sequence

from auditor.libraries.advising import Remedy
from auditor.model.group import Group
from auditor.suspects.rates import Rates
from auditor.suspects.sign import Sign, is_healthy, saved_ns

PADDING_KERNELS = 3  # padding takes a fill and a copy each for the input and its scales; split-K takes at most two
_PADDING_REMEDY = Remedy("Allocate the quantiser's output already padded, so that nothing is copied.")
_REMEDY = Remedy("Fuse them into the GEMM or the kernel before it, or choose a kernel that needs none.")


def find(groups: Sequence[Group], rates: Rates) -> Iterator[Sign]:
    for group in groups:
        if group.gemm.dtype == "fp8" and group.helpers >= PADDING_KERNELS:
            reason = "Fills and copies pad the input before every launch."
            saved, expect = group.helper_ns / group.launches, f"helpers < {PADDING_KERNELS}"
            yield Sign("padding-kernels", group, reason, _PADDING_REMEDY, saved, "dtype == 'fp8'", expect)
        elif group.helper_ns > group.time_ns and not is_healthy(group, rates):
            reason = "Helper kernels take longer than the GEMM itself."
            saved = min(group.helper_ns / group.launches, saved_ns(group, rates, usual_speedup=2))
            yield Sign("costly-helpers", group, reason, _REMEDY, saved, "helpers > 0", "helper_us <= duration_us")
