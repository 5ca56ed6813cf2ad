"""What the figures of a diff, a replay and a race share. Plotly reads tags in labels, so every name is escaped."""

import html
import textwrap
from typing import Any

import plotly.graph_objects as go
from plotly.colors import qualitative

from auditor.errors import printable
from auditor.report.blocks import Chart

COLOURS = qualitative.D3
SUBTITLE_CHARACTERS = 150
GOOD, UNSURE, BAD, NEUTRAL = "#1a7f4b", "#b7791f", "#c5303a", "#8a94a6"  # as in web/blocks.css


def log_axis(title: str) -> dict[str, Any]:
    """Without a format, Plotly labels 2,000 as 2. With more ticks, their labels collide."""
    return {"title": title, "type": "log", "tickformat": ",~r", "nticks": 6}


M_AXIS = log_axis("M (tokens)")


def label(text: str) -> str:
    return html.escape(printable(text), quote=False)


def chart(title: str, traces: list[Any], covers: str = "", **layout: object) -> Chart:
    """`covers` names the trace, the GPU and the time drawn. It goes under the title, so a saved picture has it."""
    lines = "<br>".join(map(label, textwrap.wrap(covers, SUBTITLE_CHARACTERS)))
    defaults = {
        "title": {"text": f"<b>{label(title)}</b>", "subtitle": {"text": lines}, "x": 0},
        "font": {"family": "system-ui, sans-serif", "color": "#1c2430"},
        "template": "plotly_white",
        "height": 440,
        "margin": {"t": 100 if covers else 50, "b": 50, "r": 20},
        "hoverlabel": {"namelength": -1},
    }
    return Chart(go.Figure(traces, defaults | layout))
