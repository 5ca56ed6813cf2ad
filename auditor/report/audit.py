"""The audit's report: coverage, findings, suspects, then GEMMs by shape and path."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path as File

from auditor.model.path import UNRECOGNISED
from auditor.policy.findings import Finding
from auditor.policy.judge import UNDECIDED, WAIVED
from auditor.report import evidence
from auditor.report.blocks import BRIEF_ITEMS, BRIEF_ROWS, MAX_ROWS, Block, Code, Heading, Paragraph, Table, first_items
from auditor.report.folding import fold, size_cells
from auditor.report.view import View
from auditor.report.words import count, duration, figure, path_name, rough, share
from auditor.results.audit import Audit

BRIEF_SUSPECTS = 2
MAX_QUOTED_CONDITION = 30


def blocks(audit: Audit, full: bool) -> Iterator[Block]:
    limit = MAX_ROWS if full else BRIEF_ITEMS
    yield from _coverage(audit, limit)
    for finding in audit.judgement.findings:
        yield Heading(f"{finding.severity.upper()} {finding.rule} ({finding.policy})")
        yield Paragraph(headline(finding, audit.coverage.kernel_ns))
        texts = [finding.reason, *finding.evidence, finding.advice] if full else [finding.advice or finding.reason]
        yield from first_items([text for text in texts if text], MAX_ROWS)
    yield from _open_verdicts(audit, limit)
    yield from _tables(audit, MAX_ROWS if full else 2 * BRIEF_ITEMS)
    yield from _ranks(audit, limit)
    yield from _suspects(audit, full)
    yield from _gemms(audit, full)
    yield Heading(verdict(audit))


def verdict(audit: Audit) -> str:
    errors = sum(finding.severity == "error" for finding in audit.judgement.findings)
    if errors:
        return f"FAIL: {count(errors, 'error-level rule')} violated."
    return f"INCONCLUSIVE: {'; '.join(audit.doubts)}." if audit.doubts else "PASS: no error-level rule is violated."


def _coverage(audit: Audit, limit: int) -> Iterator[Block]:
    seen, runs = audit.coverage, audit.runs
    source = File(runs[0].file).name if len(runs) == 1 else count(len(runs), "trace")
    gpus = ", ".join(sorted({str(each.rank.gpu) for each in audit.ranks})) or "no GPU work"
    yield Heading(f"Coverage of {source}: {gpus}" + f", {len(audit.ranks)} ranks" * (len(audit.ranks) > 1))
    text = f"{count(seen.kernel_launches, 'kernel')} ran for {duration(seen.kernel_ns)}; "
    text += f"{count(seen.gemm_launches, 'GEMM')} took {share(seen.gemm_ns, seen.kernel_ns)} of that."
    if seen.gemm_launches:
        path, m, shape, judged = (
            share(time_ns, seen.gemm_ns)
            for time_ns in (seen.known_path_ns, seen.known_m_ns, seen.known_shape_ns, seen.judged_ns)
        )
        text += f" Of GEMM time, the path is known for {path}, M for {m} and the whole shape for {shape}; "
        text += f"{judged} was judged (policies: {', '.join(audit.policies) or 'none'})."
    yield Paragraph(text)
    notes = audit.notes
    unknown: Counter = Counter()
    for group in (group for group in audit.all_groups if group.path.family == UNRECOGNISED):
        unknown[group.path.label] += group.time_ns
    notes += [
        f"Looks like a GEMM but is not understood: {name} ({duration(ns)})." for name, ns in unknown.most_common()
    ]
    if seen.known_shape_ns < seen.gemm_ns / 2 and not audit.has_weights:
        notes.append("For more shapes, pass --model or capture with `audit record`.")
    yield from first_items(notes, limit)


def headline(finding: Finding, kernel_ns: int) -> str:
    paths: Counter = Counter()
    for each in finding.flagged:
        paths[path_name(each.group.path).replace("swap-ab", "swapAB")] += each.group.time_ns
    taken = [name for name, _ in paths.most_common(2)] + [count(len(paths) - 2, "other path")] * (len(paths) > 2)
    subject = count(finding.launches, "launch")
    if finding.severity != "suspect":
        quoted = finding.when != "true" and len(finding.when) <= MAX_QUOTED_CONDITION
        scope = "with " + re.sub(r"\b[mnk]\b", lambda axis: axis[0].upper(), finding.when) if quoted else "in scope"
        part = share(finding.launches, finding.considered)
        subject = f"{finding.launches:,} of {count(finding.considered, 'launch')} {scope} ({part})"
    text = f"{subject} took {' or '.join(taken)}: {duration(finding.time_ns)}, "
    text += f"{share(finding.time_ns, kernel_ns)} of GPU time"
    if finding.recoverable_ns is None:
        return text + ". No comparable launch shows what is recoverable."
    partly = f" for {finding.estimated_launches:,} of them" * (finding.estimated_launches < finding.launches)
    return f"{text}, about {rough(finding.recoverable_ns)} recoverable (estimated{partly})."


def _open_verdicts(audit: Audit, limit: int) -> Iterator[Block]:
    lines = [
        f"{tally.rule.id} ({tally.rule.severity}) is {state} for {count(tally.launches(state), 'launch')}, "
        f"{duration(sum(group.time_ns for group in tally.groups[state]))}{cause}."
        for tally in audit.judgement.tallies
        for state, cause in ((UNDECIDED, ": the trace shows too little of them"), (WAIVED, ""))
        if tally.groups[state]
    ]
    if lines:
        yield Heading("Undecided or waived")
        yield from first_items(lines, limit)


def _tables(audit: Audit, limit: int) -> Iterator[Block]:
    untuned, problems = audit.judgement.untuned, audit.judgement.table_problems
    if untuned:
        yield Heading("Shapes worth tuning, by time")
        yield from first_items([f"{duration(each.time_ns)}, {each.cause}" for each in untuned], limit)
    if problems:
        yield Heading("Faults in the tuning tables")
        yield from first_items(problems, limit)


def _ranks(audit: Audit, limit: int) -> Iterator[Block]:
    if len(audit.ranks) < 2:
        return
    odd = audit.disagreements
    yield Heading(
        f"Ranks: {len(odd)} of {len(audit.ranks)} differ in their paths" if odd else "Ranks: all took the same paths"
    )
    rows = []
    for run in audit.ranks:
        flagged = audit.flagged_launches(run)
        time_ns = sum(group.total_ns for group in run.groups)
        rows.append((run.rank in odd, flagged, time_ns, sum(group.launches for group in run.groups), run.rank))
    rows.sort(key=lambda row: row[:3], reverse=True)
    cells = [[str(rank), f"{launches:,}", f"{flagged:,}", figure(ns / 1e6)] for _, flagged, ns, launches, rank in rows]
    more = f"and {len(rows) - limit} more (--all)" * (len(rows) > limit)
    yield Table(["rank", "GEMMs", "flagged", "ms"], cells[:limit], "lrrr", more)
    differences = []
    for rank, sides in odd.items():
        own, usual = (", ".join(sorted({path_name(path) for path in paths})[:3]) or "no such path" for paths in sides)
        differences.append(f"{rank} took {own} where most ranks took {usual}.")
    yield from first_items(differences, limit)


def _suspects(audit: Audit, full: bool) -> Iterator[Block]:
    limit = MAX_ROWS if full else BRIEF_SUSPECTS
    for suspect in audit.suspicions[:limit]:
        yield Heading(f"SUSPECT {suspect.rule}")
        yield Paragraph(f"{headline(suspect, audit.coverage.kernel_ns)} {suspect.reason}")
        if full:
            yield from (Code(suspect.as_rule), Code(audit.replay_command(suspect)))
        elif suspect is audit.suspicions[0] and not audit.judgement.findings:
            yield Code(f"{suspect.as_rule}# To time it, add: --replay --only {suspect.rule}")
    left = [f"{len(audit.suspicions) - limit} more (--all)"] * (len(audit.suspicions) > limit)
    left += [f"{audit.small_suspects} too small to matter"] * bool(audit.small_suspects and audit.suspicions and full)
    if left:
        yield Paragraph(f"Other suspects: {' and '.join(left)}.")


def _gemms(audit: Audit, full: bool) -> Iterator[Block]:
    limit = MAX_ROWS if full else BRIEF_ROWS
    folded = fold(audit.all_groups, lambda group: group, lambda group: (group.path, group in audit.violated))
    timed = sorted(((sum(g.total_ns for g in groups), groups) for groups in folded), key=lambda row: -row[0])
    rows = []
    for time_ns, groups in timed[:limit]:
        first = groups[0]
        batch = f" x{first.batch}" if (first.batch or 1) > 1 and len({group.batch for group in groups}) == 1 else ""
        name = "! " * (first in audit.violated) + path_name(first.path) + batch
        totals = [f"{sum(group.launches for group in groups):,}", figure(time_ns / 1e6)]
        rows.append(
            [name, first.path.dtype or "?", *size_cells([group.shape for group in groups], first.place), *totals]
        )
    if rows:
        yield Heading(
            "GEMMs by shape and path (observed, with helper kernels" + "; ! is flagged" * bool(audit.violated) + ")"
        )
        rest = f"and {count(len(timed) - limit, 'more row')}, {duration(sum(ns for ns, _ in timed[limit:]))}"
        more = (rest + (" (--format csv)" if full else " (--all)")) * (len(timed) > limit)
        yield Table(["path", "type", "M", "N", "K", "launches", "ms"], rows, "llrrrrr", more)


def _with_evidence(audit: Audit, full: bool) -> list[Block]:
    return [*blocks(audit, full), *(evidence.blocks(audit.evidence) if audit.evidence else ())]


def _page(audit: Audit) -> tuple[str, list[Block]]:
    from auditor.report.charts import audit_charts
    from auditor.report.replay_charts import replay_charts

    charts = [*audit_charts(audit), *(replay_charts(audit.evidence) if audit.evidence else ())]
    return f"GEMM audit. {verdict(audit)}", [*charts, *_with_evidence(audit, True)]


VIEWS = {
    Audit: View(_with_evidence, lambda audit: audit.evidence.to_frame() if audit.evidence else audit.groups, _page)
}
