"""The two things that a replay compares."""

import re
from dataclasses import dataclass, replace

import msgspec
import yaml

from auditor.errors import InputError, suggest
from auditor.model.path import Path
from auditor.policy.loading import Policy
from auditor.policy.schema import PathFields
from auditor.replay.problem import Problem

TORCH = ("torch", "torch-padded", "torch-tf32")
AUTO = "auto"  # a twin whose tile is fitted to each shape
DTYPES = {
    **{f"fp8-{scaling}": ("fp8", scaling) for scaling in ("block", "row", "tensor")},
    **{dtype.lower(): (dtype, "none") for dtype in ("bf16", "fp16", "fp32", "q4_K", "q6_K", "q8_0")},
}
_FUNCTION = re.compile(r"[\w.]+:\w+")


@dataclass(frozen=True)
class Choice:
    """A path; or one of TORCH, AUTO or a user's `module:function`, which have a name alone."""

    name: str
    path: Path | None = None
    environment: tuple[tuple[str, str], ...] = ()  # if any, it runs in a child process

    @property
    def is_function(self) -> bool:
        return self.path is None and self.name not in (*TORCH, AUTO)

    def __str__(self) -> str:
        return " ".join([*(f"{key}={value}" for key, value in self.environment), self.name])


def parse_choice(text: str, policies: list[Policy]) -> Choice:
    """From the command line, the only place that can name code to run."""
    for policy in policies:
        if text in policy.paths:
            family = "".join(policy.scope.family[:1]) or "twin"
            return Choice(text, replace(Path(family, text), **policy.paths[text]))
    if text in (*TORCH, AUTO) or _FUNCTION.fullmatch(text):
        return Choice(text)
    if "=" not in text:
        names = [*TORCH, AUTO, *(name for policy in policies for name in policy.paths)]
        raise InputError(f"--paths: no path is called {text!r}; {suggest(text, names)}")
    try:
        given = {key: yaml.safe_load(value) for key, _, value in (part.partition("=") for part in text.split("+"))}
        msgspec.convert(given, PathFields)
    except (msgspec.ValidationError, yaml.YAMLError) as error:
        raise InputError(f"--paths: {text!r}: {str(error).splitlines()[0]}") from None
    return Choice(text, replace(Path("twin", text), **given))


def operands_for(choice: Choice) -> str:
    """The `--dtype` that a path's library is known for."""
    family = choice.path.family if choice.path else ""
    if choice.path and choice.path.dtype:
        return f"fp8-{choice.path.scaling or 'block'}" if choice.path.dtype == "fp8" else choice.path.dtype
    return "fp8-block" if re.search("blockwise|aiter|deepgemm", family) else "q4_K" if "ggml" in family else "bf16"


def with_operands(problem: Problem, dtype: str) -> Problem:
    if dtype.lower() not in DTYPES:
        raise InputError(f"--dtype: unknown type {dtype!r}; {suggest(dtype, DTYPES)}")
    element, scaling = DTYPES[dtype.lower()]
    return replace(problem, dtype=element, scaling=scaling)
