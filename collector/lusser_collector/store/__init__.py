"""The only code that knows the tables. Start at `store.py`.

This file imports nothing, so that a client can use a part of the package without loading DuckDB.
"""
