"""The charts of a post-mortem."""

from collections.abc import Iterator

import plotly.graph_objects as go

from auditor.postmortem.diff import CAUSES, Diff
from auditor.report.blocks import Chart
from auditor.report.charts import COLOURS, chart


def diff_charts(diff: Diff) -> Iterator[Chart]:
    if diff.comparable:
        causes = {CAUSES[kind]: delta_ns / 1e6 for kind, delta_ns in diff.causes_ns.items() if delta_ns}
        bars = go.Waterfall(
            x=["before", *causes, "after"],
            y=[diff.before_ns / 1e6, *causes.values(), 0],
            measure=["absolute", *["relative"] * len(causes), "total"],
            increasing={"marker": {"color": COLOURS[3]}},
            decreasing={"marker": {"color": COLOURS[2]}},
            texttemplate="%{delta:,.1f}",
        )
        yield chart("Where the gap went", [bars], yaxis={"title": "ms"}, height=480)
