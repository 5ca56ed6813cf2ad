"""Works out a model's matrices from its config alone, for architectures that are tested against transformers."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from auditor.shapes.models import mixers, mlps
from auditor.shapes.models.config import MAX_LAYERS, Config
from auditor.shapes.models.parts import Layer, Matrix, Model, NotUnderstood, Part, Unsupported

DEFAULTS_FILE = Path(__file__).with_name("defaults.yaml")
UNCOUNTED_LAYERS = 4  # are read from a config that gives no count: enough to hold one of each kind
_DRAFT_HEADS = re.compile("eagle[0-9]|lmeagle|eaglellama|medusa|dflash|_assistant")


class Layout(NamedTuple):
    mixer: Callable[[Config, int], Layer]
    mlp: Callable[[Config, int], Layer]


_MODEL_TYPES = {
    Layout(mixers.attention, mlps.gated_mlp): """
        bitnet cohere cohere2 cwm ernie4_5 exaone exaone4 gemma gemma2 gemma3_text glm glm4 glm4v_text granite
        granite_swa helium hunyuan_v1_dense hyperclovax internlm3 iquestcoder llama ministral ministral3 mistral
        olmo olmo2 olmo3 phi3 phi4_multimodal qwen2 qwen2_5_vl_text qwen2_vl_text qwen3 qwen3_vl_text
        seed_oss smollm3 stablelm vaultgemma""",
    Layout(mixers.attention, mlps.plain_mlp): """
        apertus arcee biogpt bloom codegen gpt2 gpt_neo gpt_neox gptj jais2 nanochat nemotron opt persimmon phi
        starcoder2 xglm""",
    Layout(mixers.multi_query_attention, mlps.plain_mlp): "falcon gpt_bigcode",
    Layout(mixers.attention, mlps.experts): """
        aria_text dots1 exaone_moe flex_olmo glm4_moe glm4v_moe_text gpt_oss granitemoe granitemoe_swa
        granitemoeshared hy_v3 kolibri1 mellum minimax_m2 mixtral olmoe param2moe phimoe qwen3_moe qwen3_vl_moe_text
        sarvam_moe solar_open""",
    Layout(mixers.attention, mlps.qwen_experts): "qwen2_moe",
    Layout(mixers.attention, mlps.ernie_experts): "ernie4_5_moe",
    Layout(mixers.attention, mlps.llama4_experts): "llama4_text",
    Layout(mixers.attention_with_gate, mlps.experts): "afmoe",
    Layout(mixers.gemma4_attention, mlps.gemma4_mlp): "gemma4_text gemma4_unified_text",
    Layout(mixers.latent_attention, mlps.gated_mlp): "youtu",
    Layout(mixers.latent_attention, mlps.experts): "axk1 deepseek_v2 deepseek_v3 glm4_moe_lite mistral4 sarvam_mla",
    Layout(mixers.sparse_latent_attention, mlps.experts): "deepseek_v32 glm_moe_dsa",
    Layout(mixers.delta_net_or_attention, mlps.gated_mlp): "qwen3_5_text",
    Layout(mixers.delta_net_or_attention, mlps.qwen_experts): "qwen3_5_moe_text qwen3_next",
    Layout(mixers.mamba, mlps.no_mlp): "falcon_mamba mamba",
    Layout(mixers.mamba2, mlps.no_mlp): "mamba2",
    Layout(mixers.mamba_or_attention, mlps.jamba_experts): "jamba",
    Layout(mixers.mamba2_or_attention, mlps.gated_mlp): "bamba",
    Layout(mixers.mamba2_or_attention, mlps.granite_hybrid_experts): "granitemoehybrid",
    Layout(mixers.mamba2_and_attention, mlps.gated_mlp): "falcon_h1",
    Layout(mixers.nemotron_h_mixer, mlps.nemotron_h_mlp): "nemotron_h",
    Layout(mixers.convolution_or_attention, mlps.lfm2_mlp): "lfm2",
    Layout(mixers.convolution_or_attention, mlps.experts): "lfm2_moe",
}
LAYOUTS = {name: layout for layout, names in _MODEL_TYPES.items() for name in names.split()}
SAME_AS = {"kimi_k2": "deepseek_v3"}  # its config names DeepSeek-V3's class


@cache
def _class_defaults() -> dict[str, dict[str, Any]]:
    return yaml.load(DEFAULTS_FILE.read_bytes(), yaml.CSafeLoader)


def _known_type(config: Config) -> str | None:
    """A multimodal config may name only the whole model, such as gemma3 for gemma3_text."""
    name = SAME_AS.get(config.model_type, config.model_type)
    if not name and (classes := config.listed("architectures")):
        stem = re.sub("for[a-z]+$|_", "", str(classes[0]).lower())
        name = next((each for each in LAYOUTS if each.removesuffix("_text").replace("_", "") == stem), stem)
    return next((each for each in (name, f"{name}_text") if each in LAYOUTS), None)


def with_defaults(config: Config) -> Config:
    return replace(config, defaults=_class_defaults().get(_known_type(config) or "", {}))


def _layout(config: Config) -> Layout:
    if known := _known_type(config):
        if LAYOUTS[known].mlp in (mlps.gated_mlp, mlps.plain_mlp) and config.count("num_experts") > 1:
            raise Unsupported(f"it has experts, though {known} has none")
        return LAYOUTS[known]
    if name := config.model_type or config.get("architectures"):
        raise NotUnderstood(f"the layout of {str(name)[:60]!r} is not built in")
    # A config that was written by hand, with only the sizes.
    if config.count("kv_lora_rank"):
        return LAYOUTS["deepseek_v3" if config.count("num_experts") else "youtu"]
    if config.count("num_experts"):
        raise NotUnderstood("it has experts, and no model_type to say how they are laid out")
    return LAYOUTS["qwen3_5_text" if config.count("linear_num_value_heads") else "llama"]


def from_config(config: Config) -> Model:
    layout, config = _layout(config), with_defaults(config)
    count = len(mixers.nemotron_h_kinds(config)) if layout == LAYOUTS["nemotron_h"] else config.layer_count
    indices = range(min(count or UNCOUNTED_LAYERS, MAX_LAYERS))
    layers = [layout.mixer(config, index) | layout.mlp(config, index) for index in indices]
    if config.count("word_embed_proj_dim") not in (0, config.size("hidden_size")):
        raise NotUnderstood("its embeddings are narrower than its layers")
    return assemble(config, layers, config.count("vocab_size"), count)


def assemble(config: Config, layers: list[Layer], vocabulary: int, layer_count: int | None) -> Model:
    """The layers, with the head and what the config says of them all."""
    parts = {part for layer in layers for part in layer}
    described = f"{config.whole.get('architectures')} {config.whole.get('model_type')}".lower()
    if _DRAFT_HEADS.search(described) or config.get("draft_vocab_size"):
        raise Unsupported("it is a draft head that reads another model's states, and those have layouts of their own")
    # vLLM keeps MiniCPM3's two down projections apart, and fuses an attention gate with Q in some models only.
    if config.model_type == "minicpm3" or (Part.ATTENTION_GATE in parts and _known_type(config) != "afmoe"):
        raise Unsupported("how engines fuse the matrices of its attention is not known")
    head = [{Part.HEAD: Matrix(vocabulary, config.size("hidden_size"))}] if vocabulary else []
    return Model(
        layers=(*layers, *head),
        layer_count=layer_count,
        heads=config.size("num_attention_heads") if Part.ATTENTION_OUT in parts else None,
        top_k=config.size("num_experts_per_tok") if Part.EXPERTS_IN in parts else None,
        expert_alignment=config.expert_alignment,
    )
