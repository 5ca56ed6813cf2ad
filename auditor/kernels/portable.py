"""out = a @ b.T in plain Triton: every layout, scaling and split, on any GPU and under the interpreter.

The kernel sees rows R and columns C. swapAB is the wrapper exchanging the operands and the output's strides.
"""

from collections.abc import Callable

import torch
import triton
import triton.language as tl

from auditor.kernels.config import FUSED, Config
from auditor.kernels.operands import Frame
from auditor.kernels.problem import SCALE_BLOCK
from auditor.kernels.tile_order import tile_at

INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)
REDUCE_BLOCK = 1024
_SHARED_BYTES = 64 << 10  # what every supported GPU has


@triton.jit
def dot(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    if INTERPRETED:  # NumPy's float32 sums depend on the tile's size; a matrix unit's do not
        return tl.dot(a.to(tl.float32).to(tl.float64), b.to(tl.float32).to(tl.float64), out_dtype=tl.float64).to(
            tl.float32
        )
    return tl.dot(a, b)


@triton.jit(do_not_specialize=["R", "C", "group"])
def gemm_kernel(
    a: tl.tensor, b: tl.tensor, out: tl.tensor, a_scale: tl.tensor, b_scale: tl.tensor, R: tl.tensor, C: tl.tensor,
    group: tl.tensor, stride_a_batch: tl.tensor, stride_ar: tl.tensor, stride_ak: tl.tensor, stride_b_batch: tl.tensor,
    stride_bc: tl.tensor, stride_bk: tl.tensor, stride_out_split: tl.tensor, stride_out_batch: tl.tensor,
    stride_out_r: tl.tensor, stride_out_c: tl.tensor, stride_a_scale: tl.tensor, stride_b_scale: tl.tensor,
    K: tl.constexpr, TILE_R: tl.constexpr, TILE_C: tl.constexpr, BLOCK_R: tl.constexpr, BLOCK_C: tl.constexpr,
    BLOCK_K: tl.constexpr, SPLITS: tl.constexpr, STEPS: tl.constexpr, SCALING: tl.constexpr, A_SCALE_ROWS: tl.constexpr,
    B_SCALE_ROWS: tl.constexpr, SCALE_K: tl.constexpr, A_CACHE: tl.constexpr, B_CACHE: tl.constexpr,
) -> None:  # fmt: skip
    split, batch = tl.program_id(0) % SPLITS, tl.program_id(1).to(tl.int64)
    row_tile, column_tile = tile_at(tl.program_id(0) // SPLITS, tl.cdiv(R, TILE_R), tl.cdiv(C, TILE_C), group)
    # A tile such as 192 rows runs in the next power of two, with the rest masked.
    rows = row_tile * TILE_R + tl.arange(0, BLOCK_R)
    columns = column_tile * TILE_C + tl.arange(0, BLOCK_C)
    row_ok, column_ok = rows < R, columns < C
    if TILE_R != BLOCK_R:
        row_ok &= tl.arange(0, BLOCK_R) < TILE_R
    if TILE_C != BLOCK_C:
        column_ok &= tl.arange(0, BLOCK_C) < TILE_C
    rows, columns = rows.to(tl.int64), columns.to(tl.int64)
    first = split * (STEPS * BLOCK_K)
    depth = (first + tl.arange(0, BLOCK_K)).to(tl.int64)
    a += batch * stride_a_batch + rows[:, None] * stride_ar + depth[None, :] * stride_ak  # [BLOCK_R, BLOCK_K]
    b += batch * stride_b_batch + depth[:, None] * stride_bk + columns[None, :] * stride_bc  # [BLOCK_K, BLOCK_C]
    if SCALING != "none":
        a_scale += rows // A_SCALE_ROWS * stride_a_scale
        b_scale += columns // B_SCALE_ROWS * stride_b_scale

    total = tl.zeros((BLOCK_R, BLOCK_C), tl.float32)
    for step in range(STEPS):
        a_ok, b_ok = row_ok[:, None], column_ok[None, :]
        if SPLITS * STEPS * BLOCK_K != K:
            inside = depth + step * BLOCK_K < K
            a_ok, b_ok = a_ok & inside[None, :], b_ok & inside[:, None]
        a_tile = tl.load(a, a_ok, 0.0, cache_modifier=A_CACHE)
        b_tile = tl.load(b, b_ok, 0.0, cache_modifier=B_CACHE)
        if SCALING == "block":
            block = min(first + step * BLOCK_K, K - 1) // SCALE_K
            scale = tl.load(a_scale + block, row_ok, 0.0)[:, None] * tl.load(b_scale + block, column_ok, 0.0)[None, :]
            total += dot(a_tile, b_tile) * scale
        else:
            total += dot(a_tile, b_tile)
        a += BLOCK_K * stride_ak
        b += BLOCK_K * stride_bk
    if SCALING == "tensor":
        total *= tl.load(a_scale, row_ok, 0.0)[:, None] * tl.load(b_scale, column_ok, 0.0)[None, :]
    out += split.to(tl.int64) * stride_out_split + batch * stride_out_batch
    out += rows[:, None] * stride_out_r + columns[None, :] * stride_out_c
    tl.store(out, total.to(out.dtype.element_ty), row_ok[:, None] & column_ok[None, :])


@triton.jit
def reduce_kernel(
    partial: tl.tensor, out: tl.tensor, elements: tl.tensor, SPLITS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for _ in tl.static_range(SPLITS):
        total += tl.load(partial + at, at < elements, 0.0)
        partial += elements
    tl.store(out + at, total.to(out.dtype.element_ty), at < elements)


def block_of(tile: int) -> int:
    return max(triton.next_power_of_2(tile), 16)


def prepare(frame: Frame, config: Config) -> Callable[[], object]:
    (batch, rows, depth), columns = frame.a.shape, frame.b.shape[1]
    block_r, block_c = block_of(config.rows), block_of(config.columns)
    block_k = max(triton.next_power_of_2(config.tile_k), 32)
    block_k = min(block_k, SCALE_BLOCK) if frame.scaling == "block" else block_k
    # Slices are whole tiles, so asking for more splits than that allows gives fewer.
    steps = triton.cdiv(triton.cdiv(depth, config.split_k), block_k)
    splits = triton.cdiv(depth, steps * block_k)
    row_tiles, column_tiles = triton.cdiv(rows, config.rows), triton.cdiv(columns, config.columns)
    partial = frame.result.new_empty((splits, *frame.result.shape), dtype=torch.float32) if splits > 1 else None
    stage_bytes = (block_r + block_c) * block_k * frame.a.element_size()
    arguments = (
        *(frame.a, frame.b, frame.result if partial is None else partial, frame.a_scale, frame.b_scale),
        *(rows, columns, config.group(row_tiles, column_tiles), *frame.a.stride(), *frame.b.stride()),
        *(frame.result.numel(), *frame.out.stride(), *frame.scale_strides),
        *(depth, config.rows, config.columns, block_r, block_c, block_k, splits, steps, frame.scaling),
        *(*frame.scale_rows, SCALE_BLOCK),
        *((config.cache_modifier, "") if config.swap_ab else ("", config.cache_modifier)),
    )
    warps = config.warps or (8 if block_r * block_c >= 128 * 128 else 4)
    stages = config.stages or min(max(_SHARED_BYTES // stage_bytes, 2), 4)
    elements = frame.result.numel()

    def launch() -> object:
        compiled = gemm_kernel[row_tiles * column_tiles * splits, batch](
            *arguments, num_warps=warps, num_stages=stages, **FUSED
        )
        if partial is not None:
            reduce_kernel[(triton.cdiv(elements, REDUCE_BLOCK),)](
                partial, frame.result, elements, splits, REDUCE_BLOCK, **FUSED
            )
        return compiled

    return launch
