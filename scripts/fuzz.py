"""Fuzz one group of parsers with atheris, which has to be installed first.

    python scripts/fuzz.py TARGET [--seconds 600] [--folder fuzz]

An input that crashes, takes over 20 s or needs over 2 GB ends the run with a status other than 0,
and is saved in the folder. `--replay FILE` runs such an input again.
"""

import argparse
import csv
import gzip
import io
import json
import logging
import os
import random
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import atheris
import pyarrow as pa
from pyarrow import parquet

sys.path.insert(0, str(Path(__file__).parents[1]))

with atheris.instrument_imports(include=["lusser", "lusser_collector"]):
    from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    from lusser_collector.content.expanding import Expander
    from lusser_collector.derive import derive
    from lusser_collector.errors import BadInput
    from lusser_collector.importers import json_records
    from lusser_collector.importers.batches import ImportOptions, joined_batches, read_batches
    from lusser_collector.importers.joins import Joins
    from lusser_collector.importers.reading import NotTraces
    from lusser_collector.otlp.agent_logs import AgentLogs
    from lusser_collector.otlp.decode import decode
    from lusser_collector.otlp.evaluations import score_of, verdict_of
    from lusser_collector.otlp.from_json import load, parse_into
    from lusser_collector.otlp.span_table import COLUMNS, to_row
    from lusser_collector.server.limits import MIB, decompress
    from lusser_collector.store.rows import rows_of, spans_from
    from tests.collector.importers import agent_logs, samples

EXPORTS = Path(samples.__file__).parent / "exports"

ODD_VALUES = [
    *(None, True, False, 0, -1, 0.5, 2**31, 2**63, 2**64, 10**400, 1e308, float("nan"), -1e999),
    *("", " ", "0", "\0", "\ud800", "NaN", "1e999", "Error", "[" * 2000, '{"a": 1e999}', "[]"),
    *([], {}, [[]], [None], [{}], {"": {}}, {"type": "text"}, {"values": [{}]}, {"role": "user"}),
]


def import_file(data: bytes) -> None:
    """Whatever an importer sends, the store can read."""
    json_records.WINDOW = 128 if len(data) % 3 == 0 else 2**18  # so that small inputs stream too
    options, joins = ImportOptions(version="v1" * (len(data) % 2)), Joins()
    with suppress(NotTraces):
        batches = read_batches(io.BytesIO(data), options, joins=joins)
        for batch in [*batches, *joined_batches(joins, lambda span_ids: {})]:
            if isinstance(batch, bytes):
                derive_all(batch)


def otlp_protobuf(data: bytes) -> None:
    import_file(data)
    with suppress(BadInput):
        derive_all(data)


def otlp_json(data: bytes) -> None:
    import_file(data)
    try:
        document = load(data)
    except (ValueError, RecursionError):
        return
    for request in (ExportTraceServiceRequest(), ExportLogsServiceRequest()):
        with suppress(BadInput):
            parse_into(request, document)
        type(request).FromString(request.SerializeToString())


def compressed(data: bytes) -> None:
    """A body never swells past the limit, all of it is charged, and a sound one comes out whole."""
    for encoding in ("gzip", "deflate"):
        charges: list[int] = []
        with suppress(BadInput):
            plain = decompress(data, encoding, 2 * MIB, charges.append)
            assert len(plain) == sum(charges) <= 2 * MIB
    assert decompress(gzip.compress(data, 1) * 2, "gzip", MIB, charges.append) == data * 2


def evaluations(data: bytes) -> None:
    request = ExportLogsServiceRequest()
    with suppress(ValueError, RecursionError):
        document = json.loads(data)
        with suppress(BadInput):
            parse_into(request, document)
    for scope in (scope for resource in request.resource_logs for scope in resource.scope_logs):
        for record in scope.log_records:
            with suppress(BadInput):
                if score := score_of(record, lambda response_id: None):
                    verdict_of(score, {"solved": None})


def agent_events(data: bytes) -> None:
    request = ExportLogsServiceRequest()
    with suppress(ValueError, RecursionError):
        document = json.loads(data)
        with suppress(BadInput):
            parse_into(request, document)
    derive_all(AgentLogs().convert(request)[0].SerializeToString())
    import_file(data)


def parquet_file(data: bytes) -> None:
    """Rows in JSON are written as Parquet first, so that odd values get past its syntax."""
    with suppress(Exception):
        data = as_parquet(json.loads(data))
    import_file(data)


def derive_all(payload: bytes) -> None:
    batch = decode([payload])
    rows = rows_of(batch)
    spans_from(rows.spans, Expander(rows.bodies))
    derive(spans_from(rows.spans, Expander(rows.bodies), lazy=True), batch.verdicts)


class Crash(logging.Handler):
    """The collector logs a run that it cannot read, and carries on. Here that is a find."""

    def emit(self, record: logging.LogRecord) -> None:
        raise AssertionError(record.getMessage())


def as_json(*documents: Any) -> list[bytes]:
    return [json.dumps(document).encode() for document in documents]


def as_parquet(rows: list[Any]) -> bytes:
    parquet.write_table(pa.Table.from_pylist(rows), file := io.BytesIO(), compression="none")
    return file.getvalue()


def span_rows() -> list[dict[str, Any]]:
    spans = decode([samples.protobuf()]).spans
    return [to_row(span, "r1", "support") | {"started_at": None} for span in spans]


def span_table_seeds() -> list[bytes]:
    writer = csv.DictWriter(table := io.StringIO(), COLUMNS)
    writer.writeheader()
    writer.writerows(span_rows())
    return [table.getvalue().encode(), *as_json(span_rows())]


def parquet_seeds() -> list[bytes]:
    tables = span_rows(), samples.step_log()
    return [*map(as_parquet, tables), *as_json(*tables, span_rows()[:1], samples.step_log()[:1])]


def compressed_seeds() -> list[bytes]:
    body, bomb = samples.protobuf(), bytes(3 * MIB)
    packed = gzip.compress(body, mtime=0)
    return [
        packed,
        packed * 2,
        zlib.compress(body),
        zlib.compress(body, wbits=-15),
        zlib.compress(bomb),
    ]


def evaluation_seeds() -> list[bytes]:
    given = {"name": "solved", "score.value": 0.9, "score.label": "pass", "explanation": "Paid."}
    record = {
        "eventName": "gen_ai.evaluation.result",
        "traceId": samples.TRACE,
        "timeUnixNano": "1",
        "attributes": [{"key": f"gen_ai.evaluation.{k}", "value": v} for k, v in given.items()],
    }
    return as_json({"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]})


def protobuf_seeds() -> list[bytes]:
    transcripts = as_json([samples.tau_bench()], samples.tau2_bench(), samples.step_log())
    batches = [
        batch for one in transcripts for batch in read_batches(io.BytesIO(one), ImportOptions())
    ]
    return [samples.protobuf(), *batches]


def step_log_seeds() -> list[bytes]:
    table, steps = samples.STEP_TABLE, samples.step_log()
    european = (
        "Steps\r\n\r\nRun ID;Tool;Latency (ms);Timestamp\r\nr1;a;1.234,5;04/03/25 1:00 PM\r\n"
    )
    return [
        *as_json(steps, {"run_id": "r1", "steps": steps}),
        *(text.encode() for text in (table, european, samples.lines(steps))),
        table.encode("utf-16"),
        gzip.compress(table.encode("cp1252"), mtime=0),
    ]


def export_seeds() -> list[bytes]:
    """JSON lines go in as a list too, so that their values are changed."""
    others = ("console.txt", "*.csv", "mlflow.json")
    files = [path.read_bytes() for pattern in others for path in EXPORTS.glob(pattern)]
    lists = [[*map(json.loads, path.read_text().splitlines())] for path in EXPORTS.glob("*.jsonl")]
    return [*files, *as_json(*lists, samples.langfuse()), samples.langfuse_table().encode()]


def eval_log_seeds() -> list[bytes]:
    log = json.loads((EXPORTS / "inspect.json").read_text())
    log = {"eval": log["eval"], "samples": log["samples"][:1]}
    with zipfile.ZipFile(plain := io.BytesIO(), "w") as archive:
        archive.writestr("header.json", json.dumps({"eval": log["eval"]}))
        archive.writestr("samples/1.json", json.dumps({"id": 1, "messages": samples.openai()}))
    trajectory = json.loads((EXPORTS / "atif.json").read_text())
    trial = {"trial_name": "a", "verifier_result": {"rewards": {"reward": 1}}, "agent_info": {}}
    documents = as_json(log, trajectory | {"subagent_trajectories": [trajectory]}, trial)
    return [*documents, plain.getvalue(), (EXPORTS / "inspect.eval").read_bytes()]


def agent_file_seeds() -> list[bytes]:
    return as_json(
        agent_logs.claude_session() + agent_logs.claude_sub_agent(),
        agent_logs.codex_session(),
        agent_logs.codex_sub_agent(),
        agent_logs.gemini_session(),
    )


def agent_event_seeds() -> list[bytes]:
    events = agent_logs.claude_events(), agent_logs.codex_events(), agent_logs.gemini_events()
    return as_json(*map(agent_logs.logs, events))


LOGS = {"resourceLogs": [{"scopeLogs": [{"logRecords": [{"body": {"intValue": "1"}}]}]}]}
TARGETS: dict[str, tuple[Callable[[bytes], None], Callable[[], list[bytes]]]] = {
    "otlp-protobuf": (otlp_protobuf, protobuf_seeds),
    "otlp-json": (otlp_json, lambda: as_json(samples.otlp(), LOGS)),
    "traces": (import_file, lambda: as_json(samples.jaeger(), samples.zipkin(), samples.tempo())),
    "transcripts": (
        import_file,
        lambda: as_json(
            samples.openai(),
            samples.anthropic(),
            samples.responses(),
            [samples.tau_bench()],
            samples.tau2_bench(),
        ),
    ),
    "step-logs": (import_file, step_log_seeds),
    "span-tables": (import_file, span_table_seeds),
    "exports": (import_file, export_seeds),
    "eval-logs": (import_file, eval_log_seeds),
    "agent-files": (import_file, agent_file_seeds),
    "agent-events": (agent_events, agent_event_seeds),
    "parquet": (parquet_file, parquet_seeds),
    "compression": (compressed, compressed_seeds),
    "evaluations": (evaluations, evaluation_seeds),
}


def mutate(data: bytes, max_size: int, seed: int) -> bytes:
    """Changed bytes seldom get past the syntax, so most turns change a value instead."""
    chance = random.Random(seed)
    if chance.random() < 0.7:
        for change in (_change_json, _change_protobuf):
            with suppress(Exception):  # the input is not of that kind
                return change(data, chance)[:max_size]
    return atheris.Mutate(data, max_size)


def _change_json(data: bytes, chance: random.Random) -> bytes:
    document = json.loads(data)
    slots = list(_slots(document))
    (holder, key), (donor, donor_key) = chance.choice(slots), chance.choice(slots)
    match chance.randrange(5):
        case 0:
            del holder[key]
        case 1:
            holder[donor_key] = json.loads(json.dumps(donor[donor_key]))
        case 2:
            holder[key] = _change_text(str(holder[key]), chance)
        case _:
            holder[key] = chance.choice(ODD_VALUES)
    return json.dumps(document).encode()


def _slots(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _slots(value[key])


def _change_text(text: str, chance: random.Random) -> str:
    with suppress(Exception):  # attributes often hold JSON of their own
        return _change_json(text.encode(), chance).decode()
    return atheris.Mutate(text.encode(errors="replace"), len(text) + 32).decode(errors="replace")


def _change_protobuf(data: bytes, chance: random.Random) -> bytes:
    request = ExportTraceServiceRequest.FromString(data)
    scopes = [scope for resource in request.resource_spans for scope in resource.scope_spans]
    spans = [span for scope in scopes for span in scope.spans]
    span, other = chance.choice(spans), chance.choice(spans)
    pair = chance.choice(span.attributes)
    match chance.randrange(7):
        case 0:
            span.parent_span_id = other.span_id
        case 1:
            time = chance.choice(["start_time_unix_nano", "end_time_unix_nano"])
            setattr(span, time, chance.choice([0, 1, 2**63 - 1, other.start_time_unix_nano]))
        case 2:
            other.attributes.append(pair)
        case 3:
            span.attributes.remove(pair)
        case 4:
            odd = {"key": pair.key, "value": chance.choice(ODD_VALUES)}
            holder = ExportTraceServiceRequest()
            parse_into(holder, {"resourceSpans": [{"resource": {"attributes": [odd]}}]})
            pair.CopyFrom(holder.resource_spans[0].resource.attributes[0])
        case _:
            pair.value.string_value = _change_text(pair.value.string_value, chance)
    return request.SerializeToString()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--folder", type=Path, default=Path("fuzz"), help="for inputs and finds")
    parser.add_argument(
        "--seeds", type=Path, nargs="*", default=[], help="more files to start from"
    )
    parser.add_argument("--replay", type=Path)
    arguments = parser.parse_args()
    os.environ["LUSSER_HOME"] = str(arguments.folder / "home")
    logging.getLogger("lusser.collector").addHandler(Crash())
    target, seeds = TARGETS[arguments.target]
    if arguments.replay:
        target(arguments.replay.read_bytes())
        return
    corpus = arguments.folder / arguments.target
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate([*seeds(), *map(Path.read_bytes, arguments.seeds)]):
        (corpus / f"seed-{number}").write_bytes(seed)
    flags = [
        f"-max_total_time={arguments.seconds}",
        f"-artifact_prefix={corpus}-",
        *("-timeout=20", "-rss_limit_mb=2048", "-max_len=131072", "-print_final_stats=1"),
    ]
    atheris.Setup([sys.argv[0], str(corpus), *flags], target, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
