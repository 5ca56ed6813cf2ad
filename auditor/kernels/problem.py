"""One GEMM to run: a point within the bounds of a `Gemm`, with every type settled."""

from dataclasses import dataclass, replace

SCALE_BLOCK = 128  # values along K, and for FP8 also rows of weights, that share a scale
FLOATS = ("bf16", "fp16", "fp32")
GGUF_BLOCKS = {"q4_K": (256, 144), "q5_K": (256, 176), "q6_K": (256, 210), "q4_0": (32, 18), "q8_0": (32, 34)}
# What `--dtype` takes, as the weights' type and its scaling.
OPERAND_TYPES = {
    **{f"fp8-{scaling}": ("fp8", scaling) for scaling in ("block", "row", "tensor")},
    **{dtype.lower(): (dtype, "none") for dtype in (*FLOATS, "int4", *GGUF_BLOCKS)},
}


class Unsupported(Exception):
    """A problem or a choice that a kernel cannot honour."""


@dataclass(frozen=True)
class Problem:
    """out[M,N] = x[M,K] @ w[N,K].T.

    With `experts` it is a whole gated expert layer, since one choice serves both of its GEMMs. M then counts
    (token, expert) pairs, and N and K are those of one expert's input weights.
    """

    m: int
    n: int
    k: int
    dtype: str = "bf16"  # of the weights
    scaling: str = "none"  # for FP8: block, row or tensor
    layout: str = "tn"  # BLAS transposes of the weights, then the activations
    batch: int = 1
    out_dtype: str = ""  # by default FP32 for GGUF's types, BF16 for other quantised ones, and otherwise `dtype`
    experts: int = 0  # on this rank
    top_k: int = 1
    active_experts: int = 0  # tokens are routed evenly among this many a rank; 0 means among all
    ep: int = 1  # the ranks that share the layer's experts; M counts the pairs of all of them

    @property
    def operands(self) -> str:
        """As `--dtype` takes it."""
        return self.dtype if self.scaling == "none" else f"{self.dtype}-{self.scaling}"

    @property
    def output_type(self) -> str:
        default = "fp32" if self.dtype in GGUF_BLOCKS else self.dtype if self.dtype in FLOATS else "bf16"
        return self.out_dtype or default

    @property
    def tokens(self) -> int:
        return -(-self.m // self.top_k)

    @property
    def weights(self) -> "Problem":
        """Equal for problems that differ only in their tokens."""
        return replace(self, m=0, active_experts=0)

    @property
    def is_linear(self) -> bool:
        """A plain linear layer."""
        return (self.layout, self.batch, self.experts) == ("tn", 1, 0)

    @property
    def most_bytes(self) -> int:
        """A generous estimate of the memory that running it takes, with temporaries."""
        value_bytes = 4 if self.dtype == "fp32" else 2
        weights = self.n * self.k * (self.experts or self.batch)
        return value_bytes * (2 * weights + 4 * self.m * (self.n + self.k) * self.batch)

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"
