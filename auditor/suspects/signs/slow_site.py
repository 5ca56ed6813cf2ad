"""A site that is slow beside the other sites of its model, on the same side of the roofline."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from auditor.libraries.advising import Remedy
from auditor.model.group import Group
from auditor.suspects.rates import Rates
from auditor.suspects.sign import Sign

MIN_PEERS = 2
# Of the median share of its peers. Healthy sites in traces/vllm stay above 0.9 and 0.7.
MAX_RATIO = {"compute": 0.75, "memory": 0.6}
MIN_NS = 15_000  # a shorter launch is mostly fixed cost, which the fit knows least well
REMEDY = Remedy("Time other kernels on this weight, and check that its N and K are multiples of 128.")


def find(groups: Sequence[Group], rates: Rates) -> Iterator[Sign]:
    classes: dict[tuple, dict[str, list[Group]]] = defaultdict(lambda: defaultdict(list))
    for group in groups:
        if group.site and (reachable := rates.reachable.get(group)):
            kind = group.rank, group.gemm.dtype, bool(group.gemm.grouped), reachable.compute_bound
            classes[kind][group.site.name].append(group)
    for sites in classes.values():
        if len(sites) > MIN_PEERS:
            yield from _slow(sites, rates)


def _slow(sites: dict[str, list[Group]], rates: Rates) -> Iterator[Sign]:
    by_site = {name: rates.of(members) for name, members in sites.items()}
    usual = statistics.median(rate.share or 0 for rate in by_site.values())
    for name, rate in by_site.items():
        if not rate.share or not rate.bound or rate.share > MAX_RATIO[rate.bound] * usual:
            continue
        reason = (
            f"Where {rate.bound} bounds them, the GEMMs of {name} reach {rate.share:.0%} of what this GPU can, "
            f"and those of the other sites {usual:.0%}."
        )
        for group in sites[name]:
            saved = group.mean_ns - rates.reachable[group].time_ns / usual
            if saved > 0 and group.mean_ns >= MIN_NS:
                limit_us = (group.mean_ns - saved) / MAX_RATIO[rate.bound] / 1e3
                expect = f"duration_us <= {limit_us:.0f}" if group.shape.exact else ""
                yield Sign("slow-site", group, reason, REMEDY, saved, "", expect, variant=name)
