"""Blocks as one HTML file that needs no network, or as a piece of HTML for a notebook."""

from collections.abc import Iterable
from pathlib import Path
from string import Template

from auditor.report.blocks import Block
from auditor.report.markup import elements, escaped


def page(title: str, blocks: Iterable[Block]) -> str:
    from plotly.offline import get_plotlyjs

    return Template(_web("page.html")).substitute(
        title=escaped(title),
        style=_web("blocks.css", "page.css"),
        body=elements(blocks),
        plotly=get_plotlyjs(),
        script=_web("page.js"),
    )


def fragment(blocks: Iterable[Block]) -> str:
    """Without scripts, which a notebook may not run, and without Plotly's five megabytes in every cell."""
    return f'<div class="gemm-report"><style>{_web("blocks.css")}</style>{elements(blocks)}</div>'


def _web(*names: str) -> str:
    return "\n".join((Path(__file__).parent / "web" / name).read_text(encoding="utf-8") for name in names)
