"""Columns that are filled a chunk at a time."""

from collections.abc import Mapping

import numpy as np

from auditor.columns import Column


class GrowingColumns:
    """Joining a list of chunks would hold each twice. Here spare room costs no memory until it is written."""

    def __init__(self, expected_rows: int = 0) -> None:
        self._columns: dict[str, Column] = {}
        self._rows, self._room = 0, expected_rows

    def append(self, chunk: Mapping[str, Column]) -> None:
        end = self._rows + len(next(iter(chunk.values())))
        if end > self._room:
            self._room = max(end, 4 * self._room)
        for name, values in chunk.items():
            old = self._columns.get(name, values[:0])
            if name not in self._columns or len(old) < end:
                self._columns[name] = np.empty(self._room, values.dtype)
                self._columns[name][: self._rows] = old[: self._rows]
            self._columns[name][self._rows : end] = values
        self._rows = end

    def take(self) -> dict[str, Column]:
        """The columns, which are no longer held here."""
        return {name: self._columns.pop(name)[: self._rows] for name in list(self._columns)}
