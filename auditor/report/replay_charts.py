"""The charts of a replay and of a race."""

from collections import defaultdict
from collections.abc import Iterator

import plotly.graph_objects as go

from auditor.replay.evidence import Evidence
from auditor.replay.standings import Race
from auditor.report.blocks import Chart
from auditor.report.charts import M_AXIS, chart, label, log_axis

Lines = dict[str, list[tuple[int, float]]]  # by name: M and the speed-up


def _speedups(title: str, lines: Lines, gpu: str) -> Iterator[Chart]:
    traces = []
    for name, points in lines.items():
        sizes, speedups = zip(*sorted(points), strict=True)
        traces.append(go.Scatter(x=sizes, y=speedups, name=label(name), mode="lines+markers"))
    if traces:
        drawn = chart(title, traces, gpu, xaxis=M_AXIS, yaxis=log_axis("speed-up"), showlegend=True)
        drawn.figure.add_hline(1, line_dash="dash")
        yield drawn


def replay_charts(evidence: Evidence) -> Iterator[Chart]:
    lines: Lines = defaultdict(list)
    for row in evidence.rows:
        if row.speedup:
            lines[f"{row.b} over {row.a}, {row.n} x {row.k} ({row.engine})"].append((row.m, row.speedup))
    return _speedups("Replay: the paths cross over at a speed-up of 1", lines, evidence.gpu)


def race_charts(race: Race) -> Iterator[Chart]:
    lines: Lines = defaultdict(list)
    for row in race.rows:
        rivals = [entry for entry in row.entries if entry.speedup and entry.name != row.ran]
        for engine in dict.fromkeys(entry.engine for entry in rivals):
            best = max(entry.speedup or 0 for entry in rivals if entry.engine == engine)
            lines[f"{engine}, {row.site} {row.n} x {row.k}"].append((row.m, best))
    return _speedups("Each engine's best candidate against the kernel that ran (native)", lines, race.gpu)
