"""What every reader returns. Times are nanoseconds on the file's own clock; grids count workgroups."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

from auditor.columns import Column, distinct
from auditor.errors import InputError
from auditor.model.bounds import cdiv
from auditor.model.gpu import Gpu
from auditor.model.signature import Signature
from auditor.readers.growing import GrowingColumns

IN_GRAPH = -1  # the `node` of a kernel that a graph replayed, when the file has no id for the node
NOT_RECORDED = -1  # in a column of shared_bytes
CALL_COLUMNS = ["process", "correlation", "thread", "time_ns"]
NODE_COLUMNS = ["process", "node", "thread", "time_ns"]
RANGE_COLUMNS = ["thread", "start_ns", "end_ns", "text"]


class Lane(NamedTuple):
    """One stream, on which kernels run in order."""

    process: int
    device: int
    stream: int


def frame(columns: Sequence[str], rows: Sequence[Sequence[int]] = ()) -> pd.DataFrame:
    return pd.DataFrame(np.array(rows, np.int64).reshape(-1, len(columns)), columns=list(columns))


@dataclass
class Trace:
    """`kernels` is sorted by lane and time, with start_ns, duration_ns, signature, lane, correlation and node.

    `signature` and `lane` index the lists of those names; `node` is 0 outside graphs. `calls` and `nodes` say when
    a host thread launched a kernel or recorded a graph node; `ranges` are annotations on those threads, whose
    `text` indexes `texts`.
    """

    format: str
    kernels: pd.DataFrame
    signatures: list[Signature]
    lanes: list[Lane]
    gpus: dict[tuple[int, int], Gpu] = field(default_factory=dict)
    calls: pd.DataFrame = field(default_factory=lambda: frame(CALL_COLUMNS))
    nodes: pd.DataFrame = field(default_factory=lambda: frame(NODE_COLUMNS))
    ranges: pd.DataFrame = field(default_factory=lambda: frame(RANGE_COLUMNS))
    texts: list[str] = field(default_factory=list)
    hidden: pd.DataFrame = field(default_factory=lambda: frame(["process", "device", "start_ns", "duration_ns"]))
    notes: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # what the capture lacks, and how to get it
    generation: int = 0  # 0 for a profiler's own file, 1 for its scrubbed copy, 2 for a copy of that

    def add_gap(self, sentence: str) -> None:
        if not any(gap.startswith(sentence) for gap in self.gaps):
            self.gaps.append(sentence)

    @property
    def ranks(self) -> list[tuple[int, int]]:
        """Each (process, device) that did any work."""
        replayed = self.hidden[["process", "device"]].drop_duplicates().to_numpy().tolist()
        return sorted({lane[:2] for lane in self.lanes} | {(process, device) for process, device in replayed})

    def gpu(self, rank: tuple[int, int]) -> Gpu:
        return self.gpus.get(rank, Gpu())

    def column(self, name: str) -> Column:
        return self.kernels[name].to_numpy()


GRID = ("grid_x", "grid_y", "grid_z")
BLOCK = ("block_x", "block_y", "block_z")
_GEOMETRY = (*GRID, *BLOCK, "work_items")
_COLUMNS = ("start_ns", "duration_ns", "signature", "lane", "correlation", "node")
# Compilers name a lambda or an unnamed type after its source file, as in `(lambda at /home/me/gemm.cu:7:3)`.
_FOLDERS = re.compile(r"""(?<![^\s(<,'"=])[^\s(<,'"=/\\]*[/\\](?:[^/\\:()<>,]*[/\\])+""")

T = TypeVar("T")


class TraceBuilder:
    """Collects kernels a chunk at a time, keeping each distinct signature and lane once."""

    def __init__(self, expected_rows: int = 0) -> None:
        self._signatures: dict[Signature, int] = {}
        self._recorded: dict[tuple[str, tuple[int, ...]], int] = {}  # a signature's code, by how the file wrote it
        self._lanes: dict[Lane, int] = {}
        self._columns = GrowingColumns(expected_rows)

    def add(self, chunk: Mapping[str, Column], names: Mapping[int, str] | Sequence[str]) -> None:
        """Add integer columns: start_ns, duration_ns and `name` (a key of `names`), and whichever others are known.

        Where the column `work_items` is set, the grid counts threads and is converted here.
        """
        zeros = np.zeros(len(chunk["name"]), np.int64)
        shared_bytes = chunk["shared_bytes"] if "shared_bytes" in chunk else zeros + NOT_RECORDED
        signature, rows = _distinct_rows([chunk["name"], *(chunk.get(name, zeros) for name in _GEOMETRY), shared_bytes])
        try:
            codes = [self._code(names[row[0]], row[1:]) for row in rows]
        except KeyError as error:
            raise InputError(f"a kernel refers to name {error}, which the file lacks") from None
        lane, rows = _distinct_rows([chunk.get(name, zeros) for name in Lane._fields])
        lanes = [self._lanes.setdefault(Lane(*row), len(self._lanes)) for row in rows]
        columns = {name: chunk.get(name, zeros) for name in _COLUMNS}
        if "dispatch" in chunk:
            columns["dispatch"] = chunk["dispatch"]
        columns = {name: column.astype(np.int64, copy=False) for name, column in columns.items()}
        columns |= {
            "signature": np.array(codes, np.int32).take(signature),
            "lane": np.array(lanes, np.int32).take(lane),
        }
        self._columns.append(columns)

    def _code(self, name: str, geometry: tuple[int, ...]) -> int:
        code = self._recorded.get((name, geometry))
        if code is None:
            code = self._signatures.setdefault(_signature(name, *geometry), len(self._signatures))
            self._recorded[name, geometry] = code
        return code

    def build(self, format: str, *, marks_graphs: bool = False) -> Trace:
        """Unless the format `marks_graphs`, kernels that share one launch call are taken as a graph's replay."""
        columns = self._columns.take() or {name: np.empty(0, np.int64) for name in _COLUMNS}
        signatures, columns["signature"] = _renumber(self._signatures, columns["signature"], _signature_order)
        lanes, columns["lane"] = _renumber(self._lanes, columns["lane"], tuple)
        _sort(columns, len(lanes))
        if not marks_graphs:
            process = np.array([lane.process for lane in lanes], np.int64)[columns["lane"]]
            call, _ = distinct(process, columns["correlation"])
            shared = (np.bincount(call)[call] > 1) & (columns["correlation"] > 0)
            columns["node"][shared & (columns["node"] == 0)] = IN_GRAPH
        untimed = _clear_untimed(columns["start_ns"], columns["duration_ns"])
        trace = Trace(format, pd.DataFrame(columns, copy=False), signatures, lanes)
        if signatures and not signatures[0].name:  # it sorts first
            trace.add_gap("Some kernels have no name, and may be GEMMs. Audit the profiler's own file.")
        if untimed:
            trace.add_gap(f"{untimed:,} kernels have a zero or negative duration, so times are too low. Capture again.")
        return trace


def _clear_untimed(start_ns: Column, duration_ns: Column) -> int:
    """Set the durations that cannot be right to 0, and count them."""
    untimed = (duration_ns <= 0) | (start_ns < 0)
    # Old PyTorch profiles count whole microseconds, so their shortest kernels take 0 or 1.
    if untimed.any() and (duration_ns == 1000).any() and not (duration_ns % 1000).any():
        untimed = (duration_ns < 0) | (start_ns < 0)
    duration_ns[untimed] = 0
    return int(untimed.sum())


def _distinct_rows(columns: list[Column]) -> tuple[Column, list[tuple[int, ...]]]:
    codes, example = distinct(*columns)
    return codes, list(zip(*(column[example].tolist() for column in columns), strict=True))


def _signature(name: str, *geometry: int) -> Signature:
    x, y, z, threads_x, threads_y, threads_z, in_work_items, shared_bytes = geometry
    name = name.strip().strip('"').removesuffix(".kd").removesuffix(" [clone .kd]").removesuffix(" (.kd)")
    if "/" in name or "\\" in name:
        name = _FOLDERS.sub("", name)
    if min(x, threads_x) <= 0 or min(y, z, threads_y, threads_z) < 0:
        return Signature(name)
    if in_work_items:
        x, y, z = cdiv(x, threads_x), cdiv(y, max(threads_y, 1)), cdiv(z, max(threads_z, 1))
    return Signature(name, (x, y, z), (threads_x, threads_y, threads_z), shared_bytes if shared_bytes >= 0 else None)


def _signature_order(each: Signature) -> tuple:
    return each.name, each.grid, each.block, NOT_RECORDED if each.shared_bytes is None else each.shared_bytes


def _renumber(known: dict[T, int], codes: Column, order: Callable[[T], tuple]) -> tuple[list[T], Column]:
    """Number things in sorted order, so that the order of the file's rows changes nothing."""
    items = sorted(known, key=order)
    return items, np.argsort([known[item] for item in items]).astype(np.int32)[codes]


def _sort(columns: dict[str, Column], lanes: int) -> None:
    """By lane and time; kernels that start together, by correlation and signature."""

    def reorder(order: Column) -> None:
        for name in columns:
            columns[name] = columns[name][order]

    def follows(compare: np.ufunc) -> Column:
        """Whether each start compares so with the one before it on its lane."""
        lane, start_ns = columns["lane"], columns["start_ns"]
        return (lane[1:] == lane[:-1]) & compare(start_ns[1:], start_ns[:-1])

    if (columns["lane"][1:] < columns["lane"][:-1]).any():
        reorder(np.argsort(columns["lane"].astype(np.min_scalar_type(lanes)), kind="stable"))
    if follows(np.less).any():
        reorder(np.lexsort((columns["start_ns"], columns["lane"].astype(np.min_scalar_type(lanes)))))
    tied = np.flatnonzero(follows(np.equal))
    tied = np.union1d(tied, tied + 1)
    order = tied[np.lexsort([columns[name][tied] for name in ("signature", "correlation", "start_ns", "lane")])]
    for column in columns.values():
        column[tied] = column[order]
