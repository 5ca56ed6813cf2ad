"""Seeded operands for a problem.

Seed 0 is plain Gaussian data. With later seeds, a dense GEMM of floats is sensitive to the order of summation: the
first block along K holds large products and the last whole block their negatives. They cancel, so the output keeps
the rounding errors made in between, which differ with the order.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import torch

from auditor.kernels.operands import Experts, Operands
from auditor.kernels.problem import GGUF_BLOCKS, SCALE_BLOCK, Problem, Unsupported
from auditor.model.bounds import cdiv

TORCH_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
LOUD = 64  # how much larger the cancelling values are than the rest, in each operand
FP8_MAX = 240  # of E4M3 on gfx942; it is 448 elsewhere
# Byte offsets of the FP16 fields in a block. All its other bytes may be random.
_HALF_SCALES_AT = {"q4_K": (0, 2), "q5_K": (0, 2), "q6_K": (208,), "q4_0": (0,), "q8_0": (0,)}


@dataclass
class _Weights:
    w: torch.Tensor
    scale: torch.Tensor | None = None
    w_out: torch.Tensor | None = None
    w_out_scale: torch.Tensor | None = None
    prepared: dict[str, Any] = field(default_factory=dict)


def new_output(problem: Problem, device: str) -> torch.Tensor:
    """Filled with NaN, so that an element which is never written shows."""
    if problem.output_type not in TORCH_TYPES:
        raise Unsupported(f"an output of {problem.output_type} cannot be replayed")
    size = (1, problem.tokens, problem.k) if problem.experts else (problem.batch, problem.m, problem.n)
    return torch.full(size, float("nan"), dtype=TORCH_TYPES[problem.output_type], device=device)


def make_operands(problem: Problem, seed: int, device: str, arch: str = "") -> Operands:
    if problem.dtype not in ("fp8", "int4", *TORCH_TYPES, *GGUF_BLOCKS):
        raise Unsupported(f"operands of {problem.dtype} cannot be made")
    is_dense_float = not problem.experts and problem.dtype in ("fp8", *TORCH_TYPES)
    weights = _weights(problem.weights, seed if is_dense_float else 0, device, arch)
    draw = _Draw(problem, 2 * seed + 1, device, arch, cancelling=is_dense_float and seed > 0)
    w, w_scale, prepared = weights.w, weights.scale, weights.prepared
    if not is_dense_float:
        x = draw.normal(1, problem.tokens, problem.k).to(TORCH_TYPES[problem.output_type])
        if weights.w_out is None:
            return Operands(x, w, w_scale=w_scale, quantisation=problem.dtype, prepared=prepared)
        experts = Experts(weights.w_out, weights.w_out_scale, *draw.routing())
        return Operands(x, w, problem.scaling, w_scale=w_scale, experts=experts, prepared=prepared)
    x = draw.matrix(problem.m, sign=1, transposed=problem.layout[1] == "t")
    if problem.dtype != "fp8":
        return Operands(x, w, prepared=prepared)
    scaling = "block" if problem.scaling == "block" else "tensor"
    return Operands(x, w, scaling, draw.fp8_scales(problem.m, shared_by=1), w_scale, prepared=prepared)


@lru_cache(maxsize=1)
def _weights(problem: Problem, seed: int, device: str, arch: str) -> _Weights:
    draw = _Draw(problem, 2 * seed, device, arch, cancelling=seed > 0)
    if problem.experts:
        return _Weights(*draw.experts(problem.n, problem.k), *draw.experts(problem.k, problem.n // 2))
    if problem.dtype in GGUF_BLOCKS:
        return _Weights(draw.gguf_blocks())
    if problem.dtype == "int4":
        return _Weights(*draw.int4())
    w = draw.matrix(problem.n, sign=-1, transposed=problem.layout[0] == "n")
    return _Weights(w, draw.fp8_scales(problem.n, shared_by=SCALE_BLOCK) if problem.dtype == "fp8" else None)


class _Draw:
    def __init__(self, problem: Problem, seed: int, device: str, arch: str, cancelling: bool) -> None:
        self._problem, self._device = problem, device
        self._generator = torch.Generator(device).manual_seed(seed)
        fp8 = torch.float8_e4m3fnuz if arch == "gfx942" else torch.float8_e4m3fn
        self._dtype = TORCH_TYPES.get(problem.dtype, fp8)
        self._scales_are_powers_of_two = arch.startswith(("sm10", "sm12"))  # Blackwell's block scales are exponents
        self._loud_width = min(SCALE_BLOCK, problem.k // 3) if cancelling else 0
        self._last_loud = (problem.k // self._loud_width - 1) * self._loud_width if self._loud_width else 0

    def normal(self, *size: int) -> torch.Tensor:
        dtype = torch.float32 if self._problem.output_type == "fp32" else torch.float16
        return torch.randn(size, generator=self._generator, device=self._device, dtype=dtype)

    def _uniform(self, *size: int) -> torch.Tensor:
        return torch.rand(size, generator=self._generator, device=self._device)

    def _bytes(self, *size: int) -> torch.Tensor:
        return torch.randint(256, size, dtype=torch.uint8, generator=self._generator, device=self._device)

    def _scales(self, *size: int, typical: float = 1) -> torch.Tensor:
        scales = (self._uniform(*size) + 0.5) * typical
        return scales.log2().round().exp2() if self._scales_are_powers_of_two else scales

    def matrix(self, rows: int, sign: int, transposed: bool) -> torch.Tensor:
        values, width, last = self.normal(self._problem.batch, rows, self._problem.k), self._loud_width, self._last_loud
        values[..., :width] *= LOUD
        values[..., last : last + width] = sign * values[..., :width]
        values = values.clamp_(-FP8_MAX, FP8_MAX).to(self._dtype)
        return values.mT.contiguous().mT if transposed else values

    def fp8_scales(self, rows: int, shared_by: int) -> torch.Tensor:
        if self._problem.scaling != "block":
            return self._scales(rows if self._problem.scaling == "row" else 1, 1).expand(rows, 1)
        scales = self._scales(cdiv(rows, shared_by), cdiv(self._problem.k, SCALE_BLOCK))
        if self._loud_width:
            scales[:, 0] *= 4
            scales[:, self._last_loud // SCALE_BLOCK] = scales[:, 0]
        return scales

    def gguf_blocks(self) -> torch.Tensor:
        problem = self._problem
        values, size_bytes = GGUF_BLOCKS[problem.dtype]
        if problem.k % values or problem.batch != 1:
            raise Unsupported(f"{problem.dtype} needs a K that is a multiple of {values}, and no batch")
        size = (1, problem.n, problem.k // values)
        blocks = self._bytes(*size, size_bytes)
        for offset in _HALF_SCALES_AT[problem.dtype]:
            blocks[..., offset : offset + 2] = (self._uniform(*size, 1) / 256).half().view(torch.uint8)
        return blocks.flatten(2)

    def int4(self) -> tuple[torch.Tensor, torch.Tensor]:
        problem = self._problem
        if problem.k % SCALE_BLOCK or problem.batch != 1:
            raise Unsupported(f"int4 needs a K that is a multiple of {SCALE_BLOCK}, and no batch")
        scales = self._scales(problem.k // SCALE_BLOCK, problem.n, typical=1 / 64)
        return self._bytes(1, problem.k // 8, 4 * problem.n).view(torch.int32), scales.to(
            TORCH_TYPES[problem.output_type]
        )

    def experts(self, rows: int, columns: int) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Weights and their scales, sized so that outputs are about as large as inputs."""
        problem, gain = self._problem, columns**-0.5
        w = torch.empty((problem.experts, rows, columns), dtype=self._dtype, device=self._device)
        for expert in w:  # one at a time, to bound the temporary
            values = self.normal(rows, columns)
            expert.copy_(values if problem.dtype == "fp8" else values * gain)
        if problem.dtype != "fp8":
            return w, None
        blocks = (cdiv(rows, SCALE_BLOCK), cdiv(columns, SCALE_BLOCK)) if problem.scaling == "block" else ()
        return w, self._scales(problem.experts, *blocks, typical=gain)

    def routing(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
        """This is the first rank, so its experts have the lowest ids."""
        problem = self._problem
        active = problem.active_experts or problem.experts
        scores, picks = self._uniform(problem.tokens, active * problem.ep).topk(problem.top_k)
        ids = picks // active * problem.experts + picks % active
        every_id = torch.arange(problem.experts * problem.ep, dtype=torch.int32, device=self._device)
        local_ids = every_id.where(every_id < problem.experts, -1) if problem.ep > 1 else None
        return ids.to(torch.int32), scores.softmax(-1), local_ids
