"""sql, runs, show, report, compare, check, backtest and verdict, as a user types them."""

import csv
import io
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import get_args

import pytest
from rich.cells import cell_len

import lusser as tracer
from lusser_cli.commands.report import Answer
from lusser_cli.main import main
from lusser_collector import History
from tests.collector.analysis.conftest import stays_open  # noqa: F401
from tests.collector.analysis.samples import model, one, rows, run, step, store, trials
from tests.collector.server.harness import in_thread

HOSTILE = "=1+1 [b]x[/b] ![a](http://a.test) <i>|@all\x1b[2J\n長い"


@pytest.fixture
def lusser(capsys):
    def command(*arguments, status=0):
        capsys.readouterr()
        assert main([str(each) for each in arguments]) == status
        printed = capsys.readouterr()
        if status == 2:
            assert printed.err.count("\n") == 1
            return printed.err
        return json.loads(printed.out) if "json" in arguments else printed.out + printed.err

    return command


@pytest.fixture
def history():
    """Enough of everything for each part of each page to appear."""
    bad = step(HOSTILE, "invalid_arguments", error=HOSTILE, invalid=[HOSTILE], confidence=0.2)
    labels = {"task": HOSTILE, "input": HOSTILE, "expected": ["refund"], "agent": HOSTILE}
    good = [model(HOSTILE), step("refund", confidence=0.9)]
    return store(
        [run(True, *good, minute=n, attributes={"region": "eu"}, **labels) for n in range(20)]
        + [
            run(False, *good[:1], *[bad] * n, id=f"bad-{n:02}", version="v2", minute=130, **labels)
            for n in range(1, 16)
        ]
    )


PAGES = [
    ["report"],
    ["report", "--by", "task", "--by", "time"],
    ["show", "bad-03"],
    ["compare", "v1", "v2"],
    ["backtest", "--max-calls", "3", "--max-tokens", "500"],
]


@pytest.mark.slow
def test_pages_fit_eighty_columns_and_text_stays_text(lusser, history, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for arguments in PAGES:
        page = lusser(*arguments)
        assert len(page.splitlines()) > 5, arguments
        assert max(map(cell_len, page.splitlines())) <= 80, arguments
        assert "\x1b" not in page
    assert "[b]x[/b]" in lusser("runs")
    assert "\x1b" not in lusser("runs") + lusser("sql", "from runs")


@pytest.mark.slow
def test_json_and_csv_are_well_formed_and_hold_no_formula(lusser, history):
    for arguments in [*PAGES, ["runs"], ["check"], ["sql", "from steps"]]:
        assert lusser(*arguments, "--format", "json")
        table = list(csv.reader(io.StringIO(lusser(*arguments, "--format", "csv"))))
        assert len(table) > 1
        assert {len(row) for row in table} == {len(table[0])}
        assert not [cell for row in table for cell in row if cell.startswith("=")]


@pytest.mark.slow
def test_the_report_answers_in_words_and_in_json(lusser, history):
    page = " ".join(lusser("report", "--review-load", "0.5").split())
    for words in ("57.1% completed", "must succeed 99.13%", "AUROC 1.00", "flag confidence below"):
        assert words in page

    report = lusser(
        "report", "--where", "region=eu", "--until", "2025-03-01T00:10", "--format", "json"
    )
    assert (report["runs"], report["completion_rate"], report["pass_hat_k"]["4"]) == (10, 1, 1)
    assert report["completion_interval"] == [pytest.approx(0.722, abs=0.001), 1]
    History().score("bad-01", "grounded", 0.2)
    for name in get_args(Answer):
        assert lusser("report", "--only", name, "--format", "json"), name


def test_an_empty_history_is_no_error(lusser):
    for arguments in (["runs"], ["report"], ["backtest", "--max-calls", "1"]):
        assert "No runs are recorded yet" in lusser(*arguments)
    assert lusser("runs", "--format", "json") == []
    assert lusser("report", "--format", "json")["completion_interval"] == [None, None]
    assert "No runs are recorded yet" in lusser("check", status=1)


def test_runs_are_paged_on_a_screen_and_whole_in_json(lusser, history):
    assert "30 of 35 runs" in lusser("runs")
    assert len(lusser("runs", "--format", "json")) == 35
    assert len(lusser("runs", "--flagged", "--offset", "10", "--format", "json")) == 5
    assert "Choose from v1, v2" in lusser("runs", "--version", "v3")


def test_five_recorded_steps(lusser):
    latencies, confidences = [45.2, 38.7, 210.5, 55.1, 30.0], [0.95, 0.91, 0.61, 0.88, 0.52]
    with tracer.run("support", run_id="five", input="Where is it?") as live:
        for n, (ms, confidence) in enumerate(zip(latencies, confidences, strict=True)):
            live.record("find", {"page": n}, "found", latency_ms=ms, confidence=confidence)
        live.finish(output="On its way.")

    page = lusser("show", "fi")
    assert "5 steps, 2 flagged, 379.5 ms" in page
    assert [line.split()[2] for line in page.splitlines() if line.startswith("!")] == ["3", "5"]
    assert page.rindex("Where is it?") < page.index("step 1") < page.rindex("On its way.")
    assert lusser("show", "five", "--format", "json")["steps"][2]["arguments"] == {"page": 2}


def test_sql_keeps_every_column_and_gives_valid_json(lusser, monkeypatch):
    query = "select 1 as a, 'nan'::double as a, interval 90 second as b, sum(2) as c"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(query.encode("utf-16"))))

    assert lusser("sql", "-", "--format", "json") == [{"a": 1, "a_1": None, "b": "PT90S", "c": 2}]


def test_windows_of_time(lusser, history):
    at = lusser("compare", "--at", "2025-03-01T02:10", "--format", "json")
    windows = lusser("compare", "..2025-03-01T02:10", "2025-03-01T02:10..", "--format", "json")

    assert (at["result"], at["tasks_lost"], at["changes"][0]["name"]) == ("worse", 1, HOSTILE)
    assert at | {"base": None, "candidate": None} == windows | {"base": None, "candidate": None}


def test_bad_input_gets_one_line(lusser, history):
    for arguments, words in [
        (["sql", "selec 1"], "Correct the query"),
        (["sql", "delete from runs"], "read-only"),
        (["sql", "from runs", "--max-rows", "2"], "limit of 2 rows"),
        (["show", "nothing"], "lusser runs"),
        (["runs", "--since", "last week"], "is not a time"),
        (["runs", "--where", "region"], "region=eu"),
        (["runs", "--where", "a=1", "--where", "a=2"], "two values"),
        (["runs", "--limit", "9" * 30], "limit"),
        (["report", "--by", "colour"], "region"),
        (["report", "--target", "90"], "such as 0.9"),
        (["report", "--review-load", "nan"], "from 0 to 1"),
        (["report", "--by", "day", "--only", "tools"], "repairs and scores"),
        (["compare", "v1"], "two versions"),
        (["compare", "v1", "v3"], "Choose from v1, v2"),
        (["check", "--min-completion", "80"], "such as 0.8"),
        (["check", "--baseline", "missing.json"], "--save"),
        (["check", "--webhook", "file:///x"], "not a URL"),
        (["backtest"], "--max-calls"),
        (["backtest", "--max-calls", "-1"], "0 or more"),
        (["verdict", "bad-01"], "success or failure"),
        (["verdict", "bad", "success"], "several runs"),
        (["verdict", "--file", "missing.csv"], "missing.csv"),
    ]:
        assert words in lusser(*arguments, status=2), arguments


def test_a_failed_check_exits_1_keeps_the_baseline_and_prints_safe_markdown(lusser, tmp_path):
    store(trials({HOSTILE: "1111", "b": "1111"}) + trials({"b": "0000"}, version="v2"))
    path = tmp_path / "baseline.json"
    assert "### Lusser check: passed" in lusser("check", "--version", "v1", "--save", path)
    saved = path.read_text()

    page = lusser("check", "--version", "v2", "--baseline", path, "--save", path, status=1)

    assert path.read_text() == saved
    [line] = [line for line in page.splitlines() if line.startswith("| tasks")]
    assert "**FAIL**" in line
    assert line.replace("\\|", "").count("|") == 4
    assert not [each for each in ("![", "<i>", "@all", "http://", "\x1b") if each in line]


@pytest.fixture
def webhook():
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(int(self.path[-3:]))
            self.send_header("Location", "/200")
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/secret/", posts
        server.shutdown()


def test_the_webhook(lusser, webhook, monkeypatch):
    url, posts = webhook
    store([run()])
    monkeypatch.setenv("LUSSER_WEBHOOK", url + "200")

    lusser("check", "--post", "failed")
    assert not posts
    page = lusser("check", "--post", "failed", "--min-runs", "2", status=1)
    assert [(post["passed"], post["text"]) for post in posts] == [(False, page.strip())]

    for code in ("302", "500"):
        complaint = lusser("check", "--webhook", url + code, status=2)
        assert code in complaint
        assert "secret" not in complaint
    assert "500" in lusser("check", "--webhook", url + "500", "--min-runs", "2", status=1)


def test_a_verdict_by_prefix(lusser, history):
    assert "completed" in lusser("verdict", "bad-01", "success", "--by", "kim", "--note", "fine")
    assert "a person's verdict stands" in lusser(
        "verdict", "bad-01", "failure", "--source", "program"
    )
    assert "success, by kim: fine" in lusser("show", "bad-01")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_verdicts_from_a_spreadsheet(lusser, tmp_path, encoding):
    history = store([run(None, id=id) for id in "abc"])
    trace, path = one(history.run("b"))["trace_id"], tmp_path / "verdicts.csv"
    text = f"Review\n\nRun ID;Success;Note\na;yes;\na;No;changed my mind\n;;\n{trace};TRUE;\nc;;\n"
    path.write_text(text, encoding, newline="\r\n")

    assert "Stored 3 verdicts" in lusser("verdict", "--file", path)
    assert rows(history.sql("from runs order by run_id"), "outcome", "verdict_source") == [
        ("failed", "person"),
        ("completed", "person"),
        ("completed", None),
    ]


def test_an_ambiguous_date_is_asked_about(lusser, tmp_path):
    history, path = store([run(None, id="a")]), tmp_path / "verdicts.csv"
    path.write_text("run_id,success,judged_at\na,true,01/02/2025\n")

    assert "--day-first" in lusser("verdict", "--file", path, status=2)
    lusser("verdict", "--file", path, "--day-first")
    assert one(history.verdicts("a"))["judged_at"].month == 2


def test_a_pipe_gets_utf_8_in_any_locale(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    program = "from lusser_cli.output import print_json; print_json(chr(233))"
    assert subprocess.check_output([sys.executable, "-c", program]).decode() == '"é"\n'


def test_one_bad_row_stores_no_verdict(lusser, tmp_path):
    history, path = store([run(None, id="a")]), tmp_path / "verdicts.csv"
    for row in ("a,maybe,", "stranger,true,", "a,true,robot"):
        path.write_text(f"run_id,success,source\na,false,\n{row}\n")
        assert "line 3" in lusser("verdict", "--file", path, status=2)
    assert history.verdicts("a").num_rows == 0


@pytest.mark.slow
def test_the_same_answers_come_through_a_running_collector(lusser, tmp_path, monkeypatch):
    home = tmp_path / "served"
    store(trials({"a": "110", "b": "10"}) + trials({"a": "1", "b": "0"}, version="v2"), home)
    monkeypatch.setenv("LUSSER_HOME", str(home))
    asked = [["report", "--since", "2025-01-01"], ["runs"], ["compare", "v1", "v2"]]
    direct = [lusser(*arguments, "--format", "json") for arguments in asked]

    with in_thread(home):
        assert [lusser(*arguments, "--format", "json") for arguments in asked] == direct
        lusser("verdict", direct[1][0]["run_id"], "failure")
        assert History().count() == 7
        assert one(History().run(direct[1][0]["run_id"]))["verdict_source"] == "person"


def test_importing_the_package_loads_no_database():
    program = "import sys, lusser_collector; print({'duckdb', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_the_report_says_when_completion_fell_and_what_changed(lusser):
    failing = [run(False, step("fetch", "timeout"), minute=n) for n in range(60, 90)]
    store([run(True, step("fetch"), minute=n) for n in range(60)] + failing)

    page = lusser("report")
    assert "Completion fell from 100.0% to 0.0%\n  From 2025-03-01 01:00 UTC on: 30 runs" in page
    assert "1. tool fails: fetch" in page


def test_a_listed_run_names_its_first_flagged_step_and_false_successes_are_found(lusser):
    fooled = run(None, step(), step("pay", "timeout"), id="fooled")
    store([fooled, run(False, step(), id="honest")]).judge("fooled", False)

    page = lusser("runs", "--false-success")
    assert "2 pay" in page
    assert "honest" not in page


@pytest.mark.slow
def test_odd_requests_are_explained(lusser, history, tmp_path):
    assert "skips all 35 runs" in lusser("runs", "--offset", 35)
    assert "is a folder" in lusser("check", "--save", tmp_path, status=2)
    assert "1 or more steps" in lusser("report", "--steps", 2**70, status=2)
    assert lusser("sql", "select 'a'::blob as b", "--format", "csv").split() == ["b", "61"]
