"""Likely misroutes that no rule covers. Each launch counts towards one suspect at most."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import yaml

from auditor.model.group import Group
from auditor.policy.estimates import Comparables
from auditor.policy.findings import Finding, Flagged, ranked
from auditor.policy.judge import Judgement
from auditor.shapes.reduced import RankRun
from auditor.suspects import contrasts
from auditor.suspects.headroom import Headroom
from auditor.suspects.rates import Rates
from auditor.suspects.signs import Sign, signs

MIN_TIME_SHARE, MIN_RECOVERABLE_SHARE = 0.02, 0.01  # of GEMM time
MIN_GPU_SHARE = 0.005
_VAGUE = ("few-workgroups", "costly-helpers", "below-roofline")


@dataclass
class Suspect(Finding):
    replay: tuple[str, str] = ("", "auto")

    @property
    def as_rule(self) -> str:
        """An entry for a policy's `rules`."""
        top = max(self.flagged, key=lambda each: each.group.time_ns).group
        scope = {"arch": top.rank.gpu.arch, "family": top.path.family}
        rule = {"id": self.rule, "applies_to": {key: value for key, value in scope.items() if value}}
        rule |= ({} if self.when == "true" else {"when": self.when}) | {"expect": self.expect}
        return yaml.safe_dump([rule], sort_keys=False, default_flow_style=None, width=74)


@dataclass
class Survey:
    """What a run shows without any rule."""

    suspects: list[Suspect]  # those that matter, by recoverable time
    small_suspects: int  # how many more were too small to show
    rates: Rates
    headroom: Headroom


def survey(ranks: Sequence[RankRun], judgement: Judgement) -> Survey:
    groups = [group for rank in ranks for group in rank.groups]
    suspects, small = find_suspects(groups, judgement.explained, sum(rank.kernel_ns for rank in ranks))
    rates = Rates(groups)
    return Survey(suspects, small, rates, Headroom(groups, rates, [*judgement.findings, *suspects]))


def find_suspects(groups: Sequence[Group], explained: Collection[Group], kernel_ns: int) -> tuple[list[Suspect], int]:
    """The suspects that matter, by recoverable time, and how many were too small to show."""
    own = {group: sign for group in groups if (sign := next(signs(group), None))}
    contrasted = {
        flagged.group: (sign, flagged) for sign, flagged in (*contrasts.odd_ranks(groups), *contrasts.cliffs(groups))
    }
    suspicious = {*own, *contrasted, *explained}
    comparables = Comparables(group for group in groups if group not in suspicious)
    found: dict[tuple, list[tuple[Sign, Flagged]]] = defaultdict(list)
    for group in (group for group in groups if group in suspicious and group not in explained):
        sign, flagged = contrasted.get(group) or (own[group], Flagged(group))
        if group in own and own[group].rule not in _VAGUE:
            sign = own[group]
        if sign.rule == "padding-kernels":
            flagged.recoverable_ns = group.helper_ns
        elif flagged.recoverable_ns is None:
            flagged.recoverable_ns = comparables.recoverable_ns(group)
        reason = "" if sign.rule in ("cliff", "one-shape-two-paths") else sign.reason
        found[sign.rule, group.path.family, reason].append((sign, flagged))

    total_ns = sum(group.total_ns for group in groups)
    suspects = [_suspect(members) for members in found.values()]
    shown = [
        suspect
        for suspect in suspects
        if suspect.time_ns + suspect.helper_ns >= max(MIN_TIME_SHARE * total_ns, MIN_GPU_SHARE * kernel_ns)
        and (
            suspect.estimated_launches < suspect.launches
            or (suspect.recoverable_ns or 0) >= MIN_RECOVERABLE_SHARE * total_ns
        )
    ]
    return ranked(shown), len(suspects) - len(shown)


def _suspect(members: list[tuple[Sign, Flagged]]) -> Suspect:
    """Worded after its costliest group. A rule that only forbids a path is limited to the shapes seen."""
    sign, top = max(members, key=lambda member: member[1].group.time_ns)
    flagged = [each for _, each in members]
    when = sign.when
    if when == "true":
        limits = []
        for axis, bounds in zip("mnk", top.group.shape.hull, strict=True):
            limits += [
                f"{axis} == {bounds.low}" if bounds.value else f"{bounds.low} <= {axis} <= {bounds.high}"
            ] * bounds.bounded
        when = " and ".join(limits) or "true"
    launches = sum(each.group.launches for each in flagged)
    return Suspect(sign.rule, "suspect", flagged, launches, when, sign.expect, reason=sign.reason, replay=sign.replay)
