"""DeepGEMM as vLLM wraps it, which shares vLLM's cache of compiled kernels."""

from __future__ import annotations

import os
from pathlib import Path as File
from typing import TYPE_CHECKING

from auditor.kernels.problem import SCALE_BLOCK, Problem, Unsupported
from auditor.libraries import vllm_ops
from auditor.libraries.engines import Bound, Candidate, Engine, Twin
from auditor.model.bounds import cdiv
from auditor.model.gpu import Gpu

if TYPE_CHECKING:
    from torch import Tensor

    from auditor.kernels.operands import Operands

SCALE_ROW_ALIGNMENT = 4  # TMA reads 16 bytes of float32 scales at a time


def _takes_operands(problem: Problem, gpu: Gpu) -> bool:
    runs_here = not gpu.arch or gpu.arch.startswith(("sm90", "sm10", "sm12"))
    is_block_fp8 = problem.operands == "fp8-block" and problem.output_type == "bf16"
    return runs_here and is_block_fp8 and problem.k % SCALE_BLOCK == 0


def _as_loaded(w: Tensor, scale: Tensor | None) -> tuple[Tensor, Tensor]:
    """Weights with their scales in this GPU's layout, which vLLM makes once."""
    from vllm.model_executor.layers.quantization.utils import fp8_utils

    return fp8_utils.deepgemm_post_process_fp8_weight_block(w, scale, (SCALE_BLOCK, SCALE_BLOCK), use_e8m0=False)


class Dense(Engine):
    name = "deepgemm"
    families = ("deepgemm",)
    usual_operands = "fp8-block"
    compiles = True

    def takes(self, problem: Problem, gpu: Gpu) -> bool:
        return _takes_operands(problem, gpu) and problem.is_linear and problem.n % 64 == 0

    def load(self, build: File | None) -> str:
        os.environ["VLLM_USE_DEEP_GEMM"] = "1"  # the user's shell may still hold the setting that the trace ran with
        from vllm.utils import deep_gemm

        if not deep_gemm.is_deep_gemm_supported():
            raise Unsupported("vLLM finds no DeepGEMM for this GPU")
        return vllm_ops.version()

    def bind(self, candidate: Candidate, problem: Problem, operands: Operands, out: Tensor) -> Bound:
        from vllm.utils import deep_gemm

        if self.name not in operands.prepared:
            operands.prepared[self.name] = _as_loaded(operands.w[0], operands.w_scale)
        x_scale, _ = operands.blas_scales(cdiv(problem.m, SCALE_ROW_ALIGNMENT) * SCALE_ROW_ALIGNMENT)
        x, w, matrix = (operands.x[0], x_scale[: problem.m]), operands.prepared[self.name], out[0]
        return Bound.writing(lambda: deep_gemm.fp8_gemm_nt(x, w, matrix), out)


class Grouped(Dense):
    """The steps of vLLM's DeepGemmExperts: quantise, sort by expert, multiply, activate, multiply and gather."""

    name = "deepgemm-moe"

    def takes(self, problem: Problem, gpu: Gpu) -> bool:
        return _takes_operands(problem, gpu) and problem.experts > 0 and problem.n % (2 * SCALE_BLOCK) == 0

    def bind(self, candidate: Candidate, problem: Problem, operands: Operands, out: Tensor) -> Bound:
        from vllm.model_executor.layers.fused_moe import deep_gemm_utils
        from vllm.model_executor.layers.quantization.utils import fp8_utils
        from vllm.utils import deep_gemm

        layer = operands.experts
        assert layer is not None
        if self.name not in operands.prepared:
            pairs = ((operands.w, operands.w_scale), (layer.w_out, layer.w_out_scale))
            operands.prepared[self.name] = [_as_loaded(w, scale) for w, scale in pairs]
        w_in, w_out = operands.prepared[self.name]

        def launch() -> None:
            x, x_scale = fp8_utils.per_token_group_quant_fp8(operands.x[0], SCALE_BLOCK)
            x, x_scale, row_experts, origins, alignment = deep_gemm_utils.deepgemm_moe_permute(
                x, x_scale, layer.ids, problem.experts, expert_map=layer.local_ids, expert_tokens_meta=None
            )
            hidden, by_pair = out.new_empty((len(x), problem.n)), out.new_empty((len(x), problem.k))
            with deep_gemm.mk_alignment_scope(alignment):
                deep_gemm.m_grouped_fp8_gemm_nt_contiguous((x, x_scale), w_in, hidden, row_experts)
                activated = fp8_utils.silu_mul_per_token_group_quant_fp8_colmajor(hidden)
                deep_gemm.m_grouped_fp8_gemm_nt_contiguous(activated, w_out, by_pair, row_experts)
            deep_gemm_utils.deepgemm_unpermute_and_reduce(
                by_pair, layer.ids, layer.shares, origins, layer.local_ids, out[0]
            )

        return Bound.writing(launch, out)


ENGINES = (Dense(), Grouped())
TWINS = {"deepgemm": Twin(specialised=True)}
