"""aiter's Triton table for one (N, K). It replaces the default table whole, so it has to cover every M."""

import json
from collections import defaultdict
from collections.abc import Sequence

from auditor.libraries.aiter.engine import Blockscale
from auditor.libraries.engines import Settings, Tables, Tuned
from auditor.model.bounds import UNBOUNDED
from auditor.model.gpu import Gpu


def _table(entries: Sequence[Tuned]) -> dict[str, Settings]:
    table, below = {}, 0
    for bound in (*Blockscale.table_sizes[:-1], UNBOUNDED):
        if inside := [entry for entry in entries if entry.m_max > below and entry.m_min <= bound]:
            key = "any" if bound == UNBOUNDED else f"M_LEQ_{bound}"
            table[key] = max(inside, key=lambda entry: entry.time_ns).settings
        below = bound
    return table


def _write(entries: Sequence[Tuned], gpu: Gpu) -> dict[str, str]:
    by_name = defaultdict(list)
    for entry in entries:
        by_name[f"aiter/{gpu.arch}-GEMM-A8W8_BLOCKSCALE-N={entry.problem.n}-K={entry.problem.k}.json"].append(entry)
    return {name: json.dumps(_table(members), indent=2) + "\n" for name, members in by_name.items()}


TABLES = {
    "aiter": Tables(
        _write,
        "Copy DIR/aiter/*.json beside the default table, under aiter/ops/triton/configs/gemm",
        checked_in="aiter",
    )
}
