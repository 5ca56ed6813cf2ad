"""rocpd, the SQLite database that rocprofv3 writes by default."""

import numpy as np
import pandas as pd

from auditor.model.gpu import Gpu
from auditor.readers.ranges import set_ranges
from auditor.readers.sqlite import Database, quote
from auditor.readers.trace import BLOCK, GRID, Trace, TraceBuilder

DISPATCHES = "rocpd_kernel_dispatch"


def read(db: Database) -> Trace:
    # Each process's tables end in its GUID. The views on top join eight tables a row, so they are passed over.
    real = db.rows("select name from sqlite_master where type = 'table'")
    suffixes = [name.removeprefix(DISPATCHES) for (name,) in real if name.startswith(DISPATCHES)]
    builder, gpus, calls, ranges = TraceBuilder(), {}, [], []
    for suffix in sorted(suffixes):
        symbols, agents, events, strings = (
            quote(f"rocpd_{name}{suffix}") for name in ("info_kernel_symbol", "info_agent", "event", "string")
        )
        # `stack_id` links a kernel to its launch call; `correlation_id` is the user's external id.
        stack_id = f"ifnull((select stack_id from {events} where id = t.event_id), 0)"
        columns = {
            "start_ns": "start",
            "duration_ns": "end - start",
            "name": "kernel_id",
            **{axis: f"grid_size_{axis[-1]}" for axis in GRID},
            **{axis: f"workgroup_size_{axis[-1]}" for axis in BLOCK},
            "process": "pid",
            "device": "agent_id",
            "stream": "(ifnull(stream_id, 0) << 16) | ifnull(queue_id, 0)",
            "correlation": stack_id,
            "dispatch": db.optional(DISPATCHES + suffix, "dispatch_id"),
        }
        names = dict(db.rows(f"select id, coalesce(nullif(display_name, ''), kernel_name, '') from {symbols}"))
        for chunk in db.chunks(DISPATCHES + suffix, columns):
            builder.add(chunk | {"work_items": np.ones_like(chunk["name"])}, names)
        units = "case when json_valid(extdata) then json_extract(extdata, '$.cu_count') end"
        for agent, arch, product, count in db.rows(f"select id, name, product_name, {units} from {agents}"):
            gpus[agent] = Gpu.of(str(product or ""), str(arch), count or 0)

        is_marker = (
            f"(select s.string like 'MARKER%' from {events} e join {strings} s on s.id = e.category_id"
            " where e.id = t.event_id)"
        )
        message = (
            f"coalesce((select json_extract(extdata, '$.message') from {events}"
            f" where id = t.event_id and json_valid(extdata)), (select string from {strings} where id = t.name_id))"
        )
        regions = f"rocpd_region{suffix}"
        ranges.append(db.frame(regions, {"thread": "tid", "start_ns": "start", "end_ns": "end"}, is_marker, message))
        if len(ranges[-1]):
            call = {"process": "pid", "correlation": stack_id, "thread": "tid", "time_ns": "start"}
            calls.append(db.frame(regions, call, f"not {is_marker}"))
    trace = builder.build("rocpd")
    trace.gpus = {rank: gpus.get(rank[1], Gpu()) for rank in trace.ranks}
    if calls:
        set_ranges(trace, pd.concat(ranges))
        trace.calls = pd.concat(calls)
    return trace
