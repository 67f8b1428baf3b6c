"""What there is to query, and examples of how."""

from importlib import resources

import pyarrow as pa

from lusser_collector.analysis.selection import Selection

_TABLES = ["runs", "steps", "model_calls", "messages", "verdicts", "scores", "spans"]


def schema(everything: Selection) -> pa.Table:
    return everything.table(
        """
        select views.view_name as "table", views.comment as table_comment,
            columns.column_name as "column", columns.data_type as type, columns.comment
        from duckdb_views() as views
        join duckdb_columns() as columns on columns.table_oid = views.view_oid
        where views.schema_name = 'main' and list_contains($tables, views.view_name)
        order by list_position($tables, views.view_name), columns.column_index""",
        tables=_TABLES,
    )


def examples() -> dict[str, str]:
    """Queries to start from, by title."""
    text = resources.files(__package__).joinpath("examples.sql").read_text("utf-8")
    parts = [example.partition("\n") for example in text.strip().split("\n\n")]
    return {title.removeprefix("-- "): sql.rstrip(";") for title, _, sql in parts}
