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
from gmooar.storage.slider_files import SLIDER_FILE
from gmooar_backend.store.database import Database
from gmooar_backend.store.datasets import get_original_path
from gmooar_backend.store.files import Files
from gmooar_backend.store.leases import make_requeued_values
from gmooar_backend.store.removals import finish_all_removals
from gmooar_backend.store.tables import RemovalRow, RunRow
from gmooar_migrations import revision_of, revisions, upgrade

_INDEX = "backup.json"
_ROWS_AT_ONCE = 500
_TRIES = 3
_LEFT_OUT = ("alembic_version", "workers", "removals", "sessions")
"""Tables that are not backed up. In particular, a restore must not bring back a session that has ended since."""


def _reflect_tables(connection: Connection) -> dict[str, Table]:
    """Return the tables to back up, parents first.

    They are read from the database itself, so that a later release can back up an earlier release's schema.
    """
    found = MetaData()
    found.reflect(connection)
    return {table.name: table for table in found.sorted_tables if table.name not in _LEFT_OUT}


def _write_archive(database: Database, files: Files, archive: zipfile.ZipFile) -> list[str]:
    """Write the rows and the files that they point to into `archive`, and return the paths that were missing."""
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
        revision = revision_of(connection)
        if revision is None:
            raise InputError("database", "it holds nothing to back up: check --home or GMOOAR_DATABASE_URL")
        tables = _reflect_tables(connection)
        runs = tables["runs"].c
        datasets = tables["datasets"].c
        for path in connection.scalars(select(runs.checkpoint_path).where(runs.checkpoint_path.is_not(None))).all():
            copy(path)  # first, as a running run soon replaces its checkpoint
        for name, table in tables.items():
            with archive.open(f"rows/{name}.jsonl", "w", force_zip64=True) as lines:
                for row in connection.execute(select(table).execution_options(yield_per=_ROWS_AT_ONCE)).mappings():
                    lines.write(json.dumps(dict(row)).encode() + b"\n")
        models = connection.scalars(select(runs.model_path).where(runs.model_path.is_not(None))).all()
        with_slider = (
            set(connection.scalars(select(runs.model_path).where(runs.has_slider))) if "has_slider" in runs else set()
        )
        path_columns = [column for column in datasets if column.name in ("table_path", "description_path")]
        uploads = connection.execute(select(datasets.id, *path_columns)).all()
    for model in models:
        for path in _list_model_files(files, model, model in with_slider):
            copy(path)
    for dataset_id, *paths in uploads:
        for path in paths:
            if path:
                copy(path)
        copy(get_original_path(dataset_id))
    archive.writestr(_INDEX, json.dumps({"revision": revision, "lost": lost}))
    return lost


def _list_model_files(files: Files, model: str, has_slider: bool) -> list[str]:
    """List the files that a model must have, and any others in its folder, such as its slider and its samples."""
    manifest = f"{model}/{MANIFEST_FILE}"
    try:
        names = json.loads(files.read(manifest))["files"]
        listed = [manifest] + [f"{model}/{name}" for name in names]
    except (FileNotFoundError, ValueError):
        listed = [manifest]
    if has_slider:
        listed.append(f"{model}/{SLIDER_FILE}")
    return list(dict.fromkeys([*listed, *files.list_files(model)]))


def back_up(database: Database, files: Files, target: Path) -> list[str]:
    """Write everything that is stored to a zip file. This is safe while runs train, as the rows are of one moment.

    Args:
        database: The database to back up.
        files: The file store to back up.
        target: The new file.

    Returns:
        The paths that rows point to, but that are lost from the file store.

    Raises:
        InputError: If `target` exists, or the database is empty or from a later release.
    """
    if target.exists():
        raise InputError("FILE", f"{target} exists: name a new file")
    partial = target.with_name(f"{target.name}.part")
    lost: list[str] = []
    try:
        # A missing file may just have been replaced or deleted, in which case the next try no longer looks for it.
        for _ in range(_TRIES):
            with (
                open_private(partial) as file,
                zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
            ):
                lost_before = lost
                lost = _write_archive(database, files, archive)
            if set(lost) <= set(lost_before):
                break
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    return lost


def _restore_archive(database: Database, files: Files, archive: zipfile.ZipFile) -> list[str]:
    index = json.loads(archive.read(_INDEX))
    revision = index["revision"]
    paths = [name.removeprefix("files/") for name in archive.namelist() if name.startswith("files/")]
    if any(".." in PurePosixPath(path).parts for path in paths):
        raise InputError("FILE", "it names a file outside the store")
    if revision not in revisions():
        raise InputError("FILE", f"its schema ({revision}) is newer than this gmooar's: upgrade gmooar")
    with database.engine.connect() as connection:
        has_rows = any(
            connection.execute(select(table).limit(1)).first() for table in _reflect_tables(connection).values()
        )
        if has_rows or revision_of(connection) not in (None, revision):
            raise InputError("database", "it is in use: restore into a new home or an empty database")
        may_have_removals = inspect(connection).has_table(RemovalRow.__tablename__)
    if may_have_removals:
        finish_all_removals(database, files)
    for path in paths:
        files.write(path, archive.read(f"files/{path}"))
    upgrade(database.engine, revision)
    with database.write() as session:
        for name, table in _reflect_tables(session.connection()).items():
            with archive.open(f"rows/{name}.jsonl") as lines:
                while rows := [json.loads(line) for line in itertools.islice(lines, _ROWS_AT_ONCE)]:
                    session.execute(table.insert(), rows)
    upgrade(database.engine)
    with database.write() as session:
        session.execute(
            update(RunRow).where(RunRow.status == "running").values(make_requeued_values("Restored from a backup."))
        )
    return index.get("lost", [])


def restore(database: Database, files: Files, source: Path) -> list[str]:
    """Fill an empty database and a file store from a backup. Runs that were running are queued again.

    Args:
        database: The database to fill, which is then migrated to the current schema.
        files: The file store to fill.
        source: A file that `back_up` wrote.

    Returns:
        The paths of the files that were already lost when the backup was made.

    Raises:
        InputError: If the database is in use, or the backup is damaged or from a later release.
    """
    try:
        with zipfile.ZipFile(source) as archive:
            return _restore_archive(database, files, archive)
    except (zipfile.BadZipFile, KeyError) as error:
        raise InputError("FILE", f"{source} is not a whole backup ({error})") from error
