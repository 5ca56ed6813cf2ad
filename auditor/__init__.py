"""Finds GEMM shapes that a GPU library sent to the wrong kernel. See docs/python.md."""

import importlib
from typing import TYPE_CHECKING, Any

from auditor.errors import InputError

if TYPE_CHECKING:
    from auditor.api.auditing import audit, launches
    from auditor.api.diffing import diff
    from auditor.api.reading import check_options
    from auditor.api.replaying import race, replay_findings
    from auditor.api.rules import list_rules
    from auditor.api.sharing import scrub
    from auditor.report import render

__all__ = [
    "InputError",
    "audit",
    "check_options",
    "diff",
    "launches",
    "list_rules",
    "race",
    "render",
    "replay_findings",
    "scrub",
]
_MODULES = {
    "audit": "api.auditing",
    "check_options": "api.reading",
    "diff": "api.diffing",
    "launches": "api.auditing",
    "list_rules": "api.rules",
    "race": "api.replaying",
    "render": "report",
    "replay_findings": "api.replaying",
    "scrub": "api.sharing",
}


def version() -> str:
    from importlib import metadata

    return metadata.version("gemm-dispatch-auditor")


def __getattr__(name: str) -> Any:
    """Each function loads on first use, which keeps `audit --help` quick."""
    if name not in _MODULES:
        raise AttributeError(f"module 'auditor' has no attribute {name!r}")
    return getattr(importlib.import_module(f"auditor.{_MODULES[name]}"), name)
