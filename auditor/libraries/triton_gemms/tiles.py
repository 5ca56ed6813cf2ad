"""What the grid and the shared memory of a Triton GEMM show, once its problem is known."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from auditor.libraries.triton_gemms import settings
from auditor.libraries.triton_gemms.settings import Settings
from auditor.model.bounds import cdiv
from auditor.model.gemm import Gemm
from auditor.model.gpu import Gpu
from auditor.model.numbers import INT8
from auditor.model.path import Path
from auditor.model.signature import Signature

FUSED_MOE = "fused_moe_kernel"
# The kernels with one workgroup a tile whose launch was read, and of those, the ones whose shared memory was checked.
_EXPERTS = (FUSED_MOE, "fused_moe_kernel_gptq_awq")
_BLOCKWISE = ("_w8a8_triton_block_scaled_mm", "_w8a8_block_fp8_matmul")
_DENSE = (*_BLOCKWISE, *(f"_w8a8_block_fp8_matmul_{variant}" for variant in ("unrolledx4", "hopper", "gfx1250")))
_KNOWN_MEMORY = (FUSED_MOE, *_BLOCKWISE)
VALUE_BYTES = (1, 2)  # FP8, and BF16 or FP16
TALLEST_TILE, LEAST_TOKENS_FOR_TALLEST = 256, 129  # no shipped table has such a tile up to 128 tokens

Tile = tuple[int, int]


def sorted_row_tiles(pairs: int, experts: int, tile_m: int) -> set[int]:
    """The counts of row tiles that the fused MoE kernel may launch: enough for every expert to end in a partial one."""
    vllm = pairs + experts * (tile_m - 1)
    sglang = vllm + tile_m - 1  # from 0.5 it has one more expert, for pairs that belong to other ranks
    counts = {cdiv(rows, tile_m) for rows in (vllm, sglang, cdiv(sglang, 4) * 4)}
    return counts | {pairs} if pairs <= max(counts) else counts  # few pairs get a tile each


def ogs_row_tiles(pairs: int, experts: int, tile_m: int) -> int:
    return pairs if pairs <= experts else cdiv(pairs - experts + 1, tile_m) + experts - 1


def fused_moe_fits_pairs(workgroups: int, pairs: int, experts: int) -> bool:
    return any(workgroups % rows == 0 for side in settings.SIDES for rows in sorted_row_tiles(pairs, experts, side))


def ogs_fits_pairs(workgroups: int, tile_m: int, pairs: int, experts: int) -> bool:
    return workgroups % ogs_row_tiles(pairs, experts, tile_m) == 0


def fits(path: Path, gemm: Gemm, launch: Signature, gpu: Gpu) -> bool:
    if not gemm.shape.exact or not launch.workgroups:
        return True
    if launch.name.startswith("_matmul"):  # the persistent form starts with _p_
        return _ogs_fits(path, gemm, launch)
    if launch.name not in _EXPERTS + _DENSE:
        return True
    # A config misstates the type when the engine quantises on loading, so both sizes are allowed here.
    return bool(_candidates(gemm, launch, gpu, VALUE_BYTES))


def settle(path: Path, gemm: Gemm, launch: Signature, gpu: Gpu) -> Path:
    """The path with each setting on which all the builds that could have made this launch agree."""
    if not gemm.shape.exact or not launch.workgroups or launch.name not in _EXPERTS + _DENSE:
        return path
    value_bytes = (int(gemm.w.type.size_bytes),) if gemm.w.type else VALUE_BYTES
    candidates = [each for of_tile in _candidates(gemm, launch, gpu, value_bytes) for each in of_tile]
    if not candidates:
        return path
    tile_m, tile_n, tile_k, stages = (_agreed(values) for values in zip(*candidates, strict=True))
    return replace(path, tile_m=tile_m, tile_n=tile_n, tile_k=tile_k, stages=stages)


def _agreed(values: tuple[int, ...]) -> int | None:
    return values[0] if min(values) == max(values) else None


def _candidates(gemm: Gemm, launch: Signature, gpu: Gpu, value_bytes: tuple[int, ...]) -> list[list[Settings]]:
    """For each tile that gives this grid, the settings that take this much shared memory."""
    w, x = gemm.w.type, gemm.x.type
    # Weights that are widened on their way to the matrix units take memory in ways that were not checked.
    is_widened = w is not None and (w.bits not in (8, 16) or w == INT8 or (x is not None and x.bits != w.bits))
    is_checked = launch.name in _KNOWN_MEMORY and not gpu.arch.startswith("gfx") and not is_widened
    space = settings.EXPERTS if launch.name in _EXPERTS else settings.DENSE
    builds = _builds(launch.shared_bytes if is_checked else None, space, value_bytes, gpu.arch)
    covers = _grid_test(gemm, launch)
    tokens = gemm.shape.hull.m.low // (gemm.top_k or 1)
    may_be_tallest = tokens >= LEAST_TOKENS_FOR_TALLEST or launch.name in _DENSE
    return [each for tile, each in builds.items() if (tile[0] < TALLEST_TILE or may_be_tallest) and covers(tile)]


@lru_cache(4096)
def _builds(
    shared_bytes: int | None, space: frozenset[Settings], value_bytes: tuple[int, ...], arch: str
) -> dict[Tile, list[Settings]]:
    """The settings that the shared memory allows, by tile. All are allowed if it is unknown, or fits none."""
    allowed: set[Settings] = set()
    if shared_bytes:
        allowed = allowed.union(*(settings.taking(shared_bytes, space, size, arch) for size in value_bytes))
    by_tile: dict[Tile, list[Settings]] = {}
    for each in allowed or settings.ANY:
        by_tile.setdefault((each.tile_m, each.tile_n), []).append(each)
    return by_tile


def _grid_test(gemm: Gemm, launch: Signature) -> Callable[[Tile], bool]:
    """Whether a tile gives this launch's grid."""
    m, n, _ = gemm.shape.exact or (0, 0, 0)
    if launch.name in _DENSE and not launch.has_axes:  # a split of K may be multiplied in
        return lambda tile: launch.workgroups % (cdiv(m, tile[0]) * cdiv(n, tile[1])) == 0

    def covers(tile: Tile) -> bool:
        rows, remainder = divmod(launch.grid[0], cdiv(n, tile[1]))
        if remainder:
            return False
        if launch.name in _DENSE:
            return rows == cdiv(m, tile[0])
        if not gemm.experts:
            return rows >= cdiv(m, tile[0])
        # vLLM pads for the experts of all ranks, and SGLang for this rank's.
        return any(rows in sorted_row_tiles(m, experts, tile[0]) for experts in {gemm.experts, gemm.experts * gemm.ep})

    return covers


def _ogs_fits(path: Path, gemm: Gemm, launch: Signature) -> bool:
    if not (gemm.shape.exact and path.tile_m and path.tile_n and path.split_k):
        return True
    m, n, _ = gemm.shape.exact
    rows, remainder = divmod(launch.workgroups, cdiv(n, path.tile_n) * path.split_k)
    if remainder or not gemm.experts:
        return not remainder
    return any(rows == ogs_row_tiles(m, experts, path.tile_m) for experts in (gemm.experts, gemm.experts * gemm.ep))
