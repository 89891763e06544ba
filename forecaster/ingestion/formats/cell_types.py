"""Columns of typed cells, as in a workbook or JSON. A typed 1.101 never has a thousands separator."""

import json
import re
from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal

import pyarrow as pa

from forecaster.config.sections import Read
from forecaster.ingestion.base.raw_table import MAX_EXACT_INTEGER, format_number_cell

MARKED_NUMBER = re.compile(r"\D{0,5}\d[\d\s']*[.,][\d.,]*\d\D{0,8}")


def format_cell(cell: object) -> str:
    """Return the text of a typed cell."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if cell is None or isinstance(cell, float):
        return format_number_cell(cell)
    if isinstance(cell, timedelta):
        # A time of day that may reach 24:00 is stored as a duration.
        minutes, seconds = divmod(round(abs(cell.total_seconds())), 60)
        return f"{'-' * (cell.days < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return json.dumps(cell, default=str) if isinstance(cell, list | dict) else str(cell)


def make_typed_column(cells: Sequence[object], read: Read) -> pa.ChunkedArray:
    """Return a numeric column if every cell is a number or empty, and otherwise a text column."""
    filled = [cell for cell in cells if cell is not None and cell != ""]
    types = set(map(type, filled))
    if types and types <= {int, float} and all(abs(cell) < MAX_EXACT_INTEGER for cell in filled if type(cell) is int):
        numbers = pa.chunked_array([pa.array([None if cell == "" else cell for cell in cells], pa.float64())])
        values = numbers.drop_null().to_numpy()
        is_integral = ((values == values.round()) & (abs(values) < MAX_EXACT_INTEGER)).all()
        return numbers.cast(pa.int64()) if is_integral else numbers
    texts = [cell if type(cell) is str else format_cell(cell) for cell in cells]
    fractions = [row for row, cell in enumerate(cells) if type(cell) is float and "." in texts[row]]
    if fractions and (
        read.decimal == ","
        or all(re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", texts[row]) for row in fractions)
        or any(isinstance(cell, str) and MARKED_NUMBER.fullmatch(cell) for cell in filled)
    ):
        for row in fractions:
            texts[row] = remove_decimal_mark(texts[row])
    return pa.chunked_array([pa.array(texts, pa.string())])


def concatenate_columns(columns: Sequence[pa.ChunkedArray], read: Read) -> pa.ChunkedArray:
    """Concatenate `columns`. Where their types differ, numbers keep their values."""
    types = {column.type for column in columns} - {pa.null()}
    is_numeric = types <= {pa.int64(), pa.float64()}
    is_text = all(data_type == pa.string() or pa.types.is_dictionary(data_type) for data_type in types)
    # The typed blocks of delimited text were text in the file.
    if len(types) > 1 and not (is_numeric or is_text or read.separator):
        return make_typed_column([cell for column in columns for cell in column.to_pylist()], read)
    common_type = (pa.float64() if is_numeric else pa.string()) if len(types) > 1 else next(iter(types), pa.null())
    return pa.chunked_array([chunk for column in columns for chunk in column.cast(common_type).chunks], common_type)


def remove_decimal_mark(number: str) -> str:
    """Return 1.101 as 1101e-3, which has the same value under either decimal mark."""
    sign, digits, exponent = Decimal(number).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"
