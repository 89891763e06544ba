"""DataFrames."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa

from forecaster.config.sections import Read
from forecaster.ingestion.base.raw_table import RawTable
from forecaster.ingestion.formats.cell_types import format_cell, make_typed_column
from forecaster.ingestion.formats.header_detection import HEAD_ROWS, make_column_names
from forecaster.ingestion.timestamps.time_columns import match_dates


def read_dataframe(frame: pd.DataFrame, read: Read, name: str = "DataFrame") -> RawTable:
    """Return `frame` as a table whose first columns are its named or temporal index levels."""
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    for position, level in reversed(list(enumerate(levels))):
        label = level.name or ("time" if _has_times(level) else f"level_{position}" if len(levels) > 1 else None)
        if label is not None and label not in frame.columns:
            frame = frame.copy(deep=False)
            frame.insert(0, label, level.array)
    columns = [_convert_column(values, read) for _, values in frame.items()]
    return RawTable(name, make_column_names(list(map(str, frame.columns))), columns, np.arange(len(frame)) + 1, read)


def _has_times(index: pd.Index) -> bool:
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex):
        return True
    if index.dtype.kind != "O" or not len(index):
        return False
    is_date = match_dates(pa.array(map(format_cell, index[:HEAD_ROWS]), pa.string()))
    return bool(is_date.sum() > (~is_date).sum())


def _convert_column(values: pd.Series, read: Read) -> pa.ChunkedArray:
    if isinstance(values.dtype, pd.CategoricalDtype):
        if values.cat.categories.inferred_type == "string":
            # Kept as codes, since a few long texts may stand for very many.
            codes = values.cat.codes.to_numpy(np.int32)
            texts = pa.array([*values.cat.categories, ""], pa.string())
            return pa.chunked_array([pa.DictionaryArray.from_arrays(codes % len(texts), texts)])
        values = values.astype(object)
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.to_timestamp()
    if values.dtype.kind in "iufbM":
        # Without a copy, a later edit of the frame would change the panel.
        cells = pa.table({"cells": values.copy()}).column(0)
        # Times are kept in microseconds, and pandas also has nanoseconds.
        is_finer = pa.types.is_timestamp(cells.type) and cells.type.unit == "ns"
        return cells.cast(pa.timestamp("us", cells.type.tz), safe=False) if is_finer else cells
    if (inferred_type := pd.api.types.infer_dtype(values)) in ("string", "date"):
        cells = pa.array(values.astype("string") if inferred_type == "date" else values, from_pandas=True)
        return pa.table({"cells": cells}).column(0).cast(pa.string())
    cells = values.to_numpy(object)
    return make_typed_column(list(map(_convert_to_builtin, np.where(pd.isna(cells), np.array(None), cells))), read)


def _convert_to_builtin(cell: object) -> object:
    """Return `cell` as one of Python's built-in types."""
    if isinstance(cell, np.ndarray) and cell.dtype.kind == "M":
        return np.datetime_as_string(cell.astype("datetime64[us]")).tolist()
    if isinstance(cell, pd.Period):
        return cell.start_time
    if isinstance(cell, Decimal):
        return int(cell) if cell.is_finite() and cell == cell.to_integral_value() else float(cell)
    return cell.tolist() if isinstance(cell, np.ndarray | np.number) else cell
