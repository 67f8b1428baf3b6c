"""Each page on a real history, without a browser."""

import csv
import io
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

import lusser
from lusser.testing import fake_clock
from lusser_collector import Filter, History
from lusser_dashboard import charts, context
from lusser_dashboard.prefetch import prefetch
from lusser_dashboard.settings import read_settings
from lusser_dashboard.users import User
from lusser_dashboard.views import runs, welcome, windows
from tests.collector.server.harness import LUSSER, in_thread
from tests.collector.store.traces import agent, message, tool
from tests.dashboard.histories import HOSTILE, PAGES, five_steps, hostile, lookup, two_versions
from tests.dashboard.pages import Page

pytestmark = pytest.mark.usefixtures("collector")


def test_five_recorded_steps():
    five_steps()
    page = Page("run", run="five")

    assert "Steps 5 Flagged steps 2 Time in tools 379.5 ms" in page.text
    assert re.findall(r'flagged" [^>]*data-step="(\d)"', page.html) == ["3", "5"]
    assert "First thing that went wrong Step 3 tool_3" in page.text
    assert "Confidence 0.61 threshold 0.70" in page.text


@pytest.mark.slow
def test_an_empty_history_shows_a_first_run_that_works(collector):
    for path in PAGES:
        expected = {"approvals": "Nothing is waiting", "sql": "Tables"}.get(path, "No runs yet")
        assert expected in Page(path).text
    page = Page()
    assert f"OTEL_EXPORTER_OTLP_ENDPOINT={collector.http_url}" in page.text

    exec(welcome.FIRST_RUN, {})

    assert "Completion rate 100.0%" in page.refresh().text


@pytest.mark.slow
def test_a_step_shows_its_guards_attempts_and_stack():
    @lusser.tool(safe_to_retry=True)
    def check_stock(sku: str) -> int:
        """How many of an item are in stock."""
        raise TimeoutError("the warehouse is slow")

    with fake_clock(), lusser.Executor([check_stock]).run("support", run_id="slow") as run:
        step = run.call("check_stock", {"sku": "LAMP"})
        run.call("check_stock", {"sku": 7})
    text = Page("run", run="slow").text

    assert f"Attempts {step.attempts}" in text
    assert "Arguments sku LAMP" in text
    assert "validation passed" in text
    assert re.search(r"Failed attempts .*the warehouse is slow.* Stack .*in check_stock", text)
    assert '<div class="wrong"><dt>sku' in Page("run", run="slow", step="2").html


def test_a_run_beside_a_good_one():
    lookup("support", "good", task="case", success=True)
    lookup("support", "bad", task="case", order="A-2", fails=True, success=False)
    page = Page("run", run="bad", tab="good")

    assert "They part at step 2" in page.text
    assert re.findall(r'class="wrong"><dt>order</dt><dd>(.*?)<', page.html) == ["A-2", "A-1"]


@pytest.mark.slow
def test_the_trace_link_follows_its_template(monkeypatch):
    five_steps()
    assert "Open trace" not in Page("run", run="five").text

    monkeypatch.setenv("LUSSER_TRACE_URL", "http://localhost:16686/trace/{trace_id}?a={b}")
    trace = History().run("five")["trace_id"][0]
    assert f'href="http://localhost:16686/trace/{trace}?a={{b}}"' in Page("run", run="five").html


@pytest.mark.slow
def test_runs_are_filtered_and_paged(monkeypatch):
    monkeypatch.setattr(runs, "PAGE", 2)
    five_steps()
    lookup("support", "broken", order="Z-9", fails=True, success=False, conversation="chat")
    lookup("support", "fine")

    assert Page("runs").listed == ["broken", "five"]
    assert "Step 2, get_order : LookupError: no order Z-9" in Page("runs").text
    assert "Step 3, tool_3 : low confidence (0.61)" in Page("runs").text
    assert Page("runs", page="2").listed == Page("runs", page="99").listed == ["fine"]
    assert Page("runs", flag="low_confidence").listed == ["five"]
    assert Page("runs", tool="tool_2").listed == ["five"]
    for only in ({"failure": "tool_error"}, {"outcome": "failed"}, {"conversation": "chat"}):
        assert Page("runs", **only).listed == ["broken"]
    page = Page("runs", page="2").write("Search", "z-9").refresh()
    assert (page.listed, page.app.query_params) == (["broken"], {"search": "z-9"})


@pytest.mark.slow
def test_the_false_successes_lead_to_their_runs():
    lookup("support", "honest", success=False)
    lookup("support", "misled")
    assert "No run is a false success" in Page("runs", false_success="1").text

    History().judge("misled", False)

    assert 'href="/runs?false_success=1"' in Page().html
    assert Page("runs", false_success="1").listed == ["misled"]


@pytest.mark.slow
def test_a_bad_link_says_what_is_wrong():
    five_steps()
    for path, params, told in (
        ("", {"agent": "suport"}, "Choose from support"),
        ("runs", {"tool": "nope"}, "No run has the tool 'nope'"),
        ("tools", {"since": "soon"}, "'soon' is not a time"),
        ("runs", {"where": "region"}, "where=region=eu"),
        ("run", {}, "names no run"),
        ("run", {"run": "gone"}, "'gone'"),
        ("approvals", {"id": "gone"}, "'gone'"),
        ("compare", {"base": "a", "candidate": "b"}, "No run has the version"),
        ("run", {"run": "five", "step": "²", "entry": "9" * 99, "tab": "x"}, "Step 3"),
        ("confidence", {"threshold": "nan"}, "Calibration"),
    ):
        assert told in Page(path, **params).text


@pytest.mark.slow
def test_the_threshold_slider_shows_what_it_would_flag():
    two_versions("support", tasks=2)
    page = Page("confidence")
    assert "To review 0 runs" in page.text

    page.app.select_slider[0].set_value(0.85)

    assert (
        "To review 4 runs (100.0% of all) Known failures caught 2 (100.0%)" in page.refresh().text
    )
    assert page.app.query_params["threshold"] == "0.85"


@pytest.mark.slow
def test_a_drop_names_what_changed_and_the_slider_applies_the_law():
    with fake_clock() as clock:
        for number in range(60):
            good = number < 40
            lookup("support", f"run-{number}", fails=not good, success=good)
            clock.advance(600)
    page = Page()
    assert re.search(r"Completion fell from 100.0% to .* get_order fails 0.0%", page.text)

    page.app.slider[0].set_value(90.0)

    assert "run of 2 steps would have no failed step 81.0%" in page.refresh().text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("query", "told"),
    [
        ("select 1 as a, 2 as a", "1 row a a_1 1 2"),
        ("select interval 1 day as i, [1] as l, null as n, 'nan'::double as f", "[1] null nan"),
        ("select 'infinity'::timestamp", "infinity"),
        ("select date '2026-01-01' + range::int as day, 1.5 as n from range(3)", "Chart"),
        ("from range(300)", "300 rows The first 200 are shown"),
        ("from range(100001)", "over the limit of 100,000 rows"),
        ("drop view runs", "read-only"),
        ("select 'n' || range, range from range(41)", "Only the first 40 are drawn"),
        ("selec 1", "syntax error"),
    ],
)
def test_sql(query, told):
    assert told in Page("sql").write("Query", query).press("Run").text


@pytest.mark.slow
def test_no_hostile_text_reaches_markup_a_label_or_a_formula():
    hostile()
    lookup(HOSTILE, "unjudged", task=HOSTILE)  # for the review queue
    visits = [(path, {}) for path in PAGES if path != "confidence"]
    visits += [("run", {"run": HOSTILE, "tab": tab}) for tab in ("timeline", "good", "spans")]
    visits += [("runs", {"task": HOSTILE, "tool": f"{HOSTILE}?"}), ("run", {"run": f"?{HOSTILE}"})]
    for path, params in visits:
        page = Page(path, **params, q="select input, 1 as n from runs")

        assert "**bold**" in page.text, path
        assert not re.search(r"<(img|em)\b", page.html), path
        assert not page.app.markdown, path
        assert not [node for node in page.app.main if "bold" in getattr(node, "label", "")], path
    rows = list(csv.reader(io.StringIO(runs.as_csv(History(), Filter()))))
    assert f"'{HOSTILE}" in rows[1]
    assert not [cell for row in rows for cell in row if cell.startswith("=")]


@pytest.mark.slow
def test_spans_of_several_megabytes_keep_the_pages_small(collector):
    huge = "many words " * 300_000
    content = {"gen_ai.tool.call.arguments": huge, "gen_ai.tool.call.result": huge}
    labels = {"lusser.run.id": "big", "lusser.input": huge}
    spans = agent(1, None, 0, more=labels), tool(2, 1, 1, more=content), tool(3, 1, 2, more=content)
    assert collector.send("protobuf", message(*spans)).status == 200

    assert len(Page("runs").html) < 5_000
    for tab in ("timeline", "spans"):
        page = Page("run", run="big", tab=tab)
        assert "many words" in page.text
        assert len(page.html) < 100_000


def test_a_long_run_is_drawn_a_stretch_at_a_time(monkeypatch):
    monkeypatch.setattr(windows, "MOST_ENTRIES", 10)
    with lusser.run("support", run_id="long") as run:
        for number in range(1, 40):
            run.record("read", {"line": number}, number, confidence=0.1 if number == 25 else 0.9)
    page = Page("run", run="long")

    assert re.findall(r'data-step="(\d+)"', page.html) == [str(step) for step in range(20, 30)]
    assert "↑ 20 earlier" in page.text
    assert "↓ 10 later" in page.text


@pytest.mark.slow
def test_four_visitors_at_once_get_their_own_answers_while_spans_arrive():
    for number in range(4):
        for copy in range(number + 1):
            lookup(f"agent-{number}", f"run-{number}-{copy}")

    def counts(number):
        asked, visitor = Filter(agent=f"agent-{number}"), User("ada", may_review=False)
        return {
            context.PageContext(visitor, read_settings()).ask(History.count, asked)
            for _ in range(8)
        }

    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(counts, range(4))
        two_versions("writer", tasks=4)
        assert list(answers) == [{1}, {2}, {3}, {4}]


def test_an_answer_is_reused_until_something_changes(monkeypatch):
    asked = []

    def count(history):
        asked.append(history.count())
        return asked[-1]

    def look():
        visiting = context.PageContext(User("ada", may_review=False), read_settings())
        return visiting.ask(count), visiting.is_behind

    assert look() == look() == (0, False)
    five_steps()
    assert look() == (1, False)

    monkeypatch.setattr(context, "reuse_seconds", lambda *_: 10**9)
    five_steps(run_id="more")
    assert look() == (1, True)
    assert asked == [0, 1]


def test_a_question_that_several_ask_at_once_is_answered_once():
    asked, together = [], threading.Barrier(3)

    def slow(history):
        asked.append(history.count())
        time.sleep(0.1)
        return len(asked)

    def look(_):
        visiting = context.PageContext(User("ada", may_review=False), read_settings())
        together.wait(30)
        return visiting.ask(slow)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(look, range(3))) == [1, 1, 1]


@pytest.mark.slow
def test_the_overview_uses_a_prefetched_answer_until_something_changes(monkeypatch):
    asked, begun = [], threading.Event()

    def drop(history, scope, real=History.drop):
        asked.append(history.count())
        begun.set()
        return real(history, scope)

    monkeypatch.setattr(History, "drop", drop)
    five_steps()
    prefetch(User("ada", may_review=False), read_settings())
    assert begun.wait(30)
    Page("")
    assert asked == [1]

    five_steps(run_id="more")
    Page("")
    assert asked == [1, 2]


def trend_of(minutes):
    with fake_clock() as clock:
        for before, now in zip([0, *minutes], minutes, strict=False):
            clock.advance((now - before) * 60)
            lookup("support", f"at-{now}")
    return History().completion(by=("time", "version")).to_pylist()


def test_the_time_axis_fits_fifty_minutes():
    spec = charts.trend(trend_of(list(range(0, 51, 5))), None, str).to_dict()

    start, end = map(datetime.fromisoformat, spec["layer"][0]["encoding"]["x"]["scale"]["domain"])
    assert timedelta(minutes=50) <= end - start <= timedelta(minutes=70)
    assert start.tzinfo == UTC


def test_days_without_runs_are_a_gap_and_not_a_zero():
    points = charts.trend_points(trend_of([day * 1440 for day in (0, 1, 2, 5, 6)]), str)

    assert [point["rate"] for point in points] == [1] * 5
    assert [point["line"] for point in points] == [1, 1, 1, 2, 2]


class TestWithoutACollector:
    @pytest.fixture
    def collector(self):
        return None

    def test_the_stored_history_is_read_and_judged(self):
        five_steps()
        page = Page("run", run="five").press("Failure")

        assert "No collector is running" in page.text
        assert History().run("five")["outcome"].to_pylist() == ["failed"]

    def test_the_page_says_that_its_collector_is_down_and_recovers(self, home, monkeypatch):
        with in_thread(home) as running:
            monkeypatch.setenv("LUSSER_URL", running.http_url)
            five_steps()
            page = Page("runs")
        assert f"The collector at {running.http_url} does not answer" in page.refresh().text
        assert page.listed == []

        with in_thread(home) as running:
            monkeypatch.setenv("LUSSER_URL", running.http_url)
            assert page.refresh().listed == ["five"]

    def test_another_program_holds_the_file(self, home, monkeypatch):
        monkeypatch.setenv("LUSSER_LOCK_TIMEOUT", "0")
        History().count()
        five_steps()
        hold = "import duckdb, sys; c = duckdb.connect(sys.argv[1]); print(flush=True); input()"
        command = [sys.executable, "-c", hold, home / "history.duckdb"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            holder.stdout.readline()
            page = Page("runs")
            holder.communicate(b"\n")

        assert re.search(r"cannot be read .*[Aa]nother program", page.text)
        assert page.refresh().listed == ["five"]

    @pytest.mark.slow
    def test_the_tau_bench_import_can_be_browsed(self, shared_data):
        file = shared_data / "runs" / "tau-bench" / "gpt-4o-airline.json.gz"
        subprocess.run([*LUSSER, "import", file], check=True)
        texts = {path: Page(path).text for path in PAGES}

        assert "Completion rate 42.0%" in texts[""]
        assert "there is no trend" in texts[""]
        assert "200 runs page 1 of 4" in texts["runs"]
        assert "No step in these runs has a confidence" in texts["confidence"]
        run_id = History().runs()["run_id"][0].as_py()
        assert "First thing that went wrong" in Page("run", run=run_id).text


@pytest.mark.slow
def test_consistency_paths_and_waste_are_shown():
    for task, marks in {"easy": "11", "mixed": "10", "hard": "00"}.items():
        for trial, mark in enumerate(marks):
            lookup("a", f"{task}-{trial}", task=task, success=mark == "1", expected_tools=["pay"])

    overview, tools = Page().text, Page("tools").text
    assert "1 50.0% 3 2 33.3% 3" in overview
    assert overview.endswith("hard 0 of 2 mixed 1 of 2")
    assert "pay never called 6 3" in tools
    assert "Failed 3 6" in tools
