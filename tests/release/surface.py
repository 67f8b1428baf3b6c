"""Everything that a user's program may depend on: each name, with the facts that hold of it.

`python -m tests.release.surface` adds what is new to surface.txt. It never removes anything.
"""

import inspect
import re
import tempfile
import typing
from importlib import import_module
from pathlib import Path
from unittest.mock import MagicMock

import pyarrow as pa
import typer

from lusser import Budget
from lusser.rules import conventions
from lusser.rules.failure_kinds import FAILURE_KINDS
from lusser_cli.main import app
from lusser_collector import Filter, History
from lusser_collector.export.jaeger import tags
from lusser_collector.server.app import make_app
from tests.collector.server.harness import in_thread
from tests.release import stored_home

ROOT = Path(__file__).parents[2]
RECORD = Path(__file__).with_name("surface.txt")
MODULES = (
    *("lusser", "lusser.agent", "lusser.testing", "lusser.trials"),
    *("lusser_collector", "lusser_collector.spark"),
)
ADAPTERS = tuple(
    f"lusser.integrations.{name}" for name in ("langchain", "mcp", "openai_agents", "pydantic_ai")
)

# Users are handed these and never make one, so their constructors are free to change.
_HANDED = "Approval Captured Case FakeClock Result Run Step Tool ToolContext Trial".split()
_PROTOCOLS = ("__call__", "__enter__", "__aenter__")
_ASSIGNED = r"self\.(\w+)(?=(?:, self\.\w+)*(?:: [^=\n]+)? = )"


def python(modules=MODULES):
    for module in map(import_module, modules):
        for name in module.__all__:
            yield from _member(f"python {module.__name__}.{name}", getattr(module, name))


def _member(name, thing):
    if not inspect.isclass(thing):
        yield name, _parameters(thing)
        return
    ours = [base for base in thing.__mro__ if base.__module__.startswith("lusser")]
    bases = [f"is {base.__name__}" for base in thing.__mro__[1:] if issubclass(base, Exception)]
    is_made = any("__init__" in vars(base) for base in ours) and thing.__name__ not in _HANDED
    yield name, [*(_parameters(thing.__init__) if is_made else ()), *bases]
    hooks = {hook for base in thing.__mro__ if base not in ours for hook in vars(base)}
    for attribute in sorted({each for base in ours for each in _attributes(base)} - hooks):
        member = getattr(thing, attribute, None)
        yield f"{name}.{attribute}", _parameters(member) if inspect.isroutine(member) else []


def _attributes(cls):
    assigned = re.findall(_ASSIGNED, inspect.getsource(cls))
    names = {*vars(cls), *inspect.get_annotations(cls), *assigned}
    return {name for name in names if not name.startswith("_") or name in _PROTOCOLS}


def _parameters(function):
    """Each with its place and default. The required ones are one fact, so none can be added."""
    given = inspect.signature(function).parameters.values()
    facts, required = ["async"] * inspect.iscoroutinefunction(function), []
    for place, parameter in enumerate(p for p in given if not re.match("self$|_", p.name)):
        name, default = parameter.name, parameter.default
        if parameter.kind == parameter.VAR_KEYWORD:
            facts += _unpacked(function, parameter)
        elif parameter.kind == parameter.VAR_POSITIONAL:
            facts.append(f"*{name}")
        else:
            at = "" if parameter.kind == parameter.KEYWORD_ONLY else f"@{place}"
            is_plain = isinstance(default, str | int | float | tuple | None)
            facts.append(f"{name}{at}={default!r}" if is_plain else f"{name}{at}")
            required += [name] * (default is parameter.empty)
    return [*facts, f"needs {'+'.join(required) or 'nothing'}"]


def _unpacked(function, parameter):
    """The keywords of `**options: Unpack[Options]`."""
    hint = parameter.annotation
    if isinstance(hint, str):
        hint = eval(hint, function.__globals__)
    if typing.get_origin(hint) is not typing.Unpack:
        return [f"**{parameter.name}"]
    return [*typing.get_args(hint)[0].__annotations__]


def commands():
    root = typer.main.get_command(app)
    for name in root.list_commands(None):
        facts = []
        for option in root.get_command(None, name).params:
            names = (*option.opts, *option.secondary_opts)
            facts += names if names[0].startswith("-") else [names[0].upper()]
            choices = re.findall(r"'([\w-]+)'", str(option.type_descriptor.annotation))
            if "Literal" in str(option.type_descriptor.annotation):
                facts += [f"{names[0]}:{choice}" for choice in choices]
            if option.envvar:
                yield f"setting {option.envvar}", []
        yield f"command {name}", facts


def settings():
    source = "".join(path.read_text() for path in ROOT.glob("*/lusser*/**/*.py"))
    for name in sorted(set(re.findall(r"\bLUSSER_[A-Z_]*[A-Z]\b", source))):
        yield f"setting {name}", []


def metrics():
    with tempfile.TemporaryDirectory() as home, in_thread(Path(home)) as collector:
        page = collector.http("/metrics")[1].decode()
    for name, kind in re.findall(r"# TYPE (lusser_\w+) (\w+)", page):
        yield f"metric {name}", [kind]


def routes():
    for route in make_app(MagicMock()).routes:
        yield f"route {route.path_format}", sorted(route.methods - {"HEAD"})


def attributes():
    names = (value for name, value in vars(conventions).items() if name.isupper())
    for name in sorted(name for name in names if isinstance(name, str) and "." in name):
        yield f"attribute {name}", []
    for name in (*tags.KEYS, *(prefix + "{name}" for prefix in tags.PREFIXES)):
        yield f"tag {name}", []
    yield "values of failure", sorted(FAILURE_KINDS)


def columns():
    with tempfile.TemporaryDirectory() as home:
        found = History(home).sql("""
            select table_name, list(column_name || ':' || data_type order by column_index)
            from duckdb_columns() where schema_name = 'main' and not internal group by all
        """)
    for table, names in zip(*found.to_pydict().values(), strict=True):
        yield f"table {table}", names


def answers():
    """The columns of each table that `History` answers with."""
    with tempfile.TemporaryDirectory() as folder:
        history = History(stored_home.unpack(stored_home.KEPT[-1], Path(folder)))
        given = {
            "run_id": "paid",
            "entry": 1,
            "base": Filter(version="v1"),
            "candidate": Filter(version="v2"),
            "budget": Budget(max_calls=1),
        }
        for name, method in inspect.getmembers(history, inspect.ismethod):
            signature = inspect.signature(method)
            needed = [p.name for p in signature.parameters.values() if p.default is p.empty]
            gives_table = signature.return_annotation in (pa.Table, "pa.Table")
            if gives_table and not name.startswith("_") and given.keys() >= {*needed}:
                yield f"answer History.{name}", method(*map(given.get, needed)).column_names


def current():
    parts = (python, commands, settings, metrics, routes, attributes, columns, answers)
    return {name: facts for part in parts for name, facts in part()}


def recorded():
    lines = (line.split(" | ") for line in RECORD.read_text().splitlines())
    return {name: facts for name, *facts in lines}


if __name__ == "__main__":
    record = recorded()
    for name, facts in (current() | dict(python(ADAPTERS))).items():
        record[name] = [*dict.fromkeys([*record.get(name, ()), *facts])]
    RECORD.write_text("".join(" | ".join([name, *record[name]]) + "\n" for name in sorted(record)))
