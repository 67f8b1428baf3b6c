"""Old runs as Parquet files, and the views that include them."""
