"""Concatenation of the blocks, sheets and files of one source."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from forecaster.config.sections import Read
from forecaster.errors import InputError, format_list
from forecaster.ingestion.base.names import normalize_name
from forecaster.ingestion.base.raw_table import RawTable
from forecaster.ingestion.formats.cell_types import concatenate_columns


def concatenate_tables(tables: Sequence[RawTable], source_name: str) -> RawTable:
    """Concatenate non-empty tables with the same columns. Adjacent tables with one name are blocks of one file."""
    first, *others = tables
    if not others:
        return first
    keyed_columns = list(map(_index_columns, tables))
    files, offsets, end = list[tuple[int, str]](), list[int](), 0
    for table, columns in zip(tables, keyed_columns, strict=True):
        if differing_keys := {key for key, _ in columns.keys() ^ keyed_columns[0].keys()}:
            names = [name for name in first.column_names + table.column_names if normalize_name(name) in differing_keys]
            raise InputError(
                f"{table.source_name} and {first.source_name} differ in the columns {format_list(names)}.",
                code="different_columns",
                value=names,
                remedy="Files that are read together need the same columns. "
                "Name one file, or a pattern such as sales_*.csv; extract an archive.",
            )
        if not files or files[-1][1] != table.source_name:
            files.append((end, table.source_name))
        offsets.append(files[-1][0])
        end = files[-1][0] + int(table.line_numbers[-1])
    line_numbers = np.concatenate([table.line_numbers for table in tables], dtype=np.int64)
    if len(files) > 1:
        line_numbers += np.repeat(offsets, list(map(len, tables)))
    # A setting that differs between the files is detected again in each, the next time that they are read.
    settings = [dict(table.read_settings) for table in tables]
    read = Read(**{key: value for key, value in settings[0].items() if all(other[key] == value for other in settings)})
    if len(files) == 1:
        # Blocks of ASCII count as UTF-8, so the last block has the file's encoding.
        source_name, files, read = first.source_name, [], tables[-1].read_settings
    return RawTable(
        source_name,
        first.column_names,
        [concatenate_columns([columns[key] for columns in keyed_columns], read) for key in keyed_columns[0]],
        line_numbers,
        read,
        np.concatenate([table.overflow_lines + offset for table, offset in zip(tables, offsets, strict=True)]),
        files=tuple(files),
        notices=tuple(f"{table.source_name}: {notice}" for table in tables for notice in table.notices),
    )


def _index_columns(table: RawTable) -> dict[tuple[str, int], pa.ChunkedArray]:
    """Return the columns by normalized name and occurrence, since a name may be repeated."""
    counts, columns = Counter[str](), {}
    for key, column in zip(map(normalize_name, table.column_names), table.columns, strict=True):
        counts[key] += 1
        columns[key, counts[key]] = column
    return columns
