"""M from the layer or the sampler, and what the kernels beside a GEMM show of N and K once M is known."""

from functools import lru_cache

from auditor.model.bounds import ANY, Bounds, Box, Shape
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel
from auditor.model.step import Place
from auditor.shapes.context import Context
from auditor.shapes.inference import Inference
from auditor.shapes.sources.direct import as_launched, quantised_groups

# Tile counts tell M from a fraction of it only if it spans several tiles, of which the largest have 256 rows.
TELLING_TOKENS, TELLING_RANGE = 256, 4
CACHED_DEPTHS = 1024  # a model has a few values of K, whatever M is


def narrow(inference: Inference) -> None:
    for index, context in enumerate(inference.contexts):
        spot = context.spot
        if not spot or context.gemm.grouped:
            continue
        if spot.place == Place.HEAD:
            for evidence in _head(context, inference.gpu):
                inference.add(index, evidence)
        elif context.tokens_conflict and not inference.shapes[index].hull.m.value:
            inference.conflicts.add(index)
        elif context.tokens and spot.takes_tokens:
            inference.add(index, _with_rows(context, context.tokens, "step", inference.gpu))
    for (_, spot), members in inference.sites.items():
        if not spot.takes_tokens and (spot.place != Place.OTHER or spot.arrangement):
            _try_tokens(inference, members)


def _with_rows(context: Context, rows: Bounds, source: str, gpu: Gpu) -> Shape:
    """The shapes that a dense GEMM in a layer can have, if its input has these rows."""
    shape = Shape.of(source, m=rows)
    if not (m := rows.value):
        return as_launched(context, shape)
    if readings := quantised_groups(context):
        shape &= _depths(tuple([k for each in readings for k in each.widths(m)]))
    place = context.spot.place if context.spot else None
    if place == Place.MLP_OUT and context.lead.activation:
        shape &= activation_output(context.lead.activation, m)
    if place == Place.MLP_IN and context.spot and context.spot.is_sole and context.trail.activation:
        shape &= activation_input(context.trail.activation, activation_output(context.trail.activation, m))
    launched = as_launched(context, shape)
    # A batched product has more tiles than its M and N account for, and only latent attention has those.
    may_be_batched = place == Place.ATTENTION_IN and context.spot and not context.spot.takes_tokens
    if launched is shape and context.library and not may_be_batched:
        width = context.library.width(context.path, context.launch, gpu, m)
        return shape if width is ANY else shape & Shape.any_of("grid", [Box(n=width)] if width else [])
    return launched


@lru_cache(CACHED_DEPTHS)
def _depths(widths: tuple[int, ...]) -> Shape:
    return Shape.any_of("quantiser", (Box(k=Bounds.exactly(k)) for k in widths))


def activation_output(activation: Kernel, rows: int) -> Shape:
    """K of the GEMM that reads an activation."""
    if activation.elementwise:
        return Shape.any_of("activation", (Box(k=width) for width in activation.elementwise.widths(rows)))
    return activation.shape.of_weight()


def activation_input(activation: Kernel, output: Shape) -> Shape:
    """N of the GEMM that an activation reads, given K of the GEMM that reads it."""
    if not output or not output.hull.k.bounded:
        return Shape()
    factors = (2,) if activation.gated else (1, 2)
    widths = (Bounds(factor * box.k.low, factor * box.k.high) for box in output.boxes for factor in factors)
    return Shape.any_of("activation", (Box(n=width) for width in widths))


def _head(context: Context, gpu: Gpu) -> list[Shape]:
    """The head multiplies the rows that were gathered for it, or else that the sampler reads; in a graph, all."""
    gather, sampler = context.lead.gather, context.trail.sampler
    evidence = []
    if gather and gather.rows:
        evidence.append(_with_rows(context, Bounds.exactly(gather.rows), "sampler", gpu))
        if gather.row_bytes and (x := context.gemm.x.type) and x.bits == 16:
            evidence.append(Shape.of("sampler", k=Bounds(gather.row_bytes.low // 2 + 1, gather.row_bytes.high // 2)))
    if context.in_graph:
        if context.tokens and not gather:
            evidence.append(_with_rows(context, context.tokens, "step", gpu))
    elif sampler and sampler.rows and not evidence:
        evidence.append(_with_rows(context, Bounds.exactly(sampler.rows), "sampler", gpu))
    return evidence


def _try_tokens(inference: Inference, members: list[int]) -> None:
    """A site that need not have the layer's tokens gets them if that leaves it one weight, over several M."""
    weight, supposed, telling = Shape(), {}, set()
    for index in members:
        context = inference.contexts[index]
        if not context.tokens or context.gemm.grouped:
            continue
        supposed[index] = inference.shapes[index] & _with_rows(context, context.tokens, "step", inference.gpu)
        if not (weight := weight & supposed[index].of_weight()):
            return
        if context.quantiser and supposed[index].hull.k.bounded:
            telling.add(context.tokens)
    sizes = [shape.hull.m.low for shape in supposed.values() if shape.hull.n.bounded]
    counts_tiles = sizes and max(sizes) >= max(TELLING_TOKENS, TELLING_RANGE * min(sizes))
    if len(telling) > 1 or counts_tiles:
        for index, shape in supposed.items():
            inference.add(index, shape)
