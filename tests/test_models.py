"""A model's weights on one rank, from each kind of source."""

import dataclasses
import json
import math
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pandas as pd
import pytest
from conftest import FAULTS, SAMPLES

from auditor.errors import InputError
from auditor.model.step import Place
from auditor.shapes.models import hypotheses
from auditor.shapes.models.classes import from_class
from auditor.shapes.models.config import Config
from auditor.shapes.models.layouts import LAYOUTS, from_config

LLAMA = {
    "model_type": "llama", "hidden_size": 256, "intermediate_size": 640, "num_attention_heads": 8,
    "num_key_value_heads": 2, "num_hidden_layers": 2, "vocab_size": 1000,
}  # fmt: skip
LLAMA_WEIGHTS = [(384, 256), (256, 256), (1280, 256), (256, 640), (1024, 256)]
DEEPSEEK_V3 = {
    "model_type": "deepseek_v3", "hidden_size": 7168, "num_attention_heads": 128, "q_lora_rank": 1536,
    "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "intermediate_size": 18432,
    "moe_intermediate_size": 2048, "n_routed_experts": 256, "n_shared_experts": 1, "num_experts_per_tok": 8,
    "first_k_dense_replace": 3, "num_hidden_layers": 61, "vocab_size": 129280,
}  # fmt: skip


@pytest.fixture
def saved(tmp_path):
    def save(config):
        (path := tmp_path / "config.json").write_text(json.dumps(config))
        return path

    return save


def sizes(source, tp=1, ep=1):
    (hypothesis,) = hypotheses(source, tp, ep)
    return [(weight.n, weight.k) for weight in hypothesis.weights]


@pytest.mark.parametrize("truth", sorted(SAMPLES.glob("vllm/*.truth.csv.xz")), ids=lambda path: path.name.split(".")[0])
def test_configs_give_the_weights_that_vllm_multiplied(truth):
    configs = truth.parent.glob(f"{truth.name.split('.')[0]}.*config.json")
    weights = [weight for config in configs for weight in hypotheses(config)[0].weights if not weight.padded]
    ran = pd.read_csv(truth).query("k > 1").fillna({"experts": 0})  # rotary tables are made by a GEMM with K = 1
    assert {(w.n, w.k, w.experts or 0) for w in weights} == set(zip(ran["n"], ran["k"], ran["experts"], strict=True))


def test_deepseek_v3_on_eight_ranks(saved):
    split, dealt = hypotheses(saved(DEEPSEEK_V3), 8)
    assert [(weight.n, weight.k, weight.place) for weight in split.weights] == [
        (2112, 7168, Place.ATTENTION_IN),
        (3072, 1536, Place.ATTENTION_IN),
        (4096, 512, Place.ATTENTION_IN),
        (7168, 2048, Place.ATTENTION_OUT),
        (4608, 7168, Place.MLP_IN),
        (7168, 2304, Place.MLP_OUT),
        (256, 7168, Place.ROUTER),
        (512, 7168, Place.MLP_IN),
        (7168, 256, Place.MLP_OUT),
        (512, 7168, Place.EXPERTS_IN),
        (7168, 256, Place.EXPERTS_OUT),
        (16160, 7168, Place.HEAD),
    ]
    assert (split.layers, split.heads, split.kv_heads, split.head_size) == (61, 16, 1, 576)
    experts = [(w.n, w.k, w.experts, w.top_k) for each in (split, dealt) for w in each.weights if w.experts]
    assert experts == [(512, 7168, 256, 8), (7168, 256, 256, 8), (4096, 7168, 32, 8), (7168, 2048, 32, 8)]


def test_every_split_that_divides_the_model(saved):
    assert [(each.tp, each.ep) for each in hypotheses(saved(LLAMA))] == [(1, 1), (2, 1), (4, 1), (8, 1)]
    assert sizes(saved(LLAMA), 8)[0] == (32 + 2 * 32, 256)  # each rank has a copy of one KV head
    mixtral = saved(LLAMA | {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2})
    assert [(each.tp, each.ep) for each in hypotheses(mixtral)] == [(1, 1), (2, 1), (2, 2), (4, 1), (4, 4), (8, 1)]
    assert sizes(mixtral, 8, 4)[3:5] == [(640, 256), (256, 320)]
    assert sizes(mixtral, 1, 4)[3:5] == [(1280, 256), (256, 640)]
    with pytest.raises(InputError, match=r"config.json: num_attention_heads \(8\) does not divide among --tp 3"):
        hypotheses(mixtral, 3)
    with pytest.raises(InputError, match="--ep 8"):
        hypotheses(mixtral, 8, 8)


def test_a_config_leaves_out_what_its_class_defaults():
    assert sizes(FAULTS / "versions/gemma3-12b.config.json")[:2] == [(8192, 3840), (3840, 4096)]


def test_quantised_experts_may_be_padded():
    weights = hypotheses(SAMPLES / "vllm/gpt-oss.config.json")[0].weights
    assert [(weight.n, weight.k) for weight in weights if weight.padded] == [(5760, 2880), (2880, 2880)]
    assert not any(weight.padded for weight in hypotheses(SAMPLES / "vllm/moe-fp8-triton.config.json")[0].weights)


@pytest.mark.parametrize(
    ("config", "tp", "expected"),
    [
        ({"hidden_size": 4096, "num_attention_heads": 32, "num_key_value_heads": 8, "intermediate_size": 14336}, 2,
         {(3072, 4096), (4096, 2048), (14336, 4096), (4096, 7168)}),
        ({"text_config": {"hidden_size": 5120, "num_attention_heads": 24, "num_key_value_heads": 4, "head_dim": 256,
          "intermediate_size": 17408, "linear_num_key_heads": 16, "linear_num_value_heads": 48,
          "linear_key_head_dim": 128, "linear_value_head_dim": 128}}, 1,
         {(14336, 5120), (5120, 6144), (16384, 5120), (96, 5120), (34816, 5120), (5120, 17408)}),
        ({"hidden_size": 7168, "num_attention_heads": 128, "q_lora_rank": 1536, "kv_lora_rank": 512, "v_head_dim": 128,
          "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "intermediate_size": 18432}, 8,
         {(2112, 7168), (3072, 1536), (4096, 512), (7168, 2048), (4608, 7168), (7168, 2304)}),
    ],
)  # fmt: skip
def test_configs_written_by_hand_with_only_the_sizes(saved, config, tp, expected):
    assert set(sizes(saved(config), tp)) == expected


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"hidden_size": "256"}, "hidden_size must be a positive whole number"),
        ({"num_attention_heads": 0}, "num_attention_heads must be a positive whole number"),
        ({"num_hidden_layers": 10**6}, "more layers than the limit"),
        ({"num_local_experts": 8}, "has experts, though llama has none"),
        ({"model_type": None, "num_local_experts": 8}, "no model_type"),
        ({"architectures": ["LlamaForCausalLMEagle3"]}, "draft head"),
        ({"model_type": "qwen3_next", "layer_types": ["full_attention"]}, "fewer than there are layers"),
        ({"model_type": "acme", "auto_map": {"AutoConfig": "acme.Config"}}, "transformers has no class"),
        ({"model_type": "rwkv"}, "whose place is not known"),
    ],
)
def test_what_is_not_understood_is_refused(saved, changes, words):
    with pytest.raises(InputError, match=f"config.json: .*{words}"):
        hypotheses(saved(LLAMA | changes))


def test_without_the_extra(saved, tmp_path):
    """A known layout imports nothing heavy, and any other says what to install."""
    script = (
        "import sys; from auditor.shapes.models import hypotheses\n"
        "hypotheses(sys.argv[1])\n"
        "print(sys.modules.keys() & {'torch', 'transformers', 'huggingface_hub', 'gguf', 'safetensors'})\n"
        "sys.modules.update(torch=None, transformers=None)\n"
        "hypotheses(sys.argv[2])"
    )
    files = [SAMPLES / "vllm/moe-tuned.config.json", saved(LLAMA | {"model_type": "mpt"})]
    done = subprocess.run([sys.executable, "-c", script, *files], capture_output=True, text=True, cwd=tmp_path)
    assert done.stdout == "set()\n"
    assert "'mpt' is not built in" in done.stderr and "gemm-dispatch-auditor[models]" in done.stderr


# What these classes have no usable default for.
NEEDED = {
    "deepseek_v2": {"num_experts_per_tok": 2},
    "dots1": {"n_routed_experts": 16, "n_shared_experts": 2, "num_experts_per_tok": 2},
    "hunyuan_v1_dense": {"head_dim": 128},
    "lfm2_moe": {"layer_types": ["conv", "conv", "full_attention"] * 2},
    "ministral": {"head_dim": 128},
    "nemotron": {"num_key_value_heads": 8},
    "nemotron_h": {"hybrid_override_pattern": "M*-EM-"},
    "gpt_neo": {"num_layers": 6, "attention_types": [[["global", "local"], 3]]},
}
# Each differs, so that a size which is read from the wrong key shows.
FACTORS = {
    "intermediate_size": 3, "moe_intermediate_size": 5, "shared_expert_intermediate_size": 7, "ffn_dim": 3,
    "vocab_size": 3, "num_experts": 2, "num_local_experts": 2, "n_routed_experts": 2, "n_shared_experts": 3,
    "num_experts_per_tok": 2, "kv_lora_rank": 3, "q_lora_rank": 5, "v_head_dim": 2, "mamba_d_state": 2,
    "mamba_n_groups": 2, "linear_key_head_dim": 2, "intermediate_size_mlp": 5, "index_n_heads": 3,
}  # fmt: skip


@pytest.mark.parametrize("model_type", LAYOUTS)
def test_built_in_layouts_agree_with_the_modules_of_transformers(model_type):
    from transformers import CONFIG_MAPPING

    cls = CONFIG_MAPPING[model_type]
    bare = {"model_type": model_type, "num_hidden_layers": 6, **NEEDED.get(model_type, {})}
    defaults = {field.name: field.default for field in dataclasses.fields(cls)}
    scaled = {key: defaults[key] * factor for key, factor in FACTORS.items() if isinstance(defaults.get(key), int)}
    as_saved = json.loads(cls.from_dict(scaled | bare).to_json_string())
    for values in (bare, as_saved):
        config = Config.of(Path("config.json"), values)
        assert from_config(config) == from_class(config)


def test_a_layout_that_only_transformers_knows(saved):
    config = {"model_type": "mpt", "d_model": 256, "n_heads": 8, "n_layers": 2, "vocab_size": 1000}
    config["attn_implementation"] = "someone/kernels"  # which is never fetched
    assert sizes(saved(config), 2) == [(384, 256), (256, 128), (512, 256), (256, 512), (512, 256)]


def write_safetensors(path, tensors):
    header, end = {}, 0
    for name, (dtype, *shape) in tensors.items():
        size = math.prod(shape) * {"U8": 1, "F8_E4M3": 1, "BF16": 2, "I32": 4, "U32": 4}[dtype]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end := end + size]}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + bytes(end))


STORAGE = {
    "bf16": lambda n, k: {"weight": ("BF16", n, k), "bias": ("BF16", n)},
    "fp8": lambda n, k: {"weight": ("F8_E4M3", n, k), "weight_scale_inv": ("BF16", 2, 2)},
    "gptq": lambda n, k: {"qweight": ("I32", k // 8, n), "scales": ("BF16", 2, n), "qzeros": ("I32", 2, n // 8)},
    "gptq-8": lambda n, k: {"qweight": ("I32", k // 4, n), "scales": ("BF16", 2, n), "qzeros": ("I32", 2, n // 4)},
    "awq": lambda n, k: {"qweight": ("I32", k, n // 8), "scales": ("BF16", 2, n), "qzeros": ("I32", 2, n // 8)},
    "compressed-tensors": lambda n, k: {"weight_packed": ("I32", n, k // 8), "weight_scale": ("BF16", n, 2)},
    "nvfp4": lambda n, k: {"weight": ("U8", n, k // 2), "weight_scale": ("F8_E4M3", n, k // 16)},
    "bitsandbytes": lambda n, k: {"weight": ("U8", n * k // 2, 1), "weight.absmax": ("U8", 8)},
}
ATTENTION = {"self_attn.q_proj": (256, 256), "self_attn.o_proj": (256, 256)}
ATTENTION |= {"self_attn.k_proj": (64, 256), "self_attn.v_proj": (64, 256)}
MLP = {"mlp.gate_proj": (640, 256), "mlp.up_proj": (640, 256), "mlp.down_proj": (256, 640)}
# No class or built-in layout has this type, and the config gives no sizes of weights.
OWN_CODE = {"model_type": "acme", "hidden_size": 256, "num_attention_heads": 8, "num_hidden_layers": 2}


def checkpoint(modules, storage="bf16"):
    tensors = {"model.embed_tokens.weight": ("BF16", 1000, 256), "vision_tower.layers.0.fc9.weight": ("BF16", 8, 8)}
    for layer in (0, 1):
        for module, (n, k) in modules.items():
            tensors |= {f"model.layers.{layer}.{module}.{key}": each for key, each in STORAGE[storage](n, k).items()}
    return tensors | {"model.layers.2.eh_proj.weight": ("BF16", 256, 512)}  # past the count, for speculation


@pytest.mark.parametrize("storage", sorted(STORAGE.keys() - {"bitsandbytes"}))
def test_safetensors_headers(saved, tmp_path, storage):
    saved(OWN_CODE | {"quantization_config": {"config_groups": {"all": {"weights": {"num_bits": 4}}}}})
    write_safetensors(tmp_path / "model.safetensors", checkpoint(ATTENTION | MLP, storage))
    assert sizes(tmp_path) == sizes(tmp_path / "model.safetensors") == LLAMA_WEIGHTS
    assert sizes(tmp_path, 4)[0] == (64 + 2 * 32, 256)


def test_experts_one_by_one_in_shards_and_stacked_in_mxfp4(saved, tmp_path):
    saved(OWN_CODE | {"num_experts_per_tok": 2})
    shapes = {"w1": (320, 256), "w3": (320, 256), "w2": (256, 320)}
    experts = {f"block_sparse_moe.experts.{index}.{name}": size for index in range(12) for name, size in shapes.items()}
    tensors = list(checkpoint(ATTENTION | experts | {"block_sparse_moe.gate": (12, 256)}).items())
    for shard in (0, 1):
        write_safetensors(tmp_path / f"model-{shard}.safetensors", dict(tensors[shard::2]))
    expected = [(12, 256, None, None), (640, 256, 12, 2), (256, 320, 12, 2)]
    assert [(w.n, w.k, w.experts, w.top_k) for w in hypotheses(tmp_path)[0].weights[2:5]] == expected

    stacked = checkpoint(ATTENTION | {"mlp.router": (12, 256)})
    for layer in (0, 1):
        for name, (n, k) in {"gate_up_proj": (640, 256), "down_proj": (256, 320)}.items():
            prefix = f"model.layers.{layer}.mlp.experts.{name}"
            stacked[f"{prefix}_blocks"] = ("U8", 12, n, k // 32, 16)
            stacked |= {f"{prefix}_scales": ("U8", 12, n, k // 32), f"{prefix}_bias": ("BF16", 12, n)}
    write_safetensors(tmp_path / "mxfp4.safetensors", stacked)
    (tmp_path / "model.safetensors.index.json").write_text('{"weight_map": {"all": "mxfp4.safetensors"}}')
    assert [(w.n, w.k, w.experts, w.top_k) for w in hypotheses(tmp_path)[0].weights[2:5]] == expected


def test_the_checkpoint_comes_before_the_config_unless_it_cannot_be_read(saved, tmp_path):
    saved(LLAMA | {"intermediate_size": 512})
    file = tmp_path / "model.safetensors"
    write_safetensors(file, checkpoint(ATTENTION | MLP))
    assert sizes(tmp_path)[3] == (256, 640)
    part = file.rename(tmp_path / "model-00001-of-00002.safetensors")
    assert sizes(tmp_path)[3] == (256, 512)
    part.rename(file)
    file.write_bytes(file.read_bytes()[:-100])
    assert sizes(tmp_path)[3] == (256, 512)
    write_safetensors(file, checkpoint(ATTENTION | MLP, "bitsandbytes"))
    assert sizes(tmp_path)[3] == (256, 512)
    write_safetensors(file, checkpoint(ATTENTION | MLP | {"self_attn.r_proj": (64, 256)}))
    with pytest.raises(InputError, match=r"self_attn\.r_proj, whose place is not known"):
        hypotheses(tmp_path)


def test_a_hub_id_is_read_from_the_cache(tmp_path, monkeypatch):
    repository = tmp_path / "models--acme--tiny"
    (repository / "snapshots/abc").mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("abc")
    (repository / "snapshots/abc/config.json").write_text(json.dumps(LLAMA))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert sizes("acme/tiny") == LLAMA_WEIGHTS
    with pytest.raises(InputError, match="acme/other: no such file or folder, and the Hub gave no config"):
        hypotheses("acme/other")
    with pytest.raises(InputError, match=r"acme/config\.json: No such file"):
        hypotheses("acme/config.json")


def write_gguf(path, **options):
    writer = gguf.GGUFWriter(path, "qwen3moe", **options)
    writer.add_token_list(["a", "bb", "ccc"])
    writer.add_token_types([1, 1, 2])
    writer.add_block_count(1)
    writer.add_embedding_length(256)
    writer.add_head_count(8)
    writer.add_head_count_kv(2)
    writer.add_expert_used_count(2)
    shapes = {"token_embd": (1000,), "blk.0.attn_v": (64,), "blk.0.attn_q": (256,), "blk.0.attn_k": (64,)}
    for name, rows in (shapes | {"blk.0.ffn_up_exps": (4, 512)}).items():
        kind, block_bytes = ("Q6_K", 210) if name.endswith("_v") else ("Q4_K", 144)
        data = np.zeros((*rows, block_bytes), np.uint8)
        writer.add_tensor(f"{name}.weight", data, raw_dtype=gguf.GGMLQuantizationType[kind])
    writer.add_tensor("blk.0.ffn_gate_inp.weight", np.zeros((4, 256), np.float32))
    writer.add_tensor("blk.0.attn_norm.weight", np.zeros(256, np.float32))
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()


@pytest.mark.parametrize("tensors_a_file", [0, 3])
def test_gguf_weights_are_typed_and_not_fused(tmp_path, tensors_a_file):
    write_gguf(tmp_path / "model.gguf", split_max_tensors=tensors_a_file)
    last = max(tmp_path.glob("*.gguf"))
    (model,) = hypotheses(last)
    assert [(w.n, w.k, w.place, w.dtype, w.experts, w.top_k) for w in model.weights] == [
        (256, 256, Place.ATTENTION_IN, "q4_K", None, None),
        (64, 256, Place.ATTENTION_IN, "q4_K", None, None),
        (64, 256, Place.ATTENTION_IN, "q6_K", None, None),
        (4, 256, Place.ROUTER, "fp32", None, None),
        (512, 256, Place.EXPERTS_IN, "q4_K", 4, 2),
        (1000, 256, Place.HEAD, "q4_K", None, None),
    ]
    assert (model.complete, model.layers, model.heads, model.kv_heads, model.head_size) == (True, 1, 8, 2, 32)
    assert hypotheses(tmp_path)[0].weights == model.weights
    last.write_bytes(last.read_bytes()[:100])
    with pytest.raises(InputError, match="not a whole GGUF file"):
        hypotheses(min(tmp_path.glob("*.gguf")))
