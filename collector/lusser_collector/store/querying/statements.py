"""Which SQL a caller may run, judged from DuckDB's own parse of it."""

import json
import re
from functools import lru_cache
from typing import Any

import duckdb

from lusser_collector.errors import BadInput
from lusser_collector.store.querying.attribute_keys import attribute_keys
from lusser_collector.store.querying.pivots import with_listed_values

ONE_SELECT = "History is read-only: give exactly one SELECT statement."
NO_FILES = "A query can read only Lusser's tables, not files or the network."
MAX_GROWTH = 100_000

_PATH = re.compile(r"[./\\]")
# With external access off, DuckDB still lets a query read its own file or force a checkpoint.
_TABLE_FUNCTIONS = re.compile(
    r"range|generate_series|unnest|json_each|json_tree|histogram(_values)?|pragma_table_info"
    r"|duckdb_(columns|tables|views|functions|keywords|types|schemas)|runs_that_hold"
)
# These build a value of any size in one go, which neither a limit nor an interrupt can stop.
# The slice says which arguments give that size.
_GROWING = {
    **dict.fromkeys(
        ("repeat", "lpad", "rpad", "list_resize", "array_resize", "bitstring"), slice(1, 2)
    ),
    **dict.fromkeys(("range", "generate_series"), slice(0, 2)),
}


@lru_cache(maxsize=256)
def check(sql: str) -> frozenset[str] | None:
    """Returns the keys of `spans.attributes` that the query reads, or None if it may read any."""
    tree = _parse(sql)
    pending = [(tree, 1)]
    while pending:
        node, growth = pending.pop()
        if isinstance(node, dict) and node.get("type") == "BASE_TABLE":
            if any(_PATH.search(node[f"{part}_name"]) for part in ("catalog", "schema", "table")):
                # DuckDB allows the archive's files, but only views may read them.
                raise BadInput(NO_FILES)
        elif isinstance(node, dict) and node.get("type") == "TABLE_FUNCTION":
            name = node["function"].get("function_name", "")
            if not _TABLE_FUNCTIONS.fullmatch(name.lower()):
                raise BadInput(f"{name}() is not allowed: a query can read only Lusser's tables.")
            # A table function streams, so skip its size.
            node = node | {"function": node["function"].get("arguments")}
        elif isinstance(node, dict) and (name := node.get("function_name", "").lower()) in _GROWING:
            sizes = [_bound(given["expression"]) for given in node["arguments"][_GROWING[name]]]
            growth *= max([1, *sizes])
            if growth > MAX_GROWTH:
                raise BadInput(
                    f"{name}() needs a size that is a number up to {MAX_GROWTH:,}. "
                    "Write the number out, or cap it: least(size, 100)."
                )
        children = node.values() if isinstance(node, dict) else node
        pending += [(child, growth) for child in children if isinstance(child, dict | list)]
    return attribute_keys(tree)


def _bound(expression: dict[str, Any]) -> int:
    if expression.get("function_name", "").lower() == "least":
        return min((_bound(given["expression"]) for given in expression["arguments"]), default=0)
    digits = str(expression.get("literal", {}).get("text"))
    return int(digits) if digits.isdecimal() and len(digits) < 10 else MAX_GROWTH + 1


@lru_cache(maxsize=1)
def _parser() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"enable_external_access": False, "threads": 1})


def _parse(sql: str) -> Any:
    tree = _tree(sql)
    if tree["error"] and tree["error_type"] == "parser":
        place = _place(sql, int(tree["position"])) if "position" in tree else ""
        raise duckdb.ParserException(f"Parser Error: {tree['error_message']}{place}")
    if tree["error"]:
        tree = _tree(with_listed_values(sql))
    if tree["error"] or len(tree["statements"]) != 1:
        raise BadInput(ONE_SELECT)
    return tree


def _tree(sql: str) -> Any:
    with _parser().cursor() as cursor:
        [(encoded,)] = cursor.execute("select json_serialize_sql(?::text)", [sql]).fetchall()
    try:
        return json.loads(encoded)
    except RecursionError:
        raise BadInput("The query is nested too deeply. Simplify it.") from None


def _place(sql: str, offset: int) -> str:
    """DuckDB's offset counts bytes."""
    lines = sql.encode()[:offset].decode(errors="ignore").split("\n")
    return f", at line {len(lines)}, column {len(lines[-1]) + 1}"
