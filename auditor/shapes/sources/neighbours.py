"""M and K of a GEMM that has no place in a layer, from the kernels beside it.

A quantiser's grid is M * K and a norm's is M. The norm is only a hint, since the GEMM may read a slice of its output
or belong to another branch. Dividing one by the other gives a reading of K, which is believed only if the same kind
of neighbour gives it again and again: a weight's K is the same at every M, and a slice gives another each time.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from auditor.model.bounds import ANY, Bounds, Box, Shape
from auditor.model.kernel import NORMS, Role
from auditor.model.path import UNRECOGNISED
from auditor.shapes.context import Context
from auditor.shapes.inference import Inference
from auditor.shapes.sources.direct import as_launched, before_padding, quantised_groups

MAX_HEAD_SIZE = 256  # a norm over each head has M * heads rows, which would read as K = the head size
ENOUGH_SIZES = 4  # a slice is all but never the same fraction of so many different M


class _Reading(NamedTuple):
    side: str  # before or after
    role: Role
    m: int
    depths: list[int]


def narrow(inference: Inference) -> None:
    contexts, shapes = inference.contexts, inference.shapes
    readings = {
        index: list(_readings(context, shapes[index]))
        for index, context in enumerate(contexts)
        if not shapes[index].hull.m.value and index not in inference.conflicts and not context.gemm.grouped
    }
    believed = _believed([reading for found in readings.values() for reading in found])
    for index, found in readings.items():
        context, shape = contexts[index], shapes[index]
        pairs = set()
        for side, role, m, depths in found:
            for k in depths:
                pairs |= {(m * k // wider, wider) for wider in believed[side, role].get(k, ()) if m * k % wider == 0}
        if pairs and (both := shape & _pairs(context, pairs)):
            shapes[index] = both
        elif groups := quantised_groups(context):
            rows = before_padding(shape)
            sources = ("quantiser",) if shape.hull.m == ANY else (*shape.sources, "quantiser")
            products = Shape(
                frozenset([box for each in groups for box in each.boxes(rows)]), tuple(dict.fromkeys(sources))
            )
            shapes[index] = shape.narrowed(as_launched(context, products))
        elif not context.spot:
            shapes[index] = shape.narrowed(_between_equal_rows(context))


def _pairs(context: Context, pairs: Collection[tuple[int, int]]) -> Shape:
    boxes = frozenset(Box(m=Bounds.exactly(m), k=Bounds.exactly(k)) for m, k in pairs)
    return as_launched(context, Shape(boxes, ("quantiser", "neighbours")))


def _readings(context: Context, shape: Shape) -> Iterator[_Reading]:
    groups = quantised_groups(context)
    for side, counter in (("before", context.lead.counter), ("after", context.trail.counter)):
        if groups and counter and counter.rows:
            least = MAX_HEAD_SIZE if counter.role == Role.PLAIN_NORM else 0
            depths = {k for each in groups for k in each.widths(counter.rows) if k > least}
            fitting = [k for k in depths if shape & _pairs(context, [(counter.rows, k)])]
            yield _Reading(side, counter.role, counter.rows, fitting)


def _believed(readings: list[_Reading]) -> dict[tuple[str, Role], dict[int, list[int]]]:
    """For each kind of neighbour, the K that it reads consistently; for each, the K of which it could be a slice."""
    sizes: dict[tuple[str, Role], set[int]] = defaultdict(set)
    support: dict[tuple[str, Role], dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
    alternatives: dict[int, set[int]] = {}  # the K that every reading of one K also has, for another size of group
    for side, role, m, depths in readings:
        sizes[side, role].add(m)
        for k in depths:
            support[side, role][k].add(m)
            alternatives[k] = alternatives.get(k, set(depths)) & set(depths)
    believed = {}
    for (side, role), seen in sizes.items():
        kept = {k: ms for k, ms in support[side, role].items() if len(ms) >= min(ENOUGH_SIZES, len(seen) // 2 + 1)}
        believed[side, role] = {k: [k] for k in kept}
        for k, wide in itertools.combinations(sorted(kept), 2) if side == "before" else ():
            if k not in alternatives[wide] and all(m * k % wide == 0 for m in kept[k]):
                believed[side, role][k].append(wide)
    return believed


def _between_equal_rows(context: Context) -> Shape:
    """The only GEMM between two kernels of M rows has M rows, and so has the only one from such a norm to attention."""
    before, after = context.lead.counter, context.trail.counter
    if not before or not before.rows or context.path.family == UNRECOGNISED:
        return Shape()
    if after:
        # No projection leads straight from one norm to the next; the output head does, on fewer rows.
        has_its_rows = before.rows == after.rows and not (before.role in NORMS and after.role in NORMS)
    else:
        has_its_rows = before.role == Role.NORM and context.trail.attends
    return as_launched(context, Shape.of("neighbours", m=before.rows)) if has_its_rows else Shape()
