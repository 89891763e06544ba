"""JSON: an array of records, a record on each line, or an object that holds such an array or the columns."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, chain, repeat
from typing import Any

import numpy as np

from forecaster.errors import InputError
from forecaster.files import convert_to_utf8
from forecaster.ingestion.base.limits import check_cell_count, check_column_count
from forecaster.ingestion.base.names import count_matching_names
from forecaster.ingestion.base.raw_table import RawTable
from forecaster.ingestion.base.source import Source
from forecaster.ingestion.formats.cell_rows import make_table_from_rows
from forecaster.ingestion.formats.cell_types import make_typed_column
from forecaster.ingestion.formats.header_detection import make_column_names

Record = dict[str, Any]
NON_SPACE = re.compile(r"\S")


def read_json(source: Source) -> list[RawTable]:
    text, encoding = convert_to_utf8(source.read_bytes(), source.name, source.read.encoding)
    source = replace(source, read=source.read.copy_with_changes(encoding=encoding))
    try:
        items, lines = _parse_documents(text.decode())
        if len(items) == 1:
            items = max(_find_tables(items[0]), key=lambda table: _rank_table(table, source), default=[])
            lines = list(range(1, len(items) + 1))
    except json.JSONDecodeError as error:
        message = f"this is not JSON, at character {error.colno}: {error.msg}. Correct it."
        raise InputError(message, code="invalid_json", location=f"{source.name}:{error.lineno}") from None
    except ValueError as error:
        remedy = "Export it again, as a list of records."
        raise InputError(f"{source.name} cannot be read: {error}.", code="unreadable_file", remedy=remedy) from None
    return [_make_table(items, lines, source)]


def _parse_documents(text: str) -> tuple[list[Any], list[int]]:
    """Return the top-level values, and the line of each."""
    decode, documents, starts, end = json.JSONDecoder().raw_decode, [], [], 0
    while found := NON_SPACE.search(text, end):
        starts.append(start := found.start())
        document, end = decode(text, start)
        documents.append(document)
    breaks = map(text.count, repeat("\n"), [0, *starts], starts)
    return documents, list(accumulate(breaks, initial=1))[1:]


def _find_tables(node: Any) -> Iterator[list[Any]]:
    """Yield every part of a document that can be read as a list of records or of rows."""
    if isinstance(node, list):
        if node and (all(isinstance(item, dict) for item in node) or all(isinstance(item, list) for item in node)):
            yield node
        # As in [{"page": 1}, [...]], a response with its metadata first.
        elif node and isinstance(node[0], dict):
            yield from _find_tables(node[-1])
    elif isinstance(node, dict) and node:
        values = list(node.values())
        if isinstance(node.get("columns"), list) and isinstance(rows := node.get("data"), list):
            if all(isinstance(row, list) for row in rows):
                index = node["index"] if isinstance(node.get("index"), list) else range(len(rows))
                names = list(map(str, ["index", *node["columns"]]))
                yield [dict(zip(names, [label, *row], strict=True)) for label, row in zip(index, rows, strict=True)]
                return
        elif all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
            # Keyed by row and then by column, or the other way round. The rows' labels have digits.
            if all(re.search(r"\d", key) for key in values[0]) and len(values[0]) > len(node):
                yield [{"index": key} | {name: node[name][key] for name in node} for key in values[0]]
            else:
                yield [{"index": key} | value for key, value in node.items()]
        elif any(map(_is_scalar_list, values)):
            yield [node]
        for value in values:
            yield from _find_tables(value)


def _rank_table(items: list[Any], source: Source) -> tuple[int, int]:
    """Return the number of required columns in `items`, and the number of rows."""
    if not items or not isinstance(items[0], dict):
        return 0, len(items)
    depth = max((len(cell) for cell in items[0].values() if _is_scalar_list(cell)), default=1)
    return count_matching_names(_flatten_record(items[0]), source.required_columns), len(items) * depth


def _is_scalar_list(cell: Any) -> bool:
    return isinstance(cell, list) and bool(cell) and not isinstance(cell[0], dict | list)


def _make_table(items: list[Any], lines: list[int], source: Source) -> RawTable:
    if items and all(isinstance(item, list) for item in items):
        return make_table_from_rows(items, source)
    if invalid_lines := [line for line, item in zip(lines, items, strict=True) if not isinstance(item, dict)]:
        location, remedy = f"{source.name}:{invalid_lines[0]}", 'Write each like {"date": …, "sales": …}.'
        raise InputError("this is not a record.", code="invalid_record", location=location, remedy=remedy)
    is_nested = dict in map(type, chain.from_iterable(map(dict.values, items)))
    records = list(map(_flatten_record, items)) if is_nested else items
    names = list(dict.fromkeys(chain.from_iterable(records)))
    check_column_count(source.name, len(names))
    check_cell_count(source.name, len(names) * len(records))
    columns = [make_typed_column([record.get(name) for record in records], source.read) for name in names]
    return RawTable(
        source.name, make_column_names(names), columns, np.array(lines if names else [], np.int32), source.read
    )


def _flatten_record(record: Record, prefix: str = "") -> Record:
    """Return `record` without nesting: {"price": {"net": 1}} has the column price.net."""
    cells: Record = {}
    for name, cell in record.items():
        cells |= _flatten_record(cell, f"{prefix}{name}.") if isinstance(cell, dict) else {prefix + name: cell}
    return cells
