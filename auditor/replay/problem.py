"""One GEMM to run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    m: int
    n: int
    k: int
    dtype: str = "bf16"
    scaling: str = "none"  # for FP8: block, row or tensor
    layout: str = "tn"  # BLAS transposes of the weights, then the activations
    batch: int = 1
    out_dtype: str = ""  # by default FP16 for FP16, FP32 for ggml's types and otherwise BF16

    @property
    def operands(self) -> str:
        """As `--dtype` takes it."""
        return self.dtype + f"-{self.scaling}" * (self.scaling != "none")
