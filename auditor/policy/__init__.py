"""YAML policies become verdicts and findings."""
