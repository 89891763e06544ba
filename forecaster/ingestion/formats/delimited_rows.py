"""Records of delimited text. Arrow parses the regular segments, and the slower `csv` module the others."""

import csv
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.csv

from forecaster.config.sections import Read
from forecaster.errors import InputError
from forecaster.ingestion.base.limits import check_cell_count
from forecaster.ingestion.base.numbers import replace_empty_with_null
from forecaster.ingestion.base.raw_table import RawTable
from forecaster.ingestion.formats.concatenation import concatenate_tables

SEGMENT_BYTES = 1 << 14
"""The smallest segment. An irregular record sends this much text to the `csv` module, for a millisecond."""


def parse_records(file: io.BytesIO, separator: str, name: str, line_offset: int) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number, counted after `line_offset`, and the cells of each record. Refuse an open quote."""
    record_lines, line = list[str](), line_offset + 1

    def track_lines() -> Iterator[str]:
        for text in file:
            record_lines.append(text.decode().removesuffix("\n") + "\n")
            yield record_lines[-1]

    try:
        for cells in csv.reader(track_lines(), delimiter=separator, skipinitialspace=True):
            if len(record_lines) > 1 or (cells and cells[-1].endswith("\n")):
                # A cell may hold a line break only if its quote closes where the cell ends.
                trimmed = [text.rstrip(" \n") + "\n" for text in record_lines]
                next(csv.reader(trimmed, delimiter=separator, skipinitialspace=True, strict=True))
            yield line, cells
            line += len(record_lines)
            record_lines.clear()
    except csv.Error:
        if '"' not in record_lines[0]:
            raise
        message, remedy = "a quote opens in this row and is not closed.", "Close it, or remove it."
        raise InputError(message, code="unclosed_quote", location=f"{name}:{line}", remedy=remedy) from None


def _count_newlines(text: bytes, start: int, stop: int) -> int:
    # Several times as fast as `bytes.count`.
    return int(np.count_nonzero(np.frombuffer(text, np.uint8)[start:stop] == ord("\n")))


@dataclass
class RowParser:
    """Parses the consecutive blocks of one file."""

    name: str
    column_names: list[str]
    read: Read
    separator: str
    types: list[pa.DataType]
    """For each column. Null skips it. Numbers and timestamps become text from the first cell that does not fit."""
    line: int
    """The number of lines before the next record."""

    def parse_block(self, text: bytes, start: int, stop: int) -> tuple[RawTable, int]:
        """Return the records that begin between the offsets `start` and `stop`, and the offset at which they end."""
        segments, size, row_count = list[RawTable](), stop, 0
        # Footers are irregular, and any column may identify one. So the end is a small segment with every column.
        footer_start = max(len(text) - SEGMENT_BYTES, 0)
        while start < stop:
            if start >= footer_start:
                self.types = [pa.string() if data_type == pa.null() else data_type for data_type in self.types]
            end = min(start + size, stop - 1, footer_start if start < footer_start else stop)
            end = text.find(b"\n", end) + 1 or len(text)
            if (segment := self._parse_with_arrow(text, start, end)) is not None:
                start, size = end, 2 * size
            elif size > SEGMENT_BYTES:
                size = min(size, end - start) // 8
                continue
            else:
                (segment, start), size = self._parse_with_csv(text, start, end), SEGMENT_BYTES
            segments.append(segment)
            check_cell_count(self.name, (row_count := row_count + len(segment)) * len(self.types))
        if not (segments := list(filter(len, segments))):
            return self._make_table([pa.chunked_array([], pa.null())] * len(self.types), np.empty(0, int), []), start
        return concatenate_tables(segments, self.name), start

    def _parse_with_arrow(self, text: bytes, start: int, stop: int) -> RawTable | None:
        """Return None unless every line is one record with a cell of the right type for each column."""
        has_open_quote = text.count(b'"', max(start, text.rfind(b"\n", start, stop - 1)), stop) % 2
        if has_open_quote or f'{self.separator} "'.encode() in text[start : start + SEGMENT_BYTES]:
            return None
        names = [str(index) for index in range(len(self.types))]
        types = {name: data_type for name, data_type in zip(names, self.types, strict=True) if data_type != pa.null()}
        # A small block stays in the processor's cache, but each block adds a chunk to every column.
        block_size = int(np.clip(len(names) << 15, 1 << 20, 1 << 23))
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(memoryview(text)[start:stop]),
                pyarrow.csv.ReadOptions(column_names=names, block_size=block_size),
                pyarrow.csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    column_types=types, include_columns=[*types], null_values=[""], check_utf8=False
                ),
            )
        except pa.ArrowInvalid:
            return None
        # Only a quoted cell can span lines.
        if text.find(b'"', start, stop) >= 0 and len(table) != 1 + _count_newlines(text, start, stop - 1):
            return None
        columns = [table[name] if name in types else pa.chunked_array([pa.nulls(len(table))]) for name in names]
        self.line += len(table)
        return self._make_table(columns, np.arange(self.line - len(table) + 1, self.line + 1), [])

    def _parse_with_csv(self, text: bytes, start: int, stop: int) -> tuple[RawTable, int]:
        (buffer := io.BytesIO(text)).seek(start)
        rows, width = dict[int, list[str]](), len(self.types)
        for line, cells in parse_records(buffer, self.separator, self.name, self.line):
            if any(cells):
                rows[line] = cells
            if buffer.tell() >= stop:
                break
        self.line += _count_newlines(text, start, buffer.tell())
        check_cell_count(self.name, len(rows) * width)
        transposed = zip_longest([""] * width, *rows.values(), fillvalue="")
        columns = [self._convert_cells(index, next(transposed)[1:]) for index in range(width)]
        overflow_lines = [line for line, cells in rows.items() if "".join(cells[width:]).strip(" ,;")]
        return self._make_table(columns, np.array(list(rows), int), overflow_lines), buffer.tell()

    def _make_table(self, columns: list[pa.ChunkedArray], lines: np.ndarray, overflow_lines: list[int]) -> RawTable:
        return RawTable(self.name, self.column_names, columns, lines, self.read, np.array(overflow_lines, int))

    def _convert_cells(self, index: int, cells: Iterable[str]) -> pa.ChunkedArray:
        texts, data_type = pa.chunked_array([pa.array(cells, pa.string())]), self.types[index]
        if data_type == pa.null():
            return pa.chunked_array([pa.nulls(len(texts))])
        try:
            return (replace_empty_with_null(texts) if pa.types.is_primitive(data_type) else texts).cast(data_type)
        except pa.ArrowInvalid:
            self.types[index] = pa.string()
            return texts
