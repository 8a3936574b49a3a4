"""Opens the SQLite file, and lays out its tables."""

import os
import sqlite3

from rotaq import FormatError

_APPLICATION_ID = int.from_bytes(b"rtqd", "big")
_VERSION = 1
_WAIT_SECONDS = 60  # for another process's transaction

_TABLES = f"""
BEGIN IMMEDIATE;
-- `row` is the document's id in the vector index.
CREATE TABLE IF NOT EXISTS documents (
    row INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, text TEXT NOT NULL, metadata TEXT NOT NULL);
-- Each value in the metadata, so that a filter is a look-up.
CREATE TABLE IF NOT EXISTS fields (
    key TEXT, value, row INTEGER, PRIMARY KEY (key, value, row)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS fields_by_row ON fields (row);
-- See journal.py.
CREATE TABLE IF NOT EXISTS journal (
    step INTEGER PRIMARY KEY, tag INTEGER DEFAULT (random()), kind TEXT, rows BLOB, data BLOB);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {_VERSION};
COMMIT;
"""


def connect(path: str | os.PathLike[str] | None) -> sqlite3.Connection:
    """Opens a store or creates one, and refuses any other file. None gives a temporary one."""
    name = "" if path is None else os.path.abspath(path)
    if name and not os.path.isfile(name):
        open(name, "ab").close()  # unlike SQLite's, this error says what is wrong with the path
    db = sqlite3.connect(name, _WAIT_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        _prepare(db)
    except sqlite3.OperationalError:
        db.close()
        raise
    except sqlite3.DatabaseError as error:
        db.close()
        raise FormatError(f"{name} cannot be opened as a document store: {error}") from error
    return db


def _prepare(db: sqlite3.Connection) -> None:
    application, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    db.execute("PRAGMA synchronous = EXTRA")
    if (application, tables) == (0, 0):
        db.executescript(_TABLES)
    elif application != _APPLICATION_ID:
        raise sqlite3.DatabaseError("it is another program's database")
    elif version != _VERSION:
        raise sqlite3.DatabaseError(f"it has version {version}; upgrade rotaq")
