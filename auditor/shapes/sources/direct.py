"""What a launch proves with its call and the kernels that serve it, with no reasoning about the layer around."""

from dataclasses import replace

from auditor import libraries
from auditor.model.bounds import Bounds, Box, Groups, Shape, cdiv, divisors
from auditor.model.call import Call
from auditor.model.copying import changed
from auditor.model.gemm import Gemm, Operand
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, Role
from auditor.model.numbers import FP4, FP32, TF32
from auditor.model.signature import Signature
from auditor.shapes.context import Context
from auditor.shapes.inference import Inference

MAX_PADDING_ROWS = 4  # vLLM 0.11 adds four rows even to an aligned M
BLAS_MIN_ROWS = 17  # vLLM pads smaller batches for torch._scaled_mm
GROUP_SIZES = (32, 64, 128)  # of the block scales that engines ship tables for
DEQUANTISED_BLOCK = 256  # K is a multiple of this wherever a dequantiser's grid gives the weight's size
_PADDING = (Role.FILL, Role.CONCAT)


def narrow(inference: Inference) -> None:
    for context in inference.contexts:
        call = context.call
        # A marker is joined to its launch by time alone.
        if call and call.shape.source == "marker" and not agrees(call, context.kernel, context.launch, inference.gpu):
            call = None
        gemm = _as_called(context.gemm, call)
        shape = context.gemm.shape or Shape()
        if call:
            shape = _unpacked(call, gemm).narrowed(shape)
        # A reduction may be that of another GEMM, which the trace lost. A place in a layer or a grid rules that out.
        for helper in context.trailing if context.spot or shape.hull.n.bounded else ():
            shape = shape.narrowed(helper.shape)
        # An engine's quantiser may run before tokens are copied to their experts. A library's own runs after.
        if context.quantiser and not (gemm.grouped and context.quantiser.feeds in ("block", "tensor")):
            shape = shape.narrowed(as_launched(context, context.quantiser.shape))
        inference.gemms.append(gemm)
        inference.shapes.append(shape.narrowed(_dequantised(context)) if context.leading else shape)


def agrees(call: Call, kernel: Kernel, launch: Signature, gpu: Gpu) -> bool:
    """Whether a call could have launched a kernel. Joins that rest on order alone must pass this."""
    path, gemm, sizes = kernel.path, kernel.gemm, call.shape.exact
    assert path and gemm
    if call.type and gemm.w.type and call.type != (FP32 if gemm.w.type == TF32 else gemm.w.type):
        return False
    # A vector reads the same transposed or not, and libraries use that freedom.
    if call.layout and gemm.layout and call.layout != gemm.layout and not (sizes and 1 in sizes):
        return False
    library = libraries.library_of(path.family)
    return not (library and sizes) or library.fits(path, replace(gemm, shape=call.shape, batch=call.batch), launch, gpu)


def _as_called(gemm: Gemm, call: Call | None) -> Gemm:
    if not call:
        return changed(gemm, batch=1) if gemm.w.scaling == "block" and not gemm.batch else gemm
    if call.type and not gemm.w.type and not gemm.x.type:
        gemm = replace(gemm, w=Operand(call.type, gemm.w.scaling), x=Operand(call.type, gemm.x.scaling))
    return changed(gemm, batch=call.batch, bias=call.bias)


def _unpacked(call: Call, gemm: Gemm) -> Shape:
    """A tensor of FP4 holds two values in each element."""
    number_type = call.type if call.type and call.type.packing > 1 else gemm.x.type
    is_fp4 = number_type and FP4.name in (number_type.name, number_type.kind_of)
    k = call.shape.hull.k.value
    if not (call.k_is_packed and is_fp4 and k):
        return call.shape
    return Shape.any_of(call.shape.source, [call.shape.hull._replace(k=Bounds.exactly(k * FP4.packing))])


def as_launched(context: Context, quantised: Shape) -> Shape:
    """Allow for the rows that may be added between a quantiser and its GEMM."""
    # A copy alone only lays the scales out anew. Padding also fills or concatenates.
    is_padded = context.leading and any(each.role in _PADDING and not each.elementwise for each in context.leading)
    extra = MAX_PADDING_ROWS if is_padded else context.kernel.pads_m
    least = BLAS_MIN_ROWS if context.gemm.w.scaling == "tensor" and context.library and context.library.blas else 0
    if not extra and not least:
        return quantised
    boxes = set(quantised.boxes)
    for box in (box for box in quantised.boxes if box.m.bounded):
        if extra and (rounded := Bounds(box.m.low, box.m.high + extra).meet(Bounds.multiples(4))):
            boxes.add(box._replace(m=rounded))
        if box.m.low < least:
            boxes.add(box._replace(m=Bounds.exactly(least)))
    return Shape(frozenset(boxes), quantised.sources)


def before_padding(shape: Shape) -> list[Bounds]:
    """Ranges that hold every M which `as_launched` could turn into one of this shape's."""
    rows = {Bounds(box.m.low - MAX_PADDING_ROWS, box.m.high) for box in shape.boxes}
    return [Bounds(1, each.high) if each.low <= BLAS_MIN_ROWS else each for each in rows]


def quantised_groups(context: Context) -> list[Groups]:
    """Each reading of the quantiser's grid. A GEMM steps through K one group at a time, which may settle their size."""
    groups = context.quantiser.groups if context.quantiser and not context.gemm.grouped else None
    if groups is None:
        return []
    if groups.size_is_known or (context.path.tile_k or 1) % groups.size == 0:
        return [groups]
    return [Groups(groups.counts, size, size_is_known=False) for size in GROUP_SIZES]


def _dequantised(context: Context) -> Shape:
    """Ahead of a BLAS call, kernels convert N*K weights and M*K inputs, and after it often M*N outputs."""
    if [helper.role for helper in context.leading] != [Role.CONVERT, Role.PREPARE]:
        return Shape()
    inputs, weights = (helper.elements for helper in context.leading)
    outputs = next((helper.elements for helper in context.trailing if helper.role == Role.CONVERT), None)
    if not inputs or not weights:
        return Shape()
    boxes = []
    for k in (DEQUANTISED_BLOCK * blocks for blocks in divisors(weights[0] // DEQUANTISED_BLOCK)):
        n = weights[0] // k
        rows_out = Bounds(cdiv(outputs[0], n), outputs[-1] // n) if outputs else Bounds()
        if m := Bounds(cdiv(inputs[0], k), inputs[-1] // k).meet(rows_out):
            boxes.append(Box(m, Bounds.exactly(n), Bounds.exactly(k)))
    return Shape.any_of("conversions", boxes)
