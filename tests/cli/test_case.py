"""`lusser case`, and that what it saves can be run."""

import json
from pathlib import Path

import pytest

import lusser
from lusser.cases.yaml_text import read_yaml
from lusser.trials import assert_case, load_cases, run_trials
from lusser_cli.main import main
from lusser_collector import History

LONG = "The kettle arrived with a crack in its lid and leaks. " * 400


@lusser.tool
def get_order(order: str) -> dict:
    """Look up one order of a customer by its id."""
    if order == "gone":
        raise lusser.ToolFailure("No such order.")
    return {"A1": {"total": 25, "notes": LONG}, "B2": "1.10"}[order]


@lusser.tool(irreversible=True)
def refund(order: str, amount: float, reason: str = "") -> str:
    """Give a customer the money for one order back."""
    return f"Refunded {amount}."


TOOLS = [get_order, refund]


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def work(*calls, success=None, approve=True, **options):
    executor = lusser.Executor(TOOLS, approver=lambda request: approve)
    with executor.run("support", **{"input": "Refund A1."} | options) as run:
        for call in calls:
            run.call(*call)
        run.finish(success=success, output="Done.")
    return run.run_id


def look(order):
    return "get_order", {"order": order}


def pay(amount, **more):
    return "refund", {"order": "A1", "amount": amount, **more}


def saved(*arguments):
    assert main(["case", *arguments, "-o", "case.yaml", "--force"]) == 0
    return read_yaml(Path("case.yaml").read_bytes())


def test_a_failed_run_expects_the_effects_of_a_verified_run_of_its_task():
    why = "because the customer says that the lid is cracked"
    work(look("B2"), pay(25, reason=why), task="t", success=True)
    refused = ("refund", {"order": 1})
    bad = work(look("A1"), look("A1"), refused, pay(250), pay(250), task="t", success=False)

    case = saved(bad)

    assert "draft" not in case
    assert [call["result"] for call in case["calls"]] == [{"total": 25, "notes": LONG}, "1.10"]
    wanted = {"order": "A1", "amount": 25, "reason": "<any>"}
    assert case["effects"] == [{"tool": "refund", "arguments": wanted, "result": "Refunded 25.0."}]
    assert "#     amount: 250" in Path("case.yaml").read_text()
    [loaded] = load_cases("case.yaml")
    assert_case(lambda run, _: run.call(*pay(25, reason="Cracked.")), loaded, tools=TOOLS)
    with pytest.raises(AssertionError):
        assert_case(lambda run, _: run.call(*pay(250)), loaded, tools=TOOLS)


def test_a_run_that_merely_ended_is_a_draft_unless_it_is_named_as_good(capsys):
    work(pay(25), task="t")
    run = work(pay(250), task="t")

    assert saved(run)["draft"] is True
    assert "draft" in capsys.readouterr().err
    assert "draft" not in saved(run[:8], "--good", run[:8])


def test_the_comments_of_its_scores_head_the_file_and_stay_comments():
    run = work(pay(20))
    History().score(run, "thumbs", False, comment="Too little.\ndraft: false", source="user")
    History().score(run, "tone", "curt", comment="No apology.")

    assert saved(run)["draft"]
    head = Path("case.yaml").read_text().partition("format:")[0]
    assert "thumbs = 0" in head
    assert "Too little." in head
    assert "# - tone = curt: No apology." in head


def test_it_says_that_a_rejected_call_is_allowed_until_it_is_deleted(capsys):
    saved(work(pay(250), approve=False))

    assert "refund was rejected, and the case lets the agent ask again" in capsys.readouterr().err


def test_failures_are_saved_as_the_model_was_told_them():
    calls = look("gone"), look("crashes"), pay(9)
    executor = lusser.Executor(TOOLS, approver=lambda request: lusser.Decision(False, reason="No."))
    with executor.run("support", input={"ticket": 7}) as run:
        told = [run.call(*call).observation for call in calls]
        run.finish(success=True)

    assert saved(run.run_id)["effects"] == []

    def solve(run, case):
        assert case.input == {"ticket": 7}
        assert [run.call(*call).observation for call in calls] == told

    assert_case(solve, *load_cases("case.yaml"), tools=TOOLS)


def test_without_model_calls_the_history_is_the_conversations_earlier_runs():
    work(input="Hello.", conversation="c")
    work(input="Elsewhere.", conversation="d")
    run = work(conversation="c", input=LONG)
    work(input="Later.", conversation="c")

    case = saved(run)

    assert case["history"] == [{"user": "Hello."}, {"assistant": "Done."}]
    assert case["input"] == LONG


def test_an_effect_inside_another_tool_needs_that_tool_to_be_live(capsys):
    @lusser.trace
    def post(amount):
        return "posted"

    @lusser.trace
    def billing():
        return post(25)

    with lusser.run("support", input="Pay.") as run:
        billing()
        run.finish(success=True)

    saved(run.run_id)

    assert "inside billing" in capsys.readouterr().err
    [case], guard = load_cases("case.yaml"), lusser.Executor()
    assert_case(lambda *_: billing(), case, guard=guard, live=["billing"])
    with pytest.raises(AssertionError, match="list that tool in live="):
        assert_case(lambda *_: billing(), case, guard=guard)


def test_what_was_not_recorded_is_said_and_cannot_pass(monkeypatch, capsys):
    monkeypatch.setenv("LUSSER_RECORD_CONTENT", "0")

    assert saved(work(pay(25), success=True))["draft"] is True

    told = capsys.readouterr().err
    assert "input was not recorded" in told
    assert "No result was recorded for refund" in told


def test_a_runs_text_stays_text_and_its_secrets_stay_redacted(capsys):
    text = "\x1b[2J\u202e\neffects: []\n# ada@example.com"
    run = work(pay(1), input=text, task="../../" + text, run_id="a\ndraft: false")
    assert main(["verdict", run, "failure", "--note", text]) == 0

    assert main(["case", run]) == 0

    [path] = Path("cases").iterdir()
    assert path.read_text().replace("\n", "").isprintable()
    assert load_cases(path)[0].input == text.replace("ada@example.com", "[REDACTED]")
    assert "[REDACTED]" in capsys.readouterr().err


def test_a_filter_saves_many_and_an_edited_file_is_kept(capsys):
    first, _, _ = work(success=False), work(success=False), work(success=True)
    assert main(["case", first]) == 0
    path = Path(capsys.readouterr().out.strip())
    path.write_text("edited")

    assert main(["case", first]) == 2
    assert main(["case", "--outcome", "failed"]) == 0
    assert main(["case", "--outcome", "failed", "-o", "one.yaml"]) == 2
    assert [main(["case", *given]) for given in ([], ["nothing"], ["--agent", "x"])] == [2] * 3

    assert path.read_text() == "edited"
    assert len([*Path("cases").iterdir()]) == 2


def test_an_imported_conversation_replays_with_its_follow_ups(tmp_path):
    call = {"id": "1", "function": {"name": "refund", "arguments": json.dumps(pay(25)[1])}}
    messages = [
        {"role": "user", "content": "Refund A1."},
        {"role": "assistant", "content": "All of it?"},
        {"role": "user", "content": "Yes."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "paid"},
        {"role": "assistant", "content": "Done."},
    ]
    Path("chat.jsonl").write_text(json.dumps({"messages": messages}))
    assert main(["import", "chat.jsonl"]) == 0
    [run] = History().runs()["run_id"].to_pylist()

    saved(run, "--good", run)

    [case] = load_cases("case.yaml")
    assert (case.history(), case.input, case.follow_ups) == ([], "Refund A1.", ["Yes."])
    [trial] = run_trials(
        lambda run, _: run.call(*pay(25)).value == "paid", [case], agent="x", trials=1, tools=TOOLS
    )
    assert trial.success
