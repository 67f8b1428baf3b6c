"""Which span attributes a query reads, judged from DuckDB's parse of it.

`attributes->>'gen_ai.request.model'` needs none of the conversation that the span holds, and
putting that together would take a hundred times as long.
"""

import re
from collections.abc import Iterator
from typing import Any

Node = dict[str, Any]

_EXTRACTING = ("->>", "json_extract", "json_extract_string")
_KEY = re.compile(r'\$\."([\w.-]+)"|([\w.-]+)')
# Each of these can read a column without naming it.
_UNNAMED = {"STAR", "POSITIONAL_REFERENCE", "SHOW_REF", "PIVOT"}


def attribute_keys(tree: Node) -> frozenset[str] | None:
    """None unless every use of a column called `attributes` takes one constant key from it."""
    nodes = list(_nodes(tree))
    spans = [node for node in nodes if str(node.get("table_name")).lower() == "spans"]
    if (
        not spans
        or any(map(_reads_unnamed, nodes))
        or any(it.get("column_name_alias") for it in spans)
    ):
        return None
    # A table's name, used as a value, is its whole row.
    names = {"attributes", "spans", *(str(node.get("alias")).lower() for node in spans)}
    keys = [key for node in nodes if (key := _key_taken(node))]
    return frozenset(keys) if len(keys) == sum(_column(it) in names for it in nodes) else None


def _nodes(tree: Node) -> Iterator[Node]:
    pending: list[Any] = [tree]
    while pending:
        if isinstance(node := pending.pop(), dict):
            yield node
            pending += node.values() if not _is_order_by_all(node) else ()
        elif isinstance(node, list):
            pending += node


def _is_order_by_all(node: Node) -> bool:
    """It parses as a star, but reads only what is selected."""
    by = node["expression"] if "null_order" in node else {}
    return by.get("type") == "STAR" and not by.get("expr")


def _reads_unnamed(node: Node) -> bool:
    joined_on = map(str.lower, node.get("using_columns", ()))
    is_join = node.get("ref_type") == "NATURAL" or "attributes" in joined_on
    return is_join or str(node.get("type")) in _UNNAMED


def _column(node: Node) -> str | None:
    if node.get("type") != "COLUMN_REF":
        return None
    names = [name.lower() for name in node["column_names"]]
    return "attributes" if "attributes" in names else str(names[-1])


def _key_taken(node: Node) -> str | None:
    if node.get("type") == "LAMBDA":  # which is how `->` parses
        operands = [node["lhs"], node["expr"]]
    elif node.get("function_name") in _EXTRACTING:
        operands = [given["expression"] for given in node["arguments"]]
    else:
        return None
    if len(operands) != 2 or _column(operands[0]) != "attributes":
        return None
    constant = operands[1].get("literal", {})
    found = constant.get("kind") == "STRING" and _KEY.fullmatch(constant["text"])
    return (found[1] or found[2]) if found else None
