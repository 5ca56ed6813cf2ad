"""The post-mortem's report. In full, as Markdown, it is the evidence for a pull request."""

from collections.abc import Iterator

from auditor.postmortem.bands import Band, Verdict
from auditor.postmortem.diff import Diff
from auditor.postmortem.split import GEMM, WORK
from auditor.report import diff_tables as tables
from auditor.report import diff_words as words
from auditor.report.blocks import BRIEF_ITEMS, BRIEF_ROWS, MAX_ROWS, Block, Heading, Paragraph, Tone, first_items
from auditor.report.view import View
from auditor.report.words import count, duration, share

_TONES = {0: Tone.GOOD, 1: Tone.BAD, 3: Tone.UNSURE}  # by exit status
BRIEF_KERNELS = 4


def blocks(diff: Diff, full: bool) -> Iterator[Block]:
    yield from _summary(diff, full)
    if diff.comparable:
        yield from _details(diff, full)


def _summary(diff: Diff, full: bool) -> Iterator[Block]:
    yield Paragraph(words.lead(diff))
    if diff.comparable:
        yield Paragraph(words.idle(diff))
    facts = [*words.facts(diff)]
    yield from first_items(facts + diff.gaps + diff.notes, MAX_ROWS if full else len(facts) + BRIEF_ITEMS)


def _details(diff: Diff, full: bool) -> Iterator[Block]:
    limit = MAX_ROWS if full else BRIEF_ROWS
    focus = diff.focus
    where = "" if focus is diff else " on the straggler"
    yield Heading("Causes, in ms")
    yield tables.causes(diff)
    if len(diff.devices) > 1:
        yield Heading("Ranks: work before, and changes, in ms")
        yield tables.ranks(diff, limit)
    slowest = max(focus.devices, key=lambda device: device.split.total(WORK).after_ns)
    if slowest.phases:
        rank = f" on {words.rank_name(diff, slowest)}" if len(diff.devices) > 1 else ""
        yield Heading(f"Steps as observed{rank}; median (10th..90th percentile)")
        yield tables.steps(slowest.phases)
    if focus.m_bands:
        yield Heading(f"Changes of path by M{where}, in ms")
        yield tables.by_m(focus.m_bands, len(focus.devices), 2 * limit)
    yield from _gemms(focus, where, limit, full)
    if focus.moved_kernels:
        yield Heading(f"Other kernels that moved{where}, in ms")
        yield tables.other_kernels(focus, limit if full else BRIEF_KERNELS, full)
    if diff.bits:
        yield from _bits(diff, limit)
    if gate := diff.gate:
        yield Heading(words.gate_line(diff, gate), _TONES[gate.exit_status])


def _gemms(diff: Diff, where: str, limit: int, full: bool) -> Iterator[Block]:
    """Regressions have a table of their own, so that no gain hides them."""
    bands = {verdict: [band for band in diff.weight_bands if band.verdict == verdict] for verdict in Verdict}
    titles = {
        Verdict.SLOWER: "GEMMs that got slower",
        Verdict.FASTER: "GEMMs that got faster",
        Verdict.SAME: "GEMMs within noise",
    }
    tabled = [verdict for verdict in titles if bands[verdict] and (full or verdict != Verdict.SAME)]
    rows = limit if full or len(tabled) < 2 else limit // 2
    for verdict in tabled:
        yield Heading(f"{titles[verdict]}{where}, in ms with helper kernels")
        yield tables.gemms(bands[verdict], len(diff.devices), rows, full)
    if diff.weight_bands:
        summary = _regressions(diff, bands)
        yield Paragraph(summary) if tabled else Heading(summary)


def _regressions(diff: Diff, bands: dict[Verdict, list[Band]]) -> str:
    gemm_ns = diff.split.total(GEMM).before_ns * len(diff.devices)
    time_ns = {verdict: sum(band.before_ns for band in members) for verdict, members in bands.items()}
    names = {Verdict.FASTER: "got faster", Verdict.SAME: "is within noise", Verdict.SLOWER: "got slower"}
    parts = [f"{share(time_ns[verdict], gemm_ns)} {name}" for verdict, name in names.items() if bands[verdict]]
    text = f"Of the {duration(gemm_ns / len(diff.devices))} of GEMMs before, {', '.join(parts)}."
    return text if bands[Verdict.SLOWER] else f"{text} No range of shapes regressed."


def _bits(diff: Diff, limit: int) -> Iterator[Block]:
    compared = [row for row in diff.bits if row.identical is not None]
    identical = sum(bool(row.identical) for row in compared)
    gpus = ", ".join(dict.fromkeys(row.gpu for row in diff.bits))
    yield Heading(f"Bits: {identical:,} of {count(len(compared), 'shape')} identical, replayed on {gpus}")
    yield tables.bits(diff.bits, limit)
    if any(row.engine == "twin" for row in diff.bits):
        yield Paragraph("twin: a Triton kernel with the path's settings stood in; its bits are not the library's.")


def _page(diff: Diff) -> tuple[str, list[Block]]:
    from auditor.report.diff_charts import diff_charts

    page = [*_summary(diff, True)]
    if diff.comparable:
        page += [*diff_charts(diff), *_details(diff, True)]
    return "GEMM post-mortem", page


VIEWS = {Diff: View(blocks, lambda diff: diff.causes, _page)}
