"""What the tables of vLLM and SGLang share: a file for each weight and GPU, whose entry for the nearest M is taken."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from enum import StrEnum
from pathlib import Path as File
from typing import ClassVar, NamedTuple

from auditor.errors import InputError
from auditor.libraries.tuning import Audited, Choice, Entry, Reader, pieces
from auditor.libraries.tuning_files import Config, read_configs, two_tables
from auditor.model.bounds import Bounds

USUAL_BLOCK = (128, 128)  # of block-scaled weights; a launch does not show it
DEFAULT_WARPS = 4  # Triton's
_VERSION_FOLDER = re.compile(r"triton_\d+_\d+_\d+")
DEVICE_AND_TYPE = (
    r"device_name=(?P<device>[^,/]+?)(?:,dtype=(?P<dtype>\w+?))?(?:,block_shape=\[(?P<bn>\d{1,4}), ?(?P<bk>\d{1,4})\])?"
)


class Engine(StrEnum):
    VLLM = "vllm"
    SGLANG = "sglang"


class Variant(NamedTuple):
    """The part of a file's name that says how the weights are quantised."""

    dtype: str = ""  # empty for 16 bits
    block: tuple[int, int] | None = None
    per_channel: bool = False

    def spelled(self, engine: Engine) -> str:
        parts = [f",dtype={self.dtype}"] if self.dtype else []
        if self.block:
            separator = ", " if engine == Engine.SGLANG else ","
            parts.append(f",block_shape=[{self.block[0]}{separator}{self.block[1]}]")
        if self.per_channel:
            parts.append(",per_channel_quant=True")
        return "".join(parts)


class Table(NamedTuple):
    file: File
    configs: dict[int, Config]  # empty if the file is malformed, or another differs from it

    def nearest(self, m: int) -> Config:
        return self.configs[min(self.configs, key=lambda key: abs(key - m))]

    def starts(self) -> list[int]:
        """The M at which the entry may change. A tie goes to whichever key comes first in the file."""
        keys = sorted(self.configs)
        middles = [(below + above) // 2 for below, above in itertools.pairwise(keys)]
        return [*middles, *(middle + 1 for middle in middles), keys[-1] + 1]


def device_name(gpu_name: str) -> str:
    return re.sub(r"[\s/]+", "_", gpu_name)


class NearestM(Reader):
    """FILE_NAME has the groups of DEVICE_AND_TYPE, and `first` and `second` for the two sizes."""

    OWN_FOLDERS = _VERSION_FOLDER
    REQUIRED: ClassVar[tuple[str, ...]]

    def __init__(self, files: Sequence[File], audited: Audited) -> None:
        super().__init__(files, audited)
        is_sglang = any(", " in file.name or _VERSION_FOLDER.fullmatch(file.parent.name) for file in files)
        self.engine = Engine.SGLANG if is_sglang else Engine.VLLM
        # By the two sizes and the GPU; then by variant and whether it is for the output weights; then by the
        # version of Triton, of which SGLang keeps several and a trace shows none.
        self.tables: dict[tuple[int, int, str], dict[tuple[Variant, bool], dict[str, Table]]] = defaultdict(dict)
        for file in files:
            self._add(file)

    def _add(self, file: File) -> None:
        found = self.FILE_NAME.search(file.name)
        assert found
        named = found.groupdict()
        block = (int(named["bn"]), int(named["bk"])) if named["bn"] else None
        variant = Variant(named["dtype"] or "", block, bool(named.get("per_channel")))
        variants = self.tables[int(named["first"]), int(named["second"]), named["device"]]
        versions = variants.setdefault((variant, bool(named.get("down"))), {})
        version = file.parent.name if _VERSION_FOLDER.fullmatch(file.parent.name) else ""
        table = Table(file, self._read(file))
        if (first := versions.setdefault(version, table)).configs != table.configs:
            if first.configs and table.configs:
                self.faults.errors.append(two_tables(first.file, file))
            versions[version] = Table(file, {})

    def _read(self, file: File) -> dict[int, Config]:
        try:
            configs = read_configs(file, self.REQUIRED)
            if all(re.fullmatch(r"[0-9]{1,9}", key) for key in configs):
                return {int(m): config for m, config in configs.items()}
            self.faults.errors.append(f"{file}: every key must be a value of M")
        except InputError as error:
            self.faults.errors.append(str(error))
        return {}


def nearest_entries(
    tables: Sequence[Table], m: Bounds, rows_per_token: int, choices: Callable[[Bounds, int], list[Choice]]
) -> list[Entry]:
    """`choices` takes a range of M over which no table's entry changes, and a number of tokens within it."""
    if not all(table.configs for table in tables):
        return []
    last = max(tables, key=lambda table: max(table.configs))
    entries = []
    for piece in pieces(m, (start * rows_per_token for table in tables for start in table.starts())):
        tokens = piece.low // rows_per_token
        stop = f"{last.file.name} stops at M = {max(last.configs)}" if tokens > max(last.configs) else ""
        entries.append(Entry(choices(piece, tokens), past_last_bucket=stop))
    return entries
