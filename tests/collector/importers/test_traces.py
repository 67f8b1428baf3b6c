import io

import pytest

from lusser.rules import conventions as names
from lusser_collector.importers.batches import ImportOptions, read_batches
from lusser_collector.otlp.decode import decode
from tests.collector.importers import samples
from tests.collector.importers.reading import read


def test_otlp():
    root, tool = read(samples.otlp()).spans
    assert root["ids"] == (samples.TRACE, samples.ROOT, "")
    assert tool["ids"] == (samples.TRACE, samples.CHILD, samples.ROOT)
    assert (tool["ms"], tool["status"], tool[names.CONFIDENCE]) == (2.5, (2, "declined"), 0.5)


SAME_TRACE = {
    "protobuf": samples.protobuf(),
    "protobuf after its length": len(samples.protobuf()).to_bytes(4) + samples.protobuf(),
    "lines with other signals": samples.lines([{"resourceMetrics": []}, {}, samples.otlp()]),
    "array of requests": [samples.otlp()],
    "tempo": samples.tempo(),
    "tempo v2": {"trace": samples.otlp(), "metrics": {}},
    "jaeger": samples.jaeger(),
    "jaeger trace alone": samples.jaeger()["data"][0],
    "jaeger v3": {"result": samples.otlp()},
    "zipkin": samples.zipkin(),
    "zipkin search": [samples.zipkin()],
}


@pytest.mark.parametrize("name", SAME_TRACE)
def test_every_format_gives_the_same_spans(name):
    assert read(SAME_TRACE[name]) == read(samples.otlp())


def test_a_span_with_a_bad_id_is_named_and_the_rest_are_kept():
    bad = samples.otlp("ab" * 16)
    bad["resourceSpans"][0]["scopeSpans"][0]["spans"][1]["spanId"] = ""
    imported = read(samples.lines([samples.otlp(), bad]))
    assert len(imported.spans) == 3
    assert imported.places == ["line 2, resource 1, scope 1, span 2"]
    assert "span id is empty" in imported.problems[0].reason


def test_a_jaeger_span_is_named_by_its_place_in_the_trace():
    download = samples.jaeger()
    download["data"][0]["spans"].insert(1, "junk")
    imported = read(download)
    assert (len(imported.spans), imported.places) == (2, ["line 1, data, item 1, span 2"])


def test_jaeger_references_beyond_the_parent_are_links():
    download = samples.jaeger()
    follows = {"refType": "FOLLOWS_FROM", "traceID": "ab" * 16, "spanID": "cd" * 8}
    for span in download["data"][0]["spans"]:
        span["references"] = [follows, *span.get("references", [])]
    spans = read(download).spans
    assert [span["ids"][2] for span in spans] == ["", samples.ROOT]
    assert [span["links"] for span in spans] == [["cd" * 8]] * 2


def test_both_halves_of_a_shared_zipkin_span_are_kept():
    client, _ = samples.zipkin()
    first, second = read([client, {**client, "shared": True, "kind": "SERVER"}]).spans
    assert second["ids"][2] == first["ids"][1] != second["ids"][1]


def test_broken_text_in_one_protobuf_span_does_not_cost_its_batch():
    broken = samples.protobuf().replace(b"declined", b"decl\xff\xfeed")
    [batch] = read_batches(io.BytesIO(broken), ImportOptions())
    assert len(decode([batch]).spans) == 2


def test_protobuf_that_was_cut_short():
    whole = samples.protobuf()
    imported = read(whole + whole[:-9])
    assert (len(imported.spans), imported.places) == (2, [f"byte {len(whole)}"])


@pytest.mark.parametrize("name", ["protobuf", "tempo", "jaeger", "zipkin"])
def test_agent_and_version_replace_what_the_spans_say(name):
    imported = read(SAME_TRACE[name], agent="returns", version="v2")
    assert imported.values("", names.AGENT, names.VERSION) == [("returns", "v2")] * 2
