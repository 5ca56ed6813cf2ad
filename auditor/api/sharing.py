"""Copies that are safe to share."""

from pathlib import Path

from auditor.api.reading import File, Files, as_paths
from auditor.capture.scrub import write_trace
from auditor.errors import InputError
from auditor.readers import find_traces, read_trace
from auditor.saving import check_output


def scrub(trace: File, copy: File, captures: Files | None = None) -> None:
    """Write a copy that audits the same and holds nothing else. A name that ends in .xz or .gz is compressed."""
    first, *others = find_traces(as_paths(trace))
    if others:
        raise InputError(f"{trace}: holds {len(others) + 1} traces; scrub them one at a time")
    check_output(Path(copy), [first])
    write_trace(read_trace(first, as_paths(captures)), Path(copy))
