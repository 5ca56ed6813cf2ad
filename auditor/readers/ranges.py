"""Host-side annotations: storing their text once, and finding the one that was open at a launch."""

import numpy as np
import pandas as pd

from auditor.columns import Column, find, take
from auditor.readers.trace import RANGE_COLUMNS, Trace


def set_ranges(trace: Trace, ranges: pd.DataFrame) -> None:
    """Store ranges whose `text` column holds strings."""
    codes, texts = pd.factorize(ranges["text"].to_numpy(object))
    trace.ranges = ranges.assign(text=codes)[RANGE_COLUMNS].astype(np.int64)
    trace.texts = list(texts)


def host_moments(trace: Trace, rows: Column, by: str) -> tuple[Column, Column]:
    """The thread and time of each kernel's launch call (by `correlation`) or graph node (by `node`), or -1.

    Both kinds of id repeat between processes.
    """
    table = trace.calls if by == "correlation" else trace.nodes
    process = np.array([lane.process for lane in trace.lanes], np.int64)[trace.column("lane")[rows]]
    ids = trace.column(by)[rows]
    found = np.full(len(rows), -1)
    for one in pd.unique(process):
        theirs, ours = np.flatnonzero(table["process"].to_numpy() == one), (process == one) & (ids > 0)
        found[ours] = take(theirs, find(table[by].to_numpy()[theirs], ids[ours]))
    return take(table["thread"].to_numpy(), found), take(table["time_ns"].to_numpy(), found)


def open_text(ranges: pd.DataFrame, thread: Column, time_ns: Column) -> Column:
    """The `text` of the innermost range that was open on each thread at each time, or -1."""
    found = np.full(len(thread), -1)
    for one, own in ranges.groupby("thread"):
        own = own.iloc[np.lexsort((own["text"], -own["end_ns"], own["start_ns"]))]
        end_ns = own["end_ns"].to_numpy()
        parent = np.arange(len(own)) - 1
        _climb(parent, parent, end_ns, end_ns)
        asked = np.flatnonzero(thread == one)
        inner = np.searchsorted(own["start_ns"].to_numpy(), time_ns[asked], "right") - 1
        _climb(inner, parent, end_ns, time_ns[asked])
        found[asked] = take(own["text"].to_numpy(), inner)
    return found


def _climb(at: Column, parent: Column, end_ns: Column, until_ns: Column) -> None:
    """Move each of `at` up through `parent` to the first range that lasts until the given time."""
    moving = np.arange(len(at))
    while len(moving := moving[(at[moving] >= 0) & (end_ns[at[moving]] < until_ns[moving])]):
        at[moving] = parent[at[moving]]
