"""The Parquet lake: writing it, reading it and vouching for it."""
