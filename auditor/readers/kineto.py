"""Chrome JSON from the PyTorch profiler, on NVIDIA and AMD."""

import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
from msgspec import Raw, Struct, field

from auditor.columns import Column
from auditor.errors import InputError
from auditor.model.gpu import Gpu
from auditor.model.signature import UNKNOWN, Dim3
from auditor.readers.documents import decode_json
from auditor.readers.ranges import set_ranges
from auditor.readers.trace import BLOCK, GRID, IN_GRAPH, NOT_RECORDED, Trace, TraceBuilder, frame

MAX_BLOCK_THREADS = 1024
_KINDS = {"kernel": "kernel", "Kernel": "kernel", "cpu_op": "op", "Operator": "op", "user_annotation": "range"}
_KINDS |= dict.fromkeys(("cuda_runtime", "cuda_driver", "Runtime"), "call")
_GRID_IN_WORK_ITEMS = ("hipExtModuleLaunchKernel", "hipHccModuleLaunchKernel")
_AMD_ARCHS = {(9, 4): "gfx942", (9, 5): "gfx950", (12, 5): "gfx1250"}


class Args(Struct, frozen=True, gc=False):
    correlation: int = 0
    external_id: int = field(default=0, name="External id")
    device: int | str = 0
    stream: int | str = 0
    grid: Dim3 = UNKNOWN
    block: Dim3 = UNKNOWN
    kernel: str = ""
    shared_bytes: int = field(default=NOT_RECORDED, name="shared memory")  # static and dynamic together
    dims: Raw = field(default=Raw(), name="Input Dims")
    types: Raw = field(default=Raw(), name="Input type")


class Event(Struct, gc=False):
    cat: str = ""
    name: str = ""
    tid: int | str = 0
    ts: float = 0
    dur: float = 0
    args: Args = Args()


class _Device(Struct, rename="camel"):
    id: int = 0
    name: str = ""
    compute_major: int = 0
    compute_minor: int = 0
    num_sms: int = 0


class _Document(Struct, rename="camel"):
    trace_events: list[Event]
    device_properties: list[_Device] = []
    sdk_version: Raw = field(default=Raw(), name="rocprofiler-sdk_version")


@dataclass
class Profile:
    """A profile's events by kind: kernel, call, op and range."""

    events: dict[str, list[Event]]
    devices: list[_Device]
    on_rocprofiler_sdk: bool

    @classmethod
    def load(cls, path: Path) -> "Profile":
        document = decode_json(path, _Document)
        events = defaultdict(list)
        for event in document.trace_events:
            events[_KINDS.get(event.cat, "")].append(event)
        return cls(events, document.device_properties, bool(document.sdk_version))

    def ranges(self) -> pd.DataFrame:
        """Annotations, and operators written as `emit_nvtx` writes them, so that one parser serves both."""
        operators = [op for op in self.events["op"] if op.args.dims and ("mm" in op.name or "linear" in op.name)]
        texts = [f"{op.name}, sizes = {_text(op.args.dims)}, types = {_text(op.args.types)}" for op in operators]
        spans = operators + self.events["range"]
        start_ns = nanoseconds([span.ts for span in spans])
        columns = {
            "thread": threads(spans),
            "start_ns": start_ns,
            "end_ns": start_ns + nanoseconds([s.dur for s in spans]),
        }
        return pd.DataFrame(columns | {"text": texts + [span.name for span in self.events["range"]]})


def nanoseconds(microseconds: list[float]) -> Column:
    fraction, whole = np.modf(np.array(microseconds, np.float64))
    if len(whole) and np.abs(whole).max() > 9e15:
        raise InputError("a timestamp is too large to be in microseconds")
    return whole.astype(np.int64) * 1000 + np.rint(fraction * 1000).astype(np.int64)


def threads(events: list[Event]) -> Column:
    return np.array([_number(event.tid) for event in events], np.int64)


def _number(value: int | str) -> int:
    return value if isinstance(value, int) else int(value) if value.isdecimal() else 0


def _text(raw: Raw) -> str:
    return " ".join(bytes(raw).decode(errors="replace").split())


def read(profile: Profile) -> Trace:
    kernels, calls = profile.events["kernel"], profile.events["call"]
    by_correlation = {call.args.correlation: call for call in calls}
    is_amd = any(call.name.startswith("hip") for call in calls[:100]) or any("AMD" in d.name for d in profile.devices)
    swapped = any(math.prod(kernel.args.block) > MAX_BLOCK_THREADS for kernel in kernels) if is_amd else False
    all_work_items = swapped or (
        profile.on_rocprofiler_sdk and all(k.args.grid[0] % max(k.args.block[0], 1) == 0 for k in kernels)
    )
    names: dict[str, int] = {}
    rows = []
    for kernel in kernels:
        args = kernel.args
        call = by_correlation.get(args.correlation)
        called = call.name if call else ""
        grid, block = args.grid, args.block
        if is_amd:
            if call and not grid[0] and "Graph" not in called:
                grid, block = call.args.grid, call.args.block
            # Some builds on rocprofiler-sdk swap the two, and give every grid in work-items. Otherwise the grid is
            # whatever the launch call took, so without the call its unit is unknown.
            grid, block = (block, grid) if swapped else (grid, block) if call else (UNKNOWN, UNKNOWN)
        work_items = all_work_items or called in _GRID_IN_WORK_ITEMS
        name, node = names.setdefault(kernel.name, len(names)), IN_GRAPH * ("GraphLaunch" in called)
        rows.append(
            (
                name,
                *grid,
                *block,
                work_items,
                _number(args.device),
                _number(args.stream),
                args.correlation,
                node,
                NOT_RECORDED if is_amd else args.shared_bytes,
            )
        )
    columns = ["name", *GRID, *BLOCK, "work_items", "device", "stream", "correlation", "node", "shared_bytes"]
    table, builder = frame(columns, rows), TraceBuilder()
    times = {"start_ns": nanoseconds([k.ts for k in kernels]), "duration_ns": nanoseconds([k.dur for k in kernels])}
    builder.add({name: table[name].to_numpy() for name in columns} | times, list(names))
    trace = builder.build("PyTorch profiler")

    gpus = {device.id: _gpu(device, is_amd) for device in profile.devices}
    kinds = set(gpus.values())  # AMD numbers a kernel's device among all agents, CPUs included
    trace.gpus = {rank: next(iter(kinds)) if len(kinds) == 1 else gpus.get(rank[1], Gpu()) for rank in trace.ranks}
    set_ranges(trace, profile.ranges())
    if trace.texts:
        trace.calls = _calls(profile, by_correlation)
    return trace


def _calls(profile: Profile, by_correlation: dict[int, Event]) -> pd.DataFrame:
    """Launch calls. Where a kernel's call is missing, the middle of its operator stands in."""
    lost = [k.args for k in profile.events["kernel"] if k.args.correlation not in by_correlation and k.args.external_id]
    operators = {op.args.external_id: op for op in profile.events["op"]} if lost else {}
    moments = dict(by_correlation)
    for args in lost:
        if op := operators.get(args.external_id):
            moments[args.correlation] = msgspec.structs.replace(op, ts=op.ts + op.dur / 2)
    events = list(moments.values())
    columns = {"correlation": np.array(list(moments), np.int64), "thread": threads(events)}
    return pd.DataFrame(columns | {"time_ns": nanoseconds([event.ts for event in events])}).assign(process=0)


def _gpu(device: _Device, is_amd: bool) -> Gpu:
    major, minor = device.compute_major, device.compute_minor
    arch = _AMD_ARCHS.get((major, minor), f"gfx{major}{minor}x") if is_amd else f"sm{major}{minor}"
    return Gpu.of(device.name, arch, device.num_sms)
