# LEGACY: libraries/aiter/tables_json.py replaces this

import re
from pathlib import Path as File
from typing import Any, NamedTuple

from auditor.errors import InputError
from auditor.model.bounds import UNBOUNDED, Bounds, cdiv
from auditor.model.group import Group
from auditor.policy.tables.entry import Entry, read_configs

PATTERN = re.compile(r"(gfx\w+)-(GEMM-\w+?)(?:-N=(\d{1,9})-K=(\d{1,9}))?\.json")
BOUNDS = (1, *(2**power for power in range(2, 14)))  # the only ones that aiter's loader looks for
BLOCKSCALE = "GEMM-A8W8_BLOCKSCALE"


class Key(NamedTuple):
    arch: str
    kind: str
    gluon: bool
    weight: tuple[int, int] | None


class AiterTables:
    def __init__(self, files: list[File], arch: str = "") -> None:
        self.problems: list[str] = []
        self.files: dict[Key, tuple[str, dict[str, dict[str, Any]]]] = {}
        for file in files:
            if found := PATTERN.fullmatch(file.name):
                weight = (int(found[3]), int(found[4])) if found[3] else None
                self.files[Key(found[1], found[2], file.parent.name == "gluon", weight)] = file.name, self._read(file)
        self.archs = sorted({key.arch for key in self.files})
        self.arch = arch or (self.archs[0] if len(self.archs) == 1 else "")

    def _read(self, file: File) -> dict[str, dict[str, Any]]:
        try:
            configs = read_configs(file, ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K"))
        except InputError as error:
            self.problems.append(str(error))
            return {}
        reached = _buckets(configs)
        if unreachable := [key for key in configs if key not in reached and key != "any"]:
            self.problems.append(f"{file}: aiter never chooses {', '.join(unreachable)}")
        if "any" in reached and "any" not in configs:
            self.problems.append(f"{file}: has no `any`, so aiter fails from M = {reached['any'].low}")
        return configs

    def _key(self, group: Group) -> Key | None:
        found = re.match(r"_gemm_(\w+?)(_gfx1250\w+?)?_kernel", group.launch.name)
        if not found:
            return None
        kind = "GEMM-" + found[1].replace("a16_w16", "a16w16").replace("preshuffle", "preshuffled").upper()
        arch = group.rank.gpu.arch if group.rank.gpu.arch in self.archs else self.arch
        keys = [Key(arch, kind, gluon, None) for gluon in ((True, False) if found[2] else (False,))]
        return next((key for key in keys if any(key[:3] == known[:3] for known in self.files)), None)

    def covers(self, group: Group) -> bool:
        return self._key(group) is not None

    def entries(self, group: Group, n: int, k: int, m: Bounds) -> list[Entry]:
        key = self._key(group)
        return self.for_weight(key, n, k) if key else []

    def for_weight(self, default: Key, n: int, k: int) -> list[Entry]:
        own = self.files.get(default._replace(weight=(n, k)))
        name, configs = own or self.files.get(default) or ("", {})
        missing = "" if own else f"{default.arch}-{default.kind}-N={n}-K={k}.json"
        entries = []
        for bucket, m in _buckets(configs).items():
            stops_at = (name, m.low - 1) if own and bucket == "any" and m.low > 1 else None
            entries.append(Entry(m, _as_launched(configs[bucket], k) if bucket in configs else [], missing, stops_at))
        return entries


def _buckets(configs: dict[str, Any]) -> dict[str, Bounds]:
    """The M that each key gets: M_LEQ upwards, then M_GEQ downwards, then `any`."""
    buckets, low, high = {}, 1, UNBOUNDED
    for bound in BOUNDS:
        if f"M_LEQ_{bound}" in configs:
            buckets[f"M_LEQ_{bound}"], low = Bounds(low, bound), bound + 1
    for bound in reversed(BOUNDS):
        if f"M_GEQ_{bound}" in configs and low <= high:
            buckets[f"M_GEQ_{bound}"], high = Bounds(max(bound, low), high), bound - 1
    return buckets | ({"any": Bounds(low, high)} if low <= high else {})


def _as_launched(config: dict[str, Any], k: int) -> list[dict[str, Any]]:
    """aiter adjusts split-K before it launches, and has changed how. The newest way comes first."""
    asked, tile_k = config.get("NUM_KSPLIT", 1), config["BLOCK_SIZE_K"]
    halved = asked
    while halved > 1 and tile_k > cdiv(k, halved):
        halved //= 2
    rounded = cdiv(k, cdiv(cdiv(k, halved), tile_k) * tile_k)
    fields = {
        "tile_m": config["BLOCK_SIZE_M"],
        "tile_n": config["BLOCK_SIZE_N"],
        "group_m": config.get("GROUP_SIZE_M"),
        "warps": config.get("num_warps"),
        "stages": config.get("num_stages"),
        "cache_modifier": str(config.get("cache_modifier") or "none"),
    }
    return [
        fields | {"split_k": splits, "tile_k": tile_k if tile_k <= cdiv(k, splits) else None}
        for splits in dict.fromkeys((rounded, halved, asked))
    ]
