"""One spelling for kernel names, which come mangled, in NVIDIA's style or in GNU's."""

import re
from contextlib import suppress
from functools import lru_cache

import pycxxfilt

from auditor.model.numbers import COMMON, NumberType

MAX_NAME_CHARS = 32_000  # the longest real name has 9,000
CACHED_NAMES = 4096  # a real trace has a few hundred
NUMBER = r"(\d{1,9})"
TILE = rf"{NUMBER}x{NUMBER}x{NUMBER}"
_DTYPES = (
    ("fp4", r"float4_e|e2m1|fp4|f4"),
    ("fp8", r"e4m3|e5m2|float8|fp8|f8|a8w8|_bitint\(8\)"),
    ("bf16", r"bfloat16|bf16|ushort|unsignedshort"),
    ("fp16", r"half|float16|fp16|f16"),
    ("tf32", r"tfloat32|tf32"),
    ("int4", r"subbyte<4|int4(?!const|\*)|i4_t"),
    ("int8", r"signedchar|subbyte<8|int8|i8(?!\d)|s8(?!\d)"),
    ("fp64", r"double|f64"),
    ("fp32", r"float(?!_u?e)|fp32|f32"),
)
_DTYPE = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _DTYPES))
_CAST = re.compile(r"\((?:unsigned )?(?:int|long)\)(?=[-\d])")
_BRACKET = re.compile("[<>(),]")
_INTEGER = re.compile(r"(-?\d{1,19})[ul]{0,3}")
_FUNCTION = re.compile(r"[^<(]*")


@lru_cache(CACHED_NAMES)
def normalise(name: str) -> str:
    """Demangled, without spaces, `void`, casts on integers or `cute::`."""
    name = name[:MAX_NAME_CHARS].removesuffix(".kd")
    if name.startswith("_Z"):
        with suppress(ValueError):
            name = pycxxfilt.demangle(name) or name
    if "<" in name:
        name = _CAST.sub("", name).replace("cute::", "").replace("(bool)1", "true").replace("(bool)0", "false")
    return name.removeprefix("void ").replace(" ", "")


@lru_cache(CACHED_NAMES)
def template_args(name: str, marker: str) -> list[str]:
    """The whole arguments of the first `marker<...>`; fewer if the name was cut short."""
    start = name.find(marker + "<")
    if start < 0:
        return []
    start += len(marker) + 1
    args, depth = [], 0
    for bracket in _BRACKET.finditer(name, start):
        symbol = bracket[0]
        if symbol in "<(":
            depth += 1
        elif depth == 0 and symbol in ",>":
            args.append(name[start : bracket.start()])
            start = bracket.end()
            if symbol == ">":
                break
        elif symbol != ",":
            depth -= 1
    return args


def integers(args: list[str]) -> list[int]:
    """The arguments that are plain integers, so neither types nor enums."""
    return [int(match[1]) for arg in args if (match := _INTEGER.fullmatch(arg))]


@lru_cache(CACHED_NAMES)
def type_in(text: str) -> NumberType | None:
    """The first number type that a piece of a name mentions."""
    match = _DTYPE.search(text.lower())
    return COMMON[match.lastgroup] if match and match.lastgroup else None


def dtype_in(text: str) -> str | None:
    """The name of that type."""
    found = type_in(text)
    return found.name if found else None


def qualified(name: str) -> str:
    """The function's name with its namespaces, and without return type, template arguments or parameters."""
    if name.startswith("std::enable_if<"):
        name = name.partition(">::type")[2] or name
    found = _FUNCTION.match(name.replace("(anonymousnamespace)::", "").replace("<unnamed>::", ""))
    return found[0] if found else ""


@lru_cache(CACHED_NAMES)
def identifier(name: str) -> str:
    """The function's own name."""
    return qualified(name).rpartition("::")[2] or name[:60]
