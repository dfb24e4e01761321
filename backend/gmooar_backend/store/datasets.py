"""Uploads: each is kept as it came, and as the table that was read from it."""

from functools import lru_cache

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from gmooar.spec.datasets import Dataset, ReadOptions, RunLink
from gmooar.spec.service import Page
from gmooar.tables.reading import listed, read_table
from gmooar.tables.table import Table
from gmooar_backend.store.database import ConflictError, Database
from gmooar_backend.store.files import Files
from gmooar_backend.store.tables import DatasetRow, RunRow, fetch, new_id

_PREVIEW_ROWS = 8
_LINKED_RUNS = 20


def _runs(session: Session, dataset_id: str) -> list[RunLink]:
    query = select(RunRow.id, RunRow.name).where(RunRow.dataset_id == dataset_id).order_by(RunRow.created_at.desc())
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

    def _read(self, dataset_id: str, data: bytes, options: ReadOptions) -> dict[str, object]:
        table = read_table(data, options)
        path = f"datasets/{dataset_id}/{new_id()}.parquet"
        self._files.write(path, table.to_parquet())
        return {
            "rows": len(table.frame),
            "profile": table.profile.model_dump(mode="json"),
            "preview": table.records(slice(_PREVIEW_ROWS)),
            "table_path": path,
        }

    def create(self, name: str, data: bytes, options: ReadOptions) -> Dataset:
        dataset_id = new_id()
        row = DatasetRow(id=dataset_id, name=name, **self._read(dataset_id, data, options))
        self._files.write(f"datasets/{dataset_id}/original", data)
        with self._database.write() as session:
            session.add(row)
        return self.get(dataset_id)

    def reread(self, dataset_id: str, options: ReadOptions) -> Dataset:
        advice = "Upload the file again to read it another way."
        with self._database.read() as session:
            _unused(session, dataset_id, advice)
        values = self._read(dataset_id, self._files.read(f"datasets/{dataset_id}/original"), options)
        with self._database.write() as session:
            row = _unused(session, dataset_id, advice)
            outdated = row.table_path
            for field, value in values.items():
                setattr(row, field, value)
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

    def table(self, dataset_id: str) -> Table:
        with self._database.read() as session:
            path = fetch(session, DatasetRow, dataset_id).table_path
        return self._table_at(path)

    def delete(self, dataset_id: str) -> None:
        with self._database.write() as session:
            session.delete(_unused(session, dataset_id, "Delete them first."))
        self._files.remove(f"datasets/{dataset_id}")
