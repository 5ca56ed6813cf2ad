"""The vocabulary, as plain typed records."""
