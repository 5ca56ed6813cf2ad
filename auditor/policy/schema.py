"""The form of a policy file. Both the loader's checks and the editors' JSON Schema come from these records."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from auditor.policy.names import GEMM_FIELDS, PATH_FIELDS

VERSION = 1
Names = str | list[str]
Condition = Annotated[str | bool, Meta(description="An expression, such as `m > 64 and not swap_ab`.")]
_Size = Annotated[int, Meta(ge=1, le=1 << 16)]


class _Strict(Struct, forbid_unknown_fields=True, kw_only=True):
    pass


class Scope(_Strict):
    """A launch is in scope if it matches every key that is given."""

    arch: Names = []
    gpu: Annotated[Names, Meta(description="Shell-style patterns for the GPU's name.")] = []
    family: Names = []
    dtype: Names = []


_PATH_FIELDS: list[Any] = [
    (name, (_Size if kind == int | None else kind) | None, None) for name, kind in (PATH_FIELDS | GEMM_FIELDS).items()
]
PathFields: Any = msgspec.defstruct("PathFields", _PATH_FIELDS, bases=(_Strict,))
NamedKernel: Any = msgspec.defstruct(
    "NamedKernel", [("match", str), ("path", str, "custom"), *_PATH_FIELDS], bases=(_Strict,)
)


class Alternative(_Strict):
    path: str
    when: Condition = True


class Rule(_Strict):
    id: Annotated[str, Meta(min_length=1)]
    expect: Condition
    when: Condition = True
    applies_to: Scope = msgspec.field(default_factory=Scope)
    instead: str | list[Alternative] = []
    severity: Literal["error", "warning", "info"] = "error"
    reason: str = ""
    evidence: Names = []
    advice: str = ""


class Waiver(_Strict):
    rule: Annotated[str, Meta(description="The id of a rule, in this policy or in another of the same audit.")]
    reason: str
    when: Condition = True


class Document(_Strict):
    """A dispatch policy for the GEMM auditor."""

    version: Literal[1]
    rules: list[Rule] = []
    name: str = ""
    extends: Annotated[Names, Meta(description="Policies whose rules this one takes: files, or shipped names.")] = []
    applies_to: Scope = msgspec.field(default_factory=Scope)
    kernels: list[NamedKernel] = []
    paths: dict[str, PathFields] = {}
    tables: Names = []
    waivers: list[Waiver] = []


def listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else names


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(Document)}
