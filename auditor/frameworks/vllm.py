"""vLLM. SGLang took several of these kernels over, with their names and grids."""

import re
from functools import cache, partial

from auditor.frameworks.framework import Framework, Operator, Weights
from auditor.libraries.names import NUMBER, dtype_in, identifier, integers, template_args
from auditor.model.bounds import Bounds, Box, Groups, Shape, cdiv
from auditor.model.copying import changed
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, Role
from auditor.model.signature import Signature
from auditor.model.step import Phase, Step

GROUP = 128
THREADS_PER_GROUP = 16
MAX_BLOCK_THREADS = 1024
SAMPLER_BLOCK = 1024  # logits for each workgroup
EXPERT_ALIGNMENTS = (128, 64, 32, 16)  # each expert's rows are padded to one of these; on Hopper to the first
_STEP = re.compile(rf"execute_(?:\d+_)?context_\d+\((?:sq)?{NUMBER}\w*\)_generation_\d+\((?:sq)?{NUMBER}\w*\)")
# Kernels with one workgroup a token along x: their role, and the scaling of the GEMM that reads their output.
_ONE_ROW_EACH = {
    "reshape_and_cache_kernel": (Role.ATTENTION, ""),
    "reshape_and_cache_flash_kernel": (Role.ATTENTION, ""),
    "reshape_and_cache_kernel_flash": (Role.ATTENTION, ""),
    "reshape_and_cache_kernel_flash_diffkv": (Role.ATTENTION, ""),
    "concat_and_cache_mla_kernel": (Role.ATTENTION, ""),
    "concat_and_cache_ds_mla_kernel": (Role.ATTENTION, ""),
    "rotary_embedding_kernel": (Role.ROTARY, ""),
    "fused_add_rms_norm_kernel": (Role.NORM, ""),
    "FusedAddRMSNormKernel": (Role.NORM, ""),
    "rms_norm_kernel": (Role.PLAIN_NORM, ""),
    "RMSNormKernel": (Role.PLAIN_NORM, ""),
    "fused_add_rms_norm_static_fp8_quant_kernel": (Role.NORM, "tensor"),
    "rms_norm_static_fp8_quant_kernel": (Role.NORM, "tensor"),
    "rms_norm_dynamic_per_token_quant_kernel": (Role.NORM, "tensor"),
    "rms_norm_per_block_quant_kernel": (Role.NORM, "block"),
    "activation_kernel": (Role.ACTIVATION, ""),
    "act_and_mul_kernel": (Role.ACTIVATION, ""),
    "swigluoai_and_mul_kernel": (Role.ACTIVATION, ""),
    "act_and_mul_quant_kernel": (Role.ACTIVATION, "tensor"),
    "silu_and_mul_per_block_quant_kernel": (Role.ACTIVATION, "block"),
    "dynamic_per_token_scaled_fp8_quant_kernel": (Role.QUANTISE, "tensor"),
    "dynamic_per_token_scaled_fp8_quant_kernel_strided": (Role.QUANTISE, "tensor"),
    "scaled_fp8_quant_kernel_strided": (Role.QUANTISE, "tensor"),
    "scaled_fp8_quant_kernel_strided_dynamic": (Role.QUANTISE, "tensor"),
    "scaled_fp8_quant_kernel_strided_group_shape": (Role.QUANTISE, "tensor"),
}
# Other libraries reuse those names with other grids. A Triton kernel has no namespace.
_SAME_GRIDS = re.compile(r"vllm::|flashinfer::|sgl_hip::|^rotary_embedding_kernel<|^\w+$|^\w*scaled_fp8_quant")
_BETWEEN_STEPS = re.compile(
    r"_(compute_slot_mappings?|prepare_pos_seq_lens|prepare_prefill_inputs|gather_block_tables|post_update"
    r"|combine_sampled_and_draft_tokens|topk_topp)_kernel|rejection_\w*sample_kernel|eagle_\w+_kernel"
)


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    kind = identifier(name)
    args = template_args(name, kind)
    if kind in _ONE_ROW_EACH:
        return _one_row_each(kind, name, launch, gpu)
    count = launch.workgroups
    match kind:
        case "_gumbel_sample_kernel":
            vocabulary = Bounds.tiles(launch.grid[1], SAMPLER_BLOCK) if launch.has_axes else None
            return Kernel(Role.SAMPLE, rows=_rows(launch), vocabulary=vocabulary)
        case "per_token_group_quant_8bit_kernel" if args and dtype_in(args[0]):
            groups_each = launch.threads // THREADS_PER_GROUP
            return _quantiser(count if groups_each in (1, 2, 4, 8, 16) else 0, groups_each, size_is_known=False)
        case "per_token_group_quant_8bit_register_kernel" if integers(args) == [GROUP]:
            return _quantiser(count, 32)
        case "silu_and_mul_per_block_quant_vec_kernel" if integers(args) == [GROUP]:
            return changed(_quantiser(count, 16), role=Role.ACTIVATION, gated=True)
        case "per_token_group_quant_8bit_packed_register_kernel":
            return _packed_quantiser(integers(args), launch)
        case "_fwd_kernel_ep_scatter_1" | "_fwd_kernel_ep_scatter_2":
            return Kernel(Role.ROUTER)
        case "_fwd_kernel_ep_gather":
            return Kernel(Role.OTHER)
        case "_silu_mul_per_token_group_quant_fp8_colmajor":
            padded_rows = 8 * _rows(launch)
            return Kernel(Role.ACTIVATION, fits_pairs=partial(_pads_to, padded_rows, gpu) if padded_rows else None)
    if re.fullmatch(r"_per_token_group_quant_(fp8|8bit)(_colmajor)?", kind):
        return _quantiser(count, 1, size_is_known=False)
    return Kernel(Role.SAMPLE) if _BETWEEN_STEPS.fullmatch(kind) else None


def _rows(launch: Signature) -> int:
    return launch.grid[0] if launch.has_axes else 0


def _one_row_each(kind: str, name: str, launch: Signature, gpu: Gpu) -> Kernel:
    role, feeds = _ONE_ROW_EACH[kind]
    rows = _rows(launch) if _SAME_GRIDS.search(name) else 0
    kernel = Kernel(role, rows=rows, feeds=feeds, gated="_and_mul" in kind)
    if not rows:
        return kernel
    if kind == "silu_and_mul_per_block_quant_kernel" and (group := integers(template_args(name, kind))):
        return changed(kernel, shape=Shape.of("quantiser", m=rows, k=launch.grid[1] * group[-1]))
    if feeds:
        return changed(kernel, shape=Shape.of("quantiser", m=rows))
    if name.startswith("vllm::act_and_mul_kernel") and dtype_in(name) in ("bf16", "fp16"):
        return changed(kernel, likely_shape=_activation_width(launch.threads, gpu))
    return kernel


@cache
def _activation_width(threads: int, gpu: Gpu) -> Shape:
    """A thread takes one value or a vector of 16 bytes, and from Blackwell on of 32, until the block is full."""
    if threads >= MAX_BLOCK_THREADS:
        return Shape()
    vectors = (1, 8) if re.fullmatch(r"sm[789]\d", gpu.arch) else (1, 8, 16)
    return Shape.any_of("activation", (Box(k=Bounds.exactly(threads * values)) for values in vectors))


def _quantiser(workgroups: int, groups_each: int, size_is_known: bool = True) -> Kernel:
    """The last workgroup may be partly empty."""
    counts = range((workgroups - 1) * groups_each + 1, workgroups * groups_each + 1)
    return Kernel(Role.QUANTISE, feeds="block", groups=Groups(counts, GROUP, size_is_known) if workgroups else None)


def _packed_quantiser(numbers: list[int], launch: Signature) -> Kernel:
    """Packed scales round M up to 4 and K up to 512. K lies along x up to vLLM 0.23, and along y from 0.24."""
    if len(numbers) != 3 or numbers[0] != GROUP or min(numbers) < 1 or not launch.has_axes:
        return Kernel(Role.QUANTISE, feeds="block")
    _, groups_each, rows_each = numbers
    boxes = []
    for row_blocks, group_blocks in (launch.grid[:2], launch.grid[1::-1]):
        m, k = Bounds.tiles(row_blocks, rows_each), Bounds.tiles(group_blocks, groups_each * GROUP)
        boxes.append(Box(m=Bounds(max(m.low - 3, 1), m.high), k=Bounds(max(k.low - 3 * GROUP, 1), k.high)))
    return Kernel(Role.QUANTISE, shape=Shape.any_of("quantiser", boxes), feeds="block")


def _pads_to(padded_rows: int, gpu: Gpu, pairs: int, experts: int) -> bool:
    """The grouped GEMM's buffer has room for every expert's padding; newer releases count only those with a pair."""
    return any(
        cdiv(pairs + padded_experts * (alignment - 1), alignment) * alignment == padded_rows
        for alignment in (EXPERT_ALIGNMENTS[:1] if gpu.arch == "sm90" else EXPERT_ALIGNMENTS)
        for padded_experts in (experts, min(pairs, experts))
    )


def step_mark(text: str) -> Step | None:
    found = _STEP.match(text)
    if not found:
        return None
    prompt_tokens, generated_tokens = int(found[1]), int(found[2])
    return Step(prompt_tokens + generated_tokens, Phase.PREFILL if prompt_tokens else Phase.DECODE)


FRAMEWORK = Framework(
    "vllm",
    decode,
    telltale=r"vllm::|_compute_slot_mapping|^reshape_and_cache_kernel_flash|^execute_(\d+_)?context_",
    operators={
        "_C::cutlass_scaled_mm": Operator(1, 2, Weights.K_BY_N),
        "_C::cutlass_scaled_fp4_mm": Operator(1, 2, Weights.N_BY_K),
        "_C::gptq_marlin_gemm": Operator(0, 0, Weights.OPAQUE),
        "_C::machete_mm": Operator(0, 0, Weights.OPAQUE),
        "_C::marlin_gemm": Operator(0, 0, Weights.OPAQUE),
        "aiter::gemm_a16w16": Operator(0, 1, Weights.N_BY_K),
        "aiter::gemm_a8w8_blockscale": Operator(0, 1, Weights.N_BY_K),
        "vllm::fp8_gemm_nt_op": Operator(0, 2, Weights.N_BY_K),
        "vllm::rocm_unquantized_gemm": Operator(0, 1, Weights.N_BY_K),
        "vllm::w8a8_triton_block_scaled_mm_func": Operator(0, 1, Weights.N_BY_K),
    },
    mark_prefix="execute_",
    step_mark=step_mark,
)
