"""Evidence becomes bounds on M, N and K, strongest source first."""

from collections.abc import Sequence

from auditor.model.bounds import Shape
from auditor.model.weight import Weight
from auditor.shapes import helpers, neighbours, weights
from auditor.shapes.context import Context


def infer(contexts: Sequence[Context], model: Sequence[Weight]) -> tuple[list[Shape], bool]:
    """A shape for each of one rank's contexts, and whether the model fits that rank."""
    contexts = [_without_doubtful_marker(context) for context in contexts]
    direct = [helpers.direct_evidence(context) for context in contexts]
    config, listed = [w for w in model if w.place], [w for w in model if not w.place]
    shapes = neighbours.infer(contexts, direct, {weight.k for weight in config})
    matched = weights.from_config(contexts, shapes, config) if config else shapes
    shapes = neighbours.infer(contexts, direct, ()) if matched is None else matched
    return weights.from_list(contexts, shapes, listed) if listed else shapes, matched is not None


def _without_doubtful_marker(context: Context) -> Context:
    call, path = context.call, context.kernel.path
    if call and path and call.shape.source == "marker" and not call.agrees(path, context.launch.workgroups):
        return context._replace(call=None)
    return context
