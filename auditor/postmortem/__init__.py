"""Where a gap between two runs went, and what looks wrong in one run when no rule says so."""
