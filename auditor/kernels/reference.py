"""The right answer in float64, for a sample of the output."""

import torch

from auditor.kernels.operands import Operands
from auditor.kernels.problem import SCALE_BLOCK

SAMPLED = 64  # rows, and columns
SAMPLED_TOKENS = 4  # of an expert layer, where each token needs whole experts widened


class Reference:
    """Evenly spread rows and columns of the first output matrix, the last of each included."""

    def __init__(self, operands: Operands, out: torch.Tensor) -> None:
        def spread(size: int, count: int) -> torch.Tensor:
            return torch.arange(count, device=out.device) * (size - 1) // (count - 1)

        self._rows = spread(out.shape[1], SAMPLED_TOKENS if operands.experts else SAMPLED)
        self._columns = spread(out.shape[2], SAMPLED)
        self._exact = exact(operands, self._rows, self._columns)

    def error(self, out: torch.Tensor) -> float:
        """Relative, in the Euclidean norm."""
        difference = out[0][self._rows][:, self._columns].double() - self._exact
        return float(difference.norm() / self._exact.norm().clamp_min(1e-300))


def exact(operands: Operands, rows: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
    if operands.experts:
        return torch.stack([_expert_layer(operands, token)[columns] for token in rows.tolist()])
    x = _widened(operands.x[0], rows, operands.x_scale, shared_by=1)
    if operands.quantisation == "int4":
        return x @ _int4_columns(operands, columns)
    if operands.quantisation:
        import gguf

        kind = gguf.GGMLQuantizationType[operands.quantisation.upper()]
        return x @ torch.from_numpy(gguf.dequantize(operands.w[0][columns].cpu().numpy(), kind)).to(x).T
    shared_by = SCALE_BLOCK if operands.scaling == "block" else 1
    return x @ _widened(operands.w[0], columns, operands.w_scale, shared_by).T


def _widened(matrix: torch.Tensor, rows: torch.Tensor, scale: torch.Tensor | None, shared_by: int) -> torch.Tensor:
    """Some rows, times their scales. `shared_by` rows have one row of scales."""
    raw = matrix.view(torch.uint8)[rows].view(matrix.dtype) if matrix.itemsize == 1 else matrix[rows]
    if scale is None:
        return raw.double()
    if scale.ndim == 0:
        return raw.double() * scale
    by_row = scale[rows // shared_by].double()
    if by_row.shape[1] > 1:
        by_row = by_row.repeat_interleave(SCALE_BLOCK, dim=1)[:, : raw.shape[1]]
    return raw.double() * by_row


def _int4_columns(operands: Operands, columns: torch.Tensor) -> torch.Tensor:
    assert operands.w_scale is not None
    shifts = torch.arange(0, 32, 4, device=columns.device)[None, :, None]
    values = (operands.w[0][:, None, columns] >> shifts & 15).flatten(0, 1) - 8
    return values.double() * operands.w_scale[:, columns].double().repeat_interleave(SCALE_BLOCK, dim=0)


def _expert_layer(operands: Operands, token: int) -> torch.Tensor:
    def weights(all_experts: torch.Tensor, scales: torch.Tensor | None, expert: int) -> torch.Tensor:
        rows = torch.arange(all_experts.shape[1], device=all_experts.device)
        return _widened(all_experts[expert], rows, None if scales is None else scales[expert], SCALE_BLOCK)

    layer, x = operands.experts, operands.x[0, token].double()
    assert layer is not None
    total = torch.zeros_like(x)
    for expert, share in zip(layer.ids[token].tolist(), layer.shares[token].tolist(), strict=True):
        if expert >= len(operands.w):  # another rank's
            continue
        gate, up = (weights(operands.w, operands.w_scale, expert) @ x).chunk(2)
        total += share * (weights(layer.w_out, layer.w_out_scale, expert) @ (torch.nn.functional.silu(gate) * up))
    return total
