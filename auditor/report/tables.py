"""The audit's tables: by site and phase, by shape and path, and by rank."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from auditor.model.group import Group, Rank
from auditor.model.path import Path
from auditor.report.blocks import MAX_ROWS, Block, Heading, Table, first_items
from auditor.report.detail import Detail
from auditor.report.folding import fold, size_cells
from auditor.report.text import MIN_COLUMN, WIDTH
from auditor.report.verdict import NEARLY_ALL_SHARE
from auditor.report.words import count, distinct_names, duration, figure, library_name, share, two_digits
from auditor.results.audit import Audit
from auditor.results.totals import Totals, by_phase
from auditor.suspects.contrasts import Disagreement

Cells = dict[str, str]  # by header
NAMED_PATHS = 3
PATH_WIDTH = 32  # most paths' names fit
_ESTIMATED = {"reach": "reach (share of this GPU's reachable speed)", "spare ms": "spare ms (headroom)"}
_WORDS = ("site", "path", "library", "type")


def has_sites(audit: Audit) -> bool:
    """Whether a table by site says more than one by shape."""
    placed_ns = sum(group.total_ns for each in audit.by_site if each.site for group in each.groups)
    return 2 * placed_ns > audit.coverage.gemm_ns


def _figures(totals: Totals) -> Cells:
    rate, headroom_ns = totals.rate, totals.headroom_ns
    return {
        "launches": f"{totals.launches:,}",
        "ms": figure(totals.total_ns / 1e6),
        "us each": figure(totals.mean_ns / 1e3),
        "TFLOP/s": figure(rate.tflops) if rate.tflops else "",
        "GB/s": figure(rate.gb_per_s) if rate.gb_per_s else "",
        "reach": share(rate.share, 1) if rate.share else "",
        "spare ms": "" if headroom_ns is None else two_digits(headroom_ns / 1e6),
    }


def _table(audit: Audit, rows: Sequence[Cells], left_out: Collection[str], notes: Sequence[str]) -> Table:
    """Without the columns that no row fills."""
    headers = [name for name in rows[0] if name not in left_out and any(row[name] for row in rows)]
    legend = list(notes)
    if "TFLOP/s" in headers and audit.coverage.known_shape_ns < NEARLY_ALL_SHARE * audit.coverage.gemm_ns:
        legend.append("Rates leave out launches of unknown shape.")
    estimated = [text for name, text in _ESTIMATED.items() if name in headers]
    if "GB/s" in headers and any(group.gemm.grouped for group in audit.all_groups):
        estimated.append("experts' GB/s")
    if estimated:
        legend.append(f"Estimated: {', '.join(estimated)}.")
    alignment = "".join("l" if name in _WORDS else "r" for name in headers)
    return Table(headers, [[row[name] for name in headers] for row in rows], alignment, " ".join(legend))


def _too_wide(rows: Sequence[Cells]) -> list[str]:
    """The columns by shape that a terminal has no room for, though the path's name may take two lines."""
    widths = {name: max(len(name), *(len(row[name]) for row in rows)) for name in rows[0] if any(r[name] for r in rows)}
    widths["path"] = min(widths["path"], PATH_WIDTH)
    left_out = ["site", "spare ms"]
    for name in ("launches", "type", "K", "N"):
        if sum(width + 2 for column, width in widths.items() if column not in left_out) - 2 > WIDTH:
            left_out.append(name)
        if name == "type":
            widths["path"] = min(widths["path"], MIN_COLUMN)
    return left_out


def _is_flagged(audit: Audit, group: Group) -> bool:
    return group in audit.violated or group in audit.suspected


def _title(audit: Audit, what: str) -> Heading:
    flags = "; ! is flagged" if audit.violated or audit.suspected else ""
    return Heading(f"GEMMs by {what} (observed, with helper kernels{flags})")


def _rest(left_ns: Sequence[int], noun: str, detail: Detail) -> list[str]:
    where = "--all" if detail.rows < MAX_ROWS else "--format csv"
    return [f"And {count(len(left_ns), f'more {noun}')}, {duration(sum(left_ns))} ({where})."] if left_ns else []


def sites(audit: Audit, detail: Detail) -> Iterator[Block]:
    """Each phase's total, then its sites as a step runs them."""
    times_ns = [sum(group.total_ns for group in each.groups) for each in audit.by_site]
    by_time = sorted(range(len(times_ns)), key=lambda index: -times_ns[index])
    crowded = not detail.explains and len(audit.judgement.findings) + len(audit.suspicions) + len(audit.missing) > 1
    limit = detail.rows if crowded else 2 * detail.rows  # there are two phases
    shown = [audit.by_site[index] for index in sorted(by_time[:limit])]
    phases = by_phase(audit.by_site)
    rows = []
    for phase, groups in phases.items():
        label = phase or ("other" if len(phases) > 1 else "all")
        rows.append(
            {"site": label.upper(), "library": "", "N": "", "K": ""} | _figures(Totals.of(groups, audit.survey))
        )
        rows += [_site_row(audit, each.site or "no site", each.groups) for each in shown if each.phase == phase]
    left_out = () if detail.explains else ("N", "K", "launches")
    yield _title(audit, "site and phase")
    yield _table(audit, rows, left_out, _rest([times_ns[index] for index in by_time[limit:]], "row", detail))


def _site_row(audit: Audit, name: str, groups: Sequence[Group]) -> Cells:
    family_ns: Counter[str] = Counter()
    for group in groups:
        family_ns[group.path.family] += group.total_ns
    library = library_name(family_ns.most_common(1)[0][0])
    _, n, k = size_cells([group.shape for group in groups])
    flag = "! " if any(_is_flagged(audit, group) for group in groups) else ""
    return {"site": flag + name, "library": library, "N": n, "K": k} | _figures(Totals.of(groups, audit.survey))


def shapes(audit: Audit, detail: Detail) -> Iterator[Block]:
    folded = fold(audit.all_groups, lambda group: (group.path, _is_flagged(audit, group)))
    timed = sorted(((sum(group.total_ns for group in row), row) for row in folded), key=lambda pair: -pair[0])
    shown = [groups for _, groups in timed[: detail.rows]]
    names = distinct_names(groups[0].path for groups in shown)
    rows = [_shape_row(audit, names[groups[0].path], groups) for groups in shown]
    if not rows:
        return
    left_out = () if detail.explains else _too_wide(rows)
    yield _title(audit, "shape and path")
    yield _table(audit, rows, left_out, _rest([time_ns for time_ns, _ in timed[detail.rows :]], "row", detail))


def _shape_row(audit: Audit, name: str, groups: Sequence[Group]) -> Cells:
    first = groups[0]
    if _is_flagged(audit, first):
        name = f"! {name}"
    if (first.gemm.batch or 1) > 1 and len({group.gemm.batch for group in groups}) == 1:
        name += f" x{first.gemm.batch}"
    names = {group.site.name if group.site else "" for group in groups}
    m, n, k = size_cells([group.shape for group in groups])
    labels = {"path": name, "site": names.pop() if len(names) == 1 else "several", "type": first.gemm.dtype or "?"}
    return labels | {"M": m, "N": n, "K": k} | _figures(Totals.of(groups, audit.survey))


def ranks(audit: Audit, detail: Detail) -> Iterator[Block]:
    """Those that differ first, then those with the most flagged launches, then the slowest."""
    if len(audit.ranks) < 2 or not audit.coverage.gemm_launches:
        return
    odd = audit.disagreements
    yield Heading(
        f"Ranks: {len(odd)} of {len(audit.ranks)} differ in their paths"
        if odd
        else "Ranks: none stands out in its paths"
    )
    flagged = {run.rank: audit.flagged_launches(run) for run in audit.ranks}
    time_ns = {run.rank: sum(group.total_ns for group in run.groups) for run in audit.ranks}
    runs = sorted(audit.ranks, key=lambda run: (run.rank in odd, flagged[run.rank], time_ns[run.rank]), reverse=True)
    cells = [
        [
            str(run.rank),
            f"{sum(group.launches for group in run.groups):,}",
            f"{flagged[run.rank]:,}",
            figure(time_ns[run.rank] / 1e6),
        ]
        for run in runs[: detail.items]
    ]
    rest = _rest([time_ns[run.rank] for run in runs[detail.items :]], "rank", detail)
    yield Table(["rank", "GEMMs", "flagged", "observed ms"], cells, "lrrr", " ".join(rest))
    yield from first_items([_difference(rank, each) for rank, each in odd.items()], detail.items)


def _difference(rank: Rank, disagreement: Disagreement) -> str:
    names = distinct_names([*disagreement.took, *disagreement.lacked])

    def listed(paths: Collection[Path]) -> str:
        own = sorted({names[path] for path in paths})
        more = f" and {len(own) - NAMED_PATHS} more" if len(own) > NAMED_PATHS else ""
        return ", ".join(own[:NAMED_PATHS]) + more or "no such path"

    others = disagreement.beside or "most ranks"
    return f"{rank} took {listed(disagreement.took)} where {others} took {listed(disagreement.lacked)}."
