import io
import runpy
from pathlib import Path

import pytest

from tests.tracer.agent.helpers import rows
from tests.tracer.integrations.model_server import MODEL, ModelServer, calls, says

pytest.importorskip("openai", reason="needs the openai package")
EXAMPLE = str(Path(__file__).parents[3] / "examples" / "agent_loop.py")


@pytest.mark.parametrize(("typed", "failure"), [("y", None), ("", "approval_rejected")])
def test_it_repairs_a_call_and_asks_before_the_refund(monkeypatch, capsys, typed, failure):
    script = [
        calls("get_order", order_id="1001", confidence=0.5),
        calls("get_order", order_id="A-1001", confidence=0.8),
        calls("refund", order_id="A-1001", amount=42.5, confidence=0.9),
        says("That is dealt with."),
    ]
    with ModelServer(script) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        monkeypatch.setattr("sys.argv", [EXAMPLE, MODEL, "Refund order 1001."])
        monkeypatch.setattr("sys.stdin", io.StringIO(f"{typed}\n"))
        runpy.run_path(EXAMPLE, run_name="__main__")

    assert "That is dealt with." in capsys.readouterr().out
    assert rows("select failure, repairs, confidence from steps order by step") == [
        ("tool_error", None, 0.5),
        (None, 1, 0.8),
        (failure, None, 0.9),
    ]
