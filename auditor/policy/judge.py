"""Applies policies to groups. A rule holds, is violated, or is undecided where the bounds allow both."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path as File

from auditor.model.group import Group
from auditor.model.path import Path
from auditor.policy import intervals as iv
from auditor.policy.estimates import Comparables
from auditor.policy.expressions import Lookup
from auditor.policy.facts import TABLE_FACTS, Facts, Peers
from auditor.policy.findings import Finding, Flagged, ranked
from auditor.policy.loading import Policy, Rule
from auditor.policy.tables import Tables, Untuned

HOLDS, VIOLATED, UNDECIDED, WAIVED = "holds", "violated", "undecided", "waived"


@dataclass
class Tally:
    """One rule's verdicts."""

    policy: str
    rule: Rule
    groups: dict[str, list[Group]] = field(default_factory=lambda: defaultdict(list))

    def launches(self, verdict: str) -> int:
        return sum(group.launches for group in self.groups[verdict])


@dataclass
class Judgement:
    findings: list[Finding] = field(default_factory=list)
    tallies: list[Tally] = field(default_factory=list)
    untuned: list[Untuned] = field(default_factory=list)
    table_problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def explained(self) -> set[Group]:
        """Flagged or waived, and so no suspects."""
        return {group for tally in self.tallies for verdict in (VIOLATED, WAIVED) for group in tally.groups[verdict]}

    @property
    def judged(self) -> set[Group]:
        return {
            group for tally in self.tallies for verdict in (HOLDS, VIOLATED, WAIVED) for group in tally.groups[verdict]
        }


def verdict(rule: Rule, facts: Facts) -> str:
    def broken(lookup: Lookup) -> iv.Truth:
        applies = rule.when.evaluate(lookup)
        return False if applies is False else iv.conjunction(applies, iv.negation(rule.expect.evaluate(lookup)))

    truth = facts.decide(broken)
    if truth is False:
        return HOLDS
    waived = iv.disjunction(*(facts.truth(waiver) for waiver in rule.waivers))
    return WAIVED if waived else VIOLATED if truth and waived is False else UNDECIDED


def judge(policies: Sequence[Policy], peers: Peers, table_places: Sequence[File] = ()) -> Judgement:
    result = Judgement()
    loaded: dict[tuple[File, ...], Tables] = {}
    for policy in policies:
        places, arch = policy.tables or tuple(table_places), "".join(policy.scope.arch[:1])
        is_new = places not in loaded
        tables = loaded[places] = Tables(places, arch) if is_new else loaded[places]
        in_scope = [Facts(g, peers, tables) for g in peers.groups if policy.scope.covers(g.rank.gpu, g.path)]
        if is_new and places:
            _report_tables(tables, peers.groups, result)
        for rule in policy.rules:
            tally = Tally(policy.file.name, rule)
            finding = Finding(rule.id, rule.severity, [], 0, rule.when.text, rule.expect.text, policy.file.name)
            for facts in (each for each in in_scope if rule.scope.covers(each.group.rank.gpu, each.group.path)):
                if TABLE_FACTS & rule.expect.names and places and not tables.covers(facts.group):
                    continue
                found = verdict(rule, facts)
                tally.groups[found].append(facts.group)
                finding.considered += facts.group.launches * (found == VIOLATED or bool(facts.truth(rule.when)))
                if found == VIOLATED:
                    finding.flagged.append(Flagged(facts.group, _instead(policy, rule, facts, tables)))
            result.tallies += [tally] if tally.groups else []
            if finding.flagged:
                estimate(finding, tally.groups[HOLDS], peers.groups)
                result.findings.append(replace(finding, reason=rule.reason, evidence=rule.evidence, advice=rule.advice))
    result.findings = ranked(result.findings)
    return result


def _report_tables(tables: Tables, groups: Sequence[Group], result: Judgement) -> None:
    result.table_problems += tables.problems
    result.untuned += tables.untuned(groups)
    if not any(tables.covers(group) for group in groups):
        choice = f" They are for {' and '.join(tables.aiter.archs)}; choose with --arch." * bool(tables.aiter.archs)
        result.notes.append("The tuning tables cover none of these launches." + choice)


def _instead(policy: Policy, rule: Rule, facts: Facts, tables: Tables) -> Path | None:
    """The first alternative that certainly applies; failing that, the first that may."""
    group = facts.group
    truths = [(facts.truth(when), name) for when, name in rule.instead]
    for wanted in (True, None):
        for name in (name for truth, name in truths if truth is wanted):
            return policy.path(name, group.path, group.rank.gpu)
    if "matches_table" in rule.expect.names and (expected := tables.look_up(group).expected):
        return replace(group.path, label="table", **expected)
    return None


def estimate(finding: Finding, passing: Sequence[Group], everything: Sequence[Group]) -> None:
    """Compare each flagged group with launches on the path it should have taken, or else with those that passed."""
    flagged = {each.group for each in finding.flagged}
    comparables: dict[tuple, Comparables] = {}
    for each in finding.flagged:
        key = (each.instead, each.group.path)
        if key not in comparables:
            if target := each.instead:
                good = [group for group in everything if group not in flagged and is_path(group.path, target)]
            else:
                good = [group for group in passing if group.path != each.group.path]
            comparables[key] = Comparables(good)
        each.recoverable_ns = comparables[key].recoverable_ns(each.group)


def is_path(path: Path, target: Path) -> bool:
    """Whether a launch took a path that a policy names: by its label, or by every field that both show."""
    ours, theirs = path.known(), target.known()
    compared = (ours.keys() & theirs.keys()) - {"label"}
    described = bool(compared - {"family", "dtype", "out_dtype", "scaling", "layout"})
    return all(ours[key] == theirs[key] for key in compared) and (described or path.label == target.label)
