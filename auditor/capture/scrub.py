"""Writes a Trace in the layout of an Nsight Systems export. Only what an audit reads is written."""

import bz2
import gzip
import lzma
import shutil
import sqlite3
import tempfile
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from auditor.columns import take
from auditor.errors import InputError
from auditor.readers import nsys
from auditor.readers.sqlite import CHUNK_ROWS
from auditor.readers.trace import Trace
from auditor.saving import replacing
from auditor.shapes.annotations import essence

_OPENERS: dict[str, Any] = {".xz": lzma.open, ".gz": gzip.open, ".bz2": bz2.open}
_GEOMETRY = ("gridX", "gridY", "gridZ", "blockX", "blockY", "blockZ")


def write_trace(trace: Trace, output: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="audit-") as folder, replacing(output) as draft:
        plain = Path(folder, "copy")
        with closing(sqlite3.connect(plain)) as db, db:
            _kernels(db, trace)
            _gpus(db, trace)
            _annotations(db, trace)
            remarks = [*trace.notes, *trace.gaps]
            _table(db, nsys.NOTES, {"text": remarks, "partial": [text in trace.gaps for text in remarks]})
            db.execute(f"pragma user_version = {trace.generation + 1}")
        with plain.open("rb") as source, _OPENERS.get(output.suffix.lower(), open)(draft, "wb") as target:
            shutil.copyfileobj(source, target)


def _table(db: sqlite3.Connection, name: str, columns: Mapping[str, Any]) -> None:
    arrays = [np.asarray(column, object if isinstance(column, list) else None) for column in columns.values()]
    names = ", ".join("id integer primary key" if column == "id" else f'"{column}"' for column in columns)
    db.execute(f"create table {name} ({names})")
    for first in range(0, len(arrays[0]), CHUNK_ROWS):
        rows = zip(*(array[first : first + CHUNK_ROWS].tolist() for array in arrays), strict=True)
        db.executemany(f"insert into {name} values ({', '.join('?' * len(arrays))})", rows)


def _kernels(db: sqlite3.Connection, trace: Trace) -> None:
    name, names = pd.factorize(np.array([each.name for each in trace.signatures], object))
    geometry = np.array([(*each.grid, *each.block) for each in trace.signatures], np.int64).reshape(-1, 6)
    lanes = np.array(trace.lanes, np.int64).reshape(-1, 3)
    if (lanes[:, 0] & ~nsys.PID_MASK).any():
        raise InputError("cannot scrub: a process id is outside the range that an Nsight export holds")
    signature, lane, start_ns = trace.column("signature"), lanes[trace.column("lane")], trace.column("start_ns")
    columns = {"start": start_ns, "end": start_ns + trace.column("duration_ns"), "demangledName": name[signature]}
    columns |= {"globalPid": lane[:, 0] << nsys.PID_SHIFT, "deviceId": lane[:, 1], "streamId": lane[:, 2]}
    columns |= {"correlationId": trace.column("correlation"), "graphNodeId": trace.column("node")}
    columns["dynamicSharedMemory"] = np.array([each.shared_bytes for each in trace.signatures], object)[signature]
    _table(db, nsys.KERNELS, columns | {axis: geometry[signature, index] for index, axis in enumerate(_GEOMETRY)})
    _table(db, "StringIds", {"id": np.arange(len(names)), "value": names})
    hidden = trace.hidden
    times = {"start": hidden["start_ns"], "end": hidden["start_ns"] + hidden["duration_ns"]}
    _table(
        db,
        nsys.GRAPHS,
        times | {"globalPid": hidden["process"].to_numpy() << nsys.PID_SHIFT, "deviceId": hidden["device"]},
    )


def _gpus(db: sqlite3.Connection, trace: Trace) -> None:
    gpus, ids = [trace.gpu(rank) for rank in trace.ranks], np.arange(len(trace.ranks))
    columns = {"id": ids, "name": [gpu.name for gpu in gpus], "smCount": [gpu.sms for gpu in gpus]}
    capability = [int(gpu.arch[2:]) if gpu.arch.startswith("sm") else 0 for gpu in gpus]
    columns |= {"computeMajor": [each // 10 for each in capability], "computeMinor": [each % 10 for each in capability]}
    _table(db, "TARGET_INFO_GPU", columns | {"chipName": [gpu.arch for gpu in gpus]})
    ranks = np.array(trace.ranks, np.int64).reshape(-1, 2)
    _table(db, "TARGET_INFO_CUDA_DEVICE", {"pid": ranks[:, 0], "cudaId": ranks[:, 1], "gpuId": ids})


def _annotations(db: sqlite3.Connection, trace: Trace) -> None:
    """Ranges are rewritten from what the audit understood of them, and threads are renumbered."""
    texts = np.array([essence(text) for text in trace.texts], object)
    ranges = trace.ranges[texts.astype(bool)[trace.ranges["text"]]]
    if ranges.empty:
        return
    calls, nodes = trace.calls[trace.calls["correlation"].isin(trace.column("correlation"))], trace.nodes
    owners = pd.concat([each[["thread", "process"]] for each in (calls, nodes)]).drop_duplicates("thread")
    ids = (owners["process"].to_numpy(np.int64) << nsys.PID_SHIFT) + np.arange(1, len(owners) + 1)

    def renumbered(frame: pd.DataFrame) -> Any:
        return take(ids, pd.Index(owners["thread"]).get_indexer(frame["thread"]), 0)

    spans = {
        "start": ranges["start_ns"],
        "end": ranges["end_ns"],
        "eventType": np.full(len(ranges), nsys.PUSH_POP_RANGE),
    }
    _table(db, nsys.RANGES, spans | {"globalTid": renumbered(ranges), "text": texts[ranges["text"]]})
    _table(
        db,
        nsys.CALLS,
        {"start": calls["time_ns"], "globalTid": renumbered(calls), "correlationId": calls["correlation"]},
    )
    links = {"graphNodeId": nodes["node"], "originalGraphNodeId": np.zeros(len(nodes), int)}
    _table(db, nsys.NODES, {"start": nodes["time_ns"], "globalTid": renumbered(nodes)} | links)
