"""The kernel CSV of rocprofv3 (with its sibling files), rocprofv2 and rocprof v1."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd

from auditor.columns import distinct
from auditor.errors import InputError
from auditor.model.gpu import Gpu
from auditor.readers import losses, tables
from auditor.readers.files import COMPRESSED_SUFFIXES, head_text, unpacked
from auditor.readers.ranges import set_ranges
from auditor.readers.rocprof_v1 import add_sysinfo
from auditor.readers.trace import BLOCK, GRID, Trace, TraceBuilder

_SPELLINGS = {
    "start_ns": ("start_timestamp", "beginns"),
    "end_ns": ("end_timestamp", "endns"),
    "grid_x": ("grid_size_x", "grid_size", "grd"),
    "block_x": ("workgroup_size_x", "workgroup_size", "wgr"),
    **{axis: (f"grid_size_{axis[-1]}",) for axis in GRID[1:]},
    **{axis: (f"workgroup_size_{axis[-1]}",) for axis in BLOCK[1:]},
    "process": ("pid",),
    "queue": ("queue_id", "queue-id"),
    "stream": ("stream_id",),
    "correlation": ("correlation_id",),
    "dispatch": ("dispatch_id", "index"),
}
_HOST = {"thread": "thread_id", "start_ns": "start_timestamp", "end_ns": "end_timestamp"}


def matches(header: tables.Header) -> bool:
    return bool(header.pick("kernel_name", "kernelname") and header.pick("agent_id", "gpu_id", "gpu-id", "dispatch_id"))


def read(plain: Path, header: tables.Header, path: Path) -> Trace:
    integers = {new: name for new, spellings in _SPELLINGS.items() if (name := header.pick(*spellings))}
    for needed in ("start_ns", "end_ns"):
        integers.setdefault(needed, _SPELLINGS[needed][0])
    texts = {
        "name": header.pick("kernel_name") or "kernelname",
        "device": header.pick("gpu_id", "gpu-id") or "agent_id",
    }
    if counters := "counter_name" in header.names:
        integers["dispatch"] = "dispatch_id"
    builder, seen = TraceBuilder(), np.empty(0, np.int64)
    for chunk, strings in tables.batches(plain, header, integers, texts):
        if counters:  # one row for each counter of a dispatch
            rows = distinct(chunk["dispatch"])[1]
            rows = rows[~np.isin(chunk["dispatch"][rows], seen)]
            chunk = {name: column[rows] for name, column in chunk.items()}
            seen = np.concatenate([seen, chunk["dispatch"]])
        tables.refuse_rounded(header, chunk["start_ns"], chunk["end_ns"])
        zeros = np.zeros_like(chunk["start_ns"])
        chunk["duration_ns"], chunk["work_items"] = chunk["end_ns"] - chunk["start_ns"], zeros + 1
        chunk["device"] = tables.numbers(chunk["device"], strings["device"])
        chunk["stream"] = chunk.get("stream", zeros) << 16 | chunk.get("queue", zeros)
        builder.add(chunk, strings["name"])
    trace = builder.build("rocprof CSV")
    add_sysinfo(trace, path)
    _add_siblings(trace, path)
    return trace


def _add_siblings(trace: Trace, path: Path) -> None:
    prefix = path.name.rpartition("kernel_trace")[0] or path.name.rpartition("counter_collection")[0]
    if not prefix and not path.name.startswith(("kernel_trace", "counter_collection")):
        return

    def sibling(domain: str, integers: Mapping[str, str], texts: Mapping[str, str]) -> pd.DataFrame | None:
        files = (path.with_name(f"{prefix}{domain}.csv{suffix}") for suffix in ("", *COMPRESSED_SUFFIXES))
        file = next((file for file in files if file.is_file()), None)
        return _read_sibling(file, integers, texts) if file else None

    texts = {"arch": "name", "name": "product_name"}
    agents = sibling("agent_info", {"id": "logical_node_id", "units": "cu_count"}, texts)
    if agents is not None:
        gpus = {a["id"]: Gpu.of(a["name"], a["arch"], a["units"]) for a in agents.to_dict("records")}
        kinds = {gpu for gpu in gpus.values() if gpu.arch}  # --agent-index can renumber them
        trace.gpus = {r: next(iter(kinds)) if len(kinds) == 1 else gpus.get(r[1], Gpu()) for r in trace.ranks}
    with suppress(InputError):  # the summary is only a check
        summary = sibling("kernel_stats", {"calls": "calls"}, {})
        if summary is not None and (lacking := summary["calls"].sum() - len(trace.kernels)) > 0:
            trace.add_gap(f"The CSV lacks {lacking:,} kernels that its _kernel_stats.csv counts. Copy it again.")
    if (markers := sibling("marker_api_trace", _HOST, {"text": "function"})) is not None:
        set_ranges(trace, markers)
    columns = {"thread": "thread_id", "time_ns": "start_timestamp", "correlation": "correlation_id"}
    for domain in ("hip_api_trace", "hip_runtime_trace"):
        if (calls := sibling(domain, columns, {"name": "function"})) is not None:
            codes, names = pd.factorize(calls.pop("name"))
            kind = np.array([losses.Call.named(name) for name in names], np.int8)
            trace.calls = calls.assign(process=0)
            losses.check_launches(trace, trace.calls.assign(kind=kind[codes]))


def _read_sibling(file: Path, integers: Mapping[str, str], texts: Mapping[str, str]) -> pd.DataFrame | None:
    with _naming(file), unpacked(file) as plain:
        header = tables.find_header(head_text(plain))
        if header is None:
            raise InputError("no header line")
        frames = [
            pd.DataFrame(chunk | {name: np.array(values, object)[chunk[name]] for name, values in strings.items()})
            for chunk, strings in tables.batches(plain, header, integers, texts)
        ]
    return pd.concat(frames) if frames else None


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"its sibling {file.name}: {error}") from None
