"""A GEMM's tensors, and the same tensors as a kernel sees them."""

from dataclasses import dataclass

import torch

from auditor.kernels.config import SCALE_BLOCK


@dataclass(frozen=True)
class Operands:
    """out[B,M,N] = x[B,M,K] @ w[B,N,K].T, where x and w may have any strides.

    Scales are float32 and shared by the batch. `block`: [M, K/128] and [N/128, K/128]. `tensor`: [M, 1] and [N, 1],
    expanded from one value for per-tensor scaling. For a ggml `quantisation`, w is [1, N, bytes in a row].
    """

    x: torch.Tensor
    w: torch.Tensor
    scaling: str = "none"
    x_scale: torch.Tensor | None = None
    w_scale: torch.Tensor | None = None
    quantisation: str = ""


class Frame:
    """out[B,R,C] = a[B,R,K] @ b[B,C,K].T. `result` is the caller's contiguous output, and `out` a view of it."""

    def __init__(self, operands: Operands, result: torch.Tensor, swap_ab: bool) -> None:
        self.result, self.scaling = result, operands.scaling
        self.out = result.mT if swap_ab else result
        weight_rows = SCALE_BLOCK if operands.scaling == "block" else 1
        sides = [(operands.x, operands.x_scale, 1), (operands.w, operands.w_scale, weight_rows)]
        (self.a, self.a_scale, a_rows), (self.b, self.b_scale, b_rows) = sides[::-1] if swap_ab else sides
        self.scale_rows = (a_rows, b_rows)  # that share one scale
        self.scale_strides = tuple(0 if scale is None else scale.stride(0) for scale in (self.a_scale, self.b_scale))
