"""Importing files into the test's home, and asking what it then holds."""

import json

from lusser_collector.client import connect
from lusser_collector.importers.batches import ImportOptions
from lusser_collector.importers.importing import find_sources, import_sources

FIGURES = "outcome, total_steps, failed_steps, total_model_calls, input_tokens, output_tokens"


def load(*paths, problems=()):
    """Returns how many spans were new. `problems` has a part of each expected message."""
    reported = []
    result = import_sources(find_sources(paths), ImportOptions(), reported.append)
    assert len(reported) == len(problems), reported
    assert all(part in line for part, line in zip(problems, reported, strict=True)), reported
    return result.stored


def load_twice(*paths):
    load(*paths)
    tables = [f"from {view} order by all" for view in ("runs", "steps", "model_calls", "scores")]
    before = answers(*tables)
    assert load(*paths) == 0
    assert answers(*tables) == before


def answers(*queries):
    with connect() as connection:
        tables = [connection.query(sql).to_pylist() for sql in queries]
    return [[tuple(row.values()) for row in table] for table in tables]


def rows(sql):
    return answers(sql)[0]


def write(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path
