"""From a table's bytes to its cells, whatever the format. The format is told by content, not by name."""

from gmooar.io.datasets import ReadOptions
from gmooar.io.formats.arff import is_arff, read_arff
from gmooar.io.formats.base import Columns, Rows
from gmooar.io.formats.decoding import decoded
from gmooar.io.formats.delimited import read_delimited
from gmooar.io.formats.json_lines import is_json, read_json
from gmooar.io.formats.parquet import read_parquet
from gmooar.io.formats.statistical import read_statistical, statistical_format
from gmooar.io.formats.workbook import read_workbook
from gmooar.io.formats.zips import ZIP


def open_file(data: bytes, options: ReadOptions, usual: ReadOptions, catalog: bytes | None = None) -> Rows | Columns:
    """Read a file's cells.

    Args:
        data: The file.
        options: How to read it.
        usual: The options of the file that a model learned from. They count only where they fit this one.
        catalog: A SAS file's value labels.
    """
    if data.startswith(b"PAR1"):
        return read_parquet(data)
    if data.startswith(ZIP):
        return read_workbook(data, options.sheet, usual.sheet)
    if statistical_format(data):
        return read_statistical(data, options.encoding, catalog)
    text, guessed = decoded(data, options.encoding, usual.encoding)
    opened = read_arff(text) if is_arff(text) else read_json(text) if is_json(text) else read_delimited(text)
    opened.warnings[:0] = guessed
    return opened
