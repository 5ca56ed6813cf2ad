"""The problem that a library was asked to solve, apart from the kernel that it chose."""

from dataclasses import dataclass, field

from auditor.model.bounds import Shape
from auditor.model.numbers import BF16, NumberType


@dataclass(frozen=True)
class Operand:
    type: NumberType | None = None
    scaling: str | None = None  # block; tensor, which includes per-row; or a library's own


@dataclass(frozen=True)
class Gemm:
    """out[M,N] = x[M,K] @ w[N,K].T, where M includes a graph's padding. None means that the trace does not show it.

    For experts, M counts (token, expert) pairs, and N and K are one expert's.
    """

    shape: Shape = field(default_factory=Shape)
    w: Operand = Operand()
    x: Operand = Operand()
    out: NumberType | None = None
    layout: str | None = None  # BLAS transposes of w, then x, so a linear layer is tn; or preshuffled
    batch: int | None = None
    bias: bool | None = None
    grouped: bool | None = None  # one launch serves many experts
    experts: int | None = None  # on this rank
    top_k: int | None = None
    ep: int = 1  # the ranks among which the experts are divided; each multiplies about an even share of the M pairs

    @property
    def dtype(self) -> str | None:
        """The name of the weights' type."""
        return self.w.type.name if self.w.type else None

    def flops(self, m: float, n: float, k: float) -> float:
        return 2 * m / self.ep * n * k * (self.batch or 1)

    def moved_bytes(self, m: float, n: float, k: float, experts_read: float = 1) -> float | None:
        """Each operand read once and the output written once. None where the weights' type is unknown."""
        if not self.w.type:
            return None
        x = self.x.type or self.w.type
        out = self.out or (x if x.bits > BF16.bits else BF16)
        weight_bytes = n * k * self.w.type.size_bytes * experts_read
        return (weight_bytes + m / self.ep * (k * x.size_bytes + n * out.size_bytes)) * (self.batch or 1)
