"""Sums one rank's launches into groups, steps and other kernels."""

from collections import defaultdict
from functools import cache
from typing import NamedTuple

import numpy as np

from auditor.columns import Column, spans, sums
from auditor.model.copying import changed
from auditor.model.group import Group, Rank
from auditor.model.kernel import Role
from auditor.model.step import Place, Site
from auditor.shapes.context import Context, Surroundings
from auditor.shapes.grammar import Spot
from auditor.shapes.inference import Inference
from auditor.shapes.reduced import OtherKernel, Steps
from auditor.shapes.sequence import Sequence

_IN_ORDER = (
    *(Place.ATTENTION_IN, Place.RECURRENT_IN, Place.ATTENTION_OUT, Place.RECURRENT_OUT, Place.OTHER, Place.ROUTER),
    *(Place.MLP_IN, Place.MLP_OUT, Place.EXPERTS_IN, Place.EXPERTS_OUT, Place.HEAD),
)
_SITES_EACH_PLACE = 32


class Charged(NamedTuple):
    """Kernels that serve a GEMM."""

    positions: Column  # in the sequence
    owners: Column  # each one's place among the GEMMs


def charged(anchors: Column, codes: Column, offsets: list[tuple[int, ...]]) -> Charged:
    """The kernels at each context's offsets from one row of each GEMM."""
    positions, owners = [np.empty(0, np.int32)], [np.empty(0, np.int64)]
    for offset in sorted({offset for each in offsets for offset in each}):
        owners.append(np.flatnonzero(np.array([offset in each for each in offsets])[codes]))
        positions.append(anchors[owners[-1]] + offset)
    return Charged(np.concatenate(positions), np.concatenate(owners))


def helpers_of(sequence: Sequence, codes: Column, contexts: list[Context]) -> Charged:
    before = charged(sequence.gemms, codes, [tuple(range(-len(each.leading), 0)) for each in contexts])
    after = charged(sequence.gemm_ends, codes, [tuple(range(1, len(each.trailing) + 1)) for each in contexts])
    return Charged(np.concatenate([before.positions, after.positions]), np.concatenate([before.owners, after.owners]))


def quantisers_of(sequence: Sequence, codes: Column, contexts: list[Context]) -> Charged:
    offsets = [tuple(-back for back in each.lead.quantisers) if _is_quantised(each) else () for each in contexts]
    return charged(sequence.gemms, codes, offsets)


def glue_of(sequence: Sequence, codes: Column, contexts: list[Context]) -> Charged:
    offsets = [
        tuple(-back for back in each.lead.glue if back > len(each.leading)) if _is_quantised(each) else ()
        for each in contexts
    ]
    return charged(sequence.gemms, codes, offsets)


def _is_quantised(context: Context) -> bool:
    """A quantiser ahead of a GEMM on 16-bit activations serves something else, such as the KV cache."""
    x_type = context.gemm.x.type
    return bool(context.lead.quantisers and (context.quantiser or not x_type or x_type.bits < 16))


def _site(spot: Spot | None, is_draft: bool) -> Site | None:
    if not spot:
        return None
    words = ["draft"] if is_draft else []
    if spot.beside_experts:
        words.append("shared")
    words.append(spot.name or spot.place)
    if spot.sharing > 1:
        words.append(str(spot.ordinal + 1))
    order = (is_draft * len(_IN_ORDER) + _IN_ORDER.index(spot.place)) * _SITES_EACH_PLACE
    return Site("-".join(words), spot.place, order + 2 * spot.ordinal + spot.beside_experts)


def make_groups(rank: Rank, inference: Inference) -> tuple[Column, list[Group]]:
    """Each context's group, and the groups with their main kernels' totals."""
    numbered: dict[tuple, int] = {}
    groups: list[Group] = []
    group_of_context = []
    site_of = cache(_site)
    for index, context in enumerate(inference.contexts):
        gemm, library = inference.gemm(index), context.library
        site = site_of(context.spot, bool(context.step and context.step.draft))
        if context.spot and context.spot.is_sole and not gemm.batch:
            gemm = changed(gemm, batch=1)
        helpers, conflict = len(context.leading) + len(context.trailing), index in inference.conflicts
        key = (context.launch, gemm, site, context.step, helpers, conflict)
        if (number := numbered.setdefault(key, len(groups))) == len(groups):
            path = context.path
            if library and gemm.shape.exact:
                path = library.settle(path, gemm, context.launch, inference.gpu)
            whole_mlp = context.kernel.whole_mlp
            groups.append(Group(rank, context.launch, path, gemm, site, context.step, helpers, conflict, whole_mlp))
        groups[number].launches += context.launches
        groups[number].time_ns += context.time_ns
        group_of_context.append(number)
    return np.array(group_of_context, np.int32), groups


def gemms_in_layer(around: Surroundings, group: Column, size: int) -> Column:
    """For each group, the total over its launches of the GEMMs between the same two norms or attention kernels."""
    cuts = np.array([any(mark in each.marks for mark in "NAV") for each in around.gaps])[around.gap[:-1]]
    starts = np.flatnonzero(cuts)
    if not len(starts):
        return np.zeros(size)
    lengths = spans(starts, len(cuts))
    return np.bincount(group[starts[0] :], np.repeat(lengths, lengths), size)


def step_bounds(around: Surroundings, start_ns: Column, duration_ns: Column) -> tuple[Column, Column]:
    """Each step's first position and the one past its last. Two steps part where the GPU idles longest."""
    sequence, passes = around.sequence, around.passes
    previous_ends, next_starts = np.append(-1, sequence.gemm_ends), np.append(sequence.gemms, len(start_ns))

    def parting(gaps: Column) -> Column:
        """In each of these gaps, the position that follows the longest idle time or starts a chain."""
        lengths = next_starts[gaps] - previous_ends[gaps]
        offsets = np.cumsum(lengths) - lengths
        at = np.repeat(previous_ends[gaps] + 1 - offsets, lengths) + np.arange(lengths.sum())
        inside = at.clip(max=len(start_ns) - 1)
        idle_ns = start_ns[inside] - start_ns[inside - 1] - duration_ns[inside - 1]
        idle_ns[sequence.starts_chain[inside] | (at > inside)] = np.iinfo(np.int64).max
        longest = np.flatnonzero(idle_ns == np.repeat(np.maximum.reduceat(idle_ns, offsets), lengths))
        return at[longest[np.searchsorted(longest, offsets)]]

    return parting(passes.first), parting(passes.last + 1)


def make_steps(around: Surroundings, gemm_ns: Column) -> tuple[Steps, Column, Column]:
    """The steps in time order, the step of each GEMM, and the step of each kernel in the sequence."""
    sequence, passes = around.sequence, around.passes
    if not len(passes.first):
        return Steps(), passes.step, np.full(len(sequence.signature), -1, np.int32)
    start_ns, duration_ns = sequence.column("start_ns"), sequence.column("duration_ns")
    first, past = step_bounds(around, start_ns, duration_ns)
    order = np.argsort(start_ns[first], kind="stable")
    number = np.append(np.argsort(order), -1).astype(np.int32)
    edges = np.column_stack([first, past]).ravel()
    labels = np.append(-1, np.column_stack([number[:-1], np.full(len(first), -1)])).astype(np.int32)
    of_kernel = np.repeat(labels, np.diff(edges, prepend=0, append=len(start_ns)))
    kernel_ns = np.add.reduceat(duration_ns, edges[edges < len(start_ns)])[::2]
    of_gemm = number[passes.step]
    steps = Steps(
        passes.kinds,
        passes.kind[order],
        start_ns[first][order],
        (start_ns[past - 1] + duration_ns[past - 1])[order],
        kernel_ns[order],
        np.bincount(of_gemm + 1, gemm_ns, len(first) + 1)[1:].astype(np.int64),
    )
    return steps, of_gemm, of_kernel


def other_kernels(sequence: Sequence, helpers: Charged, duration_ns: Column) -> list[OtherKernel]:
    size, served = len(sequence.signatures), sequence.signature[helpers.positions]
    launches = np.bincount(sequence.signature, minlength=size) - np.bincount(served, minlength=size)
    times_ns = sums(sequence.signature, duration_ns, size) - sums(served, duration_ns[helpers.positions], size)
    totals: dict[tuple[str, Role], list[int]] = defaultdict(lambda: [0, 0])
    for code, count, time_ns in zip(range(size), launches.tolist(), times_ns.tolist(), strict=True):
        if count and (role := sequence.kernels[code].role) != Role.GEMM:
            total = totals[sequence.signatures[code].name, role]
            total[0] += count
            total[1] += time_ns
    return [OtherKernel(name, role, count, time_ns) for (name, role), (count, time_ns) in totals.items()]
