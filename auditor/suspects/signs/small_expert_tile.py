"""Expert tiles that are far too small for the rows that each expert gets."""

from collections.abc import Iterator, Sequence

from auditor.libraries.advising import Remedy
from auditor.model.group import Group
from auditor.suspects.experts import rows_per_expert
from auditor.suspects.rates import Rates
from auditor.suspects.reach import widens_weights
from auditor.suspects.sign import Sign, is_healthy, saved_ns
from auditor.suspects.signs.small_tile import SMALL_AREA, tile_speedup

MIN_ROWS = 128  # an expert's; vLLM's tuned tables take 128-row tiles from half as many
MIN_ROW_TILES = 4
MAX_TILE_M = 64
REMEDY = Remedy("Tune the expert kernel for this model and GPU, or choose another backend for it.")


def find(groups: Sequence[Group], rates: Rates) -> Iterator[Sign]:
    for group in groups:
        if not group.gemm.grouped or widens_weights(group.gemm) or is_healthy(group, rates):
            continue
        if group.whole_mlp and group not in rates.reachable:
            continue  # it keeps the activation on chip, which pays for a narrow tile
        rows = rows_per_expert(group).low
        if rows >= MIN_ROWS and (sign := _sign(group, rates, rows)):
            yield sign


def _sign(group: Group, rates: Rates, rows: float) -> Sign | None:
    tile_m, tile_n = group.path.tile_m, group.path.tile_n
    m, n, _ = group.shape.hull
    if tile_m and tile_n:
        if tile_m > MAX_TILE_M or rows < MIN_ROW_TILES * tile_m or tile_m * tile_n > 2 * SMALL_AREA:
            return None
        tile, speedup, expect = f"{tile_m}x{tile_n}", tile_speedup(tile_m, tile_n), f"tile_m > {tile_m}"
    elif m.bounded and n.bounded and m.high * n.high < SMALL_AREA * group.launch.workgroups:
        tile, speedup = f"about 64x64 or less, as {group.launch.workgroups:,} workgroups show", tile_speedup(64, 64)
        expect = f"m * n >= {SMALL_AREA} * workgroups"
    else:
        return None
    reason = f"An expert gets {rows:,.0f} rows or so, on tiles of {tile}. Its weights are read many times over."
    least_m = round(m.low * max(MIN_ROWS, MIN_ROW_TILES * (tile_m or 0)) / rows)
    saved = saved_ns(group, rates, speedup)
    return Sign("small-expert-tiles", group, reason, REMEDY, saved, f"pairs >= {least_m}", expect if m.value else "")
