"""Delimited text: detection of its layout, and reading in blocks."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice

import pyarrow as pa

from forecaster.errors import InputError
from forecaster.files import convert_to_utf8
from forecaster.ingestion.base.heuristics import SAMPLE_CELLS
from forecaster.ingestion.base.limits import MAX_BYTES, check_byte_count, check_column_count
from forecaster.ingestion.base.names import count_matching_names, normalize_name
from forecaster.ingestion.base.raw_table import RawTable
from forecaster.ingestion.base.source import Source
from forecaster.ingestion.formats.delimited_rows import RowParser, parse_records
from forecaster.ingestion.formats.fixed_width import convert_spaces_to_tabs
from forecaster.ingestion.formats.header_detection import (
    HEAD_ROWS,
    MAX_PREAMBLE_LINES,
    Row,
    count_filled_cells,
    get_header,
    is_value,
    make_column_names,
)
from forecaster.ingestion.formats.table_detection import TableRange, find_table_range

BLOCK_BYTES = 1 << 23
"""Large enough for Arrow's threads. Streaming skips and types columns only in a file larger than this."""
MAX_RECORD_BYTES = 1 << 20
"""The end of each block is parsed with the next one, so that no record and no footer is cut."""
MAX_REPORT_BYTES = 1 << 25
"""A larger file is a dump of one table, so it is not searched for others."""
MIN_SPLIT_SHARE = 0.25
"""A separator splits more than this share of the records. The others may be titles and notes."""
SEPARATORS = "\t;|,"
"""In order of precedence: a comma is the likeliest to be part of a cell."""
NO_SEPARATOR = "\x1f"
EMPTY_LINE = re.compile(rb"\n[ \t,;]*\n")


def read_text(source: Source) -> Iterator[RawTable]:
    raw = None
    if source.is_streamed:
        with source.open() as file:
            raw = _read_lines(file, MAX_REPORT_BYTES, source.name)
            # UTF-16, which has null bytes, and aligned columns cannot be split at a newline byte.
            if len(raw) >= MAX_REPORT_BYTES and b"\0" not in raw[:MAX_RECORD_BYTES]:
                text, detected = _decode_and_detect_separator(raw, source)
                if detected.read.separator:
                    yield from _stream_blocks(text, file, detected, source.read.encoding)
                    return
    raw = raw if raw and len(raw) < MAX_REPORT_BYTES else source.read_bytes()
    text, source = _decode_and_detect_separator(raw, source)
    separator = source.read.separator or NO_SEPARATOR
    if not source.read.separator and (tabbed := convert_spaces_to_tabs(text, source.name, source.required_columns)):
        text, separator = tabbed, "\t"
    text, table_range = _select_table(text, separator, source)
    parser, start = _make_parser(text, separator, source, table_range.start)
    yield replace(parser.parse_block(text, start, len(text))[0], notices=table_range.notices)


def _stream_blocks(text: bytes, file: io.BufferedIOBase, source: Source, encoding: str | None) -> Iterator[RawTable]:
    """Yield the rows of `text`, which is the start of the file, and of the rest of `file`."""
    parser, start = _make_parser(text, str(source.read.separator), source)
    while raw := _read_lines(file, BLOCK_BYTES, source.name):
        table, start = parser.parse_block(text, start, len(text) - MAX_RECORD_BYTES)
        yield table
        # A block of ASCII counts as UTF-8, so the first other encoding is the file's.
        read = parser.read
        block, detected = _decode_lines(raw, source.name, encoding if read.encoding == "utf-8" else read.encoding)
        parser.read = read.copy_with_changes(encoding=detected)
        text, start = text[start:] + block, 0
    yield parser.parse_block(text, start, len(text))[0]


def _read_lines(file: io.BufferedIOBase, min_bytes: int, name: str) -> bytes:
    raw = file.read(min_bytes) + file.readline(MAX_BYTES)
    check_byte_count(name, len(raw))
    return raw


def _decode_lines(raw: bytes, name: str, encoding: str | None) -> tuple[bytes, str]:
    text, encoding = convert_to_utf8(raw, name, encoding)
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text, encoding


def _decode_and_detect_separator(raw: bytes, source: Source) -> tuple[bytes, Source]:
    text, encoding = _decode_lines(raw, source.name, source.read.encoding)
    separator = source.read.separator or _detect_separator(text, source)
    return text, replace(source, read=source.read.copy_with_changes(encoding=encoding, separator=separator))


def _parse_head(text: bytes, separator: str, source: Source, line_offset: int = 0) -> Iterator[tuple[int, Row]]:
    """Yield the line number and the cells of the first records. Comments do not count toward `HEAD_ROWS`."""
    remaining = HEAD_ROWS + (source.read.header or 0)
    records = parse_records(io.BytesIO(text), separator, source.name, line_offset)
    for line, cells in islice(records, remaining + MAX_PREAMBLE_LINES):
        yield line, cells
        if not (remaining := remaining - (not cells or not cells[0].startswith("#"))):
            return


def _detect_separator(text: bytes, source: Source) -> str | None:
    """Return the separator that splits the header and the records, or None for a single column."""
    if declared := re.match(rb'\s*"?sep=([^\n])"? *\n', text, re.I):
        return declared[1].decode()
    present = [separator for separator in SEPARATORS if separator.encode() in text[:MAX_RECORD_BYTES]]
    ranks = {separator: rank for separator in present if (rank := _rank_separator(text, separator, source))}
    return max(ranks, key=ranks.__getitem__, default=None)


def _rank_separator(text: bytes, separator: str, source: Source) -> tuple[int, ...] | None:
    """Return the evidence for `separator`, the strongest first, or None if it does not split the table."""
    rows = list[Row]()
    # With the wrong separator, a quote may seem unclosed.
    with suppress(InputError, csv.Error):
        rows.extend(cells for _, cells in _parse_head(text, separator, source) if cells)
    # The first third may be titles.
    body = [row for row in rows if not row[0].startswith("#")]
    del body[: len(body) // 3]
    split_rows, split_body = ([row for row in part if len(row) > 1] for part in (rows, body))
    match_count = count_matching_names(chain(*split_rows), source.required_columns)
    has_names = any(count_filled_cells(row) > 1 and not all(map(is_value, filter(None, row))) for row in split_rows)
    if not match_count and not (len(split_body) > MIN_SPLIT_SHARE * len(body) and (has_names or split_rows == rows)):
        return None
    width = min(map(len, split_body), default=0)
    return (
        match_count,
        any("\n" in "".join(row) for row in rows),
        len(split_body) > (1 - MIN_SPLIT_SHARE) * len(body),
        sum(any(map(is_value, row)) for row in split_body) > MIN_SPLIT_SHARE * len(split_body),
        any(len(row) >= width and not any(map(is_value, row)) for row in split_rows),
    )


def _select_table(text: bytes, separator: str, source: Source) -> tuple[bytes, TableRange]:
    """Return the text of the table to read, and its lines."""
    # The first search spares most files the copy.
    if len(text) > MAX_REPORT_BYTES or not (EMPTY_LINE.search(text) and EMPTY_LINE.search(text.strip(b"\n \t,;"))):
        return text, TableRange()
    lines = text.decode().split("\n")
    reader, starts = csv.reader(lines, delimiter=separator, skipinitialspace=True), [0]
    with suppress(csv.Error):
        # Without quotes, every line is a record.
        starts.extend((reader.line_num for _ in reader) if b'"' in text else range(1, len(lines) + 1))

    def get_row(index: int) -> Row:
        record_lines = (f"{lines[line]}\n" for line in range(index, len(lines)))
        return next(csv.reader(record_lines, delimiter=separator, skipinitialspace=True))

    is_filled = [bool(lines[start].strip(" \t,;")) for start in starts[:-1]]
    table_range = find_table_range(get_row, starts[:-1], is_filled, source)
    return "\n".join(lines[table_range.start : table_range.stop]).encode(), table_range


def _make_parser(text: bytes, separator: str, source: Source, line_offset: int = 0) -> tuple[RowParser, int]:
    """Return a parser for the rows below the header, and their byte offset. `line_offset` lines precede `text`."""
    rows = dict(_parse_head(text, separator, source, line_offset))
    header_line, header = get_header(rows, source)
    check_column_count(source.name, len(header))
    names, read = make_column_names(header), source.read.copy_with_changes(header=header_line)
    last_line = max(header_line + "".join(header).count("\n"), line_offset)
    sample = [row for line, row in rows.items() if line > last_line and len(row) >= len(names)][-SAMPLE_CELLS:]
    types = _select_types(names, sample, source, source.is_streamed and len(text) > BLOCK_BYTES)
    parser = RowParser(source.name, names, read, separator, types, last_line)
    return parser, sum(map(len, islice(io.BytesIO(text), last_line - line_offset)))


def _select_types(names: list[str], sample: Sequence[Row], source: Source, is_large: bool) -> list[pa.DataType]:
    """Return the Arrow type in which to store each column. It affects only the speed."""
    read, keys = source.read, list(map(normalize_name, source.required_columns))
    skips_others = is_large and source.only_required and 0 < len(set(keys)) == count_matching_names(names, keys)
    types = [pa.string()] * len(names)
    for index, (key, cells) in enumerate(zip(map(normalize_name, names), zip(*sample, strict=False), strict=False)):
        if skips_others and key not in keys:
            types[index] = pa.null()
        elif all(re.fullmatch(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:[\d.]+)?", cell) for cell in cells) and is_large:
            types[index] = pa.string() if read.date_format else pa.timestamp("us")
        elif not any(re.fullmatch(r"[-+]?[0-9.]*|.*:\d\d:(?!00)\d\d.*", cell) for cell in cells):
            # Identifiers and dates repeat, unlike numbers and times to the second.
            types[index] = pa.dictionary(pa.int32(), pa.string())
        elif key in keys[:1] and is_large and all(map(str.isdecimal, cells)):
            types[index] = pa.int64()
        elif key in keys[:1] and read.separator and read.decimal != ",":
            has_decimal_point = any(re.fullmatch(r"-?\d+\.(\d\d?|\d{4,})", cell) for cell in cells)
            types[index] = pa.float64() if has_decimal_point else pa.string()
    return types
