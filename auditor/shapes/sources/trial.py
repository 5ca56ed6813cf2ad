"""Tests whether the launches of a site could have multiplied a given weight."""

from dataclasses import replace

from auditor.model.bounds import Bounds, Box, Shape
from auditor.model.gemm import Gemm
from auditor.model.peaks import Peak, peak
from auditor.model.weight import Weight
from auditor.shapes.context import Context
from auditor.shapes.inference import Inference
from auditor.shapes.sources.experts import with_top_k

CLOCK_ERROR_NS = 1000  # a profiler's timestamps are no finer on some GPUs
MAX_TRIED = 64  # contexts of a site, spread over its M; more add nothing to a test of N and K


def as_shape(weights: list[Weight]) -> Shape:
    return Shape.any_of("model", (Box(n=Bounds.exactly(each.n), k=Bounds.exactly(each.k)) for each in weights))


def spread(inference: Inference, members: list[int]) -> list[int]:
    ordered = sorted(members, key=lambda index: inference.shapes[index].hull.m.low, reverse=True)
    return ordered[:: len(ordered) // MAX_TRIED + 1]


def objection(inference: Inference, members: list[int], weight: Weight, ep: int = 1) -> str:
    """Why these contexts cannot have multiplied the weight, by their grids and times; empty if they can have."""
    limits = peak(inference.gpu)
    for index in members:
        context = inference.contexts[index]
        gemm = supposed(inference, index, weight, ep)
        if not gemm.shape:
            return "its kernels' grids show another size"
        library = context.library
        is_testable = gemm.shape.exact and not weight.padded
        if library and is_testable and not library.fits(context.path, gemm, context.launch, inference.gpu):
            return "its kernel's grid does not fit"
        if limits and least_ns(context, gemm, limits) > context.time_ns / context.launches + CLOCK_ERROR_NS:
            return "it would be faster than the GPU can go"
    return ""


def supposed(inference: Inference, index: int, weight: Weight, ep: int = 1) -> Gemm:
    shape = inference.shapes[index] & as_shape([weight])
    gemm = inference.gemms[index]
    if not gemm.grouped:
        return replace(gemm, shape=shape, batch=gemm.batch or 1)
    routing = inference.routing.get(inference.contexts[index].model)
    top_k = routing.top_k if routing and routing.top_k else weight.top_k
    if top_k:
        shape &= with_top_k(inference.contexts[index], [top_k])
    return replace(gemm, shape=shape, experts=gemm.experts or weight.experts, top_k=top_k, ep=ep)


def least_ns(context: Context, gemm: Gemm, limits: Peak) -> float:
    """The time that one launch takes at the GPU's peak rates."""
    m, n, k = (bounds.low for bounds in gemm.shape.hull)
    flops = gemm.flops(m, n, k) if gemm.ep == 1 else 0  # a rank may get none of the pairs
    compute_ns = flops / limits.most_tflops(gemm.x.type.unit if gemm.x.type else None) / 1e3
    weight_bytes = n * k * gemm.w.type.size_bytes if gemm.w.type and gemm.ep == 1 else 0
    return max(compute_ns, (weight_bytes - limits.cache_bytes) / limits.gb_per_s)
