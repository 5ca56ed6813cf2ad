"""The calls in the logs and markers of hipBLASLt and rocBLAS. They are column-major, so their m is our N."""

import re

from auditor.libraries.blas import traced_call
from auditor.libraries.names import NUMBER, type_in
from auditor.model.bounds import Shape
from auditor.model.call import Call

LOG_SETTING = "HIPBLASLT_LOG_MASK=32 or 128"


def logged_call(line: str) -> Call | None:
    return traced_call(line) if "[Trace][rocblaslt_matmul]" in line else _bench_command(line, "log")


def logged_kernel(line: str) -> tuple[str, Call] | None:
    """A line of a summed profile, which names one kernel and one shape that it ran."""
    kernel = re.search(r"kernel_name: *\"?(\w+)", line)
    size = dict(re.findall(rf"\b([MNK]): *{NUMBER}", line)) if kernel else {}
    if not kernel or len(size) != 3:
        return None
    return kernel[1], Call(Shape.of("log", m=int(size["N"]), n=int(size["M"]), k=int(size["K"])))


def marked_call(text: str) -> Call | None:
    return _bench_command(text, "marker") if text.startswith("hipblaslt") else None


def _bench_command(text: str, source: str) -> Call | None:
    if not re.search("(hipblaslt|rocblas)-bench ", text) or "--grouped_gemm" in text:
        return None
    sizes = re.findall(rf" -([mnk]) +{NUMBER}\b", text)
    if sorted(axis for axis, _ in sizes) != ["k", "m", "n"]:
        return None
    size = {axis: int(value) for axis, value in sizes}
    shape = Shape.of(source, m=size["n"], n=size["m"], k=size["k"])
    batch, spelling = re.search(rf"--batch_count +{NUMBER}", text), re.search(r"--a_type +(\w+)", text)
    number_type = type_in(spelling[1]) if spelling else None
    layout = "".join(re.findall(r"--trans(?:pose)?[AB] +([NT])", text)).lower() or None
    return Call(shape, int(batch[1]) if batch else 1, number_type, layout) if shape else None
