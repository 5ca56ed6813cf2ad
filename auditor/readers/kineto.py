"""Chrome JSON from the PyTorch profiler, on NVIDIA and AMD."""

import math
import re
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
from auditor.readers import losses
from auditor.readers.documents import decode_json
from auditor.readers.losses import Call
from auditor.readers.ranges import set_ranges
from auditor.readers.trace import BLOCK, GRID, IN_GRAPH, NOT_RECORDED, Trace, TraceBuilder, frame

MAX_BLOCK_THREADS = 1024
_KINDS = {"kernel": "kernel", "Kernel": "kernel", "cpu_op": "op", "Operator": "op", "user_annotation": "range"}
_KINDS |= dict.fromkeys(("cuda_runtime", "cuda_driver", "Runtime"), "call")
_KINDS |= dict.fromkeys(("gpu_memcpy", "gpu_memset", "Memcpy", "Memset"), "copy")
_FRAME_NAME = re.compile(rb'("cat": ?"python_function",\s*"name": ?").{0,4000}?(",\s*"pid")', re.DOTALL)
_ESCAPE_OR_BACKSLASH = re.compile(rb'(\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})|\\')
_GRID_IN_WORK_ITEMS = ("hipExtModuleLaunchKernel", "hipHccModuleLaunchKernel")
_LAUNCH_COLUMNS = ["name", *GRID, *BLOCK, "work_items", "shared_bytes", "device", "stream"]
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
    node: int = field(default=0, name="graph node id")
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
    schema_version: Raw = Raw()
    sdk_version: Raw = field(default=Raw(), name="rocprofiler-sdk_version")


@dataclass
class Profile:
    """A profile's events by kind: kernel, copy, call, op and range."""

    events: dict[str, list[Event]]
    devices: list[_Device]
    on_rocprofiler_sdk: bool

    @classmethod
    def load(cls, path: Path) -> "Profile":
        document = decode_json(path, _Document, _escaped)
        events: dict[str, list[Event]] = {kind: [] for kind in _KINDS.values()}
        list_of = {category: events[kind] for category, kind in _KINDS.items()}
        for event in document.trace_events:
            if (found := list_of.get(event.cat)) is not None:
                found.append(event)
        is_known = any(events.values()) or document.device_properties or document.schema_version
        if document.trace_events and not is_known:
            raise InputError("a Chrome trace, but not from PyTorch's profiler; run the program under `audit record`")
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


def _escaped(text: bytes) -> bytes:
    """PyTorch writes the names of Python frames, and the trace's own, as they are: backslashes, stray bytes and all."""
    text = _FRAME_NAME.sub(rb"\1\2", text)
    text = _ESCAPE_OR_BACKSLASH.sub(lambda found: found[1] or b"/", text)
    return text.decode(errors="replace").encode()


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
    calls = profile.events["call"]
    by_correlation = {call.args.correlation: call for call in calls}
    is_amd = any(call.name.startswith("hip") for call in calls[:100]) or any("AMD" in d.name for d in profile.devices)
    trace = _kernels(profile, by_correlation, is_amd)
    gpus = {device.id: _gpu(device, is_amd) for device in profile.devices}
    kinds = set(gpus.values())  # AMD numbers a kernel's device among all agents, CPUs included
    trace.gpus = {rank: next(iter(kinds)) if len(kinds) == 1 else gpus.get(rank[1], Gpu()) for rank in trace.ranks}
    set_ranges(trace, profile.ranges())
    if trace.texts:
        trace.calls = _calls(profile, by_correlation)
    answered = set(trace.column("correlation").tolist())
    unanswered = {call.name for correlation, call in by_correlation.items() if correlation not in answered}
    if Call.LAUNCH in map(Call.named, unanswered):  # seldom, so most profiles are spared the closer look
        _check_launches(profile, trace)
    losses.check_replays(trace)
    return trace


def _kernels(profile: Profile, by_correlation: dict[int, Event], is_amd: bool) -> Trace:
    kernels = profile.events["kernel"]
    # Some builds on rocprofiler-sdk swap the grid and the block, and give every grid in work-items.
    swapped = is_amd and any(math.prod(kernel.args.block) > MAX_BLOCK_THREADS for kernel in kernels)
    all_work_items = swapped or (
        profile.on_rocprofiler_sdk and all(k.args.grid[0] % max(k.args.block[0], 1) == 0 for k in kernels)
    )
    launches: dict[tuple, int] = {}
    launch_of_kernel, nodes = [], []
    for kernel in kernels:
        args = kernel.args
        call = by_correlation.get(args.correlation)
        called = call.name if call else ""
        grid, block = _amd_geometry(args, call, swapped) if is_amd else (args.grid, args.block)
        launch = kernel.name, grid, block, called, args.shared_bytes, args.device, args.stream
        launch_of_kernel.append(launches.setdefault(launch, len(launches)))
        nodes.append(args.node or (IN_GRAPH if "GraphLaunch" in called else 0))
    names: list[str] = []
    rows = []
    for name, grid, block, called, shared_bytes, device, stream in launches:
        sizes = *grid, *block, all_work_items or called in _GRID_IN_WORK_ITEMS, NOT_RECORDED if is_amd else shared_bytes
        rows.append((len(names), *sizes, _number(device), _number(stream)))
        names.append(name)
    table, launch_rows = frame(_LAUNCH_COLUMNS, rows), np.array(launch_of_kernel, np.int64)
    columns = {name: table[name].to_numpy()[launch_rows] for name in _LAUNCH_COLUMNS}
    columns |= {"start_ns": nanoseconds([k.ts for k in kernels]), "duration_ns": nanoseconds([k.dur for k in kernels])}
    builder = TraceBuilder()
    builder.add(columns | {"correlation": _correlations(kernels), "node": np.array(nodes, np.int64)}, names)
    return builder.build("PyTorch profiler")


def _amd_geometry(kernel: Args, call: Event | None, swapped: bool) -> tuple[Dim3, Dim3]:
    """The grid and the block. A grid is whatever the launch call took, so without the call its unit is unknown."""
    sized = call.args if call and not kernel.grid[0] and "Graph" not in call.name else kernel
    if swapped:
        return sized.block, sized.grid
    return (sized.grid, sized.block) if call else (UNKNOWN, UNKNOWN)


def _correlations(events: list[Event]) -> Column:
    return np.array([event.args.correlation for event in events], np.int64)


def _check_launches(profile: Profile, trace: Trace) -> None:
    kinds = {name: Call.named(name) for name in {call.name for call in profile.events["call"]}}
    calls = [call for call in profile.events["call"] if kinds[call.name] and call.args.correlation]
    columns = {"correlation": _correlations(calls), "time_ns": nanoseconds([call.ts for call in calls])}
    columns["kind"] = np.array([kinds[call.name] for call in calls], np.int8)
    copies = pd.DataFrame({"correlation": _correlations(profile.events["copy"])}).assign(process=0)
    last_call_us = max((call.ts + call.dur for call in profile.events["call"]), default=0)
    losses.check_launches(trace, pd.DataFrame(columns).assign(process=0), lambda: copies, int(last_call_us * 1000))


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
    return Gpu.of(" ".join(device.name.split()), arch, device.num_sms)
