"""Transactions on the memory's file. The only module that imports SQLite.

Each transaction has a connection of its own, so any thread may start one, and none outlives a
restore. The journal is SQLite's rollback journal: WAL is unsafe in the version that Jetsons have.
"""

import fcntl
import os
import shutil
import sqlite3
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from sqlite3 import Connection
from tempfile import TemporaryDirectory

from ..errors import FirstsightError
from ..files import lock_within, opened
from .schema import APPLICATION_ID, STEPS

__all__ = [
    "Connection",
    "UnusableError",
    "changing",
    "copy",
    "counters",
    "create_home",
    "damaged",
    "format_of",
    "reading",
    "replacing",
    "rewrite",
    "writing",
]

LOCK_WAIT_S = 10.0
_KEPT_RECEIPTS = 1024
_REWRITING = ".rewriting-"
_EVERY_CONNECTION = """
    PRAGMA foreign_keys = ON;
    PRAGMA secure_delete = ON;
    PRAGMA synchronous = EXTRA;  -- also syncs the journal's removal, which is the commit
    PRAGMA temp_store = MEMORY;  -- so that reading needs no disk space
"""
_NEW_FILE = """
    PRAGMA page_size = 16384;  -- ten vectors a page, with little waste
    PRAGMA auto_vacuum = FULL;
"""


class UnusableError(FirstsightError):
    """The file is damaged, or is no memory."""


@contextmanager
def reading(path: Path) -> Iterator[Connection]:
    """One consistent view. Where there is no memory yet it is empty, and nothing is created."""
    version = 0
    if _exists(path):
        with _connected(path) as connection:
            connection.execute("BEGIN")
            version = _format(connection, path)
            if version == len(STEPS):
                yield connection
                return
    if version == 0:
        with closing(sqlite3.connect(":memory:")) as blank:
            blank.executescript("".join(STEPS.values()))
            yield blank
        return
    with writing(path):
        pass
    with _connected(path) as connection:
        connection.execute("BEGIN")
        yield connection


@contextmanager
def writing(path: Path) -> Iterator[Connection]:
    """One transaction, which first brings the file to the current format."""
    _create(path)
    with _connected(path) as connection:
        if _format(connection, path) == 0:
            connection.executescript(_NEW_FILE)
        with connection:
            connection.execute("BEGIN")
            # Write first: SQLite waits its turn only for a transaction that has not yet read.
            connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            if _format(connection, path) < len(STEPS):
                _migrate(connection)
            yield connection


@contextmanager
def changing(path: Path, receipt: str = "") -> Iterator[Connection]:
    """A transaction that raises the memory's version if it changes any row but a receipt's."""
    with writing(path) as connection:
        before = connection.total_changes
        yield connection
        if connection.total_changes != before:
            connection.execute("UPDATE counters SET version = version + 1")
        if receipt:
            added = connection.execute("INSERT INTO receipts (receipt) VALUES (?)", (receipt,))
            connection.execute(
                "DELETE FROM receipts WHERE id <= ? - ?", (added.lastrowid, _KEPT_RECEIPTS)
            )


def counters(connection: Connection, path: Path) -> tuple[int, int]:
    """The version, and the number of the last provisional name."""
    match connection.execute("SELECT version, provisional_names FROM counters").fetchone():
        case (int(version), int(names)):
            return version, names
    raise damaged(path, "its counters are unreadable")


def create_home(path: Path) -> None:
    with _explained(path):
        path.parent.mkdir(mode=0o770, parents=True, exist_ok=True)


def format_of(path: Path) -> int:
    """0 if nothing was ever stored. Refuses a newer format, and another program's database."""
    if not _exists(path):
        return 0
    with _connected(path) as connection:
        return _format(connection, path)


def copy(path: Path, target: Path) -> None:
    """A snapshot in the same format. The original is only read."""
    _create(target)
    if format_of(path) == 0:
        return
    with _connected(path) as source:
        # Take the read lock here: the backup call would wait for it without limit.
        source.execute("BEGIN")
        _format(source, path)
        with _connected(target) as connection:
            source.backup(connection)


def rewrite(path: Path) -> bool:
    """Replace the file with one built from its live rows. Readers wait only for the renaming.

    False, with the file as it was, if a change came between the two.
    """
    real = path.resolve()
    with _explained(path), ExitStack() as stack:
        with _connected(path) as source:
            watcher, status = stack.enter_context(closing(_connect(path))), real.stat()
            # Writers then wait before they begin. At their commit they would bar readers too.
            watcher.execute("BEGIN IMMEDIATE")
            before = watcher.execute("PRAGMA data_version").fetchone()
            for litter in real.parent.glob(f"{_REWRITING}*"):  # it may hold what is forgotten
                shutil.rmtree(litter, ignore_errors=True)
            stage = TemporaryDirectory(prefix=_REWRITING, dir=real.parent)
            draft = Path(stack.enter_context(stage), real.name)
            source.execute("VACUUM INTO ?", (str(draft),))
            _take_over(draft, status)
            watcher.rollback()
        with _folder_lock(path, fcntl.LOCK_EX) as folder:
            if not (draft.exists() and os.path.samestat(status, real.stat())):
                return False
            watcher.execute("BEGIN EXCLUSIVE")
            if watcher.execute("PRAGMA data_version").fetchone() != before:
                return False
            draft.replace(real)
            os.fsync(folder)
            watcher.rollback()
    return True


def _take_over(draft: Path, status: os.stat_result) -> None:
    """Whoever could use the old file can use the new one, even if root or an operator made it."""
    with draft.open("rb") as file:
        for owner in (status.st_uid, -1):
            with suppress(PermissionError):
                os.fchown(file.fileno(), owner, status.st_gid)
                break
        os.fchmod(file.fileno(), stat.S_IMODE(status.st_mode))
        os.fsync(file.fileno())


@contextmanager
def replacing(path: Path, draft: Path) -> Iterator[None]:
    """Keep every transaction out, and make the draft's counters go on from the file's."""
    with _explained(path), _folder_lock(path, fcntl.LOCK_EX):
        # Where the old version cannot be read, the clock is the best bound on it.
        version, names = int(time.time()) if path.exists() else 0, 0
        # This waits for other programs, and undoes a write that was cut short.
        try:
            with closing(_connect(path)) as connection:
                connection.execute("BEGIN EXCLUSIVE")
                version, names = counters(connection, path)
        except UnusableError:
            pass
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            if "locked" in str(error):  # any other fault is a reason to replace it
                raise
        with closing(_connect(draft)) as connection, connection:
            connection.execute(
                "UPDATE counters SET version = max(version, ?) + 1, "
                "provisional_names = max(provisional_names, ?)",
                (version, names),
            )
        yield


def damaged(path: Path, detail: str) -> UnusableError:
    return UnusableError(
        f"the memory {path} is damaged ({detail})",
        "run: firstsight memory restore BACKUP, or move the file away to start afresh",
    )


def _exists(path: Path) -> bool:
    with _explained(path), suppress(FileNotFoundError):
        path.stat()
        return True
    return False


def _create(path: Path) -> None:
    """SQLite would let every user read the file. Its journal takes the same permissions."""
    create_home(path)
    with _explained(path), suppress(FileExistsError):
        path.resolve().touch(mode=0o660, exist_ok=False)


def _format(connection: Connection, path: Path) -> int:
    owner, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if owner != APPLICATION_ID and (owner or version or tables):
        raise UnusableError(
            f"{path} is another program's database, not a Firstsight memory",
            "move it away, or set FIRSTSIGHT_HOME to another folder",
        )
    if version > len(STEPS):
        raise FirstsightError(
            f"the memory {path} has format {version}, newer than {len(STEPS)}", "upgrade Firstsight"
        )
    if version < 0 or (tables and not version):
        raise damaged(path, "it has no format number")
    return int(version)


def _migrate(connection: Connection) -> None:
    from sqlite_utils import Database, Migrations  # slow to load, and needed only here

    from .summaries import summarize

    database, migrations = Database(connection, execute_plugins=False), Migrations("firstsight")
    for name, script in STEPS.items():

        @migrations(name=name)
        def step(database: Database, script: str = script) -> None:
            database.executescript(script)

    migrations.apply(database)
    for (object_id,) in database.execute("SELECT id FROM objects").fetchall():
        summarize(connection, object_id)  # a damaged object gets none, and can be forgotten
    database.execute(f"PRAGMA user_version = {len(STEPS)}")


@contextmanager
def _connected(path: Path) -> Iterator[Connection]:
    with _explained(path), _folder_lock(path, fcntl.LOCK_SH), closing(_connect(path)) as connection:
        connection.executescript(_EVERY_CONNECTION)
        try:
            yield connection
        except sqlite3.OperationalError as error:
            # SQLite undoes a failed write, and frees its disk space, only at the next read.
            if "locked" not in str(error):
                with suppress(sqlite3.Error):
                    connection.execute("PRAGMA user_version")
            raise


def _connect(path: Path) -> Connection:
    # "rw" never creates the file, and opens one that is write-protected for reading.
    return sqlite3.connect(f"{path.resolve().as_uri()}?mode=rw", LOCK_WAIT_S, uri=True)


@contextmanager
def _folder_lock(path: Path, kind: int) -> Iterator[int]:
    """SQLite's own locks belong to a file, so they cannot guard its replacement by another."""
    with opened(path.resolve().parent) as folder:
        if not lock_within(folder, kind, LOCK_WAIT_S):
            raise _locked(path)
        yield folder


def _locked(path: Path) -> FirstsightError:
    return FirstsightError(
        f"the memory {path} is locked by another process", "let it finish, and try again"
    )


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.DatabaseError, OSError, UnicodeDecodeError) as error:
        # By message, since Python 3.10 does not give SQLite's error codes.
        detail = getattr(error, "strerror", None) or str(error)
        if "locked" in detail:
            raise _locked(path) from error
        if any(sign in detail for sign in ("is full", "I/O error", "No space", "quota")):
            raise FirstsightError(
                f"the disk of {path} is full or failing ({detail})",
                "free some disk space and try again",
            ) from error
        if isinstance(error, OSError) or "readonly" in detail or "unable to open" in detail:
            raise FirstsightError(
                f"the memory {path} is read-only or out of reach ({detail})",
                "check the path, and the permissions of the file and its folder",
            ) from error
        if "too big" in detail:
            raise FirstsightError("a mesh or crop is too large to store", "simplify it") from error
        raise damaged(path, ascii(detail[:100])[1:-1]) from error
