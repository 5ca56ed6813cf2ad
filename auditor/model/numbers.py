"""Number types. A library adds those that only it has."""

from dataclasses import dataclass


@dataclass(frozen=True)
class NumberType:
    name: str
    bits: float  # of one value as stored, with its share of the scales that the format itself defines
    unit: str  # the arithmetic that takes it without widening: fp64, fp32, tf32, fp16, fp8, fp4 or int8
    spellings: tuple[str, ...] = ()  # what users and frameworks also call it, in lower case
    packing: int = 1  # values in one element of a framework's tensor
    kind_of: str = ""  # the broader type that a kernel's name may give in its place

    @property
    def size_bytes(self) -> float:
        return self.bits / 8

    def __str__(self) -> str:
        return self.name


FP64 = NumberType("fp64", 64, "fp64", ("float64", "double", "f64"))
FP32 = NumberType("fp32", 32, "fp32", ("float32", "float", "f32"))
TF32 = NumberType("tf32", 32, "tf32", ("tfloat32", "xf32"))
BF16 = NumberType("bf16", 16, "fp16", ("bfloat16",))
FP16 = NumberType("fp16", 16, "fp16", ("float16", "half", "f16"))
FP8 = NumberType("fp8", 8, "fp8", ("float8", "e4m3", "e5m2", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "f8"))
INT8 = NumberType("int8", 8, "int8", ("i8", "s8", "uint8"))
INT4 = NumberType("int4", 4, "int8", ("uint4", "i4"), packing=2)
FP4 = NumberType("fp4", 4, "fp4", ("float4", "e2m1", "float4_e2m1fn_x2", "f4"), packing=2)
# The microscaling formats have an 8-bit scale for every 32 values, and NVFP4 has one for every 16.
MXFP8 = NumberType("mxfp8", 8 + 8 / 32, "fp8", kind_of="fp8")
MXFP4 = NumberType("mxfp4", 4 + 8 / 32, "fp4", packing=2, kind_of="fp4")
NVFP4 = NumberType("nvfp4", 4 + 8 / 16, "fp4", packing=2, kind_of="fp4")

COMMON = {each.name: each for each in (FP64, FP32, TF32, BF16, FP16, FP8, INT8, INT4, FP4, MXFP8, MXFP4, NVFP4)}
