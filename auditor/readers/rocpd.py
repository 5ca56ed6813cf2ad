"""rocpd, the SQLite database that rocprofv3 writes by default."""

import numpy as np
import pandas as pd

from auditor.errors import InputError
from auditor.model.gpu import Gpu
from auditor.readers import losses
from auditor.readers.ranges import set_ranges
from auditor.readers.sqlite import Database, Stored, quote
from auditor.readers.trace import BLOCK, GRID, Trace, TraceBuilder

DISPATCHES = "rocpd_kernel_dispatch"
_DISPATCH_COLUMNS = {
    "start_ns": Stored("start"),
    "end_ns": Stored("end"),
    "name": Stored("kernel_id"),
    **{axis: Stored(f"grid_size_{axis[-1]}") for axis in GRID},
    **{axis: Stored(f"workgroup_size_{axis[-1]}") for axis in BLOCK},
    "process": Stored("pid"),
    "device": Stored("agent_id"),
    "stream": Stored("stream_id", 0),
    "queue": Stored("queue_id", 0),
    "dispatch": Stored("dispatch_id", 0),
}


def read(db: Database) -> Trace:
    real = db.rows("select name from sqlite_master where type = 'table' order by name")
    processes = [_Process(db, name.removeprefix(DISPATCHES)) for (name,) in real if name.startswith(DISPATCHES)]
    if not processes:
        raise InputError(f"{DISPATCHES} is a view with no table under it")
    builder = TraceBuilder(sum(db.most_rows(each.table("kernel_dispatch")) for each in processes))
    for process in processes:
        process.add_kernels(builder)
    trace = builder.build("rocpd")
    gpus = {agent: gpu for process in processes for agent, gpu in process.gpus().items()}
    trace.gpus = {rank: gpus.get(rank[1], Gpu()) for rank in trace.ranks}
    markers = {process: ranges for process in processes if len(ranges := process.markers())}
    if markers:
        set_ranges(trace, pd.concat(markers.values()))
        trace.calls = pd.concat([process.calls() for process in markers])
    losses.check_launches(trace, pd.concat([process.launch_calls() for process in processes]))
    return trace


class _Process:
    """One process's tables, whose names end in its GUID. The views on top join eight tables a row, and are slow."""

    def __init__(self, db: Database, suffix: str) -> None:
        self._db, self._suffix = db, suffix
        self._events, self._strings = quote(self.table("event")), quote(self.table("string"))
        # `stack_id` links a kernel to its launch call; `correlation_id` is the user's external id.
        self._stack_id = f"ifnull((select stack_id from {self._events} where id = t.event_id), 0)"
        self._is_marker = (
            f"(select s.string like 'MARKER%' from {self._events} e join {self._strings} s on s.id = e.category_id"
            " where e.id = t.event_id)"
        )
        self._call = {"process": "pid", "correlation": self._stack_id, "time_ns": "start"}

    def table(self, name: str) -> str:
        return f"rocpd_{name}{self._suffix}"

    def add_kernels(self, builder: TraceBuilder) -> None:
        table, symbols = self.table("kernel_dispatch"), quote(self.table("info_kernel_symbol"))
        names = dict(self._db.rows(f"select id, coalesce(nullif(display_name, ''), kernel_name, '') from {symbols}"))
        correlation, done = self._db.frame(table, {"id": self._stack_id})["id"].to_numpy(), 0
        for chunk in self._db.scan(table, _DISPATCH_COLUMNS):
            rows = len(chunk["name"])
            chunk["duration_ns"], chunk["work_items"] = chunk["end_ns"] - chunk["start_ns"], np.ones(rows, np.int64)
            chunk["stream"] = chunk["stream"] << 16 | chunk["queue"]
            chunk["correlation"], done = correlation[done : done + rows], done + rows
            builder.add(chunk, names)

    def gpus(self) -> dict[int, Gpu]:
        units = "case when json_valid(extdata) then json_extract(extdata, '$.cu_count') end"
        rows = self._db.rows(f"select id, name, product_name, {units} from {quote(self.table('info_agent'))}")
        return {agent: Gpu.of(str(product or ""), str(arch), count or 0) for agent, arch, product, count in rows}

    def markers(self) -> pd.DataFrame:
        message = (
            f"coalesce((select json_extract(extdata, '$.message') from {self._events} where id = t.event_id"
            f" and json_valid(extdata)), (select string from {self._strings} where id = t.name_id))"
        )
        columns = {"thread": "tid", "start_ns": "start", "end_ns": "end"}
        return self._db.frame(self.table("region"), columns, self._is_marker, message)

    def calls(self) -> pd.DataFrame:
        return self._db.frame(self.table("region"), self._call | {"thread": "tid"}, f"not {self._is_marker}")

    def launch_calls(self) -> pd.DataFrame:
        kinds = losses.calls_named_in(self._db, self.table("string"), "string")
        return losses.launch_calls(self._db, self.table("region"), self._call | {"name": "name_id"}, kinds)
