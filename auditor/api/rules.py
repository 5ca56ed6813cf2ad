"""Listing policies."""

import pandas as pd

from auditor.api.reading import Files, as_paths
from auditor.policy.loading import load_policies, shipped


def list_rules(rules: Files | None = None) -> pd.DataFrame:
    """One row for each rule of these policies, or of the shipped ones."""
    policies = shipped() if rules is None else load_policies(as_paths(rules))
    rows = [
        (policy.file.name, rule.id, rule.severity, " ".join(rule.scopes[1].arch or rule.scopes[0].arch) or "any")
        for policy in policies
        for rule in policy.rules
    ]
    return pd.DataFrame(rows, columns=["policy", "rule", "severity", "arch"])
