"""The client's methods for uploaded files."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from gmooar.client.connection import Connection, make_options_form, make_path
from gmooar.io.datasets import Dataset, OptionsLike, ReadOptions
from gmooar.io.table_data import to_file_bytes
from gmooar.schema.service import Page

if TYPE_CHECKING:
    import pandas as pd


class DatasetRoutes(Connection):
    """Uploads, lists and deletes datasets."""

    def upload(
        self,
        file: "str | Path | pd.DataFrame",
        data: "bytes | pd.DataFrame | None" = None,
        options: OptionsLike | None = None,
    ) -> Dataset:
        """Upload a table or a folder of images as a dataset.

        Args:
            file: A DataFrame, or the path of a file or folder. With `data`, it only gives the dataset its name.
            data: A DataFrame or a file's bytes, to upload in place of the file.
            options: How to read the file, such as its `sheet` or `encoding`.

        Returns:
            The dataset, with its columns, its warnings, and the `id` by which a spec names it.
        """
        name = Path(file).name if isinstance(file, str | PathLike) else "table"
        part = (name, to_file_bytes(file if data is None else data))
        response = self._send("POST", "/datasets", files={"file": part}, data=make_options_form(options))
        return Dataset.model_validate_json(response.content)

    def datasets(self, limit: int | None = None, offset: int = 0) -> Page[Dataset]:
        """List the uploaded datasets.

        Args:
            limit: The most datasets to return. The server's default is 50.
            offset: The number of datasets to skip.
        """
        return self._get(Page[Dataset], "/datasets", limit=limit, offset=offset)

    def dataset(self, dataset: str) -> Dataset:
        """Return the dataset whose id is `dataset`."""
        return self._get(Dataset, make_path("datasets", dataset))

    def reread(self, dataset: str, options: OptionsLike) -> Dataset:
        """Read an uploaded file again with other options, which is possible while no run uses it.

        Args:
            dataset: The dataset's id.
            options: How to read the file.

        Returns:
            The dataset as it is now read.
        """
        body = ReadOptions.model_validate(options).model_dump()
        response = self._send("PUT", make_path("datasets", dataset, "options"), json=body)
        return Dataset.model_validate_json(response.content)

    def delete_dataset(self, dataset: str) -> None:
        """Delete the dataset whose id is `dataset`. The server refuses if a run uses it."""
        self._send("DELETE", make_path("datasets", dataset))
