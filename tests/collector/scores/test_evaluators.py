"""`lusser evaluate`. Each test has an agent of its own, in one running collector."""

import asyncio
import json
import sys
import threading

import pytest

import lusser as tracer
from lusser.agent import Judge, Model, Reply
from lusser_collector import Filter, History
from lusser_collector.client.remote import Client
from lusser_collector.errors import BadInput, Unavailable
from lusser_collector.evaluators import evaluation, results
from lusser_collector.evaluators.evaluation import Evaluation, Options
from tests.collector.analysis import samples
from tests.collector.analysis.samples import one, rows
from tests.collector.scores.commands import lusser

WAIT = 60


class Agent:
    def __init__(self, name):
        self.name, self.filter, self.count = name, Filter(agent=name), 0

    def works(self, runs, **how):
        numbers = range(self.count, self.count + runs)
        self.count += runs
        labels = {"agent": self.name} | how
        samples.store(
            [
                samples.run(None, id=f"{self.name}-{n}", input=str(n), minute=n, **labels)
                for n in numbers
            ]
        )

    def evaluate(self, function, **options):
        return one(History().evaluate(function, self.filter, **{"name": "x"} | options))

    def scores(self, *columns):
        sql = """select input, scores.* from scores join runs using (run_id)
            where agent = ? and latest order by input, name"""
        return rows(History().sql(sql, [self.name]), *columns)


@pytest.fixture
def agent(collector, trace, monkeypatch):
    monkeypatch.setenv("LUSSER_HOME", str(collector.home))
    return Agent(f"agent-{trace % 10**9}")


def test_errors_are_no_scores_and_only_they_are_tried_again(agent):
    agent.works(4)
    agent.works(1, ending="waiting")
    calls, answers = [], {"0": 0.0, "1": None, "2": float("nan")}

    def grade(run):
        calls.append(run.input)
        return answers[run.input]

    first = agent.evaluate(grade)
    summary = one(History().score_summary(agent.filter))
    answers |= {"2": 0.5, "3": True}
    calls.clear()
    second = agent.evaluate(grade)

    assert [first[count] for count in ("scored", "skipped", "errors", "left")] == [1, 1, 2, 0]
    assert {it["error"][:8] for it in first["first_errors"]} == {"KeyError", "BadInput"}
    assert (summary["runs"], summary["mean"], summary["errors"]) == (1, 0, 2)
    assert (sorted(calls), second["earlier"], second["scored"]) == (["2", "3"], 2, 2)
    assert agent.scores("input", "value") == [("0", 0), ("2", 0.5), ("3", 1)]
    assert one(History().score_summary(agent.filter))["errors"] == 0


def test_an_error_counts_for_each_of_its_scores_until_the_run_is_scored_or_skipped(agent):
    agent.works(4)
    both = {"clear": 1, "kind": 1}
    answers = {"0": both, "1": both}

    def errors_after_a_pass():
        agent.evaluate(lambda run: answers[run.input], name=agent.name)
        return rows(History().score_summary(agent.filter), "name", "errors")

    assert errors_after_a_pass() == [("clear", 2), ("kind", 2)]
    gate = lusser("check", "--agent", agent.name, "--min-score", "kind=0", "--strict")
    assert gate[0] == 1 and "Left out: 2 runs" in gate[1]
    answers |= {"2": both, "3": None}
    assert errors_after_a_pass() == [("clear", 0), ("kind", 0)]


def test_the_calls_under_way_at_an_interruption_are_kept(agent, monkeypatch):
    monkeypatch.setattr(evaluation, "_GRACE_SECONDS", WAIT)
    agent.works(3)
    released = threading.Event()

    def interrupt(progress):
        threading.Timer(0.05, released.set).start()
        raise KeyboardInterrupt

    def slow(run):
        return released.wait(WAIT)

    stopped = Evaluation(History(), slow, None, agent.filter, Options(concurrency=2))
    with pytest.raises(KeyboardInterrupt):
        stopped.run(interrupt)

    assert (agent.scores("input"), stopped.progress.left) == ([("1",), ("2",)], 1)


def test_it_is_given_the_whole_run_and_may_return_several_scores(agent):
    with tracer.run(agent.name, input="Where?", attributes={"region": "eu"}) as run:
        run.record("find", {"order": 17}, "shipped " * 500)
        run.score("thumbs", False)
        run.finish(output="It has shipped.")

    async def inspect(run):
        await asyncio.sleep(0)
        [step], [thumbs] = run.steps, run.scores
        return [
            {"region": run.attributes["region"], "agrees": (not thumbs.value, run["output"])},
            {"value": len(step.result), "name": "size", "step": step.step},
            {"score": step.arguments["order"], "comment": run.messages[0].role},
        ]

    assert agent.evaluate(inspect)["first_errors"] == []
    assert agent.scores("name", "step", "value", "label", "comment", "scored_by") == [
        ("agrees", None, 1, None, "It has shipped.", "x"),
        ("region", None, None, "eu", None, "x"),
        ("size", 1, 4000, None, None, "x"),
        ("thumbs", None, 0, None, None, "application"),
        ("x", None, 17, None, "user", "x"),
    ]
    agent.evaluate(lambda run: {"region": "us"}, again=True)
    assert agent.scores("name", "label") == [("region", "us"), ("thumbs", None)]


def test_a_sample_is_always_the_same_runs_and_a_limit_takes_the_newest(agent):
    agent.works(60)
    for name, share in (("small", 0.2), ("large", 0.6)):
        agent.evaluate(lambda run: 1, name=name, sample=share)
    limited = agent.evaluate(lambda run: 1, name="few", limit=2)

    found = agent.scores("name", "input")
    small, large, few = ({n for name, n in found if name == it} for it in ("small", "large", "few"))
    assert set() < small < large and 20 < len(large) < 52
    assert (few, limited["left"]) == ({"58", "59"}, 58)


def test_it_makes_as_many_calls_at_once_as_it_may_and_no_more(agent):
    agent.works(9)
    together, room = threading.Barrier(3), threading.Semaphore(3)

    def slow(run):
        assert room.acquire(blocking=False)
        together.wait(WAIT)
        room.release()
        return 1

    assert agent.evaluate(slow, concurrency=3)["scored"] == 9


def test_a_call_that_hangs_is_an_error_and_keeps_its_place(agent):
    agent.works(5)
    ended = threading.Event()

    found = agent.evaluate(lambda run: ended.wait(WAIT), concurrency=2, timeout=0.01)
    ended.set()

    assert (found["errors"], found["left"], agent.scores("value")) == (2, 3, [])
    assert "hangs" in found["stopped"]


def test_it_gives_up_after_many_errors_and_then_tries_other_runs_first(agent, monkeypatch):
    monkeypatch.setattr(evaluation, "ERRORS_IN_A_ROW", 2)
    agent.works(4)

    def only_old(run):
        return {"0": 1, "1": 1}[run.input]

    passes = [agent.evaluate(only_old, concurrency=1) for _ in range(2)]

    assert [(it["scored"], it["errors"]) for it in passes] == [(0, 2), (2, 2)]


def test_it_stays_within_its_cost_and_counts_what_a_failing_judge_spent(agent):
    agent.works(10)

    def mumbles(messages, tools):
        return Reply("Hmm.", input_tokens=1_000_000, output_tokens=0)

    paid = agent.evaluate(lambda run: {"value": 1, "cost_usd": 0.1}, max_cost_usd=0.3)
    judge = Judge(Model(mumbles, "gpt-4o-mini"), "Is it right?")
    wasted = agent.evaluate(judge, name="judge", max_cost_usd=0.7)
    unknown = agent.evaluate(lambda run: 1, name="unpriced", max_cost_usd=5)

    assert (paid["scored"], paid["left"], paid["cost_usd"]) == (3, 7, pytest.approx(0.3))
    assert (wasted["errors"], wasted["cost_usd"]) == (2, pytest.approx(0.6))
    assert (unknown["scored"], unknown["cost_usd"]) == (1, None)
    assert "not known" in unknown["stopped"]


def test_it_follows_new_runs_through_an_outage_and_saves_when_interrupted(agent, monkeypatch):
    monkeypatch.setattr(evaluation, "POLL_SECONDS", 0)
    monkeypatch.setattr(evaluation, "_REST", 0)
    agent.works(1)
    calls, score, outages = [], Client.score, [Unavailable("The collector is down.")]

    def flaky(client, scores):
        if scores and outages:
            raise outages.pop()
        score(client, scores)

    def report(progress):
        if progress.done == 2:
            raise KeyboardInterrupt
        if progress.done == agent.count:
            agent.works(1)

    def note(run):
        return calls.append(run.input) or 1

    monkeypatch.setattr(Client, "score", flaky)
    with pytest.raises(KeyboardInterrupt):
        Evaluation(History(), note, None, agent.filter, Options(follow=True)).run(report)

    assert (calls, outages) == (["0", "1"], [])
    assert agent.scores("input", "name") == [("0", "note"), ("1", "note")]


@pytest.mark.parametrize(
    "options", [{"sample": 10}, {"concurrency": 0}, {"max_cost_usd": float("nan")}, {"name": None}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(BadInput, match="Give "):
        History().evaluate(lambda run: 1, **{"name": "x"} | options)


def test_the_command_loads_a_function_and_reports(agent, tmp_path, monkeypatch):
    agent.works(3)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "my_evals.py").write_text("def even(run):\n    return int(run.input) % 2 == 0\n")
    (tmp_path / "bad_evals.py").write_text("def broken(run):\n    return run.answer\n")
    mine = ("--agent", agent.name)

    status, printed = lusser("evaluate", "my_evals:even", *mine)
    assert status == 0 and "Evaluated 3 runs with even: 3 scored, 0 errors." in printed
    assert "even 3 66.7%" in printed and "Not yet checked against people's verdicts" in printed
    again = json.loads(lusser("evaluate", "my_evals.py:even", *mine, "--format", "json")[1])
    assert (again["scored"], again["earlier"], again["scores"][0]["runs"]) == (0, 3, 3)
    status, printed = lusser("evaluate", "bad_evals:broken", *mine)
    assert status == 1 and "There is no 'answer'. Choose from run_id" in printed
    for target, told in (("my_evals", "like"), ("my_evals:odd", "no 'odd'"), ("nope:f", "import")):
        status, printed = lusser("evaluate", target)
        assert status == 2 and told in printed


def test_scores_come_from_a_file_whole_or_not_at_all(agent, tmp_path):
    agent.works(2)
    first, second = (f"{agent.name}-{n}" for n in range(2))
    sheet, lines, wrong = (tmp_path / name for name in ("a.csv", "b.jsonl", "c.csv"))
    sheet.write_text(
        f"Run ID;Name;Value;Comment\r\n{first};grounded;0,83;é\r\n{first};thumbs;FALSE;\r\n"
        f"{first};empty;n/a;\r\n{first};harm;none;\r\n",
        "utf-16",
    )
    lines.write_text(json.dumps({"run_id": second, "name": "code", "value": "5", "step": 1}))
    wrong.write_text(f"run_id,name,value\n{second},lost,1\nnobody,lost,1\n")

    assert lusser("score", "--file", sheet) == (0, "Stored 3 scores.")
    assert lusser("score", "--file", lines, "--source", "user")[0] == 0
    assert lusser("score", second, "stars", "4", "--by", "ana")[0] == 0
    assert "line 3: no run has the id 'nobody'" in lusser("score", "--file", wrong)[1]
    assert "'nan' stands for no value" in lusser("score", second, "stars", "nan")[1]
    assert "has 0 steps" in lusser("score", second, "stars", "4", "--step", "3")[1]
    assert agent.scores("name", "value", "label", "kind", "source") == [
        ("grounded", 0.83, None, "number", "program"),
        ("harm", None, "none", "label", "program"),
        ("thumbs", 0, None, "boolean", "program"),
        ("code", None, "5", "label", "user"),
        ("stars", 4, None, "number", "person"),
    ]


def test_a_score_on_a_step_that_the_run_lacks_is_an_error(agent):
    agent.works(1)
    [failed] = agent.evaluate(lambda run: {"value": 1, "step": 2})["first_errors"]
    assert "step 2, but the run has 0 steps" in failed["error"]
    assert agent.scores("name") == []


def test_an_async_evaluator_that_hangs_is_told_its_time_limit():
    with pytest.raises(TimeoutError, match=r"no answer in 0\.01 s"):
        results.call(lambda run: asyncio.sleep(WAIT), "x", {"run_id": "a"}, 0.01)
