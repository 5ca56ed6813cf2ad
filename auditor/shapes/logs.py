"""The logs of BLAS libraries. They have shapes but no usable times, so they join to a trace by order or by name."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from auditor import libraries
from auditor.columns import Column, distinct
from auditor.errors import InputError, read_text
from auditor.model.bounds import Box, Shape
from auditor.model.call import Call
from auditor.readers.trace import Trace

MAX_LOG_BYTES = 4 << 30
_ADDRESS_OR_TIME = re.compile(r"0[xX][0-9a-fA-F]+|^\[[\d: -]+\]")


@dataclass(frozen=True)
class Log:
    name: str
    calls: tuple[Call, ...]  # one for each call, in order
    by_kernel: dict[str, Call]  # from a summed profile: everything that each kernel ran


class Joined(NamedTuple):
    call: Column  # for each GEMM launch, an index into `calls`, or -1
    calls: list[Call]
    refusal: str = ""


def read_log(path: Path) -> Log:
    calls = []
    boxes: dict[str, list[Box]] = defaultdict(list)
    for line in read_text(path, MAX_LOG_BYTES).splitlines():
        match _parse(_ADDRESS_OR_TIME.sub("", line)):
            case Call() as call:
                calls.append(call)
            case (kernel, call):
                boxes[kernel] += call.shape.boxes
    if not calls and not boxes:
        settings = ", or ".join(library.LOG_SETTING for library in libraries.parts("calls"))
        raise InputError(f"{path}: no GEMM calls; log with {settings}")
    return Log(path.name, tuple(calls), {name: Call(Shape.any_of("log", each)) for name, each in boxes.items() if each})


@lru_cache(maxsize=1 << 16)
def _parse(line: str) -> Call | tuple[str, Call] | None:
    found = (library.logged_kernel(line) or library.logged_call(line) for library in libraries.parts("calls"))
    return next(filter(None, found), None)


def join(log: Log, trace: Trace, rows: Column, is_blas: Column, agrees: Callable[[Call, int], bool]) -> Joined:
    """`rows` are GEMM launches. `agrees` says whether a call can have launched the signature with a given code."""
    signature, index = trace.column("signature")[rows], np.full(len(rows), -1)
    if not log.calls:
        positions = {name: position for position, name in enumerate(log.by_kernel)}
        index = np.array([positions.get(each.name, -1) for each in trace.signatures])[signature]
        refusal = "" if (index >= 0).any() else f"{log.name} names none of this trace's kernels."
        return Joined(index, list(log.by_kernel.values()), refusal)

    logged = np.flatnonzero(is_blas & (trace.column("node")[rows] == 0))
    logged = logged[np.lexsort((trace.column("start_ns")[rows[logged]], trace.column("correlation")[rows[logged]]))]
    refusal = f"{log.name} does not line up with the trace, so it gives no shapes: "
    if len(logged) != len(log.calls):
        return Joined(index, [], refusal + f"it has {len(log.calls):,} calls for {len(logged):,} launches.")
    numbered: dict[Call, int] = {}
    order = np.array([numbered.setdefault(each, len(numbered)) for each in log.calls])
    for position in sorted(distinct(order, signature[logged])[1]):
        if not agrees(log.calls[position], signature[logged[position]]):
            return Joined(index, [], refusal + f"call {position + 1:,} cannot have launched the kernel in its place.")
    index[logged] = order
    return Joined(index, list(numbered))
