"""The parts of a report, free of any markup. Each format escapes their text in its own way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

BRIEF_ROWS, BRIEF_ITEMS = 6, 5  # on one screen
MAX_ROWS = 5000

Row = Sequence[str]


class Tone(StrEnum):
    """What a heading means for the reader. The page gives each its colour."""

    PLAIN = "plain"
    GOOD = "good"
    UNSURE = "unsure"
    BAD = "bad"


@dataclass(frozen=True)
class Heading:
    text: str
    tone: Tone = Tone.PLAIN


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Items:
    texts: Sequence[str]


@dataclass(frozen=True)
class Code:
    text: str
    title: str = ""  # the page shows only this, until it is opened


@dataclass(frozen=True)
class Table:
    headers: Row
    rows: Sequence[Row]
    alignment: str  # l or r for each column
    caption: str = ""  # below it
    total: Row = ()  # stays below the rows, however they are sorted
    details: Sequence[Sequence[Row]] = ()  # for each row, those that it opens into on the page
    sortable: bool = True  # on the page; not where the order means something, as with a subtotal

    @property
    def sides(self) -> list[str]:
        return ["left" if letter == "l" else "right" for letter in self.alignment]

    @property
    def all_rows(self) -> list[Row]:
        return [*self.rows, self.total] if self.total else list(self.rows)


@dataclass(frozen=True)
class Chart:
    figure: Any  # Plotly's


@dataclass(frozen=True)
class Explorer:
    """The audit page's filters, with the charts and the table that follow them."""

    data: dict[str, Any]  # for the page's scripts


Block = Heading | Paragraph | Items | Code | Table | Chart | Explorer


def reworded(block: Block, change: Callable[[str], str]) -> Block:
    """With its running text changed. Tables and charts stay as they are."""
    match block:
        case Heading() | Paragraph() | Code():
            return replace(block, text=change(block.text))
        case Items(texts):
            return Items([change(text) for text in texts])
    return block


def table_of(columns: dict[str, list[str]], left: Sequence[str], caption: str = "") -> Table:
    """Without the columns that say nothing."""
    shown = {name: cells for name, cells in columns.items() if set(cells) - {"", "?"}}
    alignment = "".join("l" if name in left else "r" for name in shown)
    return Table(list(shown), list(zip(*shown.values(), strict=True)), alignment, caption)


def first_items(texts: Sequence[str], limit: int) -> list[Block]:
    shown = list(texts[:limit])
    if len(texts) > limit:
        shown.append(f"and {len(texts) - limit:,} more ({'--all' if limit < MAX_ROWS else '--format json'})")
    return [Items(shown)] if shown else []
