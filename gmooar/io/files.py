"""Read a table's cells from its bytes, in any format. The format is detected from the content."""

from gmooar.io.datasets import ReadOptions
from gmooar.io.formats.arff import is_arff, read_arff
from gmooar.io.formats.base import Columns, Rows
from gmooar.io.formats.decoding import decode_text
from gmooar.io.formats.delimited import read_delimited, sample_rows
from gmooar.io.formats.json_lines import is_json, read_json
from gmooar.io.formats.parquet import read_parquet
from gmooar.io.formats.statistical import detect_statistical_format, read_statistical
from gmooar.io.formats.text_lines import holds_lines, read_lines
from gmooar.io.formats.workbook import read_workbook
from gmooar.io.formats.zips import ZIP


def open_file(
    data: bytes, options: ReadOptions, training: ReadOptions, catalog: bytes | None = None, name: str | None = None
) -> Rows | Columns:
    """Read a file's cells.

    Args:
        data: The file.
        options: How to read it.
        training: The training file's options. They count only where they fit this file.
        catalog: A SAS file's value labels.
        name: The file's name, which may be empty, if it may hold one text on each line. None means that it is a table.

    Raises:
        InputError: If the file is damaged, is in no known format or is past a limit.
    """
    if data.startswith(b"PAR1"):
        return read_parquet(data)
    if data.startswith(ZIP):
        return read_workbook(data, options.sheet, training.sheet)
    if detect_statistical_format(data):
        return read_statistical(data, options.encoding, catalog)
    text, encoding_warnings = decode_text(data, options.encoding, training.encoding)
    content: Rows | Columns
    if options.lines:
        content = read_lines(text, options.header)
    elif is_arff(text):
        content = read_arff(text)
    elif is_json(text):
        content = read_json(text)
    else:
        sample = sample_rows(text)
        if options.lines is None and name is not None and holds_lines(sample, name):
            content = read_lines(text, options.header)
        else:
            content = read_delimited(text, sample.delimiter)
    content.warnings = encoding_warnings + content.warnings
    return content
