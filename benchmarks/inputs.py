"""Makes large traces out of real ones by repeating them: `python benchmarks/inputs.py KIND SOURCE COPIES OUT`.

KIND is nsys, rocpd, csv (rocprofv3) or torch; or nvtx, which gives an nsys export that many distinct range texts.
"""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pandas as pd

from auditor.readers.files import unpacked

ID_STEP = 1_000_000
PAUSE_NS = 1_000_000


def repeat_rows(db, table, copies, steps):
    columns = [name for (name,) in db.execute("select name from pragma_table_info(?)", [table])]
    (last,) = db.execute(f'select max(rowid) from "{table}"').fetchone()
    values = ", ".join(f'"{name}" + {steps[name]} * ?1' if name in steps else f'"{name}"' for name in columns)
    db.executemany(
        f'insert into "{table}" select {values} from "{table}" where rowid <= {last or 0}', zip(range(1, copies))
    )


def nsys(db, copies):
    (span_ns,) = db.execute(f"select max(end) + {PAUSE_NS} from CUPTI_ACTIVITY_KIND_KERNEL").fetchone()
    tables = {name for (name,) in db.execute("select name from sqlite_master where type = 'table'")}
    for table in tables & {"CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_RUNTIME", "NVTX_EVENTS"}:
        repeat_rows(db, table, copies, {"start": span_ns, "end": span_ns, "correlationId": ID_STEP})


def rocpd(db, copies):
    tables = [name for (name,) in db.execute("select name from sqlite_master where type = 'table'")]
    kernels, events = (next(t for t in tables if t.startswith(p)) for p in ("rocpd_kernel_dispatch", "rocpd_event"))
    (span_ns,) = db.execute(f'select max(end) - min(start) + {PAUSE_NS} from "{kernels}"').fetchone()
    (ids,) = db.execute(f'select max(max(id), max(stack_id)) + 1 from "{events}"').fetchone()
    repeat_rows(db, kernels, copies, {"id": ids, "event_id": ids, "start": span_ns, "end": span_ns})
    repeat_rows(db, events, copies, {"id": ids, "stack_id": ids})


def nvtx(db, texts):
    """Half are numbered as PyTorch numbers its operators, and half are free text."""
    db.execute('create table if not exists NVTX_EVENTS (start, "end", eventType, globalTid, text, textId)')
    db.execute(f"""
        insert into NVTX_EVENTS (start, end, eventType, globalTid, text)
        select start - 1, end + 1, 59, globalTid, case rowid % 2 when 0 then 'request ' || rowid || ' of the queue'
            else 'aten::add, seq = ' || rowid || ', op_id = ' || rowid || ', sizes = [[8, 1024], [8, 1024], []]' end
        from CUPTI_ACTIVITY_KIND_RUNTIME limit {texts}""")


def csv(source, copies, out):
    table = pd.read_csv(source)
    span_ns = table["End_Timestamp"].max() - table["Start_Timestamp"].min() + PAUSE_NS
    for copy in range(copies):
        table.to_csv(out, mode="a" if copy else "w", header=not copy, index=False, quoting=2)
        table[["Start_Timestamp", "End_Timestamp"]] += span_ns
        table[["Correlation_Id", "Dispatch_Id"]] += ID_STEP


def torch(source, copies, out):
    profile = json.loads(source.read_bytes())
    events = [event for event in profile["traceEvents"] if event["ph"] in ("X", "s", "f")]
    span_us = max(e["ts"] + e.get("dur", 0) for e in events) - min(e["ts"] for e in events) + PAUSE_NS / 1000

    def shifted(record, copy):
        steps = {"ts": span_us, "id": ID_STEP, "correlation": ID_STEP, "External id": ID_STEP}
        moved = {key: record[key] + step * copy for key, step in steps.items() if key in record}
        return record | moved | ({"args": shifted(record["args"], copy)} if "args" in record else {})

    profile["traceEvents"] += [shifted(event, copy) for copy in range(1, copies) for event in events]
    out.write_text(json.dumps(profile))


if __name__ == "__main__":
    kind, source, copies, out = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4])
    with unpacked(source) as plain:
        if kind in ("csv", "torch"):
            {"csv": csv, "torch": torch}[kind](plain, copies, out)
        else:
            with closing(sqlite3.connect(shutil.copyfile(plain, out))) as db, db:
                {"nsys": nsys, "rocpd": rocpd, "nvtx": nvtx}[kind](db, copies)
