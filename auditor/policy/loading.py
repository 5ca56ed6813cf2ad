"""A policy file becomes checked, compiled rules."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path as File
from typing import Any

import msgspec

from auditor.errors import InputError, suggest
from auditor.frameworks import NamedKernel
from auditor.model.gemm import Operand
from auditor.model.kernel import Kernel, Role
from auditor.policy import schema
from auditor.policy.expressions import Expression, ExpressionError, parse
from auditor.policy.names import vocabulary
from auditor.policy.patterns import Pattern
from auditor.policy.rules import Alternative, Policy, Rule, RuleKey, Scope, Waiver
from auditor.policy.source import Place, Source

SHIPPED = File(__file__).parent.parent / "rules"
TABLES_POLICY = "tuning-tables.yaml"
MAX_EXTENDS_DEPTH = 16
CUSTOM_FAMILY = "custom"  # of a user's kernel, unless the policy gives another


@cache
def shipped() -> tuple[Policy, ...]:
    return tuple(load_policy(file) for file in _shipped_files().values())


def load_policy(name: str | File) -> Policy:
    """A local file, or else the shipped policy of that name."""
    file = File(name) if File(name).is_file() else _shipped_file(str(name))
    if not file:
        raise InputError(f"{name}: {_not_found(str(name))}")
    return _Builder(Source(file), (), {}).policy()


def load_policies(names: Iterable[str | File]) -> list[Policy]:
    """The policies of one audit, each once. One of them may waive the rules of another."""
    policies = list({policy.file.resolve(): policy for policy in map(load_policy, names)}.values())
    for policy in policies:
        check_waivers(policy, policies)
    return policies


def check_waivers(policy: Policy, others: Sequence[Policy]) -> None:
    """A waiver for a rule that its own policy lacks must name one of the others, or a shipped one."""
    if foreign := [waiver for waiver in policy.waivers if not waiver.targets]:
        ids = {rule.id for each in (*others, *shipped()) for rule in each.rules}
        for waiver in foreign:
            if waiver.rule not in ids:
                raise InputError(f"{waiver.where}: no rule is called {waiver.rule!r}; {suggest(waiver.rule, ids)}")


def _shipped_files() -> dict[str, File]:
    return {file.name: file for file in sorted(SHIPPED.glob("*.yaml"))}


def _shipped_file(name: str) -> File | None:
    known = _shipped_files()
    return known.get(name.lower()) or known.get(f"{name}.yaml".lower())


def _not_found(name: str) -> str:
    return f"no such file or shipped policy; {suggest(File(name).name, _shipped_files())}"


def _given(record: msgspec.Struct) -> dict[str, Any]:
    return {key: value for key, value in msgspec.structs.asdict(record).items() if value is not None}


class _Builder:
    def __init__(self, source: Source, extenders: tuple[File, ...], loaded: dict[File, Policy]) -> None:
        """`extenders` lead from the policy that the user named to this one. Files in both arguments are resolved."""
        self._source, self._document = source, source.document
        self._resolved = source.path.resolve()
        self._chain, self._loaded = (*extenders, self._resolved), loaded
        extends = schema.listed(self._document.extends)
        self._bases = [self._base(("extends", index), name) for index, name in enumerate(extends)]
        own_families = [kernel.family or CUSTOM_FAMILY for kernel in self._document.kernels]
        inherited_families = [kernel.path.family for base in self._bases for _, kernel in base.kernels if kernel.path]
        self._vocabulary = vocabulary([*own_families, *inherited_families])

    def _base(self, place: Place, name: str) -> Policy:
        beside = self._source.path.parent / File(name).expanduser()
        # A local sm90.yaml that extends sm90.yaml means the shipped one.
        is_local = beside.is_file() and beside.resolve() != self._resolved
        file = beside if is_local else _shipped_file(name) or beside
        if not file.is_file():
            raise self._source.error(place, f"extends: {name}: {_not_found(name)}")
        resolved = file.resolve()
        if resolved in self._chain:
            cycle = " extends ".join(each.name for each in (*self._chain[self._chain.index(resolved) :], resolved))
            raise self._source.error(place, f"extends: a cycle: {cycle}")
        if len(self._chain) > MAX_EXTENDS_DEPTH:
            raise self._source.error(place, f"extends: deeper than the limit of {MAX_EXTENDS_DEPTH} policies")
        if resolved not in self._loaded:
            self._loaded[resolved] = _Builder(Source(file), self._chain, self._loaded).policy()
        return self._loaded[resolved]

    def policy(self) -> Policy:
        document, file, bases = self._document, self._source.path, self._bases
        scope = self._scope(("applies_to",), document.applies_to)
        tables = tuple(file.parent / File(table).expanduser() for table in schema.listed(document.tables))
        base_tables = tuple(dict.fromkeys(table for base in bases for table in base.tables))
        patterns = {name: pattern for base in bases for name, pattern in base.patterns.items()}
        for name, fields in document.paths.items():
            patterns[name] = Pattern.of(name, self._fields(("paths", name), fields))

        own: dict[str, Rule] = {}
        for index, rule in enumerate(document.rules):
            if rule.id in own:
                raise self._source.error(("rules", index, "id"), f"a second rule with the id {rule.id!r}")
            own[rule.id] = self._rule(("rules", index), rule, scope, patterns, tables or base_tables)
        inherited = {rule.key: rule for base in bases for rule in base.rules if rule.id not in own}
        rules = (*(replace(rule, tables=rule.tables or tables) for rule in inherited.values()), *own.values())

        waivers = [self._waiver(("waivers", i), waiver, scope, rules) for i, waiver in enumerate(document.waivers)]
        kernels = [self._kernel(("kernels", index), kernel) for index, kernel in enumerate(document.kernels)]
        return Policy(
            file=file,
            name=document.name or file.stem,
            scope=scope,
            rules=rules,
            waivers=tuple(dict.fromkeys([*waivers, *(waiver for base in bases for waiver in base.waivers)])),
            kernels=tuple(dict.fromkeys([*kernels, *(kernel for base in bases for kernel in base.kernels)])),
            patterns=patterns,
            tables=tuple(dict.fromkeys(tables + base_tables)),
            files=tuple(dict.fromkeys([file, *(each for base in bases for each in base.files)])),
        )

    def _word(self, place: Place, field: str, text: str) -> str:
        words = self._vocabulary.words[field]
        word = words.spelled(text.strip().lower())
        if not word:
            raise self._source.error((*place, field), words.refusal(field, text))
        return word

    def _fields(self, place: Place, record: msgspec.Struct) -> dict[str, Any]:
        return {
            key: self._word(place, key, value) if key in self._vocabulary.words else value
            for key, value in _given(record).items()
        }

    def _kernel(self, place: Place, record: msgspec.Struct) -> NamedKernel:
        fields = {"family": CUSTOM_FAMILY} | self._fields(place, record)
        match, label = fields.pop("match"), fields.pop("path")
        pattern = Pattern.of(label, fields)
        w, x = pattern.gemm.w, pattern.gemm.x
        # The activations are like the weights unless the policy says otherwise, or those are packed below a byte.
        x_type = x.type or (w.type if w.type and w.type.bits >= 8 else None)
        return match, Kernel(Role.GEMM, pattern.path, replace(pattern.gemm, x=Operand(x_type, w.scaling)))

    def _scope(self, place: Place, scope: schema.Scope) -> Scope:
        def words(field: str, names: schema.Names) -> tuple[str, ...]:
            return tuple(self._word(place, field, text) for text in schema.listed(names))

        return Scope(
            arch=words("arch", scope.arch),
            gpu=tuple(pattern.strip().lower() for pattern in schema.listed(scope.gpu)),
            family=words("family", scope.family),
            dtype=words("dtype", scope.dtype),
        )

    def _expression(self, place: Place, text: str | bool) -> Expression:
        try:
            return parse(str(text).lower() if isinstance(text, bool) else text, self._vocabulary)
        except ExpressionError as error:
            raise self._source.error(place, f"{place[-1]}: {error}") from None

    def _waiver(self, place: Place, waiver: schema.Waiver, scope: Scope, rules: Sequence[Rule]) -> Waiver:
        targets = frozenset(rule.key for rule in rules if rule.id == waiver.rule)
        when = self._expression((*place, "when"), waiver.when)
        return Waiver(waiver.rule, targets, scope, when, self._source.where((*place, "rule")))

    def _alternative(self, place: Place, alternative: schema.Alternative, patterns: dict[str, Pattern]) -> Alternative:
        name = alternative.path
        if name not in patterns:
            names = {*patterns, *(name for policy in shipped() for name in policy.patterns)}
            if name not in names:
                raise self._source.error(place, f"no entry of `paths` is called {name!r}; {suggest(name, names)}")
        return Alternative(self._expression((*place, "when"), alternative.when), name, patterns.get(name))

    def _rule(
        self, place: Place, rule: schema.Rule, scope: Scope, patterns: dict[str, Pattern], tables: tuple[File, ...]
    ) -> Rule:
        instead = [schema.Alternative(path=rule.instead)] if isinstance(rule.instead, str) else rule.instead
        return Rule(
            id=rule.id,
            file=self._source.path,
            key=RuleKey(self._resolved, rule.id),
            scopes=(scope, self._scope((*place, "applies_to"), rule.applies_to)),
            when=self._expression((*place, "when"), rule.when),
            expect=self._expression((*place, "expect"), rule.expect),
            instead=tuple(self._alternative((*place, "instead", i), each, patterns) for i, each in enumerate(instead)),
            tables=tables,
            severity=rule.severity,
            reason=" ".join(rule.reason.split()),
            evidence=tuple(schema.listed(rule.evidence)),
            advice=" ".join(rule.advice.split()),
        )
