"""The figures of the HTML page. Plotly reads tags in labels, so every name is escaped."""

import html
import textwrap
from collections import Counter
from collections.abc import Iterator
from typing import Any

import plotly.graph_objects as go
from plotly.colors import qualitative

from auditor.errors import printable
from auditor.model.group import Group
from auditor.policy.estimates import nominal_m
from auditor.report.blocks import Chart
from auditor.report.folding import size_cells
from auditor.report.words import path_name
from auditor.results.audit import Audit

MAX_POINTS, MAX_WEIGHTS = 4000, 30  # the costliest are drawn
COLOURS = qualitative.D3
OTHER = "other paths"
SUBTITLE_CHARACTERS = 150
GOOD, UNSURE, BAD, NEUTRAL = "#1a7f4b", "#b7791f", "#c5303a", "#8a94a6"  # as in web/blocks.css


def log_axis(title: str) -> dict[str, Any]:
    """Without a format, Plotly labels 2,000 as 2."""
    return {"title": title, "type": "log", "tickformat": ",~r"}


M_AXIS = log_axis("M (tokens)")


def label(text: str) -> str:
    return html.escape(printable(text), quote=False)


def chart(title: str, traces: list[Any], covers: str = "", **layout: object) -> Chart:
    """`covers` names the trace, the GPU and the time drawn. It goes under the title, so a saved picture has it."""
    lines = "<br>".join(map(label, textwrap.wrap(covers, SUBTITLE_CHARACTERS)))
    defaults = {
        "title": {"text": label(title), "subtitle": {"text": lines}, "x": 0, "xref": "paper"},
        "template": "plotly_white",
        "height": 440,
        "margin": {"t": 90 if covers else 50, "b": 50, "r": 20},
        "hoverlabel": {"namelength": -1},
    }
    return Chart(go.Figure(traces, defaults | layout))


def audit_charts(audit: Audit) -> Iterator[Chart]:
    path_ns: Counter = Counter()
    for group in audit.all_groups:
        path_ns[path_name(group.path)] += group.total_ns
    colours = {name: colour for (name, _), colour in zip(path_ns.most_common(), COLOURS, strict=False)}
    sized = [group for group in audit.all_groups if nominal_m(group) and group.mean_ns]
    by_path: dict[str, list[Group]] = {name: [] for name in (*colours, OTHER)}
    for group in sorted(sized, key=lambda group: -group.time_ns)[:MAX_POINTS]:
        by_path[name if (name := path_name(group.path)) in colours else OTHER].append(group)

    def scatter(y_of: Any) -> list[Any]:
        traces = []
        for name, groups in by_path.items():
            if points := [(group, y) for group in groups if (y := y_of(group))]:
                texts = [
                    f"{' x '.join(size_cells([g.shape]))}: {g.launches:,} x {g.mean_ns / 1e3:,.1f} us"
                    for g, _ in points
                ]
                symbols = ["x" if group in audit.violated else "circle" for group, _ in points]
                marker = {"color": colours.get(name, "silver"), "symbol": symbols, "size": 8, "opacity": 0.75}
                x, y = [nominal_m(group) for group, _ in points], [y for _, y in points]
                traces.append(go.Scatter(x=x, y=y, name=label(name), mode="markers", marker=marker, hovertext=texts))
        return traces

    def tflops(group: Group) -> float | None:
        _, n, k = group.shape.hull
        width = n.value or audit.likely_widths.get(group.weight)
        if not (width and k.bounded and k.high <= 1.25 * k.low) or group.path.grouped:
            return None
        return group.work(nominal_m(group) or 0, width, k.high)[0] / group.mean_ns / 1e3

    def weight(group: Group) -> str:
        _, n, k = size_cells([group.shape])
        return f"{n} x {k}" if group.shape.hull.n.value or not group.weight else f"{group.place} x {k}"

    crosses = "; crosses are flagged" * bool(audit.violated)
    if traces := scatter(tflops):
        guessed = any(tflops(group) and not group.shape.exact for group in sized)
        unit = "TFLOP/s" + " (estimated from likely sizes)" * guessed
        yield chart(
            f"Throughput against M, by path{crosses}", traces, xaxis=M_AXIS, yaxis={"title": unit}, showlegend=True
        )
    weight_ns: Counter = Counter()
    for group in sized:
        weight_ns[weight(group)] += group.time_ns
    drawn = dict(weight_ns.most_common(MAX_WEIGHTS))
    if traces := scatter(lambda group: weight(group) if weight(group) in drawn else None):
        axis = {"title": "N x K", "type": "category"}
        height = 200 + 25 * max(len(drawn), 4)
        yield chart(
            f"Which shapes took which path{crosses}", traces, xaxis=M_AXIS, yaxis=axis, height=height, showlegend=True
        )
    if colours:
        names = list(colours)[::-1]
        times_ms, marker = [path_ns[name] / 1e6 for name in names], {"color": [colours[name] for name in names]}
        bars = go.Bar(x=times_ms, y=list(map(label, names)), orientation="h", marker=marker)
        yield chart("GEMM time by path", [bars], xaxis={"title": "ms (observed)"}, height=150 + 30 * len(names))
