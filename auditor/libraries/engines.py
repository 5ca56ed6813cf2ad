"""What a replay or a race needs of a library: an engine that lists its real kernels for a problem, and runs one.

A library's `engine` module has `ENGINES`, and may have `TWINS`. It imports torch and the library only inside `load`
and the methods that follow it, so that a plan can be made on a machine that has neither.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path as File
from typing import TYPE_CHECKING, NamedTuple, Protocol

from auditor.kernels.problem import Problem
from auditor.model.gpu import Gpu
from auditor.model.path import Path

if TYPE_CHECKING:
    from torch import Tensor

    from auditor.kernels.operands import Operands

Value = int | str | bool | None
Settings = Mapping[str, Value]


@dataclass(frozen=True)
class Setup:
    """What takes a process of its own: libraries read their variables once, and two builds define the same names."""

    build: File | None = None  # in place of the installed library
    environment: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Candidate:
    """One way in which an engine can serve a problem."""

    engine: str
    pairs: tuple[tuple[str, Value], ...] = ()  # the settings, in a form that can be hashed
    label: str = field(default="", compare=False)
    stock: bool = field(default=False, compare=False)  # what the library chooses when left to itself
    setup: Setup = Setup()

    @property
    def settings(self) -> dict[str, Value]:
        return dict(self.pairs)

    def as_tuned(self) -> Candidate:
        """For another problem, where it need not be the stock choice."""
        return replace(self, stock=False)

    def __str__(self) -> str:
        name = self.engine if self.stock else f"{self.engine} {self.label}".strip()
        return f"{name} ({self.setup.build})" if self.setup.build else name


@dataclass
class Bound:
    """A candidate that is ready to run on its operands."""

    launch: Callable[[], object]
    output: Callable[[], Tensor]  # after a launch
    notes: list[str] = field(default_factory=list)
    records: tuple[str, ...] = ()  # lines for the library's tuning file, where it tunes itself

    @classmethod
    def writing(cls, launch: Callable[[], object], out: Tensor) -> Bound:
        return cls(launch, lambda: out)

    @classmethod
    def returning(cls, launch: Callable[[], Tensor]) -> Bound:
        """For a kernel that allocates its own output."""
        return cls(launch, lambda: launch()[None])


class Engine(Protocol):
    name: str
    families: tuple[str, ...] = ()  # of the kernels that it launches
    usual_operands: str = "bf16"  # the `--dtype` when none is given
    compiles: bool = False  # on first use, into a cache on disk that other processes share
    table_sizes: tuple[int, ...] = ()  # the tokens for which its tuning tables have entries, if it has tables
    table_by_octave: bool = False  # a table has one entry for all M between two powers of two

    def takes(self, problem: Problem, gpu: Gpu) -> bool:
        """An unknown architecture rules nothing out."""

    def load(self, build: File | None) -> str:
        """Import the library, or load this build of it, and return its name and version."""

    def bind(self, candidate: Candidate, problem: Problem, operands: Operands, out: Tensor) -> Bound:
        """Do what a server does once, such as repacking weights, and leave to the launch what it does every step."""

    def owns(self, build: File) -> bool:
        """Whether this file or folder is a build of its library."""
        return False

    def candidates(self, problem: Problem, gpu: Gpu) -> list[Candidate]:
        """The stock choice first, if there is one."""
        return [self.candidate(stock=True)]

    def forcing(self, path: Path, problem: Problem) -> list[Candidate]:
        """Candidates that may take this path. The profiler shows which do."""
        return [self.candidate(stock=True)]

    def neighbours(self, candidate: Candidate, problem: Problem) -> list[Candidate]:
        """Where settings are too many to list: those to try next, if this one leads."""
        return []

    def settled(self, path: Path, candidate: Candidate) -> Path:
        """The path that a launch showed, with the settings that its name does not hold."""
        return path

    def candidate(self, settings: Settings | None = None, label: str = "", stock: bool = False) -> Candidate:
        return Candidate(self.name, tuple(sorted((settings or {}).items())), label, stock)


@dataclass(frozen=True)
class Twin:
    """How a twin stands in for a family of kernels."""

    checked_on: tuple[str, ...] = ()  # architectures on which its ratios were compared with the real kernels'
    specialised: bool = False  # the real kernel is persistent and warp-specialised on Hopper
    shorter_side_first: bool = False  # the order of its tiles
    takes_warps: bool = True
    lacks: tuple[str, ...] = ()
    operands: str = ""  # the `--dtype` when none is given, if no engine says
    own_benchmark: Callable[[Problem], str] = lambda problem: ""  # a command that times the real kernel


class Contrast(NamedTuple):
    """What an old and a new table choose for a problem: each as a path for a twin, and as the real kernel."""

    problem: Problem
    old: tuple[Path, Candidate]
    new: tuple[Path, Candidate]


@dataclass(frozen=True)
class Tuned:
    """The settings that a table should give for a range of M. A library's `fixes.TABLES` turns these into files."""

    problem: Problem
    m_min: int
    m_max: int
    settings: Settings
    time_ns: int = 0  # of the trace, in this range
    records: tuple[str, ...] = ()


@dataclass(frozen=True)
class Tables:
    write: Callable[[Sequence[Tuned], Gpu], dict[str, str]]  # for one engine: each file's path and text
    how: str  # to make the library load them
    checked_in: str = ""  # the folder among those files that a policy can compare launches with
    exact: bool = False  # an entry serves one M alone


def is_nvidia(gpu: Gpu) -> bool:
    return not gpu.arch.startswith("gfx")


def with_setup(candidates: Sequence[Candidate], setup: Setup) -> list[Candidate]:
    return [replace(candidate, setup=setup) for candidate in candidates]
