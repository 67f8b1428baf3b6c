"""`lusser show` says who decided or settled a call."""

import json

import pytest

import lusser
from lusser_cli.main import main
from lusser_collector import History
from tests.collector.server.harness import in_thread
from tests.dashboard.histories import Shop


@pytest.mark.slow
@pytest.mark.parametrize("run_id", ["order-1", "for ada@example.com"])
def test_a_settled_call_has_its_settler_and_first_error(run_id, home, capsys):
    shop = Shop(crashes=True)
    request = shop.work(run_id).approval_id
    lusser.Approvals().settle(request, happened=True, by="maria", reason="On the statement.")
    assert shop.work(run_id).ok

    with in_thread(home):
        assert main(["show", History().runs()["run_id"][0].as_py()]) == 0

    said = " ".join(capsys.readouterr().out.split())
    assert "step 2 refund: Settled by maria: it happened" in said
    assert "Reason: On the statement. First error:" in said
    assert "the bank hung up" in said.partition("First error:")[2]


def test_a_rejection_is_in_the_json_without_the_exact_arguments(capsys):
    lusser.Approvals().reject(Shop().work("order-1").approval_id, by="ravi", reason="Too late.")

    assert main(["show", "order-1", "--format", "json"]) == 0

    [found] = json.loads(capsys.readouterr().out)["decisions"]
    assert (found["answer"], found["by"], found["reason"]) == ("rejected", "ravi", "Too late.")
    assert "arguments" not in found
