"""Uploads. Each is stored both as the original file and as the table that was read from it."""

import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from gmooar.formatting import format_list
from gmooar.io.datasets import Dataset, ReadOptions, RunLink
from gmooar.io.reading import read_table, read_verbatim
from gmooar.io.table import Table, TableFile
from gmooar.schema.service import Page
from gmooar_backend.store.database import ConflictError, Database, NotFoundError, Now
from gmooar_backend.store.disk import use_disk_reserve
from gmooar_backend.store.files import Files, read_with_retry
from gmooar_backend.store.removals import finish_removal, note_removal, remove_unless_kept
from gmooar_backend.store.tables import DatasetRow, RemovalRow, RunRow, fetch, new_id

_PREVIEW_ROWS = 8
_LINKED_RUNS = 20
_READS_AT_ONCE = 4


def get_original_path(dataset_id: str) -> str:
    """Return the path in the file store of the unchanged upload of the dataset `dataset_id`."""
    return f"datasets/{dataset_id}/original"


def _list_folders(dataset_id: str) -> list[str]:
    return [f"datasets/{dataset_id}", f"descriptions/{dataset_id}"]


def _make_paths(dataset_id: str) -> tuple[str, str]:
    """Return new paths for a table and its description. A path never gets other content, so a cache cannot go stale."""
    return f"datasets/{dataset_id}/{new_id()}.parquet", f"descriptions/{dataset_id}/{new_id()}.json"


def get_embeddings_path(dataset_ids: Sequence[str]) -> str:
    """Return the folder for the embeddings of runs on `dataset_ids`. Deleting any of those datasets deletes it."""
    return f"embeddings/{'-'.join(dataset_ids)}"


def _find_runs(session: Session, dataset_id: str) -> list[RunLink]:
    """Return the newest runs that use a dataset, for training or for testing."""
    uses = (RunRow.dataset_id == dataset_id) | (RunRow.test_dataset_id == dataset_id)
    query = select(RunRow.id, RunRow.name).where(uses).order_by(RunRow.created_at.desc())
    return [RunLink(id=run_id, name=name) for run_id, name in session.execute(query.limit(_LINKED_RUNS))]


def _fetch_unused(session: Session, dataset_id: str, remedy: str) -> DatasetRow:
    """Lock and return a dataset's row. If runs use the dataset, raise a ConflictError that ends with `remedy`."""
    row = fetch(session, DatasetRow, dataset_id, lock=True)
    runs = _find_runs(session, dataset_id)
    if runs:
        raise ConflictError(f"runs use this dataset: {format_list([run.name for run in runs])}. {remedy}")
    return row


class _LastTable:
    """A cache of the one table that was read last, keyed by its path."""

    def __init__(self) -> None:
        self._held: tuple[str, Table] | None = None

    @property
    def path(self) -> str | None:
        """The path of the cached table, or None if the cache is empty."""
        held = self._held
        return held[0] if held else None

    def get(self, path: str, read: Callable[[], Table]) -> Table:
        """Return the table at `path`, calling `read` unless it is the cached one."""
        held = self._held
        if held is None or held[0] != path:
            held = self._held = path, read()
        return held[1]

    def clear(self) -> None:
        """Empty the cache."""
        self._held = None


class Datasets:
    """The uploaded datasets. A method that takes a dataset's id raises NotFoundError if there is no such dataset.

    Args:
        database: The database with their rows.
        files: The file store with their files.
    """

    def __init__(self, database: Database, files: Files) -> None:
        self._database = database
        self._files = files
        self._last_table = _LastTable()
        self._last_verbatim = _LastTable()

    def _store_description(self, path: str, profile: dict[str, Any], preview: list[Any]) -> dict[str, object]:
        """Write a dataset's profile and preview to the file store, and return the values that its row then holds.

        Both quote cells, so they stay out of the database, whose logs and backups keep deleted rows beyond our reach.
        """
        self._files.write(path, json.dumps(profile | {"preview": preview}).encode())
        kinds = [{"kind": column["kind"]} for column in profile["columns"]]
        outline = {"options": profile["options"], "columns": kinds}
        return {"profile": outline, "preview": [], "description_path": path}

    def _store_table(self, table: Table, table_path: str, description_path: str) -> dict[str, object]:
        """Write a table and its description to the file store, and return the values that its row then holds."""
        self._files.write(table_path, table.to_parquet())
        profile = table.profile.model_dump(mode="json") | {"sheets": table.sheets and table.sheets.model_dump()}
        preview = table.to_records(slice(_PREVIEW_ROWS))
        description_values = self._store_description(description_path, profile, preview)
        return {"rows": len(table.frame), "table_path": table_path, **description_values}

    def create(self, name: str, data: bytes, options: ReadOptions) -> Dataset:
        """Read an uploaded file, and store it as a dataset.

        Args:
            name: The name to show.
            data: The file's content.
            options: How to read the file.

        Raises:
            InputError: If the file cannot be read as a table.
        """
        table = read_table(data, options, name)
        dataset_id = new_id()
        with remove_unless_kept(self._database, self._files, *_list_folders(dataset_id)) as keep:
            table_path, description_path = _make_paths(dataset_id)
            values = self._store_table(table, table_path, description_path)
            row = DatasetRow(id=dataset_id, name=name, **values)
            self._files.write(get_original_path(dataset_id), data)
            with self._database.write() as session:
                keep(session)
                session.add(row)
        return self.get(dataset_id)

    def reread(self, dataset_id: str, options: ReadOptions) -> Dataset:
        """Read a dataset's original file again, and replace its table.

        Args:
            dataset_id: The dataset's id.
            options: How to read the file now.

        Raises:
            ConflictError: If a run uses the dataset.
            InputError: If the file cannot be read with these options.
        """
        remedy = "Upload the file again to read it another way."

        def locate_original() -> str:
            with self._database.read() as session:
                _fetch_unused(session, dataset_id, remedy)
            return get_original_path(dataset_id)

        table = read_table(
            read_with_retry(locate_original, self._files.read), options, self._fetch_row(dataset_id).name
        )
        paths = _make_paths(dataset_id)
        with self._guard_new_files(dataset_id, *paths) as keep:
            values = self._store_table(table, *paths)
            with self._database.write() as session:
                row = _fetch_unused(session, dataset_id, remedy)
                keep(session)
                outdated = note_removal(session, [path for path in (row.table_path, row.description_path) if path])
                for field, value in values.items():
                    setattr(row, field, value)
        finish_removal(self._database, self._files, outdated)
        return self.get(dataset_id)

    @contextmanager
    def _guard_new_files(self, dataset_id: str, *paths: str) -> Iterator[Callable[[Session], None]]:
        """Guard new files of an existing dataset, as `remove_unless_kept` does."""
        try:
            with remove_unless_kept(self._database, self._files, *paths) as keep:
                yield keep
        except NotFoundError:  # it was deleted meanwhile, and our write made its folders again
            for folder in _list_folders(dataset_id):
                self._files.remove(folder)
            raise

    def move_descriptions_out(self) -> None:
        """Move to the file store the previews and profiles that an earlier release kept in the database."""
        with self._database.read() as session:
            ids = session.scalars(select(DatasetRow.id).where(DatasetRow.description_path.is_(None))).all()
        for dataset_id in ids:
            _, path = _make_paths(dataset_id)
            with suppress(NotFoundError), self._guard_new_files(dataset_id, path) as keep:
                old = self._fetch_row(dataset_id)
                values = self._store_description(path, old.profile, old.preview)
                with self._database.write() as session:
                    row = fetch(session, DatasetRow, dataset_id, lock=True)
                    if row.description_path is None:  # otherwise another server was first, and our copy is not kept
                        keep(session)
                        session.add(RemovalRow(path=None, due_at=Now()))
                        for field, value in values.items():
                            setattr(row, field, value)

    def _fetch_row(self, dataset_id: str) -> DatasetRow:
        with self._database.read() as session:
            return fetch(session, DatasetRow, dataset_id)

    def _to_dataset(self, row: DatasetRow, description: dict[str, Any]) -> Dataset:
        with self._database.read() as session:
            runs = _find_runs(session, row.id)
        stored = {field: getattr(row, field) for field in ("id", "name", "rows", "created_at")}
        return Dataset.model_validate(description | stored | {"runs": runs})

    def get(self, dataset_id: str) -> Dataset:
        """Return the description of the dataset `dataset_id`, with the newest runs that use it."""
        row = self._fetch_row(dataset_id)
        if row.description_path is None:
            return self._to_dataset(row, row.profile | {"preview": row.preview})
        description = read_with_retry(lambda: str(self._fetch_row(dataset_id).description_path), self._files.read)
        return self._to_dataset(row, json.loads(description))

    def _get_for_listing(self, row: DatasetRow) -> Dataset | None:
        """Return a dataset for a list, or None if it has just been deleted.

        One whose files are lost is still listed, so that it can be deleted.
        """
        try:
            return self.get(row.id)
        except NotFoundError:
            return None
        except FileNotFoundError:
            lost = {"columns": [], "preview": [], "warnings": ["Its description is lost from the file store."]}
            return self._to_dataset(row, row.profile | lost)

    def list_page(self, limit: int, offset: int) -> Page[Dataset]:
        """Return up to `limit` datasets, newest first, after skipping `offset` of them."""
        with self._database.read() as session:
            query = select(DatasetRow).order_by(DatasetRow.created_at.desc()).limit(limit).offset(offset)
            rows = session.scalars(query).all()
            total = session.execute(select(func.count()).select_from(DatasetRow)).scalar_one()
        with ThreadPoolExecutor(_READS_AT_ONCE) as pool:  # most of the time goes to waiting for a remote store
            datasets = [dataset for dataset in pool.map(self._get_for_listing, rows) if dataset]
        return Page[Dataset](items=datasets, total=total)

    def table(self, dataset_id: str) -> Table:
        """Return the parsed table of the dataset `dataset_id`. The last one is cached."""

        def read(path: str) -> Table:
            return self._last_table.get(path, lambda: Table.from_parquet(self._files.read(path)))

        return read_with_retry(lambda: self._fetch_row(dataset_id).table_path, read)

    def verbatim(self, dataset_id: str) -> Table:
        """Return the table of the dataset `dataset_id` with every cell as unchanged text. The last one is cached."""
        return self._last_verbatim.get(
            self._fetch_row(dataset_id).table_path, lambda: read_verbatim(self.file(dataset_id))
        )

    def file(self, dataset_id: str) -> TableFile:
        """Return the original file of the dataset `dataset_id` with its options, to be read as another table was."""
        data = read_with_retry(lambda: get_original_path(self._fetch_row(dataset_id).id), self._files.read)
        options = ReadOptions.model_validate(self._fetch_row(dataset_id).profile["options"])
        return TableFile(data, options, was_accepted=True)

    def delete(self, dataset_id: str) -> None:
        """Delete the dataset `dataset_id`, its files, and the embeddings that were cached for it.

        Raises:
            ConflictError: If a run uses the dataset.
        """
        with use_disk_reserve(self._database.file):
            with self._database.write() as session:
                session.delete(_fetch_unused(session, dataset_id, "Delete them first."))
                embeddings_pattern = get_embeddings_path([f"*{dataset_id}*"])
                notes = note_removal(session, [*_list_folders(dataset_id), embeddings_pattern])
            self.forget_deleted()
            finish_removal(self._database, self._files, notes)

    def forget_deleted(self) -> None:
        """Drop from memory a table whose dataset has been deleted, by this server or another."""
        for cache in (self._last_table, self._last_verbatim):
            path = cache.path
            if path is not None:
                with self._database.read() as session:
                    if session.scalar(select(DatasetRow.id).where(DatasetRow.table_path == path)) is None:
                        cache.clear()
