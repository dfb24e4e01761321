"""Uploaded tables."""

from fastapi import APIRouter, UploadFile

from gmooar import limits
from gmooar.io.datasets import Dataset, ReadOptions
from gmooar.schema.service import Page
from gmooar_backend.routes.parameters import Backend, Limit, Offset, Options
from gmooar_backend.turns import READING

router = APIRouter(prefix="/datasets", tags=["datasets"])


@router.post("", status_code=201, dependencies=READING)
def upload(backend: Backend, file: UploadFile, options: Options) -> Dataset:
    name = "".join(filter(str.isprintable, file.filename or ""))[: limits.NAME_LENGTH] or "table"
    return backend.datasets.create(name, file.file.read(), options)


@router.get("")
def list_datasets(backend: Backend, limit: Limit = 50, offset: Offset = 0) -> Page[Dataset]:
    return backend.datasets.page(limit, offset)


@router.get("/{dataset_id}")
def get_dataset(backend: Backend, dataset_id: str) -> Dataset:
    return backend.datasets.get(dataset_id)


@router.put("/{dataset_id}/options", dependencies=READING)
def reread(backend: Backend, dataset_id: str, options: ReadOptions) -> Dataset:
    """Reads the file again, if no run uses it yet."""
    return backend.datasets.reread(dataset_id, options)


@router.delete("/{dataset_id}", status_code=204)
def delete_dataset(backend: Backend, dataset_id: str) -> None:
    backend.datasets.delete(dataset_id)
