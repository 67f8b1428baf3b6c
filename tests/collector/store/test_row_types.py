from typing import get_args, get_type_hints

import pyarrow as pa
import pytest

from lusser_collector.store.deriving.derived_rows import ROW_TYPES, checked_table
from lusser_collector.store.sql import SCORED
from lusser_collector.store.store import Store

PACKED = {"steps": {"result"}, "messages": {"content"}}  # Stored under other columns' names.
PYTHON_TYPES = {
    "BLOB": bytes,
    "VARCHAR": str,
    "JSON": str,
    "VARCHAR[]": list[str],
    "BOOLEAN": bool,
    "DOUBLE": float,
    **dict.fromkeys(("INTEGER", "BIGINT", "UBIGINT", "TIMESTAMP WITH TIME ZONE"), int),
}


def test_each_row_type_has_its_tables_columns_and_types(home):
    with Store(home, "test") as store:
        columns = store.query("from duckdb_columns() where schema_name = 'store'").to_pylist()
    for table, row_type in ROW_TYPES.items():
        declared = {
            key: get_args(hint)[0] if type(None) in get_args(hint) else hint
            for key, hint in get_type_hints(row_type).items()
            if key not in PACKED.get(table, ())
        }
        assert declared == {
            column["column_name"]: PYTHON_TYPES[column["data_type"]]
            for column in columns
            if column["table_name"] == table and column["column_name"] not in ("batch", *SCORED)
        }


@pytest.mark.parametrize("keys", [(), ("reasn",), ("reason", "reasn")])
def test_a_missing_or_misspelt_key_is_an_error(keys):
    schema = pa.schema(dict.fromkeys(("run_id", "trace_ids", "reason"), pa.string()))
    row = dict.fromkeys(("run_id", "trace_ids", *keys))
    with pytest.raises(KeyError, match=r"'reaso?n'"):
        checked_table("set_aside", [row], {"set_aside": schema})
