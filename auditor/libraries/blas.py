"""The line that NVIDIA's and AMD's BLAS libraries both log for a call. BLAS is column-major, so its m is our N."""

import re

from auditor.libraries.names import NUMBER, type_in
from auditor.model.bounds import Shape
from auditor.model.call import Call
from auditor.model.numbers import BF16, FP16, FP32, FP64, INT8

_MATRIX = re.compile(rf"\b([AD])desc=\[type=(\w+) rows={NUMBER} cols={NUMBER}([^\]]*)")
_TYPES = {"R_16BF": BF16, "R_16F": FP16, "R_32F": FP32, "R_64F": FP64, "R_8I": INT8}


def traced_call(line: str) -> Call | None:
    """A line that describes each matrix, as in `Adesc=[type=R_16BF rows=1536 cols=3264 ld=1536]`."""
    matrices = {found[0]: found[1:] for found in _MATRIX.findall(line)}
    if len(matrices) != 2 or "ORDER_ROW" in line:
        return None
    layout = "".join("t" if re.search(rf"trans{side}=\w*OP_T", line, re.IGNORECASE) else "n" for side in "ab")
    spelling, a_rows, a_columns, _ = matrices["A"]
    _, n, m, details = matrices["D"]
    batch = re.search(rf"batch_?[cC]ount={NUMBER}", details)
    shape = Shape.of("log", m=int(m), n=int(n), k=int(a_rows if layout[0] == "t" else a_columns))
    number_type = _TYPES.get(spelling) or type_in(spelling)
    return Call(shape, int(batch[1]) if batch else 1, number_type, layout) if shape else None
