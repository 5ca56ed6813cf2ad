"""The parts of a report, free of any markup. Each format escapes their text in its own way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

BRIEF_ROWS, BRIEF_ITEMS = 6, 5  # on one screen
MAX_ROWS = 5000


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Items:
    texts: Sequence[str]


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    alignment: str  # l or r for each column
    caption: str = ""  # below it

    @property
    def sides(self) -> list[str]:
        return ["left" if letter == "l" else "right" for letter in self.alignment]


@dataclass(frozen=True)
class Chart:
    figure: Any


Block = Heading | Paragraph | Items | Code | Table | Chart


def first_items(texts: Sequence[str], limit: int) -> list[Block]:
    more = [f"and {len(texts) - limit:,} more (--all)"] * (len(texts) > limit)
    return [Items([*texts[:limit], *more])] if texts else []
