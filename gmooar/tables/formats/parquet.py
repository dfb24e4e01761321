"""Parquet, which is also how a caller's DataFrame comes in."""

import numpy as np
import pandas as pd
import pandas.core.arrays.arrow.extension_types  # or periods and intervals would depend on what ran before
import pyarrow as pa
import pyarrow.parquet as pq

from gmooar.errors import InputError
from gmooar.tables.formats.base import Columns, check_shape, check_size, refuse


def read_parquet(data: bytes) -> Columns:
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        layout = file.metadata
        check_shape(layout.num_rows, layout.num_columns)
        check_size(sum(layout.row_group(group).total_byte_size for group in range(layout.num_row_groups)))
        if nested := [column.name for column in file.schema_arrow if pa.types.is_nested(column.type)]:
            raise refuse(f"column {nested[0]!r} holds lists or records: flatten it or leave it out")
        # Text stays dictionary-encoded: a long value, repeated, would otherwise grow far past the limit.
        table = pq.read_table(pa.BufferReader(data), read_dictionary=file.schema_arrow.names)
        table = table.select([name for name in table.column_names if not name.startswith("__index_level_")])
        frame = table.to_pandas(ignore_metadata=True, date_as_object=False)
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError):
        raise refuse("the Parquet file is cut off or damaged: write or copy it again") from None
    return Columns(frame.apply(_without_nuls) if len(frame) else frame)


def _without_nuls(cells: pd.Series) -> pd.Series:
    """Some databases pad text with them."""
    if cells.dtype == "category" and cells.cat.categories.dtype == "str":
        texts = cells.cat.categories.str.replace("\0", "")
        codes, distinct = pd.factorize(texts)
        return pd.Series(pd.Categorical.from_codes(np.append(codes, -1)[cells.cat.codes], distinct))
    return cells
