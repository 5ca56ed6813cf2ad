"""The audit's findings and suspects, the rules that stay open, and what to do next."""

import re
from collections import Counter
from collections.abc import Iterator

from auditor.policy.findings import Finding
from auditor.policy.judgement import UNDECIDED, WAIVED, Tally
from auditor.report.blocks import MAX_ROWS, Block, Code, Heading, Paragraph, Tone, first_items
from auditor.report.detail import Detail
from auditor.report.folding import size_cells
from auditor.report.verdict import has_headroom
from auditor.report.words import count, duration, path_name, rough, share
from auditor.results.audit import Audit

MAX_QUOTED_CONDITION = 30  # characters
_TONES = {"error": Tone.BAD, "warning": Tone.UNSURE}


def findings(audit: Audit, detail: Detail) -> Iterator[Block]:
    """Errors come first, and may take the room of any other finding."""
    ordered = sorted(audit.judgement.findings, key=lambda finding: finding.severity != "error")
    errors = sum(finding.severity == "error" for finding in ordered)
    limit = max(min(errors, detail.items), detail.findings)
    for finding in ordered[:limit]:
        title = f"{finding.severity.upper()} {finding.rule} ({finding.policy})"
        yield Heading(title, _TONES.get(finding.severity, Tone.PLAIN))
        text = headline(finding, audit.coverage.kernel_ns)
        if finding.recoverable_ns is None and (gap_ns := audit.survey.headroom.of(f.group for f in finding.flagged)):
            text += f" Their headroom is about {rough(gap_ns)} (estimated)."
        yield Paragraph(text)
        texts = [finding.advice or finding.reason]
        if detail.explains:
            texts = [finding.reason, *finding.evidence, finding.advice]
        yield from first_items([text for text in texts if text], MAX_ROWS)
        if detail.explains:
            yield Code(audit.replay_command(finding))
    if left := ordered[limit:]:
        yield Paragraph(f"Other findings: {len(left):,} more (--all).")


def suspects(audit: Audit, detail: Detail) -> Iterator[Block]:
    limit = 1 if audit.judgement.findings and not detail.explains else detail.findings
    for suspect in audit.suspicions[:limit]:
        yield Heading(f"SUSPECT {suspect.rule}", Tone.UNSURE)
        yield Paragraph(f"{headline(suspect, audit.coverage.kernel_ns)} {suspect.reason}")
        if suspect.advice:
            yield from first_items([suspect.advice], 1)
        if detail.explains:
            yield Code(audit.replay_command(suspect))
            if rule := suspect.as_rule:
                yield Code(rule, title="As a rule for your policy")
    left = []
    if hidden := audit.suspicions[limit:]:
        left.append(f"{len(hidden)} more (--all)")
    if audit.survey.small_suspects and audit.suspicions and detail.explains:
        left.append(f"{audit.survey.small_suspects} too small to matter")
    if left:
        yield Paragraph(f"Other suspects: {' and '.join(left)}.")


def headline(finding: Finding, kernel_ns: int) -> str:
    subject = count(finding.launches, "launch")
    if finding.severity != "suspect":
        scope = "in scope"
        if finding.when != "true" and len(finding.when) <= MAX_QUOTED_CONDITION:
            scope = "with " + re.sub(r"\b[mnk]\b", lambda axis: axis[0].upper(), finding.when)
        part = share(finding.launches, finding.considered)
        subject = f"{finding.launches:,} of {count(finding.considered, 'launch')} {scope} ({part})"
    text = f"{subject} took {_paths_taken(finding)}: {duration(finding.time_ns)}, "
    text += f"{share(finding.time_ns, kernel_ns)} of GPU time"
    if finding.recoverable_ns is None:
        return text + ". No comparable launch shows what is recoverable."
    partly = f" for {finding.estimated_launches:,} of them" if finding.estimated_launches < finding.launches else ""
    if not finding.recoverable_ns:
        return f"{text}, none of it recoverable (estimated{partly})."
    return f"{text}, about {rough(finding.recoverable_ns)} recoverable (estimated{partly})."


def _paths_taken(finding: Finding) -> str:
    path_ns: Counter[str] = Counter()
    for each in finding.flagged:
        path_ns[path_name(each.group.path).replace("swap-ab", "swapAB")] += each.group.time_ns
    names = [name for name, _ in path_ns.most_common()]
    return " or ".join(names) if len(names) <= 2 else f"{names[0]} or {count(len(names) - 1, 'other path')}"


def open_rules(audit: Audit, detail: Detail) -> Iterator[Block]:
    tallies = sorted(audit.judgement.tallies, key=lambda tally: tally.rule.severity != "error")
    lines = [_undecided(tally) for tally in tallies if tally.launches(UNDECIDED)]
    lines += [_state(tally, WAIVED) + "." for tally in tallies if tally.launches(WAIVED)]
    if lines:
        yield Heading("Undecided or waived")
        yield from first_items(lines, detail.items)


def _state(tally: Tally, verdict: str) -> str:
    launches, time_ns = tally.launches(verdict), tally.time_ns(verdict)
    return f"{tally.rule.id} ({tally.rule.severity}) is {verdict} for {count(launches, 'launch')}, {duration(time_ns)}"


def _undecided(tally: Tally) -> str:
    top = max(tally.having(UNDECIDED), key=lambda group: group.time_ns)
    m, n, k = size_cells([top.shape])
    site = f" at {top.site.name}" if top.site else ""
    lacks = " and ".join(tally.lacks) or "tighter bounds"
    if "arch" in tally.lacks:
        return f"{_state(tally, UNDECIDED)}, since the trace does not name their GPU; pass --arch."
    example = f"The costliest took {path_name(top.path)}{site}, with M {m}, N {n} and K {k}."
    return f"{_state(tally, UNDECIDED)}, which lack {lacks}. {example}"


def tuning_tables(audit: Audit, detail: Detail) -> Iterator[Block]:
    untuned, problems = audit.judgement.untuned, audit.judgement.table_problems
    limit = min(2 * detail.items, MAX_ROWS)  # the user asked for them, with --tables
    if untuned:
        yield Heading("Shapes worth tuning, by time (observed)")
        yield from first_items([f"{duration(each.time_ns)}, {each.cause}" for each in untuned], limit)
    if problems:
        yield Heading("Faults in the tuning tables")
        yield from first_items(problems, limit)


def _has_sizes(finding: Finding) -> bool:
    """Whether a replay could pick a shape for some of its launches."""
    shapes = (each.group.shape for each in finding.flagged)
    return any(
        shape.hull.m.bounded and shape.hull.k.bounded and (shape.hull.m.value or len(shape.boxes) == 1)
        for shape in shapes
    )


def next_step(audit: Audit, detail: Detail) -> Iterator[Block]:
    """Only measurement turns an estimate into evidence, and it needs shapes."""
    flagged = [*audit.judgement.findings, *audit.suspicions]
    can_race = any(each.group.shape.exact for finding in flagged for each in finding.flagged) or (
        has_headroom(audit) and 2 * audit.coverage.known_shape_ns > audit.coverage.gemm_ns
    )
    if audit.evidence:
        return
    if detail.explains:
        if can_race:
            yield Heading("Next")
            yield Paragraph("On this GPU, time every kernel that can serve the costliest shapes:")
            yield Code(audit.request.race_command())
        return
    timeable = next(filter(_has_sizes, flagged), None)
    steps = [f"add `--replay --only {timeable.rule}` to time it"] if timeable else []
    if can_race:
        steps.append("run `audit race` with these arguments to try every kernel")
    if steps:
        yield Heading(f"Next, on this GPU: {', or '.join(steps)}.")
