"""Nobody is let in."""

import dataclasses

import pytest

from lusser_collector.client.remote import Client
from lusser_collector.errors import BadInput, Denied
from lusser_collector.server.authentication import Authenticator
from lusser_collector.server.settings import Settings
from lusser_collector.server.tokens import RIGHTS, Tokens
from tests.collector.server.harness import in_thread
from tests.collector.store.traces import agent, message, span, trace_id

QUERY = {"sql": "select 1 as one"}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """A collector that needs tokens, and one token for each right, named after it."""
    home = tmp_path_factory.mktemp("team")
    tokens = {right: Tokens(home).add(right, [right]) for right in RIGHTS}
    with in_thread(home, require_token=True) as running:
        yield running, tokens


def verdict(trace, **more):
    return {"run_id": trace_id(trace), "success": False, **more}


def judges(running, trace):
    return running.rows(
        "select source, judged_by from verdicts where run_id = ?", [trace_id(trace)]
    )


def test_listening_beyond_loopback_needs_a_token_to_exist(home):
    with pytest.raises(BadInput, match="lusser token add"), in_thread(home, host="0.0.0.0"):
        pass


@pytest.mark.parametrize("signal", ["traces", "logs", "metrics"])
def test_sending_needs_the_right_to_send(team, transport, signal):
    running, tokens = team

    statuses = [
        running.send(transport, b"", signal=signal, token=token).status
        for token in (None, "lusser_wrong", tokens["read"], tokens["review"], tokens["send"])
    ]

    assert statuses == [401, 401, 403, 403, 200]


@pytest.mark.parametrize(
    ("path", "body", "allowed"),
    [
        ("/api/sql", QUERY, ["read"]),
        ("/api/counters", None, ["read"]),
        ("/api/verdicts", verdict(1), ["send", "review"]),
        ("/api/verdicts", verdict(1, source="person"), ["review"]),
        ("/api/approvals", None, ["review"]),
        ("/api/rebuild", {}, []),
        ("/api/whoami", None, RIGHTS),
    ],
)
def test_each_route_needs_its_right(team, path, body, allowed):
    running, tokens = team

    statuses = {right: running.api(path, body, token)[0] for right, token in tokens.items()}

    assert statuses == {right: 200 if right in allowed else 403 for right in RIGHTS}
    assert running.api(path, body)[0] == 401


def test_health_needs_no_token(team):
    assert team[0].api("/healthz") == (200, {"status": "ok"})


def test_a_token_works_at_once_and_ends_at_once(team):
    running, _ = team
    client = Client(running.http_url, Tokens(running.home).add("dana", ["review", "read"]))
    assert client.whoami() == {"name": "dana", "rights": ["read", "review"], "roles": []}

    Tokens(running.home).remove("dana")

    with pytest.raises(Denied, match="does not know this token"):
        client.whoami()


def test_a_reviewer_cannot_sign_another_name(team, trace):
    running, tokens = team

    running.api(
        "/api/verdicts", verdict(trace, source="person", judged_by="boss"), tokens["review"]
    )

    assert judges(running, trace) == [{"source": "person", "judged_by": "review"}]


def test_a_persons_verdict_cannot_come_in_as_a_span(team, collector, transport, trace):
    claim = {"lusser.success": True, "lusser.verdict.source": "person"}
    batch = message(
        agent(1, None, 0, trace=trace),
        span(2, None, 1, more=claim, name="lusser.verdict", trace=trace),
    )

    for running, token in [(team[0], team[1]["send"]), (collector, None)]:
        answer = running.send(transport, batch, token=token)

        assert answer.response.partial_success.rejected_spans == 1
        assert judges(running, trace) == []


def test_on_loopback_anyone_sends_and_reads_but_only_the_owner_reviews(collector, trace):
    assert Client(collector.http_url).whoami()["rights"] == ["send", "read"]
    assert collector.api("/api/sql", QUERY) == (200, [{"one": 1}])
    assert collector.api("/api/rebuild", {})[0] == 403
    person = verdict(trace, source="person", judged_by="dana")
    assert collector.api("/api/verdicts", [verdict(trace), person])[0] == 403
    assert judges(collector, trace) == []

    assert collector.api("/api/verdicts", person, collector.owner()._token)[0] == 200

    assert judges(collector, trace) == [{"source": "person", "judged_by": "dana"}]


def test_another_vendors_key_does_not_lose_spans_on_loopback(collector, transport):
    assert collector.send(transport, message(), token="their-key").status == 200
    assert collector.api("/api/whoami", token="their-key")[0] == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://page.example"},
        {"Origin": "null"},
        {"Origin": "http://localhost:3000"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "page.example:4318"},
        {"Host": "localhost.page.example"},
        {"Host": "host.docker.internal.page.example"},
        {"Host": "[::1"},
    ],
    ids=str,
)
def test_a_web_page_can_neither_send_nor_read(collector, headers):
    assert collector.api("/v1/traces", {}, headers=headers)[0] == 403
    assert collector.api("/api/sql", QUERY, headers=headers)[0] == 403


@pytest.mark.parametrize(
    "host",
    [
        *("localhost:4318", "LOCALHOST", "127.0.0.1", "[::1]:4318"),
        *("host.docker.internal:4318", "host.containers.internal"),
    ],
)
def test_every_name_for_loopback_is_answered(collector, host):
    assert collector.api("/api/sql", QUERY, headers={"Host": host})[0] == 200


def test_an_allowed_host_name_still_needs_a_token(home):
    gate = Authenticator(Settings(allowed_hosts=["Lusser.example"]), Tokens(home), "secret")
    gate.refuse_browsers({"host": "lusser.example:443"})

    with pytest.raises(Denied, match="needs a token"):
        gate.authenticate({"host": "lusser.example:443"}, "read")


def test_beyond_loopback_host_names_are_checked_once_any_is_given(home):
    settings = Settings(host="0.0.0.0")
    Authenticator(settings, Tokens(home), "secret").refuse_browsers({"host": "any.example"})
    gate = Authenticator(
        dataclasses.replace(settings, allowed_hosts=["a.example"]), Tokens(home), "secret"
    )
    gate.refuse_browsers({"host": "192.0.2.7:4318"})

    with pytest.raises(Denied, match="--allowed-host"):
        gate.refuse_browsers({"host": "any.example"})
    with pytest.raises(Denied, match="needs a token"):
        gate.authenticate({"host": "localhost"}, "send")


@pytest.mark.parametrize(
    "sql",
    [
        "delete from store.spans",
        "select 1; select 2",
        "with gone as (delete from store.spans returning 1) from gone",
        "from read_text('{home}/collector.json')",
        "copy (select 1) to '{home}/out.csv'",
        "selec",
    ],
)
def test_sql_only_reads_history(collector, sql):
    collector.send("protobuf", message(span(1, None, 0)))

    status, answer = collector.api("/api/sql", {"sql": sql.format(home=collector.home)})

    assert status == 400
    assert collector.owner()._token not in answer["message"]
    assert collector.value("select count(*) from spans") > 0


@pytest.mark.parametrize(
    ("path", "body", "complaint"),
    [
        ("/api/sql", [], "JSON object"),
        ("/api/sql", {"sql": 1}, "`sql` as text"),
        ("/api/sql", {"sql": "select ?", "params": [{"$date": 1}]}, "cannot be read"),
        ("/api/sql", {"sql": "select '\ud800'"}, "surrogate"),
        ("/api/sql", {"sql": "select 1 as a, 2 as a"}, "one name"),
        ("/api/sql", {"sql": "from range(3)", "max_rows": 2}, "rows"),
        ("/api/sql", {"sql": "from range(3)", "max_rows": -1}, "rows"),
        ("/api/verdicts", {"run_id": "r", "success": "false"}, "true or false"),
        ("/api/verdicts", {"run_id": "", "success": True}, "`run_id`"),
        ("/api/verdicts", verdict(1, sorce="person"), "only these"),
        ("/api/verdicts", verdict(1, sorce="person"), "unknown field `sorce`"),
        ("/api/verdicts", verdict(1, note=7), "`$.note`"),
        ("/api/verdicts", verdict(1, source="human"), "person or program"),
        ("/api/verdicts", verdict(1, judged_at="noon"), "`judged_at`"),
    ],
)
def test_a_bad_body_is_named(collector, path, body, complaint):
    status, answer = collector.api(path, body)

    assert status == 400
    assert complaint in answer["message"]
