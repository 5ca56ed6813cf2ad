"""vLLM's ROCm kernels for a handful of tokens."""

import re

from auditor.libraries.names import dtype_in, identifier, integers, template_args
from auditor.model.bounds import Shape
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, gemm
from auditor.model.path import Path
from auditor.model.signature import Signature

FAMILIES = ("vllm-skinny",)


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    kind = identifier(name)
    found = re.match(r"wvSpli?tK(Q|rc)?|LLGemm1", kind)
    if not found:
        return None
    label = "LLMM1" if found[0] == "LLGemm1" else "wvSplitK" + (found[1] or "")
    path = Path("vllm-skinny", label, "fp8" if found[1] == "Q" else dtype_in(name))
    numbers = integers(template_args(name, kind))
    tokens = 1 if label == "LLMM1" else numbers[-1] if "_hf_" in kind and len(numbers) == 6 else 0
    return gemm(path, Shape.of("name", m=tokens))
