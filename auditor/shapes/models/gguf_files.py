"""A GGUF file's weights, as llama.cpp multiplies them: each matrix apart, in its own type."""

import re
import struct
from collections import defaultdict
from pathlib import Path
from typing import Any

from gguf import GGUFReader, GGUFValueType

from auditor.errors import InputError
from auditor.libraries import number_type
from auditor.model.step import Place
from auditor.model.weight import Hypothesis, Weight

MAX_PARTS = 1000
# In the order of a forward pass.
_PLACES = {
    "attn_(qkv|q|q_a|q_b)": Place.ATTENTION_IN,
    "attn_(k|kv_a_mqa|kv_b)": Place.ATTENTION_IN,
    "attn_v": Place.ATTENTION_IN,
    "attn_output": Place.ATTENTION_OUT,
    r"ssm_(in|ba|beta|alpha)|shortconv\.in_proj": Place.RECURRENT_IN,
    r"ssm_out|shortconv\.out_proj": Place.RECURRENT_OUT,
    "ffn_gate": Place.MLP_IN,
    "ffn_up": Place.MLP_IN,
    "ffn_down": Place.MLP_OUT,
    "ffn_gate_inp": Place.ROUTER,
    "ffn_(gate|up|gate_up)_exps": Place.EXPERTS_IN,
    "ffn_down_exps": Place.EXPERTS_OUT,
    "ffn_(gate|up)_shexp": Place.MLP_IN,
    "ffn_down_shexp": Place.MLP_OUT,
    ".*": Place.OTHER,
}
_NO_GEMM = re.compile(r"norm|conv1d|conv\.conv|ssm_[ad]$|embd|token_types")


class _Header(GGUFReader):
    """Steps over arrays. The reader makes objects for every token of the vocabulary, which takes many seconds."""

    def _get_field_parts(self, offset: int, raw_type: int) -> Any:
        if raw_type != GGUFValueType.ARRAY or self.byte_order != "I":
            return super()._get_field_parts(offset, raw_type)
        data = memoryview(self.data)
        item_type, count = struct.unpack_from("=IQ", data, offset)
        end = offset + struct.calcsize("=IQ")
        if item_type == GGUFValueType.STRING:
            for _ in range(count):
                end += 8 + struct.unpack_from("=Q", data, end)[0]  # its length, and then its bytes
        else:
            end += count * self.gguf_scalar_to_np[GGUFValueType(item_type)]().itemsize
        return end - offset, [], [], [GGUFValueType.ARRAY]

    def number(self, key: str) -> int | None:
        """None for a setting that differs from layer to layer."""
        found = self.get_field(key)
        value = found.contents() if found and found.data else None
        return value if isinstance(value, int) and value > 0 else None


def _open(path: Path) -> _Header:
    try:
        return _Header(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, IndexError, KeyError, OverflowError, MemoryError, struct.error) as error:
        raise InputError(f"{path}: not a whole GGUF file: {error}") from None


def _all_parts(path: Path) -> list[_Header]:
    given = _open(path)
    count = given.number("split.count") or 1
    if count == 1:
        return [given]
    found = re.fullmatch(r"(.*)-\d{5}-of-\d{5}\.gguf", path.name)
    if not found or count > MAX_PARTS:
        raise InputError(f"{path}: one of {count} parts of a model, which must be named NAME-00001-of-{count:05}.gguf")
    return [_open(path.with_name(f"{found[1]}-{part:05}-of-{count:05}.gguf")) for part in range(1, count + 1)]


def from_gguf(path: Path) -> Hypothesis:
    parts = _all_parts(path)
    named = parts[0].get_field("general.architecture")
    architecture = named.contents() if named and named.data else ""

    def setting(key: str) -> int | None:
        return parts[0].number(f"{architecture}.{key}")

    layers: dict[int, dict[str, Any]] = defaultdict(dict)
    outside = {}
    for tensor in (tensor for part in parts for tensor in part.tensors):
        if len(tensor.shape) > 1 and all(tensor.shape) and not tensor.name.endswith(".bias"):
            name = tensor.name.removesuffix(".weight")
            if found := re.fullmatch(r"blk\.(\d{1,9})\.(.+)", name):
                layers[int(found[1])][found[2]] = tensor
            else:
                outside[name] = tensor
    weights = [weight for index in sorted(layers) for weight in _layer(layers[index], setting("expert_used_count"))]
    head = outside.pop("output", None) or outside.get("token_embd")  # a model with tied weights stores them once
    weights += [_weight(tensor, None) for name, tensor in outside.items() if not _NO_GEMM.search(name)]
    if head:
        weights.append(_weight(head, Place.HEAD))
    if not weights:
        raise InputError(f"{path}: holds no matrices")
    heads, hidden = setting("attention.head_count"), setting("embedding_length")
    has_kv_heads = parts[0].get_field(f"{architecture}.attention.head_count_kv")
    return Hypothesis(
        path.name,
        tuple(dict.fromkeys(weights)),
        complete=True,
        layers=setting("block_count"),
        heads=heads,
        kv_heads=setting("attention.head_count_kv") if has_kv_heads else heads,
        head_size=setting("attention.key_length") or (hidden // heads if hidden and heads else None),
    )


def _layer(tensors: dict[str, Any], top_k: int | None) -> list[Weight]:
    weights, left = [], {name: tensor for name, tensor in tensors.items() if not _NO_GEMM.search(name)}
    if "ssm_out" in left and "attn_output" not in left:  # a gated delta net's inputs are named as attention's
        weights = [_weight(left.pop(name), Place.RECURRENT_IN) for name in ("attn_qkv", "attn_gate") if name in left]
    for pattern, place in _PLACES.items():
        weights += [_weight(left.pop(name), place, top_k) for name in sorted(left) if re.fullmatch(pattern, name)]
    return weights


def _weight(tensor: Any, place: Place | None, top_k: int | None = None) -> Weight:
    k, n, *stacked = map(int, tensor.shape)
    known = number_type(tensor.tensor_type.name)
    dtype = known.name if known else tensor.tensor_type.name.lower()
    if stacked and place in (Place.EXPERTS_IN, Place.EXPERTS_OUT):
        return Weight(n, k, place, dtype, experts=stacked[0], top_k=top_k)
    return Weight(n, k, place, dtype)
