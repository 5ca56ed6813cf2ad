"""The calls in a cuBLASLt log."""

import re

from auditor.libraries.blas import traced_call
from auditor.model.call import Call

LOG_SETTING = "CUBLASLT_LOG_MASK=2"


def logged_call(line: str) -> Call | None:
    return traced_call(line) if re.search(r"\[Trace\]\[cublasLt[A-Z]*Matmul\]", line) else None


def logged_kernel(line: str) -> tuple[str, Call] | None:
    """cuBLASLt never logs a kernel's name."""
    return None


def marked_call(text: str) -> Call | None:
    """Its NVTX ranges name the function, and give no sizes."""
    return None
