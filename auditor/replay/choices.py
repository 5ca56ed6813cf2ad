"""The two things that a replay compares."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path as File

import msgspec
import yaml

from auditor.errors import InputError, suggest
from auditor.kernels.problem import OPERAND_TYPES
from auditor.libraries.engines import Candidate, Setup
from auditor.model.path import Path
from auditor.policy.patterns import Pattern
from auditor.policy.rules import Policy
from auditor.policy.schema import PathFields
from auditor.replay import twins
from auditor.replay.roster import ENGINES, FUNCTION, PYTORCH, REAL, TWINS

TORCH = ("torch", "torch-padded", "torch-tf32")
AUTO = "auto"  # a twin whose tile is fitted to each shape
FUNCTION_NAME = re.compile(r"[\w.]+:\w+")


@dataclass(frozen=True)
class Choice:
    """A path, for which a real kernel or a twin has to be found; or a candidate; or a path and its real kernel."""

    name: str
    path: Path | None = None
    candidate: Candidate | None = None
    setup: Setup = field(default_factory=Setup)
    operands: str = ""  # the `--dtype` that the path's definition gives
    layout: str = ""

    def __str__(self) -> str:
        words = [*(f"{key}={value}" for key, value in self.setup.environment), self.name]
        return " ".join([*words, f"({self.setup.build})"] if self.setup.build else words)


def built_in(name: str) -> Choice:
    """One of TORCH, or else AUTO. A saved result can name these, and never code to run."""
    return Choice(name, None, PYTORCH.variant(name)) if name in TORCH else Choice(AUTO, None, TWINS.of(None))


def parse_choice(text: str, policies: list[Policy]) -> Choice:
    """From the command line, the only place that can name code to run."""
    for policy in policies:
        if text in policy.patterns:
            return _described(policy.patterns[text], next(iter(policy.scope.family), twins.OWN_FAMILY))
    engines = [engine.name for engine in REAL]
    if text in (*TORCH, AUTO):
        return built_in(text)
    if text in engines:
        return Choice(text, None, ENGINES[text].candidate(stock=True))
    if FUNCTION_NAME.fullmatch(text):
        return Choice(text, None, FUNCTION.named(text))
    if "=" not in text:
        names = {*TORCH, AUTO, *engines, *(name for policy in policies for name in policy.patterns)}
        raise InputError(f"--paths: no path is called {text!r}; {suggest(text, names)}")
    try:
        given = {key: yaml.safe_load(value) for key, _, value in (part.partition("=") for part in text.split("+"))}
        msgspec.convert(given, PathFields)
    except (msgspec.ValidationError, yaml.YAMLError) as error:
        raise InputError(f"--paths: {text!r}: {str(error).splitlines()[0]}") from None
    return _described(Pattern.of(text, given), twins.OWN_FAMILY)


def _described(pattern: Pattern, family: str) -> Choice:
    path, gemm = replace(pattern.path, family=pattern.path.family or family), pattern.gemm
    operands = f"fp8-{gemm.w.scaling or 'block'}" if gemm.dtype == "fp8" else gemm.dtype or ""
    return Choice(path.label, path, operands=operands, layout=gemm.layout or "")


def usual_operands(a: Choice, b: Choice) -> str:
    """The `--dtype` that the choices' library is known for."""
    for choice in (a, b):
        if choice.path:
            family = choice.path.family
            by_engine = (engine.usual_operands for engine in REAL if family in engine.families)
            return choice.operands or twins.traits(family).operands or next(by_engine, "bf16")
        if choice.candidate and choice.name in ENGINES and choice.name not in TORCH:
            return ENGINES[choice.name].usual_operands
    return "bf16"


def parse_operands(dtype: str) -> tuple[str, str]:
    """The weights' type and its scaling."""
    if dtype.lower() not in OPERAND_TYPES:
        raise InputError(f"--dtype: unknown type {dtype!r}; {suggest(dtype, OPERAND_TYPES)}")
    return OPERAND_TYPES[dtype.lower()]


def check_build(build: File) -> None:
    if not build.exists():
        raise InputError(f"{build}: No such file or directory")
    if not any(engine.owns(build) for engine in REAL):
        raise InputError(f"{build}: is neither vLLM's kernel library nor a llama.cpp build with shared libraries")
