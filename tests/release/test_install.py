"""Each way of installing works outside the checkout, with only the declared dependencies."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.collector.server.harness import in_thread, wait_until
from tests.release.surface import ROOT
from tests.release.test_manual import MANUAL

slow = pytest.mark.slow
one_python = pytest.mark.parametrize("install", ["oldest"], indirect=True)

AGENT = """
import importlib.util, lusser, lusser.agent, lusser.testing

for heavy in ("duckdb", "pyarrow", "streamlit", "lusser_collector"):
    assert not importlib.util.find_spec(heavy)

@lusser.tool(irreversible=True)
def refund(order: str) -> str:
    '''Give a customer their money back.'''
    return "done"

with lusser.Executor([refund], approver=lambda request: True).run("light") as run:
    run.record_model("gpt-4o", input_tokens=1000, output_tokens=10)
    assert run.call("refund", {"order": "A-1"}).ok
"""

LANGCHAIN_TOOL = """
from langchain_core.tools import StructuredTool

StructuredTool.from_function(lambda order: "found", name="search", description="Find.").invoke("A")
"""


def run(*command, cwd=None, **settings):
    done = subprocess.run(command, cwd=cwd, env=os.environ | settings, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def uv(*arguments):
    program = shutil.which("uv", path=Path(sys.executable).parent) or pytest.skip("needs uv")
    return run(program, "-q", *arguments)


@pytest.fixture(params=["oldest", "newest"])
def install(request, tmp_path, monkeypatch):
    """Installs into a new environment, and gives its folder of programs."""
    python = sys.executable
    if request.param == "newest":
        python = os.environ.get("LUSSER_TEST_NEWEST_PYTHON") or pytest.skip("needs a newer Python")
    monkeypatch.chdir(tmp_path)
    for name in ("PYTHONDONTWRITEBYTECODE", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)
    uv("venv", "--python", python, "venv")

    def install(*requirements):
        uv("pip", "install", "--python", "venv", *requirements)
        return tmp_path / "venv" / "bin"

    return install


def as_in_the_manual(name):
    """The manual's git requirement, with this checkout's last commit in place of its address."""
    fragment = re.search(rf'pip install "{name} @ git\+[^"#]+(#[^"]+)?"', MANUAL)[1] or ""
    return f"{name} @ git+{ROOT.as_uri()}{fragment}"


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    uv("build", "--out-dir", folder, ROOT)  # The wheel is built from the source archive.
    uv("build", "--out-dir", folder, ROOT / "tracer")
    return {
        "wheel": next(folder.glob("lusser-*.whl")),
        "source archive": next(folder.glob("lusser-*.tar.gz")),
        "git": as_in_the_manual("lusser"),
        "tracer": next(folder.glob("lusser_tracer-*.whl")),
    }


def typed(programs):
    marks = programs.parent.glob("lib/*/site-packages/lusser*/py.typed")
    return {mark.parent.name for mark in marks}


@slow
@pytest.mark.parametrize("source", ["wheel", "source archive", "git"])
def test_the_demo_and_its_dashboard_run(install, sources, source, browser):
    programs = install(sources[source])
    assert typed(programs) == {"lusser", "lusser_collector", "lusser_dashboard", "lusser_cli"}

    command = [programs / "lusser", "demo"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            url = next(line for line in demo.stdout if line.startswith("Dashboard")).split()[1]
            with browser.new_context() as context:
                page = context.new_page()
                wait_until(lambda: answers(page, url))
                page.goto(f"{url}/runs?flagged=1")
                page.locator("a.cover").first.wait_for(timeout=60_000)
        finally:
            demo.send_signal(signal.SIGINT)
    assert demo.returncode == 0


def answers(page, url):
    from playwright.sync_api import Error

    try:
        return page.request.get(url).ok
    except Error:
        return False


@slow
def test_the_tracer_installs_alone_and_its_spans_reach_a_collector(install, sources, tmp_path):
    programs = install(sources["tracer"])
    assert typed(programs) == {"lusser"}

    with in_thread(tmp_path / "collector") as collector:
        run(programs / "python", "-c", AGENT, LUSSER_URL=collector.http_url)
        [found] = collector.rows("select agent, total_steps, cost_usd > 0 as priced from runs")

    assert found == {"agent": "light", "total_steps": 1, "priced": True}


@slow
@one_python
def test_removing_both_distributions_repairs_what_removing_one_breaks(install, sources):
    tracer = as_in_the_manual("lusser-tracer")
    python = install(sources["wheel"], tracer) / "python"
    uv("pip", "uninstall", "--python", "venv", "lusser")
    assert subprocess.run([python, "-c", "from lusser import tool"]).returncode

    uv("pip", "uninstall", "--python", "venv", "lusser", "lusser-tracer")
    install(tracer)

    run(python, "-c", "from lusser import tool")


@slow
@one_python
def test_the_manuals_langchain_tracing_works_with_only_what_it_says_to_install(install, tmp_path):
    recipe = "LangChainInstrumentor"
    section = next(it for it in re.split(r"^##+ ", MANUAL, flags=re.M) if recipe in it)
    code = "\n".join(re.findall(r"^```py\w*\n(.*?)^```", section, re.M | re.S))
    parts = [it for it in code.split("\n\n") if not re.search("pydantic_ai|Agent", it)]
    lines = re.findall(r"pip install ([^`#\n]*)", section.replace("\\\n", ""))
    named = [word for line in lines for word in shlex.split(line)]
    named = [it for it in named if not re.search("agents|pydantic", it)]
    # As in the days after a release of the SDK, when no instrumentation fits it yet. Unless the
    # manual gives a floor, the resolver then takes an ancient one, which needs pkg_resources.
    Path("behind.txt").write_text("opentelemetry-instrumentation<0.67b2")
    programs = install("-c", "behind.txt", *named, "langchain")

    with in_thread(tmp_path / "collector") as collector:
        settings = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.http_url, "LANGSMITH_TRACING": "false"}
        run(programs / "python", "-c", "\n".join([*parts, LANGCHAIN_TOOL]), **settings)
        assert collector.rows("select tool from steps") == [{"tool": "search"}]


def test_the_two_distributions_agree():
    whole, tracer = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "tracer")
    )
    needs = tracer["dependencies"]

    assert whole["dependencies"][: len(needs)] == needs
    assert whole["optional-dependencies"].items() >= tracer["optional-dependencies"].items()
    assert [whole[key] == tracer[key] for key in ("version", "requires-python")] == [True, True]


def test_the_pins_name_every_dependency_and_no_address():
    pins = (ROOT / "constraints.txt").read_text()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

    assert "://" not in pins
    for requirement in project["dependencies"]:
        assert f"\n{re.match(r'[a-z-]+', requirement)[0]}==" in f"\n{pins}"
