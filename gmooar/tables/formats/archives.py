"""Takes a table out of a gzip or zip file."""

import gzip
import io
import lzma
import zipfile
import zlib
from pathlib import PurePosixPath

from gmooar.errors import InputError
from gmooar.spec import limits
from gmooar.spec.wording import listed
from gmooar.tables.formats.base import FORMATS, check_size, refuse

ZIP = b"PK\x03\x04"
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, OSError, EOFError, RuntimeError, ValueError)
DAMAGED_ZIP = "it is a cut-off workbook or zip file, or a damaged one: save or copy it again"

_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_TABLE_SUFFIXES = {".csv", ".tsv", ".tab", ".xlsx", ".xlsm", ".parquet", ".arff"}
_TEXT_SUFFIXES = {".txt", ".dat", ".data", ".asc"}
_NOTES = ("readme", "read_me", "license", "licence", "codebook")


def unpacked(data: bytes) -> tuple[bytes, list[str]]:
    """The table's own bytes, and warnings. A workbook, though a zip file, is left as it is."""
    data = _gunzipped(data)
    if data.startswith(ZIP):
        try:
            archive = zipfile.ZipFile(io.BytesIO(data))
            if _WORKBOOK_PARTS.isdisjoint(archive.namelist()):
                member, warnings = _only_table(archive)
                check_size(member.file_size)
                with archive.open(member) as file:
                    return _gunzipped(file.read(member.file_size)), warnings
        except InputError:
            raise
        except ZIP_ERRORS:
            raise refuse(DAMAGED_ZIP) from None
    return data, []


def _gunzipped(data: bytes) -> bytes:
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limits.FILE_BYTES + 1)
        except (OSError, EOFError, zlib.error):
            raise refuse("the gzip file is cut off or damaged: compress or copy it again") from None
    check_size(len(data))
    return data


def _only_table(archive: zipfile.ZipFile) -> tuple[zipfile.ZipInfo, list[str]]:
    """Publishers put notes beside a table, and a Mac hidden files."""
    paths = {member: PurePosixPath(member.filename.lower().removesuffix(".gz")) for member in archive.infolist()}
    files = [member for member, path in paths.items() if not member.is_dir() and not path.name.startswith((".", "~$"))]
    candidates = [member for member in files if not paths[member].name.startswith(_NOTES)]
    by_suffix = ([m for m in candidates if paths[m].suffix in kind] for kind in (_TABLE_SUFFIXES, _TEXT_SUFFIXES))
    tables = files if len(files) == 1 else next(filter(None, by_suffix), [])
    if not tables:
        raise refuse(f"the zip file holds no table: {FORMATS}")
    if len(tables) > 1:
        names = listed([member.filename for member in tables], 5)
        raise refuse(f"the zip file holds {len(tables):,} tables ({names}): unpack it, and give one")
    (table,) = tables
    if table.flag_bits & 1:
        raise refuse("the zip file has a password: unpack it first")
    others = [member.filename for member in files if member is not table]
    return table, [f"Read {table.filename[-60:]!r} of the zip file, and not {listed(others, 3)}."] if others else []
