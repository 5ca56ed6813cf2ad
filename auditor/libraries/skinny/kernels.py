"""vLLM compiles its skinny GEMMs once for each number of tokens, which is their last template argument."""

import re
from functools import lru_cache

from auditor.libraries.decoding import within_decoded_shape
from auditor.libraries.names import CACHED_NAMES, identifier, integers, template_args, type_in
from auditor.model.bounds import Shape
from auditor.model.gemm import Gemm, Operand
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, Role
from auditor.model.numbers import FP8
from auditor.model.path import Path
from auditor.model.signature import Signature

FAMILIES = ("vllm-skinny",)


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    return _named(name) if "wvSpl" in name or "LLGemm1" in name else None


fits = within_decoded_shape(decode)


@lru_cache(CACHED_NAMES)
def _named(name: str) -> Kernel | None:
    kind = identifier(name)
    found = re.fullmatch(r"wvSpli?tK(Q|rc)?_(hf_(?:sml_|big_)?)?(\w*)|(LLGemm1)\w*", kind)
    if not found:
        return None
    variant, plain, unfamiliar, one_token = found.groups()
    path = Path("vllm-skinny", "LLMM1" if one_token else "wvSplitK" + (variant or ""))
    if unfamiliar:  # such as the int4 kernels
        return Kernel(Role.GEMM, Path("vllm-skinny", kind.rstrip("_")), Gemm())
    operand = Operand(FP8, "tensor") if variant == "Q" else Operand(type_in(name))
    numbers = integers(template_args(name, kind))
    tokens = 1 if one_token else numbers[-1] if plain and len(numbers) == 6 else 0
    shape = Shape.of("name", m=tokens) if tokens > 0 else Shape()
    return Kernel(Role.GEMM, path, Gemm(shape, operand, operand, layout="tn", grouped=False))
