"""Everything stored, as one zip file that restores into any database and any file store.

It holds `backup.json` with the schema's revision and the files that were lost, `rows/TABLE.jsonl`, and
`files/PATH` for what the rows point to.
"""

import itertools
import json
import zipfile
from pathlib import Path, PurePosixPath

from sqlalchemy import Connection, MetaData, Table, inspect, select, update

from gmooar.errors import InputError
from gmooar.runtime.private_files import open_private
from gmooar.storage.manifest import MANIFEST_FILE
from gmooar_backend.store.database import Database
from gmooar_backend.store.datasets import original_path
from gmooar_backend.store.files import Files
from gmooar_backend.store.leases import requeued
from gmooar_backend.store.removals import finish_all_removals
from gmooar_backend.store.tables import RemovalRow, RunRow
from gmooar_migrations import revision_of, revisions, upgrade

_INDEX = "backup.json"
_ROWS_AT_ONCE = 500
_TRIES = 3
_LEFT_OUT = ("alembic_version", "workers", "removals", "sessions")
"""A restore must not bring back a session that has ended since."""


def _tables(connection: Connection) -> dict[str, Table]:
    """As they are in the database, parents first, so that a later release can back up an earlier one's."""
    found = MetaData()
    found.reflect(connection)
    return {table.name: table for table in found.sorted_tables if table.name not in _LEFT_OUT}


def _write(database: Database, files: Files, archive: zipfile.ZipFile) -> list[str]:
    lost = []

    def copy(path: str) -> None:
        try:
            archive.writestr(f"files/{path}", files.read(path))
        except FileNotFoundError:
            lost.append(path)

    with database.engine.connect() as connection:
        if connection.dialect.name == "postgresql":
            connection.execution_options(isolation_level="REPEATABLE READ")
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        if (revision := revision_of(connection)) is None:
            raise InputError("database", "it holds nothing to back up: check --home or GMOOAR_DATABASE_URL")
        tables = _tables(connection)
        runs, datasets = tables["runs"].c, tables["datasets"].c
        for path in connection.scalars(select(runs.checkpoint_path).where(runs.checkpoint_path.is_not(None))).all():
            copy(path)  # first, as a running run soon replaces its checkpoint
        for name, table in tables.items():
            with archive.open(f"rows/{name}.jsonl", "w", force_zip64=True) as lines:
                for row in connection.execute(select(table).execution_options(yield_per=_ROWS_AT_ONCE)).mappings():
                    lines.write(json.dumps(dict(row)).encode() + b"\n")
        models = connection.scalars(select(runs.model_path).where(runs.model_path.is_not(None))).all()
        pointers = [column for column in datasets if column.name in ("table_path", "description_path")]
        uploads = connection.execute(select(datasets.id, *pointers)).all()
    for model in models:
        for path in _model_files(files, model):
            copy(path)
    for dataset, *paths in uploads:
        for path in (*filter(None, paths), original_path(dataset)):
            copy(path)
    archive.writestr(_INDEX, json.dumps({"revision": revision, "lost": lost}))
    return lost


def _model_files(files: Files, model: str) -> list[str]:
    manifest = f"{model}/{MANIFEST_FILE}"
    try:
        return [manifest, *(f"{model}/{name}" for name in json.loads(files.read(manifest))["files"])]
    except (FileNotFoundError, ValueError):  # whatever is left of it
        return list(dict.fromkeys([manifest, *files.under(model)]))


def back_up(database: Database, files: Files, target: Path) -> list[str]:
    """Safe while runs train: the rows are those of one moment. Returns the files that are lost from the store."""
    if target.exists():
        raise InputError("FILE", f"{target} exists: name a new file")
    partial = target.with_name(f"{target.name}.part")
    lost: list[str] = []
    try:
        # A file may only have been replaced or deleted meanwhile, in which case the next try does not want it.
        for _ in range(_TRIES):
            with (
                open_private(partial) as file,
                zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
            ):
                before, lost = lost, _write(database, files, archive)
            if set(lost) <= set(before):
                break
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    return lost


def _read(database: Database, files: Files, archive: zipfile.ZipFile) -> list[str]:
    index = json.loads(archive.read(_INDEX))
    revision = index["revision"]
    paths = [name.removeprefix("files/") for name in archive.namelist() if name.startswith("files/")]
    if any(".." in PurePosixPath(path).parts for path in paths):
        raise InputError("FILE", "it names a file outside the store")
    if revision not in revisions():
        raise InputError("FILE", f"its schema ({revision}) is newer than this gmooar's: upgrade gmooar")
    with database.engine.connect() as connection:
        used = any(connection.execute(select(table).limit(1)).first() for table in _tables(connection).values())
        if used or revision_of(connection) not in (None, revision):
            raise InputError("database", "it is in use: restore into a new home or an empty database")
        was_emptied = inspect(connection).has_table(RemovalRow.__tablename__)
    if was_emptied:
        finish_all_removals(database, files)
    for path in paths:
        files.write(path, archive.read(f"files/{path}"))
    upgrade(database.engine, revision)
    with database.write() as session:
        for name, table in _tables(session.connection()).items():
            with archive.open(f"rows/{name}.jsonl") as lines:
                while rows := [json.loads(line) for line in itertools.islice(lines, _ROWS_AT_ONCE)]:
                    session.execute(table.insert(), rows)
    upgrade(database.engine)
    with database.write() as session:
        session.execute(update(RunRow).where(RunRow.status == "running").values(requeued("Restored from a backup.")))
    return index.get("lost", [])


def restore(database: Database, files: Files, source: Path) -> list[str]:
    """Returns the files that were lost before the backup was made."""
    try:
        with zipfile.ZipFile(source) as archive:
            return _read(database, files, archive)
    except (zipfile.BadZipFile, KeyError) as error:
        raise InputError("FILE", f"{source} is not a whole backup ({error})") from error
