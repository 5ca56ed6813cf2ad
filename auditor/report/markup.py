"""Blocks as HTML elements, for the page and for a notebook."""

import html
from collections.abc import Iterable
from itertools import zip_longest
from pathlib import Path

import msgspec

from auditor.errors import printable
from auditor.report.blocks import Block, Chart, Code, Explorer, Heading, Items, Paragraph, Row, Table, Tone


def escaped(text: str) -> str:
    return html.escape(printable(text))


def elements(blocks: Iterable[Block]) -> str:
    return "\n".join(map(_element, blocks))


def web_files(*names: str) -> str:
    return "\n".join((Path(__file__).parent / "web" / name).read_text(encoding="utf-8") for name in names)


def _script_json(text: str) -> str:
    """JSON that cannot end the script element that holds it."""
    return text.replace("<", "\\u003c")


def _element(block: Block) -> str:
    match block:
        case Heading(text, Tone.PLAIN):
            return f"<h2>{escaped(text)}</h2>"
        case Heading(text, tone):
            return f'<h2 class="toned {tone}">{escaped(text)}</h2>'
        case Paragraph(text):
            return f"<p>{escaped(text)}</p>"
        case Items(texts):
            return "<ul>" + "".join(f"<li>{escaped(text)}</li>" for text in texts) + "</ul>"
        case Code(text, title):
            code = "<pre>" + "\n".join(map(escaped, text.splitlines())) + "</pre>"
            return f"<details><summary>{escaped(title)}</summary>{code}</details>" if title else code
        case Table():
            return _table(block)
        case Chart(figure):
            script = f'<script type="application/json">{_script_json(figure.to_json())}</script>'
            return f'<figure class="plotted">{script}</figure>'
        case Explorer(data):
            text = _script_json(msgspec.json.encode(data).decode())
            return f'{web_files("explorer.html")}<script id="explorer-data" type="application/json">{text}</script>'


def _table(table: Table) -> str:
    """Each row has a body of its own, so that its details move with it when the table is sorted."""

    def line(cells: Row, tag: str = "td", attributes: str = "") -> str:
        sided = zip(cells, table.alignment, strict=True)
        return f"<tr{attributes}>{''.join(f'<{tag} class={side}>{escaped(cell)}</{tag}>' for cell, side in sided)}</tr>"

    parts = [f"<thead>{line(table.headers, 'th')}</thead>"]
    for row, details in zip_longest(table.rows, table.details, fillvalue=()):
        inner = "".join(line(each, attributes=" class=detail hidden") for each in details)
        parts.append(f"<tbody>{line(row)}{inner}</tbody>")
    if table.total:
        parts.append(f"<tfoot>{line(table.total)}</tfoot>")
    sortable = " sortable" if table.sortable else ""
    caption = f"<p class=note>{escaped(table.caption)}</p>" if table.caption else ""
    return f"<div class=scrolls><table class='plain{sortable}'>{''.join(parts)}</table></div>{caption}"
