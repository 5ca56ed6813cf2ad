"""Finds GEMM shapes that a GPU library sent to the wrong kernel. See docs/python.md."""

from typing import TYPE_CHECKING, Any

from auditor.errors import InputError

if TYPE_CHECKING:
    from auditor.api import audit, check_options, diff, launches, list_rules, render, replay_findings, scrub

__all__ = [
    "InputError",
    "audit",
    "check_options",
    "diff",
    "launches",
    "list_rules",
    "render",
    "replay_findings",
    "scrub",
]


def version() -> str:
    from importlib import metadata

    return metadata.version("gemm-dispatch-auditor")


def __getattr__(name: str) -> Any:
    """pandas loads on first use, which keeps `audit --help` quick."""
    if name not in __all__:
        raise AttributeError(f"module 'auditor' has no attribute {name!r}")
    from auditor import api

    return getattr(api, name)
