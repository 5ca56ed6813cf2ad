"""out = a @ b.T on Hopper, built as CUTLASS builds it: persistent, with one warp copying tiles by TMA
while warpgroups multiply. Gluon has no multicast, so a cluster of two tiles runs as one tile twice as wide.
"""

from collections.abc import Callable

import torch
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_init,
    warpgroup_mma_wait,
)
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from auditor.kernels.config import SCALE_BLOCK, Config
from auditor.kernels.operands import Frame
from auditor.kernels.tile_order import tile_at

SHARED_BYTES = (227 << 10) - 384  # less the barriers
MAX_STAGES = 12
ROW_BYTES = 128  # of a tile along K: one swizzle span, and for FP8 one block of scales
TUNE = {}


@gluon.jit
def _copy_scales(
    slot: gl.shared_memory_descriptor, scale: gl.tensor, first: gl.tensor, limit: gl.tensor, SHARED_BY: gl.constexpr,
) -> None:  # fmt: skip
    """TMA cannot copy fewer than 16 bytes, or from an unaligned row, so scales go by plain asynchronous copies."""
    rows = first + gl.arange(0, slot.shape[0], gl.BlockedLayout([1], [32], [1], [0])) * SHARED_BY
    async_copy.async_copy_global_to_shared(slot, scale + gl.minimum(rows, limit - 1) // SHARED_BY)


@gluon.jit
def _copy_tiles(
    a: tma.tensor_descriptor, b: tma.tensor_descriptor, scales: gl.tuple, ring: gl.tuple, sizes: gl.tuple,
    SCALING: gl.constexpr, A_SCALE_ROWS: gl.constexpr, B_SCALE_ROWS: gl.constexpr,
) -> None:  # fmt: skip
    a_tiles, b_tiles, a_scales, b_scales, full, empty = ring
    a_scale, b_scale, stride_a_scale, stride_b_scale = scales
    R, C, row_tiles, column_tiles, steps, group = sizes
    STAGES: gl.constexpr = a_tiles.shape[0]
    stage, phase = 0, 1
    for index in range(gl.program_id(0), row_tiles * column_tiles, gl.num_programs(0)):
        row_tile, column_tile = tile_at(index, row_tiles, column_tiles, group)
        row, column = row_tile * a_tiles.shape[1], column_tile * b_tiles.shape[1]
        for step in range(steps):
            mbarrier.wait(empty.index(stage), phase)
            arrived, depth = full.index(stage), step * a_tiles.shape[2]
            if SCALING == "block":
                _copy_scales(a_scales.index(stage), a_scale + step * stride_a_scale, row, R, A_SCALE_ROWS)
                _copy_scales(b_scales.index(stage), b_scale + step * stride_b_scale, column, C, B_SCALE_ROWS)
                async_copy.mbarrier_arrive(arrived)
            mbarrier.expect(arrived, a.block_type.nbytes + b.block_type.nbytes)
            tma.async_copy_global_to_shared(a, [row, depth], arrived, a_tiles.index(stage))
            tma.async_copy_global_to_shared(b, [column, depth], arrived, b_tiles.index(stage))
            stage, phase = _advance(stage, phase, STAGES)


@gluon.jit
def _advance(stage: gl.tensor, phase: gl.tensor, STAGES: gl.constexpr) -> gl.tuple:
    wraps = stage == STAGES - 1
    return gl.where(wraps, 0, stage + 1), gl.where(wraps, phase ^ 1, phase)


@gluon.jit
def _read_scales(
    slot: gl.shared_memory_descriptor, FIRST: gl.constexpr, SIZE: gl.constexpr, SHARED_BY: gl.constexpr,
    AXIS: gl.constexpr, MMA: gl.constexpr,
) -> gl.tensor:  # fmt: skip
    """The scales of some rows (AXIS 0) or columns of a tile: one each, or one for them all."""
    values = slot.slice(FIRST // SHARED_BY, (SIZE + SHARED_BY - 1) // SHARED_BY).load(gl.SliceLayout(1 - AXIS, MMA))
    return gl.expand_dims(values, 1 - AXIS)


@gluon.jit
def _add_scaled(total: gl.tensor, partial: gl.tensor, scale: gl.tensor) -> gl.tensor:
    """Marked impure, or the compiler moves it past the next wgmma, keeps two partial sums alive, and spills."""
    return gl.inline_asm_elementwise(
        "fma.rn.f32 $0, $1, $2, $3;", "=f,f,f,f", [partial, scale, total], gl.float32, False, 1
    )


@gluon.jit
def _store(
    out: tma.tensor_descriptor, staging: gl.shared_memory_descriptor, total: gl.tensor, row: gl.tensor,
    column: gl.tensor, SWAPPED: gl.constexpr,
) -> None:  # fmt: skip
    """Write one accumulator through shared memory. TMA clips it to the output."""
    tma.store_wait(0)
    value = total.to(out.dtype)
    if SWAPPED:
        staging.store(value.permute(1, 0))
        fence_async_shared()
        tma.async_copy_shared_to_global(out, [column, row], staging)
    else:
        staging.store(value)
        fence_async_shared()
        tma.async_copy_shared_to_global(out, [row, column], staging)


@gluon.jit
def _multiply(
    out: tma.tensor_descriptor, scales: gl.tuple, ring: gl.tuple, sizes: gl.tuple, WHICH: gl.constexpr,
    ROWS: gl.constexpr, WIDTH: gl.constexpr, SCALING: gl.constexpr, A_SCALE_ROWS: gl.constexpr,
    B_SCALE_ROWS: gl.constexpr, SWAPPED: gl.constexpr,
) -> None:  # fmt: skip
    """One warpgroup's ROWS of every tile, in parts WIDTH columns wide."""
    a_tiles, b_tiles, a_scales, b_scales, full, empty = ring
    R, C, row_tiles, column_tiles, steps, group = sizes
    STAGES: gl.constexpr = a_tiles.shape[0]
    PARTS: gl.constexpr = b_tiles.shape[1] // WIDTH
    MMA: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, WIDTH, 256 // a_tiles.dtype.primitive_bitwidth])
    staging = gl.allocate_shared_memory(out.dtype, out.block_type.shape, out.layout)
    zeros = gl.zeros((ROWS, WIDTH), gl.float32, MMA)
    stage, phase = 0, 0
    for index in range(gl.program_id(0), row_tiles * column_tiles, gl.num_programs(0)):
        row_tile, column_tile = tile_at(index, row_tiles, column_tiles, group)
        row, column = row_tile * a_tiles.shape[1] + WHICH * ROWS, column_tile * b_tiles.shape[1]
        if SCALING == "block":
            left, right = zeros, zeros
            for _ in range(steps):
                mbarrier.wait(full.index(stage), phase)
                a, b = a_tiles.index(stage).slice(WHICH * ROWS, ROWS), b_tiles.index(stage)
                partial = warpgroup_mma(a, b.slice(0, WIDTH).permute((1, 0)), zeros, use_acc=False, is_async=True)
                row_scale = _read_scales(a_scales.index(stage), WHICH * ROWS, ROWS, A_SCALE_ROWS, 0, MMA)
                left_scale = row_scale * _read_scales(b_scales.index(stage), 0, WIDTH, B_SCALE_ROWS, 1, MMA)
                if PARTS == 2:
                    right_scale = row_scale * _read_scales(b_scales.index(stage), WIDTH, WIDTH, B_SCALE_ROWS, 1, MMA)
                partial = warpgroup_mma_wait(0, deps=(partial,))
                if PARTS == 2:
                    left = _add_scaled(left, partial, left_scale)
                    partial = warpgroup_mma(
                        a, b.slice(WIDTH, WIDTH).permute((1, 0)), partial, use_acc=False, is_async=True
                    )
                    partial = warpgroup_mma_wait(0, deps=(partial,))
                    mbarrier.arrive(empty.index(stage))
                    right = _add_scaled(right, partial, right_scale)
                else:
                    mbarrier.arrive(empty.index(stage))
                    left = _add_scaled(left, partial, left_scale)
                stage, phase = _advance(stage, phase, STAGES)
            _store(out, staging, left, row, column, SWAPPED)
            if PARTS == 2:
                _store(out, staging, right, row, column + WIDTH, SWAPPED)
        else:
            running = warpgroup_mma_init(zeros)
            for step in range(steps):
                mbarrier.wait(full.index(stage), phase)
                a, b = a_tiles.index(stage).slice(WHICH * ROWS, ROWS), b_tiles.index(stage)
                running = warpgroup_mma(a, b.permute((1, 0)), running, is_async=True)
                running = warpgroup_mma_init(warpgroup_mma_wait(1, deps=(running,)))
                mbarrier.arrive(empty.index((stage + STAGES - 1) % STAGES), pred=step > 0)
                stage, phase = _advance(stage, phase, STAGES)
            total = warpgroup_mma_wait(0, deps=(running,))
            mbarrier.arrive(empty.index((stage + STAGES - 1) % STAGES))
            if SCALING == "tensor":
                rows = gl.minimum(row + gl.arange(0, ROWS, gl.SliceLayout(1, MMA)), R - 1)
                columns = gl.minimum(column + gl.arange(0, WIDTH, gl.SliceLayout(0, MMA)), C - 1)
                total *= gl.load(scales[0] + rows)[:, None] * gl.load(scales[1] + columns)[None, :]
            if WIDTH == 256 and not SWAPPED:  # half at a time leaves room for another stage
                left, right = total.reshape(ROWS, 2, 128).permute(0, 2, 1).split()
                _store(out, staging, left, row, column, SWAPPED)
                _store(out, staging, right, row, column + 128, SWAPPED)
            else:
                _store(out, staging, total, row, column, SWAPPED)
    tma.store_wait(0)


@gluon.jit(
    do_not_specialize=["stride_a_scale", "stride_b_scale", "R", "C", "row_tiles", "column_tiles", "steps", "group"]
)
def gemm_kernel(
    a: tma.tensor_descriptor, b: tma.tensor_descriptor, out: tma.tensor_descriptor, a_scale: gl.tensor,
    b_scale: gl.tensor, stride_a_scale: gl.tensor, stride_b_scale: gl.tensor, R: gl.tensor, C: gl.tensor,
    row_tiles: gl.tensor, column_tiles: gl.tensor, steps: gl.tensor, group: gl.tensor, STAGES: gl.constexpr,
    ROWS: gl.constexpr, WIDTH: gl.constexpr, SCALING: gl.constexpr, A_SCALE_ROWS: gl.constexpr,
    B_SCALE_ROWS: gl.constexpr, A_SLOTS: gl.constexpr, B_SLOTS: gl.constexpr, SWAPPED: gl.constexpr,
) -> None:  # fmt: skip
    WARPGROUPS: gl.constexpr = a.block_type.shape[0] // ROWS
    a_tiles = gl.allocate_shared_memory(a.dtype, [STAGES, a.block_type.shape[0], a.block_type.shape[1]], a.layout)
    b_tiles = gl.allocate_shared_memory(b.dtype, [STAGES, b.block_type.shape[0], b.block_type.shape[1]], b.layout)
    FLAT: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0])
    a_scales = gl.allocate_shared_memory(gl.float32, [STAGES, A_SLOTS], FLAT)
    b_scales = gl.allocate_shared_memory(gl.float32, [STAGES, B_SLOTS], FLAT)
    full = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        mbarrier.init(full.index(stage), count=1)
        mbarrier.init(empty.index(stage), count=WARPGROUPS)
    ring, scales = (
        (a_tiles, b_tiles, a_scales, b_scales, full, empty),
        (a_scale, b_scale, stride_a_scale, stride_b_scale),
    )
    sizes = (R, C, row_tiles, column_tiles, steps, group)
    if WARPGROUPS == 2:
        gl.warp_specialize(
            [
                (_multiply, (out, scales, ring, sizes, 0, ROWS, WIDTH, SCALING, A_SCALE_ROWS, B_SCALE_ROWS, SWAPPED)),
                (_multiply, (out, scales, ring, sizes, 1, ROWS, WIDTH, SCALING, A_SCALE_ROWS, B_SCALE_ROWS, SWAPPED)),
                (_copy_tiles, (a, b, scales, ring, sizes, SCALING, A_SCALE_ROWS, B_SCALE_ROWS)),
            ],
            [4, 1],
            [232, 40],
        )
    else:
        gl.warp_specialize(
            [
                (_multiply, (out, scales, ring, sizes, 0, ROWS, WIDTH, SCALING, A_SCALE_ROWS, B_SCALE_ROWS, SWAPPED)),
                (_copy_tiles, (a, b, scales, ring, sizes, SCALING, A_SCALE_ROWS, B_SCALE_ROWS)),
            ],
            [1],
            [40],
        )


def supports(frame: Frame, config: Config) -> bool:
    """TMA needs contiguous rows that start on 16-byte boundaries; wgmma takes 64 rows at a time."""
    tensors = (frame.a, frame.b, frame.result)
    aligned = all(t.stride(2) == 1 and t.stride(1) * t.element_size() % 16 == 0 for t in tensors)
    tiled = config.rows in (64, 128, 256) and config.columns in (16, 32, 64, 128, 256)
    fits = config.rows * config.columns <= 128 * 256 and (frame.scaling != "block" or config.rows <= 128)
    plain = config.split_k == 1 and not config.cache_modifier and len(frame.a) == 1
    return aligned and tiled and fits and plain and not (config.swap_ab and config.columns == 256)


def _descriptor(matrix: torch.Tensor, block: list[int]) -> TensorDescriptor:
    element = {1: gl.float8e4nv, 2: gl.float16}[matrix.element_size()]
    return TensorDescriptor.from_tensor(matrix, block, gl.NVMMASharedLayout.get_default_for(block, element))


def prepare(frame: Frame, config: Config, sms: int) -> Callable[[], None]:
    (_, rows, depth), columns = frame.a.shape, frame.b.shape[1]
    tile_r, tile_c, tile_k = config.rows, config.columns, ROW_BYTES // frame.a.element_size()
    row_tiles, column_tiles = triton.cdiv(rows, tile_r), triton.cdiv(columns, tile_c)
    group = config.group(row_tiles, column_tiles)
    if config.cluster == 2 and (tile_r, tile_c) == (128, 128) and not config.swap_ab:
        # Two tiles as one, unless that leaves more SMs idle than sharing the loads is worth.
        pairs = triton.cdiv(column_tiles, 2)
        if TUNE.get(
            "wide", 2 * triton.cdiv(row_tiles * pairs, sms) <= 1.1 * triton.cdiv(row_tiles * column_tiles, sms)
        ):
            tile_c, column_tiles = 256, pairs
    # A narrow tile runs ping-pong in CUTLASS: one warpgroup at a time has all of its rows.
    own_rows = tile_r if tile_r == 64 or tile_r * tile_c <= TUNE.get("single", 128 * 32) else tile_r // 2
    width = min(tile_c, SCALE_BLOCK) if frame.scaling == "block" else tile_c
    stored = [width, own_rows] if config.swap_ab else [own_rows, min(width, 128)]
    staging_bytes = stored[0] * stored[1] * frame.result.element_size() * (tile_r // own_rows)
    slots = [
        max(tile // shared_by, 32) if frame.scaling == "block" else 1
        for tile, shared_by in zip((tile_r, tile_c), frame.scale_rows, strict=True)
    ]
    stages = min((SHARED_BYTES - staging_bytes) // ((tile_r + tile_c) * ROW_BYTES + 4 * sum(slots)), MAX_STAGES)
    # As in vLLM, the scales of one block of K lie side by side.
    a_scale, b_scale = (frame.a if each is None else each.T.contiguous() for each in (frame.a_scale, frame.b_scale))
    arguments = (
        *(_descriptor(frame.a[0], [tile_r, tile_k]), _descriptor(frame.b[0], [tile_c, tile_k])),
        *(_descriptor(frame.result[0], stored), a_scale, b_scale, a_scale.shape[1], b_scale.shape[1]),
        *(rows, columns, row_tiles, column_tiles, triton.cdiv(depth, tile_k), group),
        *(stages, own_rows, width, frame.scaling, *frame.scale_rows, *slots, config.swap_ab),
    )
    grid = (min(row_tiles * column_tiles, sms),)
    return lambda: gemm_kernel[grid](*arguments, num_warps=4, maxnreg=168)
