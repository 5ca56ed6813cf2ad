"""A policy file becomes checked, compiled rules."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path as File
from typing import Any

import msgspec

from auditor.errors import InputError, suggest
from auditor.frameworks import NamedKernel
from auditor.model.gpu import Gpu, parse_arch
from auditor.model.kernel import gemm
from auditor.model.path import Path
from auditor.policy import facts, schema
from auditor.policy.expressions import Expression, ExpressionError, parse
from auditor.policy.source import Place, Source

SHIPPED = File(__file__).parent.parent / "rules"
TABLES_POLICY = "tuning-tables.yaml"


@dataclass(frozen=True)
class Scope:
    arch: tuple[str, ...] = ()
    gpu: tuple[str, ...] = ()
    family: tuple[str, ...] = ()
    dtype: tuple[str, ...] = ()

    def fits(self, gpu: Gpu) -> bool:
        named = not self.gpu or any(fnmatchcase(gpu.name.lower(), f"*{pattern}*") for pattern in self.gpu)
        return named and (not self.arch or gpu.arch in self.arch)

    def covers(self, gpu: Gpu, path: Path) -> bool:
        typed = not self.dtype or (path.dtype or "").lower() in self.dtype
        return typed and (not self.family or path.family.lower() in self.family) and self.fits(gpu)


@dataclass(frozen=True)
class Rule:
    id: str
    scope: Scope
    when: Expression
    expect: Expression
    instead: tuple[tuple[Expression, str], ...]
    waivers: tuple[Expression, ...]
    severity: str
    reason: str
    evidence: tuple[str, ...]
    advice: str


@dataclass(frozen=True)
class Policy:
    file: File
    name: str
    scope: Scope
    rules: tuple[Rule, ...]
    kernels: tuple[NamedKernel, ...]
    paths: dict[str, dict[str, Any]]
    tables: tuple[File, ...]

    def path(self, name: str, like: Path, gpu: Gpu) -> Path:
        """A named path, for the same operands as `like`. The shipped policies supply names that this one lacks."""
        lenders = [] if name in self.paths else [policy for policy in shipped() if policy.scope.covers(gpu, like)]
        fields = next((policy.paths[name] for policy in (self, *lenders) if name in policy.paths), {})
        operands = {key: getattr(like, key) for key in ("family", "dtype", "out_dtype", "scaling", "layout")}
        return Path(**operands | fields, label=name)


@cache
def shipped() -> tuple[Policy, ...]:
    return tuple(load_policy(file) for file in sorted(SHIPPED.glob("*.yaml")))


def load_policy(name: str | File) -> Policy:
    """A local file, or else the shipped policy of that name."""
    file = File(name)
    if not file.is_file():
        known = {each.name: each for each in SHIPPED.glob("*.yaml")}
        found = known.get(str(name).lower()) or known.get(f"{name}.yaml".lower())
        if not found:
            raise InputError(f"{name}: no such file or shipped policy; {suggest(file.name, known)}")
        file = found
    return _Builder(Source(file)).policy()


def _fields(record: msgspec.Struct) -> dict[str, Any]:
    return {key: value for key, value in msgspec.structs.asdict(record).items() if value is not None}


class _Builder:
    def __init__(self, source: Source) -> None:
        self._source, self._document = source, source.document
        self._vocabulary = facts.vocabulary(kernel.family or "custom" for kernel in self._document.kernels)

    def policy(self) -> Policy:
        document, file = self._document, self._source.path
        ids = [rule.id for rule in document.rules]
        for index, rule_id in enumerate(ids):
            if ids.index(rule_id) != index:
                raise self._source.error(("rules", index, "id"), f"a second rule with the id {rule_id!r}")
        for index, waiver in enumerate(document.waivers):
            self._choose(("waivers", index, "rule"), "rule", waiver.rule, ids)
        kernels = []
        for index, kernel in enumerate(document.kernels):
            fields: dict[str, Any] = {"family": "custom"} | self._path_fields(("kernels", index), kernel)
            kernels.append((fields.pop("match"), gemm(Path(label=fields.pop("path"), **fields))))
        return Policy(
            file,
            document.name or file.stem,
            self._scope(("applies_to",), document.applies_to),
            tuple(self._rule(("rules", index), rule) for index, rule in enumerate(document.rules)),
            tuple(kernels),
            {name: self._path_fields(("paths", name), fields) for name, fields in document.paths.items()},
            tuple(file.parent / File(table).expanduser() for table in schema.listed(document.tables)),
        )

    def _choose(self, place: Place, what: str, word: str, valid: Any) -> str:
        if word not in valid:
            raise self._source.error(place, f"no {what} is called {word!r}; {suggest(word, valid)}")
        return word

    def _path_fields(self, place: Place, record: msgspec.Struct) -> dict[str, Any]:
        fields = _fields(record)
        for key in fields.keys() & self._vocabulary.choices.keys():
            word = self._choose((*place, key), key, fields[key].lower(), self._vocabulary.choices[key])
            fields[key] = word.replace("_k", "_K") if "dtype" in key else word
        return fields

    def _scope(self, place: Place, scope: schema.Scope) -> Scope:
        words = {key: [word.strip().lower() for word in schema.listed(value)] for key, value in _fields(scope).items()}
        for key in ("family", "dtype"):
            for word in words[key]:
                self._choose((*place, key), key, word, self._vocabulary.choices[key])
        for word in words["arch"]:
            if not parse_arch(word):
                raise self._source.error((*place, "arch"), f"{word!r} is not an architecture such as sm120 or gfx950")
        words["arch"] = [parse_arch(word) for word in words["arch"]]
        return Scope(**{key: tuple(value) for key, value in words.items()})

    def _expression(self, place: Place, text: str | bool) -> Expression:
        try:
            return parse(str(text).lower() if isinstance(text, bool) else text, self._vocabulary)
        except ExpressionError as error:
            raise self._source.error(place, f"{place[-1]}: {error}") from None

    def _rule(self, place: Place, rule: schema.Rule) -> Rule:
        alternatives = [schema.Alternative(path=rule.instead)] if isinstance(rule.instead, str) else rule.instead
        for index, alternative in enumerate(alternatives):
            if alternative.path not in self._document.paths:
                names = {*self._document.paths, *(name for policy in shipped() for name in policy.paths)}
                self._choose((*place, "instead", index), "entry of `paths`", alternative.path, names)
        waivers = [(index, waiver) for index, waiver in enumerate(self._document.waivers) if waiver.rule == rule.id]
        return Rule(
            rule.id,
            self._scope((*place, "applies_to"), rule.applies_to),
            self._expression((*place, "when"), rule.when),
            self._expression((*place, "expect"), rule.expect),
            tuple(
                (self._expression((*place, "instead", i, "when"), a.when), a.path) for i, a in enumerate(alternatives)
            ),
            tuple(self._expression(("waivers", index, "when"), waiver.when) for index, waiver in waivers),
            rule.severity,
            " ".join(rule.reason.split()),
            tuple(schema.listed(rule.evidence)),
            " ".join(rule.advice.split()),
        )
