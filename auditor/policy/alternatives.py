"""The path that a flagged launch should have taken, and what that would have saved."""

from collections import defaultdict
from dataclasses import replace
from functools import cache

import numpy as np

from auditor.model.group import Group
from auditor.model.path import Path
from auditor.policy import intervals as iv
from auditor.policy.estimates import Estimator
from auditor.policy.facts import Facts
from auditor.policy.findings import Flagged
from auditor.policy.loading import shipped
from auditor.policy.patterns import Pattern
from auditor.policy.peers import Peers
from auditor.policy.rules import Alternative, Rule

_NONE = -1


class Alternatives:
    """`violated` and `passing` are indices into the groups, in order."""

    def __init__(self, peers: Peers) -> None:
        self._peers, self._estimator = peers, Estimator(peers)
        self._on_path = cache(self._rows_on_path)

    def flag(self, rule: Rule, facts: Facts, violated: np.ndarray, passing: np.ndarray) -> list[Flagged]:
        """Each is compared with launches on the path it should have taken, or else with those that passed."""
        peers = self._peers
        instead = np.full(len(violated), None, object)
        recoverable_ns = np.full(len(violated), np.nan)
        for target, members in self._targets(rule, facts, violated).items():
            if target:
                good = np.setdiff1d(self._on_path(target), violated, assume_unique=True)
                instead[members] = target.path
            else:
                # A path that is flagged for a weight is no example for it, though it passes at other sizes.
                uses = peers.weight_codes * len(peers.groups) + peers.path_codes
                good = passing[~np.isin(uses[passing], uses[violated])]
            recoverable_ns[members] = self._estimator.recoverable_ns(violated[members], good)
        estimates = np.where(np.isnan(recoverable_ns), np.array(None), np.nan_to_num(recoverable_ns).astype(np.int64))
        return list(map(Flagged, peers.at(violated), instead.tolist(), estimates.tolist()))

    def _rows_on_path(self, target: Pattern) -> np.ndarray:
        kinds = self._peers.by_path
        return np.flatnonzero(np.array([target.matches(each.path, each.gemm) for each in kinds.examples])[kinds.codes])

    def _targets(self, rule: Rule, facts: Facts, violated: np.ndarray) -> dict[Pattern | None, np.ndarray]:
        """Each path that some of the violated groups should have taken, with their positions among them."""
        chosen, kinds = _choose(rule, facts, violated), self._peers.by_path
        members: dict[Pattern | None, list[int]] = defaultdict(list)
        for index, alternative in enumerate(rule.instead):
            positions = np.flatnonzero(chosen == index)
            codes = kinds.codes[violated[positions]]
            order = np.argsort(codes, kind="stable")
            distinct, starts = np.unique(codes[order], return_index=True)
            for code, alike in zip(distinct.tolist(), np.split(positions[order], starts[1:]), strict=False):
                members[_named(alternative, kinds.examples[code])] += alike.tolist()
        rest = np.flatnonzero(chosen == _NONE)
        if "matches_table" in rule.expect.names:
            for position, group in zip(rest.tolist(), self._peers.at(violated[rest]), strict=True):
                members[_from_table(group, facts.tables.look_up(group).expected)].append(position)
        elif len(rest):
            members[None] += rest.tolist()
        return {target: np.array(positions) for target, positions in members.items()}


def _choose(rule: Rule, facts: Facts, rows: np.ndarray) -> np.ndarray:
    """For each row, the first alternative that certainly applies; failing that, the first that may."""
    if not rule.instead:
        return np.full(len(rows), _NONE)
    truths = np.stack([facts.truth(alternative.when, rows) for alternative in rule.instead])
    return np.where(truths.max(axis=0) == iv.FALSE, _NONE, truths.argmax(axis=0))


def _named(alternative: Alternative, group: Group) -> Pattern:
    pattern, name = alternative.pattern, alternative.name
    if pattern is None:
        lent = (each.patterns[name] for each in shipped() if name in each.patterns and each.scope.may_hold(group))
        pattern = next(lent, Pattern(Path("", name)))
    return pattern.in_place_of(group.path, group.gemm)


def _from_table(group: Group, settings: dict) -> Pattern | None:
    if not settings:
        return None
    return Pattern(replace(group.path, label="table", shared_bytes=None, **settings)).in_place_of(
        group.path, group.gemm
    )
