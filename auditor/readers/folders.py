"""Finds the traces in folders. Whatever may be a trace and cannot be read is listed too, so that it gets reported."""

import os
import re
import shutil
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from auditor.errors import InputError
from auditor.readers import files, graph_capture
from auditor.readers.kinds import ByProduct, Kind, NotATrace, Unrecognised, kind_of

_TRACE_SUFFIXES = r"sqlite3?|db|rpd|csv|json|nsys-rep|qdrep"
# A file that is named so, and cannot be read, is a missing rank. That includes archives and unfinished downloads.
_TRACE_NAME = re.compile(rf"\.(({_TRACE_SUFFIXES})(\.(part|partial|tmp|br|lzma|z|enc|gpg))?|tar|tgz|zip|7z|rar)$")
# What profilers add to a run's name, in each of the files that they write for it.
_AFTER_RUN_NAME = re.compile(
    r"((^|_)((kernel|hip_api|hip_runtime|marker_api|cuda_gpu)_trace|kernel_stats|counter_collection|results))?"
    rf"(\.stats)?(\.({_TRACE_SUFFIXES}|qdstrm|pftrace))?$"
)
# These are not worth a note.
_NEVER_A_TRACE = re.compile(r"^\.|(\.md|\.html|\.sysinfo\.txt|agent_info\.csv|_api_(trace|stats)\.csv|config\.json)$")
MTIME_SLACK_S = 2  # FAT's clock is this coarse, and a checkout writes its files in any order


@dataclass
class Found:
    traces: list[Path] = field(default_factory=list)
    unreadable: dict[Path, str] = field(default_factory=dict)  # with the reason
    passed_over: list[Path] = field(default_factory=list)  # hidden folders, and files that are no part of a run


def find_traces(inputs: Iterable[Path]) -> Found:
    """Files as given, and the traces under each folder. A file that several links lead to is listed once."""
    found = Found()
    for given in inputs:
        if not os.path.isdir(given):
            found.traces.append(given)
            continue
        known = len(found.traces) + len(found.unreadable)
        for paths in _folders(given, found):
            _sort_out(paths, found)
        if len(found.traces) + len(found.unreadable) == known:
            raise InputError(f"{given}: no traces in this directory")
    by_target = {os.path.realpath(path): path for path in reversed(found.traces)}
    found.traces = [path for path in dict.fromkeys(found.traces) if by_target[os.path.realpath(path)] == path]
    return found


def run_of(path: Path) -> tuple[Path, str]:
    """What the files of one run have in common: `7_kernel_trace.csv.gz` and `7_results.db` give their folder and 7."""
    return path.parent, _AFTER_RUN_NAME.sub("", files.plain_name(path))


def _folders(top: Path, found: Found) -> Iterator[list[Path]]:
    """The files of each folder, through links. Hidden folders belong to other tools, such as git."""
    pending, seen = deque([top]), set()
    while pending:
        folder = pending.popleft()
        if os.path.realpath(folder) in seen:
            continue
        seen.add(os.path.realpath(folder))
        try:
            entries = sorted(folder.iterdir())
        except OSError as error:
            found.unreadable[folder] = f"cannot list this folder: {error.strerror}"
            continue
        inner = {entry for entry in entries if os.path.isdir(entry)}
        searched = [each for each in sorted(inner) if each.name != graph_capture.FOLDER]
        pending += [each for each in searched if not each.name.startswith(".")]
        found.passed_over += [each for each in searched if each.name.startswith(".") and each.name != ".git"]
        yield [entry for entry in entries if entry not in inner]


def _sort_out(paths: list[Path], found: Found) -> None:
    """Add the files of one folder."""
    kinds: dict[Path, Kind] = {}
    others: dict[Path, InputError] = {}
    for path in paths:
        try:
            kinds[path] = kind_of(path)
        except (NotATrace, ByProduct) as error:
            others[path] = error
        except Unrecognised as error:
            if _is_named_as_a_trace(path) and not path.name.startswith("."):
                found.unreadable[path] = str(error)
            else:
                others[path] = error
        except InputError as error:
            found.unreadable[path] = str(error)
        except OSError as error:
            found.unreadable[path] = error.strerror or str(error)
    _choose_among_exports(kinds, found)
    found.traces += kinds
    by_run = {run_of(path): path for path in kinds}
    for path, refusal in others.items():
        trace = by_run.get(run_of(path))
        if isinstance(refusal, ByProduct):
            if not trace or (path.suffix == ".qdstrm" and _is_newer(path, trace)):
                found.unreadable[path] = str(refusal)
        elif not trace and not _NEVER_A_TRACE.search(files.plain_name(path)):
            found.passed_over.append(path)


def _is_named_as_a_trace(path: Path) -> bool:
    return any(_TRACE_NAME.search(name) for name in (path.name.lower(), files.plain_name(path)))


def _choose_among_exports(kinds: dict[Path, Kind], found: Found) -> None:
    """An nsys report and its exports are one run. An export needs no nsys, so it is read unless it is stale."""
    reports = {run_of(path): path for path, kind in kinds.items() if kind is Kind.NSYS_REPORT}
    exports = [
        path for path, kind in kinds.items() if kind in (Kind.DATABASE, Kind.NSYS_CSV) and run_of(path) in reports
    ]
    stale = {path for path in exports if _is_newer(reports[run_of(path)], path)}
    exported = {run_of(path) for path in exports if path not in stale}
    for export in sorted(stale):
        del kinds[export]
        report = reports[run_of(export)]
        if run_of(export) not in exported and not shutil.which("nsys"):
            kinds.pop(report, None)
            found.unreadable[export] = f"older than {report.name}; export that again, or name this file to audit it"
    for run in exported:
        del kinds[reports[run]]


def _is_newer(one: Path, other: Path) -> bool:
    return one.stat().st_mtime > other.stat().st_mtime + MTIME_SLACK_S
