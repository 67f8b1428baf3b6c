"""Follows the tutorial as a reader does: in one shell, with an editor and Chromium.

Only the ports differ, and the packages are installed already.
"""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests

from lusser_collector import History
from tests.collector.server.harness import wait_until
from tests.release.surface import ROOT
from tests.systems import posix

TUTORIAL = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"^## (\d)\. (.*?)(?=^## )", TUTORIAL, re.M | re.S))


def blocks(text):
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.M | re.S)


class Reader:
    """Types a section's commands, makes its edits, and expects its output. `...` is any text."""

    def __init__(self, shell, screen, folder, address):
        self._shell, self._screen = shell, screen
        self.folder, self.address = folder, address

    def follow(self, section):
        """Gives the commands that did not exit with 0."""
        failed = {}
        for language, text in blocks(SECTIONS[section]):
            text = text.replace("localhost:8000", self.address).replace(":8501", ":...")
            if language == "diff":
                self._edit(text)
            elif language == "text":
                self.wait_for(_pattern(text))
            elif language == "console":
                for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.M):
                    if status := self.type(command, shown):
                        failed[command] = status
        return failed

    def type(self, command, shown=""):
        start = len(self._read())
        self._shell.stdin.write(f'{{ {command}\n}} </dev/null; echo "<exit $?>"\n')
        self._shell.stdin.flush()
        status = int(self.wait_for(r"<exit (\d+)>", start)[1])
        self.wait_for(_pattern(shown), start, seconds=120 if command.endswith("&") else 0)
        return status

    def wait_for(self, pattern, start=0, seconds=120):
        deadline = time.monotonic() + seconds
        while not (found := re.search(pattern, text := self._read()[start:], re.S)):
            assert time.monotonic() < deadline, f"Expected:\n{pattern}\n\nPrinted:\n{text}"
            time.sleep(0.05)
        return found

    def _read(self):
        return self._screen.read_text(encoding="utf-8", errors="replace")

    def _edit(self, diff):
        title, _, changes = diff.partition("\n")
        file = self.folder / title.removeprefix("--- ")
        text = file.read_text(encoding="utf-8")
        for change in re.findall(r"^(?:-.*\n)+(?:\+.*\n)*", changes, re.M):
            old, new = ("".join(re.findall(f"^[{it}](.*\n)", change, re.M)) for it in "-+")
            assert text.count(old) == 1, f"{old}is not once in:\n{text}"
            text = text.replace(old, new)
        file.write_text(text, encoding="utf-8")


def _pattern(shown):
    parts = (part.split() for part in shown.split("..."))
    return ".*?".join(r"\s+".join(map(re.escape, words)) for words in parts if words)


def _listens(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


@pytest.fixture
def reader(tmp_path):
    if not (find_spec("langchain") and shutil.which("curl")):
        pytest.skip("needs LangChain and curl")
    screen = tmp_path / "screen.txt"
    with socket.create_server(("127.0.0.1", 0)) as chat, screen.open("a") as output:
        settings = {
            "HOME": str(tmp_path),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "COLUMNS": "200",
            "MODEL": "",
            "PYTEST_ADDOPTS": "",
            "LANGSMITH_TRACING": "false",
            "no_proxy": "*",
            "UVICORN_FD": str(chat.fileno()),
            **dict.fromkeys(("LUSSER_PORT", "LUSSER_GRPC_PORT", "LUSSER_DASHBOARD_PORT"), "0"),
        }
        with subprocess.Popen(
            ["bash"],
            cwd=ROOT,
            env=os.environ | settings,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            text=True,
            pass_fds=[chat.fileno()],
            start_new_session=True,
        ) as shell:
            try:
                address = f"127.0.0.1:{chat.getsockname()[1]}"
                yield Reader(shell, screen, tmp_path / "lusser-chat", address)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.timeout(600)
@posix("shells")
def test_a_bad_refund_becomes_a_case_that_gates_the_mended_agent(browser, reader):
    def chat(path, **body):
        with requests.Session() as session:
            session.trust_env = False
            url = f"http://{reader.address}{path}"
            return session.request("POST" if body else "GET", url, json=body or None, timeout=60)

    def rows(home, sql):
        table = History(home=reader.folder / home).sql(sql)
        return [tuple(row.values()) for row in table.to_pylist()]

    assert reader.follow("1") | reader.follow("2") == {}
    link, dashboard, id = reader.wait_for(r"((http://\S+)/approvals\?id=(\w+))\s").groups()
    resolved = {"text": "Approved.", "kind": "approval", "status": "resolved", "key": id}
    assert chat("/notices", **resolved).ok  # A forged notice decides nothing.
    assert chat("/chats/kettle", text="Hello?").status_code == 409
    assert chat("/payments").json() == []

    wait_until(lambda: _listens(dashboard), 120)
    page = browser.new_page()
    page.set_default_timeout(120_000)
    page.goto(link)
    page.locator(".exact", has_text="A-1001").wait_for()
    page.get_by_role("button", name="Approve").click()
    reader.wait_for("Approved by")
    assert len(chat("/payments").json()) == 1
    assert chat("/notices", **resolved).ok  # A repeated notice pays nothing more.
    assert reader.follow("3") == {}
    turns = "select conversation, input, output, outcome from runs order by started_at"
    assert rows("production", turns) == [
        ("kettle", "Where is order A-1001?", "Your kettle was delivered.", "completed"),
        (
            "kettle",
            "It arrived broken.",
            "I am sorry. Would you like your money back?",
            "completed",
        ),
        ("kettle", "Yes, please.", "Refunded 25.00.", "completed"),
    ]

    assert reader.follow("4") == {"lusser check --min-score refunded_in_full=1": 1}
    scores = "select name, value, source, input from scores join runs using (run_id) order by name"
    assert rows("production", scores) == [
        ("refunded_in_full", 0, "program", "Yes, please."),
        ("thumbs", 0, "user", "Yes, please."),
    ]

    [(bad,)] = rows("production", "select run_id from scores where name = 'thumbs'")
    page.goto(f"{dashboard}/run?run={bad}")
    page.get_by_text("Test case", exact=True).click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Save as a test case").click()
    assert reader.type(f"lusser case {bad} --output - | cmp - '{download.value.path()}'") == 0

    assert reader.follow("5") == {"pytest -q": 1, "lusser check --version v1 --min-completion 1": 1}
    assert len(chat("/payments").json()) == 1
    assert reader.follow("6") == {}
    assert reader.type("wait") == 0
    trials = "select version, outcome, count(*) from runs where verified group by all order by 1"
    assert rows("trials", trials) == [("v1", "failed", 3), ("v2", "completed", 3)]
    assert rows("production", "select count(*) from runs") == [(3,)]


def test_its_python_is_the_examples():
    source = "".join(file.read_text("utf-8") for file in ROOT.glob("examples/chat/*.py"))
    quoted = [text for language, text in blocks(TUTORIAL) if language == "py"]

    assert quoted
    assert [text for text in quoted if text not in source] == []
