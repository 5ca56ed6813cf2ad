"""A kernel that engines fall back to when the one meant for this GPU is missing or refuses the call."""

from collections.abc import Iterator, Sequence

from auditor.libraries.advising import Remedy, outclassed
from auditor.model.group import Group
from auditor.suspects.rates import Rates
from auditor.suspects.reach import widens_weights
from auditor.suspects.sign import Sign, is_healthy, saved_ns

REMEDY = Remedy("Look in the engine's start-up log for why it passed over its usual backend.")


def find(groups: Sequence[Group], rates: Rates) -> Iterator[Sign]:
    for group in groups:
        known = outclassed(group)
        if known and not widens_weights(group.gemm) and not is_healthy(group, rates):
            saved = saved_ns(group, rates, known.speedup)
            yield Sign("fallback-kernel", group, known.why, REMEDY, saved, "true", f"family != '{group.path.family}'")
