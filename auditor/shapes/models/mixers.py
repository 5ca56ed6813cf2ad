"""The half of a layer that mixes tokens, from a config. Each function takes the config and the layer's index."""

from dataclasses import replace

from auditor.model.bounds import cdiv
from auditor.shapes.models.config import Config
from auditor.shapes.models.parts import Layer, Matrix, NotUnderstood, Part

ATTENTION_KINDS = ("attention", "full_attention", "sliding_attention")  # as `layer_types` spells them


def _attention(config: Config, kv_heads: int | None, gated: bool = False) -> Layer:
    hidden, heads = config.size("hidden_size"), config.size("num_attention_heads")
    head_size = config.optional_size("head_dim") or hidden // heads
    if not head_size:
        raise NotUnderstood("it has more heads than its hidden_size")
    key = Matrix((kv_heads or heads) * head_size, hidden, heads=kv_heads or heads)
    return {
        Part.QUERY: Matrix((2 if gated else 1) * heads * head_size, hidden),
        Part.KEY: key,
        Part.VALUE: key,
        Part.ATTENTION_OUT: Matrix(hidden, heads * head_size),
    }


def attention(config: Config, index: int) -> Layer:
    return _attention(config, config.optional_size("num_key_value_heads"))


def multi_query_attention(config: Config, index: int) -> Layer:
    """Falcon and GPTBigCode."""
    if config.get("new_decoder_architecture"):
        return _attention(config, config.optional_size("num_kv_heads"))
    return _attention(config, 1 if config.get("multi_query") else None)


def attention_with_gate(config: Config, index: int) -> Layer:
    layer = attention(config, index)
    return layer | {Part.ATTENTION_GATE: layer[Part.QUERY]}


def gemma4_attention(config: Config, index: int) -> Layer:
    """Its global layers have heads of their own size. vLLM holds K and V even where the checkpoint shares them."""
    overrides, kind = config.get("per_layer_config"), config.for_layer("layer_types", index)
    is_global = index + 1 == config.layer_count or (kind == "full_attention" if kind else index % 6 == 5)
    own: dict[str, int]
    if isinstance(overrides, dict):
        own = next((each for key, each in overrides.items() if key.isdecimal() and int(key) == index), {})
        if not isinstance(own, dict) or own.keys() - {"head_dim", "num_key_value_heads"}:
            raise NotUnderstood("its per_layer_config is not understood")
    else:
        own = {"head_dim": config.size("global_head_dim")} if is_global else {}
        if is_global and config.get("attention_k_eq_v") and config.count("num_global_key_value_heads"):
            own["num_key_value_heads"] = config.size("num_global_key_value_heads")
    return attention(replace(config, values={**config.values, **own}), index)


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


def sparse_latent_attention(config: Config, index: int) -> Layer:
    hidden, heads, head_size = config.size("hidden_size"), config.size("index_n_heads"), config.size("index_head_dim")
    return latent_attention(config, index) | {
        Part.INDEX_QUERY: Matrix(heads * head_size, config.size("q_lora_rank")),
        Part.INDEX_KEY: Matrix(head_size, hidden),
        Part.INDEX_WEIGHTS: Matrix(heads, hidden),
    }


def delta_net_or_attention(config: Config, index: int) -> Layer:
    """Qwen3-Next and Qwen3.5: gated delta nets, with gated attention in every few layers."""
    kind = config.for_layer("layer_types", index)
    interval = config.optional_size("full_attention_interval") or 4
    if kind in ATTENTION_KINDS if kind else (index + 1) % interval == 0:
        gated = config.get("attn_output_gate") is not False
        return _attention(config, config.optional_size("num_key_value_heads"), gated)
    hidden, value_heads = config.size("hidden_size"), config.size("linear_num_value_heads")
    keys = config.size("linear_num_key_heads") * config.size("linear_key_head_dim")
    values = value_heads * config.size("linear_value_head_dim")
    return {
        Part.RECURRENT_IN: Matrix(2 * keys + 2 * values, hidden),
        Part.RECURRENT_GATES: Matrix(2 * value_heads, hidden),
        Part.RECURRENT_OUT: Matrix(hidden, values),
    }


def mamba(config: Config, index: int) -> Layer:
    hidden = config.size("hidden_size")
    width = config.size("mamba_expand") * hidden
    rank = cdiv(hidden, 16) if config.get("mamba_dt_rank") == "auto" else config.size("mamba_dt_rank")
    return {
        Part.RECURRENT_IN: Matrix(2 * width, hidden),
        Part.STATE_SELECT: Matrix(rank + 2 * config.size("mamba_d_state"), width),
        Part.STATE_STEP: Matrix(width, rank),
        Part.RECURRENT_OUT: Matrix(hidden, width),
    }


def _mamba2(config: Config, width: int, heads: int) -> Layer:
    hidden, groups = config.size("hidden_size"), config.size("mamba_n_groups")
    return {
        Part.RECURRENT_IN: Matrix(2 * width + heads, hidden),
        Part.RECURRENT_GROUPS: Matrix(2 * groups * config.size("mamba_d_state"), hidden, heads=groups),
        Part.RECURRENT_OUT: Matrix(hidden, width),
    }


def mamba2(config: Config, index: int) -> Layer:
    width = config.count("mamba_d_ssm") or config.size("mamba_expand") * config.size("hidden_size")
    return _mamba2(config, width, config.count("mamba_n_heads") or config.size("num_attention_heads"))


def mamba2_and_attention(config: Config, index: int) -> Layer:
    return mamba2(config, index) | attention(config, index)


def mamba2_or_attention(config: Config, index: int) -> Layer:
    """Bamba and Granite 4."""
    listed = index in (config.listed("attn_layer_indices") or ())
    is_attention = listed or config.for_layer("layer_types", index) in ATTENTION_KINDS
    return attention(config, index) if is_attention else mamba2(config, index)


def mamba_or_attention(config: Config, index: int) -> Layer:
    """Jamba."""
    is_attention = index % config.size("attn_layer_period") == config.count("attn_layer_offset")
    return attention(config, index) if is_attention else mamba(config, index)


def convolution_or_attention(config: Config, index: int) -> Layer:
    """LFM2."""
    kind, listed = config.for_layer("layer_types", index), config.listed("full_attn_idxs")
    if kind in ATTENTION_KINDS if kind else listed is None or index in listed:
        return attention(config, index)
    hidden = config.size("hidden_size")
    return {Part.RECURRENT_IN: Matrix(3 * hidden, hidden), Part.RECURRENT_OUT: Matrix(hidden, hidden)}


def nemotron_h_kinds(config: Config) -> list[str]:
    """Each of its layers is only a mixer or only an MLP."""
    letters = {"M": "mamba", "*": "attention", "-": "mlp", "E": "moe"}
    pattern = config.get("hybrid_override_pattern")
    kinds = [letters.get(letter) for letter in pattern] if isinstance(pattern, str) else config.listed("layer_types")
    if not kinds or any(kind not in (*letters.values(), *ATTENTION_KINDS, "linear_attention") for kind in kinds):
        raise NotUnderstood("its hybrid_override_pattern is absent or not understood")
    return [str(kind) for kind in kinds]


def nemotron_h_mixer(config: Config, index: int) -> Layer:
    kind = nemotron_h_kinds(config)[index]
    if kind in ("mamba", "linear_attention"):
        heads = config.size("mamba_n_heads")
        return _mamba2(config, heads * config.size("mamba_d_head"), heads)
    return attention(config, index) if kind in ATTENTION_KINDS else {}
