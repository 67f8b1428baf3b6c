"""The tables, views and SQL functions, and the migrations between formats."""
