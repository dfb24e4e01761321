"""Read Stata, SPSS and SAS files, with their value labels."""

import io
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import pandas as pd

from gmooar import limits
from gmooar.io.cells import TEXT, as_text
from gmooar.io.formats.base import FORMATS, Columns, check_shape, check_size, file_error

_SCRIPT = Path(__file__).with_name("readstat_process.py")
_MOST_SECONDS = 600
_SIGNATURES = {
    ("Stata", "read_dta"): rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\x00",
    ("SPSS", "read_sav"): rb"\$FL[23]",
    ("SPSS", "read_por"): rb"(?s).{0,120}ASCII SPSS PORT FILE",
    ("SAS", "read_sas7bdat"): rb"\x00{12}\xc2\xea\x81\x60\xb3\x14\x11\xcf",
    ("SAS", "read_xport"): rb"HEADER RECORD\*{7}LIB",
}


def detect_statistical_format(data: bytes) -> tuple[str, str] | None:
    """Return the program that wrote `data` and the name of pyreadstat's reader for it, or None for any other file."""
    return next((found for found, signature in _SIGNATURES.items() if re.match(signature, data)), None)


def read_statistical(data: bytes, encoding: str | None, catalog: bytes | None = None) -> Columns:
    """Read a file that `detect_statistical_format` recognises.

    Args:
        data: The file.
        encoding: The encoding of its text, if the file states none or the wrong one.
        catalog: The .sas7bcat file in which SAS keeps value labels.

    Raises:
        InputError: If the file is damaged or past a limit.
    """
    found = detect_statistical_format(data)
    assert found is not None
    program, reader = found
    request: dict[str, object] = {"reader": reader, "encoding": encoding, "length": len(data)}
    request |= {"rows": limits.ROWS, "columns": limits.COLUMNS, "cells": limits.CELLS, "bytes": limits.FILE_BYTES}
    command = [sys.executable, "-P", str(_SCRIPT), json.dumps(request)]
    try:
        process = subprocess.run(command, input=data + (catalog or b""), capture_output=True, timeout=_MOST_SECONDS)
    except subprocess.TimeoutExpired:
        raise file_error(
            f"the {program} file was not read in {_MOST_SECONDS} s, and may be damaged: {FORMATS}"
        ) from None
    line, _, table = process.stdout.partition(b"\n")
    last_error_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    facts: dict[str, Any] = {"error": last_error_line or "it is damaged"} if process.returncode else json.loads(line)
    if "error" in facts:
        cause = f"the {program} file cannot be read ({facts['error'][:100]})"
        raise file_error(f"{cause}: copy it again or, if its letters are the trouble, name its `encoding`")
    check_shape(facts["rows"], facts["columns"])
    check_size(facts["rows"] * facts["text_bytes"])
    labels = {name: dict(pairs) for name, pairs in facts["labels"].items()}
    return _apply_labels(pd.read_parquet(io.BytesIO(table)), labels)


def _apply_labels(frame: pd.DataFrame, labels: dict[str, dict[Any, str]]) -> Columns:
    """Replace a column's codes by their labels if every code has one. An amount with a label for 999 stays a number."""
    table = Columns(frame)
    for name, label_by_code in labels.items():
        codes = frame[name]
        distinct = codes.dropna().unique().tolist()
        texts = codes.map({code: label_by_code.get(code, as_text(code)) for code in distinct}).astype(TEXT)
        table.labelled[name] = {"number": codes, "category": texts}
        if all(code in label_by_code or code == "" for code in distinct):
            frame[name] = texts
    return table
