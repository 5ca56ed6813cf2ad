"""Blocks as one HTML file that needs no network."""

import html
from collections.abc import Iterable, Sequence
from pathlib import Path
from string import Template

from plotly.offline import get_plotlyjs

from auditor.errors import printable
from auditor.report.blocks import Block, Chart, Code, Heading, Items, Paragraph, Table

_PLOT = {"displaylogo": False, "displayModeBar": True, "showSendToCloud": False, "toImageButtonOptions": {"scale": 2}}


def page(title: str, blocks: Iterable[Block]) -> str:
    body = "\n".join(_element(block, f"block-{number}") for number, block in enumerate(blocks))
    template = Template(Path(__file__).with_suffix(".html").read_text(encoding="utf-8"))
    return template.substitute(title=_escaped(title), plotly=get_plotlyjs(), body=body)


def _escaped(text: str) -> str:
    return html.escape(printable(text))


def _row(tag: str, cells: Sequence[str], alignment: str) -> str:
    parts = (f"<{tag} class={side}>{_escaped(cell)}</{tag}>" for cell, side in zip(cells, alignment, strict=True))
    return f"<tr>{''.join(parts)}</tr>"


def _element(block: Block, name: str) -> str:
    match block:
        case Heading(text):
            return f"<h2>{_escaped(text)}</h2>"
        case Paragraph(text):
            return f"<p>{_escaped(text)}</p>"
        case Items(texts):
            return "<ul>" + "".join(f"<li>{_escaped(text)}</li>" for text in texts) + "</ul>"
        case Code(text):
            return "<pre>" + "\n".join(map(_escaped, text.splitlines())) + "</pre>"
        case Table(headers, rows, alignment, caption):
            body = "\n".join(_row("td", row, alignment) for row in rows)
            head = _row("th", headers, alignment)
            return f"<table><thead>{head}</thead><tbody>{body}</tbody></table><p>{_escaped(caption)}</p>"
        case Chart(figure):
            return figure.to_html(full_html=False, include_plotlyjs=False, div_id=name, config=_PLOT)
