"""Joins a profile of a graph's capture pass, which has the operators, to a profile of its replays, which has none."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from auditor.errors import InputError
from auditor.readers import kineto
from auditor.readers.files import unpacked
from auditor.readers.ranges import open_text, set_ranges
from auditor.readers.trace import NODE_COLUMNS, RANGE_COLUMNS, Trace, frame

FOLDER = "capture_traces"
_CAPTURE_THREAD = -2  # no real thread has this id; node n is recorded on it at time n

Graph = tuple[tuple[str, ...], tuple[str, ...]]  # its kernels' names, and the operator that launched each


def beside(path: Path) -> list[Path]:
    """The capture profiles that vLLM and SGLang write next to a replay profile."""
    files = (path.parent / FOLDER).glob("*.json*")
    return sorted(file for file in files if not file.name.startswith("execution_details"))


def join(trace: Trace, captures: Sequence[Path]) -> None:
    """Give a replayed kernel its operator, where exactly one captured graph has the replay's kernels in order."""
    operators: dict[tuple[str, ...], set[tuple[str, ...]]] = defaultdict(set)
    for path in captures:
        for names, launched_by in _graphs(path):
            operators[names].add(launched_by)
    replays = trace.kernels[trace.kernels["node"] != 0].sort_values("start_ns").groupby("correlation")
    node, first_node, texts, unmatched = trace.column("node").copy(), {}, [""], 0
    for _, replay in replays:
        names = tuple(trace.signatures[code].name for code in replay["signature"])
        if len(operators[names]) != 1:
            unmatched += 1
            continue
        if names not in first_node:
            first_node[names] = len(texts)
            texts.extend(*operators[names])
        node[replay.index] = first_node[names] + np.arange(len(names))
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
            yield tuple(each.args.kernel for each in launches), tuple(texts[code] for code in found)
        elif call.args.kernel:
            launches.append(call)
