"""Finds the traces in folders. Whatever may be a trace and cannot be read is listed too, so that it gets reported."""

import os
import re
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
_ROCPROF_DOMAIN = re.compile(r"(^|_)(kernel_trace|counter_collection|results)$")
MTIME_SLACK_S = 2  # FAT's clock is this coarse, and a checkout writes its files in any order


@dataclass
class Found:
    traces: list[Path] = field(default_factory=list)
    unreadable: dict[Path, str] = field(default_factory=dict)  # with the reason
    passed_over: list[Path] = field(default_factory=list)  # not traces, and no trace's by-products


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


def run_name(path: Path) -> Path:
    """What the files of one run have in common: `7_kernel_trace.csv.gz` and `7_results.db` give `7`."""
    stem = re.sub(rf"\.({_TRACE_SUFFIXES})$", "", files.plain_name(path))
    return path.parent / (_ROCPROF_DOMAIN.sub("", stem) or ".")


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
        inner = {entry: None for entry in entries if os.path.isdir(entry)}
        pending += [each for each in inner if each.name != graph_capture.FOLDER and not each.name.startswith(".")]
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
    found.traces += _newer_of_report_and_export(kinds)
    runs = {run_name(path) for path in kinds}
    for path, refusal in others.items():
        name = files.plain_name(path)
        if any(path.parent / name[: cut.start()] in runs for cut in re.finditer(r"^|[._]", name)):
            continue  # such as 7_kernel_stats.csv beside 7_kernel_trace.csv
        if isinstance(refusal, ByProduct):
            found.unreadable[path] = str(refusal)
        elif not path.name.startswith("."):
            found.passed_over.append(path)


def _is_named_as_a_trace(path: Path) -> bool:
    return any(_TRACE_NAME.search(name) for name in (path.name.lower(), files.plain_name(path)))


def _newer_of_report_and_export(kinds: dict[Path, Kind]) -> list[Path]:
    """An nsys report and its export are one run. The export needs no nsys, so it is read unless it is stale."""
    reports = {run_name(path): path for path, kind in kinds.items() if kind is Kind.NSYS_REPORT}
    superseded = set()
    for path, kind in kinds.items():
        if kind is Kind.DATABASE and (report := reports.get(run_name(path))):
            is_stale = report.stat().st_mtime > path.stat().st_mtime + MTIME_SLACK_S
            superseded.add(path if is_stale else report)
    return [path for path in kinds if path not in superseded]
