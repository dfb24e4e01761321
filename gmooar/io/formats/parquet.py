"""Read Parquet, which is also how a caller's DataFrame comes in."""

import numpy as np
import pandas as pd
import pandas.core.arrays.arrow.extension_types  # or periods and intervals would depend on what ran before
import pyarrow as pa
import pyarrow.parquet as pq

from gmooar.errors import InputError
from gmooar.io.formats.base import Columns, check_shape, check_size, file_error
from gmooar.io.formats.json_lines import ROLE_KEYS, as_cell


def read_parquet(data: bytes) -> Columns:
    """Read the Parquet file `data`. A column of chat messages becomes JSON text.

    Raises:
        InputError: If the file is damaged, is past a limit or has any other nested column.
    """
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        layout = file.metadata
        check_shape(layout.num_rows, layout.num_columns)
        check_size(sum(layout.row_group(group).total_byte_size for group in range(layout.num_row_groups)))
        chats = [column.name for column in file.schema_arrow if _holds_messages(column.type)]
        for column in file.schema_arrow:
            if pa.types.is_nested(column.type) and column.name not in chats:
                raise file_error(f"column {column.name!r} holds lists or records: flatten it or leave it out")
        # Text stays dictionary-encoded: a long value, repeated, would otherwise grow far past the limit.
        table = pq.read_table(pa.BufferReader(data), read_dictionary=file.schema_arrow.names)
        table = table.select([name for name in table.column_names if not name.startswith("__index_level_")])
        for name in chats:
            as_json = pa.array(map(as_cell, table[name].to_pylist()), pa.large_string())
            table = table.set_column(table.column_names.index(name), name, as_json)
        frame = table.to_pandas(ignore_metadata=True, date_as_object=False)
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, TypeError, OverflowError):
        raise file_error("the Parquet file is cut off or damaged: write or copy it again") from None
    return Columns(frame.apply(_remove_nuls) if len(frame) else frame)


def _holds_messages(kind: pa.DataType) -> bool:
    """Tell whether a column of this `kind` holds messages, or lists of them."""
    item = kind.value_type if pa.types.is_list(kind) or pa.types.is_large_list(kind) else kind
    return pa.types.is_struct(item) and any(field.name.lower() in ROLE_KEYS for field in item)


def _remove_nuls(cells: pd.Series) -> pd.Series:
    """Remove NUL characters, with which some databases pad text."""
    if cells.dtype == "category" and pd.api.types.is_string_dtype(cells.cat.categories):
        texts = cells.cat.categories.str.replace("\0", "")
        codes, distinct = pd.factorize(texts)
        return pd.Series(pd.Categorical.from_codes(np.append(codes, -1)[cells.cat.codes], distinct))
    return cells
