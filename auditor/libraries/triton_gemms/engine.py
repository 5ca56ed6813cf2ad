"""vLLM's Triton kernels for block FP8 and for experts. SGLang's are forks of them, and read the same tables."""

from __future__ import annotations

import importlib
from pathlib import Path as File
from types import ModuleType
from typing import TYPE_CHECKING, ClassVar

from auditor.kernels.problem import SCALE_BLOCK, Problem
from auditor.libraries import vllm_ops
from auditor.libraries.engine_search import GROUP_M, STAGES, TILE_K, TILE_M, TILE_N, WARPS, TritonEngine
from auditor.libraries.engines import Bound, Candidate, Settings
from auditor.model.bounds import cdiv
from auditor.model.gpu import Gpu
from auditor.model.path import Path

if TYPE_CHECKING:
    from torch import Tensor

    from auditor.kernels.operands import Operands

# The grid and the batch sizes of vLLM's own tuning scripts.
_AXES = {
    TILE_M: (16, 32, 64, 128, 256),
    TILE_N: (32, 64, 128, 256),
    TILE_K: (64, 128, 256),
    GROUP_M: (1, 16, 32, 64),
    WARPS: (4, 8),
    STAGES: (2, 3, 4, 5),
}
_BATCH_SIZES = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096)
_TRITON_DEFAULTS = {WARPS: 4, STAGES: 3}
_BLOCKWISE_DEFAULT = {TILE_M: 64, TILE_N: 128, TILE_K: 128, GROUP_M: 32, WARPS: 4, STAGES: 2}


def _vllm(layer: str) -> ModuleType:
    return importlib.import_module(f"vllm.model_executor.layers.{layer}")


class _Tabled(TritonEngine):
    axes: ClassVar = _AXES
    table_sizes = _BATCH_SIZES

    def forcing(self, path: Path, problem: Problem) -> list[Candidate]:
        if not (path.tile_m and path.tile_n):
            return []
        shown = {TILE_M: path.tile_m, TILE_N: path.tile_n, TILE_K: path.tile_k, GROUP_M: path.group_m}
        shown |= {WARPS: path.warps, STAGES: path.stages}
        return [self.tuned(_BLOCKWISE_DEFAULT | {key: value for key, value in shown.items() if value})]

    def _starting(self, problem: Problem, table: dict[int, Settings] | None, default: Settings) -> list[Candidate]:
        """The table's nearest entry, then the choice without a table, which the trace may have run with."""
        stock = table[min(table, key=lambda tokens: abs(tokens - problem.tokens))] if table else default
        # vLLM overwrites SPLIT_K, and SGLang's expert kernel does not take it.
        stock, default = (
            _TRITON_DEFAULTS | {key: value for key, value in each.items() if key != "SPLIT_K"}
            for each in (stock, default)
        )
        return [self.tuned(stock, stock=True), self.tuned(default), *self.seeds(stock, problem)]


class Blockwise(_Tabled):
    name = "triton-blockwise"
    families = ("triton-blockwise-fp8",)
    usual_operands = "fp8-block"

    def takes(self, problem: Problem, gpu: Gpu) -> bool:
        return problem.operands == "fp8-block" and problem.is_linear

    def load(self, build: File | None) -> str:
        _vllm("quantization.utils.fp8_utils")
        return vllm_ops.version()

    def candidates(self, problem: Problem, gpu: Gpu) -> list[Candidate]:
        lookup = _vllm("quantization.utils.fp8_utils").get_w8a8_block_fp8_configs
        return self._starting(problem, lookup(problem.n, problem.k, SCALE_BLOCK, SCALE_BLOCK), _BLOCKWISE_DEFAULT)

    def bind(self, candidate: Candidate, problem: Problem, operands: Operands, out: Tensor) -> Bound:
        kernel = _vllm("quantization.utils.fp8_utils")._w8a8_triton_block_scaled_mm
        x, w, matrix, (x_scale, w_scale) = operands.x[0], operands.w[0], out[0], operands.scales
        sizes = (problem.m, problem.n, problem.k, SCALE_BLOCK, SCALE_BLOCK)
        strides = (*x.stride(), *w.T.stride(), *matrix.stride(), *x_scale.stride(), *w_scale.T.stride())
        settings = candidate.settings
        grid = (cdiv(problem.m, int(settings[TILE_M] or 1)) * cdiv(problem.n, int(settings[TILE_N] or 1)),)
        return Bound.writing(lambda: kernel[grid](x, w, matrix, x_scale, w_scale, *sizes, *strides, **settings), out)


class FusedMoe(_Tabled):
    name = "triton-moe"
    families = ("triton-moe",)

    def takes(self, problem: Problem, gpu: Gpu) -> bool:
        return problem.experts > 0 and problem.operands in ("bf16", "fp16", "fp8-block", "fp8-tensor")

    def load(self, build: File | None) -> str:
        _vllm("fused_moe.fused_moe")
        return vllm_ops.version()

    def candidates(self, problem: Problem, gpu: Gpu) -> list[Candidate]:
        moe, dtype = _vllm("fused_moe.fused_moe"), "fp8_w8a8" if problem.dtype == "fp8" else None
        block, experts, width = _block_shape(problem), problem.experts, problem.n // 2
        table = moe.get_moe_configs(experts, width, dtype, *(block or (0, 0)))
        default = moe.get_default_config(problem.tokens, experts, width, problem.k, problem.top_k, dtype, block)
        return self._starting(problem, table, default)

    def bind(self, candidate: Candidate, problem: Problem, operands: Operands, out: Tensor) -> Bound:
        package, moe, layer = _vllm("fused_moe"), _vllm("fused_moe.fused_moe"), operands.experts
        assert layer is not None

        def launch() -> Tensor:
            with package.override_config(candidate.settings):
                return moe.fused_experts_impl(
                    operands.x[0],
                    operands.w,
                    layer.w_out,
                    layer.shares,
                    layer.ids,
                    use_fp8_w8a8=problem.dtype == "fp8",
                    global_num_experts=problem.experts * problem.ep,
                    expert_map=layer.local_ids,
                    w1_scale=operands.w_scale,
                    w2_scale=layer.w_out_scale,
                    block_shape=_block_shape(problem),
                )

        return Bound.returning(launch)


def _block_shape(problem: Problem) -> list[int] | None:
    return [SCALE_BLOCK, SCALE_BLOCK] if problem.scaling == "block" else None


ENGINES = (Blockwise(), FusedMoe())
