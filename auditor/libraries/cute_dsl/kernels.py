"""The DSL names a kernel `kernel_cutlass_`, then its module and class, then `_object_at_` and its arguments' types."""

import re
from functools import lru_cache

from auditor.libraries.names import CACHED_NAMES
from auditor.model.gemm import Gemm, Operand
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, Role
from auditor.model.numbers import BF16, FP4, FP8
from auditor.model.path import Path
from auditor.model.signature import Signature

FAMILIES = ("cute-dsl",)
_PREFIX = "kernel_cutlass_"
_GEMM = re.compile(r"Gemm(?!a)|Mega[Mm]o[Ee]|MoE(?:Dynamic|Static|Micro|Direct|Gated|Tiny)|FusedMoe|_gemm_sm\d")


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    return _named(name) if name.startswith(_PREFIX) else None


@lru_cache(CACHED_NAMES)
def _named(name: str) -> Kernel | None:
    owner, _, arguments = name.removeprefix(_PREFIX).partition("_object_at")
    if not _GEMM.search(owner):
        return None
    found = re.search(r"[A-Z]\w*", owner)
    kind = found[0] if found else owner
    block_scaled = "blockscaled" in owner.lower()
    # A scale's type is spelled like an operand's, so FP8 in the name of a block-scaled kernel proves nothing.
    if "Bf16Fp4" in kind or "W4A16" in kind:
        w, x = Operand(FP4, "block"), Operand(BF16)
    elif "f4E2M1" in arguments:
        w = x = Operand(FP4, "block")
    elif "Blockwise" in kind:
        w = x = Operand(FP8, "block")
    else:
        w = x = Operand(scaling="block" if block_scaled else None)
    experts = "moe" in kind.lower()
    gemm = Gemm(w=w, x=x, grouped=experts or "Grouped" in kind or "grouped" in owner)
    path = Path("cute-dsl", kind.removesuffix("Kernel")[:60])
    return Kernel(Role.GEMM, path, gemm, whole_mlp=experts and "Gemm" not in kind and "Phase" not in kind)
