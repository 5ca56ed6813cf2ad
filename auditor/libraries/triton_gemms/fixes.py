"""Tuning tables under the names and in the form that vLLM and SGLang load, in which the nearest key wins."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib import metadata

from auditor.kernels.problem import Problem
from auditor.libraries.engines import Settings, Tables, Tuned
from auditor.model.gpu import Gpu


def _device(gpu: Gpu) -> str:
    return re.sub(r"[\s/]+", "_", gpu.name)


def _suffix(problem: Problem, block_shape: str) -> str:
    dtype = ",dtype=fp8_w8a8" if problem.dtype == "fp8" else ""
    return f"{dtype},block_shape={block_shape}.json" if problem.scaling == "block" else f"{dtype}.json"


def _blockwise_names(problem: Problem, gpu: Gpu) -> list[str]:
    stem = f"N={problem.n},K={problem.k},device_name={_device(gpu)}"
    return [f"vllm/{stem}{_suffix(problem, '[128,128]')}", f"sglang/{stem}{_suffix(problem, '[128, 128]')}"]


def _moe_names(problem: Problem, gpu: Gpu) -> list[str]:
    stem = f"E={problem.experts},N={problem.n // 2},device_name="
    vllm_device = "NVIDIA_H200" if "H200" in _device(gpu).split("_") else _device(gpu)
    triton_folder = "triton_" + metadata.version("triton").partition("+")[0].replace(".", "_")
    return [
        f"vllm/{stem}{vllm_device}{_suffix(problem, '[128,128]')}",
        f"sglang/configs/{triton_folder}/{stem}{_device(gpu)}{_suffix(problem, '[128, 128]')}",
    ]


def _writer(names: Callable[[Problem, Gpu], list[str]]) -> Callable[[Sequence[Tuned], Gpu], dict[str, str]]:
    def write(entries: Sequence[Tuned], gpu: Gpu) -> dict[str, str]:
        tables: dict[str, dict[int, Settings]] = defaultdict(dict)
        for entry in sorted(entries, key=lambda entry: entry.time_ns):  # the costlier of two takes a shared key
            for name in names(entry.problem, gpu):
                for m in (entry.m_min, entry.m_max):  # so that every M between them has one as its nearest
                    tables[name][-(-m // entry.problem.top_k)] = entry.settings
        return {name: json.dumps(dict(sorted(table.items())), indent=4) + "\n" for name, table in tables.items()}

    return write


SWITCHES = {"triton-blockwise": "vLLM: --linear-backend triton", "triton-moe": "vLLM: --moe-backend triton"}
TABLES = {
    "triton-blockwise": Tables(
        _writer(_blockwise_names),
        "vLLM: copy vllm/N=*.json into vllm/model_executor/layers/quantization/utils/configs. "
        "SGLang: copy sglang/N=*.json into sglang/srt/layers/quantization/configs",
        checked_in="vllm",
    ),
    "triton-moe": Tables(
        _writer(_moe_names),
        "vLLM: set VLLM_TUNED_CONFIG_FOLDER to the folder vllm. SGLang: set SGLANG_MOE_CONFIG_DIR to the folder sglang",
        checked_in="vllm",
    ),
}
