"""Works out a model's matrices from its config alone, for the architectures whose layout is known."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from auditor.shapes.models.config import Config, NotStated
from auditor.shapes.models.parts import Layer, Matrix, Model, Part

EXPERT_COUNT = ("num_local_experts", "num_experts", "n_routed_experts")
Block = Callable[[Config, int], Layer]  # half of the layer with a given index


def attention(config: Config, index: int, gated: bool = False) -> Layer:
    hidden, heads = config.size("hidden_size"), config.size("num_attention_heads")
    head_size = config.optional_size("head_dim") or hidden // heads
    kv_width = (config.optional_size("num_key_value_heads") or heads) * head_size
    return {
        Part.QUERY: Matrix((2 if gated else 1) * heads * head_size, hidden),
        Part.KEY: Matrix(kv_width, hidden),
        Part.VALUE: Matrix(kv_width, hidden),
        Part.ATTENTION_OUT: Matrix(hidden, heads * head_size),
    }


def latent_attention(config: Config, index: int) -> Layer:
    hidden, heads, kv_rank = config.size("hidden_size"), config.size("num_attention_heads"), config.size("kv_lora_rank")
    plain, rotary, value = config.size("qk_nope_head_dim"), config.count("qk_rope_head_dim"), config.size("v_head_dim")
    layer = {
        Part.KV_DOWN: Matrix(kv_rank + rotary, hidden),
        Part.KV_UP: Matrix(heads * (plain + value), kv_rank),
        Part.ATTENTION_OUT: Matrix(hidden, heads * value),
    }
    query_width = heads * (plain + rotary)
    if query_rank := config.count("q_lora_rank"):
        return layer | {Part.QUERY_DOWN: Matrix(query_rank, hidden), Part.QUERY_UP: Matrix(query_width, query_rank)}
    return layer | {Part.QUERY: Matrix(query_width, hidden)}


def delta_net_or_attention(config: Config, index: int) -> Layer:
    """Qwen3-Next and Qwen3.5: gated delta nets, with gated attention in every few layers."""
    kinds = config.listed("layer_types")
    interval = config.optional_size("full_attention_interval") or 4
    if kinds[index % len(kinds)] == "full_attention" if kinds else (index + 1) % interval == 0:
        return attention(config, index, gated=bool(config.values.get("attn_output_gate", True)))
    hidden, value_heads = config.size("hidden_size"), config.size("linear_num_value_heads")
    keys = config.size("linear_num_key_heads") * config.size("linear_key_head_dim")
    values = value_heads * config.size("linear_value_head_dim")
    return {
        Part.RECURRENT_IN: Matrix(2 * keys + 2 * values, hidden),
        Part.RECURRENT_GATES: Matrix(2 * value_heads, hidden),
        Part.RECURRENT_OUT: Matrix(hidden, values),
    }


def gated_mlp(config: Config, index: int, key: str = "intermediate_size") -> Layer:
    hidden, width = config.size("hidden_size"), config.size(key)
    return {Part.MLP_IN: Matrix(2 * width, hidden), Part.MLP_OUT: Matrix(hidden, width)}


def _experts(config: Config, width: int, shared_width: int = 0) -> Layer:
    hidden, count = config.size("hidden_size"), config.size(*EXPERT_COUNT)
    layer = {
        Part.ROUTER: Matrix(count, hidden),
        Part.EXPERTS_IN: Matrix(2 * width, hidden, count),
        Part.EXPERTS_OUT: Matrix(hidden, width, count),
    }
    if shared_width:
        layer |= {Part.SHARED_IN: Matrix(2 * shared_width, hidden), Part.SHARED_OUT: Matrix(hidden, shared_width)}
    return layer


def mixtral_experts(config: Config, index: int) -> Layer:
    return _experts(config, config.size("intermediate_size"))


def qwen_experts(config: Config, index: int) -> Layer:
    step = config.optional_size("decoder_sparse_step") or 1
    if index in (config.listed("mlp_only_layers") or ()) or (index + 1) % step:
        return gated_mlp(config, index)
    shared_width = config.optional_size("shared_expert_intermediate_size", least=0) or 0
    layer = _experts(config, config.size("moe_intermediate_size"), shared_width)
    return layer | {Part.SHARED_GATE: Matrix(1, config.size("hidden_size"))} if shared_width else layer


def deepseek_experts(config: Config, index: int) -> Layer:
    if index < config.count("first_k_dense_replace") or index % (config.optional_size("moe_layer_freq") or 1):
        return gated_mlp(config, index)
    width = config.size("moe_intermediate_size")
    return _experts(config, width, width * config.count("n_shared_experts"))


@dataclass(frozen=True)
class Layout:
    mixer: Block = attention
    mlp: Block = gated_mlp
    defaults: Mapping[str, Any] = field(default_factory=dict)  # of the config's class, for keys that files leave out


LAYOUTS = {
    "llama": Layout(),
    "qwen2": Layout(defaults={"num_key_value_heads": 32}),
    "qwen3": Layout(defaults={"num_key_value_heads": 32, "head_dim": 128}),
    "mistral": Layout(defaults={"num_key_value_heads": 8}),
    "gemma3_text": Layout(defaults={"num_key_value_heads": 4, "head_dim": 256, "vocab_size": 262208}),
    "mixtral": Layout(attention, mixtral_experts),
    "gpt_oss": Layout(attention, mixtral_experts),
    "qwen2_moe": Layout(attention, qwen_experts),
    "qwen3_moe": Layout(attention, qwen_experts),
    "qwen3_next": Layout(delta_net_or_attention, qwen_experts),
    "qwen3_5_text": Layout(delta_net_or_attention),
    "qwen3_5_moe_text": Layout(delta_net_or_attention, qwen_experts),
    "deepseek_v2": Layout(latent_attention, deepseek_experts),
    "deepseek_v3": Layout(latent_attention, deepseek_experts),
}


def from_config(config: Config, name: str) -> Model:
    layout = LAYOUTS.get(config.model_type or "llama")
    if layout is None:
        raise NotStated(f"the layout of {config.model_type!r} is not built in")
    config = config.with_defaults(layout.defaults)
    layers = [layout.mixer(config, index) | layout.mlp(config, index) for index in range(config.layer_count or 4)]
    if vocabulary := config.optional_size("vocab_size"):
        layers.append({Part.HEAD: Matrix(vocabulary, config.size("hidden_size"))})
    has_experts = any(Part.EXPERTS_IN in layer for layer in layers)
    top_k = config.size("num_experts_per_tok") if has_experts else None
    return Model(name, tuple(layers), config.layer_count, config.size("num_attention_heads"), top_k)
