"""aiter's Triton tables: a default file for each kind of GEMM, replaced whole by a file for one (N, K)."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path as File
from typing import Any, NamedTuple

from auditor.errors import InputError
from auditor.libraries.tuning import Audited, Choice, Entry, Reader
from auditor.libraries.tuning_files import Config, read_configs, two_tables
from auditor.model.bounds import UNBOUNDED, Bounds, cdiv
from auditor.model.group import Group

BLOCKSCALE = "GEMM-A8W8_BLOCKSCALE"
# The only bounds that aiter's loader looks for: STANDARD_M_BOUNDS, and those that one kind passes in their place.
BOUNDS = (1, *(2**power for power in range(2, 14)))
OWN_BOUNDS = {"GEMM-AFP4WFP4_PRESHUFFLED": (4, 8, 16, 31, *(2**power for power in range(5, 14)))}
_WEIGHT = r"(?:-N=(?P<n>\d{1,9})-K=(?P<k>\d{1,9}))?\.json$"
_FLAT = re.compile(rf"(?:(?P<gluon>gluon)/|^|/)(?P<arch>gfx\w+)-(?P<kind>GEMM-\w+?){_WEIGHT}")
_NESTED = re.compile(
    rf"/(?P<arch>gfx\w+)/(?:triton|(?P<gluon>gluon))/gemm/gemm_(?P<kind>\w+)/(?:DEFAULT|GEMM-\w+?){_WEIGHT}"
)
Weight = tuple[int, int] | None  # None for the default


class Folder(NamedTuple):
    """The tables that aiter takes together. It uses the first folder that has a default."""

    arch: str
    kind: str
    nested: bool  # {arch}/{backend}/gemm/{kind}/, where older releases have gemm/{arch}-{kind}
    gluon: bool

    def file_name(self, n: int, k: int) -> str:
        name = f"{self.kind}-N={n}-K={k}.json"
        return name if self.nested else f"{self.arch}-{name}"


class Table(NamedTuple):
    file: File
    configs: dict[str, Config]  # empty if the file is malformed, or another differs from it


class TritonTables(Reader):
    FILE_NAME = re.compile(r"(?:^|/)(?:gfx\w+-GEMM-\w+?|GEMM-\w+?|DEFAULT)(?:-N=\d{1,9}-K=\d{1,9})?\.json$")
    OWN_FOLDERS = re.compile(r"gluon|gfx\w+/(triton|gluon)/gemm/\w+")

    def __init__(self, files: Sequence[File], audited: Audited) -> None:
        super().__init__([], audited)
        self._folders: dict[Folder, dict[Weight, Table]] = defaultdict(dict)
        self.files = [file for file in files if self._add(file)]
        self.archs = sorted({folder.arch for folder in self._folders})
        self.arch = audited.arch or (self.archs[0] if len(self.archs) == 1 else "")

    def _add(self, file: File) -> bool:
        path = file.absolute().as_posix()
        found = (nested := _NESTED.search(path)) or _FLAT.search(path)
        if not found:
            return False
        kind = f"GEMM-{found['kind'].upper()}" if nested else found["kind"]
        tables = self._folders[Folder(found["arch"], kind, bool(nested), bool(found["gluon"]))]
        weight = (int(found["n"]), int(found["k"])) if found["n"] else None
        table = Table(file, self._read(file, kind))
        if (first := tables.setdefault(weight, table)).configs != table.configs:
            if first.configs and table.configs:
                self.faults.errors.append(two_tables(first.file, file))
            tables[weight] = Table(file, {})
        return True

    def _read(self, file: File, kind: str) -> dict[str, Config]:
        try:
            configs = read_configs(file, ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K"))
        except InputError as error:
            self.faults.errors.append(str(error))
            return {}
        reached = _buckets(configs, kind)
        if unreachable := [key for key in configs if key not in reached and key != "any"]:
            self.faults.remarks.append(f"{file}: aiter never chooses {', '.join(unreachable)}")
        if "any" in reached and "any" not in configs:
            self.faults.remarks.append(f"{file}: has no `any`, so aiter fails from M = {reached['any'].low}")
        return configs

    @property
    def hint(self) -> str:
        return f"They are for {' and '.join(self.archs)}; choose with --arch." if self.archs else ""

    def _folder(self, arch: str, kind: str, gluon: bool) -> Folder | None:
        order = [(True, True), (False, True), (False, False)] if gluon else [(True, False), (False, False)]
        given = [folder for layout in order if (folder := Folder(arch, kind, *layout)) in self._folders]
        return next((folder for folder in given if None in self._folders[folder]), given[0] if given else None)

    def _folder_of(self, group: Group) -> Folder | None:
        found = re.match(r"_gemm_(\w+?)(_gfx1250\w*?)?_kernel", group.launch.name)
        if not found:
            return None
        kind = "GEMM-" + found[1].replace("a16_w16", "a16w16").replace("preshuffle", "preshuffled").upper()
        arch = group.rank.gpu.arch if group.rank.gpu.arch in self.archs else self.arch
        return self._folder(arch, kind, gluon=bool(found[2]))

    def covers(self, group: Group) -> bool:
        return self._folder_of(group) is not None

    def entries(self, group: Group, m: Bounds, n: int, k: int) -> list[Entry]:
        folder = self._folder_of(group)
        assert folder
        own = self._folders[folder].get((n, k))
        table, missing = own or self._folders[folder].get(None), "" if own else folder.file_name(n, k)
        if not table:
            return [Entry(missing=missing)]
        entries = []
        for key, sizes in _buckets(table.configs, folder.kind).items():
            if table.configs and sizes.meet(m):
                choices = as_launched(table.configs[key], folder.kind, k) if key in table.configs else []
                is_past = own and key == "any" and sizes.low > 1
                stop = f"{table.file.name} stops at M = {sizes.low - 1}" if is_past else ""
                entries.append(Entry([Choice(settings) for settings in choices], missing, stop))
        return entries

    def weights(self, kind: str) -> list[tuple[int, int]]:
        """The (N, K) that have a file of their own, for the Triton kernel on `arch`."""
        folder = self._folder(self.arch, kind, gluon=False)
        return sorted(weight for weight in self._folders[folder] if weight) if folder else []

    def config(self, kind: str, m: int, n: int, k: int) -> Config | None:
        """What aiter's loader gives the Triton kernel on `arch`, as the file has it."""
        folder = self._folder(self.arch, kind, gluon=False)
        tables = self._folders[folder] if folder else {}
        table = tables.get((n, k)) or tables.get(None)
        if not table:
            return None
        return table.configs.get(next(key for key, sizes in _buckets(table.configs, kind).items() if sizes.admits(m)))


def _buckets(configs: dict[str, Config], kind: str) -> dict[str, Bounds]:
    """The M that each key gets: M_LEQ upwards, then M_GEQ downwards, then `any`."""
    bounds = OWN_BOUNDS.get(kind, BOUNDS)
    buckets, low, high = {}, 1, UNBOUNDED
    for bound in bounds:
        if f"M_LEQ_{bound}" in configs:
            buckets[f"M_LEQ_{bound}"], low = Bounds(low, bound), bound + 1
    for bound in reversed(bounds):
        if f"M_GEQ_{bound}" in configs and low <= high:
            buckets[f"M_GEQ_{bound}"], high = Bounds(max(bound, low), high), bound - 1
    return buckets | ({"any": Bounds(low, high)} if low <= high else {})


def as_launched(config: Config, kind: str, k: int) -> list[dict[str, Any]]:
    """A config as the settings of a path, in each way that a release launches it. The newest way comes first.

    Settings that aiter changes before the launch are left out, where how it does so is not followed here.
    """
    tile_m, tile_n, tile_k = (config.get(f"BLOCK_SIZE_{axis}") or config[f"BLOCK_{axis}"] for axis in "MNK")
    settings = {
        "tile_m": tile_m,
        "tile_n": max(tile_n, 32) if kind.endswith("FP4_PRESHUFFLED") else tile_n,
        "group_m": config.get("GROUP_SIZE_M"),
        "warps": config.get("num_warps"),
        "cache_modifier": str(config.get("cache_modifier") or "none"),
    }
    if kind not in (BLOCKSCALE, f"{BLOCKSCALE}_PRESHUFFLED", "GEMM-A16W16"):
        return [settings]
    # Under Triton 3.6, the preshuffled kernel is held to two stages.
    settings["stages"] = None if kind.endswith("PRESHUFFLED") else config.get("num_stages")
    asked = halved = config.get("NUM_KSPLIT", 1)
    while halved > 1 and tile_k > cdiv(k, halved):
        halved //= 2
    rounded = cdiv(k, cdiv(cdiv(k, halved), tile_k) * tile_k)
    return [
        settings | {"split_k": splits, "tile_k": tile_k if tile_k <= cdiv(k, splits) else None}
        for splits in dict.fromkeys((rounded, halved, asked))
    ]
