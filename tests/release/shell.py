"""Runs the commands of the manual's `sh` and `console` blocks.

A page's commands run in order, with a simulated home, in a folder that has `examples/` and the
files of `_FILES`. A block of any language that starts with the line `# NAME.EXT` becomes that file.

- `lusser` runs in this process. Only its options are checked if it does not end by itself, names a
  URL, or imports from the reader's own folders, such as `~/logs`.
- `python FILE` runs if the file is there, and `export` holds for the rest of the page.
- `curl` runs if it asks only port 4318, for which a collector on a free port stands in.
- Other programs, such as `pip`, `make` and `docker`, are left out.

`RUN`, `ticket-17` and `3fa85f64` stand for runs, as do other ids of those forms. `ID` is a call
that waits for approval, and a time of day is two hours ago. A `console` block that shows a line
`lusser: ...` expects that error. A block that cannot be run is fenced as `shell`. A page
with a test of its own says so, as in `<!-- Tested by tests/release/test_tutorial.py -->`.
"""

import gzip
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from pathlib import Path
from unittest import mock

import typer

import lusser
from lusser import testing
from lusser.ledger import open_ledger
from lusser_cli.main import BAD_INPUT, app, main
from lusser_collector import History
from tests.release.stored_home import shop
from tests.release.surface import ROOT

_HOUR = 3600
_SERVERS = ("serve", "demo", "guard", "mcp")
_RUN_ID = re.compile(r"(?<![\w/.-])(?:RUN|[a-z]+-\d+|(?=\d*[a-f])[0-9a-f]{4,32})(?![\w/.-])")
_COMMAND = re.compile(r"((?:\w+=(?:'[^']*'|\S*) )*)(lusser|python|export|curl) (.*)", re.S)
_COLLECTOR = re.compile(r"^(?:http://)?(?:localhost|127\.0\.0\.1):4318(?=/)")
_STEPS = "run_id,tool,latency_ms\nr,search,5\nr,search,slow\nr,track,7\n"
_CHAT = [{"role": "user", "content": "Where is A-1?"}, {"role": "assistant", "content": "Here."}]
_EVALUATORS = """
def __getattr__(name):  # an evaluator of any name
    if name.startswith("_"):
        raise AttributeError(name)
    return lambda run: bool(run.steps)
"""
_FILES = {
    "traces/chat.json": json.dumps({"messages": _CHAT}),
    "tools.json": json.dumps([{"name": "search", "input_schema": {"type": "object"}}]),
    "steps.csv": _STEPS,
    "audit.csv": "run_id,success\nv1-0,true\n",  # as the reader has filled it in
    "reviewed.csv": "run_id,success\nv1-1,false\n",
    "query.sql": "select count(*) from runs",
    "evals.py": _EVALUATORS,
}


@dataclass
class Example:
    line: str
    errors: list[str] = field(default_factory=list)  # the `lusser: ` lines that the manual shows


def examples(page):
    if (test := re.search(r"<!-- Tested by (\S+) -->", page)) and (ROOT / test[1]).is_file():
        return []
    found = []
    for language, block in re.findall(r"^```(sh|bash|console)\n(.*?)^```", page, re.M | re.S):
        for line in block.replace("\\\n", "").splitlines():
            if language != "console" or line.startswith("$ "):
                found.append(Example(line.removeprefix("$ ")))
            elif line.startswith("lusser: "):
                found[-1].errors.append(line)
    return [example for example in found if _COMMAND.fullmatch(example.line)]


def write_files_of(page):
    for name, text in re.findall(r"^```\w+\n# (\w+\.\w+)\n(.*?)^```", page, re.M | re.S):
        Path(name).write_text(text, "utf-8")


def prepare(folder, pages):
    """Write the files, and fill LUSSER_HOME."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    for name, text in _FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    (folder / "results.json.gz").write_bytes(gzip.compress(json.dumps(_CHAT).encode()))
    with testing.fake_clock() as clock:
        clock.advance(-30 * _HOUR)
        for version, hours_to_next in (("v1", 26), ("v2", 4)):
            for number in range(12):
                _work(f"{version}-{number}", version, f"task-{number % 3}", works=number > 0)
            clock.advance(hours_to_next * _HOUR)
    _work("for-ann", "v2", "task-0", principal="ann@example.com")
    lines = " ".join(example.line for page in pages for example in examples(page))
    for run_id in sorted({"RUN", *_RUN_ID.findall(lines)}):
        _work(run_id, "v2", "task-0")
    History().count()  # which stores the spooled spans once, for every copy of the home
    # Without the ledger, an example's own program can start a run with one of these ids.
    open_ledger().close()
    for file in Path(os.environ["LUSSER_HOME"]).glob("ledger.sqlite*"):
        file.unlink()


def _waiting_call():
    with shop([]).run("support") as run:
        return run.call("refund", {"order": "A-3", "amount": 30}).approval_id


def _work(run_id, version, task, works=True, principal="sam"):
    labels = {"version": version, "task": task, "principal": principal}
    with lusser.run("support", run_id=run_id, input="Where is my order?", **labels) as run:
        run.record_model("gpt-4o", input_tokens=800, output_tokens=40)
        run.record("search", {"order": "A-1"}, ["A-1"], confidence=0.6)
        run.record("ship", {"order": "A-1"}, "Sent.", failure=None if works else "timeout")
        run.finish(success=works, output="It is on its way.")


def fault_in(example, collector_url):
    """Run it in the working folder. Returns what went wrong, or None."""
    before, program, rest = _COMMAND.fullmatch(example.line).groups()
    words = shlex.split(rest, comments=True)
    words = [*takewhile(lambda word: word not in ("|", "&"), words)]
    if program == "curl":
        return _fault_in_request(words, collector_url)
    source, target = _take(words, "<"), _take(words, ">")
    names_url = "://" in before + " ".join(words)
    if program == "lusser" and (names_url or not _can_run(words)):
        return _fault_in_options(words)
    if names_url:
        return None
    if program == "export":
        return os.environ.update(_settings(words))
    words = [_real(word) for word in words]
    with mock.patch.dict(os.environ, _settings(shlex.split(before))):
        if program == "lusser":
            return _fault_in_lusser(words, source, target, example.errors)
        if words[0].startswith("examples/") or Path(words[0]).is_file():
            return _fault_in_program([sys.executable, *words])
    return None


def _can_run(words):
    if words[0] == "import" and any(word.startswith(("~/", "/")) for word in words):
        return False
    return words[0] not in _SERVERS and "--follow" not in words


def _fault_in_lusser(words, source, target, shown_errors):
    said = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    with ExitStack() as stack:
        given = stack.enter_context(Path(source or os.devnull).open(encoding="utf-8"))
        stack.enter_context(mock.patch("sys.stdin", given))
        stack.enter_context(redirect_stdout(said))
        errors = stack.enter_context(redirect_stderr(io.StringIO()))
        status = main(words)
    if target and target not in _FILES:
        Path(target).write_bytes(said.buffer.getvalue())
    # Status 1 is an answer: a gate failed.
    as_shown = all(line in errors.getvalue() for line in shown_errors)
    if (status >= BAD_INPUT) != bool(shown_errors) or not as_shown:
        return f"status {status}: {errors.getvalue()}"
    return None


def _fault_in_options(words):
    root = typer.main.get_command(app)
    try:
        root.get_command(None, words[0]).make_context(words[0], words[1:])
    except typer.TyperException as error:
        return error.format_message()
    return None


def _fault_in_request(words, collector_url):
    """Every word must be understood, so that no request goes anywhere else."""
    given = iter(words)
    for word in given:
        if word in ("--json", "-d", "--data", "-H", "-X"):
            next(given)
        elif word != "-s" and not _COLLECTOR.match(word):
            return None
    words = [_COLLECTOR.sub(collector_url, word) for word in words]
    return _fault_in_program(["curl", "-q", "-sS", "--noproxy", "*", "--fail-with-body", *words])


def _fault_in_program(command):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=120)
    said = (done.stdout + done.stderr).decode()
    return f"status {done.returncode}: {said}" if done.returncode else None


def _settings(words):
    return {name: _real(value) for name, value in (word.split("=", 1) for word in words)}


def _real(word):
    """What a word stands for. A path outside the working folder is moved into it."""
    if word == "ID":
        return _waiting_call()
    if re.fullmatch(r"\d\d:\d\d", word):
        return f"{datetime.now(UTC) - timedelta(hours=2):%H:%M}"
    return re.sub(r"^(~|\.\.)?/", "elsewhere/", word)


def _take(words, sign):
    """Remove a redirection, and return its file."""
    if sign not in words:
        return None
    place = words.index(sign)
    del words[place]
    return _real(words.pop(place))
