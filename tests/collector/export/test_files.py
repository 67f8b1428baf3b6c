import csv
import gzip
import json
import re
from base64 import b64encode
from collections import Counter

import pyarrow as pa
import pytest
from google.protobuf.json_format import Parse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from pyarrow import parquet

from lusser_collector import History
from lusser_collector.common.records import Verdict
from lusser_collector.export.files import WRITERS
from lusser_collector.store.querying import queries
from lusser_collector.store.reading import pages as paging
from lusser_collector.store.store import Store
from tests.collector.dialects.test_frameworks import CAPTURES, requests_in
from tests.collector.export.histories import SECRET, a_run, tables
from tests.collector.server.harness import in_thread
from tests.collector.store.homes import archive, put, run
from tests.collector.store.traces import encode, trace_id


def assert_round_trip(lusser, home, folder, format):
    file, other = folder / format, folder / f"{format}-home"
    assert lusser("export", "--format", format, "--output", file)[0] == 0
    assert lusser("import", file, home=other)[0] == 0
    assert tables(other) == tables(home)
    return other


@pytest.mark.slow
@pytest.mark.parametrize("format", WRITERS)
def test_export_then_import_gives_the_same_runs_and_verdicts(lusser, filled, tmp_path, format):
    other = assert_round_trip(lusser, filled, tmp_path, format)

    assert len(tables(other)["runs"]) == 5 and len(tables(other)["verdicts"]) == 3
    assert SECRET.encode() not in (tmp_path / format).read_bytes()
    kept = "select trace_id, span_id, parent_span_id, name, kind from spans order by all"
    assert History(other).sql(kept) == History(filled).sql(kept)
    before = tables(filled)
    assert lusser("import", tmp_path / format)[0] == 0
    assert tables(filled) == before


@pytest.mark.slow
def test_so_do_real_frameworks_and_transcripts(lusser, home, tmp_path, shared_data):
    with Store(home, "test") as store:
        for capture in CAPTURES:
            requests = requests_in(shared_data / "frameworks" / capture)
            store.ingest([request.SerializeToString() for request in requests])
    transcripts = shared_data / "runs" / "anthropic-messages" / "bashkit-haiku.jsonl.gz"
    assert lusser("import", transcripts, shared_data / "traces" / "agentevals")[0] == 0

    for format in WRITERS:
        assert_round_trip(lusser, home, tmp_path, format)


def test_otlp_json_is_what_the_official_parser_reads_once_ids_are_base64(lusser, filled, tmp_path):
    status, printed, said = lusser("export")
    lusser("export", "--output", tmp_path / "runs.pb")

    def as_base64(found):
        return f'{found[1]}"{b64encode(bytes.fromhex(found[2])).decode()}"'

    text = re.sub(r'("(?:traceId|spanId|parentSpanId)":)"([^"]*)"', as_base64, printed)
    binary = ExportTraceServiceRequest.FromString((tmp_path / "runs.pb").read_bytes())
    assert Parse(text, ExportTraceServiceRequest()) == binary
    assert (status, said) == (0, "lusser: Exported 5 runs: 16 spans, 3 verdicts.\n")


def test_viewers_get_errors_flags_and_the_agent_as_the_service(lusser, filled):
    traces = json.loads(lusser("export", "--format", "jaeger-json")[1])["data"]

    seen = {
        (trace["traceID"], int(span["spanID"], 16)): {t["key"]: t["value"] for t in span["tags"]}
        | {"service": trace["processes"][span["processID"]]["serviceName"]}
        for trace in traces
        for span in trace["spans"]
    }
    first = trace_id(1)
    assert [key for key, tags in seen.items() if tags.get("error")] == [(first, 4), (first, 5)]
    assert [key for key, tags in seen.items() if tags.get("lusser.low_confidence")] == [(first, 3)]
    services = Counter(tags["service"] for tags in seen.values())
    assert services == {"support": 14, "shop": 2, "lusser-verdicts": 3}
    assert seen[trace_id(5), 1]["service"] == seen[trace_id(6), 1]["service"] == "shop"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("choice", "runs", "spans", "verdicts"),
    [
        (["--version", "v1"], [trace_id(1)], 5, 2),
        (["resu"], ["resumed"], 2, 1),
        (["twin-3"], ["twin-3"], 2, 0),
        (["twin-2", "twin-3", trace_id(2), "--version", "v2"], [trace_id(2)], 4, 0),
    ],
)
def test_a_filter_or_a_name_takes_those_runs_alone(
    lusser, filled, tmp_path, choice, runs, spans, verdicts
):
    assert lusser("export", *choice, "--output", tmp_path / "runs.json.gz")[0] == 0
    lusser("import", tmp_path / "runs.json.gz", home=tmp_path / "other")

    found = tables(tmp_path / "other", ["runs", "spans", "verdicts"])
    assert found["runs"] == [row for row in tables(filled)["runs"] if row["run_id"] in runs]
    assert (len(found["spans"]), len(found["verdicts"])) == (spans, verdicts)
    assert gzip.decompress((tmp_path / "runs.json.gz").read_bytes()).startswith(b'{"resourceSpans"')


@pytest.mark.slow
def test_pages_and_answers_past_the_limit_lose_nothing(lusser, home, tmp_path, monkeypatch):
    with in_thread(home) as collector:
        collector.owner().ingest(
            [encode(*a_run(n, steps=30 if n == 3 else 2)) for n in range(1, 9)]
        )
        monkeypatch.setattr(paging, "PAGE_SPANS", 7)
        with monkeypatch.context() as small:
            small.setattr(queries, "MAX_ROWS", 10)
            assert lusser("export", "--output", tmp_path / "all.csv")[0] == 0

    assert len((tmp_path / "all.csv").read_text().splitlines()) == 1 + 31 + 7 * 3
    lusser("import", tmp_path / "all.csv", home=tmp_path / "other")
    assert tables(tmp_path / "other") == tables(home)


def test_no_csv_cell_is_a_formula(lusser, filled, tmp_path):
    lusser("export", "--output", tmp_path / "spans.csv")

    with (tmp_path / "spans.csv").open(newline="", encoding="utf-8") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert "'-1 is not an amount\n" in cells
    assert not [cell for cell in cells if cell.lstrip().startswith(("=", "+", "-", "@"))]


def test_a_damaged_table_is_named_and_the_rest_is_kept(lusser, filled, tmp_path):
    for name in ("spans.csv", "spans.parquet"):
        lusser("export", "--output", tmp_path / name)
    rounded = re.sub(rb",\d{19},", b",1.8E+18,", (tmp_path / "spans.csv").read_bytes(), count=1)
    (tmp_path / "spans.csv").write_bytes(rounded)
    (tmp_path / "spans.parquet").write_bytes((tmp_path / "spans.parquet").read_bytes()[:-20])

    status, _, said = lusser("import", *tmp_path.glob("spans.*"), home=tmp_path / "other")
    assert status == 2 and "line 2: An id, a time" in said and "Parquet file is damaged" in said
    assert len(tables(tmp_path / "other", ["spans"])["spans"]) == 15


def test_an_infinite_time_is_a_damaged_row(lusser, tmp_path):
    row = {"trace_id": "a" * 32, "span_id": "b" * 16, "start_ns": float("inf"), "end_ns": 2}
    parquet.write_table(pa.Table.from_pylist([row | {"attributes": "{}"}]), tmp_path / "t.parquet")

    status, _, said = lusser("import", tmp_path / "t.parquet")

    assert status == 2 and "An id, a time" in said


def test_a_step_log_can_be_parquet(lusser, home, tmp_path):
    started = pa.array([1_700_000_000_000], pa.timestamp("ms", "UTC"))
    log = pa.table({"run_id": ["a"], "tool": ["search"], "timestamp": started})
    parquet.write_table(log, tmp_path / "log.parquet")

    assert lusser("import", tmp_path / "log.parquet")[0] == 0
    [step] = tables(home)["steps"]
    assert (step["tool"], step["started_at"].timestamp()) == ("search", 1_700_000_000)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--agent", "suport"], "support"),
        (["no-such-run"], "No run"),
        (["resumed", "--version", "v1"], "leaves out"),
        (["--to", "http://127.0.0.1:1"], "two destinations"),
    ],
)
def test_a_refused_export_leaves_the_old_file(lusser, filled, tmp_path, arguments, cause):
    (folder := tmp_path / "out").mkdir()
    (folder / "runs.json").write_text("mine")

    status, _, said = lusser("export", "--output", folder / "runs.json", *arguments)
    assert status == 2 and cause in said and said.count("\n") == 1
    assert [file.read_text() for file in folder.iterdir()] == ["mine"]


@pytest.mark.parametrize("name", ["history.duckdb", "ledger.sqlite"])
def test_no_file_of_the_home_is_overwritten(lusser, filled, name):
    (filled / name).touch()
    status, _, said = lusser("export", "--output", filled / name)
    assert status == 2 and "a file of Lusser's home" in said


@pytest.mark.slow
def test_archived_runs_are_exported_too(lusser, home, tmp_path):
    with Store(home, "test") as store:
        put(store, run(1), run(2, days=10, fails=True))
        store.judge([Verdict(trace_id(2), False, "person", "ana")])
        assert archive(store, 7)["archived_runs"] == 1
    assert_round_trip(lusser, home, tmp_path, "parquet")
