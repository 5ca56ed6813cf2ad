"""Nsight Systems SQLite exports, and `.nsys-rep` reports through `nsys export`."""

import shutil
import subprocess
from itertools import accumulate
from pathlib import Path

import pandas as pd

from auditor.errors import InputError
from auditor.model.gpu import Gpu, parse_arch
from auditor.readers.ranges import set_ranges
from auditor.readers.sqlite import Database
from auditor.readers.trace import NODE_COLUMNS, Trace, TraceBuilder, frame

REPORT_MAGIC = b"NVIDIA Tegra Profiler Report"
KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"
CALLS = "CUPTI_ACTIVITY_KIND_RUNTIME"
GRAPHS = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
NODES = "CUDA_GRAPH_NODE_EVENTS"
RANGES = "NVTX_EVENTS"
NOTES = "AUDITOR_NOTES"  # written by `audit scrub`, so that a copy keeps its original's caveats
PUSH_POP_RANGE, START_END_RANGE = 59, 60
MAX_CLONE_DEPTH = 16
# Fewer, wider integers are faster to hand over. CUDA's limits on each size make them fit.
BITS = {"grid_x": 31, "grid_y": 16, "grid_z": 16, "block_x": 11, "block_y": 11, "block_z": 8}
BITS |= {"process": 24, "device": 8, "stream": 31}


def _pid(column: str) -> str:
    return f"((ifnull({column}, 0) >> 24) & 16777215)"


def read(db: Database) -> Trace:
    trace = _kernels(db)
    trace.hidden = db.frame(
        GRAPHS, {"process": _pid("globalPid"), "device": "deviceId", "start_ns": "start", "duration_ns": "end - start"}
    )
    trace.gpus = _gpus(db, trace.ranks)
    if RANGES in db.tables:
        set_ranges(trace, _ranges(db))
    if trace.texts:
        trace.calls, trace.nodes = _calls(db), _nodes(db)
    if NOTES in db.tables:
        for text, partial in db.rows(f"select text, partial from {NOTES}"):
            trace.notes += [] if text in trace.notes else [str(text)]
            trace.partial |= bool(partial)
    return trace


def _kernels(db: Database) -> Trace:
    builder = TraceBuilder()
    if KERNELS in db.tables:
        name = "demangledName"
        if "mangledName" in db.column_names(KERNELS):
            name = "coalesce(demangledName, mangledName)"
        words = {
            "kernel": {"block_z": "blockZ", "block_y": "blockY", "block_x": "blockX", "name": name},
            "grid": {"grid_x": "gridX", "grid_y": "gridY", "grid_z": "gridZ"},
            "lane": {"stream": "streamId", "device": "deviceId", "process": "ifnull(globalPid, 0) >> 24"},
        }
        columns = {"start_ns": "start", "duration_ns": "end - start"}
        columns |= {"correlation": db.optional(KERNELS, "correlationId"), "node": db.optional(KERNELS, "graphNodeId")}
        if "dynamicSharedMemory" in db.column_names(KERNELS):
            columns["shared_bytes"] = "ifnull(dynamicSharedMemory, -1)"
        shifts: dict[str, int] = {}
        for word, parts in words.items():
            shifts |= dict(zip(parts, accumulate((BITS.get(part, 0) for part in parts), initial=0), strict=False))
            columns[word] = " | ".join(
                f"({value} << {shifts[part]})" if shifts[part] else value for part, value in parts.items()
            )
        names = _Strings(db)
        for chunk in db.chunks(KERNELS, columns):
            for word, parts in words.items():
                chunk |= {part: (chunk[word] >> shifts[part]) & ((1 << BITS.get(part, 33)) - 1) for part in parts}
            builder.add(chunk, names)
    return builder.build("Nsight Systems", marks_graphs=True)


class _Strings(dict[int, str]):
    """StringIds, fetched as asked for: it also holds the environment, and can have millions of rows."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def __missing__(self, key: int) -> str:
        for (value,) in self._db.rows("select value from StringIds where id = ?", key):
            return self.setdefault(key, str(value))
        raise KeyError(key)


def _gpus(db: Database, ranks: list[tuple[int, int]]) -> dict[tuple[int, int], Gpu]:
    table = "TARGET_INFO_GPU"
    present = db.column_names(table)
    if not {"id", "name", "computeMajor", "computeMinor"} <= present:
        return {}
    extra = ", ".join(c if c in present else "null" for c in ("smCount", "cuDevice", "chipName"))
    by_id, by_cuda_id = {}, {}
    for gpu_id, name, major, minor, sms, cuda_id, chip in db.rows(
        f"select id, name, computeMajor, computeMinor, {extra} from {table}"
    ):
        # Windows lists other vendors' adapters too, with compute capability 0.
        arch = f"sm{major}{minor}" if major else parse_arch(str(chip))
        if arch or NOTES in db.tables:
            by_id[gpu_id] = by_cuda_id[gpu_id if cuda_id is None else cuda_id] = Gpu.of(str(name or ""), arch, sms or 0)
    mapped = {}
    if "TARGET_INFO_CUDA_DEVICE" in db.tables:
        rows = db.rows("select pid, cudaId, gpuId from TARGET_INFO_CUDA_DEVICE")
        mapped = {(pid, cuda_id): by_id.get(gpu_id, Gpu()) for pid, cuda_id, gpu_id in rows}
    kinds = set(by_id.values())
    only = kinds.pop() if len(kinds) == 1 else Gpu()
    return {rank: mapped.get(rank) or by_cuda_id.get(rank[1], only) for rank in ranks}


def _ranges(db: Database) -> pd.DataFrame:
    raw = "text"
    if "textId" in db.column_names(RANGES):
        raw = "coalesce(text, (select value from StringIds where id = textId))"
    # PyTorch numbers each operator call. Without the numbers, a million texts are a few hundred.
    sizes = f"substr({raw}, instr({raw}, ', sizes = '))"
    text = (
        f"case when instr({raw}, ', sizes = ') then substr({raw}, 1, instr({raw}, ',') - 1)"
        f" || substr({sizes}, 1, instr({sizes} || ', input_op_ids', ', input_op_ids') - 1) else {raw} end"
    )
    where = (
        f"eventType in ({PUSH_POP_RANGE}, {START_END_RANGE}) and end is not null and globalTid is not null"
        f" and (instr({raw}, ', sizes = ') or not instr({raw}, ', op_id = '))"
    )
    return db.frame(RANGES, {"thread": "globalTid", "start_ns": "start", "end_ns": "end"}, where, text)


def _calls(db: Database) -> pd.DataFrame:
    columns = {"correlation": "correlationId", "thread": "globalTid", "time_ns": "start"}
    where = "correlationId is not null and globalTid is not null"
    if "nameId" in db.column_names(CALLS):
        launching = db.rows("select id from StringIds where value glob 'cu*Launch*' and typeof(id) = 'integer'")
        where = f"nameId in ({', '.join(str(key) for (key,) in launching)}) and {where}" if launching else where
    calls = db.frame(CALLS, columns, where)
    calls["process"] = ((calls["thread"].to_numpy() >> 24) & 0xFFFFFF).astype("int32")
    return calls


def _nodes(db: Database) -> pd.DataFrame:
    """When each graph node was first recorded. Instantiating a graph clones its nodes, maybe several times."""
    if not {"graphNodeId", "originalGraphNodeId"} <= db.column_names(NODES):
        return frame(NODE_COLUMNS)
    columns = {"process": _pid("globalTid"), "node": "graphNodeId", "original": "ifnull(originalGraphNodeId, 0)"}
    events = db.frame(NODES, columns | {"thread": "globalTid", "time_ns": "start"}, "globalTid is not null")
    events = events.sort_values(["original", "time_ns"], ascending=[False, True]).drop_duplicates(["process", "node"])
    clones = events.loc[events["original"] != 0, ["process", "node", "original"]]
    found = [events.loc[events["original"] == 0, NODE_COLUMNS]]
    while len(found[-1]) and len(found) < MAX_CLONE_DEPTH:
        originals = found[-1].rename(columns={"node": "original"})
        found.append(clones.merge(originals, on=["process", "original"])[NODE_COLUMNS])
    return pd.concat(found)


def export(report: Path, out: Path, nsys: str = "nsys") -> Path:
    """Convert a `.nsys-rep` report to SQLite."""
    if not shutil.which(nsys):
        raise InputError(
            "a .nsys-rep report needs nsys, which is not on PATH; "
            "run `nsys export --type sqlite` where it was captured, and audit the result"
        )
    command = [
        nsys,
        "export",
        "--type",
        "sqlite",
        "--force-overwrite",
        "true",
        "--output",
        str(out),
        str(report.resolve()),
    ]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    if done.returncode or not out.exists():
        said = " ".join((done.stderr or done.stdout).split())[-200:]
        raise InputError(f"nsys export failed; the report is damaged, or nsys is too old for it (nsys said: {said})")
    return out
