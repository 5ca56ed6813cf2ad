"""Traces, policies and models, read as the options say."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, TypedDict, Unpack

from auditor.api.parallel import Progress, Reduced, reduce_files
from auditor.errors import InputError, printable, suggest
from auditor.model.gpu import parse_arch
from auditor.model.weight import Weight
from auditor.policy import loading
from auditor.policy.loading import Policy
from auditor.readers.copies import find_copies
from auditor.readers.folders import find_traces, run_of
from auditor.shapes.logs import read_log
from auditor.shapes.models import hypotheses
from auditor.shapes.reduced import Run
from auditor.shapes.run import Options

NAMED_FILES = 3  # in a note

File = str | os.PathLike[str]
Files = File | Iterable[File]
Keep = Literal["", "launches", "timeline"]  # what a Run holds beside its groups


class ReadingOptions(TypedDict, total=False):
    """The command line's options for reading traces."""

    model: Files | None  # config files, model folders or Hub ids
    tp: int | None  # None leaves it to the trace, as for `ep`
    ep: int | None
    weights: Iterable[tuple[int, int]]  # N and K
    arch: str | None
    log: File | None
    captures: Files | None
    jobs: int | None  # 1 by default; None is one for each core
    cluster: str | None


class Reading(ReadingOptions, total=False):
    """The keyword arguments of every function that reads traces."""

    progress: Progress


def as_texts(files: Files | None) -> list[str]:
    return [os.fspath(each) for each in ([files] if isinstance(files, str | os.PathLike) else files or ())]


def as_paths(files: Files | None) -> list[Path]:
    return [Path(each) for each in as_texts(files)]


def make_options(policies: Sequence[Policy], keep: Keep = "", **reading: Unpack[Reading]) -> Options:
    for name in reading.keys() - Reading.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {name!r}; {suggest(name, Reading.__annotations__)}")
    arch, tp, ep, log = reading.get("arch"), reading.get("tp"), reading.get("ep"), reading.get("log")
    if arch and not parse_arch(arch):
        raise InputError(f"--arch: {arch!r} is not an architecture such as sm120 or gfx950")
    for option, count in (("--tp", tp), ("--ep", ep), ("--jobs", reading.get("jobs"))):
        if count is not None and count < 1:
            raise InputError(f"{option} must be at least 1")
    return Options(
        arch=parse_arch(arch or ""),
        models=tuple(hypotheses(source, tp, ep) for source in dict.fromkeys(as_texts(reading.get("model")))),
        weights=tuple(Weight(n, k) for n, k in reading.get("weights", ())),
        named=tuple(kernel for policy in policies for kernel in policy.kernels),
        log=read_log(Path(log)) if log else None,
        captures=[path.absolute() for path in as_paths(reading.get("captures"))],
        keep_launches=keep == "launches",
        keep_timeline=keep == "timeline",
    )


def check_options(rules: Files | None = None, **reading: Unpack[Reading]) -> None:
    """Raise InputError now for a bad policy or model, ahead of a long capture."""
    make_options(load_policies(rules), **reading)


def load_policies(rules: Files | None) -> list[Policy]:
    return loading.load_policies(as_paths(rules))


def short_names(paths: Sequence[Path]) -> list[str]:
    """The last parts of each path, as few as tell it from the others. A report then carries no private folder."""
    parts = [Path(os.path.abspath(path)).parts for path in paths]
    endings = Counter(each[-count:] for each in set(parts) for count in range(1, len(each) + 1))
    return [
        str(Path(*next(each[-count:] for count in range(1, len(each) + 1) if endings[each[-count:]] == 1)))
        for each in parts
    ]


def read_runs(
    traces: Files, policies: Sequence[Policy], keep: Keep = "", **reading: Unpack[Reading]
) -> tuple[list[Run], list[str]]:
    """A Run for each trace, and a line for each file or folder that may hold one and could not be read.

    With `keep`, or with no Run at all, the first such line is raised as InputError.
    """
    options = make_options(policies, keep, **reading)
    found = find_traces(as_paths(traces))
    if not (paths := [*found.traces, *found.unreadable]):
        raise InputError("no trace given")
    names = dict(zip(paths, map(printable, short_names(paths)), strict=True))
    results = reduce_files(
        {path: names[path] for path in found.traces},
        options,
        reading.get("jobs", 1),
        reading.get("cluster"),
        reading.get("progress", lambda message: None),
    )
    reduced = {path: each for path, each in results.items() if isinstance(each, Reduced)}
    reasons = {path: each for path, each in results.items() if isinstance(each, str)} | found.unreadable
    if reasons and (keep or not reduced):
        (path, reason), *others = reasons.items()
        more = f" (and {len(others)} more files)" if others else ""
        raise InputError(printable(f"{path}: {reason}{more}"))
    copies = find_copies({path: each.identity for path, each in reduced.items()})
    for copy, kept in copies.items():
        if run_of(copy) != run_of(kept):
            reduced[kept].run.notes.append(f"{names[copy]} is the same run as {names[kept]}, and is counted once.")
    runs = [each.run for path, each in reduced.items() if path not in copies]
    if found.passed_over:
        runs[0].notes.append(_passed_over(found.passed_over))
    return runs, [f"{names[path]}: {printable(reason)}" for path, reason in reasons.items()]


def _passed_over(paths: Sequence[Path]) -> str:
    names = ", ".join(path.name for path in paths[:NAMED_FILES])
    more = f" and {len(paths) - NAMED_FILES:,} more" if len(paths) > NAMED_FILES else ""
    return printable(f"These are hidden or not traces, and were passed over: {names}{more}.")
