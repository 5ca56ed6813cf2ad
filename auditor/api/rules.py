"""Listing policies."""

import pandas as pd

from auditor.api.reading import Files, load_policies
from auditor.policy.loading import shipped


def list_rules(rules: Files | None = None) -> pd.DataFrame:
    """One row for each rule of these policies, or of the shipped ones."""
    policies = shipped() if rules is None else load_policies(rules)
    rows = [
        (policy.file.name, rule.id, rule.severity, " ".join(policy.scope.arch) or "any")
        for policy in policies
        for rule in policy.rules
    ]
    return pd.DataFrame(rows, columns=["policy", "rule", "severity", "arch"])
