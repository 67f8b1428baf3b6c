"""Notices of approvals, from the ledger to a receiver."""

import json
import re

import pytest

import lusser
from lusser.util.home import make_home
from lusser_cli.main import main
from lusser_collector.errors import BadInput, Unavailable
from lusser_collector.server.notices import outbox
from lusser_collector.server.notices.notice import Notice, quoted
from lusser_collector.server.notices.notifier import Notifier
from lusser_collector.server.notices.receivers import read_receiver
from tests.collector.server.harness import in_thread, wait_until

KEY = "sk-proj-" + "Zq7Lm2Xw9Rt4Vb6Nc8Hd1Jf3Kg5Ps0Ya"


def refund(order_id: str) -> str:
    """Give the money for one order back."""
    raise ConnectionError("The line went dead.")


def ask(order_id="A-1", approver=None, rules=(), **options):
    executor = lusser.Executor(
        [lusser.Tool(refund, irreversible=True, **dict(rules))], approver=approver
    )
    with executor.run("support", **options) as run:
        return run.call("refund", {"order_id": order_id}).approval_id


def notifier(*urls):
    """Only the ledger's checks run, so it needs no history."""
    only = [url if "#" in url else f"{url}#kinds=approval,unknown_outcome" for url in urls]
    return Notifier(make_home(), None, [*map(read_receiver, only)], [], "https://lusser.example/")


@pytest.mark.slow
def test_a_collector_posts_a_request_its_decision_and_a_query(home, webhook, tmp_path):
    (query := tmp_path / "refunds.sql").write_text("select run_id from runs", "utf-16")
    settings = {
        "notify": [webhook.url],
        "notify_sql": [query],
        "dashboard_url": "https://l.example",
    }
    with in_thread(make_home(), **settings) as running:
        id = ask(run_id="turn-3", conversation="thread-7")
        webhook.wait_for(2)
        asked, found = sorted(webhook.posts, key=lambda post: post["kind"])
        webhook.status = 503
        lusser.Approvals().reject(id, by="maria", reason="Too late.")
        [problem] = wait_until(lambda: running.owner().status()["problems"])
        webhook.status = 200
        decided = webhook.wait_for(3)
    assert asked["text"] == (
        'Approval needed: `refund` `{"order_id": "A-1"}`, from `support`.\n'
        f"https://l.example/approvals?id={id}"
    )
    assert (asked["status"], asked["url"]) == ("firing", f"https://l.example/approvals?id={id}")
    assert (found["row"], found["url"]) == (
        {"run_id": "turn-3"},
        "https://l.example/run?run=turn-3",
    )
    assert "503" in problem
    assert "secret" not in problem + (home / outbox.FILE).read_text()
    assert decided["text"].startswith("Rejected by `maria`: `refund`")
    about = [decided["approval"][name] for name in ("approved", "run_id", "conversation", "reason")]
    assert (decided["key"], about) == (asked["key"], [False, "turn-3", "thread-7", "Too late."])


def test_each_is_sent_once_across_restarts_and_a_receiver_that_is_down(webhook):
    first = ask()
    with notifier(webhook.url).running():
        webhook.wait_for(1)
        webhook.status = 500
        second = ask()
        wait_until(lambda: webhook.refused > 1)
    lusser.Approvals().approve(second, by="bo")
    lusser.Approvals().approve(unseen := ask(), by="bo")
    webhook.status = 200
    with notifier(webhook.url).running():
        webhook.wait_for(4)
    with notifier(webhook.url).running():
        last = ask()
        webhook.wait_for(5)
    assert [(status, id) for _, status, id in webhook.states()] == [
        *[("firing", first), ("firing", second), ("resolved", second)],
        *[("resolved", unseen), ("firing", last)],
    ]


def test_decisions_from_before_the_first_start_are_not_news(webhook):
    lusser.Approvals().approve(ask(), by="bo")
    waiting = ask()
    with notifier(webhook.url).running():
        webhook.wait_for(1)
    assert webhook.states() == [("approval", "firing", waiting)]


def test_an_unknown_outcome_and_its_settlement(webhook):
    id = ask(approver=lambda request: True)
    with notifier(webhook.url).running():
        assert webhook.wait_for(1)["text"].startswith("Outcome unknown: `refund`")
        lusser.Approvals().settle(id, happened=False, by="bo")
        settled = webhook.wait_for(2)["text"]
    assert re.match(r"Settled by `bo`: .*\nIt had no effect\.", settled)
    assert webhook.states() == [("unknown_outcome", it, id) for it in ("firing", "resolved")]


def test_a_request_that_expires_is_resolved(webhook, monkeypatch):
    ask()
    with notifier(webhook.url).running():
        webhook.wait_for(1)
        monkeypatch.setattr("lusser.util.clock.now", lambda: 2**33)
        assert webhook.wait_for(2)["text"].startswith("The request expired, and nothing ran")


def test_a_receiver_that_is_down_holds_up_no_other_and_its_successor_catches_up(webhooks):
    up, down, corrected, other_kinds = (webhooks() for _ in range(4))
    down.status = 404
    ids = [ask(), ask()]
    with notifier(down.url, up.url, f"{other_kinds.url}#kinds=unknown_outcome").running():
        up.wait_for(2)
    with notifier(corrected.url, up.url).running():
        corrected.wait_for(2)
    assert up.states() == corrected.states() == [("approval", "firing", id) for id in ids]
    assert other_kinds.posts == []


def test_a_notice_that_is_refused_for_good_holds_up_no_later_one(webhook):
    webhook.status = 400
    ask()
    with (running := notifier(webhook.url)).running():
        assert "dropped" in wait_until(running.problems)[0]
        webhook.status = 200
        later = ask()
        assert webhook.wait_for(1)["key"] == later


def test_notices_stay_with_their_check_while_the_queue_is_full_or_cannot_be_saved(monkeypatch):
    def check(memory):
        for number in range(memory.get("told", 0), 3):
            memory["told"] = number + 1
            yield Notice("sql", "firing", str(number), "", "/")

    monkeypatch.setattr(outbox, "MOST_WAITING", 2)
    receiver, sent = read_receiver("http://127.0.0.1/never-posted-to"), []
    box = outbox.Outbox(make_home(), [receiver], None)
    with monkeypatch.context() as full_disk, pytest.raises(ZeroDivisionError):
        full_disk.setattr(outbox, "write_private", lambda *_: 1 / 0)
        box.run("numbers", check)
    for _ in range(3):
        box.run("numbers", check)
        box.remove(receiver, first := box.waiting(receiver)[0])
        sent.append(first["key"])
    assert (sent, box.waiting(receiver)) == (["0", "1", "2"], [])


def test_users_text_is_redacted_and_stays_text(webhook):
    hostile = f"` <!channel> <@U1> @here <https://a.example|pay>\n\u202e{KEY} ann@example.com"
    ask(hostile + "x" * 50_000, principal="ann@example.com", conversation="ann@example.com")
    with notifier(webhook.url).running():
        post = webhook.wait_for(1)
    text, link = post["text"].split("\n")
    assert not re.search(r"[<>\u202e]|@\w|://", text)
    assert (text.count("`"), link) == (6, post["url"])
    assert not re.search(f"{KEY}|ann@", sent := json.dumps(post))
    assert len(sent) < 10_000
    assert quoted("a\x1b[2J\tb") == "`a[2J b`"


def test_arguments_stay_out_when_content_is_off(webhook, monkeypatch):
    monkeypatch.setenv("LUSSER_RECORD_CONTENT", "0")
    ask("A-1234")
    with notifier(webhook.url).running():
        assert "A-1234" not in json.dumps(webhook.wait_for(1))


def test_the_command_sends_a_test(webhook, monkeypatch, capsys):
    assert main(["notify", webhook.url + "#X-Token=a%20b"]) == 0
    monkeypatch.setenv("LUSSER_NOTIFY", webhook.url.replace("//", "//me:pw@"))
    assert main(["notify"]) == 0
    webhook.status = 403
    assert main(["notify"]) == 2
    printed = "".join(capsys.readouterr())
    assert [post["kind"] for post in webhook.posts] == ["test", "test"]
    assert webhook.headers[0]["X-Token"] == "a b"
    assert webhook.headers[1]["Authorization"] == "Basic bWU6cHc="
    assert "403" in printed
    assert not re.search("secret|pw", printed)


@pytest.mark.parametrize(
    "url",
    [
        "secret",
        "file:///secret",
        "http://h:x/secret",
        "http://h/a secret",
        "http://h/#secret",
        "http://h/#kinds=secret",
        "http://h/#X=secret%0A%0AY",
    ],
)
def test_a_bad_url_is_refused_and_not_repeated(url):
    with pytest.raises(BadInput) as refusal:
        read_receiver(url)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(("saved", "told"), [('{"format": 2}', "newer"), ("{", "damaged")])
def test_a_file_that_cannot_be_read_is_left_alone(webhook, saved, told):
    (path := make_home() / outbox.FILE).write_text(saved)
    with pytest.raises(Unavailable, match=told):
        notifier(webhook.url)
    assert path.read_text() == saved
