"""The answers behind `History`. DuckDB aggregates; Python sees only the small result."""
