"""Convert a caller's table, however it is given, to the bytes of a file."""

import io
import reprlib
import zipfile
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from gmooar import limits
from gmooar.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

TableData: TypeAlias = "bytes | str | PathLike[str] | pd.DataFrame"


def to_file_bytes(data: TableData) -> bytes:
    """Return `data` as the bytes of a file: a folder is zipped, and a DataFrame is written as Parquet.

    Raises:
        InputError: If `data` is of another type, a folder is past a zip file's limits, or a DataFrame has two
            columns of one name.
    """
    if isinstance(data, bytes | bytearray):
        return bytes(data)
    if isinstance(data, str | PathLike):
        return _zip_folder(Path(data)) if Path(data).is_dir() else Path(data).read_bytes()
    if not hasattr(data, "columns"):
        raise InputError("data", f"must be a DataFrame, a path or a file's bytes, but is {reprlib.repr(data)}")
    from gmooar.io.writing import to_parquet

    return to_parquet(data)


def _zip_folder(folder: Path) -> bytes:
    files, size = [], 0
    for path in folder.rglob("*"):
        if path.is_file() and not any(part.startswith(".") for part in path.relative_to(folder).parts):
            files.append(path)
            size += path.stat().st_size
            if size > limits.ZIP_BYTES or len(files) > limits.ZIP_FILES:
                cause = f"the folder holds over {limits.ZIP_BYTES >> 20:,} MiB or {limits.ZIP_FILES:,} files"
                raise InputError("file", f"{cause}, which are the limits: scale the images down, or use a sample")
    return zip_files((path.relative_to(folder).as_posix(), path.read_bytes()) for path in sorted(files))


def zip_files(files: Iterable[tuple[str, bytes]]) -> bytes:
    """Zip `files`, which are pairs of a name and its content, without timestamps, so equal files give equal bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files:
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()
