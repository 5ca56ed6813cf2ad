"""Kernels that no library or framework claims, told apart by the words in their names."""

import re
from functools import lru_cache
from itertools import pairwise

from auditor.libraries import parts
from auditor.libraries.names import CACHED_NAMES, qualified
from auditor.model.gemm import Gemm
from auditor.model.kernel import Kernel, Role
from auditor.model.path import UNRECOGNISED, Path


def _terms(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A term is one word of a name, or two neighbours joined, in lower case and without digits:
# `rms_norm`, `RMSNorm` and `rmsnorm2d` all have the term `rmsnorm`.
_CONVOLUTION = _terms(
    "implicitgemm implicitconvolve igemm scudnn hcudnn fprop wgrad dgrad convfwd convbwd cudnn miopen winograd"
    " convolution convolve gcgemm depthwise"
)
_ATTENTION = _terms(
    "flash fmha attention attn sdpa mla mha xqa mqa gqa mqalogits batchprefill batchdecode singledecode singleprefill"
    " fattn sage mergestates mergestate reducesegments pagedkv pa flashmla"
)
_PLANNING = _terms("prepare metadata plan")  # attention's set-up, which may run once a step and outside any layer
_ROTARY = _terms("rope mrope rotary sbhd")
_AROUND_ATTENTION = _terms("kvcache kvbuffer andcache kvwrite kvindices storekv kcache indexer")
_TRITON_ATTENTION = re.compile(r"_fwd_(grouped_)?kernel(_stage\d\w*|_unified)?")  # as SGLang and vLLM name it
_MOVES_ROWS = _terms("allgather reducescatter alltoall deepep internode intranode sendrecv mori pplx")
_COMMUNICATION = _MOVES_ROWS | _terms(
    "nccl rccl msccl mscclpp nvshmem allreduce crossdevice multimem lamport quickreduce"
)
_RECURRENT = _terms(
    "causalconv gateddelta deltarule recurrent gdn gdr kda selectivescan selectivestate ssm mamba wkv rwkv chunkfwd"
)
_ROUTER = _terms(
    "moealign moesort moesorting topkgating topksoftmax topksigmoid groupedtopk topkforward moetopk topkmoe gatetopk"
    " moefused sumgate routing router route bitmatrix epscatter experttokens expertnum expertoffsets expertmaps"
    " moepermute moesoftmax expandinput shufflerows alignblock expertprefix"
)
_SAMPLE = _terms("sampler sampling gumbel logprobs penalties rejection topp")
_GEMM = _terms("matmul matvec mulmat mm bmm addmm linear gemms")
_GEMM_ENDINGS = ("gemm", "gemv")
# With these, a GEMM's word names the GEMM that the kernel sets up.
_SETUP = _terms("starts strides repack prepack problemsizes tensormaps")
_NORM = _terms("qknorm rmsnorm layernorm norm rms rmsnormfwd")
_RESIDUAL = _terms("add residual")
_GATED_ACTIVATION = _terms("andmul silumul gelumul swiglu geglu doactivation gatedactivation activationkernel")
_QUANTISE = _terms("quant quantize quantise quantization castto cvtfp tofp scalex")
# Kernels that run on matrix units or do an expert layer's work may be GEMMs whatever else their names say.
_MAYBE_GEMM = _terms("mma mfma wmma wgmma xdl mlp ffn fc lora proj gateup fusedmoe fmoe")
_NO_GEMM = _terms(
    # Libraries and runtimes
    " native atcuda cub thrust rocprim hipcub rocclr nvfuser cufft fft curand cunn"
    # Arithmetic on each element
    " elementwise pointwise unary binary bcast add addition sub subtract mul multiply div divide scale scalar clamp"
    " axpy saxpy silu gelu relu sigmoid tanh softcap softplus exp log sqrt activation act dropout hadamard round"
    # Moving data
    " copy cpy memcpy memset fill zero zeros init initialize cat concat pad transpose permute unpermute shuffle"
    " swizzle interleave gather scatter index indices rows embedding embed cast convert dequant dequantize pack unpack"
    " repack reshape split merge swap store write set get nchw nhwc ptrs col reorder reconstruct downcast conv"
    " tensorop upscale pool repeat roll arange diag"
    # Reductions and sampling
    " reduce reduction sum mean max min amax argmax argmin cumsum scan sort argsort count bincount softmax logsumexp"
    " topk topp top sample sampled sampling sampler gumbel logits logit logprob logprobs penalty penalties temperature"
    " rejection verify bitmask loss entropy groupnorm batchnorm bn adam adamw finalize combine"
    # An engine's bookkeeping
    " prepare update metadata mapping mappings position positions pos slot slots tables table tokens token lens"
    " offsets cache eagle draft tree mask flags barrier sync wait delay sleep spin starts strides problemsizes indptr"
    " alloc advance accept badwords nans resample sorts ids absmax acc tri sgd"
)
# Their first template argument that is no number or target says what they run.
_LAUNCHERS = ("device_kernel", "::Kernel", "::Kernel2", "::kentry")
_LAUNCHED = re.compile(r"<(?:\d+,|[\w:]+_t,)*(.*)")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_INDUCTOR_REDUCTIONS = ("triton_red_", "triton_per_", "triton_spl_")
_INDUCTOR_WITHOUT_TEMPLATE = ("triton_poi_", "triton_for_", *_INDUCTOR_REDUCTIONS)
# aten's own products, which Inductor turns into reductions for one row. It never does that to a custom operator.
_ATEN_PRODUCT = re.compile(r"(?<!scaled)(?<!machete)(?<!_int)_(mm|addmm|bmm|mv)_")
# Always templates, so a bare one shows that the profiler kept only short names.
_TEMPLATES = frozenset(
    ["vectorized_elementwise_kernel", *(name for each in parts("kernels") for name in getattr(each, "TEMPLATES", ()))]
)
_ROLES = {role: Kernel(role) for role in Role}
HEAD_CHARS = 300  # words past this are arguments, which say little of the kernel


def is_cut_short(name: str) -> bool:
    """Whether the profiler dropped a name's template arguments, or its end. `name` is as the trace has it."""
    if name.endswith(("...", "…")) or name.removeprefix("void ").rpartition("::")[2] in _TEMPLATES:
        return True
    # The `enable_if` of a whole name may hold a bare `>` or `<`, but such a name ends with its parameters.
    return name.count("<") > name.count(">") and not name.endswith(")")


def lookalike(name: str) -> Role | None:
    """The role of an attention or convolution kernel that a GEMM library might take for its own."""
    if "emm" not in name or name.startswith(("Cijk_", "triton_tem_")) or "GemmUniversal" in name[:120]:
        return None
    terms = _terms_of(_head(name))
    if not terms.isdisjoint(_CONVOLUTION):
        return Role.OTHER
    return None if terms.isdisjoint(_ATTENTION) else Role.ATTENTION


def other(name: str) -> Kernel:
    """OTHER only for a kernel that is known to be no GEMM, and UNKNOWN where nothing is known."""
    if name.startswith(_INDUCTOR_WITHOUT_TEMPLATE):
        return _ROLES[_inductor_role(name)]
    if "FillFunctor" in name or "direct_copy_kernel" in name or "constant_pad" in name:
        return _ROLES[Role.FILL]
    return _by_words(_head(name))


@lru_cache(CACHED_NAMES)
def _by_words(head: str) -> Kernel:
    role = _role(head)
    if role == Role.COMMUNICATION:
        return Kernel(role, moves_rows="::ep::" in head or not _terms_of(head).isdisjoint(_MOVES_ROWS))
    if role != Role.GEMM:
        return _ROLES[role]
    label = head.rpartition("::")[2][:60]
    return Kernel(Role.GEMM, Path(UNRECOGNISED, label), Gemm(grouped=True if "moe" in label.lower() else None))


def gemm_if_alone(name: str) -> Kernel | None:
    """What an Inductor reduction is when no GEMM runs beside it. Beside one, it is only named after that GEMM."""
    if not name.startswith(_INDUCTOR_REDUCTIONS) or not _ATEN_PRODUCT.search(name):
        return None
    return Kernel(Role.GEMM, Path("triton-inductor", "reduction", math="simt"), Gemm(grouped=False))


def _head(name: str) -> str:
    """The function's name with its namespaces, or that of what it launches."""
    head = qualified(name)
    if head.endswith(_LAUNCHERS) and (found := _LAUNCHED.match(name.partition(head)[2])):
        head = qualified(found[1])
    return head.partition("_object_at")[0].partition("_tensorptr")[0][:HEAD_CHARS]  # CuTe DSL appends argument types


@lru_cache(CACHED_NAMES)
def _terms_of(text: str) -> frozenset[str]:
    words = " ".join(_WORD.findall(text.replace("TopK", "Topk").replace("MoE", "Moe"))).lower().split()
    # Two single letters, as in `f0_c1`, make no word.
    return frozenset([*words, *(first + second for first, second in pairwise(words) if len(first + second) > 2)])


def _inductor_role(name: str) -> Role:
    """Inductor names a kernel after every operator that it fuses, and some that it only touches."""
    if "constant_pad" in name:
        return Role.FILL
    if name.startswith(_INDUCTOR_REDUCTIONS):
        return Role.PLAIN_NORM if "layer_norm" in name or "rms_norm" in name or "rsqrt" in name else Role.OTHER
    is_gated = "_mul_" in name and ("silu" in name or "gelu" in name) and ("slice" in name or "split" in name)
    return Role.ACTIVATION if is_gated else Role.OTHER


def _role(head: str) -> Role:
    terms = _terms_of(head)
    if not terms.isdisjoint(_CONVOLUTION):
        return Role.OTHER
    if not terms.isdisjoint(_ATTENTION) or _TRITON_ATTENTION.fullmatch(head):
        return Role.ATTENTION if _terms_of(head.rpartition("::")[2]).isdisjoint(_PLANNING) else Role.OTHER
    if not terms.isdisjoint(_RECURRENT) or head.startswith(("chunk_", "_chunk_")):
        return Role.RECURRENT
    if _says_gemm(head) and terms.isdisjoint(_SETUP):
        return Role.FINISH if "reduce" in terms and terms.isdisjoint(_COMMUNICATION) else Role.GEMM
    if not terms.isdisjoint(_COMMUNICATION) or "::ep::" in head:
        return Role.COMMUNICATION
    if not terms.isdisjoint(_AROUND_ATTENTION):
        return Role.ATTENTION
    if not terms.isdisjoint(_ROTARY):
        return Role.ROTARY
    if not terms.isdisjoint(_SAMPLE) or head.endswith("_sample_kernel"):
        return Role.SAMPLE
    if "finalizemoe" in terms:  # sums the experts' outputs, though it may be named after routing
        return Role.OTHER
    if not terms.isdisjoint(_ROUTER):
        return Role.ROUTER
    if not _terms_of(head.rpartition("::")[2]).isdisjoint(_MAYBE_GEMM):
        return Role.UNKNOWN
    if not terms.isdisjoint(_NORM) and terms.isdisjoint(("groupnorm", "batchnorm")):
        return Role.PLAIN_NORM if terms.isdisjoint(_RESIDUAL) else Role.NORM
    if not terms.isdisjoint(_GATED_ACTIVATION):
        return Role.ACTIVATION
    if not terms.isdisjoint(_QUANTISE):
        return Role.QUANTISE
    if "catarray" in terms:
        return Role.CONCAT
    return Role.UNKNOWN if terms.isdisjoint(_NO_GEMM) else Role.OTHER


def _says_gemm(head: str) -> bool:
    """By the function's own name. A GEMM library's namespace also holds kernels that are no GEMM."""
    if "gemm::kernel::" in head:
        return True
    function = head.rpartition("::")[2].replace("deep_gemm", "").replace("deepgemm", "")  # kernels that feed it
    terms = _terms_of(function)
    if "upsample" in terms:  # its `linear` is an interpolation
        return False
    return not terms.isdisjoint(_GEMM) or any(term.endswith(_GEMM_ENDINGS) for term in terms)
