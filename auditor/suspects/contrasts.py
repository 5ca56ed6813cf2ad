"""The same work on different paths: how two paths differ, and which ranks took which."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from auditor.libraries import path_name
from auditor.model.group import Group, Rank
from auditor.model.path import Path
from auditor.policy.names import TYPES


@dataclass
class Disagreement:
    """How one rank differs from most ranks or, where no choice has a majority, from the fastest one."""

    took: set[Path] = field(default_factory=set)
    lacked: set[Path] = field(default_factory=set)
    beside: Rank | None = None  # the fastest rank, if there is no majority


def rival_name(slow: Path, fast: Path) -> str:
    """Names the fast path. Where the two share a label, it adds the settings that differ."""
    if (slow.family, slow.label) != (fast.family, fast.label):
        return path_name(fast)
    settings = ", ".join(f"{name} {getattr(fast, name)}" for name in _differences(slow, fast))
    return f"{path_name(fast)} with {settings}" if settings else path_name(fast)


def rule_against(slow: Path, fast: Path) -> str:
    """An expression that the fast path meets and the slow one does not. Empty if a policy cannot tell them apart."""
    if slow.label != fast.label:
        return f"path != {slow.label!r}"
    names = [name for name in _differences(slow, fast) if name in TYPES]
    return f"{names[0]} != {json.dumps(getattr(slow, names[0]))}" if names else ""


def _differences(slow: Path, fast: Path) -> list[str]:
    theirs = fast.known()
    return [name for name, value in slow.known().items() if theirs.get(name, value) != value]


def cohorts(groups: Sequence[Group]) -> list[dict[Rank, list[Group]]]:
    """The sets of two or more ranks that have one kind of GPU and launch equally many GEMMs."""
    by_rank: dict[Rank, list[Group]] = defaultdict(list)
    for group in groups:
        by_rank[group.rank].append(group)
    alike: dict[tuple, dict[Rank, list[Group]]] = defaultdict(dict)
    for rank, own in by_rank.items():
        alike[rank.gpu, sum(group.launches for group in own)][rank] = own
    return [cohort for cohort in alike.values() if len(cohort) > 1]


def disagreements(groups: Sequence[Group]) -> dict[Rank, Disagreement]:
    """The ranks that differ from others, over their whole run or on one shape."""
    if len({group.rank for group in groups}) < 2:
        return {}
    by_shape: dict[tuple, dict[Rank, list[Group]]] = defaultdict(lambda: defaultdict(list))
    for group in groups:
        if (m := group.shape.hull.m.value) and (weight := group.weight):
            by_shape[group.rank.gpu, weight, m][group.rank].append(group)
    found: dict[Rank, Disagreement] = defaultdict(Disagreement)
    for same_work in (*filter(_same_rows, cohorts(groups)), *by_shape.values()):
        choices: dict[frozenset[Path], list[Rank]] = defaultdict(list)
        for rank, own in same_work.items():
            choices[frozenset(group.path for group in own)].append(rank)
        if len(choices) < 2:
            continue
        usual, fastest = max(choices, key=lambda paths: len(choices[paths])), None
        if 2 * len(choices[usual]) <= len(same_work):
            fastest = min(same_work, key=lambda rank: _mean_ns(same_work[rank]))
            usual = frozenset(group.path for group in same_work[fastest])
        for paths, ranks in choices.items():
            for rank in ranks if paths != usual else ():
                found[rank].took |= paths - usual
                found[rank].lacked |= usual - paths
                found[rank].beside = found[rank].beside or fastest
    return dict(found)


def _same_rows(cohort: dict[Rank, list[Group]]) -> bool:
    """Data-parallel ranks launch equally many GEMMs on different numbers of tokens, which call for different tiles."""
    tokens = {frozenset(group.step.tokens for group in own if group.step) for own in cohort.values()}
    return len(tokens) == 1


def _mean_ns(groups: list[Group]) -> float:
    return sum(group.total_ns for group in groups) / sum(group.launches for group in groups)
