"""Blocks as one HTML file that needs no network, or as a piece of HTML for a notebook."""

from collections.abc import Iterable
from string import Template

from auditor.report.blocks import Block, Explorer
from auditor.report.markup import elements, escaped, web_files


def page(title: str, blocks: Iterable[Block]) -> str:
    from plotly.offline import get_plotlyjs

    blocks = list(blocks)
    styles, scripts = ["blocks.css", "page.css"], ["page.js"]
    if any(isinstance(block, Explorer) for block in blocks):
        styles += ["explorer.css"]
        scripts += ["rows.js", "plots.js", "bars.js", "markers.js", "steps.js", "explorer.js"]
    return Template(web_files("page.html")).substitute(
        title=escaped(title),
        style=web_files(*styles),
        body=elements(blocks),
        plotly=get_plotlyjs(),
        script=web_files(*scripts),
    )


def fragment(blocks: Iterable[Block]) -> str:
    """Without scripts, which a notebook may not run, and without Plotly's five megabytes in every cell."""
    return f'<div class="gemm-report"><style>{web_files("blocks.css")}</style>{elements(blocks)}</div>'
