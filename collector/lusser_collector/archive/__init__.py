"""Old runs as Parquet files, which several collectors write and any engine reads."""
