"""Policies as checked, compiled records."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path as File
from typing import NamedTuple

from auditor.frameworks import NamedKernel
from auditor.model.gpu import Gpu
from auditor.model.group import Group
from auditor.policy.expressions import Expression
from auditor.policy.intervals import Truth, any_true
from auditor.policy.names import TABLE_NAMES
from auditor.policy.patterns import Pattern
from auditor.policy.words import NumberTypes

_TYPES = NumberTypes()


@dataclass(frozen=True)
class Scope:
    """An `applies_to`. A key with no values admits every launch."""

    arch: tuple[str, ...] = ()
    gpu: tuple[str, ...] = ()
    family: tuple[str, ...] = ()
    dtype: tuple[str, ...] = ()

    def fits(self, gpu: Gpu) -> bool:
        named = not self.gpu or any(fnmatchcase(gpu.name.lower(), f"*{pattern}*") for pattern in self.gpu)
        return named and (not self.arch or gpu.arch in self.arch)

    def may_hold(self, group: Group) -> bool:
        """Whether the GPU is certainly in scope, and the launch is or may be."""
        return self.fits(group.rank.gpu) and False not in self.by_key(group).values()

    def by_key(self, group: Group) -> dict[str, Truth]:
        """Whether a launch is in scope by each key that is given. Undecided where the trace does not show that."""
        gpu, dtype = group.rank.gpu, group.gemm.dtype
        truths: dict[str, Truth] = {}
        if self.arch:
            truths["arch"] = gpu.arch in self.arch if gpu.arch else None
        if self.gpu:
            truths["gpu"] = Scope(gpu=self.gpu).fits(gpu) if gpu.name else None
        if self.family:
            truths["family"] = group.path.family.lower() in self.family
        if self.dtype:
            truths["dtype"] = any_true({_TYPES.covers(word, dtype.lower()) for word in self.dtype}) if dtype else None
        return truths


class Alternative(NamedTuple):
    when: Expression
    name: str
    pattern: Pattern | None  # None where a shipped policy lends it, which depends on the launch


class RuleKey(NamedTuple):
    """Tells apart rules of different files that share an id."""

    file: File  # resolved
    id: str


@dataclass(frozen=True)
class Rule:
    id: str
    file: File  # that defines it
    key: RuleKey
    scopes: tuple[Scope, Scope]  # its file's and its own
    when: Expression
    expect: Expression
    instead: tuple[Alternative, ...]
    tables: tuple[File, ...]
    severity: str
    reason: str
    evidence: tuple[str, ...]
    advice: str

    @property
    def checks_tables(self) -> bool:
        return bool(TABLE_NAMES & self.expect.names)


@dataclass(frozen=True)
class Waiver:
    rule: str
    targets: frozenset[RuleKey]  # the rules of that id in its own policy; if it has none, those of every other
    scope: Scope  # its file's
    when: Expression
    where: str  # the file and line, for messages

    def is_for(self, rule: Rule) -> bool:
        return rule.key in self.targets if self.targets else rule.id == self.rule


@dataclass(frozen=True)
class Policy:
    """A file, with all that it takes from the policies that it extends."""

    file: File
    name: str
    scope: Scope  # of the file's own rules and waivers
    rules: tuple[Rule, ...]
    waivers: tuple[Waiver, ...]
    kernels: tuple[NamedKernel, ...]
    patterns: dict[str, Pattern]
    tables: tuple[File, ...]
    files: tuple[File, ...]  # this one, and every one that it extends
