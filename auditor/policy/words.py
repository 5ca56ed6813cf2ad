"""The text fields that can only hold certain words: how each word may be spelt, and which others it covers."""

import re
from collections.abc import Iterable

from auditor.errors import suggest
from auditor.libraries import NUMBER_TYPES, number_type
from auditor.model.gpu import parse_arch
from auditor.model.step import OTHER_SITES, Place
from auditor.policy.intervals import Truth


class Words:
    """A fixed list, in lower case."""

    def __init__(self, choices: Iterable[str] = ()) -> None:
        self.choices = tuple(choice.lower() for choice in choices)

    def spelled(self, text: str) -> str | None:
        """The word as launches have it, or None if no launch can."""
        return text if text in self.choices else None

    def covers(self, word: str, actual: str) -> Truth:
        return word == actual

    def refusal(self, field: str, text: str) -> str:
        return f"no {field} is called {text!r}; {suggest(text, self.choices)}"

    def could_match(self, pattern: re.Pattern[str]) -> bool:
        return any(pattern.match(choice) for choice in self.choices)


class NumberTypes(Words):
    """`fp4` covers `mxfp4`. A launch that only shows `fp4` may or may not be `mxfp4`."""

    def __init__(self) -> None:
        super().__init__(NUMBER_TYPES)

    def spelled(self, text: str) -> str | None:
        found = number_type(text.removeprefix("torch."))
        return found.name.lower() if found else None

    def covers(self, word: str, actual: str) -> Truth:
        if word in (actual, self._kind(actual)):
            return True
        return None if actual == self._kind(word) else False

    @staticmethod
    def _kind(word: str) -> str:
        found = number_type(word)
        return found.kind_of if found else ""


class Architectures(Words):
    def spelled(self, text: str) -> str | None:
        return parse_arch(text) or None

    def refusal(self, field: str, text: str) -> str:
        return f"{text!r} is not an architecture such as sm120 or gfx950"

    def could_match(self, pattern: re.Pattern[str]) -> bool:
        return True


class Sites(Words):
    """Sites that share a name are numbered, as mlp-in-1 and mlp-in-2 are. The name alone covers all of them."""

    def __init__(self) -> None:
        names = [*(place for place in Place if place != Place.OTHER), *OTHER_SITES]
        super().__init__(f"{prefix}{name}" for prefix in ("", "shared-", "draft-", "draft-shared-") for name in names)

    def spelled(self, text: str) -> str | None:
        return text if self._unnumbered(text) in self.choices else None

    def covers(self, word: str, actual: str) -> Truth:
        return word in (actual, self._unnumbered(actual))

    def could_match(self, pattern: re.Pattern[str]) -> bool:
        return any(pattern.match(name + number) for name in self.choices for number in ("", "-1", "-2", "-3", "-4"))

    @staticmethod
    def _unnumbered(name: str) -> str:
        return re.sub(r"-\d+$", "", name)
