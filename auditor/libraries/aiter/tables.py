"""aiter's tuning tables."""

from auditor.libraries.aiter.tables_csv import ExpertCsv, GemmCsv
from auditor.libraries.aiter.tables_json import TritonTables

READERS = (TritonTables, GemmCsv, ExpertCsv)
