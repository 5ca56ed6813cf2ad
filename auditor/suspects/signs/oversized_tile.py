"""A tile that is far larger than its problem."""

from collections.abc import Iterator, Sequence

from auditor.libraries.advising import Remedy
from auditor.model.group import Group
from auditor.suspects.rates import Rates
from auditor.suspects.sign import Sign, is_healthy

SMALL_SIDE = 16  # few kernels offer less
REMEDY = Remedy("Send such small shapes to a skinny or swapAB kernel, or tune them.")


def find(groups: Sequence[Group], rates: Rates) -> Iterator[Sign]:
    for group in groups:
        reachable = rates.reachable.get(group)
        if not reachable or not reachable.sized or group.gemm.grouped or is_healthy(group, rates):
            continue
        m, n, _ = group.shape.hull
        for axis, side, size in (("m", group.path.tile_m, m), ("n", group.path.tile_n, n)):
            if side and side >= 4 * max(size.high, SMALL_SIDE):
                reason = f"A tile of {side} along {axis.upper()} is at least three quarters empty."
                when, expect = f"{axis} <= {side // 4}", f"tile_{axis} < {side}"
                saved = group.mean_ns - reachable.time_ns
                yield Sign("oversized-tile", group, reason, REMEDY, saved, when, expect, variant=expect)
