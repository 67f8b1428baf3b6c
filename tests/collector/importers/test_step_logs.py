import bz2
import csv
import gzip
import io
from datetime import UTC, datetime

import pytest

from lusser.rules import conventions as names
from lusser_collector.errors import BadInput
from lusser_collector.importers import reading
from lusser_collector.importers.verdicts import read_verdicts
from tests.collector.importers import samples
from tests.collector.importers.reading import read
from tests.collector.importers.samples import STEP_TABLE


def with_delimiter(delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(csv.reader(io.StringIO(STEP_TABLE)))
    return text.getvalue()


def column(name, *cells, **options):
    rows = (f"r1;{number};t;{cell}" for number, cell in enumerate(cells, 1))
    return read("\n".join([f"run_id;step;tool;{name}", *rows]), **options)


def test_steps():
    imported = read(STEP_TABLE)
    fields = names.RUN_ID, names.STEP, names.ARGUMENTS, "ms", names.CONFIDENCE, "status"
    assert imported.values("execute_tool", *fields) == [
        ("r1", 1, '{"q": "café"}', 45.2, 0.95, (0, "")),
        ("r1", 2, '{"id": 7, "sum": 12.5}', 210.5, 0.61, (2, "declined")),
        ("r2", 1, "{}", 1038.7, None, (0, "")),
    ]
    assert not any(names.SUCCESS in span for span in imported.spans)


HEADER, _, ROWS = STEP_TABLE.partition("\n")
SAVED = {
    "json": samples.step_log(),
    "json lines": samples.lines(samples.step_log()),
    "json lines, backwards": samples.lines(reversed(samples.step_log())),
    "json lines, twice": samples.lines(samples.step_log() * 2),
    "json in a fence": "```json\n" + samples.lines(samples.step_log()) + "```",
    "json under a title": 'Steps of "March"\n\n' + samples.lines(samples.step_log()),
    "json by column": {
        name: {row: step.get(name) for row, step in enumerate(samples.step_log())}
        for name in HEADER.split(",")
    },
    "json with capitals": [{"RunId": s.pop("run_id"), "Steps": [s]} for s in samples.step_log()],
    "arguments as Python spells them": STEP_TABLE.replace('""', "'"),
    "drawn by a shell": f"{HEADER}\n-----+-----\n{ROWS}(3 rows)\n",
    "json under steps": {"steps": samples.step_log()},
    "json by run": [{"run_id": step.pop("run_id"), "steps": [step]} for step in samples.step_log()],
    **{name: STEP_TABLE.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")},
    "json in utf-16": samples.lines(samples.step_log()).encode("utf-16"),
    "gzip": gzip.compress(STEP_TABLE.encode(), mtime=0),
    "gzip twice": gzip.compress(gzip.compress(STEP_TABLE.encode("utf-16"))),
    "bzip2": bz2.compress(STEP_TABLE.encode()),
    "carriage returns": STEP_TABLE.replace("\n", "\r"),
    "tabs": with_delimiter("\t"),
    "decimal commas": with_delimiter(";").replace("45.2", "45,2").replace("1038.7", "1.038,7"),
    "title and blank rows": f"Steps, March\n\n{HEADER}\n,,,\n\n{ROWS}# the end\n",
    "header for people": HEADER.upper().replace("_MS", " (ms)").replace("_", " ") + "\n" + ROWS,
    "other names": STEP_TABLE.replace("result", "result_preview").replace("latency", "duration"),
    "header repeated": f"{HEADER}\n{ROWS}{HEADER}\n",
    "percentages": STEP_TABLE.replace("0.95", "95%").replace("true", "Yes"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(name):
    assert read(SAVED[name]) == read(STEP_TABLE)


@pytest.mark.parametrize(
    "spelling",
    [
        "2025-03-04 14:30",
        "2025-03-04T16:30:00+02:00",
        "2025/03/04 14:30:00",
        "04.03.2025 14:30",
        "4 March 2025, 2:30 PM",
        "Tue, 04 Mar 2025 14:30:00 GMT",
        "2025-03-04 16:30 GMT+2",
        "Tue Mar 04 2025 15:30:00 GMT+0100 (Central European Standard Time)",
        "2025-03-04T15:30:00+01:00[Europe/Paris]",
        "2025-03-04 15:30:00.000 +0100 CET",
        "Mar 4, 2025 @ 14:30:00.000",
        "04/Mar/2025:14:30:00 +0000",
        "1741098600",
        "1741098600000",
        "1741098600000000000",
        "45720.6041666667",
    ],
)
def test_dates(spelling):
    moment = datetime(2025, 3, 4, 14, 30, tzinfo=UTC)
    assert column("timestamp", spelling).values("exec", "start") == [(moment.timestamp() * 1e9,)]


def test_a_last_row_that_was_cut_short_is_not_taken_for_a_good_step():
    assert read("run_id,tool,latency_ms,success\nr,a,100,true\nr,b,1").places == ["line 3"]
    assert read("run_id,tool,latency_ms,success\nr,a,100\nr,b,1").places == []


def test_a_status_can_say_that_a_step_failed():
    failures = column("status", "Error", "ok", "200").values("exec", names.ERROR_TYPE)
    assert failures == [("tool_error",), (None,), (None,)]


def test_success_beside_the_steps_is_the_runs():
    imported = read({"run_id": "r", "success": False, "steps": [{"tool": "a"}]})
    assert imported.values(names.VERDICT, names.SUCCESS) == [(False,)]
    assert imported.values("exec", names.ERROR_TYPE) == [(None,)]


def test_an_ambiguous_date_is_settled_by_the_file_or_the_user_and_never_guessed():
    def month(*cells, **options):
        start = column("timestamp", *cells, **options).spans[0]["start"]
        return datetime.fromtimestamp(start / 1e9, UTC).month

    assert month("04/03/2025", "25/03/2025") == month("04/03/2025", day_first=True) == 3
    assert month("04/03/2025", "03/25/2025") == month("04/03/2025", day_first=False) == 4
    [problem] = column("timestamp", "04/03/2025").problems
    assert "--day-first" in problem.reason


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["1,234", "2,5"], 1.234),
        (["1,234", "2.5"], 1234),
        (["1.234", "2,5"], 1234),
        (["1.234"], 1.234),
    ],
)
def test_an_ambiguous_number_is_settled_by_the_file(cells, first):
    assert column("latency_ms", *cells).spans[0]["ms"] == first


@pytest.mark.parametrize(
    ("name", "bad"),
    [
        ("latency_ms", "1,234"),
        ("latency_ms", "quick"),
        ("latency_ms", "-1"),
        ("confidence", "95"),
        ("success", "maybe"),
        ("timestamp", "14:30"),
        ("timestamp", "4 March 2025 14:30 IST"),
        ("timestamp", "9999-01-01"),
    ],
)
def test_a_bad_value_is_named_and_the_other_rows_are_kept(name, bad):
    imported = column(name, "", bad, "n/a")
    assert imported.values("execute_tool", names.STEP) == [(1,), (3,)]
    assert imported.places == ["line 3"]
    assert f"{name} {bad!r}" in imported.problems[0].reason


def test_an_open_quote_costs_only_its_row():
    imported = column("result", '"two\nlines"', '"open', "third", "a;b", '"fifth" ')
    assert imported.places == ["line 4", "line 6"]
    assert imported.values("exec", names.RESULT) == [("two\nlines",), ("third",), ("fifth",)]


def test_steps_from_zero_or_with_one_number_all_stay():
    imported = read("run_id,step,tool,args\nr,1,b,1\nr,0,a,\nr,1,b,2\n")
    assert imported.values("exec", names.STEP, names.TOOL) == [(1, "a"), (2, "b"), (3, "b")]


def test_a_run_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(reading, "MAX_PARTS", 1)
    imported = read(STEP_TABLE)
    assert (imported.places, imported.values("exec", names.RUN_ID)) == (["line 2"], [("r2",)])


def test_a_file_of_verdicts(tmp_path):
    path = tmp_path / "verdicts.csv"
    path.write_text("Verdicts\nRun ID;Success;Note\n\nr1; yes \n", "utf-16")
    [(line, verdict)] = read_verdicts(path, "person", None, None).items()
    assert (line, verdict.run_id, verdict.success, verdict.note) == (4, "r1", True, None)
    path.write_text("run_id,score\n")
    with pytest.raises(BadInput, match="columns run_id, success"):
        read_verdicts(path, "person", None, None)


@pytest.mark.parametrize(
    ("encoding", "before"), [("utf-8", 1_200_000), ("utf-16-le", 1_200_000), ("cp1252", 900_000)]
)
def test_the_first_accent_may_come_late(encoding, before):
    table = f"run_id,tool,result\nr,a,{'x' * before}\nr,b,café – 5 €\n"
    assert read(table.encode(encoding)).values("exec", names.RESULT)[1] == ("café – 5 €",)
