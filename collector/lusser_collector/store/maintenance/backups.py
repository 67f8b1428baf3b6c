"""A backup is a folder that is laid out as a home, with a list of its files' checksums."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from lusser.ledger import open_ledger
from lusser.ledger.database import FILE_NAME as LEDGER
from lusser.ledger.maintenance import back_up as back_up_ledger
from lusser.util.fingerprints import KEY_FILE
from lusser.util.home import make_home
from lusser_collector.common.durable import ADDRESS_FILE, flush, put_in_place, write_private
from lusser_collector.errors import BadInput
from lusser_collector.store.archive.parts import FOLDER_NAME, POINTER, Archive
from lusser_collector.store.database import FILE_NAME as DATABASE
from lusser_collector.store.lock import HomeLock
from lusser_collector.store.maintenance.copying import copying
from lusser_collector.store.maintenance.maintenance import Maintenance

MANIFEST = "backup.json"
FORMAT_VERSION = 1

_ABOUT = {"made_at", "archive", "archive_was_in_home", "ledger", "ledger_left_out"}
_SMALL_FILES = ("*.json", KEY_FILE, "spool/**/*", "unsent/**/*")


def back_up(maintenance: Maintenance, target: Path, *, with_archive: bool = True) -> dict[str, Any]:
    """Copies the spool, then the database, then the archive.

    Spans move in that order, so none is missed.
    """
    home, archive = maintenance.home, maintenance.archive
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise BadInput(f"{target} exists. Name a new or empty folder for the backup.")
    if any(target.resolve().is_relative_to(kept.resolve()) for kept in (home, archive.root)):
        raise BadInput(f"{target} is inside what is being backed up. Name a folder elsewhere.")
    if with_archive:
        archive.check()
    is_there = target.is_dir()  # it may be a mount point, which cannot be replaced
    with maintenance.cursor() as cursor, _draft(target if is_there else target.parent) as draft:
        left_out = {ADDRESS_FILE, POINTER} if with_archive else {ADDRESS_FILE}
        for path in [path for pattern in _SMALL_FILES for path in home.glob(pattern)]:
            if path.is_file() and path.name not in left_out and path.suffix != ".lock":
                with suppress(FileNotFoundError):  # a spool file that was just ingested
                    _copy(path, draft / path.relative_to(home))
        with copying(cursor, draft / DATABASE) as copy:
            copy.finish()
        if with_archive:
            _copy_archive(archive, Archive(draft / FOLDER_NAME))
        ledger = open_ledger(home=home)
        has_ledger = back_up_ledger(ledger, draft / LEDGER)
        files = [path for path in sorted(draft.rglob("*")) if path.is_file()]
        about = {
            "format": FORMAT_VERSION,
            "made_at": datetime.now(UTC).isoformat(timespec="seconds"),
            "bytes": sum(path.stat().st_size for path in files),
            "archive": str(archive.root) if (draft / FOLDER_NAME).exists() else None,
            "archive_was_in_home": archive.is_in_home,
            "ledger": ledger.name if has_ledger else None,
            "ledger_left_out": ledger.name if not has_ledger and ledger.exists() else None,
        }
        sums = {path.relative_to(draft).as_posix(): _checksum(path) for path in files}
        write_private(draft / MANIFEST, json.dumps(about | {"files": sums}, indent=2))
        for path in draft.rglob("*"):
            flush(path)
        if is_there:
            _move_in(draft, target, last=MANIFEST)
        else:
            put_in_place(draft, target)
    return about


def restore(backup: Path, home: Path) -> dict[str, Any]:
    """Restore into a home without history. Nothing changes unless every checksum matches."""
    about, sums = _read_manifest(backup)
    lock = HomeLock(make_home(home), "lusser restore")
    try:
        wanted = {DATABASE, f"{DATABASE}.wal", LEDGER, *(Path(name).parts[0] for name in sums)}
        if taken := sorted(name for name in wanted if (home / name).exists()):
            raise BadInput(
                f"{home} already has {taken[0]}. Move that home aside, or set LUSSER_HOME to a "
                "new folder."
            )
        with _draft(home) as draft:
            for name, checksum in sums.items():
                with suppress(FileNotFoundError):
                    _copy(backup / name, draft / name)
                if not (draft / name).exists() or _checksum(draft / name) != checksum:
                    raise BadInput(f"{backup / name} is missing or damaged. Use another backup.")
                flush(draft / name)
            _move_in(draft, home, last=DATABASE)
    finally:
        lock.release()
    return about


def _read_manifest(backup: Path) -> tuple[dict[str, Any], dict[str, str]]:
    try:
        about = json.loads((backup / MANIFEST).read_bytes())
        if about["format"] > FORMAT_VERSION:
            raise BadInput(f"{backup} is a newer Lusser's backup. Upgrade Lusser to restore it.")
        sums = dict(about.pop("files"))
        unsafe = (Path(name).anchor or ".." in Path(name).parts or not name for name in sums)
        if DATABASE in sums and not any(unsafe) and {*about} >= _ABOUT:
            return about, sums
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        pass
    raise BadInput(f"{backup} is not a whole backup. Name a folder that `lusser backup` made.")


def _copy_archive(archive: Archive, copy: Archive) -> None:
    if archive.parts():
        with archive.held():
            for part in archive.parts():
                for source, target in zip(archive.files(part), copy.files(part), strict=True):
                    _copy(source, target)


@contextmanager
def _draft(parent: Path) -> Iterator[Path]:
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".lusser-draft-", dir=parent) as draft:
        yield Path(draft)


def _move_in(draft: Path, folder: Path, last: str) -> None:
    for path in sorted(draft.iterdir(), key=lambda path: path.name == last):
        shutil.move(path, folder / path.name)
    flush(folder)


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    target.chmod(0o600)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
