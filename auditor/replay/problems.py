"""From what a trace shows of a GEMM to a problem that can be run. No type is ever guessed."""

from dataclasses import replace

from auditor.kernels.problem import FLOATS, OPERAND_TYPES, Problem, Unsupported
from auditor.model.group import Group
from auditor.model.numbers import TF32, NumberType
from auditor.replay.roster import PYTORCH

_RUNNABLE = {dtype for dtype, _ in OPERAND_TYPES.values()}
Assumed = tuple[str, str] | None  # the user's word for the type and scaling, where the trace does not show them


def typed_problem(group: Group, m: int, n: int, k: int, assumed: Assumed = None) -> Problem:
    """Raises Unsupported, with the end of a sentence about such launches."""
    gemm = group.gemm
    x_type, out_type = _stored_as(gemm.x.type), _stored_as(gemm.out)
    if not (dtype := _stored_as(gemm.w.type) or (assumed and assumed[0])):
        raise Unsupported("do not show the type of their weights; add --dtype")
    if dtype not in _RUNNABLE:
        raise Unsupported(f"have {dtype} weights, which no engine runs")
    if dtype == "int4" and x_type in ("bf16", "fp16"):
        out_type = out_type or x_type
    elif dtype in ("int4", "fp8", *FLOATS) and x_type not in (dtype, ""):
        raise Unsupported(f"multiply {x_type} by {dtype} weights, which no engine runs")
    layout = gemm.layout if gemm.layout in ("nn", "nt", "tt") else "tn"
    plain = Problem(m, n, k, dtype, _fp8_scaling(group, assumed) if dtype == "fp8" else "none", layout, gemm.batch or 1)
    return plain if out_type in ("", plain.output_type) else replace(plain, out_dtype=out_type)


def _stored_as(kind: NumberType | None) -> str:
    return "fp32" if kind == TF32 else kind.name if kind else ""


def _fp8_scaling(group: Group, assumed: Assumed) -> str:
    shown = group.gemm.w.scaling
    if shown == "block":
        return shown
    if assumed and assumed[0] == "fp8" and not (shown and assumed[1] == "block"):
        return assumed[1]
    if not shown:
        raise Unsupported("do not show how their FP8 is scaled; add --dtype")
    # A name does not tell one scale from one a row. BLAS and expert kernels mostly take the first.
    return "tensor" if group.gemm.grouped or group.path.family in PYTORCH.families else "row"
