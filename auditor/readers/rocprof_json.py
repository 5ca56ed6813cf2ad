"""rocprofv3's `_results.json`."""

from pathlib import Path

import pandas as pd
from msgspec import Struct, field

from auditor.model.gpu import Gpu
from auditor.readers.documents import decode_json
from auditor.readers.ranges import set_ranges
from auditor.readers.trace import BLOCK, CALL_COLUMNS, GRID, RANGE_COLUMNS, Trace, TraceBuilder, frame

ROOT_KEY = "rocprofiler-sdk-tool"
_COLUMNS = ["start_ns", "duration_ns", "name", *GRID, *BLOCK, "process", "device", "stream", "correlation", "dispatch"]


class _Handle(Struct, frozen=True, gc=False):
    handle: int = 0


class _Size(Struct, gc=False):
    x: int
    y: int
    z: int


class _Correlation(Struct, gc=False):
    internal: int


class _Record(Struct, gc=False):
    thread_id: int
    correlation_id: _Correlation
    start_timestamp: int
    end_timestamp: int


class _Info(Struct, gc=False):
    kernel_id: int
    agent_id: _Handle
    queue_id: _Handle
    grid_size: _Size
    workgroup_size: _Size
    dispatch_id: int = 0


class _Dispatch(_Record, gc=False):
    dispatch_info: _Info
    stream_id: _Handle = _Handle()


class _Records(Struct):
    kernel_dispatch: list[_Dispatch] = []
    hip_api: list[_Record] = []
    marker_api: list[_Record] = []


class _Symbol(Struct):
    kernel_id: int
    kernel_name: str = ""
    demangled_kernel_name: str = ""


class _Agent(Struct):
    id: _Handle
    name: str = ""
    product_name: str = ""
    cu_count: int = 0


class _Message(Struct):
    key: int
    value: str


class _Strings(Struct):
    marker_api: list[_Message] = []


class _Metadata(Struct):
    pid: int = 0


class _Process(Struct):
    agents: list[_Agent]
    kernel_symbols: list[_Symbol]
    buffer_records: _Records
    metadata: _Metadata = field(default_factory=_Metadata)
    strings: _Strings = field(default_factory=_Strings)


class _Document(Struct):
    processes: list[_Process] = field(name=ROOT_KEY)


def read(path: Path) -> Trace:
    gpus: dict[tuple[int, int], Gpu] = {}
    builder, calls, ranges = TraceBuilder(), [], []
    for process in decode_json(path, _Document).processes:
        pid, records = process.metadata.pid, process.buffer_records
        devices = {agent.id.handle: index for index, agent in enumerate(process.agents)}
        gpus |= {(pid, i): Gpu.of(a.product_name, a.name, a.cu_count) for i, a in enumerate(process.agents)}
        rows = []
        for kernel in records.kernel_dispatch:
            info, start_ns = kernel.dispatch_info, kernel.start_timestamp
            grid, block = info.grid_size, info.workgroup_size
            lane = pid, devices.get(info.agent_id.handle, 0), kernel.stream_id.handle << 16 | info.queue_id.handle
            geometry = grid.x, grid.y, grid.z, block.x, block.y, block.z
            duration_ns = kernel.end_timestamp - start_ns
            ids = kernel.correlation_id.internal, info.dispatch_id
            rows.append((start_ns, duration_ns, info.kernel_id, *geometry, *lane, *ids))
        table = frame(_COLUMNS, rows).assign(work_items=1)
        names = {s.kernel_id: s.demangled_kernel_name or s.kernel_name for s in process.kernel_symbols}
        builder.add({name: table[name].to_numpy() for name in table}, names)
        calls += [(pid, c.correlation_id.internal, c.thread_id, c.start_timestamp) for c in records.hip_api]
        messages = {message.key: message.value for message in process.strings.marker_api}
        ranges += [
            (m.thread_id, m.start_timestamp, m.end_timestamp, messages.get(m.correlation_id.internal, ""))
            for m in records.marker_api
        ]
    trace = builder.build("rocprofv3 JSON")
    trace.gpus, trace.calls = gpus, frame(CALL_COLUMNS, calls)
    set_ranges(trace, pd.DataFrame(ranges, columns=RANGE_COLUMNS))
    return trace
