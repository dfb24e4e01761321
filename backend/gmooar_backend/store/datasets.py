"""Uploads: each is kept as it came, and as the table that was read from it."""

import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from gmooar.formatting import listed
from gmooar.io.datasets import Dataset, ReadOptions, RunLink
from gmooar.io.reading import read_table, read_verbatim
from gmooar.io.table import Table, TableFile
from gmooar.schema.service import Page
from gmooar_backend.store.database import ConflictError, Database, NotFoundError, Now
from gmooar_backend.store.disk import making_room
from gmooar_backend.store.files import Files, pointed_to
from gmooar_backend.store.removals import finish_removal, note_removal, removed_unless_kept
from gmooar_backend.store.tables import DatasetRow, RemovalRow, RunRow, fetch, new_id

_PREVIEW_ROWS = 8
_LINKED_RUNS = 20
_READS_AT_ONCE = 4


def original_path(dataset_id: str) -> str:
    return f"datasets/{dataset_id}/original"


def _folders(dataset_id: str) -> list[str]:
    return [f"datasets/{dataset_id}", f"descriptions/{dataset_id}"]


def _new_paths(dataset_id: str) -> tuple[str, str]:
    """For a table and its description. A path never gets other content, so a cache cannot go stale."""
    return f"datasets/{dataset_id}/{new_id()}.parquet", f"descriptions/{dataset_id}/{new_id()}.json"


def embeddings_path(dataset_ids: Sequence[str]) -> str:
    """The folder for the embeddings of runs on these datasets. It is deleted with the first of them to go."""
    return f"embeddings/{'-'.join(dataset_ids)}"


def _runs(session: Session, dataset_id: str) -> list[RunLink]:
    uses = (RunRow.dataset_id == dataset_id) | (RunRow.test_dataset_id == dataset_id)
    query = select(RunRow.id, RunRow.name).where(uses).order_by(RunRow.created_at.desc())
    return [RunLink(id=run_id, name=name) for run_id, name in session.execute(query.limit(_LINKED_RUNS))]


def _unused(session: Session, dataset_id: str, advice: str) -> DatasetRow:
    row = fetch(session, DatasetRow, dataset_id, lock=True)
    if runs := _runs(session, dataset_id):
        raise ConflictError(f"runs use this dataset: {listed([run.name for run in runs])}. {advice}")
    return row


class _LastTable:
    """Holds the table that was read last, by its path."""

    def __init__(self) -> None:
        self._held: tuple[str, Table] | None = None

    @property
    def path(self) -> str | None:
        held = self._held
        return held[0] if held else None

    def get(self, path: str, read: Callable[[], Table]) -> Table:
        held = self._held
        if held is None or held[0] != path:
            held = self._held = path, read()
        return held[1]

    def clear(self) -> None:
        self._held = None


class Datasets:
    def __init__(self, database: Database, files: Files) -> None:
        self._database = database
        self._files = files
        self._last_table, self._last_verbatim = _LastTable(), _LastTable()

    def _store_description(self, path: str, profile: dict[str, Any], preview: list[Any]) -> dict[str, object]:
        """Write what quotes a dataset's cells to the file store, and return the values that its row then holds.

        A database keeps what was deleted in its logs and its own backups, where we cannot erase it.
        """
        self._files.write(path, json.dumps(profile | {"preview": preview}).encode())
        outline = {"options": profile["options"], "columns": [{"kind": each["kind"]} for each in profile["columns"]]}
        return {"profile": outline, "preview": [], "description_path": path}

    def _store_table(self, table: Table, table_path: str, description_path: str) -> dict[str, object]:
        self._files.write(table_path, table.to_parquet())
        profile, preview = table.profile.model_dump(mode="json"), table.records(slice(_PREVIEW_ROWS))
        described = self._store_description(description_path, profile, preview)
        return {"rows": len(table.frame), "table_path": table_path, **described}

    def create(self, name: str, data: bytes, options: ReadOptions) -> Dataset:
        table, dataset_id = read_table(data, options), new_id()
        with removed_unless_kept(self._database, self._files, *_folders(dataset_id)) as keep:
            row = DatasetRow(id=dataset_id, name=name, **self._store_table(table, *_new_paths(dataset_id)))
            self._files.write(original_path(dataset_id), data)
            with self._database.write() as session:
                keep(session)
                session.add(row)
        return self.get(dataset_id)

    def reread(self, dataset_id: str, options: ReadOptions) -> Dataset:
        advice = "Upload the file again to read it another way."

        def original() -> str:
            with self._database.read() as session:
                _unused(session, dataset_id, advice)
            return original_path(dataset_id)

        table = read_table(pointed_to(original, self._files.read), options)
        paths = _new_paths(dataset_id)
        with self._adding_to(dataset_id, *paths) as keep:
            values = self._store_table(table, *paths)
            with self._database.write() as session:
                row = _unused(session, dataset_id, advice)
                keep(session)
                outdated = note_removal(session, [path for path in (row.table_path, row.description_path) if path])
                for field, value in values.items():
                    setattr(row, field, value)
        finish_removal(self._database, self._files, outdated)
        return self.get(dataset_id)

    @contextmanager
    def _adding_to(self, dataset_id: str, *paths: str) -> Iterator[Callable[[Session], None]]:
        """As `removed_unless_kept`, for new files of a dataset that exists."""
        try:
            with removed_unless_kept(self._database, self._files, *paths) as keep:
                yield keep
        except NotFoundError:  # it was deleted meanwhile, and our write made its folders again
            for folder in _folders(dataset_id):
                self._files.remove(folder)
            raise

    def move_descriptions_out(self) -> None:
        """Move to the file store the previews and profiles that an earlier release kept in the database."""
        with self._database.read() as session:
            ids = session.scalars(select(DatasetRow.id).where(DatasetRow.description_path.is_(None))).all()
        for dataset_id in ids:
            _, path = _new_paths(dataset_id)
            with suppress(NotFoundError), self._adding_to(dataset_id, path) as keep:
                old = self._row(dataset_id)
                values = self._store_description(path, old.profile, old.preview)
                with self._database.write() as session:
                    row = fetch(session, DatasetRow, dataset_id, lock=True)
                    if row.description_path is None:  # or another server was first, and our copy is not kept
                        keep(session)
                        session.add(RemovalRow(path=None, due_at=Now()))
                        for field, value in values.items():
                            setattr(row, field, value)

    def _row(self, dataset_id: str) -> DatasetRow:
        with self._database.read() as session:
            return fetch(session, DatasetRow, dataset_id)

    def _record(self, row: DatasetRow, description: dict[str, Any]) -> Dataset:
        with self._database.read() as session:
            runs = _runs(session, row.id)
        stored = {field: getattr(row, field) for field in ("id", "name", "rows", "created_at")}
        return Dataset.model_validate(description | stored | {"runs": runs})

    def get(self, dataset_id: str) -> Dataset:
        row = self._row(dataset_id)
        if row.description_path is None:
            return self._record(row, row.profile | {"preview": row.preview})
        description = pointed_to(lambda: str(self._row(dataset_id).description_path), self._files.read)
        return self._record(row, json.loads(description))

    def _listed(self, row: DatasetRow) -> Dataset | None:
        """None if it has just been deleted. One whose files are lost is still listed, so that it can be deleted."""
        try:
            return self.get(row.id)
        except NotFoundError:
            return None
        except FileNotFoundError:
            lost = {"columns": [], "preview": [], "warnings": ["Its description is lost from the file store."]}
            return self._record(row, row.profile | lost)

    def page(self, limit: int, offset: int) -> Page[Dataset]:
        with self._database.read() as session:
            query = select(DatasetRow).order_by(DatasetRow.created_at.desc()).limit(limit).offset(offset)
            rows = session.scalars(query).all()
            total = session.execute(select(func.count()).select_from(DatasetRow)).scalar_one()
        with ThreadPoolExecutor(_READS_AT_ONCE) as pool:  # a remote store's answers take the time
            return Page[Dataset](items=[dataset for dataset in pool.map(self._listed, rows) if dataset], total=total)

    def table(self, dataset_id: str) -> Table:
        def read(path: str) -> Table:
            return self._last_table.get(path, lambda: Table.from_parquet(self._files.read(path)))

        return pointed_to(lambda: self._row(dataset_id).table_path, read)

    def verbatim(self, dataset_id: str) -> Table:
        return self._last_verbatim.get(self._row(dataset_id).table_path, lambda: read_verbatim(self.file(dataset_id)))

    def file(self, dataset_id: str) -> TableFile:
        """As it came, to be read as another table was."""
        data = pointed_to(lambda: original_path(self._row(dataset_id).id), self._files.read)
        return TableFile(data, ReadOptions.model_validate(self._row(dataset_id).profile["options"]))

    def delete(self, dataset_id: str) -> None:
        with making_room(self._database.file):
            with self._database.write() as session:
                session.delete(_unused(session, dataset_id, "Delete them first."))
                notes = note_removal(session, [*_folders(dataset_id), embeddings_path([f"*{dataset_id}*"])])
            self.forget_deleted()
            finish_removal(self._database, self._files, notes)

    def forget_deleted(self) -> None:
        """Drop from memory a table whose dataset has been deleted, by this server or another."""
        for cache in (self._last_table, self._last_verbatim):
            if (path := cache.path) is not None:
                with self._database.read() as session:
                    if session.scalar(select(DatasetRow.id).where(DatasetRow.table_path == path)) is None:
                        cache.clear()
