"""From a file's bytes to its cells, whatever the format. The format is told by content, not by name."""

from gmooar.spec.datasets import ReadOptions
from gmooar.tables.formats.archives import unpacked
from gmooar.tables.formats.arff import is_arff, read_arff
from gmooar.tables.formats.base import Columns, Rows
from gmooar.tables.formats.decoding import decoded
from gmooar.tables.formats.delimited import read_delimited
from gmooar.tables.formats.parquet import read_parquet
from gmooar.tables.formats.workbook import read_workbook
from gmooar.tables.formats.zips import ZIP
from gmooar.tables.images.columns import from_folders
from gmooar.tables.images.zipped import ZippedImages


def open_file(data: bytes, options: ReadOptions, usual: ReadOptions) -> tuple[Rows | Columns, ZippedImages | None]:
    """`usual` are the options of the file that a model learned from. They count only where they fit this one."""
    table, warnings, images = unpacked(data)
    opened: Rows | Columns
    if table is None:
        assert images is not None
        opened = from_folders(images)
    elif table.startswith(b"PAR1"):
        opened = read_parquet(table)
    elif table.startswith(ZIP):
        opened = read_workbook(table, options.sheet, usual.sheet)
    else:
        text, guessed = decoded(table, options.encoding, usual.encoding)
        opened = read_arff(text) if is_arff(text) else read_delimited(text)
        warnings += guessed
    opened.warnings[:0] = warnings
    return opened, images
