"""Tells when several files are one run in several forms, such as a trace, its CSV and its scrubbed copy."""

import zlib
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from auditor.readers.folders import run_of
from auditor.readers.trace import Trace


class Form(NamedTuple):
    """The lowest is the one to read."""

    generation: int
    is_bare: bool  # a CSV or JSON may lack the processes, GPU or markers that a database has
    lacks_axes: bool
    format: str


class Identity(NamedTuple):
    timing: tuple[int, int, int]  # the kernels' count, and sums of their starts and durations: no two runs share them
    names_crc: int
    form: Form

    @classmethod
    def of(cls, trace: Trace) -> "Identity":
        timing = len(trace.kernels), int(trace.column("start_ns").sum()), int(trace.column("duration_ns").sum())
        lacks_axes = not any(each.has_axes for each in trace.signatures)
        names = dict.fromkeys(each.name for each in trace.signatures)
        form = Form(trace.generation, trace.format.endswith(("CSV", "JSON")), lacks_axes, trace.format)
        return cls(timing, zlib.crc32("".join(names).encode(errors="replace")), form)

    def has_the_kernels_of(self, other: "Identity") -> bool:
        """A profiler's formats spell one kernel in different ways, so only the times can tie them together."""
        are_originals = not self.form.generation and not other.form.generation
        return self.names_crc == other.names_crc or (are_originals and self.form.format != other.form.format)


def find_copies(identities: Mapping[Path, Identity]) -> dict[Path, Path]:
    """Each file that repeats another in a different form or packing, with the one to keep.

    Files of one form and different names are left as they are: they are ranks, which may run in lockstep.
    """
    by_timing = defaultdict(list)
    for path, identity in identities.items():
        if identity.timing[0]:
            by_timing[identity.timing].append(path)
    copies = {}
    for paths in by_timing.values():
        best = min(paths, key=lambda path: identities[path].form)
        first_named: dict[tuple[Path, str], Path] = {}
        for path in paths:
            if not identities[path].has_the_kernels_of(identities[best]):
                continue
            kept = first_named.setdefault(run_of(path), path) if identities[path] == identities[best] else best
            if kept != path:
                copies[path] = kept
    return copies
