"""The shapes of a checkpoint's weights, from its safetensors headers. No tensor is loaded."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from auditor.shapes.models.config import Config, read_json
from auditor.shapes.models.parts import NotUnderstood
from auditor.shapes.models.tensors import Shapes

MAX_INDEX_BYTES = 256 << 20
INDEX = "model.safetensors.index.json"
_WEIGHT = re.compile(r"(.+?)(?:\.(weight|qweight|weight_packed|blocks)|_(blocks))")
# What quantisers keep beside a weight. Anything else with no such ending is a weight with no module of its own.
_BESIDE = re.compile(r"scale|zero|bias|g_idx|\.weight[._]|absmax|quant_|\.(SCB|qweight_type|idx)$")


class Tensor(NamedTuple):
    dtype: str  # as safetensors spells it
    shape: tuple[int, ...]


def read_headers(folder: Path) -> dict[str, Tensor]:
    """Empty for a folder with no checkpoint."""
    if (folder / INDEX).is_file():
        listed = read_json(folder / INDEX, MAX_INDEX_BYTES).get("weight_map")
        files = sorted({folder / str(name) for name in listed.values()}) if isinstance(listed, dict) else []
    else:
        # Mistral's folders hold the weights twice, once as consolidated.safetensors.
        files = sorted(folder.glob("model*.safetensors")) or sorted(folder.glob("*.safetensors"))
        numbered = [found for file in files if (found := re.search(r"-of-(\d+)\.", file.name))]
        if numbered and len(numbered) != int(numbered[0][1]):
            raise NotUnderstood("some of its safetensors files are absent")
    return {name: tensor for file in files for name, tensor in _header(file).items()}


def _header(file: Path) -> dict[str, Tensor]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(file, framework="numpy") as opened:
            slices = {name: opened.get_slice(name) for name in opened.keys()}  # noqa: SIM118
            return {name: Tensor(each.get_dtype(), tuple(each.get_shape())) for name, each in slices.items()}
    except (SafetensorError, OSError):
        raise NotUnderstood(f"{file.name} is absent, or not a whole safetensors file") from None


def unpacked(tensors: Mapping[str, Tensor], config: Config) -> Shapes:
    shapes = {}
    for name, tensor in tensors.items():
        if len(tensor.shape) < 2:
            continue
        if found := _WEIGHT.fullmatch(name):
            shapes[found[1]] = _unpacked(found[1], found[2] or found[3], tensor, tensors, config)
        elif not _BESIDE.search(name):
            shapes[name] = tensor.shape
    return shapes


def _unpacked(module: str, kind: str, tensor: Tensor, tensors: Mapping[str, Tensor], config: Config) -> tuple[int, ...]:
    *outer, last = tensor.shape
    if kind == "blocks":  # MXFP4: 16 bytes for each block of 32 values
        return (*outer[:-1], outer[-1] * last * 2)
    if kind == "qweight":
        return _gptq_or_awq(module, tensor, tensors, config)
    if tensor.dtype in ("I32", "U32"):  # compressed-tensors and MLX
        return (*outer, last * 32 // _bits(config))
    if tensor.dtype == "U8":  # two 4-bit values a byte. bitsandbytes flattens its weights, and so will not fit.
        return (*outer, last * 2)
    return tensor.shape


def _gptq_or_awq(module: str, tensor: Tensor, tensors: Mapping[str, Tensor], config: Config) -> tuple[int, int]:
    """Both store K by N in 32-bit words. GPTQ packs along K and AWQ along N; scales and zeros tell N and the bits."""
    scales, zeros = tensors.get(f"{module}.scales"), tensors.get(f"{module}.qzeros")
    if not scales or len(tensor.shape) != 2 or len(scales.shape) != 2 or not all(scales.shape):
        raise NotUnderstood(f"{module[:80]} is packed in a way that is not known")
    (rows, columns), n = tensor.shape, scales.shape[1]
    if columns != n:
        return n, rows
    bits = 32 * zeros.shape[-1] // n if zeros and zeros.shape else 0
    return n, rows * 32 // (bits or _bits(config))


def _bits(config: Config) -> int:
    settings, groups = config.quantisation, config.quantisation.get("config_groups")
    weights = (
        [each.get("weights") for each in groups.values() if isinstance(each, dict)] if isinstance(groups, dict) else []
    )
    stated = [settings.get("bits"), *(each.get("num_bits") for each in weights if isinstance(each, dict))]
    widths = {bits for bits in stated if isinstance(bits, int) and 0 < bits <= 32}
    if len(widths) != 1:
        raise NotUnderstood("its weights are packed, and its quantization_config does not give one width for them")
    return widths.pop()
