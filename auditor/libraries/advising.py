"""What a library's `advice` module holds: `ADVICE` for suspects, and optionally `OUTCLASSED` and `hides_work`.

A module that names a `FRAMEWORK` advises on every launch of that framework, whichever library's kernel ran.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import ModuleType

from auditor import libraries
from auditor.model.group import Group

# The suspects that tuning can cure, on dense GEMMs and on experts.
TUNABLE = (
    "small-tile-large-m",
    "small-tile-large-output",
    "oversized-tile",
    "small-expert-tiles",
    "padded-expert-tiles",
    "cliff",
    "few-workgroups",
    "slow-site",
    "below-roofline",
)


@dataclass(frozen=True)
class Remedy:
    """What to do: in general, and then in the terms of an engine. An engine's text follows "In vLLM, "."""

    general: str = ""
    vllm: str = ""
    sglang: str = ""
    pytorch: str = ""  # also for the engines that are built on it, where they have no text of their own

    def text(self, framework: str) -> str:
        """Where the trace does not show which engine ran, each one's is given."""
        engines = {"vLLM": self.vllm, "SGLang": self.sglang, "PyTorch": self.pytorch}
        if framework:
            own = {name: text for name, text in engines.items() if name.lower() == framework and text}
            engines = own or ({} if framework == "llama.cpp" else {"PyTorch": self.pytorch})
        return " ".join([self.general, *(f"In {name}, {text}" for name, text in engines.items() if text)]).strip()


@dataclass(frozen=True)
class Advice:
    """For the suspects with these ids, on the library's own kernels."""

    suspects: tuple[str, ...]
    remedy: Remedy
    fits: Callable[[Group], bool] = lambda group: True
    # The file of settings that the engine looks for, given the launch, its rank's groups and the framework.
    table: Callable[[Group, Sequence[Group], str], str | None] = lambda group, others, framework: None


@dataclass(frozen=True)
class Outclassed:
    """A kernel that others beat by a known factor. For one that widens its weights, once it is compute-bound."""

    fits: Callable[[Group], bool]
    speedup: float
    why: str


@cache
def _modules(family: str) -> tuple[ModuleType, ...]:
    return tuple(
        module
        for module in libraries.parts("advice")
        if family in import_module(str(module.__package__)).LIBRARY.families
    )


def advise(suspect: str, group: Group, others: Sequence[Group], framework: str) -> str:
    """The first advice that fits; empty if no library has any."""
    of_framework = [module for module in libraries.parts("advice") if getattr(module, "FRAMEWORK", None) == framework]
    for each in (advice for module in (*of_framework, *_modules(group.path.family)) for advice in module.ADVICE):
        if suspect in each.suspects and each.fits(group):
            text, table = each.remedy.text(framework), each.table(group, others, framework)
            return f"{text} The table's name is {table}." if table else text
    return ""


def outclassed(group: Group) -> Outclassed | None:
    known = (each for module in _modules(group.path.family) for each in getattr(module, "OUTCLASSED", ()))
    return next((each for each in known if each.fits(group)), None)


def hides_work(group: Group) -> bool:
    """Whether a launch may do more than its shape says, so that its rates are unknown."""
    return any(module.hides_work(group) for module in _modules(group.path.family) if hasattr(module, "hides_work"))
