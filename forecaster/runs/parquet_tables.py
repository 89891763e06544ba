"""Stores a long forecast table as Parquet, without loss and about ten times smaller than as CSV."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from forecaster.files import write_atomically

MAX_CELLS = 2_000_000_000
"""A small file can hold any number of repeated rows, and a run may be untrusted."""
REPEATING_COLUMNS = ("step", "actual")
"""Overlapping forecasts repeat runs of these values, which compress best as they are."""


def write_parquet(frame: pd.DataFrame, path: Path) -> None:
    """Write `frame`, whose text columns are categorical, to `path` atomically."""
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    text_columns = [field.name for field in table.schema if pa.types.is_dictionary(field.type)]
    # Forecasts never repeat, but their sign and exponent bytes do.
    forecast_columns = [name for name in table.column_names if name not in (*text_columns, *REPEATING_COLUMNS)]
    with write_atomically(path) as temporary:
        pq.write_table(
            table, temporary, compression="zstd", use_dictionary=text_columns, use_byte_stream_split=forecast_columns
        )


def read_parquet(path: Path, row_filter: tuple[str, str] | None = None) -> tuple[pd.DataFrame, int]:
    """Read a table that `write_parquet` wrote.

    Args:
        path: The Parquet file.
        row_filter: A (column, value) pair that selects the rows to return, or None for all rows.
    Returns:
        The selected rows, and the row count of the whole file. As from CSV, categories are those that occur.
    Raises:
        ValueError: If the file is damaged.
    """
    with path.open("rb") as file:
        try:
            parquet_file = pq.ParquetFile(file)
            if (row_count := parquet_file.metadata.num_rows) * parquet_file.metadata.num_columns > MAX_CELLS:
                raise ValueError(f"it has {row_count:,} rows, which exceeds the limit of {MAX_CELLS:,} cells")
            full_table = parquet_file.read()
        except OSError as error:
            # Arrow reports a damaged page as an `OSError` without a number.
            if error.errno:
                raise
            raise ValueError(str(error)) from error
    table = full_table if row_filter is None else full_table.filter(pc.field(row_filter[0]) == row_filter[1])
    frame: pd.DataFrame = table.to_pandas(ignore_metadata=True)
    for name in frame.select_dtypes("category"):
        labels = frame[name].cat.remove_unused_categories()
        frame[name] = labels.cat.set_categories(labels.cat.categories.astype("str"), rename=True)
    return frame.astype({"step": "int64"}), full_table.num_rows
