"""Two runs, compared."""

import math
from typing import Unpack

from auditor.api.reading import File, Files, Reading, as_paths, load_policies, read_runs, short_names
from auditor.errors import InputError, suggest
from auditor.postmortem.diff import Diff, compare
from auditor.postmortem.gate import Measure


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
    policies = load_policies(rules)
    ours, theirs = (read_runs(side, policies, "timeline", **reading)[0] for side in (before, after))
    before_name, after_name = short_names(as_paths([before, after]))
    result = compare(before_name, ours, after_name, theirs)
    result.fail_above_percent, result.measure = fail_above, Measure(gate)
    return result
