"""Reads the JSON of a replay, of an audit with a replay, or of a race, back into Evidence."""

from pathlib import Path as File
from typing import Any

import msgspec

from auditor.errors import InputError, read_text
from auditor.replay.evidence import SCHEMA, Evidence, Row
from auditor.replay.standings import RaceRow

MAX_BYTES = 2 << 30  # an audit's limit


def read_evidence(file: File) -> Evidence:
    """For a race, a row's first path is the kernel that ran and its second the winner."""
    try:
        saved = msgspec.json.decode(read_text(file, MAX_BYTES), type=dict[str, Any])
        saved = msgspec.convert(saved.get("replay", saved), dict[str, Any])
        if "rows" not in saved:
            raise InputError(f"{file}: holds no replay; save one with `audit replay --format json`")
        if saved.get("schema") != SCHEMA:
            raise InputError(f"{file}: schema {saved.get('schema')} is not one that this release reads")
        if "covered_share" not in saved:
            return msgspec.convert(saved, Evidence)
        evidence = msgspec.convert(saved | {"rows": []}, Evidence)
        evidence.rows = [_row(row) for row in msgspec.convert(saved["rows"], list[RaceRow]) if row.winner != row.ran]
        return evidence
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{file}: not the JSON of a replay or a race: {error}") from None


def _row(raced: RaceRow) -> Row:
    row = Row(raced.m, raced.n, raced.k, raced.dtype, raced.path, raced.winner or "", "native")
    row.a_ns, row.b_ns, row.speedup, row.observed_ns = raced.ran_ns, raced.winner_ns, raced.speedup, raced.observed_ns
    row.bit_identical, row.mismatch, row.error = raced.bit_identical, raced.mismatch, raced.error
    return row
