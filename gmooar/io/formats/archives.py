"""Extract a table from a gzip or zip file, with the images that lie beside it."""

import gzip
import io
import zipfile
import zlib
from pathlib import PurePosixPath
from typing import NamedTuple

from gmooar import limits
from gmooar.formatting import format_list
from gmooar.io.formats.base import FORMATS, check_size, file_error
from gmooar.io.formats.zips import ZIP, list_files, open_zip, reject_damaged_zip, require_no_password
from gmooar.io.images.zipped import ZippedImages, is_image, select_images

_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_TABLE_SUFFIXES = {".csv", ".tsv", ".tab", ".xlsx", ".xlsm", ".parquet", ".arff", ".jsonl", ".ndjson"}
_TABLE_SUFFIXES |= {".dta", ".sav", ".zsav", ".por", ".sas7bdat", ".xpt"}
_TEXT_SUFFIXES = {".txt", ".dat", ".data", ".asc"}
_NOTE_PREFIXES = ("readme", "read_me", "license", "licence", "codebook")


class Unpacked(NamedTuple):
    """The content of a file that may be an archive.

    Attributes:
        table: The table's file, or None if there are only images.
        warnings: On the archive's files that were not read.
        images: The archive's images, if any.
        catalog: The value labels of a SAS file, which keeps them in a file of their own.
    """

    table: bytes | None
    warnings: list[str]
    images: ZippedImages | None = None
    catalog: bytes | None = None


def unpack(data: bytes) -> Unpacked:
    """Unpack `data` if it is a gzip or zip file. A workbook, though a zip file, is left as it is.

    Raises:
        InputError: If the archive is damaged or past a limit, holds several tables, or holds no table and no image.
    """
    data = _gunzip(data)
    if not data.startswith(ZIP):
        return Unpacked(data, [])
    archive = open_zip(data)
    if not _WORKBOOK_PARTS.isdisjoint(archive.namelist()):
        return Unpacked(data, [])
    files = list_files(archive)
    image_count = len(select_images(files))
    others = [member for member in files if not is_image(member.filename)]
    table = _find_table(others, image_count)
    catalog = next((member for member in others if member.filename.lower().endswith(".sas7bcat")), None)
    unread = format_list([member.filename for member in others if member not in (table, catalog)], 3)
    if table is None:
        warnings = [f"Read the images of the zip file, and not {unread}."] if unread else []
        return Unpacked(None, warnings, ZippedImages(archive))
    content = _extract(archive, table)
    labels = _extract(archive, catalog) if catalog else None
    warnings = [f"Read {table.filename[-60:]!r} of the zip file, and not {unread}."] if unread else []
    images = ZippedImages(archive, table.filename) if image_count else None
    return Unpacked(content, warnings, images, labels)


def _extract(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    require_no_password(member)
    check_size(member.file_size)
    with reject_damaged_zip(), archive.open(member) as file:
        return _gunzip(file.read(member.file_size))


def _gunzip(data: bytes) -> bytes:
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limits.FILE_BYTES + 1)
        except (OSError, EOFError, zlib.error):
            raise file_error("the gzip file is cut off or damaged: compress or copy it again") from None
    check_size(len(data))
    return data


def _find_table(files: list[zipfile.ZipInfo], image_count: int) -> zipfile.ZipInfo | None:
    """Find the one table among `files`, or return None if the archive has only images.

    Publishers put notes beside a table. Beside many images, several text files are all taken for notes.
    """
    paths = {member: PurePosixPath(member.filename.lower().removesuffix(".gz")) for member in files}
    candidates = [member for member in files if not paths[member].name.startswith(_NOTE_PREFIXES)]
    tables = [member for member in candidates if paths[member].suffix in _TABLE_SUFFIXES]
    texts = [member for member in candidates if paths[member].suffix in _TEXT_SUFFIXES]
    if image_count >= limits.MIN_ROWS and len(texts) > 1:
        texts = []
    tables = files if len(files) == 1 and not image_count else tables or texts
    if not tables and not image_count:
        raise file_error(f"the zip file holds no table: {FORMATS}")
    if len(tables) > 1:
        names = format_list([member.filename for member in tables], 5)
        remedy = "keep one beside the images" if image_count else "unpack it, and give one"
        raise file_error(f"the zip file holds {len(tables):,} tables ({names}): {remedy}")
    return tables[0] if tables else None
