"""The Triton tables of vLLM and SGLang: a file for each weight and GPU, whose entry for the nearest M is taken."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from pathlib import Path as File
from typing import NamedTuple

from auditor.errors import InputError
from auditor.libraries.tuning import Choice, Entry, ExpertLayer, Reader, expert_layer, expert_weights, pieces
from auditor.libraries.tuning_files import Config, read_configs, two_tables
from auditor.model.bounds import Bounds, cdiv
from auditor.model.gemm import Gemm
from auditor.model.group import Group

USUAL_BLOCK = (128, 128)  # of block-scaled weights; a launch does not show it
DEFAULT_WARPS = 4  # Triton's
EXPERT_PARALLEL_SIZES = (1, 2, 4, 8, 16, 32, 64)
_VERSION_FOLDER = re.compile(r"triton_\d+_\d+_\d+")
_DEVICE_AND_TYPE = (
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


def _device(gpu_name: str) -> str:
    return re.sub(r"[\s/]+", "_", gpu_name)


def _expert_device(gpu_name: str, engine: Engine) -> str:
    """vLLM has one set of expert tables for every H200."""
    device = _device(gpu_name)
    return "NVIDIA_H200" if engine == Engine.VLLM and "H200" in device.split("_") else device


def _expert_variant(gemm: Gemm) -> Variant | None:
    """None where the launch does not show its types."""
    block = USUAL_BLOCK if gemm.w.scaling == "block" else None
    wide_x = gemm.x.type is not None and gemm.x.type.bits >= 16
    match gemm.dtype:
        case None:
            return None
        case "fp8" | "int8":
            return Variant(f"{gemm.dtype}_w8a16") if wide_x else Variant(f"{gemm.dtype}_w8a8", block)
        case "int4":
            return Variant("int4_w4a16")
        case "fp32":
            return Variant("float32")
    return Variant()


def _expert_name(group: Group, layer: ExpertLayer, variant: Variant, engine: Engine) -> str:
    # SGLang takes N from the packed weight, in which a byte holds two 4-bit values.
    width = layer.width // 2 if engine == Engine.SGLANG and variant.dtype == "int4_w4a16" else layer.width
    device = _expert_device(group.rank.gpu.name, engine)
    return f"E={layer.experts},N={width},device_name={device}{variant.spelled(engine)}.json"


def _blockwise_name(group: Group, n: int, k: int, engine: Engine) -> str:
    variant = Variant("fp8_w8a8", USUAL_BLOCK)
    return f"N={n},K={k},device_name={_device(group.rank.gpu.name)}{variant.spelled(engine)}.json"


def _is_blockwise(group: Group) -> bool:
    return group.path.family == "triton-blockwise-fp8"


def _is_experts(group: Group) -> bool:
    return group.launch.name.startswith("fused_moe_kernel")


def table_name(group: Group, others: Iterable[Group] = (), engine: Engine = Engine.VLLM) -> str | None:
    """The file in which the engine looks for this launch's settings; None if the launch shows too little to tell."""
    _, n, k = (bounds.value for bounds in group.shape.hull)
    if not (n and k and group.rank.gpu.name):
        return None
    if _is_blockwise(group):
        return _blockwise_name(group, n, k, engine)
    layer = expert_layer(group, n, k, expert_weights(others)) if _is_experts(group) else None
    variant = _expert_variant(group.gemm)
    return _expert_name(group, layer, variant, engine) if layer and variant is not None else None


class _NearestM(Reader):
    OWN_FOLDERS = _VERSION_FOLDER
    REQUIRED: tuple[str, ...]

    def __init__(self, files: Sequence[File], arch: str = "", groups: Sequence[Group] = ()) -> None:
        super().__init__(files, arch, groups)
        is_sglang = any(", " in file.name or _VERSION_FOLDER.fullmatch(file.parent.name) for file in files)
        self.engine = Engine.SGLANG if is_sglang else Engine.VLLM
        # By the two sizes and the GPU; then by variant and whether it is for the output weights; then by the
        # version of Triton, of which SGLang keeps several and a trace shows none.
        self._tables: dict[tuple[int, int, str], dict[tuple[Variant, bool], dict[str, Table]]] = defaultdict(dict)
        for file in files:
            self._add(file)

    def _add(self, file: File) -> None:
        found = self.FILE_NAME.search(file.name)
        assert found
        named = found.groupdict()
        block = (int(named["bn"]), int(named["bk"])) if named["bn"] else None
        variant = Variant(named["dtype"] or "", block, bool(named.get("per_channel")))
        variants = self._tables[int(named["first"]), int(named["second"]), named["device"]]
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


def _entries(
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


class BlockwiseTables(_NearestM):
    FILE_NAME = re.compile(
        rf"(?:^|/)N=(?P<first>\d{{1,9}}),K=(?P<second>\d{{1,9}}),(?=[^/]*=fp8_w8a8,block){_DEVICE_AND_TYPE}\.json$"
    )
    REQUIRED = ("BLOCK_SIZE_M", "BLOCK_SIZE_N")

    def covers(self, group: Group) -> bool:
        return bool(self.files and group.rank.gpu.name) and _is_blockwise(group)

    def entries(self, group: Group, m: Bounds, n: int, k: int) -> list[Entry]:
        variants = self._tables.get((n, k, _device(group.rank.gpu.name)), {})
        tables = [table for versions in variants.values() for table in versions.values()]
        # With no file, both engines take 64 rows and one block of the weight.
        defaults = [{"BLOCK_SIZE_M": 64, "BLOCK_SIZE_N": size} for size in (USUAL_BLOCK[0], 64, 32)]
        if not tables:
            missing = _blockwise_name(group, n, k, self.engine)
            return [Entry([_blockwise_choice(group, config, m, n) for config in defaults], missing)]
        usual_default = [] if any(variant.block == USUAL_BLOCK for variant, _ in variants) else defaults[:1]

        def choices(piece: Bounds, tokens: int) -> list[Choice]:
            configs = [*(table.nearest(tokens) for table in tables), *usual_default]
            return [_blockwise_choice(group, config, piece, n) for config in configs]

        return _entries(tables, m, 1, choices)


def _blockwise_choice(group: Group, config: Config, m: Bounds, n: int) -> Choice:
    """The name shows no tile, but the grid is the product of the two counts of tiles, and of SGLang's split of K."""
    tile_m, tile_n, launch = config["BLOCK_SIZE_M"], config["BLOCK_SIZE_N"], group.launch
    settings = {"tile_m": tile_m, "tile_n": tile_n, "warps": config.get("num_warps", DEFAULT_WARPS)}
    splits = config.get("SPLIT_K", 1) if launch.name.endswith("_hopper") else 1
    least, most = (cdiv(rows, tile_m) * cdiv(n, tile_n) * splits for rows in (m.low, m.high))
    if not launch.workgroups:
        return Choice(settings)
    return Choice(settings, False if not least <= launch.workgroups <= most else True if least == most else None)


class ExpertTables(_NearestM):
    FILE_NAME = re.compile(
        rf"(?:^|/)E=(?P<first>\d{{1,9}}),N=(?P<second>\d{{1,9}}),{_DEVICE_AND_TYPE}"
        r"(?P<per_channel>,per_channel_quant=True)?(?P<down>_down)?\.json$"
    )
    REQUIRED = ("BLOCK_SIZE_M",)

    def covers(self, group: Group) -> bool:
        return bool(self.files and group.rank.gpu.name) and _is_experts(group)

    def entries(self, group: Group, m: Bounds, n: int, k: int) -> list[Entry]:
        layer = expert_layer(group, n, k, self.expert_weights)
        if not layer:
            return []
        # A launch that shows no type had no quantiser before it, so its weights are taken to be of 16 bits.
        wanted = _expert_variant(group.gemm) or Variant()
        width = layer.width // 2 if self.engine == Engine.SGLANG and wanted.dtype == "int4_w4a16" else layer.width
        variants = self._tables.get((layer.experts, width, _expert_device(group.rank.gpu.name, self.engine)), {})
        inputs, outputs = (
            [
                table
                for (variant, for_output), versions in variants.items()
                if for_output == is_output and _may_be(variant, wanted, group.gemm)
                for table in versions.values()
            ]
            for is_output in (False, True)
        )
        if not inputs:
            return [Entry(missing=_expert_name(group, layer, wanted, self.engine))]
        outputs = outputs if layer.is_output else []

        def choices(piece: Bounds, tokens: int) -> list[Choice]:
            configs = [table.nearest(tokens) for table in inputs]
            # SGLang's table for the output weights cannot change the rows of a tile, since tokens are sorted once.
            rows = {config["BLOCK_SIZE_M"] for config in configs}
            configs += [table.nearest(tokens) | {"BLOCK_SIZE_M": each} for table in outputs for each in sorted(rows)]
            return [_expert_choice(group, config, piece, n, layer) for config in configs]

        return _entries([*inputs, *outputs], m, layer.top_k, choices)


def _may_be(variant: Variant, wanted: Variant, gemm: Gemm) -> bool:
    return variant.dtype == wanted.dtype and (not gemm.w.scaling or bool(variant.block) == bool(wanted.block))


def _expert_choice(group: Group, config: Config, pairs: Bounds, n: int, layer: ExpertLayer) -> Choice:
    tile_m, tile_n = config["BLOCK_SIZE_M"], config.get("BLOCK_SIZE_N")
    settings = {"tile_m": tile_m, "tile_n": tile_n, "warps": config.get("num_warps", DEFAULT_WARPS)}
    if group.gemm.w.scaling != "block":  # there, the engines cut it down to the block
        settings["tile_k"] = config.get("BLOCK_SIZE_K")
    if not (tile_n and pairs.value and group.launch.workgroups):
        return Choice(settings)
    row_tiles = _row_tiles(pairs.value, layer.experts, tile_m)
    return Choice(settings, any(count * cdiv(n, tile_n) == group.launch.workgroups for count in row_tiles))


def _row_tiles(pairs: int, experts: int, tile_m: int) -> set[int]:
    """The counts of row tiles that an engine may launch: enough to pad every expert, or one for each pair.

    The experts of other ranks are padded too. SGLang pads for one expert more, and rounds the rows up to 4.
    """
    counts = {pairs}
    for all_experts in (experts * ranks for ranks in EXPERT_PARALLEL_SIZES):
        sglang_rows = pairs + (all_experts + 1) * (tile_m - 1)
        for rows in (pairs + all_experts * (tile_m - 1), sglang_rows, cdiv(sglang_rows, 4) * 4):
            counts.add(cdiv(rows, tile_m))
    return counts


READERS = (BlockwiseTables, ExpertTables)
