"""A twin of ggml's MMQ: 8-bit activations times Q4_K, Q6_K or Q8_0 weights, on integer matrix units.

Each step takes 32 values along K, the unit that has one activation scale. ggml quantises the activations in a
separate kernel that is the same for every tile, so here that happens once, before timing.
"""

from collections.abc import Callable

import torch
import triton
import triton.language as tl

from auditor.kernels.config import FUSED, Config
from auditor.kernels.operands import Operands
from auditor.kernels.portable import block_of
from auditor.kernels.problem import Unsupported


@triton.jit
def _half(at: tl.tensor) -> tl.tensor:
    return tl.load(at.to(tl.pointer_type(tl.float16))).to(tl.float32)


@triton.jit(do_not_specialize=["M", "N"])
def mmq_kernel(
    x: tl.tensor, x_scale: tl.tensor, x_sum: tl.tensor, w: tl.tensor, out: tl.tensor, M: tl.tensor, N: tl.tensor,
    stride_wn: tl.tensor, K: tl.constexpr, TYPE: tl.constexpr, TILE_M: tl.constexpr, BLOCK_M: tl.constexpr,
    TILE_N: tl.constexpr,
) -> None:  # fmt: skip
    tokens = tl.program_id(1) * TILE_M + tl.arange(0, BLOCK_M)
    rows = tl.program_id(0) * TILE_N + tl.arange(0, TILE_N)
    stored = ((tokens < M) & (tl.arange(0, BLOCK_M) < TILE_M))[:, None] & (rows < N)[None, :]
    tokens, rows = tl.minimum(tokens, M - 1).to(tl.int64), tl.minimum(rows, N - 1).to(tl.int64)
    lane = tl.arange(0, 32)[:, None]
    w += rows[None, :] * stride_wn  # [1, TILE_N]
    total = tl.zeros((BLOCK_M, TILE_N), tl.float32)
    for step in range(K // 32):
        a = tl.load(x + tokens[:, None] * K + step * 32 + tl.arange(0, 32)[None, :])  # [BLOCK_M, 32]
        scales = tokens[:, None] * (K // 32) + step
        a_scale, sub = tl.load(x_scale + scales), step % 8
        if TYPE == "q8_0":
            block = w + step * 34
            q = tl.load(block + 2 + lane).to(tl.int8, bitcast=True)
            total += tl.dot(a, q, out_dtype=tl.int32).to(tl.float32) * _half(block) * a_scale
        elif TYPE == "q4_K":
            block = w + step // 8 * 144
            # Eight 6-bit scales and eight 6-bit minimums are packed into three groups of four bytes.
            first = tl.load(block + 4 + sub % 4).to(tl.int32)
            second = tl.load(block + 8 + sub % 4).to(tl.int32)
            third = tl.load(block + 12 + sub % 4).to(tl.int32)
            scale = tl.where(sub < 4, first & 63, (third & 15) | (first >> 6 << 4))
            minimum = tl.where(sub < 4, second & 63, (third >> 4) | (second >> 6 << 4))
            q = (tl.load(block + 16 + sub // 2 * 32 + lane).to(tl.int32) >> (sub % 2 * 4) & 15).to(tl.int8)
            total += tl.dot(a, q, out_dtype=tl.int32).to(tl.float32) * (_half(block) * scale) * a_scale
            total -= _half(block + 2) * minimum * tl.load(x_sum + scales)
        else:
            block = w + step // 8 * 210
            low = tl.load(block + sub // 4 * 64 + sub % 2 * 32 + lane).to(tl.int32) >> (sub % 4 // 2 * 4) & 15
            high = tl.load(block + 128 + sub // 4 * 32 + lane).to(tl.int32) >> (sub % 4 * 2) & 3
            q = (low | high << 4) - 32
            # A scale covers 16 values but an integer dot is at least 32 deep, so each half is masked in turn.
            products = tl.zeros((BLOCK_M, TILE_N), tl.int32)
            for half in tl.static_range(2):
                scale = tl.load(block + 192 + sub * 2 + half).to(tl.int8, bitcast=True).to(tl.int32)
                products += tl.dot(a, tl.where(lane // 16 == half, q, 0).to(tl.int8), out_dtype=tl.int32) * scale
            total += products.to(tl.float32) * _half(block + 208) * a_scale
    tl.store(out + tokens[:, None] * N + rows[None, :], total, stored)


def quantise(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Q8_1: for each 32 values, 8-bit codes rounded half away from zero, their scale, and the sum of the originals."""
    blocks = x.float().reshape(len(x), -1, 32)
    scale = blocks.abs().amax(-1, keepdim=True) / 127
    scaled = blocks / scale.clamp_min(1e-30)
    return (scaled + 0.5 * scaled.sign()).trunc().to(torch.int8), scale, blocks.sum(-1)


def prepare(operands: Operands, out: torch.Tensor, config: Config) -> Callable[[], object]:
    (_, m, k), n = operands.x.shape, operands.w.shape[1]
    if config.tile_n != block_of(config.tile_n) or config.split_k > 1 or config.swap_ab:
        raise Unsupported("the MMQ twin needs a power-of-two tile_n, and has no split-K or swapAB")
    arguments = (*quantise(operands.x[0]), operands.w, out, m, n, operands.w.stride(1), k, operands.quantisation)
    tile = (config.tile_m, block_of(config.tile_m), config.tile_n)
    grid = (triton.cdiv(n, config.tile_n), triton.cdiv(m, config.tile_m))
    return lambda: mmq_kernel[grid](
        *arguments, *tile, num_warps=config.warps or 4, num_stages=config.stages or 2, **FUSED
    )
