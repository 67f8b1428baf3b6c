import importlib
import sys
import tomllib
from pathlib import Path

import pytest

FRAMEWORKS = {
    "pydantic_ai": "pydantic_ai",
    "langchain": "langchain",
    "openai_agents": "agents",
    "mcp": "mcp",
}


@pytest.mark.parametrize(("integration", "framework"), FRAMEWORKS.items())
def test_a_missing_framework_is_named_by_its_extra(integration, framework, monkeypatch):
    for name in [framework, *sys.modules]:
        if name.split(".")[0] == framework:
            monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, f"lusser.integrations.{integration}", raising=False)
    extra = integration.replace("_", "-")

    with pytest.raises(ImportError, match=f"pip install --upgrade {extra}"):
        importlib.import_module(f"lusser.integrations.{integration}")

    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())
    assert extra in project["project"]["optional-dependencies"]
