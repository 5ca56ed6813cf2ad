"""The audit's first lines and its last: the verdict, the headroom, what was seen and what is missing."""

from collections.abc import Iterator

from auditor.model.peaks import data_sheet
from auditor.report.blocks import Block, Heading, Paragraph, Tone, first_items
from auditor.report.detail import Detail
from auditor.report.words import count, duration, rough, share
from auditor.results import doubts
from auditor.results.audit import PASSED, VIOLATED, Audit
from auditor.results.coverage import by_function, unrecognised_kernels

WORTH_NAMING_SHARE = 0.05  # of GEMM time; less headroom than this is within the error of the reachable rates
NEARLY_ALL_SHARE, MOST_SHARE = 0.9, 0.75  # below these, the lead says what its figure leaves out
LEAST_SHARE = 0.25  # of GEMM time; an estimate for less says nothing of the run
MINOR_SHARE = 0.1  # of GPU time; where GEMMs take less, the reader wants to know what takes the rest
NAMED_KERNELS = 3


def outcome(audit: Audit) -> tuple[str, Tone]:
    status = audit.exit_status
    if status == VIOLATED:
        return "FAIL", Tone.BAD
    return ("PASS", Tone.GOOD) if status == PASSED else ("INCONCLUSIVE", Tone.UNSURE)


def lead(audit: Audit) -> Heading:
    text, tone = outcome(audit)
    warnings = sum(finding.severity == "warning" for finding in audit.judgement.findings)
    numbers = {"warning": warnings, "suspect": len(audit.suspicions)}
    if besides := [count(number, noun) for noun, number in numbers.items() if number]:
        text += f", with {' and '.join(besides)}"
        tone = Tone.UNSURE if tone == Tone.GOOD else tone
    seen = audit.coverage
    if seen.gemm_ns and seen.gemm_ns + seen.unknown_kernel_ns < MINOR_SHARE * seen.kernel_ns:
        text += f". GEMMs matter little here, at {share(seen.gemm_ns, seen.kernel_ns)} of GPU time"
    text += f". {_headroom(audit)}"
    if quantiser_ns := audit.survey.headroom.quantiser_ns:
        text += f" Apart from GEMMs, quantisers could give back about {rough(quantiser_ns)} (estimated)."
    return Heading(text, tone)


def _why_unknown(audit: Audit) -> str:
    gpus = {run.rank.gpu for run in audit.ranks}
    if not any(gpu.arch or gpu.name for gpu in gpus):
        return "the trace does not name its GPU; pass --arch"
    if not any(data_sheet(gpu) for gpu in gpus):
        return "this GPU's rates are not known"
    return "the trace shows too little of the shapes"


def _headroom(audit: Audit) -> str:
    seen, headroom = audit.coverage, audit.survey.headroom
    if not seen.gemm_launches:
        return "No GEMM was found."
    partial = headroom.covered_share < NEARLY_ALL_SHARE
    covered = share(headroom.covered_ns, seen.gemm_ns)
    if not has_headroom(audit):
        if any(finding.recoverable_ns is None for finding in audit.judgement.findings):
            return "The trace does not show what the findings cost."
        if any(doubts.about_input(audit.runs)):
            return "The headroom is unknown: the capture shows only part of the run."
        if headroom.covered_share < LEAST_SHARE:
            return f"The headroom is unknown: {_why_unknown(audit)}."
        if partial:
            return f"Little can be won back in the {covered} of GEMM time that has an estimate; the rest is unknown."
        return f"Little can be won back: under {WORTH_NAMING_SHARE:.0%} of GEMM time (estimated)."
    text = f"About {rough(headroom.recoverable_ns)}, {share(headroom.recoverable_ns, seen.gemm_ns)} of GEMM time, "
    text += "could be won back (estimated)"
    top = headroom.parts()[0]
    if top.site:
        text += f", the most at {top.site} in {top.phase}" if top.phase else f", the most at {top.site}"
    if not headroom.explained_ns:
        text += ". That is the gap to this GPU's reachable rates"
        text += "" if audit.judgement.findings else ", with no known cause"
    elif headroom.explained_ns < MOST_SHARE * headroom.recoverable_ns:
        text += f". The causes below account for {rough(headroom.explained_ns)}"
    return f"{text}. The estimate covers {covered} of GEMM time." if partial else f"{text}."


def has_headroom(audit: Audit) -> bool:
    headroom = audit.survey.headroom
    whole_ns = headroom.covered_ns if headroom.covered_share >= LEAST_SHARE else audit.coverage.gemm_ns
    return headroom.recoverable_ns > WORTH_NAMING_SHARE * whole_ns


def subject(audit: Audit) -> str:
    """The trace and its GPU."""
    first, *rest = (run.file for run in audit.runs)
    source = f"{first} and {count(len(rest), 'more trace')}" if len(rest) > 1 else " and ".join([first, *rest])
    gpus = ", ".join(sorted({str(each.rank.gpu) for each in audit.ranks})) or "no GPU work"
    return f"{source}: {gpus}, {len(audit.ranks)} ranks" if len(audit.ranks) > 1 else f"{source}: {gpus}"


def coverage(audit: Audit, detail: Detail) -> Iterator[Block]:
    seen = audit.coverage
    yield Heading(f"Coverage of {subject(audit)}")
    text = f"{count(seen.kernel_launches, 'kernel')} ran for {duration(seen.kernel_ns)} (observed)"
    if seen.gemm_launches:
        path, m, shape, judged = (
            share(time_ns, seen.gemm_ns)
            for time_ns in (seen.known_path_ns, seen.known_m_ns, seen.known_shape_ns, seen.judged_ns)
        )
        judges = dict.fromkeys(tally.policy for tally in audit.judgement.tallies)
        text += f"; {count(seen.gemm_launches, 'GEMM')} took {share(seen.gemm_ns, seen.kernel_ns)} of that. "
        text += f"Of GEMM time, the path is known for {path}, M for {m} and the whole shape for {shape}; "
        text += f"{judged} was judged by {', '.join(judges)}" if seen.judged_ns else "no rule judged any"
    yield Paragraph(text + ".")
    yield from first_items([*_unseen(audit, detail), *audit.asides], detail.items)


def _unseen(audit: Audit, detail: Detail) -> Iterator[str]:
    seen = audit.coverage
    kernels = {
        "Not understood, so a GEMM may be among them": audit.unknown_kernels,
        "Looks like a GEMM but is not understood": unrecognised_kernels(audit.all_groups),
    }
    if seen.gemm_ns < MINOR_SHARE * seen.kernel_ns and not audit.unknown_kernels:
        kernels["Most time is in other kernels"] = by_function([other for rank in audit.ranks for other in rank.others])
    limit = detail.items if detail.explains else NAMED_KERNELS
    for label, totals in kernels.items():
        if totals:
            more = f" and {len(totals) - limit:,} more" if len(totals) > limit else ""
            yield f"{label}: {', '.join(f'{each.kernel} ({duration(each.time_ns)})' for each in totals[:limit])}{more}."
    if seen.conflict_ns:
        yield f"Evidence on shapes conflicts for {share(seen.conflict_ns, seen.gemm_ns)} of GEMM time; it is not used."
    if seen.known_shape_ns < doubts.ENOUGH_SHARE * seen.gemm_ns and not audit.request.has_weights:
        if any(each.site for each in audit.by_site):
            yield "For whole shapes and their rates, pass --model or capture with `audit record`."
        else:
            yield "For whole shapes and their rates, capture with `audit record`."


def missing(audit: Audit, detail: Detail) -> Iterator[Block]:
    if texts := doubts.details(audit.missing):
        yield Heading("What is missing")
        yield from first_items(texts, detail.items)


def last_line(audit: Audit) -> Heading:
    """What was checked, or else what is missing and how to get it."""
    word, tone = outcome(audit)
    seen, lacking = audit.coverage, audit.missing
    if errors := [finding for finding in audit.judgement.findings if finding.severity == "error"]:
        launches = sum(group.launches for group in {each.group for error in errors for each in error.flagged})
        text = f"{count(len(errors), 'error-level rule')} violated, by {count(launches, 'launch')}"
        if lacking:
            text += "; more may be unseen"
    elif lacking:
        text = f"{lacking[0].missing}; {lacking[0].cure}"
    elif audit.has_own_errors:
        text = f"the rules judged {count(seen.judged_launches, 'launch')}, "
        text += f"{share(seen.judged_ns, seen.gemm_ns)} of GEMM time, with no error"
    else:
        checked = share(seen.checked_ns, seen.gemm_ns + seen.unknown_kernel_ns)
        by = "rules and signs" if seen.judged_launches else "the signs of a misroute"
        text = f"{checked} of GEMM time was checked by {by}, with no error"
    return Heading(f"{word}: {text}.", tone)
