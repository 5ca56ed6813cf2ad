"""Lets a result show itself in a notebook. Reports come later in the import order, so they load on use."""

import importlib


class Displayed:
    """A mixin for any result that has a View in `auditor.report`. A dataclass needs `repr=False` to keep this repr."""

    def __repr__(self) -> str:
        return importlib.import_module("auditor.report").summary(self)

    def _repr_html_(self) -> str:
        return importlib.import_module("auditor.report").notebook_html(self)
