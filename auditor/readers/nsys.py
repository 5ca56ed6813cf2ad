"""Nsight Systems SQLite exports, and `.nsys-rep` reports through `nsys export`."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd

from auditor.columns import Column
from auditor.errors import InputError
from auditor.model.gpu import Gpu, parse_arch
from auditor.readers import losses
from auditor.readers.losses import Call
from auditor.readers.ranges import set_ranges
from auditor.readers.sqlite import Among, Chunk, Database, Stored, joined
from auditor.readers.trace import BLOCK, CALL_COLUMNS, GRID, NODE_COLUMNS, NOT_RECORDED, Trace, TraceBuilder, frame

REPORT_MAGIC = b"NVIDIA Tegra Profiler Report"
KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"
CALLS = "CUPTI_ACTIVITY_KIND_RUNTIME"
GRAPHS = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
OTHER_WORK = (GRAPHS, "CUPTI_ACTIVITY_KIND_MEMCPY", "CUPTI_ACTIVITY_KIND_MEMSET")
NODES = "CUDA_GRAPH_NODE_EVENTS"
RANGES = "NVTX_EVENTS"
DIAGNOSTICS = "DIAGNOSTIC_EVENT"
NOTES = "AUDITOR_NOTES"  # written by `audit scrub`, so that a copy keeps its original's notes and gaps
PUSH_POP_RANGE, START_END_RANGE = 59, 60
MAX_CLONE_DEPTH = 16  # real nodes are cloned once or twice; this ends a damaged file's loop
PID_SHIFT, PID_MASK = 24, 0xFFFFFF  # a globalPid or globalTid holds the process id in these bits
NO_NAME = -1
_UNFLUSHED = "nsys stopped while the program ran, so the capture may end a little early."

_KERNEL_COLUMNS = {
    "start_ns": Stored("start"),
    "end_ns": Stored("end"),
    "name": Stored("demangledName", NO_NAME),
    "mangled": Stored("mangledName", NO_NAME),
    **{axis: Stored(f"grid{axis[-1].upper()}") for axis in GRID},
    **{axis: Stored(f"block{axis[-1].upper()}") for axis in BLOCK},
    "shared_bytes": Stored("dynamicSharedMemory", NOT_RECORDED),
    "process": Stored("globalPid", 0),
    "device": Stored("deviceId"),
    "stream": Stored("streamId"),
    "correlation": Stored("correlationId", 0),
    "node": Stored("graphNodeId", 0),
}


def _pid(column: str) -> str:
    return f"((ifnull({column}, 0) >> {PID_SHIFT}) & {PID_MASK})"


def _process(global_ids: Column) -> Column:
    return (global_ids >> PID_SHIFT).astype(np.int32) & PID_MASK


def read(db: Database) -> Trace:
    trace = _kernels(db)
    trace.hidden = db.frame(
        GRAPHS, {"process": _pid("globalPid"), "device": "deviceId", "start_ns": "start", "duration_ns": "end - start"}
    )
    trace.gpus = _gpus(db, trace.ranks)
    if RANGES in db.tables:
        set_ranges(trace, _ranges(db))
    _read_calls(db, trace)
    losses.check_replays(trace)
    _add_warnings(db, trace)
    if NOTES in db.tables:
        _add_kept_notes(db, trace)
    return trace


def _kernels(db: Database) -> Trace:
    builder = TraceBuilder(db.most_rows(KERNELS))
    names: dict[int, str] = {}
    for chunk in db.scan(KERNELS, _KERNEL_COLUMNS):
        np.copyto(chunk["name"], chunk["mangled"], where=chunk["name"] == NO_NAME)
        # StringIds also holds the environment, and can have millions of rows, so only the names in use are fetched.
        if new := set(pd.unique(chunk["name"]).tolist()) - names.keys():
            names |= db.strings("StringIds", "value", new)
        chunk["duration_ns"], chunk["process"] = chunk["end_ns"] - chunk["start_ns"], _process(chunk["process"])
        builder.add(chunk, names)
    return builder.build("Nsight Systems", marks_graphs=True)


def _read_calls(db: Database, trace: Trace) -> None:
    calls = _calls(db, with_threads=bool(trace.texts))
    losses.check_launches(trace, calls, lambda: _other_work(db), _last_call_ns(db))
    if trace.texts:
        trace.calls, trace.nodes = calls[CALL_COLUMNS], _nodes(db)


def _calls(db: Database, with_threads: bool) -> pd.DataFrame:
    """The calls that launch kernels or capture graphs, with their `kind`. One that failed, or lacks an id, is OTHER."""
    columns = {"correlation": Stored("correlationId", 0), "thread": Stored("globalTid", 0), "time_ns": Stored("start")}
    columns |= {"name": Stored("nameId", NO_NAME), "status": Stored("returnValue", 0)}
    kinds, among = {}, None
    if "nameId" in db.column_names(CALLS):
        kinds = losses.calls_named_in(db, "StringIds", "value")
        among = Among("nameId", list(kinds))

    def described(chunk: Chunk) -> Chunk:
        kind = losses.kind_column(chunk["name"], kinds)
        kind[(chunk["status"] != 0) | (chunk["correlation"] == 0) | (chunk["thread"] == 0)] = Call.OTHER
        chunk |= {"kind": kind, "process": _process(chunk["thread"])}
        return {name: chunk[name] for name in kept}

    kept = [name for name in (*CALL_COLUMNS, "kind") if with_threads or name != "thread"]
    return joined(map(described, db.scan(CALLS, columns, among)), kept, db.most_rows(CALLS))


def _last_call_ns(db: Database) -> int:
    """Calls are stored nearly in order, so the last rows spare a scan."""
    if "end" not in db.column_names(CALLS):
        return 0
    last_rows = f"select end from {CALLS} order by rowid desc limit 1000"
    return db.rows(f"select ifnull(max(end + 0), 0) from ({last_rows})")[0][0]


def _other_work(db: Database) -> pd.DataFrame:
    columns = {"process": _pid("globalPid"), "correlation": "ifnull(correlationId, 0)"}
    tables = [table for table in OTHER_WORK if {"globalPid", "correlationId"} <= db.column_names(table)]
    return pd.concat([frame(list(columns)), *(db.frame(table, columns) for table in tables)])


def _add_warnings(db: Database, trace: Trace) -> None:
    """nsys's own word on lost events, for the processes that ran kernels. Its text can hold paths, and is not kept."""
    if not {"text", "globalPid"} <= db.column_names(DIAGNOSTICS):
        return
    processes = {0} | {process for process, _ in trace.ranks}
    for text, process in db.rows(f"select text, {_pid('globalPid')} from {DIAGNOSTICS} where text glob '*CU[DP]*'"):
        if process not in processes:
            continue
        # Incomplete events are those that were in flight when the capture ended.
        if re.search(r"(?i)\b(lost|dropped|overflow)", str(text)) and not re.search(r"incomplete|:\s*0\b", str(text)):
            trace.add_gap("nsys reports that it dropped CUDA events. Capture again over a shorter time.")
        elif str(text).startswith("Not all CUDA events") and _UNFLUSHED not in trace.notes:
            trace.notes.append(_UNFLUSHED)


def _add_kept_notes(db: Database, trace: Trace) -> None:
    trace.generation = max(db.rows("pragma user_version")[0][0], 1)
    for text, is_gap in db.rows(f"select text, partial from {NOTES}"):
        if is_gap:
            trace.add_gap(str(text))
        elif text not in trace.notes:
            trace.notes.append(str(text))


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


def export(report: Path, out: Path) -> Path:
    """Convert a `.nsys-rep` report to SQLite."""
    if not shutil.which("nsys"):
        raise InputError(
            "a .nsys-rep report needs nsys, which is not on PATH; "
            "run `nsys export --type sqlite` where it was captured, and audit the result"
        )
    options = ["--type", "sqlite", "--force-overwrite", "true", "--output", str(out)]
    command = ["nsys", "export", *options, str(report.resolve())]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    if done.returncode or not out.exists():
        said = " ".join((done.stderr or done.stdout).split())[-200:]
        raise InputError(f"nsys export failed; the report is damaged, or nsys is too old for it (nsys said: {said})")
    return out
