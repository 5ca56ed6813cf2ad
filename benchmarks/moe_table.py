"""Closes the loop on real vLLM: profile it, race the profile, load the table and profile it again.

python benchmarks/moe_table.py FOLDER

The model is two layers of 8 experts of 3584 by 4096, for which vLLM ships a table. Its weights are seeded and random,
and large enough that the router spreads the tokens.
"""

import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean

os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_USE_FLASHINFER_SAMPLER="0", VLLM_HOST_IP="127.0.0.1")
os.environ.update(VLLM_NO_USAGE_STATS="1", HF_HUB_OFFLINE="1", VLLM_DEEP_GEMM_WARMUP="skip")
os.environ["VLLM_TUNED_CONFIG_FOLDER"] = f"{sys.argv[1]}/in-use"  # while it is absent, vLLM takes its own table

import torch
from vllm import LLM, SamplingParams
from vllm.model_executor.layers.fused_moe.fused_moe import get_moe_configs

import auditor

CONFIG = {
    "architectures": ["MixtralForCausalLM"],
    "model_type": "mixtral",
    "torch_dtype": "bfloat16",
    "hidden_size": 4096,
    "intermediate_size": 3584,
    "num_local_experts": 8,
    "num_experts_per_tok": 2,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_hidden_layers": 2,
    "vocab_size": 32000,
    "max_position_embeddings": 8192,
}
REQUESTS = 64


def randomise(model):
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1:
            parameter.data.fill_(1)
        else:
            parameter.data.normal_(std=1 if "embed" in name else parameter.shape[-1] ** -0.5)


def serve(llm):
    draw = random.Random(0)
    lengths = [(round(20 * 150 ** draw.random()), draw.randint(4, 48)) for _ in range(REQUESTS)]
    prompts = [{"prompt_token_ids": draw.choices(range(100, 30000), k=length)} for length, _ in lengths]
    sampling = [SamplingParams(max_tokens=length, ignore_eos=True, temperature=0) for _, length in lengths]
    llm.generate(prompts, sampling, use_tqdm=False)
    torch.cuda.synchronize()


def expert_ns(llm, trace):
    get_moe_configs.cache_clear()
    serve(llm)  # compiles
    with torch.profiler.profile() as profile:
        serve(llm)
    profile.export_chrome_trace(str(trace))
    launches = auditor.launches(trace)
    return launches.loc[launches["family"] == "triton-moe", "duration_ns"].sum()


def predicted_saving(folder):
    """As a share of the expert kernels' time."""
    options = ["--model", folder / "config.json", "--dtype", "bf16", "--engines", "triton-moe"]
    options += ["--write-fixes", folder / "fixes", "--output", folder / "race.json"]
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "auditor", "race", folder / "shipped.json", *options], check=True)
    result = json.loads((folder / "race.json").read_text())
    print(f"race: {len(result['rows'])} problems in {time.perf_counter() - began:.0f} s", *result["notes"])
    (table,) = result["remedies"]
    return table["main_saving_ns"] / table["time_ns"]


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    (folder / "config.json").write_text(json.dumps(CONFIG))
    llm = LLM(
        str(folder),
        load_format="dummy",
        skip_tokenizer_init=True,
        enforce_eager=True,
        enable_prefix_caching=False,
        max_model_len=4096,
        max_num_seqs=32,
        max_num_batched_tokens=8192,
        gpu_memory_utilization=0.02,
        kv_cache_memory_bytes=1 << 30,
    )
    llm.apply_model(randomise)
    shipped_ns, raced_ns = [expert_ns(llm, folder / "shipped.json")], []
    predicted = predicted_saving(folder)
    for _ in range(2):
        (folder / "in-use").symlink_to("fixes/vllm")
        raced_ns.append(expert_ns(llm, folder / "raced.json"))
        (folder / "in-use").unlink()
        shipped_ns.append(expert_ns(llm, folder / "again.json"))
    print("expert ms, shipped table:", *(f"{each / 1e6:.2f}" for each in shipped_ns))
    print("expert ms, raced table:", *(f"{each / 1e6:.2f}" for each in raced_ns))
    print(f"saving: predicted {predicted:.1%}, real {1 - mean(raced_ns) / mean(shipped_ns):.1%}")
