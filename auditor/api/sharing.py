"""Copies that are safe to share, and outputs that are safe to write."""

import re
from collections.abc import Iterable
from pathlib import Path

from auditor.api.reading import File, Files, as_paths
from auditor.capture.scrub import write_trace
from auditor.errors import InputError
from auditor.readers import read_trace
from auditor.readers.files import head
from auditor.readers.folders import find_traces
from auditor.readers.kinds import may_hold_a_trace
from auditor.saving import check_output, is_replaced

# How a tuning table and a model's config begin. No report begins so.
_TABLE_OR_CONFIG = re.compile(rb'\s*\{[^\[]{0,400}"(BLOCK_SIZE_M|architectures|hidden_size|model_type)"\s*:')


def protect(output: Path, inputs: Iterable[Path]) -> None:
    """Raise InputError if `output` is an input, or a file that a glob such as `-o *.sqlite` put in its place."""
    check_output(output, inputs)
    if not is_replaced(output):
        return
    if may_hold_a_trace(output):
        raise InputError(f"{output}: holds a trace or binary data; write elsewhere, or remove it first")
    if _TABLE_OR_CONFIG.match(head(output, 1024)):
        raise InputError(f"{output}: holds a tuning table or a model's config; write elsewhere, or remove it first")


def scrub(trace: File, copy: File, captures: Files | None = None) -> None:
    """Write a copy that audits the same and holds nothing else. A name that ends in .xz, .gz or .bz2 is compressed."""
    found = find_traces(as_paths(trace))
    for path, reason in found.unreadable.items():
        raise InputError(f"{path}: {reason}")
    if len(found.traces) > 1:
        raise InputError(f"{trace}: holds {len(found.traces)} traces; scrub them one at a time")
    protect(Path(copy), [Path(trace), *as_paths(captures)])
    write_trace(read_trace(found.traces[0], as_paths(captures)), Path(copy))
