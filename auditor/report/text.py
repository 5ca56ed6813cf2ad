"""Blocks as terminal text and as Markdown."""

import re
import textwrap
from collections.abc import Iterable

from tabulate import tabulate

from auditor.errors import printable
from auditor.report.blocks import Block, Code, Heading, Items, Paragraph, Table

WIDTH = 80
MIN_COLUMN = 12
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|&(?=[#\w])|^[#>+=-](?![\d.])|(?<=^\d)[.)](?= )")
# A command or option of ours stays in its backticks. It holds nothing else that needs escaping.
_ESCAPED_COMMAND = re.compile(r"(?<=[ (])\\`((?:audit |--)[\w =.-]+)\\`(?!\\`)", re.ASCII)


def terminal(blocks: Iterable[Block]) -> str:
    lines: list[str] = []
    for block in blocks:
        match block:
            case Heading(text):
                lines += ["", _wrapped(text)]
            case Paragraph(text):
                lines.append(_wrapped(text))
            case Items(texts):
                lines += [_wrapped(text, "- ") for text in texts]
            case Code(text, title):
                if title:
                    lines.append(_wrapped(f"{title}:"))
                lines += ["    " + printable(line) for line in text.splitlines()]
            case Table():
                lines.append(_terminal_table(block))
                if block.caption:
                    lines.append(_wrapped(block.caption))
    return "\n".join(lines).strip("\n") + "\n"


def _wrapped(text: str, bullet: str = "") -> str:
    return textwrap.fill(
        printable(text), WIDTH, initial_indent=bullet, subsequent_indent=" " * len(bullet), break_on_hyphens=False
    )


def _terminal_table(table: Table) -> str:
    """Where a table is too wide, its widest column of words wraps."""
    lines = [[printable(cell) for cell in row] for row in (table.headers, *table.all_rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    excess = sum(widths) + 2 * (len(widths) - 1) - WIDTH
    widest = max(range(len(widths)), key=lambda column: widths[column] if table.alignment[column] == "l" else 0)
    if excess > 0 and widths[widest] - excess >= MIN_COLUMN:
        for line in lines:
            line[widest] = textwrap.fill(line[widest], widths[widest] - excess)
    return tabulate(lines, tablefmt="plain", colalign=table.sides, disable_numparse=True)


def markdown(blocks: Iterable[Block]) -> str:
    parts = []
    for block in blocks:
        match block:
            case Heading(text):
                parts.append(f"### {_escaped(text)}")
            case Paragraph(text):
                parts.append(_escaped(text))
            case Items(texts):
                parts.append("\n".join(f"- {_escaped(text)}" for text in texts))
            case Code(text, title):
                if title:
                    parts.append(_escaped(f"{title}:"))
                fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
                parts.append("\n".join([fence, *map(printable, text.splitlines()), fence]))
            case Table(headers, _, _, caption):
                cells = [[_escaped(cell) for cell in row] for row in block.all_rows]
                names = [_escaped(header) for header in headers]
                parts.append(
                    tabulate(cells, names, "pipe", colalign=block.sides if cells else None, disable_numparse=True)
                )
                if caption:
                    parts.append(_escaped(caption))
    return "\n\n".join(parts) + "\n"


def _escaped(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", printable(text).strip()).replace("<", "&lt;")
    return _ESCAPED_COMMAND.sub(r"`\1`", escaped)
