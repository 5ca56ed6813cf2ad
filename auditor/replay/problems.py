"""From what a trace shows of a GEMM to a problem that can be run."""

from dataclasses import replace

from auditor.kernels.problem import FLOATS, OPERAND_TYPES, Problem, Unsupported
from auditor.model.gemm import Gemm

_RUNNABLE = {dtype for dtype, _ in OPERAND_TYPES.values()}


def typed_problem(gemm: Gemm, m: int, n: int, k: int, assumed: tuple[str, str] | None = None) -> Problem:
    """`assumed` is the user's word for the type and scaling, where the trace does not show them."""
    if gemm.dtype:
        dtype, scaling = gemm.dtype.replace("tf32", "fp32"), gemm.w.scaling
    elif assumed:
        dtype, scaling = assumed
    else:
        raise Unsupported("do not show the type of their weights")
    x_type = gemm.x.type.name.replace("tf32", "fp32") if gemm.x.type else None
    if dtype not in _RUNNABLE:
        raise Unsupported(f"have {dtype} weights, which no engine runs")
    out_type = gemm.out.name if gemm.out else ""
    if dtype == "int4" and x_type in ("bf16", "fp16"):
        out_type = out_type or x_type
    elif dtype in ("int4", "fp8", *FLOATS) and x_type not in (dtype, None):
        raise Unsupported(f"multiply {x_type} by {dtype} weights, which no engine runs")
    if dtype != "fp8":
        scaling = "none"
    elif scaling is None and assumed and assumed[0] == "fp8":
        scaling = assumed[1]
    elif scaling != "block":  # a name does not tell one scale from one a row, and the kernel is the same
        scaling = "tensor" if gemm.grouped else "row"
    layout = gemm.layout if gemm.layout in ("nn", "nt", "tt") else "tn"
    plain = Problem(m, n, k, dtype, scaling or "none", layout, gemm.batch or 1)
    return plain if out_type in ("", plain.output_type) else replace(plain, out_dtype=out_type)
