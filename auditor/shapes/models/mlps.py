"""A layer's MLP or experts, from a config. Each public function takes the config and the layer's index."""

from auditor.model.bounds import cdiv
from auditor.shapes.models.config import Config
from auditor.shapes.models.mixers import nemotron_h_kinds
from auditor.shapes.models.parts import Layer, Matrix, NotUnderstood, Part

GATED, PLAIN = 2, 1  # the input weights of an MLP: a gate and an up projection, or the up projection alone


def _mlp(config: Config, width: int, inputs: int = GATED) -> Layer:
    hidden = config.size("hidden_size")
    return {Part.MLP_IN: Matrix(inputs * width, hidden), Part.MLP_OUT: Matrix(hidden, width)}


def _experts(config: Config, width: int, shared_width: int = 0, inputs: int = GATED) -> Layer:
    hidden, count = config.size("hidden_size"), config.size("num_experts")
    layer = {
        Part.ROUTER: Matrix(count, hidden),
        Part.EXPERTS_IN: Matrix(inputs * width, hidden, count),
        Part.EXPERTS_OUT: Matrix(hidden, width, count),
    }
    if shared_width:
        layer[Part.SHARED_IN] = Matrix(inputs * shared_width, hidden)
        layer[Part.SHARED_OUT] = Matrix(hidden, shared_width)
    return layer


def no_mlp(config: Config, index: int) -> Layer:
    return {}


def gated_mlp(config: Config, index: int) -> Layer:
    return _mlp(config, config.size("intermediate_size"))


def plain_mlp(config: Config, index: int) -> Layer:
    return _mlp(config, config.optional_size("intermediate_size") or 4 * config.size("hidden_size"), PLAIN)


def _has_experts(config: Config, index: int) -> bool:
    if kind := config.for_layer("mlp_layer_types", index):
        return kind == "sparse"
    if isinstance(config.get("moe_layer_freq"), list):
        return bool(config.for_layer("moe_layer_freq", index))
    return (
        index >= config.count("first_k_dense_replace")
        and index not in (config.listed("mlp_only_layers") or ())
        and index % (config.optional_size("moe_layer_freq") or 1) == 0
        and (index + 1) % (config.optional_size("decoder_sparse_step") or 1) == 0
    )


def experts(config: Config, index: int) -> Layer:
    """Most models with experts. Some of their layers may be dense, and some have experts that every token shares."""
    if not _has_experts(config, index):
        return gated_mlp(config, index)
    width = config.optional_size("moe_intermediate_size") or config.size("intermediate_size")
    shared_width = config.count("shared_expert_intermediate_size") or width * config.count("n_shared_experts")
    return _experts(config, width, shared_width)


def qwen_experts(config: Config, index: int) -> Layer:
    """Qwen gates its shared expert."""
    layer = experts(config, index)
    return layer | {Part.SHARED_GATE: Matrix(1, config.size("hidden_size"))} if Part.SHARED_IN in layer else layer


def ernie_experts(config: Config, index: int) -> Layer:
    last = index if config.get("moe_layer_end_index") == -1 else config.count("moe_layer_end_index")
    on_interval = (index + 1) % config.size("moe_layer_interval") == 0
    is_sparse = on_interval and config.count("moe_layer_start_index") <= index <= last
    return experts(config, index) if is_sparse else gated_mlp(config, index)


def llama4_experts(config: Config, index: int) -> Layer:
    listed = config.listed("moe_layers")
    if index in listed if listed is not None else (index + 1) % config.size("interleave_moe_layer_step") == 0:
        return _experts(config, config.size("intermediate_size"), config.size("intermediate_size"))
    return _mlp(config, config.size("intermediate_size_mlp"))


def jamba_experts(config: Config, index: int) -> Layer:
    on_period = index % config.size("expert_layer_period") == config.count("expert_layer_offset")
    return experts(config, index) if on_period and config.count("num_experts") > 1 else gated_mlp(config, index)


def granite_hybrid_experts(config: Config, index: int) -> Layer:
    """With no experts, the shared one is the whole MLP."""
    if config.count("num_experts"):
        return experts(config, index)
    return _mlp(config, config.size("shared_expert_intermediate_size"))


def nemotron_h_mlp(config: Config, index: int) -> Layer:
    kind = nemotron_h_kinds(config)[index]
    if kind != "moe":
        return plain_mlp(config, index) if kind == "mlp" else {}
    if config.count("moe_latent_size"):
        raise NotUnderstood("its experts work on a latent (moe_latent_size)")
    shared_width = config.count("shared_expert_intermediate_size")
    return _experts(config, config.size("moe_intermediate_size"), shared_width, PLAIN)


def gemma4_mlp(config: Config, index: int) -> Layer:
    shares_kv = index >= (config.layer_count or 0) - config.count("num_kv_shared_layers")
    is_wide = config.get("use_double_wide_mlp") and shares_kv
    layer = _mlp(config, config.size("intermediate_size") * (2 if is_wide else 1))
    if config.get("enable_moe_block"):
        layer |= _experts(config, config.size("moe_intermediate_size"))
    if embedding := config.count("hidden_size_per_layer_input"):
        layer[Part.EMBEDDING_GATE] = Matrix(embedding, config.size("hidden_size"))
        layer[Part.EMBEDDING_OUT] = Matrix(config.size("hidden_size"), embedding)
    return layer


def lfm2_mlp(config: Config, index: int) -> Layer:
    """The stated width may be that of a plain MLP, which a gated one takes two thirds of."""
    width = config.optional_size("block_ff_dim") or config.size("intermediate_size")
    if config.get("block_auto_adjust_ff_dim"):
        width, multiplier = 2 * width // 3, config.get("block_ffn_dim_multiplier")
        if multiplier not in (None, 1):
            raise NotUnderstood("its block_ffn_dim_multiplier is not 1")
        if multiplier:
            width = cdiv(width, config.size("block_multiple_of")) * config.size("block_multiple_of")
    return _mlp(config, width)
