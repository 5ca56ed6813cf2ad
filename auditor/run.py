"""Reduces one trace file to a Run: its GEMM groups and totals. This is the unit of parallel work."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path as File

import numpy as np
import pandas as pd

from auditor import families, shapes
from auditor.columns import Column, sums, take
from auditor.errors import printable
from auditor.families import NamedKernel
from auditor.families.kernel import Kernel, Role
from auditor.readers import read_trace
from auditor.readers.trace import Gpu, Trace
from auditor.shapes import logs
from auditor.shapes.annotations import Annotations
from auditor.shapes.context import Streams
from auditor.shapes.groups import Group, Rank
from auditor.shapes.model import Weight
from auditor.timeline import Timeline, attribute


@dataclass(frozen=True)
class Options:
    arch: str = ""
    weights: tuple[Weight, ...] = ()
    named: tuple[NamedKernel, ...] = ()
    log: logs.Log | None = None
    captures: Sequence[File] = ()
    keep_launches: bool = False
    keep_timeline: bool = False


@dataclass
class RankRun:
    rank: Rank
    kernel_launches: int
    kernel_ns: int
    hidden_replays: int
    hidden_ns: int
    groups: list[Group] = field(default_factory=list)
    steps: int = 0  # as the engine annotated them
    tokens: int = 0
    launches: pd.DataFrame | None = None  # start_ns, duration_ns, helper_ns, stream and group, in time order
    timeline: Timeline | None = None


@dataclass
class Run:
    file: str
    format: str
    ranks: list[RankRun]
    notes: list[str]
    partial: bool


def reduce_file(path: File, options: Options, shown_as: str = "") -> Run:
    return reduce_trace(read_trace(path, options.captures), printable(shown_as or str(path)), options)


def reduce_trace(trace: Trace, file: str, options: Options) -> Run:
    annotations = Annotations(trace)
    run = Run(file, trace.format, [], list(trace.notes), trace.partial)
    if annotations.understood.any() and trace.calls.empty:
        run.notes.append("The markers cannot be tied to kernels without launch calls; add --hip-runtime-trace.")
    if any(each.name in families.TEMPLATES for each in trace.signatures):
        run.notes.append("Kernel names lack their template arguments, which hides paths; capture with whole names.")
    if options.log and options.log.calls and len(trace.ranks) > 1:
        run.notes.append(f"{options.log.name} joins by order, which needs a trace of one process and GPU.")
        options = replace(options, log=None)
    run.ranks = [_reduce_rank(trace, rank, annotations, options, run) for rank in trace.ranks]
    run.notes = list(dict.fromkeys(run.notes))
    return run


def _decode(trace: Trace, codes: Column, named: Gpu, options: Options, run: Run) -> tuple[Gpu, dict[int, Kernel]]:
    """The rank's GPU and kernels. Where neither the file nor the user names the GPU, its kernels may."""

    def decode(gpu: Gpu) -> dict[int, Kernel]:
        return {code: families.decode(trace.signatures[code], gpu, options.named) for code in codes.tolist()}

    if named.arch:
        # The geometry is that of the GPU that ran it, whichever policies the user wants applied.
        if options.arch not in ("", named.arch) and not named.arch.endswith("x"):
            run.notes.append(f"Judged as {options.arch} by request, though it ran on {named}.")
        return replace(named, arch=options.arch or named.arch), decode(named)
    archs = Counter([options.arch] if options.arch else (k.arch for k in decode(named).values() if k.arch))
    gpu = Gpu.of(named.name, next(iter(archs)), named.sms) if len(archs) == 1 else named
    return gpu, decode(gpu)


def _reduce_rank(trace: Trace, key: tuple[int, int], annotations: Annotations, options: Options, run: Run) -> RankRun:
    lanes = [index for index, lane in enumerate(trace.lanes) if lane[:2] == key] or [-1]
    rows = slice(*np.searchsorted(trace.column("lane"), np.array([lanes[0], lanes[-1] + 1], np.int32)))
    signature, start_ns, duration_ns = (trace.column(name)[rows] for name in ("signature", "start_ns", "duration_ns"))
    gpu, kernels = _decode(trace, np.sort(pd.unique(signature)), trace.gpu(key), options, run)
    rank = Rank(run.file, *key, gpu)
    hidden = trace.hidden[(trace.hidden["process"] == key[0]) & (trace.hidden["device"] == key[1])]
    result = RankRun(rank, len(signature), int(duration_ns.sum()), len(hidden), int(hidden["duration_ns"].sum()))

    streams = Streams(trace, rows, kernels)
    gemms = streams.gemms
    tensile = [code for code, kernel in kernels.items() if kernel.path and kernel.path.family == "tensile"]
    call_index, step = annotations.at(gemms + rows.start, np.isin(signature[gemms], tensile))
    calls = annotations.calls
    if options.log:
        logged, more, note = logs.join(options.log, trace, gemms + rows.start, kernels)
        call_index, calls = np.where((call_index < 0) & (logged >= 0), logged + len(calls), call_index), calls + more
        run.notes += [note] if note else []
    steps = pd.unique(step[step >= 0])
    result.steps, result.tokens = len(steps), int(annotations.step_tokens[steps].sum())

    codes, contexts = streams.contexts(call_index, calls, take(annotations.step_tokens, step, 0))
    inferred, model_fits = shapes.infer(contexts, options.weights)
    if not model_fits:
        run.notes.append("The model's layers contradict the GEMMs in this trace, so it was not used. Check --tp.")
    numbered: dict[tuple, int] = {}
    group_of_context = []
    for context, shape in zip(contexts, inferred, strict=True):
        path, call = context.kernel.path, context.call
        assert path
        path = replace(path, dtype=call.dtype) if call and not path.dtype else path
        unbatched = path.scaling == "block" and not path.grouped
        details = (call.batch, call.bias) if call else (1 if unbatched else None, None)
        alike = (context.launch, path, shape, context.place, *details, len(context.leading) + len(context.trailing))
        group_of_context.append(numbered.setdefault(alike, len(numbered)))
    result.groups = [Group(rank, *alike) for alike in numbered]
    group = np.array(group_of_context, np.int32)[codes]
    helper_rows, owners = streams.helper_rows(codes, contexts)
    size = len(result.groups)
    totals = np.bincount(group, minlength=size), sums(group, duration_ns[gemms], size)
    helper_totals = sums(group[owners], duration_ns[helper_rows], size)
    for each, launches, time_ns, helper_ns in zip(result.groups, *totals, helper_totals, strict=True):
        each.launches, each.time_ns, each.helper_ns = int(launches), int(time_ns), int(helper_ns)

    if options.keep_launches:
        stream = np.array([lane.stream for lane in trace.lanes], np.int64)[trace.column("lane")[rows][gemms]]
        helper_ns = sums(owners, duration_ns[helper_rows], len(gemms))
        columns = {"start_ns": start_ns[gemms], "duration_ns": duration_ns[gemms], "helper_ns": helper_ns}
        result.launches = pd.DataFrame(columns | {"stream": stream, "group": group}).sort_values(
            "start_ns", kind="stable"
        )
    if options.keep_timeline:
        roles = np.full(len(trace.signatures), Role.OTHER, np.int8)
        roles[list(kernels)] = [kernel.role for kernel in kernels.values()]
        result.timeline = attribute(start_ns, duration_ns, roles[signature], hidden, gemms, helper_rows, owners, group)
        counts = np.bincount(np.delete(signature, np.concatenate([gemms, helper_rows])))
        result.timeline.others = {trace.signatures[code]: int(counts[code]) for code in np.flatnonzero(counts)}
    return result
