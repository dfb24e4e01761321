"""Open a zip file within its limits. Nothing is ever unpacked onto a disk."""

import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from gmooar import limits
from gmooar.errors import InputError
from gmooar.io.formats.base import file_error

ZIP = b"PK\x03\x04"
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, OSError, EOFError, RuntimeError, ValueError)
DAMAGED_ZIP = "it is a cut-off workbook or zip file, or a damaged one: save or copy it again"

_ENTRY = b"PK\x01\x02"
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "icon\r")


@contextmanager
def reject_damaged_zip() -> Iterator[None]:
    """Turn the errors that a damaged zip file raises inside the block into an InputError."""
    try:
        yield
    except InputError:
        raise
    except ZIP_ERRORS:
        raise file_error(DAMAGED_ZIP) from None


def open_zip(data: bytes) -> zipfile.ZipFile:
    """Open the zip file `data` in memory.

    Raises:
        InputError: If it is damaged or holds too many files.
    """
    if data.count(_ENTRY) > limits.ZIP_FILES:  # listing millions would take a minute
        raise file_error(f"the zip file holds more than {limits.ZIP_FILES:,} files, which is the limit: use a sample")
    with reject_damaged_zip():
        try:
            return zipfile.ZipFile(io.BytesIO(data), metadata_encoding="utf-8")  # a Mac writes UTF-8 without its flag
        except UnicodeDecodeError:
            return zipfile.ZipFile(io.BytesIO(data))


def split_path(path: str) -> list[str]:
    """Split `path` at either kind of slash, and drop the parts that are empty or "."."""
    return [part for part in path.replace("\\", "/").split("/") if part not in ("", ".")]


def list_files(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """List the files in `archive`, without its folders and the hidden files that a Mac or Windows adds."""
    files = []
    for member in archive.infolist():
        name = member.filename.replace("\\", "/").rpartition("/")[2].lower()
        is_folder = member.filename.endswith(("/", "\\"))
        is_hidden = name.startswith((".", "~$")) or name in _SYSTEM_FILES
        if not (is_folder or is_hidden):
            files.append(member)
    return files


def require_no_password(member: zipfile.ZipInfo) -> None:
    """Raise InputError if the zip file's `member` is encrypted."""
    if member.flag_bits & 1:
        raise file_error("the zip file has a password: unpack it first")
