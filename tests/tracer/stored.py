"""What the collector makes of a test's spans."""

import functools
import tempfile
from contextlib import ExitStack
from pathlib import Path

from lusser.util.home import make_home
from lusser_collector import History
from lusser_collector.client import connect
from lusser_collector.store.database import FILE_NAME

held = ExitStack()  # until the test ends


def rows(query):
    """Making, opening and closing the database would cost more than most tests do."""
    database = make_home() / FILE_NAME
    if not database.exists():
        database.write_bytes(_empty_database())
        held.enter_context(connect())
    return [tuple(row.values()) for row in History().sql(query).to_pylist()]


@functools.cache
def _empty_database():
    with tempfile.TemporaryDirectory() as home:
        History(home).sql("select 1")
        return Path(home, FILE_NAME).read_bytes()
