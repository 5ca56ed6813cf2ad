"""Fits a configuration to the Hopper kernel, and launches it."""

from collections.abc import Callable

import torch
import triton
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from auditor.kernels.config import FUSED, Config
from auditor.kernels.hopper_kernel import gemm_kernel
from auditor.kernels.operands import Frame
from auditor.kernels.problem import SCALE_BLOCK

SHARED_BYTES = (227 << 10) - 384  # less the barriers
MAX_STAGES = 12
ROW_BYTES = 128  # of a tile along K: one swizzle span, and for FP8 one block of scales
RIMS = {160: 32, 192: 64, 320: 64}  # for unscaled tiles of so many columns
PING_PONG_AREA = 128 * 32  # in CUTLASS, one warpgroup at a time has all the rows of so narrow a tile


def supports(frame: Frame, config: Config) -> bool:
    """TMA needs contiguous rows that start on 16-byte boundaries; wgmma takes 64 rows at a time."""
    tensors = (frame.a, frame.b, frame.result)
    aligned = all(t.stride(2) == 1 and t.stride(1) * t.element_size() % 16 == 0 for t in tensors)
    widths = (16, 32, 64, 128, 256, *(RIMS if frame.scaling == "none" else ()))
    tiled = config.rows in (64, 128, 256) and config.columns in widths
    fits = config.rows <= 128 or (config.columns <= 128 and frame.scaling != "block")
    plain = config.split_k == 1 and not config.cache_modifier and len(frame.a) == 1
    return aligned and tiled and fits and plain and frame.result.element_size() == 2


def _descriptor(matrix: torch.Tensor, block: list[int]) -> TensorDescriptor:
    element = {1: gl.float8e4nv, 2: gl.float16}[matrix.element_size()]
    return TensorDescriptor.from_tensor(matrix, block, gl.NVMMASharedLayout.get_default_for(block, element))


def prepare(frame: Frame, config: Config, sms: int) -> Callable[[], object]:
    (_, rows, depth), columns = frame.a.shape, frame.b.shape[1]
    tile_r, tile_c, tile_k = config.rows, config.columns, ROW_BYTES // frame.a.element_size()
    row_tiles, column_tiles = triton.cdiv(rows, tile_r), triton.cdiv(columns, tile_c)
    group = config.group(row_tiles, column_tiles)
    if config.cluster == 2 and (tile_r, tile_c) == (128, 128) and not config.swap_ab:
        # Two tiles as one, unless that leaves more SMs idle than sharing the loads is worth.
        pairs = triton.cdiv(column_tiles, 2)
        if 2 * triton.cdiv(row_tiles * pairs, sms) <= 1.15 * triton.cdiv(row_tiles * column_tiles, sms):
            tile_c, column_tiles = 256, pairs
    own_rows = tile_r if tile_r == 64 or tile_r * tile_c <= PING_PONG_AREA else tile_r // 2
    rim = RIMS.get(tile_c, 0)
    width = min(tile_c, SCALE_BLOCK) if frame.scaling == "block" else tile_c - rim
    stored = min(width, 128)
    slots = [
        max(tile // shared_by, 32) if frame.scaling == "block" else 1
        for tile, shared_by in zip((tile_r, tile_c), frame.scale_rows, strict=True)
    ]
    staging_bytes = tile_r * (stored + rim) * frame.result.element_size()
    stages = min((SHARED_BYTES - staging_bytes) // ((tile_r + tile_c) * ROW_BYTES + 4 * sum(slots)), MAX_STAGES)

    def descriptors(loaded: int, written: int) -> tuple[TensorDescriptor, TensorDescriptor]:
        block = [written, own_rows] if config.swap_ab else [own_rows, written]
        return _descriptor(frame.b[0], [loaded, tile_k]), _descriptor(frame.result[0], block)

    main = descriptors(tile_c - rim, stored)
    # As in vLLM, the scales of one block of K lie side by side.
    a_scale, b_scale = (frame.a if each is None else each.T.contiguous() for each in (frame.a_scale, frame.b_scale))
    arguments = (
        *(_descriptor(frame.a[0], [tile_r, tile_k]), *main, *(descriptors(rim, rim) if rim else main)),
        *(a_scale, b_scale, a_scale.shape[1], b_scale.shape[1]),
        *(rows, columns, row_tiles, column_tiles, triton.cdiv(depth, tile_k), group),
        *(stages, own_rows, width, frame.scaling, *frame.scale_rows, *slots, config.swap_ab, rim),
    )
    grid = (min(row_tiles * column_tiles, sms),)
    return lambda: gemm_kernel[grid](*arguments, num_warps=4, maxnreg=168, **FUSED)
