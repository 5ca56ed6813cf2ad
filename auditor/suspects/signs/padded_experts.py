"""Expert tiles that are mostly padding: each expert's few rows are rounded up to a whole tile."""

from collections.abc import Iterator, Sequence

from auditor.libraries.advising import Remedy
from auditor.model.group import Group
from auditor.suspects.experts import rows_per_expert, tokens
from auditor.suspects.rates import Rates
from auditor.suspects.sign import Sign, saved_ns

SMALL_TILE = 16  # rows; few kernels offer less
LARGE_TILE = 128
# On the captures in traces/vllm, reading the weights hides the padding of a 64-row tile that is a tenth full,
# but not that of a 128-row tile that is a fifth full.
MAX_FILL, MAX_LARGE_FILL = 1 / 16, 1 / 4
USUAL_SPEEDUP = 1.3  # flashinfer#2504 and vllm#39331
UNEVEN_SPEEDUP = 2  # the least on the FP8 expert captures, whose tokens crowd on few experts
REMEDY = Remedy("Choose an expert backend that sizes its tile by the rows that an expert gets.")


def find(groups: Sequence[Group], rates: Rates) -> Iterator[Sign]:
    for group in groups:
        tile_m = group.path.tile_m
        if not group.gemm.grouped or not tile_m or tile_m <= SMALL_TILE:
            continue
        rows, most_rows = rows_per_expert(group).high, tile_m * (MAX_LARGE_FILL if tile_m >= LARGE_TILE else MAX_FILL)
        if rows > most_rows:
            continue
        # A launch that beats its reachable time read fewer experts than even routing would, so padding is more of it.
        uneven = rates.share(group) == 1
        saved = group.mean_ns * (1 - 1 / UNEVEN_SPEEDUP) if uneven else saved_ns(group, rates, USUAL_SPEEDUP)
        got = "one row" if rows < 1.5 else f"about {rows:.0f} rows"
        reason = (
            f"Each expert's rows are padded to a tile of {tile_m}. In the costliest launches, an expert gets {got}."
        )
        when = _when(group, round(most_rows))
        yield Sign("padded-expert-tiles", group, reason, REMEDY, saved, when, f"tile_m < {tile_m}")


def _when(group: Group, most_rows: int) -> str:
    """In the terms that this trace can decide."""
    if group.gemm.experts and group.shape.hull.m.value:
        return f"rows_per_expert <= {most_rows}"
    if step_tokens := tokens(group):
        return f"grouped and tokens <= {round(step_tokens * most_rows / rows_per_expert(group).high)}"
    return f"pairs <= {group.shape.hull.m.high}"
