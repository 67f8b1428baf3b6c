"""Old runs as Parquet files, which several collectors write: vN/TABLE/day=YYYY-MM-DD/PART.parquet.

A part is one file of each table, with whole runs and all the contents that they need. It is
complete once its `runs` file exists. Its name is random, so writers never collide.
"""

import json
import os
import re
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path

from filelock import FileLock, Timeout

from lusser_collector.common.durable import put_in_place, read_saved, write_private
from lusser_collector.errors import Unavailable
from lusser_collector.store import contents
from lusser_collector.store.sql import RECORD, Cursor, literal, number

FOLDER_NAME = "archive"
POINTER = "archive.json"  # in a home whose archive is elsewhere
# The tables of each format, in order of writing. Every format is read as it is.
FORMATS = {
    1: ("spans", "steps", "model_calls", "verdicts", "traces", "runs"),
    2: (
        "contents",
        "spans",
        "steps",
        "model_calls",
        "messages",
        "unread",
        "set_aside",
        "verdicts",
        "scores",
        "traces",
        "runs",
    ),
}
FORMAT_VERSION = max(FORMATS)
TABLES = FORMATS[FORMAT_VERSION]

_POINTER_FORMAT = 1
_UNFINISHED = "archiving.part"  # in a home: names the part that it is writing
_BYTES_A_ROW_GROUP = 32 * 2**20
_LOCK_SECONDS = 600
_DAY = re.compile(r"day=\d{4}-\d\d-\d\d")


class Archive:
    """A part is named by its files' path without the table: v2/day=2026-01-31/PART.parquet."""

    def __init__(self, root: Path, *, is_in_home: bool = True) -> None:
        self.root = root
        self.is_in_home = is_in_home
        self._lock = FileLock(root / "removal.lock", timeout=_LOCK_SECONDS)  # re-entrant

    @property
    def is_missing(self) -> bool:
        """Whether an archive outside the home is absent, as when a share is not mounted."""
        return not self.is_in_home and not any((self.root / f"v{it}").is_dir() for it in FORMATS)

    def check(self) -> None:
        """Raises `Unavailable` if the archive is missing or has a newer format."""
        if self.is_missing:
            raise Unavailable(
                f"The archive at {self.root} is missing. Mount it, or set LUSSER_ARCHIVE."
            )
        for name in _names(self.root):
            if re.fullmatch(r"v\d+", name) and int(name[1:]) > FORMAT_VERSION:
                raise Unavailable(
                    f"The archive at {self.root} has format {name[1:]}, and this Lusser reads up "
                    f"to {FORMAT_VERSION}. Upgrade Lusser; the files are untouched."
                )

    def parts(self, table: str = "runs") -> list[str]:
        """The parts that have a file of `table`. Only those with a `runs` file are complete."""
        self.check()
        return [
            f"v{version}/{day}/{name}"
            for version in FORMATS
            for day in _names(f"{self.root}/v{version}/{table}")
            if _DAY.fullmatch(day)
            for name in _names(f"{self.root}/v{version}/{table}/{day}")
            if name.endswith(".parquet") and not name.startswith(".")
        ]

    def path(self, table: str, part: str) -> Path:
        return self.root / part.replace("/", f"/{table}/", 1)

    def files(self, part: str) -> list[Path]:
        return [self.path(table, part) for table in FORMATS[format_of(part)]]

    def scan(self, table: str, parts: Iterable[str]) -> str:
        """What to put after FROM, in DuckDB, for parts of one format."""
        files = ", ".join(literal(self.path(table, part)) for part in parts)
        return f"read_parquet([{files}], hive_partitioning = false)"

    def size(self) -> int:
        total = 0
        for path in self.root.glob("v*/*/*/*.parquet"):
            with suppress(FileNotFoundError):
                total += path.stat().st_size
        return total

    def write(self, cursor: Cursor, day: date, selects: Mapping[str, str], home: Path) -> None:
        """`selects` has the rows of each table but `contents`, which follow from them."""
        self.remove_unfinished(home)
        self.root.mkdir(mode=0o700, exist_ok=True)
        contents.mark_needed(
            cursor, {it: f"({sql})" for it, sql in selects.items()}, "store.contents"
        )
        selects = {**selects, "contents": contents.needed_rows("store.contents")}
        name = f"{time.time_ns():x}-{secrets.token_hex(4)}"
        part = f"v{FORMAT_VERSION}/day={day}/{name}.parquet"
        write_private(home / _UNFINISHED, part)
        try:
            for table in TABLES:
                path = self.path(table, part)
                path.parent.mkdir(parents=True, exist_ok=True)
                _write(cursor, f"select *, '{name}' as part from ({selects[table]})", path)
        finally:
            self.remove_unfinished(home)

    def remove_unfinished(self, home: Path) -> None:
        """Delete what this home's interrupted write left.

        Other homes' writes may still be running.
        """
        self.check()
        if not (note := home / _UNFINISHED).exists():
            return
        part = note.read_text("utf-8")
        part = f"v1/{part}" if part.startswith("day=") else part  # as format 1 wrote the note
        if not self.path("runs", part).exists():
            with self.held():
                self.drop(part)
        note.unlink()

    def remove(
        self, cursor: Cursor, conditions: Mapping[str, str], through: date = date.max
    ) -> None:
        """Rewrite each file, up to that day's, without the rows that meet its table's condition.

        Contents go first and `runs` last, so that a second try finds what a killed one left.
        """

        def due(table: str) -> list[str]:
            return [part for part in self.parts(table) if day_of(part) <= through]

        def kept(table: str, part: str) -> str:
            return f"(from {self.scan(table, [part])} where ({conditions[table]}) is not true)"

        if not due("contents") and not due("spans"):
            return
        with self.held():
            found = {it: self._holding(cursor, it, due(it), sql) for it, sql in conditions.items()}
            for part in {part for table in contents.REFERENCES for part in found[table]}:
                if not (path := self.path("contents", part)).exists():
                    continue
                if not self.path("runs", part).exists():  # another home's unfinished write
                    self.drop(part)
                    found = {table: parts - {part} for table, parts in found.items()}
                    continue
                scan = self.scan("contents", [part])
                contents.mark_needed(
                    cursor, {it: kept(it, part) for it in contents.REFERENCES}, scan
                )
                _write(cursor, contents.needed_rows(scan, "file_row_number"), path)
            for table in TABLES:
                for part in found.get(table, ()):
                    _write(cursor, kept(table, part), self.path(table, part))
            empty = {*due("runs")}
            for table in ("runs", "traces", *RECORD, "steps", "model_calls"):
                having = [part for part in sorted(empty) if table in FORMATS[format_of(part)]]
                empty -= self._holding(cursor, table, having, "true")
            for part in empty:
                self.drop(part)

    def update(self, cursor: Cursor, table: str, condition: str, values: Mapping[str, str]) -> None:
        """Set these columns where the condition holds, in the parts of the present format."""
        if not (parts := by_format(self.parts(table)).get(FORMAT_VERSION)):
            return
        columns = ", ".join(f"if({condition}, {new}, {it}) as {it}" for it, new in values.items())
        with self.held():
            for part in self._holding(cursor, table, parts, condition):
                select = f"select * replace ({columns}) from {self.scan(table, [part])}"
                _write(cursor, select, self.path(table, part))

    def drop(self, part: str) -> None:
        """Delete a part's files. The caller must be inside `held`."""
        for path in reversed(self.files(part)):
            path.unlink(missing_ok=True)
            _draft_of(path).unlink(missing_ok=True)
            with suppress(OSError):  # the day has other parts
                path.parent.rmdir()

    def remove_drafts(self, older_than: float) -> None:
        """Delete the drafts of killed writers.

        A live writer that loses its draft fails and keeps its runs.
        """
        for draft in self.root.glob("v*/*/*/.*.draft"):
            with suppress(FileNotFoundError):
                if time.time() - draft.stat().st_mtime >= older_than:
                    draft.unlink()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Lock the archive against changes and deletions. Adding a part needs no lock."""
        try:
            with self._lock:
                yield
        except Timeout:
            raise Unavailable(f"Another collector is pruning {self.root}. Try later.") from None

    def _holding(self, cursor: Cursor, table: str, parts: list[str], condition: str) -> set[str]:
        found = set()
        for some in by_format(parts).values():
            sql = f"select distinct filename from {self.scan(table, some)} where {condition}"
            paths = [Path(file).parts for (file,) in cursor.execute(sql).fetchall()]
            found |= {f"{version}/{day}/{name}" for *_, version, _, day, name in paths}
        return found


def format_of(part: str) -> int:
    return int(part.partition("/")[0].removeprefix("v"))


def day_of(part: str) -> date:
    return date.fromisoformat(part.split("/")[1].removeprefix("day="))


def by_format(parts: Iterable[str]) -> dict[int, list[str]]:
    found: dict[int, list[str]] = {}
    for part in parts:
        found.setdefault(format_of(part), []).append(part)
    return found


def archive_of(home: Path, chosen: Path | None = None) -> Archive:
    """The home remembers a chosen folder, so that no later command overlooks the archive."""
    pointer, usual = home / POINTER, home / FOLDER_NAME
    remedy = "Delete it, and set LUSSER_ARCHIVE."
    root = (
        read_saved(pointer, _POINTER_FORMAT, lambda saved: Path(saved["folder"]), remedy) or usual
    )
    named = chosen or os.environ.get("LUSSER_ARCHIVE")
    if named and (new := Archive(Path(named).expanduser().absolute())).root != root:
        new.check()
        old = Archive(root).parts()
        # Files left in the home's own archive would escape retention and `prune`.
        stays = root == usual and root.resolve() != new.root.resolve()
        if old and (stays or {*old} - {*new.parts()}):
            raise Unavailable(
                f"This home's archive is at {root}. Move its files to {new.root} first, "
                "or leave out --archive and LUSSER_ARCHIVE."
            )
        new.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not any((new.root / f"v{version}").is_dir() for version in FORMATS):
            # Its absence will show a missing mount.
            (new.root / f"v{FORMAT_VERSION}").mkdir(exist_ok=True)
        write_private(pointer, json.dumps({"format": _POINTER_FORMAT, "folder": str(new.root)}))
        root = new.root
    return Archive(root, is_in_home=root == usual)


def _write(cursor: Cursor, select: str, path: Path) -> None:
    # A row group is held in memory whole, so its rows are as few as the longest row calls for.
    longest = number(cursor, f"select max(strlen(it::varchar)) from ({select}) as it")
    rows = min(max(_BYTES_A_ROW_GROUP // max(longest, 1), 2048), 32_768)
    options = f"(format parquet, compression zstd, row_group_size {rows})"
    draft = _draft_of(path)
    try:
        cursor.execute(f"copy ({select}) to {literal(draft)} {options}")
        put_in_place(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.stem}.draft")


def _names(folder: Path | str) -> list[str]:
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208, as this runs before every query
    except (FileNotFoundError, NotADirectoryError):
        return []
