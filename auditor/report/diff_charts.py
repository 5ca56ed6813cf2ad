"""The charts of a post-mortem."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator

import plotly.graph_objects as go

from auditor.postmortem.bands import octave, site_name
from auditor.postmortem.diff import Diff
from auditor.postmortem.pairs import Basis, Pair
from auditor.postmortem.split import CAUSES, GEMM, WORK
from auditor.report.blocks import Chart
from auditor.report.charts import BAD, COLOURS, GOOD, NEUTRAL, UNSURE, chart, label, log_axis
from auditor.report.diff_tables import ms, pair_paths
from auditor.report.diff_words import idle_parts, rank_name, side
from auditor.report.words import duration, share, sizes

MAX_POINTS = 4000  # the costliest are drawn
LABEL_CHARACTERS = 13
OTHER_WEIGHTS = "other weights"


def diff_charts(diff: Diff) -> Iterator[Chart]:
    runs = f"Before: {side(diff, 'before')}. After: {side(diff, 'after')}."
    yield _waterfall(diff, runs)
    if sized := [pair for pair in diff.focus.pairs if octave(pair) >= 0 and pair.before_ns and pair.after_ns]:
        yield _speedups(diff.focus, sized, runs)
    if len(diff.devices) > 1:
        yield _ranks(diff, runs)


def _waterfall(diff: Diff, runs: str) -> Chart:
    split, idle = diff.split, idle_parts(diff)
    changes = {
        CAUSES[kind]: split.causes[kind] for kind, delta_ns in diff.causes_ns.items() if delta_ns and kind != "idle"
    }
    changes |= {f"idle {name}": part for name, part in idle.items()} if idle else {CAUSES["idle"]: split.causes["idle"]}
    total = split.total()
    deltas = [ms(change.delta_ns, diff.observed, "+") for change in changes.values()]
    hovers = [
        f"{name}: {delta} ms<br>{ms(change.before_ns)} ms before, {ms(change.after_ns, diff.observed)} ms after"
        for (name, change), delta in zip(changes.items(), deltas, strict=True)
    ]
    first, last = ms(total.before_ns), ms(total.after_ns, diff.observed)
    bars = go.Waterfall(
        x=["before", *("<br>".join(textwrap.wrap(name, LABEL_CHARACTERS)) for name in changes), "after"],
        y=[total.before_ns / 1e6, *(change.delta_ns / 1e6 for change in changes.values()), 0],
        measure=["absolute", *("relative" for _ in changes), "total"],
        text=[first, *deltas, last],
        textposition="outside",
        cliponaxis=False,
        hovertext=[f"before: {first} ms", *hovers, f"after: {last} ms"],
        hovertemplate="%{hovertext}<extra></extra>",
        increasing={"marker": {"color": BAD}},
        decreasing={"marker": {"color": GOOD}},
        totals={"marker": {"color": NEUTRAL}},
        connector={"line": {"color": NEUTRAL, "width": 1}},
    )
    covers = f"{runs} All {duration(total.before_ns)} of the wall time compared."
    if not diff.observed:
        covers += " Times marked ~ are scaled to the work before."
    return chart("Where the gap went", [bars], covers, xaxis={"tickangle": 0}, yaxis={"title": "ms"}, height=480)


def _speedups(diff: Diff, pairs: list[Pair], runs: str) -> Chart:
    drawn = sorted(pairs, key=lambda pair: -pair.before_ns)[:MAX_POINTS]
    by_weight: dict[str, list[Pair]] = defaultdict(list)
    for pair in drawn:
        name = site_name(pair) or f"{sizes(pair.sizes.n)} x {sizes(pair.sizes.k)}"
        by_weight[name if name in by_weight or len(by_weight) < len(COLOURS) - 1 else OTHER_WEIGHTS].append(pair)
    traces = [
        go.Scatter(
            x=[pair.sizes.m.high for pair in members],
            y=[pair.before_ns / pair.after_ns for pair in members],
            name=label(name),
            mode="markers",
            marker={
                "color": colour,
                "symbol": ["circle" if pair.path_changed else "circle-open" for pair in members],
                "size": [6 + 14 * (pair.before_ns / drawn[0].before_ns) ** 0.5 for pair in members],
                "opacity": 0.75,
            },
            hovertext=[_hover(pair) for pair in members],
            hovertemplate="%{hovertext}<extra>%{fullData.name}</extra>",
        )
        for (name, members), colour in zip(by_weight.items(), COLOURS, strict=False)
    ]
    drawn_ns = sum(pair.before_ns for pair in drawn) / len(diff.devices)
    covers = f"{runs} {duration(drawn_ns)} before, {share(drawn_ns, diff.split.total(GEMM).before_ns)} of GEMM time."
    covers += " Filled marks changed path, and larger ones took longer."
    estimated = any(pair.basis == Basis.ESTIMATED for pair in drawn)
    level = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": 1, "y1": 1, "line": {"color": NEUTRAL}}
    return chart(
        "Speed-up by M: above 1 the run after wins",
        traces,
        covers,
        xaxis=log_axis("M (tokens, or token-expert pairs)"),
        yaxis=log_axis(f"time before / time after ({'partly estimated' if estimated else 'observed'})"),
        shapes=[level],
        showlegend=True,
        height=500,
    )


def _hover(pair: Pair) -> str:
    mark = "~" if pair.basis == Basis.ESTIMATED else ""
    before_us, after_us = (time_ns / pair.launches / 1e3 for time_ns in (pair.before_ns, pair.after_ns))
    return (
        f"{' x '.join(map(sizes, pair.sizes))}<br>{label(pair_paths(pair))}<br>{pair.launches:,.0f} launches: "
        f"{before_us:,.1f} to {mark}{after_us:,.1f} us, {mark}{before_us / after_us:.2f}x"
    )


def _ranks(diff: Diff, runs: str) -> Chart:
    parts = {"work": (WORK, COLOURS[0]), CAUSES["waiting"]: (["waiting"], UNSURE), "idle": (["idle"], NEUTRAL)}
    traces = [
        go.Bar(
            x=[label(rank_name(diff, device)) for device in diff.devices],
            y=[device.split.total(kinds).delta_ns / 1e6 for device in diff.devices],
            name=name,
            marker={"color": colour},
        )
        for name, (kinds, colour) in parts.items()
    ]
    covers = f"{runs} All the wall time compared, {duration(diff.before_ns)} a GPU before."
    unit = "ms, after minus before" + ("" if diff.observed else " (scaled)")
    xaxis = {"title": "rank", "type": "category"}
    return chart("The change on each rank", traces, covers, barmode="relative", xaxis=xaxis, yaxis={"title": unit})
