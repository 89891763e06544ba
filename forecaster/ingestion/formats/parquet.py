"""Parquet files. A few kilobytes can decompress to gigabytes, so only the columns that may be needed are read."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from forecaster.ingestion.base.heuristics import SAMPLE_CELLS
from forecaster.ingestion.base.limits import check_byte_count, check_cell_count, check_column_count
from forecaster.ingestion.base.names import normalize_name
from forecaster.ingestion.base.raw_table import RawTable
from forecaster.ingestion.base.source import Source
from forecaster.ingestion.formats.dataframe import read_dataframe
from forecaster.ingestion.timestamps.date_order import MAX_TIME_LENGTH

BLOCK_CELLS = 1 << 22
"""Enough cells to amortize the conversion of a block, in 32 MB of numbers."""


def read_parquet(source: Source) -> Iterator[RawTable]:
    # Pandas registers its period type with Arrow on the first conversion. Until then, periods are read as integers.
    pa.array(pd.array([], "period[D]"))
    content = pa.BufferReader(source.read_bytes()) if source.is_gzip or source.content is not None else source.path
    metadata, schema = pyarrow.parquet.read_metadata(content), pyarrow.parquet.read_schema(content)
    check_column_count(source.name, metadata.num_columns)
    byte_counts, value_counts = _measure_columns(metadata)
    nested = {field.name for field in schema if pa.types.is_nested(field.type)}
    keys = set(map(normalize_name, source.required_columns))
    required = [name for name in schema.names if normalize_name(name) in keys]
    row_count = max([1, metadata.num_rows, *(value_counts[name] for name in required or value_counts)])
    # The other columns give a suggestion for a missing column, and the start time of a list.
    reads_others = not source.only_required or len(required) < len(keys) or bool(nested.intersection(required))
    # A column of longer cells holds no times. A short column is mostly page headers, so it counts as a longer one.
    max_bytes = reads_others * MAX_TIME_LENGTH * max(row_count, SAMPLE_CELLS)
    names = [name for name in schema.names if name in required or 0 < byte_counts[name] <= max_bytes]
    block_rows = max(1, BLOCK_CELLS // max(len(names), 1))
    share_in_memory = min(1, block_rows / max(metadata.num_rows, 1)) if source.is_streamed else 1
    list_bytes = pa.float64().byte_width * sum(value_counts[name] for name in nested.intersection(names))
    check_byte_count(source.name, int(share_in_memory * max(list_bytes, sum(byte_counts[name] for name in names))))
    check_cell_count(source.name, int(share_in_memory * row_count * len(names)))

    file = pyarrow.parquet.ParquetFile(content, read_dictionary=list(set(names) - nested), pre_buffer=False)
    line_offset, decoded_bytes = 0, 0
    for block in file.iter_batches(block_rows, columns=names, use_pandas_metadata=True):
        sizes = dict(zip(block.column_names, map(_measure_decoded_bytes, block.columns), strict=True))
        if not line_offset:
            oversized = [name for name in names if name not in required and sizes[name] > max_bytes]
        decoded_bytes = sum(sizes[name] for name in required) + (0 if source.is_streamed else decoded_bytes)
        check_byte_count(source.name, max(decoded_bytes, block.nbytes))
        try:
            frame = block.drop_columns(oversized).replace_schema_metadata(schema.metadata).to_pandas()
        except KeyError as error:
            raise pa.ArrowInvalid(f"its pandas metadata lacks {error}") from None
        # A range index is stored as its bounds, which Arrow applies only to a whole file.
        if isinstance(bounds := next(iter((schema.pandas_metadata or {}).get("index_columns", [])), None), dict):
            start, step = bounds["start"] + line_offset * bounds["step"], bounds["step"]
            frame.index = pd.RangeIndex(start, start + len(frame) * step, step, name=bounds["name"])
        table = read_dataframe(frame, source.read, source.name)
        yield replace(table, line_numbers=table.line_numbers + line_offset)
        line_offset += len(block)


def _measure_columns(metadata: pyarrow.parquet.FileMetaData) -> tuple[Counter[str], Counter[str]]:
    """Return the uncompressed bytes and the number of values of each column."""
    byte_counts, value_counts = Counter[str](), Counter[str]()
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for chunk in map(group.column, range(metadata.num_columns)):
            name = chunk.path_in_schema.partition(".list.")[0]
            byte_counts[name] += chunk.total_uncompressed_size
            value_counts[name] += chunk.num_values
    return byte_counts, value_counts


def _measure_decoded_bytes(cells: pa.Array) -> int:
    """Return the size of `cells` without dictionary encoding, under which one long text may stand in many rows."""
    if pa.types.is_dictionary(cells.type) and not pa.types.is_primitive(cells.type.value_type):
        return int(pc.sum(pc.binary_length(cells.dictionary).take(cells.indices), min_count=0).as_py())
    return int(cells.nbytes)
