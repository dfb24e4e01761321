"""A script that reads one Stata, SPSS or SAS file with pyreadstat.

It runs in a process of its own, since a damaged file can crash that library's C code. Its argument is a request as
JSON, and its input is the file, followed by any SAS catalog. It writes a line of JSON and then, unless that line has
an `error` or a size past the request's limits, the table as Parquet.
"""

import io
import json
import sys
from typing import Any

import numpy as np
import pandas as pd
import pyreadstat


def read_file(request: dict[str, Any], data: bytes, catalog: bytes) -> tuple[dict[str, Any], pd.DataFrame | None]:
    """Read one file with pyreadstat.

    Args:
        request: The name of pyreadstat's `reader`, an `encoding` or None, and the limits on `rows`, `columns`, `cells`
            and `bytes`.
        data: The file.
        catalog: A SAS file's value labels, or no bytes.

    Returns:
        The table's size and value labels, and the table. If the file states a size past the limits, only that and None.
    """
    read = getattr(pyreadstat, request["reader"])
    options = {"encoding": request["encoding"]} if request["encoding"] and request["reader"] != "read_por" else {}
    _, metadata = read(io.BytesIO(data), metadataonly=True, **options)
    types, columns = metadata.readstat_variable_types, len(metadata.column_names)
    text_bytes = sum(metadata.variable_storage_width[name] for name in types if types[name] == "string")
    facts = {"rows": metadata.number_rows or 0, "columns": columns, "text_bytes": text_bytes}
    most_rows = min(request["rows"], request["cells"] // max(columns, 1), request["bytes"] // max(text_bytes, 1))
    if facts["rows"] > most_rows or columns > request["columns"]:
        return facts, None
    # Not every format states its length. One row too many shows that a limit is passed.
    frame, metadata = read(io.BytesIO(data), row_limit=most_rows + 1, dates_as_pandas_datetime=True, **options)
    for name, cells in frame.items():
        if types[name] == "float" and cells.dtype == "float64":  # 47.1 in single precision would become 47.099998
            frame[name] = cells.to_numpy(np.float32).astype(str).astype(float)
        elif cells.dtype == "object":  # times of day, for one
            frame[name] = cells.astype(str).where(cells.notna())
    label_sets = metadata.value_labels
    if catalog:
        _, catalog_metadata = pyreadstat.read_sas7bcat(io.BytesIO(catalog))
        label_sets = catalog_metadata.value_labels
    labels = {}
    for name, key in metadata.variable_to_label.items():
        label_set = label_sets.get(key) or label_sets.get(key.rstrip(".0123456789"))  # SAS adds a width to the name
        if label_set:
            labels[name] = list(label_set.items())
    return facts | {"rows": len(frame), "labels": labels}, frame


def main() -> None:
    """Read the file on standard input, and write the result to standard output."""
    request = json.loads(sys.argv[1])
    try:
        facts, frame = read_file(request, sys.stdin.buffer.read(request["length"]), sys.stdin.buffer.read())
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError) as error:
        facts, frame = {"error": str(error)}, None
    sys.stdout.buffer.write(json.dumps(facts).encode() + b"\n")
    if frame is not None:
        sys.stdout.buffer.write(frame.to_parquet(index=False))


if __name__ == "__main__":
    main()
