"""Ties a trace's annotations, which lie on host threads, to the GEMMs that were launched inside them."""

import numpy as np
import pandas as pd

from auditor.columns import Column, take
from auditor.model.call import Call
from auditor.model.step import Step
from auditor.readers.ranges import host_moments, open_text
from auditor.readers.trace import Trace
from auditor.shapes.annotations import described_call, marked_step

MARKER_REACH_NS = 100_000_000  # a library that loads its kernel on first use launches this long after its marker


class Marks:
    """A trace's ranges, each distinct text parsed once."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        calls: dict[Call, int] = {}
        steps: dict[Step, int] = {}
        call_of_text, step_of_text = np.full(len(trace.texts), -1), np.full(len(trace.texts), -1)
        for code, text in enumerate(trace.texts):
            if step := marked_step(text):
                step_of_text[code] = steps.setdefault(step, len(steps))
            elif call := described_call(text):
                call_of_text[code] = calls.setdefault(call, len(calls))
        self.calls, self.steps = list(calls), list(steps)
        self.understood_texts = [
            trace.texts[code] for code in np.flatnonzero((call_of_text >= 0) | (step_of_text >= 0))
        ]
        ranges, text = trace.ranges, trace.ranges["text"].to_numpy()
        described = ranges.assign(text=call_of_text[text])[call_of_text[text] >= 0]
        is_marker = np.array([each.shape.source == "marker" for each in self.calls], bool)[described["text"]]
        self._operators, self._markers = described[~is_marker], described[is_marker]
        marked = ranges[step_of_text[text] >= 0]
        self.step_of_range = step_of_text[marked["text"].to_numpy()]  # indexes `steps`
        self._step_ranges = marked.assign(text=np.arange(len(marked)))

    def at(self, rows: Column, is_blas: Column) -> tuple[Column, Column]:
        """For GEMM launches, their index in `calls` and in `step_of_range`, or -1."""
        unmarked = np.full(len(rows), -1, np.int32)
        if not self.understood_texts:
            return unmarked, unmarked
        thread, time_ns = host_moments(self._trace, rows, "correlation")
        step_range = open_text(self._step_ranges, thread, time_ns)
        if not self.calls:
            return unmarked, step_range
        # An operator ran when its graph was recorded, not when the graph was replayed.
        replayed = self._trace.column("node")[rows] != 0
        thread[replayed], time_ns[replayed] = host_moments(self._trace, rows[replayed], "node")
        call = open_text(self._operators, thread, time_ns)
        if len(self._markers):
            asked = np.flatnonzero(is_blas & (call < 0))
            call[asked] = _marker_before(self._markers, thread[asked], time_ns[asked])
        return call, step_range


def _marker_before(markers: pd.DataFrame, thread: Column, time_ns: Column) -> Column:
    """Some releases close the marker before they launch; it then belongs to the thread's next launch."""
    found = open_text(markers, thread, time_ns)
    for one, own in markers.sort_values("start_ns").groupby("thread"):
        rows = np.flatnonzero(thread == one)
        rows = rows[np.argsort(time_ns[rows])]
        latest = np.searchsorted(own["start_ns"].to_numpy(), time_ns[rows], "right") - 1
        is_first = np.diff(latest, prepend=-1) > 0
        near = time_ns[rows] - take(own["end_ns"].to_numpy(), latest) < MARKER_REACH_NS
        chosen = is_first & near & (found[rows] < 0)
        found[rows[chosen]] = own["text"].to_numpy()[latest[chosen]]
    return found
