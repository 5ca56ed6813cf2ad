"""The tuning tables of vLLM's and SGLang's Triton kernels. Those for block-scaled FP8 are read here."""

import re
from collections.abc import Iterable

from auditor.libraries.triton_gemms.kernels import BLOCKWISE
from auditor.libraries.triton_gemms.tables_experts import ExpertTables, expert_table_name
from auditor.libraries.triton_gemms.tables_nearest import (
    DEFAULT_WARPS,
    DEVICE_AND_TYPE,
    USUAL_BLOCK,
    Engine,
    NearestM,
    Variant,
    device_name,
    nearest_entries,
)
from auditor.libraries.tuning import Choice, Entry
from auditor.libraries.tuning_files import Config
from auditor.model.bounds import Bounds, cdiv
from auditor.model.group import Group


def table_name(group: Group, others: Iterable[Group] = (), engine: Engine = Engine.VLLM) -> str | None:
    """The file in which the engine looks for this launch's settings; None if the launch shows too little to tell."""
    _, n, k = (bounds.value for bounds in group.shape.hull)
    if not (n and k and group.rank.gpu.name):
        return None
    if group.path.family == BLOCKWISE:
        return blockwise_file(group.rank.gpu.name, n, k, engine)
    return expert_table_name(group, n, k, others, engine)


def blockwise_file(gpu_name: str, n: int, k: int, engine: Engine) -> str:
    variant = Variant("fp8_w8a8", USUAL_BLOCK)
    return f"N={n},K={k},device_name={device_name(gpu_name)}{variant.spelled(engine)}.json"


class BlockwiseTables(NearestM):
    FILE_NAME = re.compile(
        rf"(?:^|/)N=(?P<first>\d{{1,9}}),K=(?P<second>\d{{1,9}}),(?=[^/]*=fp8_w8a8,block){DEVICE_AND_TYPE}\.json$"
    )
    REQUIRED = ("BLOCK_SIZE_M", "BLOCK_SIZE_N")

    def covers(self, group: Group) -> bool:
        return bool(self.files and group.rank.gpu.name) and group.path.family == BLOCKWISE

    def entries(self, group: Group, m: Bounds, n: int, k: int) -> list[Entry]:
        variants = self.tables.get((n, k, device_name(group.rank.gpu.name)), {})
        tables = [table for versions in variants.values() for table in versions.values()]
        # With no file, both engines take 64 rows and one block of the weight.
        defaults = [{"BLOCK_SIZE_M": 64, "BLOCK_SIZE_N": size} for size in (USUAL_BLOCK[0], 64, 32)]
        if not tables:
            missing = blockwise_file(group.rank.gpu.name, n, k, self.engine)
            return [Entry([_blockwise_choice(group, config, m, n) for config in defaults], missing)]
        usual_default = [] if any(variant.block == USUAL_BLOCK for variant, _ in variants) else defaults[:1]

        def choices(piece: Bounds, tokens: int) -> list[Choice]:
            configs = [*(table.nearest(tokens) for table in tables), *usual_default]
            return [_blockwise_choice(group, config, piece, n) for config in configs]

        return nearest_entries(tables, m, 1, choices)


def _blockwise_choice(group: Group, config: Config, m: Bounds, n: int) -> Choice:
    """The name shows no tile, but the grid is the product of the two counts of tiles, and of SGLang's split of K."""
    tile_m, tile_n, launch = config["BLOCK_SIZE_M"], config["BLOCK_SIZE_N"], group.launch
    settings = {"tile_m": tile_m, "tile_n": tile_n, "warps": config.get("num_warps", DEFAULT_WARPS)}
    splits = config.get("SPLIT_K", 1) if launch.name.endswith("_hopper") else 1
    least, most = (cdiv(rows, tile_m) * cdiv(n, tile_n) * splits for rows in (m.low, m.high))
    if not launch.workgroups:
        return Choice(settings)
    return Choice(settings, False if not least <= launch.workgroups <= most else True if least == most else None)


READERS = (BlockwiseTables, ExpertTables)
