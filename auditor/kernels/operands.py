"""A GEMM's tensors, and the same tensors as a kernel sees them."""

from dataclasses import dataclass, field
from typing import Any

import torch

from auditor.kernels.problem import SCALE_BLOCK


@dataclass(frozen=True)
class Experts:
    """What an expert layer has beside its input weights."""

    w_out: torch.Tensor  # [E, K, N/2]
    w_out_scale: torch.Tensor | None
    ids: torch.Tensor  # [tokens, top_k], int32
    shares: torch.Tensor  # [tokens, top_k], float32: the router's weights
    local_ids: torch.Tensor | None  # under expert parallelism, for each id: itself if this rank has it, else -1


@dataclass(frozen=True)
class Operands:
    """out[B,M,N] = x[B,M,K] @ w[B,N,K].T, where x and w may have any strides.

    FP8 scales are float32 and shared by the batch. `block`: [M, K/128] and [N/128, K/128]. `tensor`: [M, 1] and
    [N, 1], expanded from one value for per-tensor scaling.

    For a GGUF `quantisation`, w is [1, N, bytes in a row]. For int4, it is GPTQ's [1, K/8, N] in int32, each value
    stored plus 8, and its scales are [K/128, N] in the type of x.

    For experts, x is [1, tokens, K] and never quantised, w is [E, N, K] with the gate's rows first, and the output is
    [1, tokens, K]. FP8 scales are [E, N/128, K/128], or [E] for per-tensor scaling.
    """

    x: torch.Tensor
    w: torch.Tensor
    scaling: str = "none"
    x_scale: torch.Tensor | None = None
    w_scale: torch.Tensor | None = None
    quantisation: str = ""
    experts: Experts | None = None
    prepared: dict[str, Any] = field(default_factory=dict)  # by engine: what it made of these weights, such as a repack

    @property
    def scales(self) -> tuple[torch.Tensor, torch.Tensor]:
        assert self.x_scale is not None and self.w_scale is not None
        return self.x_scale, self.w_scale

    def blas_scales(self, rows: int) -> tuple[torch.Tensor, torch.Tensor]:
        """FP8 scales as NVIDIA's kernels take them: x's padded to `rows` with M contiguous, and w's transposed."""
        x_scale, w_scale = self.scales
        if x_scale.stride(0) == 0 or w_scale.stride(0) == 0:
            return x_scale[:1].clone(), w_scale[:1].clone()
        by_token = x_scale.new_zeros((x_scale.shape[1], rows)).T
        by_token[: len(x_scale)] = x_scale
        return by_token, w_scale.T


def padded(matrix: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """The matrix itself if it has that size, and otherwise a copy with zeros added, in the same layout."""
    if matrix.shape[-2:] == (rows, columns):
        return matrix
    if matrix.stride(-1) > 1 == matrix.stride(-2):
        return padded(matrix.mT, columns, rows).mT
    raw = matrix.view(torch.uint8) if matrix.itemsize == 1 else matrix
    grown = raw.new_zeros((*raw.shape[:-2], rows, columns))
    grown[..., : raw.shape[-2], : raw.shape[-1]] = raw
    return grown.view(matrix.dtype)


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
