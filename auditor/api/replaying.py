"""Timing an audit's shapes on a GPU."""

from auditor import replay
from auditor.api.parallel import Progress
from auditor.api.reading import File
from auditor.results.audit import Audit


def replay_findings(
    result: Audit,
    only: str | None = None,
    device: str = "cuda",
    engine: str = "auto",
    vllm_library: File | None = None,
    progress: Progress = lambda message: None,
) -> replay.Evidence:
    """Time an audit's findings on both paths, or the one finding or suspect named by `only`."""
    plan = replay.from_result(result.to_dict(), "the audit", only)
    return replay.run(plan, device, engine, vllm_library, progress)
