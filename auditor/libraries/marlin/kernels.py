"""Marlin's names hold its types and its tile. Its grid is a multiple of the number of SMs."""

import re
from dataclasses import replace
from functools import lru_cache

from auditor.libraries.decoding import UNKNOWN_TILE, tiled, within_decoded_shape
from auditor.libraries.names import CACHED_NAMES, integers, template_args, type_in
from auditor.model.bounds import Bounds, Shape
from auditor.model.gemm import Gemm, Operand
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, Role
from auditor.model.numbers import BF16, FP4, FP8, FP16, INT4, INT8, MXFP4, MXFP8, NVFP4, NumberType
from auditor.model.path import Path
from auditor.model.signature import Signature

FAMILIES = ("marlin",)
TEMPLATES = ("Marlin",)
BLOCK = 16  # the name counts the tile's sides and a scale's group in these
MOST_M_BLOCKS = 4  # a call with more rows starts with launches of this tile
_LEAST_TYPE_ID = 1 << 20  # packed scalar types are far larger than any size
# By exponent bits and total bits.
_TYPES = {(0, 4): INT4, (0, 8): INT8, (2, 4): FP4, (4, 8): FP8, (5, 8): FP8, (5, 16): FP16, (8, 16): BF16}
_MICROSCALED = {(FP4, 16): NVFP4, (FP4, 32): MXFP4, (FP8, 32): MXFP8}  # by the values that share a scale


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    return _named(name) if "Marlin" in name else None


fits = within_decoded_shape(decode)


@lru_cache(CACHED_NAMES)
def _named(name: str) -> Kernel | None:
    found = re.search(r"(?:^|(marlin\w*)::)Marlin(?:_24|MoE)?\b", name)
    if not found:
        return None
    args = template_args(name, "Marlin")
    grouped = "moe" in found[1] if found[1] else None
    type_ids = [each for each in integers(args) if each >= _LEAST_TYPE_ID]
    sizes = [each for each in integers(args) if each < _LEAST_TYPE_ID]
    if len(sizes) < 6 or not type_ids or min(sizes[:5]) < 1:
        return Kernel(Role.GEMM, Path("marlin", UNKNOWN_TILE), Gemm(grouped=grouped))
    threads, m_blocks, n_blocks, k_blocks, stages, group_blocks = sizes[:6]
    if len(type_ids) > 2:  # newer vLLM: activations, weights, output and scales
        x, w, out = map(_scalar_type, type_ids[:3])
    else:  # older vLLM, and SGLang: the activations' C++ type, then the weights
        x, w, out = type_in(args[0]), _scalar_type(type_ids[0]), type_in(args[0])
    w = _MICROSCALED.get((w, group_blocks * BLOCK), w) if w else None
    # The flag for a tile of 8 tokens follows the four sizes. vLLM 0.8 has none, and another flag after the stages.
    flag_at = len(type_ids) + 4 if len(type_ids) > 2 else len(type_ids) + 5
    m_is_8 = args[flag_at : flag_at + 1] == ["true"]
    path = tiled("marlin", 8 if m_is_8 else m_blocks * BLOCK, n_blocks * BLOCK, k_blocks * BLOCK)
    path = replace(path, warps=threads // 32 or None, stages=stages)
    gemm = Gemm(w=Operand(w), x=Operand(x), out=out, layout="preshuffled", grouped=grouped)
    if grouped is not False:
        return Kernel(Role.GEMM, path, gemm)
    # A large M is cut into several launches, so a small tile may be the remainder of one: no upper bound follows.
    shape = Shape.of("name", m=Bounds((m_blocks - 1) * BLOCK + 1))
    return Kernel(Role.GEMM, path, replace(gemm, shape=shape), splits_call=m_blocks == MOST_M_BLOCKS)


def _scalar_type(type_id: int) -> NumberType | None:
    """vLLM packs a type's exponent bits, mantissa bits and sign into its id, from the lowest byte up."""
    exponent_bits, mantissa_bits, sign_bits = type_id & 0xFF, type_id >> 8 & 0xFF, type_id >> 16 & 1
    return _TYPES.get((exponent_bits, exponent_bits + mantissa_bits + sign_bits))
