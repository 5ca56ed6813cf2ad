"""M and K from the kernels beside a GEMM: its quantiser's grid is M*K, and a norm's or an activation's is M.

A neighbour's M is only a hint, since the GEMM may read a slice of that tensor or belong to another branch.
Dividing M*K by the hint gives a reading of K. A layer's K is the same at every M, so a reading is believed only
if the same kind of neighbour gives it again and again; a slice gives a different one each time.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from auditor.model.bounds import Bounds, Box, Groups, Shape, cdiv
from auditor.model.kernel import Role
from auditor.model.path import UNRECOGNISED
from auditor.shapes.context import MAX_GAP, NORMS, Context, Neighbour
from auditor.shapes.helpers import as_launched

MAX_HEAD_SIZE = 256  # a norm over each head has M * heads rows, which would read as K = the head size
ENOUGH_SIZES = 4
WEAK_SHARE, WEAK_SIZES = 0.9, 3
INDUCTOR_ROWS_EACH = (1, 2, 4, 8)


class _Site(NamedTuple):
    side: str  # before, after or step
    name: str
    gap: int
    forked: bool

    @property
    def weak(self) -> bool:
        return self.side == "step" or self.gap > 0 or self.forked


def infer(contexts: Sequence[Context], shapes: Sequence[Shape], model_depths: Collection[int]) -> list[Shape]:
    readings = [list(_readings(context, shape)) for context, shape in zip(contexts, shapes, strict=True)]
    believed = _believed(readings)
    narrowed = []
    for context, shape, found in zip(contexts, shapes, readings, strict=True):
        groups = _groups(context)
        if shape.exact or groups is None:
            narrowed.append(shape if shape.exact else shape.narrowed(_between_equal_rows(context)))
            continue
        pairs = set(_modelled(context, groups, model_depths))
        for site, m, depths in found:
            trusted = believed[site] or believed.get(site._replace(forked=False), {})
            for k in depths:
                if k in trusted:
                    pairs |= {(m, k), *((m * k // wider, wider) for wider in trusted[k] if m * k % wider == 0)}
                elif site.side == "step" and k in model_depths:
                    pairs.add((m, k))
        both = Shape(_pairs(context, pairs).boxes, ("quantiser", "neighbours"))
        narrowed.append((shape & both) or shape.narrowed(as_launched(context, groups.shape("quantiser"))))
    return narrowed


def _groups(context: Context) -> Groups | None:
    path = context.kernel.path
    return context.quantiser.groups if context.quantiser and path and not path.grouped else None


def _pairs(context: Context, pairs: Collection[tuple[int, int]]) -> Shape:
    return as_launched(context, Shape(frozenset(Box(m=Bounds(m, m), k=Bounds(k, k)) for m, k in pairs)))


def _hints(context: Context) -> Iterator[tuple[str, Neighbour]]:
    for side, hint in (("before", context.rows_before), ("after", context.rows_after)):
        if hint and hint.gap < MAX_GAP and (hint.kernel.role != Role.PLAIN_NORM or hint == context.before):
            yield side, hint


def _readings(context: Context, shape: Shape) -> Iterator[tuple[_Site, int, list[int]]]:
    """Each hint of M, with the K that it implies."""
    if groups := _groups(context):
        hints = [
            (_Site(side, hint.name, hint.gap, context.forked), hint.kernel.rows, hint.kernel.role == Role.PLAIN_NORM)
            for side, hint in _hints(context)
            if hint.kernel.rows_certain
        ]
        hints += [(_Site("step", "", 0, False), context.step_tokens, False)] * bool(context.step_tokens)
        for site, m, maybe_heads in hints:
            depths = [k for k in groups.widths(m) if k > MAX_HEAD_SIZE * maybe_heads]
            yield site, m, [k for k in depths if shape & _pairs(context, [(m, k)])]


def _believed(readings: Sequence[Sequence[tuple[_Site, int, list[int]]]]) -> dict[_Site, dict[int, list[int]]]:
    """For each site, the K that it reads consistently, and for each the wider K of which it could be a slice."""
    sizes: dict[_Site, set[int]] = defaultdict(set)
    support: dict[_Site, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
    for found in readings:
        for site, m, depths in found:
            sizes[site].add(m)
            for k in depths:
                support[site][k].add(m)
    believed = {}
    for site, seen in sizes.items():
        needed = max(WEAK_SIZES, WEAK_SHARE * len(seen)) if site.weak else min(ENOUGH_SIZES, len(seen) // 2 + 1)
        kept = {k: ms for k, ms in support[site].items() if len(ms) >= needed}
        believed[site] = {
            k: [wide for wide in kept if site.side == "before" and wide > k and all(m * k % wide == 0 for m in ms)]
            for k, ms in kept.items()
        }
    return believed


def _modelled(context: Context, groups: Groups, model_depths: Collection[int]) -> Iterator[tuple[int, int]]:
    """An Inductor norm takes an unknown number of rows a workgroup, so the model must supply K."""
    for _, hint in _hints(context):
        if not hint.kernel.rows_certain and not hint.gap and not context.forked:
            for k in model_depths:
                for m in {count * groups.size // k for count in groups.counts}:
                    fits = m > 0 and k in groups.widths(m)
                    if fits and any(cdiv(m, each) == hint.kernel.rows for each in INDUCTOR_ROWS_EACH):
                        yield m, k


def _between_equal_rows(context: Context) -> Shape:
    """The only GEMM between two kernels of M rows, the second of which reads its output, has M rows."""
    hints = [hint.kernel for _, hint in _hints(context) if not hint.gap and hint.kernel.rows_certain]
    path = context.kernel.path
    if len(hints) < 2 or hints[0].rows != hints[1].rows or not context.consumed or context.forked:
        return Shape()
    # No projection leads straight from one norm to the next; the output head does, on fewer rows.
    between_norms = context.before and context.before.kernel.role in NORMS and hints[1].role in NORMS
    if between_norms or not path or path.grouped or path.family == UNRECOGNISED:
        return Shape()
    return as_launched(context, Shape.of("neighbours", m=hints[0].rows))
