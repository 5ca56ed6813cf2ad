"""The replay's report, ready for a pull request: the table, what it adds up to, and how it was measured."""

from collections import defaultdict
from collections.abc import Iterator

from auditor.replay.derive import crossover
from auditor.replay.evidence import SEEDS, Evidence, Row
from auditor.replay.statistics import CONFIDENCE
from auditor.report.blocks import Block, Code, Heading, Items, Paragraph, Table, table_of
from auditor.report.view import View
from auditor.report.words import duration, share, us

MAX_HEADER = 24


def blocks(evidence: Evidence) -> Iterator[Block]:
    comparisons = defaultdict(list)
    for row in evidence.rows:
        comparisons[row.a, row.b, row.dtype].append(row)
    for (a, b, dtype), rows in comparisons.items():
        yield Heading(f"Replay: {a} against {b} ({dtype})")
        yield _table(rows)
        if (limit := crossover(rows)) and limit >= min(row.m for row in rows):
            yield Paragraph(f"The paths cross over: {b} is the clear winner at every M timed above {limit}.")
        if remarks := _remarks(rows):
            yield Items(remarks)
    for each in evidence.projections:
        covered = f"{share(each['covered_ns'], each['flagged_ns'])} of the {duration(each['flagged_ns'])}"
        effect = f"{'saves' if each['saving_ns'] >= 0 else 'loses'} {duration(abs(each['saving_ns']))}"
        yield Paragraph(
            f"Projected onto the trace, rerouting {effect} (estimated from {each['engine']} ratios). "
            f"The rows stand for {covered} flagged by {each['rule']}."
        )
    yield Heading("How this was measured")
    yield Items([*_method(evidence), *evidence.notes])
    if evidence.command:
        yield Code(evidence.command)
    if evidence.library_commands:
        yield Paragraph("To time the library's own kernels:")
        yield Code("\n".join(evidence.library_commands))


def _table(rows: list[Row]) -> Table:
    a, b = (rows[0].a, rows[0].b) if max(len(rows[0].a), len(rows[0].b)) <= MAX_HEADER else ("first", "second")
    if a == b:
        b += " again"
    columns = {
        "M": [str(row.m) for row in rows],
        "N": [str(row.n) for row in rows],
        "K": [str(row.k) for row in rows],
        "batch": [str(row.batch) if row.batch > 1 else "" for row in rows],
        "observed us": [us(row.observed_ns) for row in rows],
        f"{a} us": [us(row.a_ns) for row in rows],
        f"{b} us": [us(row.b_ns) for row in rows],
        "speed-up": [f"{row.speedup:.2f}x" if row.speedup else "" for row in rows],
        f"{CONFIDENCE:.0%} interval": [f"{r.speedup_low:.2f}..{r.speedup_high:.2f}" if r.speedup else "" for r in rows],
        "verdict": ["failed" if row.error else row.verdict or "" for row in rows],
        "bit-identical": [{True: "yes", False: "no", None: ""}[row.bit_identical] for row in rows],
        "engine": [row.engine for row in rows],
    }
    return table_of(columns, ["verdict", "bit-identical", "engine"])


def _remarks(rows: list[Row]) -> list[str]:
    """Each remark once, with the rows that it is about."""
    about = defaultdict(list)
    for row in rows:
        remarks = [*row.notes, f"Failed: {row.error}"] if row.error else list(row.notes)
        if found := row.mismatch:
            remarks.append(
                f"{found.differing:,} of {found.elements:,} outputs differ on seed {found.seed}, by up to "
                f"{found.max_ulps:,} ULP; errors against float64 are {found.a_error:.1e} and {found.b_error:.1e}."
            )
        for remark in remarks:
            about[remark].append(f"{row.m}x{row.n}x{row.k}")
    return [
        remark if len(shapes) == len(rows) > 1 else f"{', '.join(shapes)}: {remark}" for remark, shapes in about.items()
    ]


def device_line(gpu: str, arch: str, versions: dict[str, str]) -> str:
    listed = ", ".join(f"{name} {version}" for name, version in versions.items())
    return f"Device: {f'{gpu} ({arch})' if arch else gpu}. Versions: {listed}."


def bits_method(control_differs: bool | None) -> str:
    control = {
        True: " As a control, split-K against no split-K differs, as it must.",
        False: " The control FAILED: split-K against no split-K did not differ, so equal bits prove little here.",
        None: "",
    }
    return f"Outputs are poisoned, then compared as raw bytes on {len(SEEDS)} seeds.{control[control_differs]}"


def _method(evidence: Evidence) -> Iterator[str]:
    yield device_line(evidence.gpu, evidence.arch, evidence.versions)
    if any(row.speedup for row in evidence.rows):
        yield (
            "Times are medians of the profiler's kernel times with the weights out of L2, both paths interleaved on "
            "the same inputs. The speed-up and the verdict are the second path's."
        )
    else:
        yield "Nothing was timed."
    yield bits_method(evidence.control_differs)
    engines = {row.engine for row in evidence.rows}
    if "native" in engines:
        on_cpu = "native: the functions ran on the CPU, which says nothing of the bits that a GPU gives."
        yield "native: the real kernels ran, and the profiler checked which." if evidence.arch else on_cpu
    if "twin" in engines:
        yield "twin: a Triton kernel with the path's settings stood in; its times and bits are not the library's."


def _page(evidence: Evidence) -> tuple[str, list[Block]]:
    from auditor.report.replay_charts import replay_charts

    return "GEMM replay", [*replay_charts(evidence), *blocks(evidence)]


VIEWS = {Evidence: View(lambda evidence, full: blocks(evidence), Evidence.to_frame, _page)}
