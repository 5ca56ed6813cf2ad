"""Profiles real vLLM on two layers of 8 experts of 3584 by 4096: `python benchmarks/moe_serve.py FOLDER NAME`.

It writes FOLDER/config.json and FOLDER/NAME.json. The weights are seeded and random, and large enough that the router
spreads tokens as a trained one does.
"""

import json
import os
import random
import sys
from pathlib import Path

os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_USE_FLASHINFER_SAMPLER="0", VLLM_HOST_IP="127.0.0.1")
os.environ.update(VLLM_NO_USAGE_STATS="1", HF_HUB_OFFLINE="1", VLLM_DEEP_GEMM_WARMUP="skip")

import torch
from vllm import LLM, SamplingParams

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
    serve(llm)  # compiles
    with torch.profiler.profile() as profile:
        serve(llm)
    profile.export_chrome_trace(str(folder / f"{sys.argv[2]}.json"))
