"""Turns a sweep over M into a policy."""

import math
from collections import defaultdict
from collections.abc import Sequence

import yaml

from auditor.errors import InputError
from auditor.replay.choices import Choice
from auditor.replay.evidence import Evidence, Row
from auditor.replay.statistics import WORTHWHILE

ALIGNMENT = 4  # of M; dispatches are known to treat ragged M apart


def crossover(rows: Sequence[Row]) -> int | None:
    """The largest M at which the second path is not yet the clear winner, or None if it never becomes that.

    It wins at one M if no weight finds it slower and the geometric mean of the speed-ups is worthwhile.
    """
    by_size = defaultdict(list)
    for row in rows:
        if row.speedup and not row.a_padded:
            by_size[row.m].append(row)

    def wins(m: int) -> bool:
        mean = math.prod(row.speedup or 1 for row in by_size[m]) ** (1 / len(by_size[m]))
        return mean >= 1 + WORTHWHILE and all(row.verdict != "slower" for row in by_size[m])

    if not by_size or not wins(max(by_size)):
        return None
    return max((m for m in by_size if not wins(m)), default=min(by_size) - 1)


def derive_policy(evidence: Evidence, a: Choice, b: Choice) -> str:
    limit = crossover(evidence.rows)
    if limit is None or not a.path or not b.path:
        cause = (
            "both must be paths that a trace can show"
            if limit is not None
            else "it is not faster at the largest M timed"
        )
        raise InputError(f"no rule follows for {b} over {a}: {cause}")
    when = f"m > {limit}"
    aligned, ragged = (
        crossover([row for row in evidence.rows if (row.m % ALIGNMENT == 0) == side]) for side in (True, False)
    )
    # Crossovers within an octave and one small tile of each other are one crossover, seen through a coarse sweep.
    if aligned is not None and ragged is not None and max(aligned, ragged) > 2 * min(aligned, ragged) + 16:
        when = f"(m > {aligned} and m % {ALIGNMENT} == 0) or (m > {ragged} and m % {ALIGNMENT} != 0)"
    fields = [
        {key: value for key, value in path.known().items() if key not in ("family", "label")}
        for path in (a.path, b.path)
    ]
    differing = {key: value for key, value in fields[0].items() if fields[1].get(key) != value and key in fields[1]}
    if not differing:
        raise InputError(f"no rule follows for {b} over {a}: no field that both name tells them apart")
    differing = {"swap_ab": differing["swap_ab"]} if "swap_ab" in differing else differing
    engines = " and ".join(sorted({row.engine for row in evidence.rows if row.speedup}))
    speedups = defaultdict(list)
    for row in evidence.rows:
        if row.speedup and not row.a_padded:
            speedups[row.n, row.k].append(f"{row.m}: {row.speedup:.2f}")
    rule = {
        "id": f"{a.name}-only-small-m" if "=" not in a.name else "derived-crossover",
        "when": when,
        "expect": "not (" + " and ".join(f"{key} == {value!r}" for key, value in differing.items()) + ")",
        "instead": b.name,
        "severity": "error" if engines == "native" else "warning",
        "reason": f"Above M = {limit}, {b.name} was faster at every size timed ({engines}, {evidence.gpu}).",
        "evidence": [
            *(f"Speed-up by M at N={n}, K={k}: {', '.join(each)}" for (n, k), each in speedups.items()),
            ", ".join(f"{name} {version}" for name, version in evidence.versions.items()),
            *filter(None, [evidence.command]),
        ],
    }
    scope = {"arch": evidence.arch} | ({"family": a.path.family} if a.path.family != "twin" else {})
    policy = {"version": 1, "name": f"{a.name} against {b.name} on {evidence.gpu}", "applies_to": scope}
    return yaml.safe_dump(
        policy | {"paths": {a.name: fields[0], b.name: fields[1]}, "rules": [rule]}, sort_keys=False, width=120
    )
