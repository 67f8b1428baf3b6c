"""The archive's files: v1/TABLE/day=YYYY-MM-DD/PART.parquet.

A part is one file of each table, with whole runs. It counts from the moment that its `runs` file
is in place. Its name is random, so writers never meet.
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
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from lusser_collector.durable import put_in_place, read_saved, write_private
from lusser_collector.errors import Unavailable

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Cursor

FORMAT_VERSION = 1
FOLDER_NAME = "archive"
POINTER = "archive.json"  # in a home whose archive is elsewhere
TABLES = ("spans", "steps", "model_calls", "verdicts", "traces", "runs")  # in order of writing

_UNFINISHED = "archiving.part"  # in a home: names the part that it is writing
_PARQUET = "(format parquet, compression zstd, row_group_size 32768)"
_LOCK_SECONDS = 600
_DAY = re.compile(r"day=\d{4}-\d\d-\d\d")


class Archive:
    """A part is named by its file's path under a table's folder."""

    def __init__(self, root: Path, *, is_in_home: bool = True) -> None:
        self.root = root
        self.folder = root / f"v{FORMAT_VERSION}"
        self.is_in_home = is_in_home

    @property
    def is_missing(self) -> bool:
        """As when a share is not mounted. The home's own is made when it is first needed."""
        return not self.is_in_home and not self.folder.is_dir()

    def check(self) -> None:
        """Before any work that would be incomplete without the archive."""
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
        """The whole ones. Another table may also have a file of a write that never finished."""
        self.check()
        folder = self.folder / table
        return [
            f"{day}/{name}"
            for day in _names(folder)
            if _DAY.fullmatch(day)
            for name in _names(f"{folder}/{day}")
            if name.endswith(".parquet") and not name.startswith(".")
        ]

    def files(self, table: str, parts: Iterable[str]) -> list[str]:
        folder = self.folder / table
        return [f"{folder}/{part}" for part in parts]

    def scan(self, table: str, parts: Iterable[str]) -> str:
        """What to put after FROM, in DuckDB."""
        return _scan(self.files(table, parts))

    def size(self) -> int:
        total = 0
        for path in self.folder.glob("*/*/*.parquet"):
            with suppress(FileNotFoundError):
                total += path.stat().st_size
        return total

    def write(self, cursor: "Cursor", day: date, selects: Mapping[str, str], home: Path) -> None:
        self.remove_unfinished(home)
        self.root.mkdir(mode=0o700, exist_ok=True)
        name = f"{time.time_ns():x}-{secrets.token_hex(4)}"
        part = f"day={day}/{name}.parquet"
        write_private(home / _UNFINISHED, part)
        try:
            for table in TABLES:
                path = self.folder / table / part
                path.parent.mkdir(parents=True, exist_ok=True)
                _write(cursor, f"select *, '{name}' as part from ({selects[table]})", path)
        finally:
            self.remove_unfinished(home)

    def remove_unfinished(self, home: Path) -> None:
        """What this home's failed or killed write left. Another's may still be under way."""
        self.check()
        if not (note := home / _UNFINISHED).exists():
            return
        if not (self.folder / "runs" / (part := note.read_text("utf-8"))).exists():
            with self.held():
                self._drop(part)
        note.unlink()

    def remove(
        self, cursor: "Cursor", conditions: Mapping[str, str], through: date = date.max
    ) -> None:
        """Rewrite each file, up to that day's, without the rows that meet its table's condition.

        `runs` goes last, so that what an interrupted removal leaves can still be found.
        """

        def due(table: str) -> list[str]:
            return [part for part in self.parts(table) if day_of(part) <= through]

        if not due("spans"):
            return
        with self.held():
            for table in TABLES:
                doomed = conditions[table]
                for part in self._holding(cursor, table, due(table), doomed):
                    kept = f"from {self.scan(table, [part])} where ({doomed}) is not true"
                    _write(cursor, kept, self.folder / table / part)
            empty = due("runs")
            for table in reversed(TABLES):
                empty = sorted({*empty} - self._holding(cursor, table, empty, "true"))
            for part in empty:
                self._drop(part)

    def remove_drafts(self, older_than: float) -> None:
        """A killed writer's. A live one whose draft goes fails, and keeps its runs."""
        for draft in self.folder.glob("*/*/.*.draft"):
            with suppress(FileNotFoundError):
                if time.time() - draft.stat().st_mtime >= older_than:
                    draft.unlink()

    @contextmanager
    def held(self) -> Iterator[None]:
        """No file changes or goes meanwhile. Adding a part needs no lock."""
        try:
            with FileLock(self.root / "removal.lock", timeout=_LOCK_SECONDS):
                yield
        except Timeout:
            raise Unavailable(f"Another collector is pruning {self.root}. Try later.") from None

    def _holding(self, cursor: "Cursor", table: str, parts: list[str], condition: str) -> set[str]:
        if not parts:
            return set()
        sql = f"select distinct filename from {self.scan(table, parts)} where {condition}"
        return {"/".join(Path(file).parts[-2:]) for (file,) in cursor.execute(sql).fetchall()}

    def _drop(self, part: str) -> None:
        for table in reversed(TABLES):
            path = self.folder / table / part
            path.unlink(missing_ok=True)
            _draft_of(path).unlink(missing_ok=True)
            with suppress(OSError):  # the day has other parts
                path.parent.rmdir()


def day_of(part: str) -> date:
    return date.fromisoformat(part.removeprefix("day=").partition("/")[0])


def archive_of(home: Path, chosen: Path | None = None) -> Archive:
    """The home remembers a chosen folder, so that no later command overlooks the archive."""
    pointer, usual = home / POINTER, home / FOLDER_NAME
    remedy = "Delete it, and set LUSSER_ARCHIVE."
    root = read_saved(pointer, FORMAT_VERSION, lambda saved: Path(saved["folder"]), remedy) or usual
    named = chosen or os.environ.get("LUSSER_ARCHIVE")
    if named and (new := Archive(Path(named).expanduser().absolute())).root != root:
        new.check()
        old = Archive(root).parts()
        # A copy left in the home would escape retention and `prune`.
        stays = root == usual and root.resolve() != new.root.resolve()
        if old and (stays or {*old} - {*new.parts()}):
            raise Unavailable(
                f"This home's archive is at {root}. Move its files to {new.root} first, "
                "or leave out --archive and LUSSER_ARCHIVE."
            )
        new.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        new.folder.mkdir(exist_ok=True)
        write_private(pointer, json.dumps({"format": FORMAT_VERSION, "folder": str(new.root)}))
        root = new.root
    return Archive(root, is_in_home=root == usual)


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def _scan(files: Iterable[object]) -> str:
    return f"read_parquet([{', '.join(map(literal, files))}], hive_partitioning = false)"


def _write(cursor: "Cursor", select: str, path: Path) -> None:
    draft = _draft_of(path)
    try:
        cursor.execute(f"copy ({select}) to {literal(draft)} {_PARQUET}")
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
