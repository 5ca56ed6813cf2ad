"""The charts of a replay."""

from collections import defaultdict
from collections.abc import Iterator

import plotly.graph_objects as go

from auditor.replay.evidence import Evidence
from auditor.report.blocks import Chart
from auditor.report.charts import M_AXIS, chart, label


def replay_charts(evidence: Evidence) -> Iterator[Chart]:
    lines = defaultdict(list)
    for row in sorted((row for row in evidence.rows if row.speedup), key=lambda row: row.m):
        lines[f"{row.b} over {row.a}, {row.n} x {row.k} ({row.engine})"].append(row)
    traces = [
        go.Scatter(x=[row.m for row in rows], y=[row.speedup for row in rows], name=label(name), mode="lines+markers")
        for name, rows in lines.items()
    ]
    if traces:
        axis = {"title": "speed-up", "type": "log"}
        drawn = chart(
            "Replay: the paths cross over at a speed-up of 1", traces, xaxis=M_AXIS, yaxis=axis, showlegend=True
        )
        drawn.figure.add_hline(1, line_dash="dash")
        yield drawn
