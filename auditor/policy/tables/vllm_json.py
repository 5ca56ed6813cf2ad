"""The Triton blockwise tables of vLLM and SGLang: a file for each (N, K) and GPU, in which the nearest M wins."""

import re
from functools import partial
from pathlib import Path as File
from typing import Any

from auditor.errors import InputError
from auditor.model.bounds import UNBOUNDED, Bounds, cdiv
from auditor.model.group import Group
from auditor.policy.tables.entry import Entry, read_configs

PATTERN = re.compile(r"N=(\d{1,9}),K=(\d{1,9}),device_name=(.+?),dtype=fp8_w8a8,block_shape=\[128, ?128\]\.json")
FALLBACK = {"BLOCK_SIZE_M": 64, "BLOCK_SIZE_N": 128, "num_warps": 4}


class VllmTables:
    def __init__(self, files: list[File]) -> None:
        self.problems: list[str] = []
        self._files: dict[tuple[int, int, str], tuple[str, dict[int, dict[str, Any]]]] = {}
        for file in files:
            if found := PATTERN.fullmatch(file.name):
                self._files[int(found[1]), int(found[2]), found[3]] = file.name, self._read(file)

    def _read(self, file: File) -> dict[int, dict[str, Any]]:
        try:
            return {int(m): config for m, config in read_configs(file, ("BLOCK_SIZE_M", "BLOCK_SIZE_N")).items()}
        except (InputError, ValueError) as error:
            self.problems.append(
                str(error) if isinstance(error, InputError) else f"{file}: every key must be a value of M"
            )
            return {}

    def covers(self, group: Group) -> bool:
        return bool(self._files and group.rank.gpu.name) and group.path.family == "triton-blockwise-fp8"

    def entries(self, group: Group, n: int, k: int, m: Bounds) -> list[Entry]:
        device = group.rank.gpu.name.replace(" ", "_")
        if (n, k, device) not in self._files:
            missing = f"N={n},K={k},device_name={device},dtype=fp8_w8a8,block_shape=[128,128].json"
            return [_entry(Bounds(), FALLBACK, n, missing=missing)]
        name, configs = self._files[n, k, device]
        keys = sorted(configs)
        entries = []
        for below, key, above in zip([-UNBOUNDED, *keys], keys, [*keys[1:], None], strict=False):
            # A tie goes to whichever key comes first in the file, so both neighbours keep the midpoint.
            entries.append(
                _entry(Bounds(max(cdiv(below + key, 2), 1), (key + above) // 2 if above else key), configs[key], n)
            )
        return entries + [_entry(Bounds(key + 1), configs[key], n, stops_at=(name, key)) for key in keys[-1:]]


def _entry(m: Bounds, config: dict[str, Any], n: int, **details: Any) -> Entry:
    """The name shows no tile, but the grid is the product of the two tile counts."""
    tile_m, tile_n = config["BLOCK_SIZE_M"], config["BLOCK_SIZE_N"]
    fields = {"tile_m": tile_m, "tile_n": tile_n, "warps": config.get("num_warps", 4)}
    return Entry(m, [fields], workgroups=partial(_workgroups, tile_m, cdiv(n, tile_n)), **details)


def _workgroups(tile_m: int, column_tiles: int, m: int) -> int:
    return cdiv(m, tile_m) * column_tiles
