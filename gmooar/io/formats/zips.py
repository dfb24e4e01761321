"""Opens a zip file within its limits. Nothing is ever unpacked onto a disk."""

import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from gmooar import limits
from gmooar.errors import InputError
from gmooar.io.formats.base import refuse

ZIP = b"PK\x03\x04"
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, OSError, EOFError, RuntimeError, ValueError)
DAMAGED_ZIP = "it is a cut-off workbook or zip file, or a damaged one: save or copy it again"

_ENTRY = b"PK\x01\x02"
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "icon\r")


@contextmanager
def undamaged() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except ZIP_ERRORS:
        raise refuse(DAMAGED_ZIP) from None


def opened_zip(data: bytes) -> zipfile.ZipFile:
    if data.count(_ENTRY) > limits.ZIP_FILES:  # listing millions would take a minute
        raise refuse(f"the zip file holds more than {limits.ZIP_FILES:,} files, which is the limit: use a sample")
    with undamaged():
        try:
            return zipfile.ZipFile(io.BytesIO(data), metadata_encoding="utf-8")  # a Mac writes it, and does not say so
        except UnicodeDecodeError:
            return zipfile.ZipFile(io.BytesIO(data))


def parts_of(path: str) -> list[str]:
    return [part for part in path.replace("\\", "/").split("/") if part not in ("", ".")]


def files_in(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Without the hidden ones that a Mac or Windows adds."""
    files = (member for member in archive.infolist() if not member.filename.endswith(("/", "\\")))
    names = ((member, member.filename.replace("\\", "/").rpartition("/")[2].lower()) for member in files)
    return [member for member, name in names if not (name.startswith((".", "~$")) or name in _SYSTEM_FILES)]


def require_no_password(member: zipfile.ZipInfo) -> None:
    if member.flag_bits & 1:
        raise refuse("the zip file has a password: unpack it first")
