"""The manual's shell examples work. shell.py says which are run, and how to mark the others."""

import os
import shutil
import sys
from unittest import mock

import pytest

from lusser_collector.client.direct import open_shared
from tests.collector.server.harness import in_thread
from tests.release import shell
from tests.release.test_manual import PAGES, each

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prepared")
    ours = ("LUSSER_", "OTEL_")
    others = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    with mock.patch.dict(os.environ, others, clear=True, LUSSER_HOME=str(folder / "home")):
        shell.prepare(folder, [page.read_text("utf-8") for page in PAGES])
    return folder


@pytest.fixture
def faults_in(prepared, tmp_path, home, monkeypatch):
    shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "evals", raising=False)  # a page may have its own

    def faults_in(page):
        shell.write_files_of(page)
        # Either saves each command from opening the database again, but a collector costs more.
        with (in_thread if "curl" in page else open_shared)(home) as opened:
            url = getattr(opened, "http_url", None)
            faults = [(it.line, shell.fault_in(it, url)) for it in shell.examples(page)]
        return [f"{line}\n    {fault}" for line, fault in faults if fault]

    with mock.patch.dict(os.environ):
        yield faults_in


@each([page for page in PAGES if shell.examples(page.read_text("utf-8"))])
def test_the_commands_run_in_order(page, faults_in):
    if faults := faults_in(page.read_text("utf-8")):
        advice = "Correct it, or add its file to shell.py, or fence its block as `shell`."
        pytest.fail("\n".join([*faults, advice]), pytrace=False)


def test_a_wrong_example_is_found_unless_its_block_is_marked(faults_in):
    program = "```py\n# agent.py\nimport os\nassert os.environ['MOOD'] == 'good'\n```\n"
    right = ["pip install .", "lusser show RUN  # a comment", "export MOOD=good", "python agent.py"]
    wrong = [
        "lusser show nobody",
        "lusser runs --since soon",
        "lusser serve --port many",
        "MOOD=bad python agent.py",
        "python examples/missing.py",
        "curl localhost:4318/api/verdicts --json '{}'",
    ]
    block = "\n".join([*right, *wrong, "```\n"])
    invented = "```console\n$ lusser import steps.csv\nlusser: It never says this.\n```\n"

    assert [fault.splitlines()[0] for fault in faults_in(f"{program}```sh\n{block}")] == wrong
    assert len(faults_in(invented)) == 1
    assert faults_in(f"```shell\n{block}") == []
