"""The manual against the public surface, both ways. Each finding says what to write, and where.

Only code counts: `spans` and fenced blocks. A name must stand beside its owner, so a new
`Step.task` is not documented by the word `task` in a table about runs.
"""

import re
from dataclasses import dataclass
from functools import cached_property

_FENCE = r"^```.*?^```"
_HANDED_AS = {"FakeClock": "clock", "ToolContext": "context"}  # else the class in lower case
_KNOWN = {  # real, though surface.txt does not list them
    *("lusser.steps", "lusser.otlp", "lusser.sender.service"),  # a logger, and two exported tags
    *("guard.wrap_tool_call", "guard.awrap_tool_call", "result.interruptions"),  # a framework's
    *("--exit-with-parent", "--postgres", "--name"),  # of programs other than `lusser`
}
_OURS = r"(?<![\w./-])lusser(?:_collector)?(?:\.\w+)+\b(?![.*])"


@dataclass
class Passage:
    """A page, a section, or one paragraph, table or example."""

    place: str
    text: str

    @cached_property
    def spans(self):
        prose = re.sub(_FENCE, "", self.text, flags=re.M | re.S)
        return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose)]

    @cached_property
    def code(self):
        return "\n".join([*self.spans, *re.findall(_FENCE, self.text, re.M | re.S)])

    def has(self, name):
        whole = rf"(?<![\w-]){re.escape(name)}(?![\w-])"
        return name in self.code and re.search(whole, self.code)

    def lists(self, name):
        """As `name`, `name(...)` or `name=`."""
        return any(re.match(rf"{name}($|[(=])", span) for span in self.spans)

    def names_command(self, command):
        return self.has(f"lusser {command}") or command in self.spans


class Manual:
    def __init__(self, pages):
        self.pages = [Passage(name, text) for name, text in pages.items()]
        self.sections, self.paragraphs, self.intros = [], [], {}
        for name, text in pages.items():
            self.intros[name] = Passage(name, text.partition("\n## ")[0])
            for part in re.findall(rf"{_FENCE}|^\S.*?(?=\n\n|\Z)", text, re.M | re.S):
                if part.startswith("#") or not self.sections:
                    self.sections.append(Passage(f'{name}, "{part.strip("# ")}"', ""))
                self.sections[-1].text += f"{part}\n\n"
                self.paragraphs.append(Passage(self.sections[-1].place, part))

    def lacks(self, surface):
        """What is public and not documented."""
        for entry, facts in surface.items():
            kind, name = entry.split(maxsplit=1)
            if kind == "command":
                yield from self._command(name, facts)
            elif kind == "python" and not name.endswith("__"):
                owner, _, member = name.rpartition(".")
                is_member = f"python {owner}" in surface
                yield from (self._member if is_member else self._name)(owner, member, surface)
            elif kind == "route":
                for route in (f"{method} {_shown(name)}" for method in facts):
                    yield from self._exactly(route, "docs/reference/routes.md")
            elif kind == "setting":
                yield from self._exactly(name, "docs/reference/settings.md")
            elif kind == "attribute":
                yield from self._exactly(name + "*" * name.endswith("."), "docs/reference/spans.md")
            elif kind == "tag":
                yield from self._exactly(_shown(name), "docs/jaeger-and-grafana.md")

    def _exactly(self, code, where):
        if not any(page.has(code) for page in self.pages):
            yield f"Write `{code}` in {where}."

    def _command(self, command, facts):
        yield from self._exactly(f"lusser {command}", "the section on what it does")
        about = [section for section in self.sections if section.names_command(command)]
        about += [page for page in self.pages if self.intros[page.place].has(f"lusser {command}")]
        for flag in facts:
            if re.fullmatch(r"--[\w-]+", flag) and not any(one.has(flag) for one in about):
                best = max(self.sections, key=lambda one: sum(bool(one.has(f)) for f in facts))
                yield (
                    f"Write `{flag}` in a section that names `lusser {command}`. "
                    f"Most of its options are in {best.place}."
                )

    def _name(self, module, name, surface):
        imported = rf"from {module} import [\w, ]*\b{name}\b"
        is_unique = sum(entry.endswith(f".{name}") for entry in surface) == 1
        if not any(
            page.has(f"{module}.{name}")
            or re.search(imported, page.code)
            or (is_unique and page.has(module) and page.lists(name))
            for page in self.pages
        ):
            yield f"Write `{module}.{name}` in the section on what it does."

    def _member(self, path, member, surface):
        owner = path.rpartition(".")[2]
        used = rf"(?<!lusser\.)\b(?:{owner}|{_object(owner)})\.{member}\b"
        about = [one for one in self.paragraphs if one.has(owner)]
        if any(re.search(used, page.code) for page in self.pages) or any(
            one.lists(member) or _passes(one, owner, member) for one in about
        ):
            return
        others = [one.rpartition(".")[2] for one in surface if one.startswith(f"python {path}.")]
        best = max(self.paragraphs, key=lambda one: sum(bool(one.has(name)) for name in others))
        yield (
            f"Write `{owner}.{member}`, or `{member}` in a paragraph or table that names "
            f"`{owner}`. Most of {path} is in {best.place}."
        )

    def invents(self, surface):
        """What is documented and not public."""
        names = {entry.split(maxsplit=1)[1]: facts for entry, facts in surface.items()}
        known = {*_KNOWN, *map(_shown, names)}
        known |= {name.rsplit(".", cut)[0] for name in names for cut in (1, 2)}  # modules
        members = {".".join(name.split(".")[-2:]) for name in names}
        classes = {member.partition(".")[0] for member in members if member[0].isupper()}
        known |= members
        known |= {re.sub(r"^\w+", lambda found: _object(found[0]), one) for one in members}
        owners = "|".join([*classes, *map(_object, classes)])
        for page in self.pages:
            spans = "\n".join(page.spans)
            found = {
                *re.findall(_OURS, spans),
                *re.findall(rf"(?<![\w./])(?:{owners})\.(?!py\b)\w+", spans),
                *re.findall(r"LUSSER_(?!TEST_)\w*[A-Z]", page.text),
                *re.findall(r"\b(?:GET|POST) (/[\w/]*)", spans),
            }
            for name in sorted(found - known):
                yield (
                    f"{page.place} has `{name}`, which is not in surface.txt. Correct it, or run "
                    "`python -m tests.release.surface`, or list it in _KNOWN in manual.py."
                )
            flags = {
                flag
                for entry, facts in surface.items()
                if entry.startswith("command ") and page.names_command(entry.split()[1])
                for flag in facts
            }
            for flag in sorted(set(re.findall(r"^--[\w-]++(?!\.)", spans, re.M)) - flags - known):
                yield f"{page.place} has `{flag}`, but names no command that takes it. Name one."


def _object(owner):
    """What the manual calls an instance: `step` in `step.ok`."""
    return _HANDED_AS.get(owner, owner.lower())


def _passes(passage, owner, member):
    """As in `Owner(member)` or `Owner(..., member=...)`."""
    return re.search(rf"\b{owner}\((?:[^()\n]*, )?{member}[=,)]", passage.code)


def _shown(path):
    """/api/approvals/{id} is written /api/approvals/ID."""
    return re.sub(r"\{(\w+)\}", lambda found: found[1].upper(), path)
