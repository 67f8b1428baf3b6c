"""Notices from the user's own SQL: one for each row that appears, and one when it has gone.

A notice links to the run if its row has a `run_id`. A query that fails after the collector's start,
or finds over 100 rows, posts a notice with `error`.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lusser_collector.client import Connection
from lusser_collector.common.records import Json
from lusser_collector.common.rendering import names_and_rows, to_json
from lusser_collector.errors import BadInput, Unavailable
from lusser_collector.importers.files import unpack
from lusser_collector.server.notices.notice import Notice, page, quoted, redacted

MOST_ROWS = 100
_MOST_COLUMNS = 10  # in the text
_LONGEST_LINK = 2000


@dataclass(frozen=True)
class Query:
    name: str
    sql: str

    @property
    def page(self) -> str:
        link = page("sql", q=self.sql)
        return link if len(link) <= _LONGEST_LINK else page("sql")


def read(files: Sequence[Path], connection: Connection) -> list[Query]:
    """Each query is tried, so that a mistake stops the collector at its start."""
    found: dict[str, Query] = {}
    for path in files:
        if path.stem in found:
            raise BadInput(f"Two files of --notify-sql are called {path.stem!r}. Rename one.")
        try:
            with path.open("rb") as file:
                found[path.stem] = Query(path.stem, unpack(file).text().read().strip())
            with suppress(Unavailable):
                connection.query(found[path.stem].sql)
        except OSError as error:
            raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        except BadInput as error:
            raise BadInput(f"The query in {path} cannot be run. {error}") from None
    return [*found.values()]


def check(query: Query, connection: Connection, memory: Json) -> Iterator[Notice]:
    announced: dict[str, list[str]] = memory.setdefault("open", {})  # each row's name and page
    title, about = f"Query {quoted(query.name)}", {"query": query.name}
    try:
        _, rows = names_and_rows(connection.query(query.sql, max_rows=MOST_ROWS))
    except BadInput as error:  # Its rows are unknown, so none of them is resolved.
        if not memory.get("fails"):
            memory["fails"] = True
            text, fields = f"{title} fails: {quoted(str(error))}", {"error": redacted(str(error))}
            yield Notice("sql", "firing", query.name, text, query.page, about | fields)
        return
    if memory.pop("fails", False):
        yield Notice("sql", "resolved", query.name, f"{title} works again.", query.page, about)
    present = {_key(query, row): row for row in rows}
    for key in [key for key in announced if key not in present]:
        name, link = announced.pop(key)
        yield Notice("sql", "resolved", key, f"{title} no longer finds {name}.", link, about)
    for key, row in present.items():
        if key not in announced:
            link = page("run", run=row["run_id"]) if row.get("run_id") else query.page
            cells = [f"{quoted(name)} = {quoted(row[name])}" for name in [*row][:_MOST_COLUMNS]]
            announced[key] = [cells[0], link]
            text = f"{title} finds {', '.join(cells)}."
            yield Notice("sql", "firing", key, text, link, about | {"row": redacted(row)})


def _key(query: Query, row: Json) -> str:
    """A row is known by its first column, so its other values may change."""
    first = to_json(next(iter(row.values())))
    return f"{query.name}:{hashlib.sha256(first.encode()).hexdigest()[:16]}"
