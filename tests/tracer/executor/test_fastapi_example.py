import runpy
from pathlib import Path

import pytest

EXAMPLE = str(Path(__file__).parents[3] / "examples" / "fastapi_approval.py")
testclient = pytest.importorskip("fastapi.testclient")


def test_it_plays_through(capsys):
    assert len(runpy.run_path(EXAMPLE, run_name="__main__")["payments"]) == 1
    assert "Refunded 250.00" in capsys.readouterr().out


def test_a_large_refund_waits_for_another_manager():
    example = runpy.run_path(EXAMPLE)
    sam, maria = (
        testclient.TestClient(example["app"], headers={"Authorization": f"Bearer {name}-token"})
        for name in ("sam", "maria")
    )

    def ask(user, order, amount):
        proposal = {"tool": "refund", "arguments": {"order_id": order, "amount": amount}}
        return user.post("/tickets/1", json=proposal).json()

    def approve(user, asked):
        return user.post(f"/approvals/{asked['approval_id']}", json={"approved": True}).status_code

    assert ask(sam, "small", 20)["status"] == "ok"
    large, own = ask(sam, "large", 500), ask(maria, "own", 500)
    assert [request["id"] for request in maria.get("/approvals").json()] == [
        large["approval_id"],
        own["approval_id"],
    ]
    assert [approve(sam, large), approve(maria, own)] == [403, 409]
    assert [approve(maria, large), approve(maria, large)] == [200, 409]
    assert "nothing was done again" in ask(sam, "large", 500)["message"]
    assert [payment["order_id"] for payment in example["payments"]] == ["small", "large"]
