"""Why an audit that found no violation still does not pass."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from auditor.model.group import Group
from auditor.policy.judgement import UNDECIDED, Judgement
from auditor.results.schema import Coverage
from auditor.shapes.reduced import Run

ENOUGH_SHARE = 0.8  # of GEMM time, for an audit that no error-level rule of the user's decides


class Doubt(NamedTuple):
    missing: str
    cure: str  # with `missing`, it fits the report's last line
    details: Sequence[str] = ()  # whole sentences


def details(found: Iterable[Doubt]) -> list[str]:
    return [text for doubt in found for text in doubt.details]


def notes_of(runs: Sequence[Run]) -> list[str]:
    return _named_by_file(runs, [run.notes for run in runs])


def _named_by_file(runs: Sequence[Run], texts: Sequence[Sequence[str]]) -> list[str]:
    """Each of the runs' texts once. Among several runs, it starts with the files that have it."""
    files = defaultdict(list)
    for run, own in zip(runs, texts, strict=True):
        for text in own:
            files[text].append(run.file)
    if len(runs) == 1:
        return list(files)
    return [
        f"{names[0]} and {len(names) - 1} more: {text}" if len(names) > 1 else f"{names[0]}: {text}"
        for text, names in files.items()
    ]


def about_input(runs: Sequence[Run], failures: Sequence[str] = ()) -> Iterator[Doubt]:
    if failures:
        yield Doubt("part of the run could not be captured or read", "see above", failures)
    ranks = [rank for run in runs for rank in run.ranks]
    if replays := sum(rank.hidden_replays for rank in ranks):
        detail = f"{replays:,} graph replays hide their kernels ({sum(rank.hidden_ns for rank in ranks):,} ns). "
        detail += "Capture with --cuda-graph-trace=node to see them."
        yield Doubt("graphs hide kernels", "capture with --cuda-graph-trace=node", [detail])
    if gaps := _named_by_file(runs, [run.gaps for run in runs]):
        yield Doubt("the capture is incomplete", "to get the rest, do as said above", gaps)
    if empty := [f"{run.file} has no kernels. Are its workers child processes?" for run in runs if not run.ranks]:
        yield Doubt("a trace has no kernels", "capture with `audit record`", empty)


def about_rules(judgement: Judgement, idle_policies: Sequence[str], has_weights: bool) -> Iterator[Doubt]:
    if judgement.gaps:
        yield Doubt("a tuning table cannot be used", "repair it", judgement.gaps)
    if idle_policies:
        yield Doubt("a policy concerned no launch", "give --rules that fit this run", idle_policies)
    undecided = [tally for tally in judgement.tallies if tally.rule.severity == "error" and tally.launches(UNDECIDED)]
    if undecided:
        lacks = list(dict.fromkeys(name for tally in undecided for name in tally.lacks))
        yield Doubt(
            f"an error-level rule is undecided without {', '.join(lacks[:2]) or 'tighter bounds'}",
            _cure(lacks, has_weights),
        )


def _cure(lacks: Sequence[str], has_weights: bool) -> str:
    if "arch" in lacks:
        return "pass --arch"
    if not has_weights and any(name in lacks for name in ("n", "k", "experts", "top_k")):
        return "pass --model"
    return "use `audit record`"


def checked_share(seen: Coverage) -> float:
    """A costly kernel that is not understood counts as GEMM time that was not checked."""
    return seen.checked_ns / max(seen.gemm_ns + seen.unknown_kernel_ns, 1)


def about_coverage(seen: Coverage, groups: Sequence[Group], has_weights: bool) -> Iterator[Doubt]:
    """Blames unknown kernels only where the known ones mostly have an M."""
    if checked_share(seen) >= ENOUGH_SHARE or not seen.kernel_launches:
        return
    if not seen.gemm_launches and not seen.unknown_kernel_ns:
        yield Doubt("the trace has no GEMM", "capture while the model runs")
        return
    percent = min(round(100 * checked_share(seen)), round(100 * ENOUGH_SHARE) - 1)
    detail = f"A pass needs a known path and M for {ENOUGH_SHARE:.0%} of GEMM time; this has {percent}%."
    no_path_ns = seen.gemm_ns - seen.known_path_ns + seen.unknown_kernel_ns
    no_m_ns = seen.known_path_ns - seen.checked_ns
    if no_m_ns <= min(no_path_ns, (1 - ENOUGH_SHARE) * seen.known_path_ns):
        yield Doubt("costly kernels are unknown", "name them in a policy's `kernels`", [detail])
        return
    # An expert's M is the step's tokens times top-k, which only the model gives.
    experts = (group for group in groups if group.gemm.grouped and group.step and group.step.tokens)
    gained_ns = sum(group.total_ns for group in experts if not group.shape.hull.m.value)
    cure = "pass --model" if 2 * gained_ns > no_m_ns and not has_weights else "capture with `audit record`"
    yield Doubt("M is unknown for too many GEMMs", cure, [detail])
