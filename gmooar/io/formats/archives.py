"""Takes a table out of a gzip or zip file, with the images that lie beside it."""

import gzip
import io
import zipfile
import zlib
from pathlib import PurePosixPath
from typing import NamedTuple

from gmooar import limits
from gmooar.formatting import listed
from gmooar.io.formats.base import FORMATS, check_size, refuse
from gmooar.io.formats.zips import ZIP, files_in, opened_zip, require_no_password, undamaged
from gmooar.io.images.zipped import ZippedImages, images_among, is_image

_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_TABLE_SUFFIXES = {".csv", ".tsv", ".tab", ".xlsx", ".xlsm", ".parquet", ".arff", ".jsonl", ".ndjson"}
_TABLE_SUFFIXES |= {".dta", ".sav", ".zsav", ".por", ".sas7bdat", ".xpt"}
_TEXT_SUFFIXES = {".txt", ".dat", ".data", ".asc"}
_NOTES = ("readme", "read_me", "license", "licence", "codebook")


class Unpacked(NamedTuple):
    table: bytes | None
    """None if there are only images."""
    warnings: list[str]
    images: ZippedImages | None = None
    catalog: bytes | None = None
    """The value labels of a SAS file, which keeps them in a file of their own."""


def unpacked(data: bytes) -> Unpacked:
    """A workbook, though a zip file, is left as it is."""
    if not (data := _gunzipped(data)).startswith(ZIP):
        return Unpacked(data, [])
    if not _WORKBOOK_PARTS.isdisjoint((archive := opened_zip(data)).namelist()):
        return Unpacked(data, [])
    files = files_in(archive)
    others = [member for member in files if not is_image(member.filename)]
    table = _only_table(others, images := len(images_among(files)))
    catalog = next((member for member in others if member.filename.lower().endswith(".sas7bcat")), None)
    unread = listed([member.filename for member in others if member not in (table, catalog)], 3)
    if table is None:
        return Unpacked(
            None, [f"Read the images of the zip file, and not {unread}."] * bool(unread), ZippedImages(archive)
        )
    content, labels = _extracted(archive, table), _extracted(archive, catalog) if catalog else None
    warnings = [f"Read {table.filename[-60:]!r} of the zip file, and not {unread}."] * bool(unread)
    return Unpacked(content, warnings, ZippedImages(archive, table.filename) if images else None, labels)


def _extracted(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    require_no_password(member)
    check_size(member.file_size)
    with undamaged(), archive.open(member) as file:
        return _gunzipped(file.read(member.file_size))


def _gunzipped(data: bytes) -> bytes:
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limits.FILE_BYTES + 1)
        except (OSError, EOFError, zlib.error):
            raise refuse("the gzip file is cut off or damaged: compress or copy it again") from None
    check_size(len(data))
    return data


def _only_table(files: list[zipfile.ZipInfo], images: int) -> zipfile.ZipInfo | None:
    """Publishers put notes beside a table. Beside many images, several text files are all notes."""
    paths = {member: PurePosixPath(member.filename.lower().removesuffix(".gz")) for member in files}
    candidates = [member for member in files if not paths[member].name.startswith(_NOTES)]
    tables = [member for member in candidates if paths[member].suffix in _TABLE_SUFFIXES]
    texts = [member for member in candidates if paths[member].suffix in _TEXT_SUFFIXES]
    if images >= limits.MIN_ROWS and len(texts) > 1:
        texts = []
    tables = files if len(files) == 1 and not images else tables or texts
    if not tables and not images:
        raise refuse(f"the zip file holds no table: {FORMATS}")
    if len(tables) > 1:
        names = listed([member.filename for member in tables], 5)
        advice = "keep one beside the images" if images else "unpack it, and give one"
        raise refuse(f"the zip file holds {len(tables):,} tables ({names}): {advice}")
    return tables[0] if tables else None
