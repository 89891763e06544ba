"""Reads a file, a directory, a pattern, an archive or a DataFrame as batches of rows."""

import csv
import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path, PurePath
from pkgutil import resolve_name

import pandas as pd
import pyarrow as pa

from forecaster.config.sections import Read
from forecaster.errors import InputError, suggest_choice
from forecaster.ingestion.base.limits import check_byte_count, check_cell_count
from forecaster.ingestion.base.names import count_matching_names
from forecaster.ingestion.base.raw_table import RawTable
from forecaster.ingestion.base.source import Source
from forecaster.ingestion.formats.concatenation import concatenate_tables
from forecaster.ingestion.formats.dataframe import read_dataframe
from forecaster.ingestion.formats.list_columns import expand_list_columns
from forecaster.ingestion.sources.directories import (
    add_partition_columns,
    list_data_files,
    parse_partitions,
    select_data_files,
)

FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], "formats.delimited:read_text"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "formats.json_records:read_json"),
    **dict.fromkeys([".parquet", ".pq"], "formats.parquet:read_parquet"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], "formats.excel:read_workbook"),
    ".tsf": "formats.tsf:read_tsf",
    ".gz": "sources.files:read_gzip",
    ".zip": "sources.files:read_zip",
}
"""The reader for each suffix, imported on first use. A file with any other suffix is text."""
READ_ERRORS = (
    OSError,
    EOFError,
    UnicodeError,
    RuntimeError,
    zlib.error,
    zipfile.BadZipFile,
    csv.Error,
    pa.ArrowInvalid,
)
"""What the libraries raise for a damaged, encrypted or too deeply nested file."""

type DataLike = str | os.PathLike[str] | pd.DataFrame


def read_batches(
    data: DataLike,
    read: Read,
    required_columns: Sequence[str] = (),
    only_required: bool = False,
    frequency: str | None = None,
    batch_rows: int | None = None,
) -> Iterator[RawTable]:
    """Read a source of any size.

    Args:
        data: A DataFrame, or the path of a file, directory, pattern or archive.
        read: The explicit settings. Each table's `read_settings` adds the detected ones.
        required_columns: Columns that the header is expected to have, a target first.
        only_required: Whether other columns may be left unread: absent, or of the null type.
        frequency: The step between the values of a list in a cell.
        batch_rows: The fewest rows in any batch but the last. Text, gzip and Parquet files then have no size limit,
            and the next batch is read in a thread. None gives one table, under the size limits.

    Returns:
        At least one table, and no empty one. A batch may end inside a file.
    """
    if isinstance(data, pd.DataFrame | pd.Series):
        name, blocks = "DataFrame", iter([read_dataframe(pd.DataFrame(data), read)])
    elif isinstance(data, str | os.PathLike):
        name = format_path(Path(data))
        blocks = _read_path(Source(Path(data), name, read, required_columns, only_required, batch_rows is not None))
    else:
        remedy = "Give a DataFrame, or the path of a file."
        raise InputError(f"The data is a {type(data).__name__}.", code="invalid_data_type", remedy=remedy)
    batches = _group_blocks(blocks, name, batch_rows)
    for batch in batches if batch_rows is None else _read_ahead(batches):
        yield expand_list_columns(batch, required_columns, frequency)


def read_table(
    data: DataLike,
    read: Read,
    required_columns: Sequence[str] = (),
    only_required: bool = False,
    frequency: str | None = None,
) -> RawTable:
    """Return all rows as one table, under the size limits. The arguments are those of `read_batches`."""
    [table] = read_batches(data, read, required_columns, only_required, frequency)
    return table


def is_available(dataset: str) -> bool:
    """Return whether the file, directory or pattern `dataset` has a data file."""
    return bool(list_data_files(Path(dataset), FORMATS)[1])


def format_path(path: Path) -> str:
    """Return `path` for a message, relative to the working directory if it is inside it."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _group_blocks(blocks: Iterator[RawTable], name: str, batch_rows: int | None) -> Iterator[RawTable]:
    pending, row_count, byte_count, has_rows = list[RawTable](), 0, 0, False
    for block in filter(len, blocks):
        pending.append(block)
        row_count, has_rows = row_count + len(block), True
        if batch_rows is None:
            byte_count += sum(column.nbytes for column in block.columns)
            check_cell_count(name, row_count * len(block.columns))
            # Each reader has applied the limit to its own file.
            check_byte_count(name, byte_count if block.source_name != pending[0].source_name else 0)
        elif row_count >= batch_rows:
            yield concatenate_tables(pending, name)
            pending, row_count = [], 0
    if not has_rows:
        raise InputError(f"{name} has no rows of data.", code="no_rows", remedy="Export it again, with its rows.")
    if pending:
        yield concatenate_tables(pending, name)


def _read_ahead(batches: Iterator[RawTable]) -> Iterator[RawTable]:
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, batches, None)
        while (batch := future.result()) is not None:
            future = executor.submit(next, batches, None)
            yield batch


def _read_path(source: Source) -> Iterator[RawTable]:
    root, files = list_data_files(path := source.path, FORMATS)
    if not files:
        message, remedy = f"There is no file {source.name}.", "Check the path."
        if os.path.isdir(path):
            message, remedy = f"The directory {source.name} has no data file.", "Name a file, or another directory."
        elif os.path.isdir(path.parent) and "?" in (suggestion := suggest_choice(path.name, os.listdir(path.parent))):
            remedy = suggestion
        raise InputError(message, code="file_not_found", setting="dataset", value=source.name, remedy=remedy)
    for file in files:
        yield from _read_file(replace(source, path=root / file, name=format_path(root / file)), file)


def _read_file(source: Source, relative_path: PurePath) -> Iterator[RawTable]:
    """Read one file in the format of `relative_path`, with a column for each of its partition directories."""
    partitions, suffix = parse_partitions(relative_path), relative_path.suffix.lower()
    if suffix in (".gz", ".zip") and (source.is_gzip or source.content is not None):
        raise InputError(f"{source.name} is an archive in an archive.", code="nested_archive", remedy="Extract it.")
    required_columns = [name for name in source.required_columns if not count_matching_names(partitions, [name])]
    read_format = resolve_name(f"forecaster.ingestion.{FORMATS.get(suffix, FORMATS['.csv'])}")
    try:
        for table in read_format(replace(source, required_columns=required_columns)):
            yield add_partition_columns(table, partitions)
    except READ_ERRORS as error:
        remedy = "Check its format, or export it again."
        raise InputError(f"{source.name} cannot be read: {error}.", code="unreadable_file", remedy=remedy) from None


def read_gzip(source: Source) -> Iterator[RawTable]:
    return _read_file(replace(source, is_gzip=True), PurePath(source.path.stem))


def read_zip(source: Source) -> Iterator[RawTable]:
    with zipfile.ZipFile(source.path) as archive:
        members = {PurePath(member.filename): member for member in archive.infolist() if not member.is_dir()}
        suffixes = {path.suffix.lower() for path in members}
        if not (files := select_data_files(members, FORMATS) or select_data_files(members, suffixes)):
            raise InputError(f"{source.name} has no data file.", code="file_not_found", remedy="Export it again.")
        check_byte_count(source.name, sum(members[file].file_size for file in files))
        for file in files:
            with archive.open(members[file].filename) as member:
                content = member.read(members[file].file_size)
            name = f"{source.name}/{file.as_posix()}"
            yield from _read_file(replace(source, path=Path(file), name=name, content=content), file)
