"""Evidence from the kernels that serve one GEMM: its quantiser, its reduction, and ggml's conversions."""

from auditor.model.bounds import Bounds, Box, Shape, cdiv, divisors
from auditor.model.kernel import Role
from auditor.shapes.context import Context

MAX_PADDING_ROWS = 4  # vLLM 0.11 adds four rows even to an aligned M
BLAS_MIN_ROWS = 17  # vLLM pads smaller batches for torch._scaled_mm


def direct_evidence(context: Context) -> Shape:
    """What the call, the launch itself and its helpers prove, with no reasoning about the layers around."""
    shape = context.kernel.shape or Shape()
    if context.call:
        shape = context.call.shape.narrowed(shape)
    for helper in context.trailing:
        shape = shape.narrowed(helper.shape)
    if context.quantiser:
        shape = shape.narrowed(as_launched(context, context.quantiser.shape))
    return shape.narrowed(_dequantised(context))


def as_launched(context: Context, quantised: Shape) -> Shape:
    """Allow for the rows that may be added between a quantiser and its GEMM."""
    extra = MAX_PADDING_ROWS if context.padded else context.kernel.pads_m
    path = context.kernel.path
    least = BLAS_MIN_ROWS if path and path.scaling == "tensor" and path.family.startswith(("cublas", "tensile")) else 0
    if not extra and not least:
        return quantised
    boxes = set(quantised.boxes)
    for box in quantised.boxes:
        if box.m.bounded:
            rounded = Bounds(box.m.low, box.m.high + extra).meet(Bounds.multiples(4)) if extra else None
            boxes.add(box._replace(m=rounded or box.m))
            boxes.add(box._replace(m=Bounds.exactly(least)) if box.m.low < least else box)
    return Shape(frozenset(boxes), quantised.sources)


def _dequantised(context: Context) -> Shape:
    """ggml's BLAS path converts N*K weights and M*K inputs, and often M*N outputs."""
    if [helper.role for helper in context.leading] != [Role.CONVERT, Role.PREPARE]:
        return Shape()
    inputs, weights = (helper.elements for helper in context.leading)
    outputs = next((helper.elements for helper in context.trailing if helper.role == Role.CONVERT), None)
    if not inputs or not weights:
        return Shape()
    boxes = []
    for k in (256 * blocks for blocks in divisors(weights[0] // 256)):
        n = weights[0] // k
        m: Bounds | None = Bounds(cdiv(inputs[0], k), inputs[-1] // k)
        m = m and m.meet(Bounds(cdiv(outputs[0], n), outputs[-1] // n) if outputs else Bounds())
        boxes += [Box(m, Bounds.exactly(n), Bounds.exactly(k))] if m else []
    return Shape.any_of("conversions", boxes)
