"""The manual's examples run, its links lead somewhere, and it leaves nothing out."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.release import surface
from tests.release.surface import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)


def blocks(page, *languages):
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", page.read_text(), re.M | re.S)


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@each([page for page in PAGES if blocks(page, "python")])
def test_the_python_examples_run_in_order(page, tmp_path):
    (tmp_path / "example.py").write_text("\n".join(blocks(page, "python")))

    done = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True)

    assert done.returncode == 0, done.stderr.decode()


@each([page for page in PAGES if blocks(page, "py")])
def test_the_fragments_that_need_a_service_name_only_what_exists(page):
    public = {name.split()[1] for name in surface.recorded()}
    for block in blocks(page, "py"):
        compile(block, page.name, "exec", flags=0x2000)  # which allows `await` at the top level
        for module, names in re.findall(r"^from (lusser\S*) import ([\w, ]*\w)", block, re.M):
            assert {f"{module}.{name}" for name in names.split(", ")} <= public


def test_every_command_that_is_shown_exists_with_its_flags():
    commands = dict(surface.commands())
    lines = re.findall(r"(?:^|[`$] ?)(lusser [a-z][^`\n|]*)", MANUAL.replace("\\\n", ""), re.M)

    assert len(lines) > 50
    for line in lines:
        _, command, *words = shlex.split(line, comments=True)
        flags = {word.partition("=")[0] for word in words if word.startswith("--")}
        assert flags <= {*commands[f"command {command}"], "--help"}, line


def test_every_command_flag_setting_route_and_name_is_in_it():
    wanted = set()
    for entry, facts in surface.recorded().items():
        kind, name = entry.split(maxsplit=1)
        if kind == "command":
            wanted |= {f"lusser {name}", *(f for f in facts if f.startswith("--") and ":" not in f)}
        elif kind in ("setting", "attribute"):
            wanted.add(name)
        elif kind == "route":
            wanted.add(re.sub(r".*\}|/\{\w+\}$", "", name) or name.partition("/{")[0])
        elif kind == "python" and not name.endswith("__"):
            wanted.add(name.rpartition(".")[2])

    missing = sorted(w for w in wanted if not re.search(rf"{re.escape(w)}(?![\w-])", MANUAL))
    assert not missing, " ".join(missing)


def test_it_names_no_setting_that_does_not_exist():
    settings = {f"setting {name}" for name in re.findall(r"LUSSER_(?!TEST_)[A-Z_]*[A-Z]", MANUAL)}

    assert settings - surface.recorded().keys() == set()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each(PAGES)
def test_its_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page_and_installs_from_a_path():
    assert [page.name for page in PAGES[1:] if page.name not in PAGES[0].read_text()] == []
    assert not re.search(
        r"""(pip install|uv add|pipx install) ["']?lusser(?![\w\[\],-]* @)""", MANUAL
    )
