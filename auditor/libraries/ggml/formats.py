"""ggml's number types, by the ids that kernel names and GGUF files give them."""

from typing import NamedTuple

from auditor.model.numbers import BF16, FP8, FP16, FP32, MXFP4, NVFP4, NumberType

SUPER_BLOCK = 256


class Format(NamedTuple):
    type: NumberType
    block: int = 1  # values that are stored together, so K is a multiple of it


def _quantised(name: str, block: int, block_bytes: int) -> Format:
    return Format(NumberType(name, 8 * block_bytes / block, "int8"), block)


FORMATS = {
    0: Format(FP32),
    1: Format(FP16),
    2: _quantised("q4_0", 32, 18),
    3: _quantised("q4_1", 32, 20),
    6: _quantised("q5_0", 32, 22),
    7: _quantised("q5_1", 32, 24),
    8: _quantised("q8_0", 32, 34),
    9: _quantised("q8_1", 32, 36),
    10: _quantised("q2_K", SUPER_BLOCK, 84),
    11: _quantised("q3_K", SUPER_BLOCK, 110),
    12: _quantised("q4_K", SUPER_BLOCK, 144),
    13: _quantised("q5_K", SUPER_BLOCK, 176),
    14: _quantised("q6_K", SUPER_BLOCK, 210),
    16: _quantised("iq2_xxs", SUPER_BLOCK, 66),
    17: _quantised("iq2_xs", SUPER_BLOCK, 74),
    18: _quantised("iq3_xxs", SUPER_BLOCK, 98),
    19: _quantised("iq1_s", SUPER_BLOCK, 50),
    20: _quantised("iq4_nl", 32, 18),
    21: _quantised("iq3_s", SUPER_BLOCK, 110),
    22: _quantised("iq2_s", SUPER_BLOCK, 82),
    23: _quantised("iq4_xs", SUPER_BLOCK, 136),
    29: _quantised("iq1_m", SUPER_BLOCK, 56),
    30: Format(BF16),
    34: _quantised("tq1_0", SUPER_BLOCK, 54),
    35: _quantised("tq2_0", SUPER_BLOCK, 66),
    39: Format(MXFP4, 32),
    40: Format(NVFP4, 64),
    41: _quantised("q1_0", 128, 18),
    42: _quantised("q2_0", 64, 18),
    43: Format(FP8),
}
Q8_1 = FORMATS[9].type  # what the activations are quantised to
