"""aiter's `*_tuned_gemm.csv`, which choose a CK or assembly kernel for each shape."""

import csv
import re
from pathlib import Path as File
from typing import Any

from auditor.errors import InputError, read_text
from auditor.model.bounds import Bounds, cdiv
from auditor.model.group import Group
from auditor.policy.tables.entry import MAX_TABLE_BYTES, Entry

MAX_SIZES = 1024


class TunedCsv:
    def __init__(self, files: list[File]) -> None:
        self.problems: list[str] = []
        self._rows: dict[str, dict[tuple, dict[str, Any]]] = {}
        for file in files:
            if file.suffix == ".csv" and re.search(r"(?<!un)tuned_gemm", file.name):
                try:
                    self._read(file)
                except (InputError, csv.Error) as error:
                    self.problems.append(str(error) if isinstance(error, InputError) else f"{file}: {error}")

    def _read(self, file: File) -> None:
        lines = read_text(file, MAX_TABLE_BYTES).splitlines()
        start = next((number for number, line in enumerate(lines) if "kernelname" in line.lower()), None)
        if start is None:
            raise InputError(f"{file}: no header with M, N, K and kernelName")
        reader = csv.reader(lines[start:], delimiter=max(",;\t", key=lines[start].count))
        header = [name.strip().lower() for name in next(reader)]
        kind = "block" if "blockscale" in file.name else "bf16" if "bf16" in file.name else "other"
        table = self._rows.setdefault(kind + "-preshuffled" * ("bpreshuffle" in file.name), {})
        for cells in (cells for cells in reader if any(cell.strip() for cell in cells)):
            row = dict(zip(header, (cell.strip() for cell in cells), strict=False))
            try:
                key = (row.get("gfx", ""), int(row.get("cu_num") or 0), int(row["m"]), int(row["n"]), int(row["k"]))
                table[key] = _fields(row["kernelname"])
            except (KeyError, ValueError):
                self.problems.append(f"{file}:{start + reader.line_num}: needs whole M, N and K, and a kernelName")

    def _table(self, group: Group) -> dict[tuple, dict[str, Any]] | None:
        kind = "block" if group.path.scaling == "block" else group.path.dtype or ""
        preshuffled = kind == "block" and "preshuffle" in group.launch.name.lower()
        return self._rows.get(kind + "-preshuffled" * preshuffled) if group.path.family in ("ck", "aiter-asm") else None

    def covers(self, group: Group) -> bool:
        return self._table(group) is not None

    def entries(self, group: Group, n: int, k: int, m: Bounds) -> list[Entry]:
        table, gpu = self._table(group) or {}, group.rank.gpu
        if m.high - m.low > MAX_SIZES:
            return []
        rows = {
            key[2]: fields
            for key, fields in table.items()
            if key[3:] == (n, k)
            and (key[0] in ("", gpu.arch) or not gpu.arch)
            and (key[1] in (0, gpu.sms) or not gpu.sms)
        }
        entries = []
        for size in range(m.low, m.high + 1):
            found = next((rows[each] for each in _lookups(size, n) if each in rows), None)
            missing = f"a tuned row for N={n}, K={k}" * (found is None)
            entries.append(Entry(Bounds.exactly(size), [found] if found else [], missing))
        return entries


def _lookups(m: int, n: int) -> tuple[int, int, int]:
    """aiter tries M as it is, then rounded up finely, then to a power of two."""
    step = 16 if m <= 256 else 32 if m <= 1024 else 64 if m <= 4096 else 128
    return m, cdiv(m, step) * step, 8192 if m > 8192 and n > 4096 else 1 << (m - 1).bit_length()


def _fields(kernel: str) -> dict[str, Any]:
    if found := re.search(r"_\d+x(\d+)x(\d+)x(\d+)_", kernel):  # threads, then the tile
        return {"family": "ck", "tile_m": int(found[1]), "tile_n": int(found[2]), "tile_k": int(found[3])}
    if found := re.search(r"aiter.*gemm\w*?_(\d+)x(\d+)", kernel):
        return {"family": "aiter-asm", "tile_m": int(found[1]), "tile_n": int(found[2])}
    return {}
