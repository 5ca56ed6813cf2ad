"""Reduces one trace file to a Run: its GEMM groups and totals. This is the unit of parallel work."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path as File

import numpy as np
import pandas as pd

from auditor import frameworks, shapes
from auditor.columns import Column, sums, take
from auditor.errors import printable
from auditor.frameworks import NamedKernel
from auditor.frameworks.generic import TEMPLATES
from auditor.libraries import number_type
from auditor.model.gemm import Operand
from auditor.model.gpu import Gpu
from auditor.model.group import Group, Rank
from auditor.model.kernel import Kernel, Role
from auditor.model.step import Place, Site
from auditor.model.weight import Hypothesis, Weight
from auditor.readers import read_trace
from auditor.readers.trace import Trace
from auditor.shapes import logs
from auditor.shapes.annotations import Annotations
from auditor.shapes.context import Streams
from auditor.shapes.reduced import OtherKernel, RankRun, Run
from auditor.shapes.rows import KernelRows
from auditor.shapes.timeline import attribute


@dataclass(frozen=True)
class Options:
    arch: str = ""
    models: tuple[tuple[Hypothesis, ...], ...] = ()  # for each model, the ways in which it may have run
    weights: tuple[Weight, ...] = ()  # given one by one
    named: tuple[NamedKernel, ...] = ()
    log: logs.Log | None = None
    captures: Sequence[File] = ()
    keep_launches: bool = False
    keep_timeline: bool = False


def reduce_file(path: File, options: Options, shown_as: str = "") -> Run:
    return reduce_trace(read_trace(path, options.captures), printable(shown_as or str(path)), options)


def reduce_trace(trace: Trace, file: str, options: Options) -> Run:
    annotations = Annotations(trace)
    run = Run(file, trace.format, [], list(trace.notes), list(trace.gaps))
    if annotations.understood.any() and trace.calls.empty:
        run.notes.append("The markers cannot be tied to kernels without launch calls; add --hip-runtime-trace.")
    if any(each.name in TEMPLATES for each in trace.signatures):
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
        return {code: frameworks.decode(trace.signatures[code], gpu, options.named) for code in codes.tolist()}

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
    result.tokens = int(annotations.step_tokens[steps].sum())

    codes, contexts = streams.contexts(call_index, calls, take(annotations.step_tokens, step, 0))
    inferred, model_fits = shapes.infer(
        contexts, [*options.weights, *(w for m in options.models for w in m[0].weights)]
    )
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
        assert context.kernel.gemm
        gemm = replace(context.kernel.gemm, shape=shape, batch=details[0], bias=details[1])
        if not gemm.w.type:
            gemm = replace(gemm, w=Operand(number_type(path.dtype)), x=Operand(number_type(path.dtype)))
        site = (
            Site(context.place, Place(context.place), list(Place).index(Place(context.place)))
            if context.place
            else None
        )
        alike = (context.launch, path, gemm, site, None, len(context.leading) + len(context.trailing))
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
        result.launches = pd.DataFrame(columns | {"stream": stream, "group": group, "step": -1}).sort_values(
            "start_ns", kind="stable"
        )
    charged = np.concatenate([gemms, helper_rows])
    rest, rest_ns = np.delete(signature, charged), np.delete(duration_ns, charged)
    counts, times = np.bincount(rest), np.bincount(rest, rest_ns)
    by_name: dict[tuple[str, Role], list[int]] = {}
    for code in np.flatnonzero(counts).tolist():
        total = by_name.setdefault((trace.signatures[code].name, kernels[code].role), [0, 0])
        total[0] += int(counts[code])
        total[1] += int(times[code])
    result.others = [OtherKernel(name, role, total[0], total[1]) for (name, role), total in by_name.items()]
    if options.keep_timeline:
        roles = np.full(len(trace.signatures), Role.OTHER, np.int8)
        roles[list(kernels)] = [kernel.role for kernel in kernels.values()]
        no_step = np.full(len(signature), -1)
        result.timeline = attribute(
            KernelRows(
                trace.signatures,
                signature,
                start_ns,
                duration_ns,
                roles[signature],
                no_step,
                gemms,
                group,
                helper_rows,
                owners,
                result.steps.kind,
                np.isin(np.arange(len(roles)), [c for c, k in kernels.items() if k.feeds or k.role == Role.QUANTISE]),
                hidden,
            )
        )
    return result
