"""The race's report, ready for a pull request: what to change, what wins where, and how it was measured."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from statistics import median

from auditor.replay.standings import Race, RaceRow, Remedy
from auditor.report.blocks import (
    BRIEF_ITEMS,
    MAX_ROWS,
    Block,
    Code,
    Heading,
    Items,
    Paragraph,
    Table,
    Tone,
    first_items,
)
from auditor.report.evidence import bits_method, device_line
from auditor.report.view import View
from auditor.report.words import count, duration, share, us

WORTH_ACTING_ON = 0.03  # of GEMM time; tuning gains about this much on a healthy run
MOSTLY_RACED = 0.8  # as much as an audit has to see to pass
Stretch = list[RaceRow]  # neighbouring rows of one weight, with one winning engine


def blocks(race: Race, full: bool) -> Iterator[Block]:
    limit = MAX_ROWS if full else BRIEF_ITEMS
    if race.recoverable_ns is None:
        yield from _plan(race)
    else:
        yield from _verdict(race, race.recoverable_ns)
        yield from _remedies(race, race.recoverable_ns, limit)
        yield Heading("By site and range of M")
        yield _stretch_table(race)
        yield from first_items(list(_crossovers(race)), limit)
        if full:
            yield Heading("Each shape")
            yield _row_table(race.rows)
    if remarks := list(_remarks(race)):
        yield Heading("Notes")
        yield from first_items(remarks, 2 * limit)
    if race.recoverable_ns is not None:
        yield Heading("How this was measured")
        yield Items(list(_method(race)))
    yield Code(race.command)


def _plan(race: Race) -> Iterator[Block]:
    covered = f"{share(race.covered_ns, race.gemm_ns)} of {duration(race.gemm_ns)} of GEMM time"
    if not (race.dry_run and race.rows):
        yield Heading("Nothing could be raced" if race.gemm_ns else "Nothing to race: there is no GEMM", Tone.UNSURE)
        return
    yield Heading(f"Race plan: {count(len(race.rows), 'problem')} stand for {covered}")
    yield Table(
        ["site", "type", "M", "N", "K", "for M", "ran", "observed us", "time", "engines"],
        [
            [
                *(row.site, row.dtype, str(row.m), str(row.n), str(row.k), _sizes([row]), row.family),
                *(us(row.observed_ns), duration(row.time_ns), " ".join(row.engines)),
            ]
            for row in race.rows
        ],
        "llrrrrlrrl",
        _experts_caption(race.rows),
    )


def _verdict(race: Race, recoverable_ns: int) -> Iterator[Block]:
    main_ns, tone = race.recoverable_main_ns or 0, Tone.GOOD if race.covered_share > MOSTLY_RACED else Tone.UNSURE
    if recoverable_ns > WORTH_ACTING_ON * race.gemm_ns:
        tone = Tone.BAD
    yield Heading(f"Race: {duration(recoverable_ns)} can be won back", tone)
    yield Paragraph(
        f"That is with the winner at every size, estimated from native ratios on {race.gpu}. Without their helpers, "
        f"the main kernels give {duration(main_ns)}, which is {share(main_ns, race.gemm_ns)} of the "
        f"{duration(race.gemm_ns)} of GEMM time. The problems raced stand for {share(race.covered_ns, race.gemm_ns)} "
        "of that time."
    )


def _remedies(race: Race, recoverable_ns: int, limit: int) -> Iterator[Block]:
    if race.remedies:
        yield Heading("With no change of code")
        yield Table(
            ["change", "saves", "main kernels alone", "of", "loses"],
            [
                [
                    *(_title(remedy), duration(remedy.saving_ns), duration(remedy.main_saving_ns)),
                    duration(remedy.time_ns),
                    duration(sum(loss.loss_ns for loss in remedy.losses)) if remedy.losses else "",
                ]
                for remedy in race.remedies
            ],
            "lrrrr",
            "Savings are net of the losses. Changes that touch the same GEMMs do not add up.",
        )
    chosen = _compatible(race.remedies)
    for remedy in chosen:
        yield Paragraph(f"{_title(remedy).capitalize()}. {remedy.how}.")
        losses = [
            f"It loses {duration(loss.loss_ns)} on {_weight(loss.site, loss.n, loss.k)} "
            f"at M = {_span(loss.m_min, loss.m_max)}."
            for loss in sorted(remedy.losses, key=lambda loss: -loss.loss_ns)
        ]
        yield from first_items(losses, limit)
    if (rest_ns := recoverable_ns - sum(remedy.saving_ns for remedy in chosen)) > 0:
        yield Paragraph(f"{'The other' if chosen else 'All'} {duration(rest_ns)} needs a change of dispatch.")


def _compatible(remedies: Sequence[Remedy]) -> list[Remedy]:
    """The best remedy, and each next best that touches other GEMMs."""
    chosen: list[Remedy] = []
    for remedy in remedies:
        if remedy.saving_ns > 0 and not any(remedy.chosen.keys() & other.chosen.keys() for other in chosen):
            chosen.append(remedy)
    return chosen


def _title(remedy: Remedy) -> str:
    wording = {
        "switch": "switch to {}",
        "table": "a table for {}",
        "switch and table": "switch to {}, tuned",
        "build": "another build of {}",
    }
    return wording[remedy.kind].format(remedy.engine)


def _stretches(race: Race) -> list[Stretch]:
    timed = [row for row in race.rows if row.recoverable_ns is not None]
    return [list(rows) for _, rows in groupby(timed, key=lambda row: (row.weight, row.family, _winner(row)))]


def _winner(row: RaceRow) -> str:
    if not row.recoverable_ns:
        return "what ran"
    return str(row.winner_engine) if row.winner == row.winner_engine else f"{row.winner_engine}, tuned"


def _stretch_table(race: Race) -> Table:
    lines = []
    for rows in _stretches(race):
        first, speedups = rows[0], [row.speedup or 1 for row in rows]
        low, high = f"{min(speedups):.2f}", f"{max(speedups):.2f}"
        gains = ["", "", ""]
        if saved_ns := sum(row.recoverable_ns or 0 for row in rows):
            gains = [f"{low}x" if low == high else f"{low}..{high}x", duration(saved_ns), _bits(rows)]
        lines.append([_weight(first.site, first.n, first.k), _sizes(rows), first.family, _winner(first), *gains])
    headers = ["site", "M", "ran", "wins", "speed-up", "won back", "same bits"]
    return Table(headers, lines, "lrllrrl", _experts_caption(race.rows))


def _row_table(rows: Sequence[RaceRow]) -> Table:
    headers = ["M", "N", "K", "ran", "observed us", "native us", "winner", "winner us", "speed-up", "same bits"]
    lines = [
        [
            *(str(row.m), str(row.n), str(row.k), f"{row.family} {row.path}", us(row.observed_ns), us(row.ran_ns)),
            *(row.winner or "failed", us(row.winner_ns), f"{row.speedup:.2f}x" if row.speedup else "", _bits([row])),
        ]
        for row in rows
    ]
    return Table(headers, lines, "rrrlrrlrrl")


def _crossovers(race: Race) -> Iterator[str]:
    timed = [row for row in race.rows if row.recoverable_ns is not None]
    for _, rows in groupby(timed, key=lambda row: row.weight):
        changes = [(below, above) for below, above in pairwise(rows) if below.winner_engine != above.winner_engine]
        if len(changes) == 1:  # with more, the engines are about even, and the table says it better
            below, above = changes[0]
            yield (
                f"{_weight(below.site, below.n, below.k)} crosses over from {below.winner_engine} to "
                f"{above.winner_engine} between M = {below.m} and {above.m}."
            )


def _remarks(race: Race) -> Iterator[str]:
    for why, time_ns in race.left_out.items():
        yield f"Not raced: launches that {why} ({share(time_ns, race.gemm_ns)} of GEMM time)."
    absent = defaultdict(list)
    for engine, why in race.unavailable.items():
        absent[why].append(engine)
    for why, engines in absent.items():
        yield f"{', '.join(engines)} did not enter: {why}."
    yield from race.notes
    about = defaultdict(list)
    for row in race.rows:
        for remark in (*row.notes, *([f"Failed: {row.error}."] if row.error else [])):
            about[remark].append(f"{row.m}x{row.n}x{row.k}")
    for remark, shapes in about.items():
        yield f"{', '.join(shapes) if len(shapes) < 3 else count(len(shapes), 'shape')}: {remark}"
    errors: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in (entry for row in race.rows for entry in row.entries):
        if entry.error:
            errors[entry.engine][entry.error] += 1
    for engine, causes in errors.items():
        yield f"{engine} failed in {count(causes.total(), 'trial')}, most often with: {causes.most_common(1)[0][0]}"


def _method(race: Race) -> Iterator[str]:
    yield device_line(race.gpu, race.arch, race.versions)
    yield (
        f"{count(sum(len(row.entries) for row in race.rows), 'trial')} of candidates, each checked against float64. "
        "Times are the profiler's, with helper kernels and the weights out of L2. A winner beat the kernel that ran "
        "in a fresh, interleaved sample."
    )
    if errors := [abs(row.ran_main_ns / row.observed_main_ns - 1) for row in race.rows if row.ran_main_ns]:
        yield f"Timed here, the kernel that ran is {median(errors):.1%} off its time in the trace, at the median."
    yield bits_method(race.control_differs)


def _experts_caption(rows: Sequence[RaceRow]) -> str:
    if any(row.experts for row in rows):
        return "For experts, M counts (token, expert) pairs, and the times are of the layer's two GEMMs together."
    return ""


def _weight(site: str, n: int, k: int) -> str:
    return f"{site} {n}x{k}".strip()


def _span(low: int, high: int) -> str:
    return str(low) if low == high else f"{low}..{high}"


def _sizes(rows: Sequence[RaceRow]) -> str:
    return _span(min(row.m_min for row in rows), max(row.m_max for row in rows))


def _bits(rows: Sequence[RaceRow]) -> str:
    answers = {row.bit_identical for row in rows} - {None}
    return "some" if len(answers) > 1 else "yes" if True in answers else "no" if answers else ""


def _page(race: Race) -> tuple[str, list[Block]]:
    from auditor.report.replay_charts import race_charts

    first, *rest = blocks(race, True)
    return "GEMM race", [first, *race_charts(race), *rest]


VIEWS = {Race: View(blocks, Race.to_frame, _page)}
