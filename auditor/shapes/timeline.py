"""Divides one GPU's wall time among its kernels and its steps, for a post-mortem.

Kernels that overlap share the time equally, so it counts once. A collective gets only the time in which nothing else
ran, since one that waits beside a GEMM makes that GEMM no faster.
"""

from dataclasses import dataclass, replace
from enum import IntEnum, auto

import numpy as np
import pandas as pd

from auditor.columns import Column, distinct, intern, take
from auditor.model.kernel import Role
from auditor.model.signature import Signature
from auditor.shapes.rows import KernelRows

# A host prepares a step in a few milliseconds. A longer gap is a wait for requests, a compiler or the profiler.
PAUSE_NS = 50_000_000
# Like steps agree in GEMM time to a few percent. A first step this much slower ran at a low clock or was being tuned.
COLD_RATIO = 1.5
NEGLIGIBLE_WARM_UP = 0.005  # of kernel time; so little stays in, and the span remains the file's


class Part(IntEnum):
    """What a GPU was doing."""

    GEMM = 0  # with helper kernels
    ATTENTION = auto()
    COMMUNICATION = auto()
    QUANTISATION = auto()  # with the norms and activations into which a quantiser is fused
    OTHER_KERNELS = auto()
    HIDDEN_GRAPHS = auto()
    IDLE_IN_STEPS = auto()
    IDLE_BETWEEN_STEPS = auto()  # all short gaps, in a trace with no steps
    PAUSES = auto()


BUSY = slice(Part.GEMM, Part.IDLE_IN_STEPS)


@dataclass
class OtherTimes:
    """The kernels that are no GEMM's. The columns have one row for each name, part and kind of step."""

    names: list[str]
    name: Column  # indexes `names`
    part: Column
    kind: Column  # of step, or -1
    launches: Column
    time_ns: Column


@dataclass
class Timeline:
    time_ns: Column  # a row for each step, then one for all outside steps; a column for each Part. It sums to the span
    step_kind: Column  # for each row of `time_ns`; -1 for the last, and for steps that are warm-up or cut short
    gemm_ns: Column  # of each GEMM launch with its helpers, in time order
    gemm_group: Column
    gemm_kind: Column  # of its step, or -1
    others: OtherTimes
    other_launches: dict[Signature, int]
    collective_ns: Column  # of each communication kernel, in time order
    warm_up_ns: int  # kernel time ahead of the span
    untimed: bool  # some kernel has no valid duration


@dataclass
class _Ordered:
    """Kernels and hidden graphs, in time order."""

    row: Column  # of KernelRows; hidden graphs are numbered after the kernels
    part: Column
    step: Column
    share_ns: Column
    gap_ns: Column  # until the next one starts; the last has no row


def attribute(rows: KernelRows) -> Timeline:
    rows = _with_drafts_in_steps(rows)
    ordered = _in_time_order(rows)
    step_kind = np.append(rows.step_kind, -1).astype(np.int32)
    first = _warm_up(rows, ordered)
    warm_up_ns = round(ordered.share_ns[:first].sum())
    ordered.share_ns[:first], ordered.gap_ns[:first] = 0, 0
    step_kind[ordered.step[:first]] = -1
    step_kind[_cut_steps(rows)] = -1
    ordered.step[step_kind[ordered.step] < 0] = -1
    time_ns, step = _by_step(ordered, len(step_kind), len(rows.hidden) > 0)
    part, share_ns, kind = ordered.part, ordered.share_ns, step_kind[step]

    position = np.empty(len(part), np.int32)  # in time order, of each row
    position[ordered.row] = np.arange(len(part), dtype=np.int32)
    starts = position[rows.gemms]
    gemm_ns = share_ns[starts] + np.bincount(rows.owners, share_ns[position[rows.helpers]], len(starts))
    gemms = np.argsort(starts, kind="stable")[np.count_nonzero(starts < first) :]

    rest = (part != Part.GEMM) & (part != Part.HIDDEN_GRAPHS)
    rest[:first] = False
    signature = rows.signature[ordered.row[rest]]
    launches = np.bincount(signature)
    return Timeline(
        time_ns=time_ns,
        step_kind=step_kind,
        gemm_ns=gemm_ns[gemms],
        gemm_group=pd.to_numeric(rows.group[gemms], downcast="integer"),
        gemm_kind=pd.to_numeric(kind[starts[gemms]], downcast="integer"),
        others=_others(rows.signatures, signature, part[rest], kind[rest], share_ns[rest]),
        other_launches={rows.signatures[code]: int(launches[code]) for code in np.flatnonzero(launches).tolist()},
        collective_ns=share_ns[rest & (part == Part.COMMUNICATION)],
        warm_up_ns=warm_up_ns,
        untimed=bool((rows.duration_ns <= 0).any()),
    )


def _with_drafts_in_steps(rows: KernelRows) -> KernelRows:
    """A draft model's passes become part of the step that they follow."""
    is_draft = np.array([kind.draft for kind in rows.kinds], bool)[rows.step_kind]
    if not is_draft.any():
        return rows
    return replace(rows, step=take(np.cumsum(~is_draft) - 1, rows.step), step_kind=rows.step_kind[~is_draft])


def _in_time_order(rows: KernelRows) -> _Ordered:
    hidden = rows.hidden
    start_ns = np.concatenate([rows.start_ns, hidden["start_ns"].to_numpy(np.int64)])
    row = np.argsort(start_ns, kind="stable").astype(np.int32)
    start_ns = start_ns[row]
    end_ns = np.concatenate([rows.duration_ns, hidden["duration_ns"].to_numpy(np.int64).clip(min=0)])[row]
    end_ns += start_ns
    part = np.concatenate([_parts(rows), np.full(len(hidden), Part.HIDDEN_GRAPHS, np.int8)])[row]
    step = np.concatenate([rows.step, np.full(len(hidden), -1)], dtype=np.int32)[row]
    gap_ns = start_ns[1:] - np.maximum.accumulate(end_ns)[:-1]
    share_ns = _shares(start_ns, end_ns, gap_ns < 0, part == Part.COMMUNICATION)
    return _Ordered(row, part, step, share_ns, gap_ns.clip(min=0))


def _parts(rows: KernelRows) -> Column:
    of_role = np.full(len(Role), Part.OTHER_KERNELS, np.int8)
    of_role[[Role.ATTENTION, Role.ROTARY, Role.RECURRENT]] = Part.ATTENTION
    of_role[Role.COMMUNICATION] = Part.COMMUNICATION
    of_role[Role.QUANTISE] = Part.QUANTISATION
    part = of_role[rows.role]
    part[rows.quantises[rows.signature]] = Part.QUANTISATION
    part[rows.gemms] = Part.GEMM
    part[rows.helpers] = Part.GEMM
    return part


def _shares(start_ns: Column, end_ns: Column, overlaps_next: Column, is_collective: Column) -> Column:
    """Each kernel's share of the wall time. The kernels are in time order, and only those that overlap are swept."""
    share_ns = (end_ns - start_ns).astype(np.float64)
    rows = np.flatnonzero(np.append(overlaps_next, False) | np.append(False, overlaps_next))
    if not len(rows):
        return share_ns
    edges = np.concatenate([start_ns[rows], end_ns[rows]])
    order = np.argsort(edges, kind="stable")
    open_ns = np.diff(edges[order])
    change = np.where(order < len(rows), 1, -1).astype(np.int8)
    for members in (~is_collective[rows], is_collective[rows]):
        if members.any():
            running = np.cumsum(change * np.tile(members, 2)[order], dtype=np.int32)[:-1]
            earned_ns = np.zeros(len(edges))  # up to each edge, by a member that ran from the start
            earned_ns[order[1:]] = np.cumsum(np.where(running > 0, open_ns / np.maximum(running, 1), 0))
            share_ns[rows[members]] = (earned_ns[len(rows) :] - earned_ns[: len(rows)])[members]
            open_ns[running > 0] = 0
    return share_ns


def _warm_up(rows: KernelRows, ordered: _Ordered) -> int:
    """How many kernels are warm-up: cold first steps, or all that a pause parts from the first step or GEMM."""
    cold = _cold_steps(rows)
    working = ordered.step >= cold if len(rows.step_kind) else ordered.part == Part.GEMM
    first = int(working.argmax())
    if not cold:
        pauses = np.flatnonzero(ordered.gap_ns[:first] >= PAUSE_NS)
        first = int(pauses[-1]) + 1 if len(pauses) else 0
    return first if ordered.share_ns[:first].sum() > NEGLIGIBLE_WARM_UP * ordered.share_ns.sum() else 0


def _cold_steps(rows: KernelRows) -> int:
    """How many of the first steps have GEMMs that are far slower than in the other steps of their size."""
    if not len(rows.step_kind):
        return 0
    gemm_ns = np.bincount(rows.step[rows.gemms] + 1, rows.duration_ns[rows.gemms], len(rows.step_kind) + 1)[1:]
    usual_ns = pd.Series(gemm_ns).groupby(rows.step_kind).transform("median").to_numpy()
    sized = np.array([bool(kind.tokens) for kind in rows.kinds])[rows.step_kind]
    return int((sized & (gemm_ns > COLD_RATIO * usual_ns)).argmin())


def _cut_steps(rows: KernelRows) -> list[int]:
    """The first and last steps, where the capture began or ended in the middle of them."""
    steps = len(rows.step_kind)
    gemms = np.bincount(rows.step[rows.gemms] + 1, minlength=steps + 1)[1:]
    if steps < 2:
        return []
    whole = gemms[1:-1].min() if steps > 2 else gemms.max()
    return [end for end in (0, steps - 1) if gemms[end] < whole]


def _by_step(ordered: _Ordered, rows: int, has_hidden: bool) -> tuple[Column, Column]:
    """Timeline.time_ns, and each kernel's step, where a kernel between two steps goes with the one before it."""
    step = ordered.step
    at = np.arange(len(step), dtype=np.int32)
    last_kernel = np.full(rows, -1, np.int32)
    np.maximum.at(last_kernel, step, at)
    last_kernel[-1] = -1
    if not has_hidden:  # otherwise such a kernel may belong to a step that a graph hides
        step = take(step, np.maximum.accumulate(np.where(step >= 0, at, -1)))
        step[last_kernel.max() + 1 :] = -1
    idle = np.full(len(ordered.gap_ns), Part.IDLE_BETWEEN_STEPS, np.int8)
    idle[(at < last_kernel[step])[:-1]] = Part.IDLE_IN_STEPS
    idle[ordered.gap_ns >= PAUSE_NS] = Part.PAUSES
    cell = step % rows * len(Part)
    time_ns = np.bincount(cell + ordered.part, ordered.share_ns, rows * len(Part))
    time_ns += np.bincount(cell[:-1] + idle, ordered.gap_ns, rows * len(Part))
    return time_ns.reshape(rows, len(Part)), step


def _others(signatures: list[Signature], signature: Column, part: Column, kind: Column, time_ns: Column) -> OtherTimes:
    name_of_signature, names = intern(each.name for each in signatures)
    name = name_of_signature[signature]
    codes, example = distinct(name, part, kind)
    totals = np.bincount(codes), np.bincount(codes, time_ns)
    return OtherTimes(names, name[example], part[example], kind[example], *totals)
