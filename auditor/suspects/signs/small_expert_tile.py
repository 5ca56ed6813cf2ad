"""Expert tiles that are far too small for the rows that each expert gets."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from auditor.libraries.advising import Remedy
from auditor.model.group import Group, Rank
from auditor.model.step import Place
from auditor.suspects.experts import rows_per_expert
from auditor.suspects.rates import Rates
from auditor.suspects.reach import widens_weights
from auditor.suspects.sign import Sign, is_healthy, saved_ns
from auditor.suspects.signs.small_tile import SMALL_AREA, tile_speedup

MIN_ROWS = 128  # an expert's; vLLM's tuned tables take 128-row tiles from half as many
MIN_ROW_TILES = 4
MAX_TILE_M = 64
GATED_RATIO = 1.4  # a gated expert's first product has twice the work of its last; an ungated one's has the same
_READ_HIDDEN = (Place.ATTENTION_IN, Place.MLP_IN, Place.ROUTER)  # as names, these leave out MLA's numbered sites
REMEDY = Remedy("Tune the expert kernel for this model and GPU, or choose another backend for it.")


def find(groups: Sequence[Group], rates: Rates) -> Iterator[Sign]:
    experts = [group for group in groups if group.gemm.grouped and not widens_weights(group.gemm)]
    if not experts:
        return
    hidden, layers = _hidden_sizes(groups), defaultdict(list)
    for group in experts:
        layers[_layer(group)].append(group)
    # An engine gives both products of an expert layer one tile, so a count that shows it for one shows it for both.
    counted = {layer for layer, own in layers.items() if _has_many_workgroups(own, hidden.get(own[0].rank))}
    for group in experts:
        # A kernel for the whole MLP keeps the activation on chip, which may pay for its narrow tile.
        if is_healthy(group, rates) or (group.whole_mlp and group not in rates.reachable):
            continue
        rows, tile_m, tile_n = rows_per_expert(group).low, group.path.tile_m, group.path.tile_n
        if rows < MIN_ROWS:
            continue
        if tile_m and tile_n:
            if tile_m > MAX_TILE_M or rows < MIN_ROW_TILES * tile_m or tile_m * tile_n > 2 * SMALL_AREA:
                continue
            tile, speedup = f"{tile_m}x{tile_n}", tile_speedup(tile_m, tile_n)
            expect = f"tile_m > {tile_m}" if group.gemm.experts and group.shape.hull.m.value else ""
        elif _layer(group) in counted:
            tile, speedup, expect = "about 64x64 or less, by the count of workgroups", tile_speedup(64, 64), ""
        else:
            continue
        got = f"about {rows:,.0f} rows" if group.gemm.experts else f"some {rows:,.0f} rows or more"
        reason = f"An expert gets {got}, on tiles of {tile}, so its weights are read many times over."
        when = f"rows_per_expert >= {max(MIN_ROWS, MIN_ROW_TILES * (tile_m or 0))}"
        yield Sign("small-expert-tiles", group, reason, REMEDY, saved_ns(group, rates, speedup), when, expect)


def _layer(group: Group) -> tuple:
    return group.rank, group.path, group.shape.hull.m


def _hidden_sizes(groups: Sequence[Group]) -> dict[Rank, int]:
    """The most that each rank's hidden size can be, from the dense GEMMs that read the hidden state."""
    sizes: dict[Rank, int] = {}
    for group in groups:
        k = group.shape.hull.k
        reads_hidden = group.site.name in _READ_HIDDEN if group.site else bool(k.value)
        if reads_hidden and k.bounded and not group.gemm.grouped:
            sizes[group.rank] = max(sizes.get(group.rank, 0), k.high)
    return sizes


def _has_many_workgroups(layer: list[Group], hidden: int | None) -> bool:
    """Whether a launch has more of them than its output has 64x64 tiles. An expert's last product is `hidden` wide."""
    last = _last_products(layer)
    for group in layer:
        m, n, _ = group.shape.hull
        width = min(n.high, hidden) if hidden and group in last else n.high
        if m.high * width * (group.path.split_k or 1) < SMALL_AREA * group.launch.workgroups:
            return True
    return False


def _last_products(layer: list[Group]) -> set[Group]:
    if len(layer) == 2 and not any(group.site for group in layer):
        quick, slow = sorted(layer, key=lambda group: group.mean_ns)
        return {quick} if slow.mean_ns > GATED_RATIO * quick.mean_ns else set()
    return {group for group in layer if group.site and group.site.place == Place.EXPERTS_OUT}
