"""One spelling for kernel names, which come mangled, in NVIDIA's style or in GNU's."""

import re
from contextlib import suppress
from functools import lru_cache

import pycxxfilt

MAX_NAME_CHARS = 32_000  # the longest real name has 9,000
NUMBER = r"(\d{1,9})"
TRIPLE = rf"tuple<C<{NUMBER}>,C<{NUMBER}>,C<{NUMBER}>>"
_DTYPES = (
    ("fp4", r"e2m1|fp4|f4"),
    ("fp8", r"e4m3|e5m2|float8|fp8|f8|a8w8"),
    ("bf16", r"bfloat16|bf16|ushort|unsignedshort"),
    ("fp16", r"half|float16|fp16|f16"),
    ("tf32", r"tfloat32|tf32"),
    ("int8", r"signedchar|int8|i8|s8"),
    ("fp64", r"double|f64"),
    ("fp32", r"float(?!_e)|f32"),
)
_DTYPE = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _DTYPES), re.IGNORECASE)


@lru_cache(maxsize=4096)
def normalise(name: str) -> str:
    """Demangled, without spaces, `void`, casts on integers or `cute::`."""
    name = name[:MAX_NAME_CHARS]
    if name.startswith("_Z"):
        with suppress(ValueError):
            name = pycxxfilt.demangle(name) or name
    name = re.sub(r"\((?:unsigned )?(?:int|long)\)(?=[-\d])|\bcute::|^void ", "", name)
    return name.replace("(bool)1", "true").replace("(bool)0", "false").replace(" ", "")


@lru_cache(maxsize=4096)
def template_args(name: str, marker: str) -> list[str]:
    """The whole arguments of the first `marker<...>`; fewer if the name was cut short."""
    start = name.find(marker + "<")
    if start < 0:
        return []
    start += len(marker) + 1
    args, depth = [], 0
    for bracket in re.compile("[<>(),]").finditer(name, start):
        if depth == 0 and bracket[0] in ",>":
            args.append(name[start : bracket.start()])
            start = bracket.end()
            if bracket[0] == ">":
                break
        else:
            depth += (bracket[0] in "<(") - (bracket[0] in ">)")
    return args


def integers(args: list[str]) -> list[int]:
    """The arguments that are plain integers, so neither types nor enums."""
    return [int(match[1]) for arg in args if (match := re.fullmatch(r"(-?\d{1,19})[ul]{0,3}", arg))]


@lru_cache(maxsize=4096)
def dtype_in(text: str) -> str | None:
    """The first element type that a piece of a name mentions."""
    match = _DTYPE.search(text)
    return match.lastgroup if match else None


@lru_cache(maxsize=4096)
def identifier(name: str) -> str:
    """The function's own name, without namespaces, template arguments or parameters."""
    name = re.sub(r"^std::enable_if<.*?>::type|\(anonymousnamespace\)|<unnamed>", "", name)
    return re.split("[<(]", name, maxsplit=1)[0].rpartition("::")[2] or name[:60]
