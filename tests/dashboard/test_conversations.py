"""Reading a conversation, and choosing a user or an environment."""

import json
import re

import pytest

import lusser
from lusser_cli.main import main
from lusser_collector import History
from lusser_collector.analysis import conversations
from lusser_collector.server.notices.subjects import Subject
from tests.dashboard.histories import HOSTILE, Shop, hostile
from tests.dashboard.pages import Page

pytestmark = pytest.mark.usefixtures("collector")

ANN = "ann@example.com"
SAID = ["Hello.", "Hi, Ann.", "Yes.", "get_order", "shipped", "It has shipped.", "Yes.", "Bye."]


def chat(conversation="thread"):
    """The ids sort against the order of the turns."""
    labels = {"conversation": conversation, "principal": ANN}
    with lusser.run("support", run_id="z", input="Hello.", **labels) as run:
        run.finish(output="Hi, Ann.")
    with lusser.run("support", run_id="y", input="Yes.", **labels) as run:
        run.record("get_order", {"order": "A-1"}, "shipped")
        run.score("thumbs", False, comment="Too slow")
        run.finish(output="It has shipped.")
    with lusser.run("billing", run_id="x", input="Yes.", **labels) as run:
        run.finish(output="Bye.")
    with lusser.run("support", run_id="other", input="Hello.", principal="bob@example.com"):
        pass


def said(text):
    return re.findall("|".join(map(re.escape, SAID)), text)


@pytest.mark.slow
def test_a_run_leads_to_its_whole_conversation():
    chat()
    page = Page("run", run="y").follow("thread")

    assert said(page.text) == SAID
    assert "thumbs false Too slow" in page.text
    assert "billing" in page.text.partition("Turn 3")[2]
    assert re.findall(r'aria-current="true".*?Turn (\d)', page.html) == ["2"]


@pytest.mark.slow
def test_a_long_conversation_opens_on_the_page_of_its_run(monkeypatch, capsys):
    monkeypatch.setattr(conversations, "PAGE", 2)
    monkeypatch.setattr("lusser_dashboard.views.conversation.PAGE", 2)
    chat()
    page = Page("conversation", id="thread", run="x")

    assert said(page.text) == SAID[-2:]
    assert said(Page("conversation", id="thread", run="x", page="1").text) == SAID[:-2]
    assert main(["show", "--conversation", "thread"]) == 0
    assert said(capsys.readouterr().out) == SAID


@pytest.mark.slow
def test_the_command_takes_a_run_or_an_id_with_an_address_in_it(capsys):
    chat(f"chat of {ANN}")
    for name in ("y", f"chat of {ANN}"):
        assert main(["show", name, "--conversation", "--format", "json"]) == 0
        turns = json.loads(capsys.readouterr().out)["turns"]
        assert [turn["run_id"] for turn in turns] == ["z", "y", "x"]
    assert turns[1]["entries"][1]["arguments"] == {"order": "A-1"}
    listed = Page("runs", conversation=f"chat of {ANN}")
    assert said(listed.follow("Read as one transcript").text) == SAID

    for name, told in (("other", "belongs to no conversation"), ("none", "No conversation has")):
        assert main(["show", name, "--conversation"]) == 2
        assert told in capsys.readouterr().err


def test_a_turn_keeps_its_follow_ups_and_drops_the_history_that_it_repeats():
    def message(role, text):
        return {"role": role, "content": text}

    history = [message("system", "Be kind.")]
    for requests in (["One"], ["Two", "Three"], ["One"]):
        with lusser.run("support", conversation="thread", input=requests[0]) as run:
            for request in requests:
                history.append(message("user", request))
                answer = message("assistant", f"{request}!")
                run.record_model("model", messages=[*history], answer=answer)
                history.append(answer)
                run.record("note", {}, "noted")

    turns = conversations.turns(History(), "thread", 0)
    heard = [[it.get("text") or it["step"] for it in turn["entries"]] for turn in turns]
    assert heard[1] == ["Two", "Two!", 1, "Three", "Three!", 2]
    assert heard[0] == heard[2] == ["One", 1, "One!"]


def test_a_conversations_text_stays_text():
    hostile()
    page = Page("conversation", id=HOSTILE)
    assert "**bold**" in page.text and not re.search(r"<(img|em)\b", page.html)


@pytest.mark.slow
def test_a_request_leads_to_its_conversation():
    chat()
    with Shop().executor.run("shop", conversation="thread", input="Refund it.") as run:
        request = run.call("refund", {"order": "A-1", "amount": 5}).approval_id
    page = Page("approvals", id=request)

    assert "Conversation thread" in page.text
    assert "Refund it." in page.follow("Read the conversation").text.partition("Bye.")[2]


@pytest.mark.slow
def test_a_users_runs_are_found_by_address(capsys):
    chat()
    assert Page("runs").write("User", " Ann@example.com").refresh().listed == ["x", "y", "z"]
    assert Page("runs", search=ANN).listed == ["x", "y", "z"]
    assert Page("run", run="other").follow("[REDACTED").listed == ["other"]
    assert "keyed hash" in Page("runs", user="eve@example.com").text
    assert main(["runs", "--user", ANN, "--format", "json"]) == 0
    assert [run["run_id"] for run in json.loads(capsys.readouterr().out)] == ["x", "y", "z"]


def test_the_environment_is_a_picker_and_a_notice_links_to_it(monkeypatch):
    for name in ("staging", "production"):
        monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", f"deployment.environment.name={name}")
        with lusser.Executor([]).run("support", run_id=name):
            pass
    page = Page("runs")
    picker = page.app.selectbox(key="url-environment")

    assert picker.options == ["production", "staging"]
    picker.select("staging")
    assert page.refresh().listed == ["staging"]
    assert 'href="/tools?environment=staging"' in page.html
    assert Subject("support", "staging").runs_page() == "/runs?agent=support&environment=staging"
