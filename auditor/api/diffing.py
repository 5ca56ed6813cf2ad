"""Two runs, compared."""

from typing import Any

from auditor.api.reading import File, Files, load_policies, read_runs
from auditor.postmortem.diff import Diff, compare


def diff(before: File, after: File, rules: Files | None = None, **reading: Any) -> Diff:
    """Where the gap between two runs went. Each is a trace, or a directory with one for each rank."""
    policies = load_policies(rules)
    ours, theirs = (read_runs(side, policies, "timeline", **reading)[0] for side in (before, after))
    return compare(str(before), ours, str(after), theirs)
