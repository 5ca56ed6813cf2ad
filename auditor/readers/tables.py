"""CSV files as profilers write them and spreadsheets save them: columns found by name, read in batches."""

import csv
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from auditor.columns import Column
from auditor.errors import InputError

BATCH_BYTES = 16 << 20
SPREADSHEET_DIGITS = 15
MAX_LINES_ABOVE_HEADER = 200  # nsys prints a few of progress
MAX_HEADER_CHARS = 10_000  # real ones have under 1,000
MIN_ROWS_TO_SEE_ROUNDING = 4  # fewer may all end in zeros by chance
MIN_UPTIME_NS = 10**10  # rocprof's clock counts from boot, so smaller times were written by hand
_HEADER_WORDS = {"kernel_name", "kernelname", "grdx", "kernel name"}  # of launches
_HEADER_WORDS |= {"function", "agent_type", "totaldurationns", "instances", "gfx"}  # of the files beside them


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]  # lower case
    delimiter: str
    line: int  # lines above the header
    quoted: bool

    def pick(self, *spellings: str) -> str | None:
        return next((name for name in spellings if name in self.names), None)


def find_header(head: str) -> Header | None:
    """The first line that names a profiler's columns. Progress lines or a title may stand above it."""
    lines = re.split(r"\r\n|\r|\n", head, maxsplit=MAX_LINES_ABOVE_HEADER)
    for number, line in enumerate(lines[:MAX_LINES_ABOVE_HEADER]):
        delimiter = max(",;\t", key=line.count)
        if delimiter in line and len(line) < MAX_HEADER_CHARS and "\0" not in line:
            names = tuple(name.strip().lower() for name in next(csv.reader([line], delimiter=delimiter)))
            if _HEADER_WORDS.intersection(names):
                return Header(names, delimiter, number, line.startswith('"'))
    return None


def batches(
    path: Path, header: Header, integers: Mapping[str, str], texts: Mapping[str, str], optional: Collection[str] = ()
) -> Iterator[tuple[dict[str, Column], dict[str, list[str]]]]:
    """Yield the columns under new names. A text column comes as codes, with its distinct strings beside it.

    Rows whose cells are all empty are dropped. An empty cell in an `optional` column reads as 0.
    """
    from pyarrow import csv as arrow_csv

    for name in (*integers.values(), *texts.values()):
        if header.names.count(name) != 1:
            raise InputError(
                f"line {header.line + 1}: the header has {header.names.count(name)} columns named {name!r}"
            )
    types = dict.fromkeys(integers.values(), pa.int64())
    types |= dict.fromkeys(texts.values(), pa.dictionary(pa.int32(), pa.string()))
    try:
        for batch in arrow_csv.open_csv(
            pa.OSFile(os.fsencode(path)),  # from a name, Arrow would need UTF-8 and guess at a compression
            arrow_csv.ReadOptions(skip_rows=header.line + 1, column_names=header.names, block_size=BATCH_BYTES),
            arrow_csv.ParseOptions(
                delimiter=header.delimiter,
                invalid_row_handler=lambda row: "error" if row.text.strip(",;\t ") else "skip",
            ),
            arrow_csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=["", "None"]),
        ):
            if any(batch[name].null_count for name in integers.values()):
                empty = [batch[name].is_null().to_numpy(zero_copy_only=False) for name in integers.values()]
                batch = batch.filter(pa.array(~np.all(empty, axis=0)))
            for new, name in integers.items():
                if batch[name].null_count and new not in optional:
                    raise InputError(f"column {name!r} has {batch[name].null_count:,} empty cells")
            columns = {new: batch[name].fill_null(0).to_numpy() for new, name in integers.items()}
            columns |= {new: batch[name].indices.to_numpy() for new, name in texts.items()}
            yield columns, {new: batch[name].dictionary.to_pylist() for new, name in texts.items()}
    except pa.ArrowInvalid as error:
        if "Empty CSV" not in str(error):
            raise InputError(_explain(str(error), header)) from None


def _explain(message: str, header: Header) -> str:
    if cell := re.search(r"column #(\d+): .*invalid value '(.*)'", message):
        rounded = "E+" in cell[2].upper()
        cause = "was rounded by a spreadsheet; use the profiler's own file" if rounded else "is not a whole number"
        return f"column {header.names[int(cell[1])]!r}: {cell[2][:40]!r} {cause}"
    return f"truncated or damaged: {' '.join(message.split())[:160]}"


def refuse_rounded(header: Header, start_ns: Column, end_ns: Column) -> None:
    """A spreadsheet keeps 15 digits, zeroes the rest, and drops the quotes that profilers put around names."""
    if header.quoted or len(start_ns) < MIN_ROWS_TO_SEE_ROUNDING or start_ns.min() <= MIN_UPTIME_NS:
        return
    zeroed_digits = len(str(start_ns.min())) - SPREADSHEET_DIGITS
    unit_ns = 10**zeroed_digits if zeroed_digits > 0 else 10**6  # shorter times lose their digits to 1.23457E+12
    if not (start_ns % unit_ns).any() and not (end_ns % unit_ns).any():
        raise InputError("the timestamps were rounded by a spreadsheet; use the profiler's own file")


def numbers(codes: Column, labels: list[str]) -> Column:
    """Labels such as `Agent 2` or `NVIDIA H100 (0)` as their last number."""
    return np.array([int(("0", *re.findall(r"\d{1,9}", label))[-1]) for label in labels], np.int64)[codes]
