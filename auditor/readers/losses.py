"""Finds out whether a profiler lost kernels, from what else it recorded. Each check adds to the trace's gaps."""

import re
from collections.abc import Callable, Iterator, Mapping
from enum import IntEnum
from functools import cache

import numpy as np
import pandas as pd

from auditor.columns import Column
from auditor.readers.sqlite import CHUNK_ROWS, Database, quote
from auditor.readers.trace import Trace, frame

# A profiler stops its records of the host and of the GPU a little apart: 1.2 ms at most in the public captures.
MAX_EDGE_NS = 20_000_000
MAX_EDGE_SHARE = 0.01  # of the capture, so that a short one is not all edge
MAX_QUEUED_LAUNCHES = 2048  # the driver blocks the host at about 1,024 pending launches
MIN_KERNEL_NS = 1000  # an empty kernel and its dispatch take longer
REORDERING_NS = 1_000_000  # how far queues may run dispatches out of order, when a hole among them is measured
GRAPH_ID_SHIFT = 32  # CUPTI puts a graph's id in the upper half of its nodes' ids

_CURE = "Capture again over a shorter time, and let the program end by itself or stop the profiler first."


class Call(IntEnum):
    """What a call of the CUDA or HIP API does to kernels."""

    OTHER = 0
    LAUNCH = 1  # of a kernel or a graph
    BEGIN_CAPTURE = 2  # from here on, launches are recorded into a graph, and run nothing
    END_CAPTURE = 3

    @classmethod
    def named(cls, name: str) -> "Call":
        if re.match(r"(cu|hip)\w*Launch(?!HostFunc|Config|Attribute)", name):
            return cls.LAUNCH
        if "StreamBeginCapture" in name:
            return cls.BEGIN_CAPTURE
        return cls.END_CAPTURE if "StreamEndCapture" in name else cls.OTHER


def calls_named_in(db: Database, table: str, column: str) -> dict[int, Call]:
    """By their ids in a table of strings, the calls that launch kernels or capture graphs."""
    likely = f"{column} glob '[ch][ui]*Launch*' or {column} glob '[ch][ui]*Capture*'"
    rows = db.rows(f"select id, {column} from {quote(table)} where ({likely}) and typeof(id) = 'integer'")
    return {key: kind for key, name in rows if (kind := Call.named(str(name)))}


def kind_column(name: Column, kinds: Mapping[int, Call]) -> Column:
    column = np.zeros(len(name), np.int8)
    for key, kind in kinds.items():
        column[name == key] = kind
    return column


def _no_other_work() -> pd.DataFrame:
    return frame(["process", "correlation"])


def check_launches(
    trace: Trace, calls: pd.DataFrame, other_work: Callable[[], pd.DataFrame] = _no_other_work, last_call_ns: int = 0
) -> None:
    """Every launch call has a kernel, unless it was recorded into a graph or the capture's window cut it.

    `calls` has process, correlation, time_ns and kind (a Call). `other_work` gives the process and correlation of
    copies, fills and graphs traced as a whole, which also answer a launch. `last_call_ns` is when the last call of any
    kind returned, such as a wait for the GPU.
    """
    rows_of, process = dict(_processes(trace)), calls["process"].to_numpy()
    other_work, lost = cache(other_work), 0
    for one in pd.unique(process):
        own = calls if (process == one).all() else calls[process == one]
        kernels = trace.kernels[rows_of.get(one, slice(0))]
        ids = kernels["correlation"].to_numpy()
        is_missing = (own["kind"].to_numpy() == Call.LAUNCH) & ~_among(own["correlation"].to_numpy(), ids)
        if not is_missing.any():
            continue
        missing = own[is_missing].drop_duplicates("correlation")  # a runtime call and the driver's share an id
        others = other_work()
        missing = missing[~missing["correlation"].isin(others.loc[others["process"] == one, "correlation"])]
        missing = missing[~_in_graph_capture(missing, own)]
        missing = missing[~_cut_by_the_window(missing, own, kernels, last_call_ns)]
        lost += max(len(missing) - int((ids <= 0).sum()), 0)  # a kernel without an id may be any call's
    if lost:
        trace.add_gap(f"The profiler lost kernels: it has none for {lost:,} of the launch calls. {_CURE}")


def launch_calls(db: Database, table: str, columns: Mapping[str, str], kinds: Mapping[int, Call]) -> pd.DataFrame:
    """The calls that `check_launches` takes. `columns` has SQL for process, correlation, time_ns and name."""
    calls = db.frame(table, columns, f"{columns['name']} in ({', '.join(map(str, kinds))})")
    return calls.assign(kind=kind_column(calls["name"].to_numpy(), kinds))


def check_replays(trace: Trace) -> None:
    """Every replay of a CUDA graph runs as many kernels, but for those that the capture's window cuts."""
    lost = 0
    for _, rows in _processes(trace):
        lane, correlation, node = (trace.column(name)[rows] for name in ("lane", "correlation", "node"))
        replayed = (node >= 1 << GRAPH_ID_SHIFT) & (correlation > 0)
        if not replayed.any():
            continue
        # Each run is a replay's kernels on one stream.
        changes = _changes(correlation) | _changes(lane) | _changes(replayed)
        firsts = np.flatnonzero(replayed & changes)
        lasts = np.flatnonzero(replayed & np.append(changes[1:], True))
        runs = pd.DataFrame({"launch": correlation[firsts], "lane": lane[firsts], "kernels": lasts - firsts + 1})
        runs["graph"] = node[firsts] >> GRAPH_ID_SHIFT
        replays = runs.groupby("launch").agg(graph=("graph", "min"), kernels=("kernels", "sum"))
        lacking = replays.groupby("graph")["kernels"].transform("max") - replays["kernels"]
        at_edges = runs.groupby("lane")["launch"].agg(["min", "max"]).to_numpy().ravel()
        lost += int(lacking.drop(at_edges).sum())
    if lost:
        trace.add_gap(f"The profiler lost kernels: replays of graphs lack {lost:,} that other replays have. {_CURE}")


def check_dispatches(trace: Trace) -> None:
    """rocprof numbers each process's dispatches without a break. This takes the column `dispatch` off the kernels."""
    if "dispatch" not in trace.kernels:
        return
    numbers, lost = trace.kernels.pop("dispatch").to_numpy(), 0
    for _, rows in _processes(trace):
        ids = numbers[rows]
        if np.ptp(ids) < len(ids):
            continue
        order = np.argsort(ids, kind="stable")
        steps = np.diff(ids[order])
        before = np.flatnonzero(steps > 1)
        holes, start_ns = steps[before] - 1, trace.column("start_ns")[rows]
        pause_ns = np.abs(start_ns[order[before + 1]] - start_ns[order[before]]) + REORDERING_NS
        lost += int(holes[holes * MIN_KERNEL_NS <= pause_ns].sum())  # a larger jump is where two files were joined
    if lost:
        trace.add_gap(
            f"The dispatch ids skip {lost:,} kernels. Audit the profiler's own file, captured without a kernel filter."
        )


def _processes(trace: Trace) -> Iterator[tuple[int, slice]]:
    """Each process, and its rows of the kernels."""
    processes, first_lanes = np.unique([lane.process for lane in trace.lanes], return_index=True)
    bounds = [*np.searchsorted(trace.column("lane"), first_lanes.astype(np.int32)).tolist(), len(trace.kernels)]
    for index, process in enumerate(processes.tolist()):
        yield process, slice(bounds[index], bounds[index + 1])


def _changes(values: Column) -> Column:
    changed = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=changed[1:])
    return changed


def _among(wanted: Column, ids: Column) -> Column:
    """`np.isin`, for ids that are nearly in order and come in runs."""
    if not len(ids):
        return np.zeros(len(wanted), bool)
    ids = ids[_changes(ids)]
    ids.sort(kind="stable")
    parts = np.array_split(wanted, len(wanted) // CHUNK_ROWS + 1)  # to keep the indexes small
    return np.concatenate([ids.take(np.searchsorted(ids, part), mode="clip") == part for part in parts])


def _in_graph_capture(missing: pd.DataFrame, calls: pd.DataFrame) -> Column:
    marks = calls[calls["kind"] > Call.LAUNCH].sort_values("time_ns")
    kinds = np.array([Call.OTHER, *marks["kind"], Call.OTHER])
    passed = np.searchsorted(marks["time_ns"].to_numpy(), missing["time_ns"].to_numpy())
    return (kinds[passed] == Call.BEGIN_CAPTURE) | (kinds[passed + 1] == Call.END_CAPTURE)


def _cut_by_the_window(missing: pd.DataFrame, calls: pd.DataFrame, kernels: pd.DataFrame, last_call_ns: int) -> Column:
    """Whether each launch came as the capture began or ended, or was then still waiting behind a busy stream.

    Correlation ids rise in the order of a process's calls.
    """
    if kernels.empty:
        return np.zeros(len(missing), bool)
    time_ns, ids = missing["time_ns"].to_numpy(), missing["correlation"].to_numpy()
    last_rows = np.flatnonzero(np.diff(kernels["lane"].to_numpy(), append=-1))
    last = kernels.iloc[last_rows]  # of each stream
    idle_from_ns = (last["start_ns"] + last["duration_ns"]).to_numpy()
    begin_ns, end_ns = calls["time_ns"].min(), max(calls["time_ns"].max(), idle_from_ns.max(), last_call_ns)
    edge_ns = min(MAX_EDGE_NS, MAX_EDGE_SHARE * (end_ns - begin_ns))
    is_first = (time_ns <= begin_ns + edge_ns) & (ids < kernels["correlation"].min())
    is_last = (time_ns >= end_ns - edge_ns) & (ids > last["correlation"].max())
    # The kernel that was running when the capture ended has no record either.
    is_busy = idle_from_ns >= end_ns - edge_ns - kernels["duration_ns"].max()
    is_queued = ids > last["correlation"].to_numpy()[is_busy].min(initial=np.iinfo(np.int64).max)
    return is_first | is_last | (is_queued & (is_queued.sum() <= MAX_QUEUED_LAUNCHES))
