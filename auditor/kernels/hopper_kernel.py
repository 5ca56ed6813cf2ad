"""out = a @ b.T on Hopper, built as CUTLASS builds it: persistent, with one warp copying tiles by TMA
while warpgroups multiply. Gluon has no multicast, so a cluster of two tiles runs as one tile twice as wide.

Gluon's blocks are powers of two, so a tile of 160 columns is a block of 128 and a rim of 32.
"""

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

from auditor.kernels.tile_order import tile_at

# Triton 3.9 has only the first names, and 3.6 only the second.
_load = getattr(async_copy, "async_load", None) or async_copy.async_copy_global_to_shared
_tma_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
_tma_store = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global


@gluon.jit
def _copy_scales(
    slot: gl.shared_memory_descriptor, scale: gl.tensor, first: gl.tensor, limit: gl.tensor, SHARED_BY: gl.constexpr,
) -> None:  # fmt: skip
    """TMA cannot copy fewer than 16 bytes, or from an unaligned row, so scales go by plain asynchronous copies."""
    rows = first + gl.arange(0, slot.shape[0], gl.BlockedLayout([1], [32], [1], [0])) * SHARED_BY
    _load(slot, scale + gl.minimum(rows, limit - 1) // SHARED_BY)


@gluon.jit
def _copy_tiles(
    inputs: gl.tuple, scales: gl.tuple, ring: gl.tuple, sizes: gl.tuple, SCALING: gl.constexpr,
    A_SHARED: gl.constexpr, B_SHARED: gl.constexpr, RIM: gl.constexpr,
) -> None:  # fmt: skip
    a, b, b_rim = inputs
    a_tiles, b_tiles, rims, a_scales, b_scales, full, empty = ring
    a_scale, b_scale, stride_a_scale, stride_b_scale = scales
    R, C, row_tiles, column_tiles, steps, group = sizes
    STAGES: gl.constexpr = a_tiles.shape[0]
    STAGE_BYTES: gl.constexpr = a.block_type.nbytes + b.block_type.nbytes + (b_rim.block_type.nbytes if RIM else 0)
    stage, phase = 0, 1
    for index in range(gl.program_id(0), row_tiles * column_tiles, gl.num_programs(0)):
        row_tile, column_tile = tile_at(index, row_tiles, column_tiles, group)
        row, column = row_tile * a_tiles.shape[1], column_tile * (b_tiles.shape[1] + RIM)
        for step in range(steps):
            mbarrier.wait(empty.index(stage), phase)
            arrived, depth = full.index(stage), step * a_tiles.shape[2]
            if SCALING == "block":
                _copy_scales(a_scales.index(stage), a_scale + step * stride_a_scale, row, R, A_SHARED)
                _copy_scales(b_scales.index(stage), b_scale + step * stride_b_scale, column, C, B_SHARED)
                async_copy.mbarrier_arrive(arrived)
            mbarrier.expect(arrived, STAGE_BYTES)
            _tma_load(a, [row, depth], arrived, a_tiles.index(stage))
            _tma_load(b, [column, depth], arrived, b_tiles.index(stage))
            if RIM:
                _tma_load(b_rim, [column + b_tiles.shape[1], depth], arrived, rims.index(stage))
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
        _tma_store(out, [column, row], staging)
    else:
        staging.store(value)
        fence_async_shared()
        _tma_store(out, [row, column], staging)


@gluon.jit
def _multiply(
    outs: gl.tuple, scales: gl.tuple, ring: gl.tuple, sizes: gl.tuple, WHICH: gl.constexpr, ROWS: gl.constexpr,
    WIDTH: gl.constexpr, SCALING: gl.constexpr, A_SHARED: gl.constexpr, B_SHARED: gl.constexpr,
    SWAPPED: gl.constexpr, RIM: gl.constexpr,
) -> None:  # fmt: skip
    """One warpgroup's ROWS of every tile, in parts WIDTH columns wide."""
    out, out_rim = outs
    a_tiles, b_tiles, rims, a_scales, b_scales, full, empty = ring
    R, C, row_tiles, column_tiles, steps, group = sizes
    STAGES: gl.constexpr = a_tiles.shape[0]
    PARTS: gl.constexpr = b_tiles.shape[1] // WIDTH
    MMA: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, WIDTH, 256 // a_tiles.dtype.primitive_bitwidth])
    staging = gl.allocate_shared_memory(out.dtype, out.block_type.shape, out.layout)
    zeros = gl.zeros((ROWS, WIDTH), gl.float32, MMA)
    if RIM:
        RIM_MMA: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, RIM, MMA.instr_shape[2]])
        rim_staging = gl.allocate_shared_memory(out.dtype, out_rim.block_type.shape, out_rim.layout)
    stage, phase = 0, 0
    for index in range(gl.program_id(0), row_tiles * column_tiles, gl.num_programs(0)):
        row_tile, column_tile = tile_at(index, row_tiles, column_tiles, group)
        row, column = row_tile * a_tiles.shape[1] + WHICH * ROWS, column_tile * (b_tiles.shape[1] + RIM)
        if SCALING == "block":
            left, right = zeros, zeros
            for _ in range(steps):
                mbarrier.wait(full.index(stage), phase)
                a, b = a_tiles.index(stage).slice(WHICH * ROWS, ROWS), b_tiles.index(stage)
                partial = warpgroup_mma(a, b.slice(0, WIDTH).permute((1, 0)), zeros, use_acc=False, is_async=True)
                row_scale = _read_scales(a_scales.index(stage), WHICH * ROWS, ROWS, A_SHARED, 0, MMA)
                left_scale = row_scale * _read_scales(b_scales.index(stage), 0, WIDTH, B_SHARED, 1, MMA)
                if PARTS == 2:
                    right_scale = row_scale * _read_scales(b_scales.index(stage), WIDTH, WIDTH, B_SHARED, 1, MMA)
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
            if RIM:
                rim = warpgroup_mma_init(gl.zeros((ROWS, RIM), gl.float32, RIM_MMA))
            for step in range(steps):
                mbarrier.wait(full.index(stage), phase)
                a, b = a_tiles.index(stage).slice(WHICH * ROWS, ROWS), b_tiles.index(stage)
                running = warpgroup_mma(a, b.permute((1, 0)), running, is_async=True)
                if RIM:
                    rim = warpgroup_mma(a, rims.index(stage).permute((1, 0)), rim, is_async=True)
                    total, rim_total = warpgroup_mma_wait(2, deps=(running, rim))
                    running, rim = warpgroup_mma_init(total), warpgroup_mma_init(rim_total)
                else:
                    running = warpgroup_mma_init(warpgroup_mma_wait(1, deps=(running,)))
                mbarrier.arrive(empty.index((stage + STAGES - 1) % STAGES), pred=step > 0)
                stage, phase = _advance(stage, phase, STAGES)
            if RIM:
                total, rim_total = warpgroup_mma_wait(0, deps=(running, rim))
            else:
                total = warpgroup_mma_wait(0, deps=(running,))
            mbarrier.arrive(empty.index((stage + STAGES - 1) % STAGES))
            if SCALING == "tensor":
                rows = gl.minimum(row + gl.arange(0, ROWS, gl.SliceLayout(1, MMA)), R - 1)
                columns = gl.minimum(column + gl.arange(0, WIDTH, gl.SliceLayout(0, MMA)), C - 1)
                total *= gl.load(scales[0] + rows)[:, None] * gl.load(scales[1] + columns)[None, :]
            if WIDTH == 256:  # half at a time leaves room for another stage
                left, right = total.reshape(ROWS, 2, 128).permute(0, 2, 1).split()
                _store(out, staging, left, row, column, SWAPPED)
                _store(out, staging, right, row, column + 128, SWAPPED)
            else:
                _store(out, staging, total, row, column, SWAPPED)
            if RIM:
                _store(out_rim, rim_staging, rim_total, row, column + WIDTH, SWAPPED)
    tma.store_wait(0)


@gluon.jit(
    do_not_specialize=["stride_a_scale", "stride_b_scale", "R", "C", "row_tiles", "column_tiles", "steps", "group"]
)
def gemm_kernel(
    a: tma.tensor_descriptor, b: tma.tensor_descriptor, out: tma.tensor_descriptor, b_rim: tma.tensor_descriptor,
    out_rim: tma.tensor_descriptor, a_scale: gl.tensor, b_scale: gl.tensor, stride_a_scale: gl.tensor,
    stride_b_scale: gl.tensor, R: gl.tensor, C: gl.tensor, row_tiles: gl.tensor, column_tiles: gl.tensor,
    steps: gl.tensor, group: gl.tensor, STAGES: gl.constexpr, ROWS: gl.constexpr, WIDTH: gl.constexpr,
    SCALING: gl.constexpr, A_SHARED: gl.constexpr, B_SHARED: gl.constexpr, A_SLOTS: gl.constexpr,
    B_SLOTS: gl.constexpr, SWAPPED: gl.constexpr, RIM: gl.constexpr,
) -> None:  # fmt: skip
    """A_SHARED and B_SHARED count the rows that share one scale. Without a RIM, its descriptors are unused."""
    WARPGROUPS: gl.constexpr = a.block_type.shape[0] // ROWS
    a_tiles = gl.allocate_shared_memory(a.dtype, [STAGES, a.block_type.shape[0], a.block_type.shape[1]], a.layout)
    b_tiles = gl.allocate_shared_memory(b.dtype, [STAGES, b.block_type.shape[0], b.block_type.shape[1]], b.layout)
    rims = gl.allocate_shared_memory(b.dtype, [STAGES, RIM, b.block_type.shape[1]], b_rim.layout) if RIM else b_tiles
    FLAT: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0])
    a_scales = gl.allocate_shared_memory(gl.float32, [STAGES, A_SLOTS], FLAT)
    b_scales = gl.allocate_shared_memory(gl.float32, [STAGES, B_SLOTS], FLAT)
    full = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        mbarrier.init(full.index(stage), count=1)
        mbarrier.init(empty.index(stage), count=WARPGROUPS)
    inputs, outs = (a, b, b_rim), (out, out_rim)
    ring = (a_tiles, b_tiles, rims, a_scales, b_scales, full, empty)
    scales = (a_scale, b_scale, stride_a_scale, stride_b_scale)
    sizes = (R, C, row_tiles, column_tiles, steps, group)
    if WARPGROUPS == 2:
        gl.warp_specialize(
            [
                (_multiply, (outs, scales, ring, sizes, 0, ROWS, WIDTH, SCALING, A_SHARED, B_SHARED, SWAPPED, RIM)),
                (_multiply, (outs, scales, ring, sizes, 1, ROWS, WIDTH, SCALING, A_SHARED, B_SHARED, SWAPPED, RIM)),
                (_copy_tiles, (inputs, scales, ring, sizes, SCALING, A_SHARED, B_SHARED, RIM)),
            ],
            [4, 1],
            [232, 40],
        )
    else:
        gl.warp_specialize(
            [
                (_multiply, (outs, scales, ring, sizes, 0, ROWS, WIDTH, SCALING, A_SHARED, B_SHARED, SWAPPED, RIM)),
                (_copy_tiles, (inputs, scales, ring, sizes, SCALING, A_SHARED, B_SHARED, RIM)),
            ],
            [1],
            [40],
        )
