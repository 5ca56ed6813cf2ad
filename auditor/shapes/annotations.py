"""What the text of a range says: an operator's sizes, a library's marker, or the tokens of an engine's step."""

import json
import math
import re

import numpy as np
import pandas as pd

from auditor.columns import Column, take
from auditor.libraries.names import NUMBER, dtype_in
from auditor.model.bounds import Shape
from auditor.model.kernel import ELEMENT_BYTES
from auditor.readers.ranges import host_moments, open_text
from auditor.readers.trace import Trace
from auditor.shapes.calls import Call, bench_line, call

MAX_TEXT_CHARS = 10_000
MARKER_REACH_NS = 100_000_000
# Where each operator takes its activations and its weights, and whether those are [K, N] or [N, K].
_OPERATORS = {
    **dict.fromkeys(
        ("aten::mm", "aten::bmm", "aten::_scaled_mm", "aten::_scaled_mm_v2", "aten::_int_mm"), (0, 1, "kn")
    ),
    **dict.fromkeys(("aten::addmm", "aten::_addmm_activation", "aten::baddbmm", "_C::cutlass_scaled_mm"), (1, 2, "kn")),
    **dict.fromkeys(("sgl_kernel::fp8_scaled_mm", "sgl_kernel::fp8_blockwise_scaled_mm"), (0, 1, "kn")),
    **dict.fromkeys(("aten::linear", "vllm::w8a8_triton_block_scaled_mm_func"), (0, 1, "nk")),
    **dict.fromkeys(("vllm::rocm_unquantized_gemm", "aiter::gemm_a16w16", "aiter::gemm_a8w8_blockscale"), (0, 1, "nk")),
    "vllm::fp8_gemm_nt_op": (0, 2, "nk"),
    **dict.fromkeys(("_C::marlin_gemm", "_C::gptq_marlin_gemm", "_C::machete_mm"), (0, 0, "packed")),
}
_OPERATOR = re.compile(r"([\w:]+),.*?sizes = (\[[\d, \[\]]*\])(?:, types = (\[.*\]))?")
_STEP = re.compile(
    rf"execute_(?:\d+_)?context_\d+\((?:sq)?{NUMBER}\w*\)_generation_\d+\((?:sq)?{NUMBER}\w*\)"
    rf"|step\[(?:EXTEND bs=\d+ toks={NUMBER}|DECODE bs={NUMBER})\]"
    rf"|\[Executor\] _forward_step[ \d]*: \d+ ctx reqs, {NUMBER} ctx tokens, {NUMBER} gen reqs"
)
_OWN = re.compile(r"gemm( \w+=\w+)+")
_PROMISING = (
    "gemm ",
    "aten::",
    "_C::",
    "vllm::",
    "aiter::",
    "sgl_kernel::",
    "{",
    "hipblaslt",
    "execute_",
    "step[",
    "[Executor]",
)


def step_tokens(text: str) -> int:
    """The tokens that vLLM, SGLang or TensorRT-LLM scheduled for a step, before any padding; else 0."""
    found = _STEP.match(text)
    return sum(int(count) for count in found.groups() if count) if found else 0


def described_call(text: str) -> Call | None:
    if len(text) > MAX_TEXT_CHARS:
        return None
    try:
        return _own(text) or _operator(text) or _module(text) or bench_line(text, "marker")
    except (ValueError, IndexError, TypeError, RecursionError):  # sizes in a form that this operator never has
        return None


def essence(text: str) -> str:
    """A text that means the same to an audit and says nothing else; empty if it means nothing."""
    if not text.startswith(_PROMISING):
        return ""
    if found := described_call(text):
        fields = {axis: bounds.value for axis, bounds in zip("mnk", found.shape.hull, strict=True)}
        details = {"batch": found.batch, "dtype": found.dtype, "layout": found.layout, "bias": found.bias}
        known = (fields | details | {"source": found.shape.source}).items()
        return " ".join(["gemm", *(f"{key}={value}" for key, value in known if value is not None)])
    step = _STEP.match(text)
    return step[0] if step else ""


def _own(text: str) -> Call | None:
    """`gemm m=8 n=4096 k=1024`, as `audit scrub` writes it and any program may."""
    if not _OWN.fullmatch(text):
        return None
    given = dict(word.split("=") for word in text.split()[1:])
    sizes = {axis: int(given[axis][:13]) for axis in "mnk" if axis in given}
    shape = Shape.of("marker" if given.get("source") == "marker" else "operator", **sizes)
    dtype = given.get("dtype") if given.get("dtype") in ELEMENT_BYTES else None
    layout = given.get("layout") if given.get("layout") in ("nn", "nt", "tn", "tt") else None
    bias = {"True": True, "False": False}.get(given.get("bias", ""))
    return Call(shape, int(given.get("batch", "0")[:13]) or None, dtype, layout, bias) if sizes and shape else None


def _operator(text: str) -> Call | None:
    found = _OPERATOR.match(text)
    if not found or found[1] not in _OPERATORS:
        return None
    x_at, w_at, order = _OPERATORS[found[1]]
    sizes = json.loads(found[2])
    x, w = sizes[x_at], sizes[w_at]
    if order == "packed":
        return Call(shape) if (shape := Shape.of("operator", m=math.prod(x[:-1]), k=x[-1])) else None
    k, n = w[-2:] if order == "kn" else w[:-3:-1]
    batched = "bmm" in found[1]
    if x[-1] != k or len(w) != 2 + batched:
        return None
    return call(
        "operator",
        x[-2] if batched else math.prod(x[:-1]),
        n,
        k,
        batch=x[0] if batched else 1,
        dtype=dtype_in(json.loads(found[3])[x_at]) if found[3] else None,
        bias={"aten::mm": False, "aten::bmm": False, "aten::addmm": True}.get(found[1]),
    )


def _module(text: str) -> Call | None:
    """The layerwise ranges of vLLM and SGLang. The weight may be stored transposed, so K comes from the input."""
    weight = re.search(rf"'TrainableParams': \{{[^}}]*'weight': \[{NUMBER}, {NUMBER}\]", text)
    inputs = re.search(r"'Inputs': \[(\[[\d, ]+\])\]", text)
    if not weight or not inputs:
        return None
    *rows, k = json.loads(inputs[1])
    sides = [int(weight[1]), int(weight[2])]
    sides.remove(k)
    return call("operator", math.prod(rows), sides[0], k, batch=1)


class Annotations:
    """A trace's ranges, each distinct text parsed once."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        numbered: dict[Call, int] = {}
        call_of_text, tokens_of_text = np.full(len(trace.texts), -1), np.zeros(len(trace.texts), np.int64)
        for code, text in enumerate(trace.texts):
            if text.startswith(_PROMISING):
                tokens_of_text[code] = step_tokens(text)
                if found := described_call(text):
                    call_of_text[code] = numbered.setdefault(found, len(numbered))
        self.calls = list(numbered)
        ranges, text = trace.ranges, trace.ranges["text"].to_numpy()
        described = ranges.assign(text=call_of_text[text])[call_of_text[text] >= 0]
        is_marker = np.array([each.shape.source == "marker" for each in self.calls], bool)[described["text"]]
        self._operators, self._markers = described[~is_marker], described[is_marker]
        steps = ranges[tokens_of_text[text] > 0]
        self.step_tokens = tokens_of_text[steps["text"].to_numpy()]
        self._steps = steps.assign(text=np.arange(len(steps)))
        self.understood = (call_of_text >= 0) | (tokens_of_text > 0)

    def at(self, rows: Column, is_tensile: Column) -> tuple[Column, Column]:
        """For GEMM launches, their index in `calls` and in `step_tokens`, or -1."""
        if not self.understood.any():
            return np.full(len(rows), -1), np.full(len(rows), -1)
        thread, time_ns = host_moments(self._trace, rows, "correlation")
        step = open_text(self._steps, thread, time_ns)
        if not self.calls:
            return np.full(len(rows), -1), step
        # An operator ran when its graph was recorded, not when the graph was replayed.
        replayed = self._trace.column("node")[rows] != 0
        thread[replayed], time_ns[replayed] = host_moments(self._trace, rows[replayed], "node")
        found = open_text(self._operators, thread, time_ns)
        if len(self._markers):
            marked = np.flatnonzero(is_tensile & (found < 0))
            found[marked] = _marker_before(self._markers, thread[marked], time_ns[marked])
        return found, step


def _marker_before(markers: pd.DataFrame, thread: Column, time_ns: Column) -> Column:
    """Some hipBLASLt releases close the marker before they launch; it then belongs to the thread's next launch."""
    found = open_text(markers, thread, time_ns)
    for one, own in markers.sort_values("start_ns").groupby("thread"):
        rows = np.flatnonzero(thread == one)
        rows = rows[np.argsort(time_ns[rows])]
        latest = np.searchsorted(own["start_ns"].to_numpy(), time_ns[rows], "right") - 1
        is_first = np.diff(latest, prepend=-1) > 0
        near = time_ns[rows] - take(own["end_ns"].to_numpy(), latest) < MARKER_REACH_NS
        chosen = is_first & near & (found[rows] < 0)
        found[rows[chosen]] = own["text"].to_numpy()[latest[chosen]]
    return found
