import gzip
import io
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lusser.rules import conventions as names
from lusser_collector.importers import batches, json_records
from lusser_collector.importers.reading import NotTraces
from tests.collector.importers import samples
from tests.collector.importers.reading import read

RUNS = [samples.tau_bench(trial) for trial in range(3)]


@pytest.fixture
def small_window(monkeypatch):
    monkeypatch.setattr(json_records, "WINDOW", 100)


def trials(imported):
    return [trial for (trial,) in imported.values("invoke_agent", "lusser.attributes.trial")]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("make", [samples.otlp, samples.tempo, samples.jaeger, samples.tau2_bench])
def test_a_document_too_long_to_hold_reads_the_same(make, indent, monkeypatch):
    whole = read(make())
    monkeypatch.setattr(json_records, "WINDOW", 100)
    assert read(json.dumps(make(), indent=indent)) == whole


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.just("long") | st.text(), inner),
    max_leaves=40,
)


@pytest.mark.slow
@settings(max_examples=40)
@given(st.lists(values), st.sampled_from([None, 1]))
def test_streaming_agrees_with_the_standard_parser(small_window, items, indent):
    text = io.StringIO(json.dumps(items, indent=indent))
    records = json_records.read_records(text, {"long"})
    assert [json.loads(json.dumps(record.value, default=list)) for record in records] == items


@pytest.mark.parametrize("broken", ["{'a': 1}", '{"traj": [', '{"a": "cut', "WARNING", "[1, x"])
def test_a_broken_line_costs_only_itself(broken, small_window):
    imported = read(samples.lines(RUNS[:1]) + broken + "\n" + samples.lines(RUNS[1:]))
    assert trials(imported) == [0, 1, 2]
    assert {place[:6] for place in imported.places} == {"line 2"}


def test_a_broken_item_of_an_indented_array_costs_only_itself():
    text = json.dumps(RUNS, indent=2).replace('"trial": 1', '"trial": one')
    imported = read(text)
    line = text[: text.index(": one")].count("\n") + 1
    assert (trials(imported), imported.places) == ([0, 2], [f"line {line - 2}, item 2"])
    assert f"line {line}, column 14" in imported.problems[0].reason


@pytest.mark.parametrize("wrap", [list, lambda runs: {"results": runs}])
def test_what_comes_before_a_cut_is_kept(wrap):
    imported = read(json.dumps(wrap(RUNS))[:-40])
    assert trials(imported) == [0, 1]
    assert "cut short" in imported.problems[0].reason


def test_a_step_with_lists_too_long_to_hold(small_window):
    long = list(range(200))
    imported = read({"run_id": "r", "tool": "t", "result": long, "data": long})
    assert imported.values("execute_tool", names.RESULT) == [(json.dumps(long),)]


def test_half_a_step_is_not_kept():
    imported = read('{"run_id": "r", "tool": "t", "result": [1, 2, ')
    assert (imported.spans, len(imported.problems)) == ([], 1)


@pytest.mark.parametrize("depth", range(100, 1100, 45))
def test_no_depth_of_arguments_is_a_crash(depth):
    nested = "[" * depth + "]" * depth
    steps = [f'{{"run_id": "r", "tool": "t", "args": {args}}}' for args in (f'"{nested}"', nested)]
    imported = read("\n".join(steps))
    assert len(imported.named("execute_tool")) + len(imported.problems) == 2


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("make", [samples.tempo, samples.tau_bench, samples.tau2_bench])
def test_json_after_a_remark_is_not_taken_for_a_table(make, indent):
    assert read(f"```json\n{json.dumps(make(), indent=indent)}\n```") == read(make())


def test_a_gzip_file_that_was_cut_short():
    imported = read(gzip.compress(samples.lines(RUNS).encode(), 0)[:-40])
    assert trials(imported) == [0, 1]
    assert "damaged or cut short" in imported.problems[-1].reason


def test_nan_and_lone_surrogates_as_python_writes_them():
    step = {"run_id": "r", "tool": "t\ud800", "args": [float("nan")], "confidence": float("nan")}
    fields = names.TOOL, names.ARGUMENTS, names.CONFIDENCE
    assert read(step).values("execute_tool", *fields) == [("t\ufffd", "[null]", None)]


@pytest.mark.parametrize(
    ("value", "reason"),
    [("[" * 100_000, "nested too deeply"), (f'"{"x" * 300_000}"', "over the limit")],
    ids=["deep", "long"],
)
def test_a_record_past_a_limit_is_refused(value, reason, small_window, monkeypatch):
    monkeypatch.setattr(json_records, "MAX_RECORD", 200_000)
    imported = read(f'{{"traj": {value}}}\n' + samples.lines(RUNS))
    assert (trials(imported), imported.places) == ([0, 1, 2], ["line 1"])
    assert reason in imported.problems[0].reason


@pytest.mark.parametrize(
    "content",
    [b"", b"MIT License\n", b"a,b\n1,2\n", b'{"runs": [{"a": 1}]}', b"PK\3\4", b"\x89PNG\0"],
)
def test_other_kinds_of_file(content):
    with pytest.raises(NotTraces):
        read(content)


def long_lines(count):
    return samples.lines({**samples.tau_bench(n), "traj": [BULK]} for n in range(count))


def long_object(count):
    spans = [
        {"traceId": "ab" * 16, "spanId": f"{n + 1:016x}", "name": "x" * 20_000}
        for n in range(count)
    ]
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})


def long_table(count):
    return "run_id,tool,result\n" + "".join(f"r{n % 200},t,{'x' * 20_000}\n" for n in range(count))


BULK = {"role": "user", "content": "x" * 20_000}


@pytest.mark.slow
@pytest.mark.parametrize("make", [long_lines, long_object, long_table])
def test_memory_and_batches_stay_bounded(make, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_BYTES", 500_000)
    stream = io.BytesIO(content := make(1500).encode())
    read(samples.STEP_TABLE)  # chardet loads its tables once, whatever the size of the file
    tracemalloc.start()
    try:
        sizes = [len(batch) for batch in batches.read_batches(stream, batches.ImportOptions())]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sum(sizes) > 30_000_000
    assert max(sizes) <= 500_000
    assert peak < len(content) / 3
