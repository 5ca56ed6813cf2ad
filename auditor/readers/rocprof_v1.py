"""The SQLite database and the Chrome JSON of rocprof v1. Its CSV is read with the others, in `rocprof_csv`."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from auditor.errors import InputError
from auditor.model.gpu import Gpu
from auditor.readers.documents import decode_json
from auditor.readers.sqlite import Database
from auditor.readers.trace import BLOCK, GRID, Trace, TraceBuilder, frame

Record = dict[str, Any]
_NOT_KERNELS = re.compile(r"Copy[A-Z]\w*|FillBuffer|Marker|<barrier packet>")
_SIZES = re.compile(r"numBlocks\(\{z\((\d+)\) y\((\d+)\) x\((\d+)\}\) dimBlocks\(\{z\((\d+)\) y\((\d+)\) x\((\d+)")
_COLUMNS = ["start_ns", "duration_ns", "process", "device", "stream", *GRID, *BLOCK, "work_items"]


def read_database(db: Database, path: Path) -> Trace:
    def records(table: str) -> list[Record]:
        names = [name for (name,) in db.rows("select name from pragma_table_info(?)", table)]
        return [dict(zip(names, row, strict=True)) for row in db.rows(f"select * from {table}")] if names else []

    # In a HIP trace KERN is empty, and a kernel's sizes are in the argument text of the call with its Index.
    arguments = {call["Index"]: call["args"] for call in records("HIP")}
    operations = [op | {"args": arguments.get(op["Index"], "")} for op in records("OPS")]
    return _build(records("KERN") or operations, path)


class _Event(msgspec.Struct, gc=False):
    args: Record = {}


class _Document(msgspec.Struct):
    traceEvents: list[_Event]


def read_json(plain: Path, path: Path) -> Trace:
    records = [event.args for event in decode_json(plain, _Document).traceEvents]
    return _build([r for r in records if "KernelName" in r] or [r for r in records if "dev-id" in r], path)


def _build(records: Iterable[Record], path: Path) -> Trace:
    names, rows = [], []
    for record in records:
        name = str(record.get("KernelName") or record.get("Name"))
        if not _NOT_KERNELS.fullmatch(name):
            names.append(name)
            try:
                rows.append(_row(record))
            except (KeyError, TypeError, ValueError):
                raise InputError(f"kernel {len(names)} lacks its times or sizes; capture with --timestamp on") from None
    codes, unique = pd.factorize(pd.Series(names, dtype=object))
    table, builder = frame(_COLUMNS, rows), TraceBuilder()
    builder.add({name: table[name].to_numpy() for name in _COLUMNS} | {"name": codes}, list(unique))
    trace = builder.build("rocprof v1")
    add_sysinfo(trace, path)
    return trace


def _row(record: Record) -> list[int]:
    start_ns = int(record["BeginNs"])
    head = [start_ns, int(record["EndNs"]) - start_ns, int(record["pid"])]
    if "grd" in record:
        lane = [int(record["gpu-id"]), int(record["queue-id"])]
        return [*head, *lane, int(record["grd"]), 0, 0, int(record["wgr"]), 0, 0, 1]
    sizes = _SIZES.search(str(record.get("args")))
    geometry = [int(sizes[group]) for group in (3, 2, 1, 6, 5, 4)] if sizes else [0] * 6
    return [*head, int(record["dev-id"]), int(record["queue-id"]), *geometry, 0]


def add_sysinfo(trace: Trace, path: Path) -> None:
    """Name the GPUs from the rocminfo listing that rocprof v1 leaves beside its results."""
    listing = path.with_name(path.name.split(".")[0] + ".sysinfo.txt")
    if listing.is_file():
        agent = r"Name: +(gfx\w+)\s.*?Marketing Name: +([^\n]*?) *\n.*?Node: +(\d+).*?Compute Unit: +(\d+)"
        found = re.findall(agent, listing.read_text(errors="replace"), re.DOTALL)
        gpus = {int(node): Gpu.of(name, arch, int(units)) for arch, name, node, units in found}
        trace.gpus = {rank: gpus.get(rank[1], Gpu()) for rank in trace.ranks}
