"""Tuning tables under the names and in the form that vLLM and SGLang load, in which the nearest key wins."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib import metadata

from auditor.kernels.problem import Problem
from auditor.libraries.engines import Settings, Tables, Tuned
from auditor.libraries.triton_gemms.tables import blockwise_file
from auditor.libraries.triton_gemms.tables_experts import expert_file
from auditor.libraries.triton_gemms.tables_nearest import USUAL_BLOCK, Engine, Variant
from auditor.model.bounds import cdiv
from auditor.model.gpu import Gpu


def _blockwise_names(problem: Problem, gpu: Gpu) -> list[str]:
    return [f"{engine}/{blockwise_file(gpu.name, problem.n, problem.k, engine)}" for engine in Engine]


def _moe_names(problem: Problem, gpu: Gpu) -> list[str]:
    variant = Variant("fp8_w8a8" if problem.dtype == "fp8" else "", USUAL_BLOCK if problem.scaling == "block" else None)
    triton_version = metadata.version("triton").partition("+")[0].replace(".", "_")
    folders = {Engine.VLLM: "vllm", Engine.SGLANG: f"sglang/configs/triton_{triton_version}"}
    return [
        f"{folder}/{expert_file(gpu.name, problem.experts, problem.n // 2, variant, engine)}"
        for engine, folder in folders.items()
    ]


def _writer(names: Callable[[Problem, Gpu], list[str]]) -> Callable[[Sequence[Tuned], Gpu], dict[str, str]]:
    def write(entries: Sequence[Tuned], gpu: Gpu) -> dict[str, str]:
        tables: dict[str, dict[int, Settings]] = defaultdict(dict)
        for entry in sorted(entries, key=lambda entry: entry.time_ns):  # the costlier of two takes a shared key
            for name in names(entry.problem, gpu):
                for m in (entry.m_min, entry.m_max):  # so that every M between them has one as its nearest
                    tables[name][cdiv(m, entry.problem.top_k)] = entry.settings
        return {name: json.dumps(dict(sorted(table.items())), indent=4) + "\n" for name, table in tables.items()}

    return write


SWITCHES = {"triton-blockwise": "vLLM: --linear-backend triton", "triton-moe": "vLLM: --moe-backend triton"}
TABLES = {
    "triton-blockwise": Tables(
        _writer(_blockwise_names),
        "vLLM: copy DIR/vllm/N=*.json into vllm/model_executor/layers/quantization/utils/configs. "
        "SGLang: copy DIR/sglang/N=*.json into sglang/kernels/ops/gemm/configs",
        checked_in="vllm",
    ),
    "triton-moe": Tables(
        _writer(_moe_names),
        "vLLM: set VLLM_TUNED_CONFIG_FOLDER to DIR/vllm. SGLang: set SGLANG_MOE_CONFIG_DIR to DIR/sglang",
        checked_in="vllm",
    ),
}
