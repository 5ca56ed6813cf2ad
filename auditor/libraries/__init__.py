"""One package a GEMM library. Besides its `LIBRARY`, a package may have modules that `parts` finds by name."""

import importlib
from functools import cache
from importlib.util import find_spec
from types import ModuleType

from auditor.libraries.library import Library
from auditor.model.numbers import COMMON, NumberType
from auditor.model.path import UNRECOGNISED, Path

# The first that knows a kernel's name decodes it.
PACKAGES = (
    "cutlass",
    "cublas",
    "deepgemm",
    "marlin",
    "triton_gemms",
    "tensile",
    "aiter",
    "composable_kernel",
    "skinny",
    "ggml",
    "trtllm",
    "cute_dsl",
    "flydsl",
)

LIBRARIES: tuple[Library, ...] = tuple(importlib.import_module(f"{__name__}.{name}").LIBRARY for name in PACKAGES)
FAMILIES = (*(family for library in LIBRARIES for family in library.families), UNRECOGNISED)
NUMBER_TYPES = {each.name: each for library in LIBRARIES for each in library.number_types} | COMMON
_BY_FAMILY = {family: library for library in LIBRARIES for family in library.families}
_BY_SPELLING = {word: each for each in NUMBER_TYPES.values() for word in (each.name.lower(), *each.spellings)}


def library_of(family: str) -> Library | None:
    return _BY_FAMILY.get(family)


def path_name(path: Path) -> str:
    """Short, yet enough to tell one library's path from another's."""
    library = library_of(path.family)
    prefix = "?" if path.family == UNRECOGNISED else path.family.split("-")[0]
    prefix = library.prefixes.get(path.family, prefix) if library else prefix
    return path.label if path.label.startswith(prefix) else f"{prefix} {path.label}"


def number_type(spelling: str | None) -> NumberType | None:
    return _BY_SPELLING.get((spelling or "").lower())


@cache
def parts(module: str) -> tuple[ModuleType, ...]:
    """The module of this name, such as `tables` or `engine`, from each library that has one."""
    names = (f"{__name__}.{package}.{module}" for package in PACKAGES)
    return tuple(importlib.import_module(name) for name in names if find_spec(name))
