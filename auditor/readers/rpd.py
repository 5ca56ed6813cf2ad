"""rocmProfileData's `.rpd` databases."""

from auditor.readers import losses
from auditor.readers.ranges import set_ranges
from auditor.readers.sqlite import Database
from auditor.readers.trace import BLOCK, CALL_COLUMNS, GRID, IN_GRAPH, Trace, TraceBuilder, frame

GRID_IN_WORK_ITEMS = "('hipExtModuleLaunchKernel', 'hipHccModuleLaunchKernel')"


def read(db: Database) -> Trace:
    # A kernel that a graph replays is a `Task`, which the file's own `kernel` view leaves out.
    columns = {
        "start_ns": "o.start",
        "duration_ns": "o.end - o.start",
        "name": "o.description_id",
        **{axis: f"k.grid{axis[-1].upper()}" for axis in GRID},
        **{axis: f"k.workgroup{axis[-1].upper()}" for axis in BLOCK},
        "work_items": f"called.string in {GRID_IN_WORK_ITEMS}",
        "process": "a.pid",
        "device": "o.gpuId",
        "stream": "o.queueId",
        "correlation": "a.id",
        "node": f"case kind.string when 'Task' then {IN_GRAPH} end",
        "thread": "a.tid",
        "time_ns": "a.start",
    }
    rows = db.rows(
        f"""select {", ".join(f"ifnull({value}, 0)" for value in columns.values())} from rocpd_op o
        join rocpd_string kind on kind.id = o.opType_id and kind.string in ('KernelExecution', 'Task')
        join rocpd_string named on named.id = o.description_id and named.string != ''
        left join (select op_id, min(api_id) as api_id from rocpd_api_ops group by op_id) link on link.op_id = o.id
        left join rocpd_api a on a.id = link.api_id
        left join rocpd_string called on called.id = a.apiName_id
        left join rocpd_kernelapi k on k.api_ptr_id = a.id and kind.string = 'KernelExecution'"""
    )
    kernels = frame(list(columns), rows)
    builder = TraceBuilder()
    names = dict(db.rows("select id, string from rocpd_string where id in (select description_id from rocpd_op)"))
    builder.add({name: kernels[name].to_numpy() for name in columns}, names)
    trace = builder.build("rocmProfileData")
    trace.calls = kernels[CALL_COLUMNS]
    arguments = "rocpd_ustring" if "rocpd_ustring" in db.tables else "rocpd_string"
    markers = db.frame(
        "rocpd_api",
        {"thread": "tid", "start_ns": "start", "end_ns": "end"},
        "apiName_id in (select id from rocpd_string where string = 'UserMarker')",
        f"(select string from {arguments} where id = t.args_id)",
    )
    set_ranges(trace, markers)
    call = {"process": "pid", "correlation": "id", "time_ns": "start", "name": "apiName_id"}
    launches = losses.launch_calls(db, "rocpd_api", call, losses.calls_named_in(db, "rocpd_string", "string"))
    losses.check_launches(trace, launches)
    return trace
