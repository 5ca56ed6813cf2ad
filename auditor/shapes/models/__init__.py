"""A model's weight shapes, from a Hugging Face config.json, a GGUF file or the command line."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from auditor.errors import InputError, quoted_line, read_text
from auditor.libraries.ggml.kernels import TYPES
from auditor.model.step import Place
from auditor.model.weight import Hypothesis, Weight

MAX_CONFIG_BYTES = 16 << 20


def hypotheses(source: str | Path, tp: int | None = None, ep: int | None = None) -> tuple[Hypothesis, ...]:
    """The ways in which a model may have run: with the given sizes, or else with each that divides it, 1 first."""
    return (Hypothesis(Path(source).name, read_model(Path(source), tp or 1), tp or 1),)


def read_model(path: Path, tp: int = 1) -> tuple[Weight, ...]:
    """The weights as one tensor-parallel rank holds them."""
    path = path / "config.json" if path.is_dir() else path
    try:
        with path.open("rb") as file:
            if file.read(4) == b"GGUF":
                return _gguf(path)
        config = json.loads(read_text(path, MAX_CONFIG_BYTES))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}:{error.lineno}: not valid JSON: {error.msg}{quoted_line(error.doc, error.lineno)}"
        ) from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: nested too deeply, or holds too long a number, to be a config") from None
    if isinstance(config, dict) and isinstance(config.get("text_config"), dict):
        config = config["text_config"]
    if not isinstance(config, dict):
        raise InputError(f"{path}: a model config is a JSON object")
    return tuple(dict.fromkeys(_layers(_Config(path, config, tp))))


def _gguf(path: Path) -> tuple[Weight, ...]:
    from gguf import GGUFReader

    try:
        reader = GGUFReader(path)
    except (ValueError, IndexError, KeyError, OverflowError, MemoryError) as error:
        raise InputError(f"{path}: not a whole GGUF file: {error}") from None
    if (parts := reader.get_field("split.count")) and parts.contents() > 1:
        raise InputError(f"{path}: one part of a split model lists only some weights; merge it with llama-gguf-split")
    matrices = (tensor for tensor in reader.tensors if len(tensor.shape) > 1)
    return tuple({Weight(int(t.shape[1]), int(t.shape[0]), dtype=TYPES.get(t.tensor_type, "other")) for t in matrices})


class _Config:
    def __init__(self, path: Path, values: dict[str, Any], tp: int) -> None:
        self.path, self.values, self.tp = path, values, tp

    def has(self, key: str) -> bool:
        return bool(self.values.get(key))

    def size(self, key: str, default: int | None = None) -> int:
        value = default if self.values.get(key) is None else self.values[key]
        if value is None:
            raise InputError(f"{self.path}: no {key}; expected a Llama, Qwen or DeepSeek config")
        if type(value) not in (int, float) or not 1 <= value < 1 << 31 or value % 1:
            raise InputError(f"{self.path}: {key} must be a positive whole number, not {json.dumps(value)[:40]}")
        return int(value)

    def shard(self, key: str, default: int | None = None) -> int:
        if (value := self.size(key, default)) % self.tp:
            raise InputError(f"{self.path}: {key} ({value}) does not divide among --tp {self.tp} ranks")
        return value // self.tp


def _layers(config: _Config) -> Iterator[Weight]:
    hidden = config.size("hidden_size")
    yield from _latent_attention(config, hidden) if config.has("kv_lora_rank") else _attention(config, hidden)
    if config.has("linear_num_value_heads"):
        keys = config.shard("linear_num_key_heads") * config.size("linear_key_head_dim")
        values = config.shard("linear_num_value_heads") * config.size("linear_value_head_dim")
        yield Weight(2 * keys + 2 * values, hidden, Place.RECURRENT_IN)
        yield Weight(2 * config.shard("linear_num_value_heads"), hidden, Place.RECURRENT_IN)
        yield Weight(hidden, values, Place.RECURRENT_OUT)
    widths = [config.shard(key) for key in ("intermediate_size", "shared_expert_intermediate_size") if config.has(key)]
    if config.has("n_shared_experts"):
        widths.append(config.shard("moe_intermediate_size") * config.size("n_shared_experts"))
    for width in widths:
        yield Weight(2 * width, hidden, Place.MLP_IN)
        yield Weight(hidden, width, Place.MLP_OUT)


def _attention(config: _Config, hidden: int) -> Iterator[Weight]:
    all_heads, heads = config.size("num_attention_heads"), config.shard("num_attention_heads")
    head_size = config.size("head_dim", hidden // all_heads)
    kv_heads = max(1, config.size("num_key_value_heads", all_heads) // config.tp)
    gated = bool(config.values.get("attn_output_gate", config.has("linear_num_value_heads")))
    yield Weight((heads * (1 + gated) + 2 * kv_heads) * head_size, hidden, Place.ATTENTION_IN)
    yield Weight(hidden, heads * head_size, Place.ATTENTION_OUT)


def _latent_attention(config: _Config, hidden: int) -> Iterator[Weight]:
    heads, kv_rank = config.shard("num_attention_heads"), config.size("kv_lora_rank")
    plain, rotary, value = (config.size(f"{part}_head_dim") for part in ("qk_nope", "qk_rope", "v"))
    q_rank = config.size("q_lora_rank") if config.has("q_lora_rank") else 0
    yield Weight(q_rank + kv_rank + rotary, hidden, Place.ATTENTION_IN)
    yield Weight(heads * (plain + rotary), q_rank or hidden, Place.ATTENTION_IN)
    yield Weight(heads * (plain + value), kv_rank, Place.ATTENTION_IN)
    yield Weight(hidden, heads * value, Place.ATTENTION_OUT)
