"""Traces, policies and models, read as the options say."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from auditor.api.parallel import Progress, reduce_files
from auditor.errors import InputError
from auditor.model.gpu import parse_arch
from auditor.model.weight import Weight
from auditor.policy.loading import Policy, load_policy
from auditor.readers import find_traces
from auditor.shapes.logs import read_log
from auditor.shapes.models import hypotheses
from auditor.shapes.reduced import Run
from auditor.shapes.run import Options

File = str | os.PathLike[str]
Files = File | Iterable[File]


def as_paths(files: Files | None) -> list[Path]:
    return [Path(each) for each in ([files] if isinstance(files, str | os.PathLike) else files or ())]


def make_options(
    policies: Sequence[Policy],
    *,
    model: File | None = None,
    tp: int = 1,
    weights: Iterable[tuple[int, int]] = (),
    arch: str | None = None,
    log: File | None = None,
    captures: Files | None = None,
) -> Options:
    if arch and not parse_arch(arch):
        raise InputError(f"--arch: {arch!r} is not an architecture such as sm120 or gfx950")
    if tp < 1:
        raise InputError("--tp must be at least 1")
    return Options(
        parse_arch(arch or ""),
        (hypotheses(Path(model), tp),) if model else (),
        tuple(Weight(n, k) for n, k in weights),
        tuple(kernel for policy in policies for kernel in policy.kernels),
        read_log(Path(log)) if log else None,
        [path.resolve() for path in as_paths(captures)],
    )


def check_options(rules: Files | None = None, **reading: Any) -> None:
    """Raise InputError now for a bad policy or model, ahead of a long capture."""
    make_options(load_policies(rules), **reading)


def load_policies(rules: Files | None) -> list[Policy]:
    return list({policy.file.resolve(): policy for policy in map(load_policy, as_paths(rules))}.values())


def read_runs(
    traces: Files,
    policies: Sequence[Policy],
    keep: str = "",
    *,
    jobs: int | None = 1,
    cluster: str | None = None,
    progress: Progress = lambda message: None,
    **reading: Any,
) -> tuple[list[Run], list[str]]:
    if jobs is not None and jobs < 1:
        raise InputError("--jobs must be at least 1")
    options = replace(
        make_options(policies, **reading), keep_launches=keep == "launches", keep_timeline=keep == "timeline"
    )
    if not (files := find_traces(as_paths(traces))):
        raise InputError("no trace given")
    results = reduce_files(files, options, jobs, cluster, progress)
    runs, failures = (
        [each for each in results if isinstance(each, Run)],
        [each for each in results if isinstance(each, str)],
    )
    if failures and (keep or not runs):
        raise InputError(failures[0] + f" (and {len(failures) - 1} more files)" * (len(failures) > 1))
    return runs, failures
