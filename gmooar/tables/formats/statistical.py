"""Files of Stata, SPSS and SAS, with their value labels."""

import io
import re
from typing import Any

import numpy as np
import pandas as pd

from gmooar.errors import InputError
from gmooar.spec import limits
from gmooar.tables.cells import as_text
from gmooar.tables.formats.base import Columns, check_shape, check_size, refuse

_SIGNATURES = {
    ("Stata", "read_dta"): rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\x00",
    ("SPSS", "read_sav"): rb"\$FL[23]",
    ("SPSS", "read_por"): rb"(?s).{0,120}ASCII SPSS PORT FILE",
    ("SAS", "read_sas7bdat"): rb"\x00{12}\xc2\xea\x81\x60\xb3\x14\x11\xcf",
    ("SAS", "read_xport"): rb"HEADER RECORD\*{7}LIB",
}


def statistical_format(data: bytes) -> tuple[str, str] | None:
    """Return the program that wrote a file and the name of pyreadstat's reader for it, or None for any other file."""
    return next((found for found, signature in _SIGNATURES.items() if re.match(signature, data)), None)


def read_statistical(data: bytes, encoding: str | None, catalog: bytes | None = None) -> Columns:
    """Read a file that has a `statistical_format`.

    Args:
        data: The file.
        encoding: Of its text, if the file states none or the wrong one.
        catalog: The .sas7bcat file in which SAS keeps value labels.

    Raises:
        InputError: If the file is damaged or past a limit.
    """
    import pyreadstat

    found = statistical_format(data)
    assert found is not None
    program, reader = found
    read = getattr(pyreadstat, reader)
    options = {"encoding": encoding} if encoding and reader != "read_por" else {}
    try:
        _, about = read(io.BytesIO(data), metadataonly=True, **options)
        columns = max(len(about.column_names), 1)
        check_shape(about.number_rows or 0, columns)
        # These files may be compressed, and not all state their length. One row too many shows that a limit is passed.
        text_bytes = sum(about.variable_storage_width[name] for name in _stored_as("string", about))
        most_rows = min(limits.ROWS, limits.CELLS // columns, limits.FILE_BYTES // max(text_bytes, 1))
        check_size((about.number_rows or 0) * text_bytes)
        frame, about = read(io.BytesIO(data), row_limit=most_rows + 1, dates_as_pandas_datetime=True, **options)
        check_shape(*frame.shape)
        check_size(len(frame) * text_bytes)
        label_sets = pyreadstat.read_sas7bcat(io.BytesIO(catalog))[1].value_labels if catalog else about.value_labels
    except InputError:
        raise
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError) as error:
        cause = f"the {program} file cannot be read ({str(error)[:100]})"
        raise refuse(f"{cause}: copy it again or, if its letters are the trouble, name its `encoding`") from None

    for name in _stored_as("float", about):
        if frame[name].dtype == "float64":  # 47.1 in single precision would become 47.099998
            frame[name] = frame[name].to_numpy(np.float32).astype(str).astype(float)
    for name in frame.columns[frame.dtypes == "object"]:  # times of day, for one
        frame[name] = frame[name].map(as_text).astype("str")
    labels = {name: label_sets[key] for name, key in about.variable_to_label.items() if key in label_sets}
    return _with_labels(frame, labels)


def _stored_as(storage: str, about: Any) -> list[str]:
    return [name for name, stored in about.readstat_variable_types.items() if stored == storage]


def _with_labels(frame: pd.DataFrame, labels: dict[str, dict[Any, str]]) -> Columns:
    """Show a column's labels if every value has one. An amount with a label for 999 alone stays a number."""
    table = Columns(frame)
    for name, own in labels.items():
        codes = frame[name]
        distinct = codes.dropna().unique().tolist()
        texts = codes.map({code: own.get(code, as_text(code)) for code in distinct}).astype("str")
        table.labelled[name] = {"number": codes, "category": texts}
        if all(code in own or code == "" for code in distinct):
            frame[name] = texts
    return table
