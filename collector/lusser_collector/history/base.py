"""How a `History` reaches its store."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from lusser_collector.analysis.filter import Filter
from lusser_collector.analysis.selection import Answers, Selection
from lusser_collector.client import Connection, connect
from lusser_collector.errors import BadInput

By = str | Sequence[str]
File = str | os.PathLike[str]


class Base:
    def __init__(
        self,
        home: File | None = None,
        *,
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        if str(home).startswith(("http://", "https://")):
            raise BadInput("A home is a folder. Name a collector with History(url=...).")
        self._home, self._url, self._token = home, url, token
        self._answers: Answers | None = None  # a query cache, set only for one dashboard render

    def _connect(self) -> AbstractContextManager[Connection]:
        return connect(self._home, url=self._url, token=self._token)

    @contextmanager
    def _select(self, filter: Filter | None = None) -> Iterator[Selection]:
        with self._connect() as connection:
            yield Selection(connection, filter, self._answers)
