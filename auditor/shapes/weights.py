"""N and K from a model's weights. A config does not list every GEMM of a run, so a launch must earn its match."""

from collections.abc import Iterable, Sequence
from functools import cache

from auditor.model.bounds import Bounds, Box, Shape
from auditor.model.kernel import ELEMENT_BYTES
from auditor.model.path import Path
from auditor.model.weight import Weight
from auditor.shapes.context import Context

NARROW_N = 512  # a window of a tile or two
MAX_MISFIT_SHARE = 0.1


@cache
def _any_of(weights: tuple[Weight, ...]) -> Shape:
    return Shape.any_of("model", (Box(n=Bounds.exactly(each.n), k=Bounds.exactly(each.k)) for each in weights))


def _usable(weights: Iterable[Weight], path: Path | None) -> Shape:
    """The weights that this kernel could multiply. A typed weight fits only kernels for its quantisation."""
    assert path
    typed = path.dtype not in ELEMENT_BYTES
    blocks = path.scaling == "block"
    return _any_of(
        tuple(w for w in weights if (not w.dtype or (typed and w.dtype == path.dtype)) and not (blocks and w.n < 128))
    )


def from_list(contexts: Sequence[Context], shapes: Sequence[Shape], weights: Sequence[Weight]) -> list[Shape]:
    """A complete list narrows every launch that shows enough of N or K to be checked against it."""
    return [
        shape.narrowed(_usable(weights, context.kernel.path)) if shape.hull.n.bounded or shape.hull.k.bounded else shape
        for context, shape in zip(contexts, shapes, strict=True)
    ]


def from_config(contexts: Sequence[Context], shapes: Sequence[Shape], weights: Sequence[Weight]) -> list[Shape] | None:
    """Match by place in the layer, or else by a narrow window of N. None if the config is for another model."""
    placed: dict[int, Shape] = {}
    for index, (context, shape) in enumerate(zip(contexts, shapes, strict=True)):
        there = [weight for weight in weights if weight.place == context.place]
        path = context.kernel.path
        if there and path and not path.grouped and (shape.hull.m.high - shape.hull.m.low < 32 or shape.hull.k.value):
            placed[index] = shape & _usable(there, path)
    if sum(not shape for shape in placed.values()) > MAX_MISFIT_SHARE * len(placed):
        return None

    matched, strangers = {}, set()
    for index, (context, shape) in enumerate(zip(contexts, shapes, strict=True)):
        # Beside layers that were recognised, a GEMM on a branch or a stream of its own may be a stranger with
        # a similar N. Strangers read the hidden state, so an MLP's output, with a K of its own, is still safe.
        aside = placed and (context.forked or not (context.before or context.after))
        candidates = [weight for weight in weights if not aside or weight.place == "mlp-out"]
        if (
            not placed.get(index)
            and (not aside or shape.hull.k.value)
            and all(box.n.high - box.n.low < NARROW_N for box in shape.boxes)
        ):
            matched[index] = shape & _usable(candidates, context.kernel.path)
            if not shape & _usable(weights, context.kernel.path):
                strangers |= {box._replace(m=Bounds()) for box in shape.boxes}
    narrowed = []
    for index, shape in enumerate(shapes):
        if match := matched.get(index):
            # This run has GEMMs that the config lacks, and a launch that could be one of those still may be.
            doubts = (shape & Shape(frozenset(strangers))).boxes
            shape = Shape(match.boxes | doubts, match.sources)
        narrowed.append(placed.get(index) or shape)
    return narrowed
