"""Joins a profile of a graph's capture pass, which has the operators, to a profile of its replays, which has none."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from auditor.columns import Column
from auditor.errors import InputError
from auditor.readers import kineto
from auditor.readers.files import unpacked
from auditor.readers.ranges import open_text, set_ranges
from auditor.readers.trace import IN_GRAPH, NODE_COLUMNS, RANGE_COLUMNS, Trace, frame

FOLDER = "capture_traces"
_CAPTURE_THREAD = -2  # no real thread has this id; node n is recorded on it at time n


class Graph(NamedTuple):
    names: tuple[str, ...]  # of its kernels
    operators: tuple[str, ...]  # the GEMM operator that launched each, or ""


def beside(path: Path) -> list[Path]:
    """The capture profiles that vLLM and SGLang write next to a replay profile."""
    files = (path.parent / FOLDER).glob("*.json*")
    return sorted(file for file in files if not file.name.startswith("execution_details"))


def join(trace: Trace, captures: Sequence[Path]) -> None:
    """Give a replayed kernel its operator, where exactly one captured graph has the replay's kernels in order."""
    graphs = {graph for path in captures for graph in _graphs(path)}
    replays = trace.kernels[trace.kernels["node"] != 0].sort_values("start_ns").groupby("correlation")
    all_names = np.array([each.name for each in trace.signatures], object)
    node, texts, unmatched = trace.column("node").copy(), [""], 0
    nodes_of: dict[tuple[str, ...], Column | None] = {}
    for _, replay in replays:
        names = tuple(all_names[replay["signature"]])
        if names not in nodes_of:
            operators = _operators(names, graphs)
            nodes_of[names] = len(texts) + np.arange(len(names)) if operators else None
            texts += operators
        unmatched += nodes_of[names] is None
        node[replay.index] = IN_GRAPH if nodes_of[names] is None else nodes_of[names]
    trace.kernels["node"] = node
    trace.nodes = frame(NODE_COLUMNS, [(0, n, _CAPTURE_THREAD, n) for n in range(1, len(texts))])
    recorded = [(_CAPTURE_THREAD, n, n, text) for n, text in enumerate(texts) if text]
    own = trace.ranges.assign(text=[trace.texts[code] for code in trace.ranges["text"]])
    set_ranges(trace, pd.concat([own, pd.DataFrame(recorded, columns=RANGE_COLUMNS)]))
    if unmatched:
        trace.notes.append(
            f"{unmatched:,} of {replays.ngroups:,} graph replays do not line up with exactly one captured graph, "
            "so the capture profile gives them no shapes."
        )


def _operators(names: tuple[str, ...], graphs: set[Graph]) -> tuple[str, ...]:
    """The operator of each replayed kernel, from the only graph that fits; else none."""
    fitting = {graph.operators for graph in graphs if graph.names == names}
    fitting = fitting or {found for graph in graphs if (found := _but_for_one_kernel(names, graph))}
    return fitting.pop() if len(fitting) == 1 else ()


def _but_for_one_kernel(names: tuple[str, ...], graph: Graph) -> tuple[str, ...]:
    """The graph's operators, if the replay has one kernel more, fewer or different."""
    head, tail = _shared_start(names, graph.names), _shared_start(names[::-1], graph.names[::-1])
    if abs(len(names) - len(graph.names)) > 1 or head + tail < max(len(names), len(graph.names)) - 1:
        return ()
    if len(names) == len(graph.names) and graph.operators[head]:
        return ()  # another kernel for the same GEMM: this graph may be for another batch size
    # Where the odd kernel is one of several alike in a row, it is unknown which.
    shorter = min(len(names), len(graph.names))
    head, tail = min(head, shorter - tail), min(tail, shorter - head)
    return graph.operators[:head] + ("",) * (len(names) - head - tail) + graph.operators[len(graph.names) - tail :]


def _shared_start(ours: Sequence[str], theirs: Sequence[str]) -> int:
    differing = (at for at, (one, other) in enumerate(zip(ours, theirs, strict=False)) if one != other)
    return next(differing, min(len(ours), len(theirs)))


def _graphs(path: Path) -> Iterator[Graph]:
    try:
        with unpacked(path) as plain:
            profile = kineto.Profile.load(plain)
    except (InputError, OSError) as error:
        raise InputError(f"capture profile {path}: {error}") from None
    ranges = profile.ranges()
    ranges = ranges[ranges["text"].astype(str).str.contains(", sizes = ")]
    texts = [*ranges["text"], ""]
    ranges = ranges.assign(text=np.arange(len(ranges)))
    launches: list[kineto.Event] = []
    for call in sorted(profile.events["call"], key=lambda call: call.ts):
        if "StreamBeginCapture" in call.name:
            launches = []
        elif "StreamEndCapture" in call.name:
            found = open_text(ranges, kineto.threads(launches), kineto.nanoseconds([each.ts for each in launches]))
            yield Graph(tuple(each.args.kernel for each in launches), tuple(texts[code] for code in found))
        elif call.args.kernel:
            launches.append(call)
