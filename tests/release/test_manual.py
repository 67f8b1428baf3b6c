"""The manual's examples run, its links lead somewhere, and it leaves nothing out."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.release import reference, surface
from tests.release.manual import Manual
from tests.release.surface import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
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
        words = words[: words.index("--")] if "--" in words else words  # then another program
        flags = {word.partition("=")[0] for word in words if word.startswith("--")}
        assert flags <= {*commands[f"command {command}"], "--help"}, line


@pytest.fixture(scope="module")
def manual():
    return Manual({page.relative_to(ROOT).as_posix(): page.read_text() for page in PAGES})


def test_every_command_flag_setting_route_and_name_is_in_it(manual):
    if findings := list(manual.lacks(surface.recorded())):
        pytest.fail("\n".join(findings), pytrace=False)


def test_it_names_nothing_that_does_not_exist(manual):
    if findings := list(manual.invents(surface.recorded())):
        pytest.fail("\n".join(findings), pytrace=False)


@pytest.mark.parametrize(
    ("entry", "facts", "wanted"),
    [
        ("python lusser.Step.task", [], "`Step.task`"),
        ("python lusser.agent.Budget", [], "`lusser.agent.Budget`"),
        ("command restore", ["--strict"], "`--strict` in a section that names `lusser restore`"),
        ("route /api/runs/{id}/approve", ["POST"], "`POST /api/runs/ID/approve`"),
        ("route /api/sql", ["DELETE"], "`DELETE /api/sql`"),
        ("attribute lusser.run.task", [], "`lusser.run.task`"),
    ],
)
def test_the_same_word_elsewhere_does_not_document_a_name(manual, entry, facts, wanted):
    public = {"python lusser.Step": [], "python lusser.Budget": [], entry: facts}

    assert wanted in " ".join(manual.lacks(public))


@pytest.mark.parametrize(
    "code",
    ["lusser.Steps", "step.task", "Budget.calls", "GET /api/who", "LUSSER_HOMES", "--strict"],
)
def test_an_invented_name_is_found(code):
    page = f"# Runs\n\n`lusser runs --flagged` has `step.ok`, `--limit` and `{code}`."
    [finding] = Manual({"page.md": page}).invents(surface.recorded())
    assert finding.startswith(f"page.md has `{code.split()[-1]}`")


def test_the_generated_pages_are_current():
    stale = [path.name for path, text in reference.pages() if path.read_text("utf-8") != text]
    assert not stale, "Run `python -m tests.release.reference`."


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
