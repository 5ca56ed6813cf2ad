"""Two runs, compared."""

import math
from typing import Unpack

from auditor.api.collecting import collector_paused
from auditor.api.reading import File, Files, Reading, as_paths, load_policies, read_runs, short_names
from auditor.errors import InputError, suggest
from auditor.postmortem.bits import Bits, of_this_change
from auditor.postmortem.diff import Diff, compare
from auditor.postmortem.gate import Measure
from auditor.replay.evidence import Evidence
from auditor.replay.saved import read_evidence


@collector_paused()
def diff(
    before: File,
    after: File,
    rules: Files | None = None,
    *,
    fail_above: float | None = None,
    gate: str = "busy",
    replay: Files | None = None,
    **reading: Unpack[Reading],
) -> Diff:
    """Where the gap between two runs went. Each is a trace, or a directory with one for each rank.

    `fail_above` is the percentage by which `gate` may grow on a rank. `replay` is saved evidence, for its bits.
    """
    if fail_above is not None and not 0 <= fail_above < math.inf:
        raise InputError("--fail-above takes a percentage of 0 or more")
    if gate not in Measure.__members__:
        raise InputError(f"--gate: {gate!r} is no measure; {suggest(gate, Measure)}")
    evidence = [(path.name, read_evidence(path)) for path in as_paths(replay)]
    policies = load_policies(rules)
    ours, theirs = (read_runs(side, policies, "timeline", **reading)[0] for side in (before, after))
    before_name, after_name = short_names(as_paths([before, after]))
    result = compare(before_name, ours, after_name, theirs)
    result.fail_above_percent, result.measure = fail_above, Measure(gate)
    for name, saved in evidence:
        _add_bits(result, name, saved)
    return result


def _add_bits(result: Diff, name: str, evidence: Evidence) -> None:
    rows = [
        Bits(
            gpu=evidence.gpu,
            m=row.m,
            n=row.n,
            k=row.k,
            a=row.a,
            b=row.b,
            engine=row.engine,
            speedup=row.speedup,
            identical=None if row.error else row.bit_identical,
            max_ulps=row.mismatch.max_ulps if row.mismatch else None,
        )
        for row in evidence.rows
    ]
    rows = list(dict.fromkeys(rows))  # a replay on a CPU shrinks several shapes to one
    relevant = of_this_change(rows, result.pairs)
    result.bits += relevant or rows
    if not rows:
        result.notes.append(f"{name} compares no two paths, so it has no bits to show.")
    elif not relevant:
        result.notes.append(f"{name}: none of its shapes and paths is among those that changed here.")
    elif others := len(rows) - len(relevant):
        result.notes.append(f"{name}: {others} of its {len(rows)} shapes compare other paths, and are left out.")
    if evidence.control_differs is False:
        result.notes.append(f"{name}: its control did not differ as it must, so equal bits prove little.")
    if not evidence.arch:
        result.notes.append(f"{name} ran on a CPU, which says little of the bits that a GPU gives.")
