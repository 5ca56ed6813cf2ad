"""The CSV of `nsys stats --report cuda_gpu_trace`."""

import re
from pathlib import Path

from auditor.errors import InputError
from auditor.model.gpu import Gpu
from auditor.readers import tables
from auditor.readers.trace import BLOCK, GRID, Trace, TraceBuilder

MIN_GRAPH_NS = 20_000  # a few small kernels


def matches(header: tables.Header) -> bool:
    return "grdx" in header.names


def read(path: Path, header: tables.Header) -> Trace:
    start, duration = header.pick("start (ns)", "start(ns)"), header.pick("duration (ns)", "duration(ns)")
    if not start or not duration:
        raise InputError("no Start (ns) and Duration (ns) columns; export again without --timeunit")
    optional = {axis: f"grd{axis[-1]}" for axis in GRID} | {axis: f"blk{axis[-1]}" for axis in BLOCK}
    optional |= {"correlation": "corrid", "process": "ctx", "stream": "strm"}
    # In MB, its default unit, the column is rounded to 1,000 bytes, which no longer identifies a tile.
    if shared := header.pick("dymsmem (b)", "dymsmem (bytes)"):
        optional["shared_bytes"] = shared
    integers = {"start_ns": start, "duration_ns": duration} | optional
    builder, names = TraceBuilder(), {}
    for chunk, strings in tables.batches(path, header, integers, {"name": "name", "device": "device"}, optional):
        devices = tables.numbers(chunk["device"], strings["device"])
        for code, device in set(zip(chunk["device"].tolist(), devices.tolist(), strict=True)):
            names[device] = re.sub(r"\s*\(\d+\)$", "", " ".join(strings["device"][code].split()))
        is_kernel = chunk["grid_x"] > 0  # copies and fills have no grid
        builder.add({name: c[is_kernel] for name, c in (chunk | {"device": devices}).items()}, strings["name"])
    trace = builder.build("nsys cuda_gpu_trace CSV")
    trace.gpus = {rank: Gpu.of(names[rank[1]], "") for rank in trace.ranks}
    trace.notes.append("This CSV names no processes; the SQLite export does.")
    if not trace.column("node").any() and (idle_ns := _long_pauses_ns(trace)):
        trace.add_gap(
            f"This CSV omits graphs that were traced as a whole, and they may fill its {idle_ns / 1e6:,.1f} ms of "
            "pauses. Audit the SQLite export."
        )
    return trace


def _long_pauses_ns(trace: Trace) -> int:
    """The time between a stream's kernels, in pauses that could hold a graph's replay."""
    start_ns, lane = trace.column("start_ns"), trace.column("lane")
    pauses_ns = (start_ns[1:] - (start_ns + trace.column("duration_ns"))[:-1])[lane[1:] == lane[:-1]]
    return int(pauses_ns[pauses_ns >= MIN_GRAPH_NS].sum())
