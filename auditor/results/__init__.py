"""Results as objects, DataFrames and JSON: one versioned schema, for writing and for reading."""
