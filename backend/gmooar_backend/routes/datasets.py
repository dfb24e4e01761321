"""Routes for uploaded tables."""

from fastapi import APIRouter, UploadFile

from gmooar import limits
from gmooar.io.datasets import Dataset, ReadOptions
from gmooar.schema.service import Page
from gmooar_backend.concurrency import UPLOAD_LIMIT
from gmooar_backend.routes.parameters import Backend, Limit, Offset, Options

router = APIRouter(prefix="/datasets", tags=["datasets"])


@router.post("", status_code=201, dependencies=UPLOAD_LIMIT)
def upload(backend: Backend, file: UploadFile, options: Options) -> Dataset:
    """Store a file as a dataset, and describe its columns."""
    name = "".join(filter(str.isprintable, file.filename or ""))[: limits.NAME_LENGTH] or "table"
    return backend.datasets.create(name, file.file.read(), options)


@router.get("")
def list_datasets(backend: Backend, limit: Limit = 50, offset: Offset = 0) -> Page[Dataset]:
    """List the datasets, newest first."""
    return backend.datasets.list_page(limit, offset)


@router.get("/{dataset_id}")
def get_dataset(backend: Backend, dataset_id: str) -> Dataset:
    """Return a dataset's columns, its first rows, and the newest runs that use it."""
    return backend.datasets.get(dataset_id)


@router.put("/{dataset_id}/options", dependencies=UPLOAD_LIMIT)
def reread(backend: Backend, dataset_id: str, options: ReadOptions) -> Dataset:
    """Read a dataset's file again with other options. This is refused once a run uses the dataset."""
    return backend.datasets.reread(dataset_id, options)


@router.delete("/{dataset_id}", status_code=204)
def delete_dataset(backend: Backend, dataset_id: str) -> None:
    """Delete a dataset and its files. This is refused while a run uses the dataset."""
    backend.datasets.delete(dataset_id)
