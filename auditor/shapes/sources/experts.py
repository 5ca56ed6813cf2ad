"""M of the experts' GEMMs, which is the layer's tokens times the experts that each is routed to."""

from collections import defaultdict
from collections.abc import Callable, Collection

from auditor.model.bounds import Bounds, Shape
from auditor.model.kernel import Kernel
from auditor.model.step import Place
from auditor.shapes.context import Context
from auditor.shapes.inference import Inference, Routing
from auditor.shapes.sources.rows import activation_input, activation_output
from auditor.shapes.steps import UNKNOWN_MODEL

MAX_TOP_K, MAX_EXPERTS = 32, 1024  # twice those of any released model
_Test = tuple[int, Callable[[int, int], bool]]  # tokens, and whether a grid fits so many pairs and experts


def narrow(inference: Inference) -> None:
    members = defaultdict(list)
    for index, context in enumerate(inference.contexts):
        if context.gemm.grouped:
            members[context.model if context.spot else UNKNOWN_MODEL].append(index)
    for model, indexes in members.items():
        routing = _routing([inference.contexts[index] for index in indexes])
        if model != UNKNOWN_MODEL:
            inference.routing[model] = routing
        for index in indexes:
            context = inference.contexts[index]
            # Steps of no known model may differ in top-k, so each needs a count of its own.
            if routing.top_k and (model != UNKNOWN_MODEL or _counted_pairs(context)):
                inference.add(index, with_top_k(context, [routing.top_k]))
            elif model != UNKNOWN_MODEL and (tokens := _tokens(context)):
                pairs = Bounds(tokens.low, tokens.high * MAX_TOP_K, tokens.value or 1)
                inference.shapes[index] = inference.shapes[index].narrowed(Shape.of("step", m=pairs))


def _tokens(context: Context) -> Bounds | None:
    if context.spot:
        return context.tokens if context.spot.takes_tokens else None
    return Bounds.exactly(context.step.tokens) if context.step and context.step.tokens else None


def _activation(context: Context) -> Kernel | None:
    """The one between the experts' two GEMMs."""
    if context.spot:
        beside = {Place.EXPERTS_IN: context.trail.activation, Place.EXPERTS_OUT: context.lead.activation}
        return beside.get(context.spot.place)
    return context.trail.activation or context.lead.activation


def _counted_pairs(context: Context) -> int:
    activation = _activation(context)
    return activation.rows if activation else 0


def with_top_k(context: Context, choices: Collection[int]) -> Shape:
    """The shapes of an expert GEMM, if each token goes to one of these numbers of experts."""
    if not (tokens := _tokens(context)):
        return Shape()
    shapes = [Shape.of("step", m=Bounds(tokens.low * top_k, tokens.high * top_k)) for top_k in choices]
    shape = Shape.any_of("step", (box for each in shapes for box in each.boxes))
    activation, pairs = _activation(context), shape.hull.m.value
    if not context.spot and _counted_pairs(context) not in (0, pairs):  # its step may be two that a loss has joined
        return Shape()
    if not activation or not pairs or activation.elementwise or (context.spot and not context.spot.is_sole):
        return shape
    is_input = activation is context.trail.activation
    output = activation_output(activation, pairs).narrowed(activation.likely_shape)
    return shape & (activation_input(activation, output) if is_input else output)


def _routing(contexts: list[Context]) -> Routing:
    """The activation's rows give top-k. Where they are padded, it is what makes every grid come out right."""
    named = {context.gemm.experts for context in contexts} - {None}
    experts = named.pop() if len(named) == 1 else None
    ratios, tests = set(), set()
    for context in contexts:
        tokens = _tokens(context)
        if tokens and tokens.value:
            if pairs := _counted_pairs(context):
                ratios.add(pairs / tokens.value)
            kernels = (context.kernel, _activation(context))
            tests |= {(tokens.value, kernel.fits_pairs) for kernel in kernels if kernel and kernel.fits_pairs}
    if len(ratios) == 1 and (ratio := ratios.pop()).is_integer() and ratio <= MAX_TOP_K:
        return Routing(int(ratio), experts)
    solutions = _solve(sorted(tests, key=lambda test: -test[0]), [experts] if experts else range(1, MAX_EXPERTS + 1))
    top_ks, counts = ({solution[side] for solution in solutions} for side in (0, 1))
    return Routing(top_ks.pop() if len(top_ks) == 1 else None, counts.pop() if len(counts) == 1 else experts)


def _solve(tests: list[_Test], counts: Collection[int]) -> list[tuple[int, int]]:
    """Every top-k and number of experts that passes all of the tests."""
    if not tests:
        return []
    candidates = ((top_k, experts) for top_k in range(1, MAX_TOP_K + 1) for experts in counts if experts >= top_k)
    return [(k, experts) for k, experts in candidates if all(fits(tokens * k, experts) for tokens, fits in tests)]
