"""What a run shows without any rule: its rates, its headroom, and likely misroutes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import yaml

from auditor.libraries.advising import advise
from auditor.model.group import Group
from auditor.model.path import UNRECOGNISED
from auditor.policy.findings import Finding, Flagged, ranked
from auditor.policy.judgement import Judgement
from auditor.shapes.reduced import RankRun
from auditor.suspects.headroom import Headroom
from auditor.suspects.rates import Rates
from auditor.suspects.sign import Sign
from auditor.suspects.signs import SIGNS, slow_quantiser

# A suspect is shown if it could win back this much. Two runs of one workload differ by as much.
MIN_GEMM_SHARE, MIN_GPU_SHARE = 0.01, 0.0025


@dataclass
class Suspect(Finding):
    replay: tuple[str, str] = ("", "auto")

    @property
    def as_rule(self) -> str:
        """An entry for a policy's `rules`. Empty where no rule can say what is amiss."""
        if not self.expect:
            return ""
        top = max(self.flagged, key=lambda each: each.group.time_ns).group
        scope = {"arch": top.rank.gpu.arch, "family": top.path.family}
        rule = {"id": self.rule, "applies_to": {key: value for key, value in scope.items() if value}}
        rule |= ({} if self.when == "true" else {"when": self.when}) | {"expect": self.expect}
        return yaml.safe_dump([rule], sort_keys=False, default_flow_style=None, width=74)


@dataclass
class Survey:
    suspects: list[Suspect]  # those that matter, by recoverable time
    small_suspects: int  # how many more were too small to show
    rates: Rates
    headroom: Headroom


def survey(ranks: Sequence[RankRun], judgement: Judgement) -> Survey:
    groups = [group for rank in ranks for group in rank.groups]
    rates = Rates(groups)
    runs = {rank.rank: rank for rank in ranks}
    reported = {finding.expect for finding in judgement.findings}
    signed = _flag(groups, rates)
    judged = judgement.explained
    alike = defaultdict(list)
    for sign, flagged in signed:
        # More launches of what a rule already reports are no news.
        if sign.group not in judged and sign.expect not in reported:
            alike[sign.rule, sign.group.path.family, sign.variant].append((sign, flagged))
    suspects = []
    for members in alike.values():
        top, _ = max(members, key=lambda member: member[1].recoverable_ns or 0)
        suspects.append(_suspect(top, [flagged for _, flagged in members], runs[top.group.rank]))

    gemm_ns, kernel_ns = sum(group.total_ns for group in groups), sum(rank.kernel_ns for rank in ranks)
    least_ns = max(MIN_GEMM_SHARE * gemm_ns, MIN_GPU_SHARE * kernel_ns)
    shown = ranked([suspect for suspect in suspects if (suspect.recoverable_ns or 0) >= least_ns])
    quantiser_ns = sum(each.recoverable_ns or 0 for each in shown if each.rule == slow_quantiser.RULE)
    explained = _explained(judgement.findings, shown, signed)
    rates.allow_for(explained)
    headroom = Headroom(groups, rates, explained, quantiser_ns)
    return Survey(shown, len(suspects) - len(shown), rates, headroom)


def _explained(
    findings: list[Finding], suspects: list[Suspect], signed: list[tuple[Sign, Flagged]]
) -> dict[Group, int]:
    """The GEMM time that has a named cause. A sign sizes the findings for which a trace has no comparable launch."""
    by_sign = {sign.group: flagged.recoverable_ns for sign, flagged in signed if sign.rule != slow_quantiser.RULE}
    explained: dict[Group, int] = {}
    for finding in (*findings, *(each for each in suspects if each.rule != slow_quantiser.RULE)):
        for flagged in finding.flagged:
            recoverable_ns = by_sign.get(flagged.group) if flagged.recoverable_ns is None else flagged.recoverable_ns
            if recoverable_ns is not None:
                explained[flagged.group] = max(explained.get(flagged.group, 0), recoverable_ns)
    return explained


def _flag(groups: Sequence[Group], rates: Rates) -> list[tuple[Sign, Flagged]]:
    """A group counts towards its first sign alone. A faster path that the trace itself shows sets the cost."""
    timed = [group for group in groups if group.time_ns and group.path.family != UNRECOGNISED]
    first: dict[Group, Sign] = {}
    observed: dict[Group, Sign] = {}
    for module in SIGNS:
        for sign in module.find(timed, rates):
            first.setdefault(sign.group, sign)
            if sign.instead:
                observed.setdefault(sign.group, sign)
    found = []
    for group, sign in first.items():
        cost = observed.get(group, sign)
        found.append((sign, Flagged(group, cost.instead, round(cost.saved_ns * group.launches))))
    return found


def _suspect(top: Sign, flagged: list[Flagged], run: RankRun) -> Suspect:
    """Worded after its costliest group."""
    return Suspect(
        top.rule,
        "suspect",
        flagged,
        considered=sum(each.group.launches for each in flagged),
        when=top.when or _own_sizes(top.group),
        expect=top.expect,
        reason=top.reason,
        advice=advise(top.rule, top.group, run.groups, run.framework) or top.remedy.text(run.framework),
        replay=top.replay,
    )


def _own_sizes(group: Group) -> str:
    limits = [
        f"{axis} == {bounds.low}" if bounds.value else f"{bounds.low} <= {axis} <= {bounds.high}"
        for axis, bounds in zip("mnk", group.shape.hull, strict=True)
        if bounds.bounded
    ]
    return " and ".join(limits) or "true"
