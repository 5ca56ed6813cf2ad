"""Reduces one trace file to a Run: its GEMM groups and totals. This is the unit of parallel work."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path as File

import numpy as np
import pandas as pd

from auditor import frameworks, libraries
from auditor.columns import Column, sums
from auditor.frameworks import NamedKernel, generic
from auditor.model.call import Call
from auditor.model.gpu import Gpu
from auditor.model.group import Rank
from auditor.model.kernel import Kernel, Role
from auditor.model.weight import Hypothesis, Weight
from auditor.readers.trace import Trace
from auditor.shapes import logs, sources, totals
from auditor.shapes import sequence as launched
from auditor.shapes.context import Surroundings, find_contexts
from auditor.shapes.gaps import find_gaps
from auditor.shapes.inference import Inference
from auditor.shapes.layers import find_layers
from auditor.shapes.marks import Marks
from auditor.shapes.reduced import RankRun, Run
from auditor.shapes.rows import KernelRows
from auditor.shapes.sources.direct import agrees
from auditor.shapes.steps import find_steps
from auditor.shapes.timeline import attribute

_Decoders = Callable[[Gpu], frameworks.Decoder]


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


def reduce_trace(trace: Trace, file: str, options: Options) -> Run:
    marks, names = Marks(trace), {each.name for each in trace.signatures}
    run = Run(file, trace.format, [], list(trace.notes), list(trace.gaps))
    if marks.understood_texts and trace.calls.empty:
        run.notes.append("The markers cannot be tied to kernels without launch calls; add --hip-runtime-trace.")
    if any(map(generic.is_cut_short, names)):
        run.gaps.append("Kernel names were cut short, which hides GEMMs and their paths. Capture with whole names.")
    if options.log and options.log.calls and len(trace.ranks) > 1:
        run.notes.append(f"{options.log.name} joins by order, which needs a trace of one process and GPU.")
        options = replace(options, log=None)
    framework = frameworks.identify([*names, *marks.understood_texts])
    decoder_for = cache(partial(frameworks.Decoder, named=options.named))
    for key in trace.ranks:
        run.ranks.append(_Reducer(trace, key, marks, decoder_for, options, run).reduce(framework))
    run.notes = list(dict.fromkeys(run.notes))
    return run


class _Reducer:
    """Takes one rank from its rows to its groups."""

    def __init__(
        self, trace: Trace, key: tuple[int, int], marks: Marks, decoder_for: _Decoders, options: Options, run: Run
    ) -> None:
        self._trace, self._marks, self._options, self._notes = trace, marks, options, run.notes
        lanes = [index for index, lane in enumerate(trace.lanes) if lane[:2] == key] or [-1]
        self._rows = slice(*np.searchsorted(trace.column("lane"), np.array([lanes[0], lanes[-1] + 1], np.int32)))
        self._hidden = trace.hidden[(trace.hidden["process"] == key[0]) & (trace.hidden["device"] == key[1])]
        self._ran_on, self._kernels = self._decode(trace.gpu(key), decoder_for)
        self._rank = Rank(run.file, *key, replace(self._ran_on, arch=options.arch or self._ran_on.arch))

    def _decode(self, named: Gpu, decoder_for: _Decoders) -> tuple[Gpu, dict[int, Kernel]]:
        """The rank's GPU and kernels. Where neither the file nor the user names the GPU, its kernels may."""
        codes, asked = np.flatnonzero(np.bincount(self._trace.column("signature")[self._rows])), self._options.arch

        def decode(gpu: Gpu) -> dict[int, Kernel]:
            decoder = decoder_for(gpu)
            return {code: decoder(self._trace.signatures[code]) for code in codes.tolist()}

        if named.arch:
            # The geometry is that of the GPU that ran it, whichever policies the user wants applied.
            if asked not in ("", named.arch) and not named.arch.endswith("x"):
                self._notes.append(f"Judged as {asked} by request, though it ran on {named}.")
            return named, decode(named)
        unnamed = {} if asked else decode(named)
        archs = Counter([asked] if asked else (kernel.arch for kernel in unnamed.values() if kernel.arch))
        if len(archs) != 1:
            return named, unnamed
        gpu = Gpu.of(named.name, next(iter(archs)), named.sms)
        return gpu, decode(gpu)

    def _calls(self, sequence: launched.Sequence) -> tuple[Column, list[Call], Column]:
        """For each GEMM, an index into the returned calls or -1, and its step's mark."""
        rows = sequence.rank_rows(sequence.gemms) + self._rows.start
        is_blas = sequence.flags(_is_blas)[sequence.signature[sequence.gemms]]
        call, mark = self._marks.at(rows, is_blas)
        if not self._options.log:
            return call, self._marks.calls, mark

        def could_launch(call: Call, code: int) -> bool:
            return agrees(call, self._kernels[code], self._trace.signatures[code], self._ran_on)

        logged = logs.join(self._options.log, self._trace, rows, is_blas, could_launch)
        if logged.refusal:
            self._notes.append(logged.refusal)
        call = np.where((call < 0) & (logged.call >= 0), logged.call + len(self._marks.calls), call)
        return call, self._marks.calls + logged.calls, mark

    def reduce(self, framework: str) -> RankRun:
        sequence = launched.Sequence(self._trace, self._rows, self._kernels)
        duration_ns = sequence.column("duration_ns")
        call, calls, mark = self._calls(sequence)
        gap, gaps = find_gaps(sequence)
        layers = find_layers(sequence, gap, gaps)
        around = Surroundings(sequence, gap, gaps, layers, find_steps(sequence, gap, gaps, layers, mark, self._marks))
        gemm_ns = duration_ns[sequence.gemms]
        np.add.at(gemm_ns, sequence.continued, duration_ns[sequence.continuations])
        codes, contexts = find_contexts(around, call, calls, gemm_ns)

        communicates = any(kernel.role == Role.COMMUNICATION for kernel in self._kernels.values())
        options = self._options
        inference = Inference(
            contexts, self._ran_on, around.passes.depths, communicates, options.models, options.weights
        )
        sources.infer(inference)
        self._notes += inference.notes

        hidden_ns = int(self._hidden["duration_ns"].sum())
        result = RankRun(self._rank, len(duration_ns), int(duration_ns.sum()), len(self._hidden), hidden_ns)
        group_of_context, result.groups = totals.make_groups(self._rank, inference)
        group, helpers = group_of_context[codes], totals.helpers_of(sequence, codes, contexts)
        serving = (helpers, totals.quantisers_of(sequence, codes, contexts), totals.glue_of(sequence, codes, contexts))
        size = len(result.groups)
        serving_ns = (sums(group[each.owners], duration_ns[each.positions], size).tolist() for each in serving)
        crowds = totals.gemms_in_layer(around, group, size).tolist()
        for each, crowd, *times_ns in zip(result.groups, crowds, *serving_ns, strict=True):
            each.helper_ns, each.quantiser_ns, each.glue_ns = times_ns
            each.gemms_in_layer = round(crowd / each.launches)
        helper_ns = sums(helpers.owners, duration_ns[helpers.positions], len(group))
        result.steps, step_of_gemm, step_of_kernel = totals.make_steps(around, gemm_ns + helper_ns)
        result.others, result.framework = totals.other_kernels(sequence, helpers, duration_ns), framework

        if options.keep_launches:
            streams = np.array([lane.stream for lane in self._trace.lanes], np.int64)
            columns = {
                "start_ns": sequence.column("start_ns")[sequence.gemms],
                "duration_ns": gemm_ns,
                "helper_ns": helper_ns,
                "stream": streams[sequence.column("lane")[sequence.gemms]],
                "group": group,
                "step": step_of_gemm,
            }
            result.launches = pd.DataFrame(columns).sort_values("start_ns", kind="stable")
        if options.keep_timeline:
            result.timeline = attribute(self._kernel_rows(sequence, result, group, helpers, step_of_kernel))
        return result

    def _kernel_rows(
        self, sequence: launched.Sequence, result: RankRun, group: Column, helpers: totals.Charged, step: Column
    ) -> KernelRows:
        signature = sequence.in_rank_order(sequence.signature)
        roles = np.full(len(sequence.signatures), Role.OTHER, np.int8)
        roles[list(sequence.kernels)] = [kernel.role for kernel in sequence.kernels.values()]
        return KernelRows(
            signatures=sequence.signatures,
            signature=signature,
            start_ns=self._trace.column("start_ns")[self._rows],
            duration_ns=self._trace.column("duration_ns")[self._rows],
            role=roles[signature],
            step=sequence.in_rank_order(step),
            gemms=sequence.rank_rows(sequence.gemms),
            group=group,
            helpers=sequence.rank_rows(np.concatenate([helpers.positions, sequence.continuations])),
            owners=np.concatenate([helpers.owners, sequence.continued]),
            kinds=result.steps.kinds,
            step_kind=result.steps.kind,
            quantises=sequence.flags(lambda kernel: kernel.quantises),
            hidden=self._hidden,
        )


def _is_blas(kernel: Kernel) -> bool:
    library = libraries.library_of(kernel.path.family) if kernel.path else None
    return bool(library and library.blas)
