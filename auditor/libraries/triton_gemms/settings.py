"""The settings that a Triton GEMM may have been built with, and the shared memory that each takes on NVIDIA GPUs.

The sizes were checked by compiling vLLM's kernels with Triton 3.3, 3.6 and 3.9 for SM80 to SM120.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import NamedTuple

SIDES = (8, 16, 32, 64, 128, 256)
BARRIER_BYTES = 128  # the most that Blackwell's and TMA's barriers add; 16 was seen
SCALE_BYTES = 4
OUTPUT_BYTES, OUTPUT_PADDING = 2, 8  # of a value, and in values a row, as the epilogue stages the output
LEAST_ASYNC_ROWS = 64  # of a tile that Hopper's and Blackwell's asynchronous matrix instructions can take


class Settings(NamedTuple):
    tile_m: int
    tile_n: int
    tile_k: int
    stages: int


def _space(
    tile_m: tuple[int, ...], tile_n: tuple[int, ...], tile_k: tuple[int, ...], stages: range
) -> frozenset[Settings]:
    return frozenset(Settings(*each) for each in product(tile_m, tile_n, tile_k, stages))


# What vLLM's and SGLang's tuners try, then the few other settings in their defaults and shipped tables.
_TUNED = _space(SIDES[1:], SIDES[2:], (64, 128, 256), range(2, 6))
_ODD = [
    (16, 32, 32, 6),
    (16, 32, 128, 6),
    (16, 32, 256, 1),
    (16, 64, 128, 6),
    (32, 32, 64, 8),
    (32, 64, 32, 7),
    (64, 128, 64, 6),
]
EXPERTS = _TUNED.union(
    _space((16, 32, 64), SIDES[2:], (32,), range(2, 6)),
    _space((128,), SIDES[2:], (32,), range(2, 5)),
    _space((8,), (32, 64), (128,), range(2, 6)),
    map(Settings._make, _ODD),
)
DENSE = _space(SIDES[1:], SIDES[1:], (32, 64, 128, 256, 512, 1024), range(1, 6))
ANY = _space(SIDES, SIDES[1:], (16, 32, 64, 128, 256, 512, 1024), range(1, 9))


@lru_cache(4096)
def taking(shared_bytes: int, space: frozenset[Settings], value_bytes: int, arch: str) -> frozenset[Settings]:
    """The settings that could take this much shared memory, for operands of `value_bytes` a value."""
    return frozenset(each for each in space if _could_take(each, shared_bytes, value_bytes, arch))


def _could_take(settings: Settings, shared_bytes: int, value_bytes: int, arch: str) -> bool:
    tile_m, tile_n, tile_k, _ = settings
    # Block scales pass through shared memory, one for each row or column of the tile.
    slack = BARRIER_BYTES + (SCALE_BYTES * max(tile_m, tile_n) if value_bytes == 1 else 0)
    for buffers in _buffers(settings, value_bytes, arch):
        pipeline = buffers * (tile_m + tile_n) * tile_k * value_bytes
        if pipeline <= shared_bytes and (shared_bytes <= pipeline + slack or _stages_output(settings, shared_bytes)):
            return True
    return False


def _buffers(settings: Settings, value_bytes: int, arch: str) -> Iterator[int]:
    """Asynchronous matrix instructions keep a buffer for each stage, and the older ones keep one fewer."""
    has_async = arch.startswith(("sm9", "sm10", "sm11")) or not arch
    is_tall = settings.tile_m >= LEAST_ASYNC_ROWS
    may_swap = value_bytes == 1 and settings.tile_n >= LEAST_ASYNC_ROWS  # FP8 kernels may put the weights first
    if has_async and (is_tall or may_swap):
        yield settings.stages
    if not (has_async and arch and is_tall):
        yield max(settings.stages - 1, 1)


def _stages_output(settings: Settings, shared_bytes: int) -> bool:
    """Whether some rows of the output would take this much. They reuse the pipeline's memory, and may need more."""
    widths = (settings.tile_n, settings.tile_n + OUTPUT_PADDING)
    heights = (rows for rows in SIDES if rows <= settings.tile_m)
    return any(0 <= shared_bytes - rows * width * OUTPUT_BYTES <= BARRIER_BYTES for rows in heights for width in widths)
