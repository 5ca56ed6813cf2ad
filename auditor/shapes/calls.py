"""A GEMM as its caller described it, in an operator's sizes, a library's marker or a log."""

import re
from dataclasses import dataclass

from auditor.libraries.names import NUMBER, dtype_in
from auditor.model.bounds import Shape, cdiv
from auditor.model.path import Path


@dataclass(frozen=True)
class Call:
    shape: Shape
    batch: int | None = None
    dtype: str | None = None
    layout: str | None = None
    bias: bool | None = None

    def agrees(self, path: Path, workgroups: int) -> bool:
        """Whether this call could have launched that kernel. Joins that rest on order alone must pass this."""
        dtype = path.dtype.replace("tf32", "fp32") if path.dtype else None
        if self.dtype and dtype and self.dtype != dtype:
            return False
        sizes = self.shape.exact
        # A vector reads the same transposed or not, and libraries use that freedom.
        if self.layout and path.layout and self.layout != path.layout and not (sizes and 1 in sizes):
            return False
        if path.family == "tensile" and not path.stream_k and sizes and path.tile_m and path.tile_n:
            tiles = cdiv(sizes[0], path.tile_m) * cdiv(sizes[1], path.tile_n) * (self.batch or 1)
            return workgroups % tiles == 0
        return True


def call(source: str, m: int, n: int, k: int, **details: object) -> Call | None:
    shape = Shape.of(source, m=m, n=n, k=k)
    return Call(shape, **details) if shape else None  # type: ignore[arg-type]


def bench_line(text: str, source: str) -> Call | None:
    """A `hipblaslt-bench` or `rocblas-bench` command. BLAS is column-major, so its m is our N."""
    sizes = re.findall(rf" -([mnk]) +{NUMBER}\b", text) if re.search("(hipblaslt|rocblas)-bench ", text) else []
    if sorted(axis for axis, _ in sizes) != ["k", "m", "n"] or "--grouped_gemm" in text:
        return None
    size = {axis: int(value) for axis, value in sizes}
    batch, dtype = re.search(rf"--batch_count +{NUMBER}", text), re.search(r"--a_type +(\w+)", text)
    return call(
        source,
        size["n"],
        size["m"],
        size["k"],
        batch=int(batch[1]) if batch else 1,
        dtype=dtype_in(dtype[1]) if dtype else None,
        layout="".join(re.findall(r"--trans(?:pose)?[AB] +([NT])", text)).lower() or None,
    )
