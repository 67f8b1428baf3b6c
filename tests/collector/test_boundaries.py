"""Rules of the collector's structure that import-linter cannot state."""

import ast
import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FOLDERS = [ROOT / name for name in ("collector", "dashboard", "cli")]
STORE = ROOT / "collector" / "lusser_collector" / "store"
TABLE = re.compile(r"""(?<![\w./])"?(?:store|whole|archive)"?\."?[a-z_{]+""", re.IGNORECASE)


def tables_named(path):
    texts = [path.read_text()]
    if path.suffix == ".py":
        texts = map(text_of, ast.walk(ast.parse(texts[0])))
    return [name for text in texts for name in TABLE.findall(text)]


def text_of(node):
    """A string literal's text, with {} for each field of an f-string."""
    if isinstance(node, ast.JoinedStr):
        return "".join(text_of(part) or "{}" for part in node.values)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def test_only_the_store_names_its_tables():
    paths = [path for it in FOLDERS for kind in ("*.py", "*.sql") for path in it.rglob(kind)]
    named = {path: tables for path in paths if (tables := tables_named(path))}
    assert STORE / "snapshot.py" in named, "the search finds nothing"
    assert {path: it for path, it in named.items() if not path.is_relative_to(STORE)} == {}


def imports_of(path, modules):
    """Includes imports inside functions and those for type checkers."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in modules else node.module for name in names)


def test_no_modules_import_each_other_in_a_circle():
    modules = {
        ".".join(path.relative_to(folder).with_suffix("").parts).removesuffix(".__init__"): path
        for folder in FOLDERS
        for path in folder.rglob("*.py")
    }
    graph = {name: set(imports_of(path, modules)) for name, path in modules.items()}
    assert "lusser_collector.client" in graph["lusser_collector.history.base"]
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))
