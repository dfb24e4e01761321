"""Uploads: each is kept as it came, and as the table that was read from it."""

from functools import lru_cache

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from gmooar.spec.datasets import Dataset, ReadOptions, RunLink
from gmooar.spec.service import Page
from gmooar.spec.wording import listed
from gmooar.tables.reading import read_table, read_verbatim
from gmooar.tables.table import Table, TableFile
from gmooar_backend.store.database import ConflictError, Database, NotFoundError
from gmooar_backend.store.disk import making_room
from gmooar_backend.store.files import Files, pointed_to
from gmooar_backend.store.tables import DatasetRow, RunRow, fetch, new_id

_PREVIEW_ROWS = 8
_LINKED_RUNS = 20


def original_path(dataset_id: str) -> str:
    return f"datasets/{dataset_id}/original"


def _runs(session: Session, dataset_id: str) -> list[RunLink]:
    uses = (RunRow.dataset_id == dataset_id) | (RunRow.test_dataset_id == dataset_id)
    query = select(RunRow.id, RunRow.name).where(uses).order_by(RunRow.created_at.desc())
    return [RunLink(id=run_id, name=name) for run_id, name in session.execute(query.limit(_LINKED_RUNS))]


def _record(session: Session, row: DatasetRow) -> Dataset:
    stored = {field: getattr(row, field) for field in ("id", "name", "rows", "preview", "created_at")}
    return Dataset.model_validate(row.profile | stored | {"runs": _runs(session, row.id)})


def _unused(session: Session, dataset_id: str, advice: str) -> DatasetRow:
    row = fetch(session, DatasetRow, dataset_id, lock=True)
    if runs := _runs(session, dataset_id):
        raise ConflictError(f"runs use this dataset: {listed([run.name for run in runs])}. {advice}")
    return row


class Datasets:
    def __init__(self, database: Database, files: Files) -> None:
        self._database = database
        self._files = files
        self._table_at = lru_cache(maxsize=1)(lambda path: Table.from_parquet(files.read(path)))
        # A table that is read another way gets another path.
        self._verbatim_at = lru_cache(maxsize=1)(lambda dataset_id, _path: read_verbatim(self.file(dataset_id)))

    def _stored(self, path: str, table: Table) -> dict[str, object]:
        self._files.write(path, table.to_parquet())
        return {
            "rows": len(table.frame),
            "profile": table.profile.model_dump(mode="json"),
            "preview": table.records(slice(_PREVIEW_ROWS)),
            "table_path": path,
        }

    def create(self, name: str, data: bytes, options: ReadOptions) -> Dataset:
        table, dataset_id = read_table(data, options), new_id()
        with self._files.removed_on_failure(folder := f"datasets/{dataset_id}"):
            row = DatasetRow(id=dataset_id, name=name, **self._stored(f"{folder}/{new_id()}.parquet", table))
            self._files.write(original_path(dataset_id), data)
            with self._database.write() as session:
                session.add(row)
        return self.get(dataset_id)

    def reread(self, dataset_id: str, options: ReadOptions) -> Dataset:
        advice, folder = "Upload the file again to read it another way.", f"datasets/{dataset_id}"

        def original() -> str:
            with self._database.read() as session:
                _unused(session, dataset_id, advice)
            return original_path(dataset_id)

        table = read_table(pointed_to(original, self._files.read), options)
        try:
            with self._files.removed_on_failure(path := f"{folder}/{new_id()}.parquet"):
                values = self._stored(path, table)
                with self._database.write() as session:
                    row = _unused(session, dataset_id, advice)
                    outdated = row.table_path
                    for field, value in values.items():
                        setattr(row, field, value)
        except NotFoundError:  # it was deleted meanwhile, and our write made its folder again
            self._files.remove(folder)
            raise
        self._files.remove(outdated)
        return self.get(dataset_id)

    def get(self, dataset_id: str) -> Dataset:
        with self._database.read() as session:
            return _record(session, fetch(session, DatasetRow, dataset_id))

    def page(self, limit: int, offset: int) -> Page[Dataset]:
        with self._database.read() as session:
            rows = session.scalars(
                select(DatasetRow).order_by(DatasetRow.created_at.desc()).limit(limit).offset(offset)
            )
            total = session.execute(select(func.count()).select_from(DatasetRow)).scalar_one()
            return Page[Dataset](items=[_record(session, row) for row in rows.all()], total=total)

    def _table_path(self, dataset_id: str) -> str:
        with self._database.read() as session:
            return fetch(session, DatasetRow, dataset_id).table_path

    def table(self, dataset_id: str) -> Table:
        return pointed_to(lambda: self._table_path(dataset_id), self._table_at)

    def verbatim(self, dataset_id: str) -> Table:
        return self._verbatim_at(dataset_id, self._table_path(dataset_id))

    def file(self, dataset_id: str) -> TableFile:
        """As it came, to be read as another table was."""
        data = pointed_to(lambda: original_path(self.get(dataset_id).id), self._files.read)
        return TableFile(data, self.get(dataset_id).options)

    def delete(self, dataset_id: str) -> None:
        with making_room(self._database.file):
            with self._database.write() as session:
                session.delete(_unused(session, dataset_id, "Delete them first."))
            self._files.remove(f"datasets/{dataset_id}")
