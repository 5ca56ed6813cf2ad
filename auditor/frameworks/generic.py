"""Kernels that no library or framework claims, told apart by the words in their names."""

import re
from functools import lru_cache

from auditor.libraries.names import identifier
from auditor.model.kernel import Kernel, Role, gemm
from auditor.model.path import UNRECOGNISED, Path

# These use matrix instructions and may say "gemm", but are no GEMM of the model.
_LOOKALIKES = (
    (Role.ATTENTION, r"flash|fmha|attention|attn|sdpa|(?<![a-z])mla(?![a-z])|mqa_logits|Batch(Prefill|Decode)"),
    (Role.OTHER, r"implicit_(gemm|convolve)|\bigemm_|ImplicitGemm|scudnn|_(fprop|wgrad|dgrad)|conv_(fwd|bwd)|cudnn"),
)
_OTHERS = (
    (Role.COMMUNICATION, r"nccl|rccl|all_?reduce|all_?gather|reduce_?scatter|cross_device_reduce|all_?to_?all|deep_ep"),
    (Role.ATTENTION, r"reshape_and_cache|concat_and_cache|rope|rotary|kvcache"),
    (Role.RECURRENT, r"causal_conv1d|gated_delta|fused_recurrent|^chunk_|gdn_|selective_s(can|tate)"),
    (Role.ROUTER, r"moe_align|topk_?gating|topk_?softmax|grouped_topk"),
    (Role.GEMM, r"gemm|gemv|matmul|mat_?vec|mul_mat|(^|_)b?mm(_|$)"),
    (Role.QUANTISE, r"quant"),
    (Role.CONCAT, r"CatArrayBatchedCopy"),
)
# Templates whose arguments say what they are. Seen bare, they show that the profiler cut names short.
TEMPLATES = frozenset(["device_kernel", "Kernel2", "kentry", "mul_mat_q", "mul_mat_vec_q", "Marlin"])
_IGNORING_CASE = re.IGNORECASE


@lru_cache(maxsize=4096)
def lookalike(name: str) -> Role | None:
    if name.startswith(("Cijk_", "triton_tem_fused_mm", "triton_tem_fused_addmm")) or "GemmUniversal" in name[:120]:
        return None
    start = re.sub("flashinfer", "", name[:200], flags=_IGNORING_CASE)
    return next((role for role, pattern in _LOOKALIKES if re.search(pattern, start, _IGNORING_CASE)), None)


@lru_cache(maxsize=4096)
def other(name: str) -> Kernel:
    kind = identifier(name)
    if kind in ("device_kernel", "Kernel", "Kernel2", "kentry"):  # launchers, named by their argument
        kind = identifier(name.partition("<")[2]) + "_gemm" * ("gemm::kernel" in name[:200])
    if re.search("FillFunctor|direct_copy_kernel|constant_pad", name):
        return Kernel(Role.FILL)
    if re.match("triton_(poi|red|per)_", kind):  # named after every operator that it touches
        return Kernel()
    role = next((role for role, pattern in _OTHERS if re.search(pattern, kind, _IGNORING_CASE)), Role.OTHER)
    return gemm(Path(UNRECOGNISED, kind[:60])) if role == Role.GEMM else Kernel(role)
