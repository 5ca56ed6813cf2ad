"""Where the gap between two runs went."""
