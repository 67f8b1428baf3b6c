"""The SQL functions by which the views give packed texts whole.

functions.sql defines them in plain SQL, for programs that open the file without Lusser. On
Lusser's own connections, temporary macros of the same names call the Python below, which reads
only the contents that a query's rows need.
"""

from collections.abc import Callable, Collection
from typing import Any

import duckdb
import pyarrow as pa

from lusser_collector.common import quick_json
from lusser_collector.content.expanding import Expander
from lusser_collector.content.references import MARK, TEXT
from lusser_collector.store import contents
from lusser_collector.store.sql import Cursor, literal

_MACROS = f"""
    create temp macro whole_text(id) as expand_text('{MARK}{TEXT}' || format('{{{{:016x}}}}', id));
    create temp macro whole_json(it) as
        if(contains(it, '{MARK}'), expand_json(it, 'null')::json, it);
    create temp macro whole_attributes(it) as {{}}
"""


def register(connection: Cursor, cursor: Callable[[], Cursor]) -> None:
    def expand(texts: list[str], whole: Callable[[Expander, str], str]) -> pa.Array:
        with cursor() as own:
            expander = Expander(contents.load(contents.query_on(own), texts))
        answers, size = [], 0
        for text in texts:
            answers.append(whole(expander, text))
            if (size := size + len(answers[-1])) > contents.MAX_BYTES:
                raise contents.TooMuchText(contents.MAX_BYTES)
        return pa.array(answers, pa.string())

    def expand_text(texts: pa.ChunkedArray) -> pa.Array:
        return expand(texts.to_pylist(), Expander.text)

    def expand_json(columns: pa.ChunkedArray, keys: pa.ChunkedArray) -> pa.Array:
        texts = columns.to_pylist()
        if texts and (wanted := quick_json.loads(keys[0].as_py())) is not None:
            texts = [_only(wanted, text) for text in texts]
        return expand(texts, lambda expander, it: quick_json.dumps(expander.column(it)).decode())

    text: Any = duckdb.sqltype("varchar")
    arrow: Any = "arrow"
    connection.create_function("expand_text", expand_text, [text], text, type=arrow)
    connection.create_function("expand_json", expand_json, [text, text], text, type=arrow)


def define_macros(cursor: Cursor, keys: Collection[str] | None = None) -> None:
    """With `keys`, `spans.attributes` is whole only under those, and the rest is left unread."""
    attributes = "whole_json(it)"
    if keys is not None:
        paths = ", ".join(literal(f'$."{key}"') for key in keys)
        is_packed = f"contains((it -> [{paths}]::varchar[])::varchar, '{MARK}')"
        listed = literal(quick_json.dumps([*keys]).decode())
        attributes = f"""if(
            contains(it, '{MARK}') and (starts_with(it, '"') or {is_packed}),
            expand_json(it, {listed})::json, it)"""
    cursor.execute(_MACROS.format(attributes))


def _only(keys: list[str], json: str) -> str:
    attributes = quick_json.loads(json)
    if not isinstance(attributes, dict):
        return json
    return quick_json.dumps({key: attributes[key] for key in keys if key in attributes}).decode()
