"""The post-mortem's report: one sentence, the causes, and the shapes behind them."""

from collections.abc import Iterator

from auditor.postmortem.diff import CAUSES, Diff
from auditor.report.blocks import BRIEF_ITEMS, BRIEF_ROWS, MAX_ROWS, Block, Heading, Paragraph, Table, first_items
from auditor.report.folding import fold, size_cells
from auditor.report.view import View
from auditor.report.words import count, duration, figure, path_name, share


def lead(diff: Diff) -> str:
    if not diff.comparable:
        return f"No verdict: the runs are not comparable. {' '.join(diff.refusals)}"
    if not diff.gap_ns:
        return "Both runs take the same time."
    kind, delta_ns = max(diff.causes_ns.items(), key=lambda cause: cause[1] * diff.gap_ns)
    size, direction = abs(diff.gap_ns), "more" if diff.gap_ns > 0 else "less"
    subject = "For the same work, the run" if any(each.scale != 1 for each in diff.devices) else "The run"
    text = f"{subject} after takes {duration(size)} ({share(size, diff.before_ns)}) {direction} time, "
    text += f"mainly through {CAUSES[kind]} ({duration(delta_ns, '+')}, {share(delta_ns, diff.gap_ns)} of the gap)."
    busy, busy_ns = next(cause for cause in diff.causes_ns.items() if cause[0] != "idle")
    if kind == "idle" and busy_ns:
        text += f" Among kernels, the largest cause is {CAUSES[busy]} ({duration(busy_ns, '+')})."
    return text


def blocks(diff: Diff, full: bool) -> Iterator[Block]:
    yield Paragraph(lead(diff))
    scaled = {f"{each.basis}" + f", after scaled by {each.scale:.3g}" * (each.scale != 1) for each in diff.devices}
    facts = [f"Before: {diff.before}", f"After: {diff.after}"]
    if diff.devices:
        facts.append(
            f"Compared {'; '.join(sorted(scaled))}. {share(diff.matched_share, 1)} of GEMM time has a counterpart."
        )
    facts += [f"Causes are means over {len(diff.devices)} GPUs, and shapes are totals."] * (len(diff.devices) > 1)
    yield from first_items(facts + diff.notes, MAX_ROWS if full else 2 * BRIEF_ITEMS)
    if not diff.comparable:
        return
    yield Heading(f"Causes: {duration(diff.before_ns)} before, {duration(diff.before_ns + diff.gap_ns)} after")
    causes = [(CAUSES[kind], delta_ns) for kind, delta_ns in diff.causes_ns.items() if delta_ns] + [
        ("the gap", diff.gap_ns)
    ]
    cells = [[name, figure(ns / 1e6, "+"), f"{ns / diff.gap_ns:z.0%}" if diff.gap_ns else ""] for name, ns in causes]
    yield Table(["cause", "change, ms", "of the gap"], cells, "lrr")
    yield from _shapes(diff, MAX_ROWS if full else BRIEF_ROWS)


def _shapes(diff: Diff, limit: int) -> Iterator[Block]:
    folded = fold(diff.pairs, lambda pair: pair.before, lambda pair: (pair.before.path, pair.after.path))
    folded.sort(key=lambda pairs: -abs(sum(pair.delta_ns for pair in pairs)))
    rows = []
    for pairs in folded[:limit]:
        old, new = pairs[0].before.path, pairs[0].after.path
        paths = path_name(old) + f" > {new.label if new.family == old.family else path_name(new)}" * (old != new)
        before_ns, after_ns = sum(pair.before_ns for pair in pairs), sum(pair.after_ns for pair in pairs)
        speedup = f"{'~' * (not all(pair.observed for pair in pairs))}{before_ns / after_ns:.2f}x" if after_ns else ""
        times = [figure(before_ns / 1e6), figure(after_ns / 1e6), speedup]
        rows.append([paths, *size_cells([pair.shape for pair in pairs], pairs[0].before.place), *times])
    if rows:
        yield Heading("GEMMs, in ms with helper kernels (observed; ~ is estimated from nearby M)")
        more = f"and {count(len(folded) - limit, 'more row')} (--all)" * (len(folded) > limit)
        yield Table(["path", "M", "N", "K", "before", "after", "speed-up"], rows, "lrrrrrr", more)


def _page(diff: Diff) -> tuple[str, list[Block]]:
    from auditor.report.diff_charts import diff_charts

    first, *rest = blocks(diff, True)
    return "GEMM post-mortem", [first, *diff_charts(diff), *rest]


VIEWS = {Diff: View(blocks, lambda diff: diff.causes, _page)}
