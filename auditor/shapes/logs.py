"""Logs of hipBLASLt, rocBLAS and cuBLASLt. They have shapes but no usable times, so they join by order or by name."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from auditor.columns import Column, distinct
from auditor.errors import InputError, read_text
from auditor.libraries.names import NUMBER, dtype_in
from auditor.model.bounds import Box, Shape
from auditor.model.kernel import Kernel
from auditor.readers.trace import Trace
from auditor.shapes.calls import Call, bench_line, call

MAX_LOG_BYTES = 4 << 30
_MATRIX = re.compile(rf"\b([AD])desc=\[type=(\w+) rows={NUMBER} cols={NUMBER}([^\]]*)")
_CUDA_TYPES = {"R_16BF": "bf16", "R_16F": "fp16", "R_32F": "fp32", "R_64F": "fp64", "R_8I": "int8"}


@dataclass(frozen=True)
class Log:
    name: str
    calls: tuple[Call, ...]  # one for each call, in order
    by_kernel: dict[str, Call]  # from a summed profile: everything that each kernel ran


def read_log(path: Path) -> Log:
    calls = []
    boxes: dict[str, list[Box]] = defaultdict(list)
    for line in read_text(path, MAX_LOG_BYTES).splitlines():
        kernel = re.search(r"kernel_name: *\"?(\w+)", line)
        size = dict(re.findall(rf"\b([MNK]): *{NUMBER}", line)) if kernel else {}
        if kernel and len(size) == 3:
            boxes[kernel[1]] += Shape.of("log", m=int(size["N"]), n=int(size["M"]), k=int(size["K"])).boxes
        elif found := _line(re.sub(r"0[xX][0-9a-fA-F]+|^\[[\d: -]+\]", "", line)):
            calls.append(found)
    if not calls and not boxes:
        raise InputError(f"{path}: no GEMM calls; log with HIPBLASLT_LOG_MASK=32 or 128, or CUBLASLT_LOG_MASK=2")
    return Log(path.name, tuple(calls), {name: Call(Shape.any_of("log", each)) for name, each in boxes.items() if each})


@lru_cache(maxsize=1 << 16)
def _line(line: str) -> Call | None:
    if not re.search(r"\[Trace\]\[(cublasLt[A-Z]*Matmul|rocblaslt_matmul)\]", line):
        return bench_line(line, "log")
    matrices = {found[0]: found[1:] for found in _MATRIX.findall(line)}
    if len(matrices) != 2 or "ORDER_ROW" in line:
        return None
    layout = "".join("t" if re.search(rf"trans{side}=\w*OP_T", line, re.IGNORECASE) else "n" for side in "ab")
    (dtype, a_rows, a_columns, _), (_, n, m, rest) = matrices["A"], matrices["D"]
    batch = re.search(rf"batch_?[cC]ount={NUMBER}", rest)
    k = a_rows if layout[0] == "t" else a_columns
    dtype = _CUDA_TYPES.get(dtype) or dtype_in(dtype)
    return call("log", int(m), int(n), int(k), batch=int(batch[1]) if batch else 1, dtype=dtype, layout=layout)


def join(log: Log, trace: Trace, rows: Column, kernels: dict[int, Kernel]) -> tuple[Column, list[Call], str]:
    """For GEMM launches, an index into the returned calls or -1; and a note if the log did not line up."""
    signature = trace.column("signature")[rows]
    found = np.full(len(rows), -1)
    if not log.calls:
        calls = list(log.by_kernel.values())
        index = {name: position for position, name in enumerate(log.by_kernel)}
        found = np.array([index.get(each.name, -1) for each in trace.signatures])[signature]
        return found, calls, "" if (found >= 0).any() else f"{log.name} names none of this trace's kernels."

    blas = [code for code, k in kernels.items() if k.path and k.path.family.startswith(("cublas", "tensile"))]
    logged = np.flatnonzero(np.isin(signature, blas) & (trace.column("node")[rows] == 0))
    logged = logged[np.lexsort((trace.column("start_ns")[rows[logged]], trace.column("correlation")[rows[logged]]))]
    refusal = f"{log.name} does not line up with the trace, so it gives no shapes: "
    if len(logged) != len(log.calls):
        return found, [], refusal + f"it has {len(log.calls):,} calls for {len(logged):,} launches."
    numbered: dict[Call, int] = {}
    order = np.array([numbered.setdefault(each, len(numbered)) for each in log.calls])
    for position in sorted(distinct(order, signature[logged])[1]):
        code = signature[logged[position]]
        path = kernels[code].path
        if path and not log.calls[position].agrees(path, trace.signatures[code].workgroups):
            return found, [], refusal + f"call {position + 1:,} cannot have launched {path.label}."
    found[logged] = order
    return found, list(numbered), ""
