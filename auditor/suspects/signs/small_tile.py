"""A tile that is far too small for its problem, so that operands are read many times over."""

from collections.abc import Iterator, Sequence

from auditor.libraries.advising import Remedy
from auditor.model.bounds import cdiv
from auditor.model.group import Group
from auditor.suspects.rates import Rates
from auditor.suspects.reach import reach, widens_weights
from auditor.suspects.sign import Sign, is_healthy, saved_ns

NARROW_TILE = 32  # rows; such tiles are meant for decode
MIN_ROW_TILES = 8  # the narrow tile won only up to about 80 rows in the SM120 report
SMALL_AREA = 64 * 64
LARGE_OUTPUT = 1 << 20  # elements; enough to give each SM a 128x64 tile
HUGE_OUTPUT = 3 * LARGE_OUTPUT
MIN_K = 512  # below it, writing the output takes most of the time on any tile
MAX_N = 1 << 18  # the widest weights are vocabularies, of up to 262,144
MIN_NS = 15_000  # a shorter launch is mostly fixed cost
REMEDY = Remedy("Tune this shape, or report it to the library: a tile of 128 rows or more should serve it.")


def tile_speedup(tile_m: float, tile_n: float) -> float:
    """Of a 128x128 tile over this one.

    Traffic for each FLOP goes as 1/tile_m + 1/tile_n, and time about as its 0.65th power. That gives 2.7 for
    16x128, which is 1.8 to 3 on the H100 captures, and 1.6 for 64x64, which is 1.7 in pytorch#181718.
    """
    return max((1 / tile_m + 1 / tile_n) / (2 / 128), 1) ** 0.65


def find(groups: Sequence[Group], rates: Rates) -> Iterator[Sign]:
    for group in groups:
        tile_m, tile_n = group.path.tile_m, group.path.tile_n
        if not tile_m or not tile_n or (tile_m > NARROW_TILE and tile_m * tile_n > SMALL_AREA):
            continue
        if group.gemm.grouped or group.path.math == "simt" or widens_weights(group.gemm):
            continue
        if group.mean_ns >= MIN_NS and not is_healthy(group, rates) and (sign := _sign(group, rates, tile_m, tile_n)):
            yield sign


def _sign(group: Group, rates: Rates, tile_m: int, tile_n: int) -> Sign | None:
    m, n, _ = group.shape.hull
    boxes = [box for box in group.shape.boxes if box.n.low <= MAX_N] or group.shape.boxes
    tiles = _output_tiles(group)
    least_m = max(min(box.m.low for box in boxes), (cdiv(tiles, cdiv(min(n.high, MAX_N), tile_n)) - 1) * tile_m)
    saved = saved_ns(group, rates, tile_speedup(tile_m, tile_n))

    large_m = MIN_ROW_TILES * tile_m
    if tile_m <= NARROW_TILE and least_m >= large_m and m.high * n.high >= LARGE_OUTPUT:
        name = "The swapAB tile" if group.path.swap_ab else "A tile"
        reason = f"{name} covers {tile_m} tokens at large M, so the weights are read many times over."
        when = f"m >= {large_m}"
        if tiles >= (many := MIN_ROW_TILES * cdiv(MAX_N, tile_n)):
            when += f" or workgroups >= {many}"
        if m.low < large_m:
            reason += f" Its {group.launch.workgroups:,} workgroups show that M is {least_m:,} or more."
        return Sign("small-tile-large-m", group, reason, REMEDY, saved, when, f"tile_m > {tile_m}", f"{tile_m}")

    outputs = min(box.m.low * box.n.low for box in boxes)
    if tile_m * tile_n <= SMALL_AREA and outputs >= HUGE_OUTPUT and _is_deep(group, outputs):
        reason = f"A {tile_m}x{tile_n} tile is small for outputs of millions of elements."
        expect = f"tile_m * tile_n > {tile_m * tile_n}"
        return Sign("small-tile-large-output", group, reason, REMEDY, saved, f"m * n >= {HUGE_OUTPUT}", expect, expect)
    return None


def _output_tiles(group: Group) -> int:
    """A lower bound, from the count of workgroups. It is 0 where those may also count batches or splits of K."""
    launch, path, batch = group.launch, group.path, group.gemm.batch
    flat = launch.has_axes and launch.grid[0] == launch.workgroups
    if path.stream_k or not (batch or flat):
        return 0
    return launch.workgroups // (batch or 1) // (path.split_k or 1)


def _is_deep(group: Group, outputs: int) -> bool:
    """Whether K reaches MIN_K. Where K is unknown, whether the launch takes twice as long as such a K needs."""
    k, best = group.shape.hull.k, reach(group.rank.gpu, group.gemm)
    if k.low >= MIN_K or k.high < MIN_K:
        return k.low >= MIN_K
    alone = group.gemm.batch == 1 or group.launch.grid[2] == 1
    return bool(best and alone and group.mean_ns > 2 * best.compute_ns(2 * outputs * MIN_K))
