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
from gmooar.io.table import TableFile


def open_file(file: TableFile, training: ReadOptions, catalog: bytes | None, may_hold_lines: bool) -> Rows | Columns:
    """Read a file's cells.

    Args:
        file: The unpacked file, and how to read it.
        training: The training file's options. They count only where they fit this file.
        catalog: A SAS file's value labels.
        may_hold_lines: Whether it may hold one text on each line, although its options do not say so.

    Raises:
        InputError: If the file is damaged, is in no known format or is past a limit.
    """
    data, options = file.data, file.options
    if data.startswith(b"PAR1"):
        return read_parquet(data)
    if data.startswith(ZIP):
        return read_workbook(data, options.sheet, file.was_accepted)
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
        if options.lines is None and may_hold_lines and holds_lines(sample, file.name):
            content = read_lines(text, options.header)
        else:
            content = read_delimited(text, sample.delimiter)
    content.warnings = encoding_warnings + content.warnings
    return content
