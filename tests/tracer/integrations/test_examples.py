import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.tracer.integrations import suite
from tests.tracer.integrations.model_server import ModelServer, calls, says

EXAMPLES = Path(__file__).parents[3] / "examples"
PACKAGES = {
    "pydantic_ai": ["pydantic_ai", "openai"],
    "langchain": ["langchain", "langchain_openai"],
    "openai_agents": ["agents"],
    "mcp": ["mcp", "openai"],
}


@pytest.mark.slow
@pytest.mark.parametrize("integration", PACKAGES)
def test_the_example_refunds_once_it_is_allowed(integration):
    if missing := [name for name in PACKAGES[integration] if not find_spec(name)]:
        pytest.skip(f"needs {missing}")
    script = [
        calls("order_total", order_id="A-1001"),
        calls("refund", order_id="A-1001", amount=25.0),
        says("It is refunded."),
    ]

    with ModelServer(script) as server:
        model = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none"}
        done = subprocess.run(
            [sys.executable, EXAMPLES / f"{integration}_refund.py"],
            env=os.environ | model | {"OPENAI_AGENTS_DISABLE_TRACING": "1"},
            input="y\n",
            capture_output=True,
            text=True,
        )

    assert done.stdout.startswith("Allow refund"), done.stderr
    assert done.stdout.endswith("It is refunded.\n"), done.stderr
    assert suite.steps() == [("order_total", "ok", None), ("refund", "ok", None)]
    assert suite.outcomes() == ["completed"]
