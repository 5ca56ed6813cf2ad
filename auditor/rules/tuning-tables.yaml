version: 1
name: Launches against the library's tuning tables (applied by --tables)
rules:
  - id: launch-matches-table
    expect: matches_table
    severity: error
    reason: The settings that these launches show differ from what the tables give for their shapes.
    evidence:
      - Stale tables were reported up to 4.2 times as slow (https://github.com/ROCm/aiter/pull/2016).
    advice: Check that the server loads these tables, and that no caller passes its own config.
