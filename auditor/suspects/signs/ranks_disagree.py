"""Ranks that launch equally many GEMMs should take the same paths. This needs no shapes."""

from collections import Counter
from collections.abc import Iterator, Sequence

from auditor.libraries.advising import Remedy
from auditor.model.group import Group
from auditor.model.path import Path
from auditor.suspects.contrasts import cohorts, rival_name, rule_against
from auditor.suspects.rates import Rates
from auditor.suspects.sign import Sign
from auditor.suspects.signs.cliff import DISAGREEMENT

MAX_RIVALS = 16  # of the fastest rank's groups, by time, that are searched for the path to name
REMEDY = Remedy(
    "Ranks that tune at start-up can each settle on another kernel. Tune once and share the result.",
    vllm="--no-enable-flashinfer-autotune shows whether the tuner is the cause.",
    sglang="--disable-flashinfer-autotune shows whether the tuner is the cause.",
)


def find(groups: Sequence[Group], rates: Rates) -> Iterator[Sign]:
    for cohort in cohorts(groups):
        counts = [_launches_by_path(own) for own in cohort.values()]
        common = {path for path, launches in counts[0].items() if all(count[path] == launches for count in counts)}
        disputed = [[group for group in own if group.path not in common] for own in cohort.values()]
        times_ns = [sum(group.total_ns for group in own) for own in disputed]
        least_ns = min(times_ns)
        fastest = sorted(disputed[times_ns.index(least_ns)], key=lambda group: -group.time_ns)
        fast_paths = {group.path for group in fastest}
        for own, time_ns in zip(disputed, times_ns, strict=True):
            if time_ns > DISAGREEMENT * least_ns:
                odd = [group for group in own if group.path not in fast_paths]
                yield from _signs(odd, fastest[:MAX_RIVALS], time_ns / max(least_ns, 1))


def _launches_by_path(groups: list[Group]) -> Counter[Path]:
    launches: Counter[Path] = Counter()
    for group in groups:
        launches[group.path] += group.launches
    return launches


def _signs(odd: list[Group], rivals: list[Group], speedup: float) -> Iterator[Sign]:
    for group in odd:
        alike = (other for other in rivals if other.gemm.dtype == group.gemm.dtype and other.shape & group.shape)
        if rival := next(alike, None):
            name = rival_name(group.path, rival.path)
            reason = f"Another rank ran as many GEMMs in less time on other paths, such as {name}."
            saved, expect = group.mean_ns * (1 - 1 / speedup), rule_against(group.path, rival.path)
            yield Sign("ranks-disagree", group, reason, REMEDY, saved, "", expect, instead=rival.path)
