"""The tables of the fused MoE kernel. They go by a rank's experts and their width, and their keys count tokens."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from auditor.libraries.triton_gemms.settings import SIDES
from auditor.libraries.triton_gemms.tables_nearest import (
    DEFAULT_WARPS,
    DEVICE_AND_TYPE,
    USUAL_BLOCK,
    Engine,
    NearestM,
    Table,
    Variant,
    device_name,
    nearest_entries,
)
from auditor.libraries.triton_gemms.tiles import FUSED_MOE, sorted_row_tiles
from auditor.libraries.tuning import Choice, Entry, ExpertLayer, expert_layer, expert_weights
from auditor.libraries.tuning_files import Config
from auditor.model.bounds import Bounds, cdiv
from auditor.model.group import Group, Rank
from auditor.model.step import Place


def _device(gpu_name: str, engine: Engine) -> str:
    """vLLM has one set of these tables for every H200."""
    device = device_name(gpu_name)
    return "NVIDIA_H200" if engine == Engine.VLLM and "H200" in device.split("_") else device


def _variant(group: Group) -> Variant | None:
    """None where the launch does not show how its weights are quantised."""
    gemm = group.gemm
    block = USUAL_BLOCK if gemm.w.scaling == "block" else None
    wide_x = gemm.x.type is not None and gemm.x.type.bits >= 16
    match gemm.dtype:
        case None:
            # The kernel's name shows no type. With no quantiser before it, it is taken to run on 16 bits.
            return Variant() if group.launch.name == FUSED_MOE and not group.quantiser_ns else None
        case "fp8" | "int8":
            return Variant(f"{gemm.dtype}_w8a16") if wide_x else Variant(f"{gemm.dtype}_w8a8", block)
        case "int4":
            return Variant("int4_w4a16")
        case "fp32":
            return Variant("float32")
    return Variant()


def _named_width(width: int, variant: Variant, engine: Engine) -> int:
    """SGLang takes N from the packed weight, in which a byte holds two 4-bit values."""
    return width // 2 if engine == Engine.SGLANG and variant.dtype == "int4_w4a16" else width


def expert_file(gpu_name: str, experts: int, width: int, variant: Variant, engine: Engine) -> str:
    sizes = f"E={experts},N={_named_width(width, variant, engine)}"
    return f"{sizes},device_name={_device(gpu_name, engine)}{variant.spelled(engine)}.json"


def expert_table_name(group: Group, n: int, k: int, others: Iterable[Group], engine: Engine) -> str | None:
    layer = expert_layer(group, n, k, expert_weights(others)) if group.launch.name.startswith(FUSED_MOE) else None
    variant = _variant(group)
    if not layer or variant is None:
        return None
    return expert_file(group.rank.gpu.name, layer.experts, layer.width, variant, engine)


class ExpertTables(NearestM):
    FILE_NAME = re.compile(
        rf"(?:^|/)E=(?P<first>\d{{1,9}}),N=(?P<second>\d{{1,9}}),{DEVICE_AND_TYPE}"
        r"(?P<per_channel>,per_channel_quant=True)?(?P<down>_down)?\.json$"
    )
    REQUIRED = ("BLOCK_SIZE_M",)

    def covers(self, group: Group) -> bool:
        return bool(self.files and group.rank.gpu.name) and group.launch.name.startswith(FUSED_MOE)

    def entries(self, group: Group, m: Bounds, n: int, k: int) -> list[Entry]:
        layer = expert_layer(group, n, k, self.expert_weights)
        return self._entries(group, m, n, layer) if layer else self.unsized_entries(group)

    def unsized_entries(self, group: Group) -> list[Entry]:
        sizes, top_k, is_output = self._recognised.get(group.rank), _top_k(group), _is_output(group)
        if not sizes or not top_k or is_output is None:
            return []
        experts, width = sizes
        layer = ExpertLayer(experts, top_k, hidden=0, width=width, is_output=is_output)
        return self._entries(group, group.shape.hull.m, group.shape.hull.n.value if is_output else 2 * width, layer)

    @cached_property
    def _recognised(self) -> dict[Rank, tuple[int, int]]:
        """With no model, the experts and width of the one table that explains all of a rank's grids.

        Across GPUs the grids count the experts of every rank, and a table's name those of one, so they cannot tell.
        """
        inputs = defaultdict(list)
        for group in self.audited.groups if self.audited.on_one_gpu else ():
            if self.covers(group) and _is_output(group) is False and group.shape.hull.m.value:
                inputs[group.rank].append(group)
        found = {}
        for rank, groups in inputs.items():
            named = (key[:2] for key in self.tables if key[2] == _device(rank.gpu.name, self.engine))
            fitting = [sizes for sizes in named if _explains(*sizes, groups)]
            if len(fitting) == 1:
                found[rank] = fitting[0]
        return found

    def _entries(self, group: Group, m: Bounds, n: int | None, layer: ExpertLayer) -> list[Entry]:
        wanted = _variant(group)
        if wanted is None:
            return []
        inputs = self._tables_for(group, layer, wanted, is_output=False)
        if not inputs:
            return [Entry(missing=expert_file(group.rank.gpu.name, layer.experts, layer.width, wanted, self.engine))]
        outputs = self._tables_for(group, layer, wanted, is_output=True) if layer.is_output else []

        def choices(piece: Bounds, tokens: int) -> list[Choice]:
            configs = [table.nearest(tokens) for table in inputs]
            # SGLang's table for the output weights cannot change the rows of a tile, since tokens are sorted once.
            rows = {config["BLOCK_SIZE_M"] for config in configs}
            configs += [table.nearest(tokens) | {"BLOCK_SIZE_M": each} for table in outputs for each in sorted(rows)]
            return [_choice(group, config, piece, n, layer.experts) for config in configs]

        return nearest_entries([*inputs, *outputs], m, layer.top_k, choices)

    def _tables_for(self, group: Group, layer: ExpertLayer, wanted: Variant, is_output: bool) -> list[Table]:
        key = (layer.experts, _named_width(layer.width, wanted, self.engine), _device(group.rank.gpu.name, self.engine))
        return [
            table
            for (variant, for_output), versions in self.tables.get(key, {}).items()
            if for_output == is_output and variant.dtype == wanted.dtype
            if not group.gemm.w.scaling or bool(variant.block) == bool(wanted.block)
            for table in versions.values()
        ]


def _top_k(group: Group) -> int | None:
    pairs, tokens = group.shape.hull.m.value, group.step.tokens if group.step else None
    return group.gemm.top_k or (pairs // tokens if pairs and tokens and pairs % tokens == 0 else None)


def _is_output(group: Group) -> bool | None:
    """The activation between the two launches bounds the N of the first and the K of the second."""
    if group.site and group.site.place in (Place.EXPERTS_IN, Place.EXPERTS_OUT):
        return group.site.place == Place.EXPERTS_OUT
    _, n, k = group.shape.hull
    return None if n.bounded == k.bounded else k.bounded


def _explains(experts: int, width: int, inputs: Sequence[Group]) -> bool:
    """Whether gated experts of these sizes give every launch's grid on some tile, and some grid shows their count."""
    shows_count = False
    for group in inputs:
        pairs, workgroups = group.shape.hull.m.low, group.launch.workgroups
        if not group.shape.hull.n.bounded or not any(box.n.admits(2 * width) for box in group.shape.boxes):
            return False
        columns = {cdiv(2 * width, side) for side in SIDES}
        rows = {workgroups // count for count in columns if workgroups % count == 0}
        if not any(rows & sorted_row_tiles(pairs, experts, side) for side in SIDES):
            return False
        shows_count = shows_count or pairs not in rows  # few pairs get a tile each, however many experts there are
    return shows_count


def _choice(group: Group, config: Config, pairs: Bounds, n: int | None, experts: int) -> Choice:
    tile_m, tile_n, workgroups = config["BLOCK_SIZE_M"], config.get("BLOCK_SIZE_N"), group.launch.workgroups
    settings = {"tile_m": tile_m, "tile_n": tile_n, "warps": config.get("num_warps", DEFAULT_WARPS)}
    if group.gemm.w.scaling != "block":  # there, the engines cut it down to the block
        settings["tile_k"] = config.get("BLOCK_SIZE_K")
    if not (tile_n and pairs.value and workgroups):
        return Choice(settings)
    # vLLM pads for the experts of all ranks, and SGLang for this rank's.
    rows = {each for count in (experts, experts * group.gemm.ep) for each in sorted_row_tiles(pairs.low, count, tile_m)}
    return Choice(settings, any(workgroups == each * cdiv(n, tile_n) if n else workgroups % each == 0 for each in rows))
