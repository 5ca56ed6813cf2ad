"""What every reader returns. Times are nanoseconds on the file's own clock; grids count workgroups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from auditor.columns import Column, distinct
from auditor.errors import InputError
from auditor.model.gpu import Gpu
from auditor.model.signature import Signature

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
    partial: bool = False

    @property
    def gaps(self) -> list[str]:
        """What the capture lacks, and how to get it."""
        return ["some kernels have no valid duration"] if self.partial else []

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
_SIGNATURE = ("name", *GRID, *BLOCK, "work_items")


class TraceBuilder:
    """Collects kernels a chunk at a time, keeping each distinct signature and lane once."""

    def __init__(self) -> None:
        self._signatures: dict[Signature, int] = {}
        self._lanes: dict[Lane, int] = {}
        self._chunks: dict[str, list[Column]] = {
            name: [np.empty(0, np.int32 if name in ("signature", "lane") else np.int64)]
            for name in ("start_ns", "duration_ns", "signature", "lane", "correlation", "node")
        }

    def add(self, chunk: Mapping[str, Column], names: Mapping[int, str] | Sequence[str]) -> None:
        """Add integer columns: start_ns, duration_ns and `name` (a key of `names`), and whichever others are known.

        Where the column `work_items` is set, the grid counts threads and is converted here.
        """
        zeros = np.zeros(len(chunk["name"]), np.int64)
        shared = chunk.get("shared_bytes", zeros + NOT_RECORDED)
        signature, rows = _distinct_rows([*(chunk.get(name, zeros) for name in _SIGNATURE), shared])
        try:
            found = [_signature(names[row[0]], row[1:4], row[4:7], bool(row[7]), row[8]) for row in rows]
        except KeyError as error:
            raise InputError(f"a kernel refers to name {error}, which the file lacks") from None
        self._chunks["signature"].append(_intern(self._signatures, found)[signature])
        lane, rows = _distinct_rows([chunk.get(name, zeros) for name in Lane._fields])
        self._chunks["lane"].append(_intern(self._lanes, [Lane(*row) for row in rows])[lane])
        for name in ("start_ns", "duration_ns", "correlation", "node"):
            self._chunks[name].append(chunk.get(name, zeros))

    def build(self, format: str, *, marks_graphs: bool = False) -> Trace:
        """Unless the format `marks_graphs`, kernels that share one launch call are taken as a graph's replay."""
        columns = {name: np.concatenate(self._chunks.pop(name)) for name in list(self._chunks)}
        signatures, columns["signature"] = _renumber(self._signatures, columns["signature"])
        lanes, columns["lane"] = _renumber(self._lanes, columns["lane"])
        _sort(columns)
        if not marks_graphs:
            process = np.array([lane.process for lane in lanes], np.int64)[columns["lane"]]
            call, _ = distinct(process, columns["correlation"])
            shared = (np.bincount(call)[call] > 1) & (columns["correlation"] > 0)
            columns["node"][shared & (columns["node"] == 0)] = IN_GRAPH
        untimed = (columns["duration_ns"] <= 0) | (columns["start_ns"] < 0)
        columns["duration_ns"][untimed] = 0
        trace = Trace(format, pd.DataFrame(columns, copy=False), signatures, lanes)
        if untimed.any():
            trace.partial = True
            trace.notes.append(f"{untimed.sum():,} kernels have a zero or negative duration, so times are too low.")
        return trace


def _distinct_rows(columns: list[Column]) -> tuple[Column, list[tuple[int, ...]]]:
    codes, example = distinct(*columns)
    return codes, list(zip(*(column[example].tolist() for column in columns), strict=True))


@lru_cache(maxsize=1 << 16)
def _signature(name: str, grid: Sequence[int], block: Sequence[int], work_items: bool, shared_bytes: int) -> Signature:
    name = name.strip().strip('"').removesuffix(".kd").removesuffix(" [clone .kd]").removesuffix(" (.kd)")
    if min(grid[0], block[0]) <= 0 or min(*grid, *block) < 0:
        return Signature(name)
    x, y, z = (-(-size // max(threads, 1)) if work_items else size for size, threads in zip(grid, block, strict=True))
    return Signature(name, (x, y, z), (block[0], block[1], block[2]), shared_bytes if shared_bytes >= 0 else None)


def _intern(known: dict, found: list) -> Column:
    return np.array([known.setdefault(item, len(known)) for item in found], np.int32)


def _renumber(known: dict, codes: Column) -> tuple[list, Column]:
    """Number things in sorted order, so that the order of the file's rows changes nothing."""
    items = sorted(known, key=lambda item: tuple(NOT_RECORDED if part is None else part for part in item))
    return items, np.argsort([known[item] for item in items]).astype(np.int32)[codes]


def _sort(columns: dict[str, Column]) -> None:
    lane, start = columns["lane"], columns["start_ns"]
    if ((lane[1:] > lane[:-1]) | ((lane[1:] == lane[:-1]) & (start[1:] > start[:-1]))).all():
        return
    order = np.lexsort((start, lane))
    if (np.diff(start[order]) == 0).any():
        order = np.lexsort((columns["signature"], columns["correlation"], start, lane))
    for name in columns:
        columns[name] = columns[name][order]
