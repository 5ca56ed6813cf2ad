"""Applies policies to groups. A rule holds, is violated, or is undecided where the bounds allow both."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path as File

import numpy as np

from auditor.libraries.tuning import Audited
from auditor.model.group import Group
from auditor.policy import intervals as iv
from auditor.policy.alternatives import Alternatives
from auditor.policy.expressions import Lookup
from auditor.policy.facts import Facts
from auditor.policy.findings import Finding, ranked
from auditor.policy.intervals import Truths
from auditor.policy.judgement import HOLDS, UNCONCERNED, UNDECIDED, VERDICTS, VIOLATED, WAIVED, Judgement, Tally
from auditor.policy.loading import TABLES_POLICY, load_policy, shipped
from auditor.policy.names import EXPERT_NAMES
from auditor.policy.peers import Peers
from auditor.policy.rules import Policy, Rule, RuleKey, Scope, Waiver
from auditor.policy.tables import Tables


def choose_policies(given: Sequence[Policy] | None, peers: Peers, has_tables: bool) -> list[Policy]:
    """Those given, or for None the shipped ones that fit. Tables that no rule checks bring a policy of their own."""
    if given is None:
        examples = peers.by_scope.examples
        given = [
            policy
            for policy in shipped()
            if policy.file.name != TABLES_POLICY and any(policy.scope.may_hold(group) for group in examples)
        ]
    if has_tables and not any(rule.checks_tables and not rule.tables for policy in given for rule in policy.rules):
        return [*given, load_policy(TABLES_POLICY)]
    return list(given)


def judge(policies: Sequence[Policy], peers: Peers, table_places: Sequence[File] = ()) -> Judgement:
    """`table_places` serve the rules whose policies name no tables."""
    result = Judgement()
    waivers: dict[str, list[Waiver]] = defaultdict(list)
    for waiver in dict.fromkeys(waiver for policy in policies for waiver in policy.waivers):
        waivers[waiver.rule].append(waiver)
    rules = {rule.key: rule for policy in policies for rule in policy.rules}
    alternatives = Alternatives(peers)
    judges: dict[tuple[File, ...], _Judge] = {}
    concerned: set[RuleKey] = set()
    for rule in rules.values():
        places = rule.tables or tuple(table_places)
        if places not in judges:
            tables = Tables(places, Audited(next(iter(rule.scopes[0].arch), ""), peers.groups, peers.on_one_gpu))
            judges[places] = _Judge(Facts(peers, tables), alternatives)
            if places:
                _report_tables(tables, peers.groups, result)
        tally = judges[places].apply(rule, [waiver for waiver in waivers[rule.id] if waiver.is_for(rule)], result)
        if (tally.codes != UNCONCERNED).any():
            concerned.add(rule.key)

    result.findings = ranked(result.findings)
    for policy in policies:
        errors = [rule for rule in policy.rules if rule.severity == "error"]
        if errors and concerned.isdisjoint(rule.key for rule in errors):
            result.idle[policy.file.name] = _why_idle(policy, errors, peers.by_scope.examples)
    ids = {rule.id for rule in rules.values()}
    result.notes += [
        f"The waiver for {name} does nothing, since no policy in force has that rule. Name its policy under `extends`."
        for name in waivers
        if name not in ids
    ]
    return result


def _report_tables(tables: Tables, groups: Sequence[Group], result: Judgement) -> None:
    result.table_problems += tables.problems
    if errors := tables.errors:
        others = f", and so are {len(errors) - 1:,} more" if len(errors) > 1 else ""
        result.gaps.append(f"A tuning table is at fault{others}: {errors[0]}.")
    result.untuned += tables.untuned(groups)
    if not any(tables.covers(group) for group in groups):
        result.notes.append(f"The tuning tables cover none of these launches. {tables.hint}".strip())


def _why_idle(policy: Policy, rules: Sequence[Rule], examples: Sequence[Group]) -> str:
    name, gpus = policy.file.name, {group.rank.gpu for group in examples}
    on_this_gpu = [rule for rule in rules if any(all(scope.fits(gpu) for scope in rule.scopes) for gpu in gpus)]
    if gpus and not on_this_gpu:
        wanted = dict.fromkeys(word for rule in rules for scope in rule.scopes for word in scope.arch + scope.gpu)
        return f"{name} is for {' or '.join(wanted)}, but the trace ran on {', '.join(sorted(map(str, gpus)))}."
    in_scope = [
        rule for rule in on_this_gpu if any(all(scope.may_hold(group) for scope in rule.scopes) for group in examples)
    ]
    if not in_scope:
        scopes = [scope for rule in on_this_gpu or rules for scope in rule.scopes]
        wanted = dict.fromkeys(word for scope in scopes for word in scope.family + scope.dtype)
        return f"{name} is for {' or '.join(wanted) or 'GEMM'} kernels, and the trace has none."
    rule = in_scope[0]
    if rule.checks_tables:
        return f"{name} checks launches against tuning tables, and those cover none that it is about."
    condition = rule.when.text if rule.when.names else "grouped"
    return f"{name} concerned no launch: {rule.id} is about those with `{condition}`, and the trace has none."


class _Judge:
    def __init__(self, facts: Facts, alternatives: Alternatives) -> None:
        self._facts, self._peers, self._alternatives = facts, facts.peers, alternatives
        self._by_key = cache(self._scope_by_key)

    def _scope_by_key(self, scope: Scope) -> dict[str, Truths]:
        kinds = self._peers.by_scope
        answers = [scope.by_key(group) for group in kinds.examples]
        keys = answers[0] if answers else ()
        return {key: iv.truths([answer[key] for answer in answers])[kinds.codes] for key in keys}

    def _in_scope(self, *scopes: Scope) -> Truths:
        everywhere = np.full(len(self._peers.groups), iv.TRUE)
        return iv.conjunction(everywhere, *(truths for scope in scopes for truths in self._by_key(scope).values()))

    def _reach(self, rule: Rule) -> Truths:
        """Which groups a rule can say anything about."""
        reach, tests = self._in_scope(*rule.scopes), rule.expect.tests
        if rule.checks_tables and self._facts.tables.given:
            reach = iv.conjunction(reach, self._facts.has_table)
        if tests and all(test.names & EXPERT_NAMES for test in tests):
            reach = iv.conjunction(reach, self._facts.column("grouped"))
        return reach

    def apply(self, rule: Rule, waivers: Sequence[Waiver], result: Judgement) -> Tally:
        """Adds the rule's tally and any finding to the result."""
        facts, reach = self._facts, self._reach(rule)
        in_scope = np.flatnonzero(reach != iv.FALSE)
        applies = iv.conjunction(reach[in_scope], facts.truth(rule.when, in_scope))
        rows = in_scope[applies != iv.FALSE]

        def is_broken(lookup: Lookup) -> Truths:
            return iv.conjunction(rule.when.evaluate(lookup), iv.negation(rule.expect.evaluate(lookup)))

        broken = iv.conjunction(reach[rows], facts.decide(is_broken, rule.when.names | rule.expect.names, rows))
        waived = iv.disjunction(
            *(iv.conjunction(self._in_scope(each.scope)[rows], facts.truth(each.when, rows)) for each in waivers)
        )
        cases = {
            HOLDS: broken == iv.FALSE,
            WAIVED: waived == iv.TRUE,
            VIOLATED: (broken == iv.TRUE) & (waived == iv.FALSE),
        }
        codes = np.full(len(reach), UNCONCERNED, np.int8)
        codes[rows] = np.select(list(cases.values()), list(map(VERDICTS.index, cases)), VERDICTS.index(UNDECIDED))
        undecided = np.flatnonzero(codes == VERDICTS.index(UNDECIDED))
        tally = Tally(rule, self._peers, codes, self._lacking(rule, waivers, undecided) if len(undecided) else {})
        if len(in_scope):
            result.tallies.append(tally)
        if len(violated := tally.rows(VIOLATED)):
            passing = np.setdiff1d(in_scope, rows[broken != iv.FALSE], assume_unique=True)
            finding = Finding(
                rule.id,
                rule.severity,
                flagged=self._alternatives.flag(rule, facts, violated, passing),
                considered=int(self._peers.launches[in_scope[applies == iv.TRUE]].sum()),
                when=rule.when.text,
                expect=rule.expect.text,
                policy=rule.file.name,
                reason=rule.reason,
                evidence=rule.evidence,
                advice=rule.advice,
            )
            result.findings.append(finding)
        return tally

    def _lacking(self, rule: Rule, waivers: Sequence[Waiver], rows: np.ndarray) -> dict[str, np.ndarray]:
        found = self._facts.lacking([rule.when, rule.expect, *(waiver.when for waiver in waivers)], rows)
        for scope in (*rule.scopes, *(waiver.scope for waiver in waivers)):
            for key, truths in self._by_key(scope).items():
                found[key] = found.get(key, False) | (truths[rows] == iv.MAYBE)
        return {name: rows[lacks] for name, lacks in found.items() if lacks.any()}
