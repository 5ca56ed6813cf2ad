"""What the text of a range says: an operator's sizes, a library's marker, or the tokens of an engine's step."""

import json
import math
import re

from auditor import libraries
from auditor.frameworks import FRAMEWORKS
from auditor.frameworks.framework import Weights
from auditor.libraries.names import NUMBER, type_in
from auditor.model.bounds import Shape
from auditor.model.call import Call
from auditor.model.step import Phase, Step

MAX_TEXT_CHARS = 10_000  # an operator with a long list of tensors is no GEMM
PACKINGS = (2, 4, 8)  # 4-bit and 8-bit weights, in bytes or in 32-bit words
_OPERATORS = {name: operator for framework in FRAMEWORKS for name, operator in framework.operators.items()}
_SIZES = re.compile(r"sizes = (\[[\d, \[\]]*\])(?:, types = (\[.*\]))?")
_OWN_CALL = re.compile(r"gemm( \w+=\w+)+")
_OWN_STEP = re.compile(rf"step tokens={NUMBER}(?: phase=(prefill|decode))?")
_MARKS = [each for each in FRAMEWORKS if each.mark_prefix]


def marked_step(text: str) -> Step | None:
    """The tokens that an engine scheduled for a step, before any padding."""
    if text.startswith("step ") and (own := _OWN_STEP.fullmatch(text)):
        step: Step | None = Step(int(own[1]), Phase(own[2] or ""))
    else:
        step = next((each.step_mark(text) for each in _MARKS if text.startswith(each.mark_prefix)), None)
    return step if step and step.tokens else None


def described_call(text: str) -> Call | None:
    if len(text) > MAX_TEXT_CHARS:
        return None
    try:
        if text.startswith("gemm "):
            return _own(text)
        if text.startswith("{"):
            return _module(text)
        if (name := text.partition(",")[0]) in _OPERATORS:
            return _operator(name, text)
    except (ValueError, IndexError, TypeError, RecursionError):  # sizes in a form that this operator never has
        return None
    return next(filter(None, (library.marked_call(text) for library in libraries.parts("calls"))), None)


def essence(text: str) -> str:
    """A text that means the same to an audit and says nothing else; empty if it means nothing."""
    if step := marked_step(text):
        return f"step tokens={step.tokens} phase={step.phase}" if step.phase else f"step tokens={step.tokens}"
    if not (call := described_call(text)):
        return ""
    sizes = {axis: bounds.value for axis, bounds in zip("mnk", call.shape.hull, strict=True)}
    source = call.shape.source if call.k_is_packed or call.shape.source == "marker" else None
    fields = sizes | {"batch": call.batch, "dtype": call.type, "layout": call.layout, "bias": call.bias}
    known = {key: value for key, value in (fields | {"source": source}).items() if value is not None}
    return " ".join(["gemm", *(f"{key}={value}" for key, value in known.items())])


def _own(text: str) -> Call | None:
    """`gemm m=8 n=4096 k=1024`, as `audit scrub` writes it and any program may."""
    if not _OWN_CALL.fullmatch(text):
        return None
    given = dict(word.split("=") for word in text.split()[1:])
    sizes = {axis: int(given[axis][:13]) for axis in "mnk" if axis in given}
    shape = Shape.of("marker" if given.get("source") == "marker" else "operator", **sizes)
    if not sizes or not shape:
        return None
    return Call(
        shape,
        batch=int(given.get("batch", "0")[:13]) or None,
        type=libraries.number_type(given.get("dtype")),
        layout=given.get("layout") if given.get("layout") in ("nn", "nt", "tn", "tt") else None,
        bias={"True": True, "False": False}.get(given.get("bias", "")),
        k_is_packed=given.get("source") == "operator",
    )


def _operator(name: str, text: str) -> Call | None:
    """As PyTorch marks an operator: `aten::mm, sizes = [[8, 32], [32, 16]]`."""
    operator, found = _OPERATORS[name], _SIZES.search(text)
    if not found:
        return None
    sizes = json.loads(found[1])
    x, w = sizes[operator.x_at], sizes[operator.w_at]
    if operator.weights is Weights.OPAQUE:
        shape = Shape.of("operator", m=math.prod(x[:-1]), k=x[-1])
        return Call(shape) if shape else None
    k, n = w[-2:] if operator.weights is Weights.K_BY_N else reversed(w[-2:])
    if x[-1] != k or len(w) != (3 if operator.batched else 2):
        return None
    shape = Shape.of("operator", m=x[-2] if operator.batched else math.prod(x[:-1]), n=n, k=k)
    number_type = type_in(json.loads(found[2])[operator.x_at]) if found[2] else None
    batch = x[0] if operator.batched else 1
    return Call(shape, batch, number_type, bias=operator.bias, k_is_packed=True) if shape else None


def _module(text: str) -> Call | None:
    """The layerwise ranges of vLLM and SGLang. The weight may be stored transposed, so K comes from the input."""
    weight = re.search(rf"'TrainableParams': \{{[^}}]*'weight': \[{NUMBER}, {NUMBER}\]", text)
    inputs = re.search(r"'Inputs': \[(\[[\d, ]+\])\]", text)
    if not weight or not inputs:
        return None
    *rows, k = json.loads(inputs[1])
    first, second = int(weight[1]), int(weight[2])
    # A weight of [N, K / 2] may be packed or, if N equals K, transposed.
    if k not in (first, second) or (first == k and any(second * packing == k for packing in PACKINGS)):
        shape = Shape.of("operator", m=math.prod(rows))
    else:
        shape = Shape.of("operator", m=math.prod(rows), n=first if second == k else second, k=k)
    return Call(shape, batch=1, k_is_packed=True) if shape else None
