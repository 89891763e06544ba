"""Parses a request body into forecast arguments. Rows become DataFrames, because a string would be read as a path."""

from codecs import BOM_UTF8
from typing import Any, NamedTuple

import pandas as pd
from pydantic import TypeAdapter, ValidationError

from forecaster.errors import InputError, suggest_choice, truncate_text

MAX_BODY_BYTES = 16_000_000
MAX_REQUEST_CELLS = 4_000_000
MAX_REQUEST_COLUMNS = 20_000
JSON_PARSER = TypeAdapter[Any](Any)
"""Unlike `json`, this parser limits nesting, and rejects text that is not Unicode."""


class RequestField(NamedTuple):
    types: tuple[type, ...]
    expected: str
    schema: dict[str, Any]
    description: str


CELL_SCHEMA = {"type": ["string", "number", "boolean", "null"]}
REQUEST_ROWS_SCHEMA = {"type": "array", "items": {"type": "object", "additionalProperties": CELL_SCHEMA}}
REQUEST_FIELDS = {
    "data": RequestField(
        (list,), "a list of rows", REQUEST_ROWS_SCHEMA, "Newer rows to forecast from, under the dataset's column names."
    ),
    "future": RequestField((list,), "a list of rows", REQUEST_ROWS_SCHEMA, "The values of the future covariates."),
    "origin": RequestField(
        (str, int), "a time or a step", {"type": ["string", "integer"]}, "Forecast from an earlier time."
    ),
    "horizon": RequestField((int,), "an integer", {"type": "integer", "minimum": 1}, "Steps to forecast."),
    "accept": RequestField(
        (bool,), "true or false", {"type": "boolean"}, "Accept new rows that look like an error of the export."
    ),
    "merge": RequestField((str,), "text", {"type": "string"}, "upsert, append or replace_range, for the new rows."),
    "as_of": RequestField(
        (str, int), "a time or a step", {"type": ["string", "integer"]}, "The last time that the new rows cover."
    ),
}
REQUEST_SCHEMA = {
    "type": "object",
    "properties": {name: field.schema | {"description": field.description} for name, field in REQUEST_FIELDS.items()},
    "additionalProperties": False,
}
JSON_TYPE_NAMES = {
    str: "text",
    int: "a number",
    float: "a decimal number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
    type(None): "null",
}


def parse_request_body(body: bytes) -> dict[str, Any]:
    """Validate the JSON `body`, and return the keyword arguments of `Forecaster.compute_prediction`."""
    try:
        document = JSON_PARSER.validate_json(body.removeprefix(BOM_UTF8))
    except ValidationError as error:
        parse_error = error.errors()[0]["ctx"]["error"]
        raise InputError(
            f'The body cannot be read as JSON: {parse_error}. Send an object, such as {{"horizon": 3}}.'
        ) from None
    return parse_request_document(document)


def parse_request_document(document: Any) -> dict[str, Any]:
    """Validate a parsed JSON body, and return the keyword arguments of `Forecaster.compute_prediction`."""
    if not isinstance(document, dict):
        raise InputError(f'The body is {JSON_TYPE_NAMES[type(document)]}. Send an object, with any rows under "data".')
    unknown_keys = [name for name in document if name not in REQUEST_FIELDS]
    problems = [
        f'"{truncate_text(name)}" is not a key of a request. {suggest_choice(name, REQUEST_FIELDS)}'
        for name in unknown_keys[:5]
    ]
    problems += [
        f"{name} is {JSON_TYPE_NAMES[type(value)]}. Give {field.expected}."
        for name, field in REQUEST_FIELDS.items()
        if (value := document.get(name)) is not None and type(value) not in field.types
    ]
    if problems:
        raise InputError(*problems)
    arguments: dict[str, Any] = {name: _parse_rows(name, document.get(name)) for name in ("data", "future")}
    arguments |= {name: document.get(name) for name in ("origin", "horizon")}
    return arguments | {name: document[name] for name in ("accept", "merge", "as_of") if document.get(name)}


def _parse_rows(name: str, rows: list[Any] | None) -> pd.DataFrame | None:
    if rows is None:
        return None
    columns: dict[str, Any] = {}
    for row_number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            raise InputError(
                f"{name}:{row_number}: the row is {JSON_TYPE_NAMES[type(row)]}. Give an object of columns and cells."
            )
        for column, cell in row.items():
            if isinstance(cell, list | dict):
                raise InputError(
                    f"{name}:{row_number}: {truncate_text(column)} is {JSON_TYPE_NAMES[type(cell)]}. "
                    "Give text, a number or null."
                )
        columns |= row
    if not columns:
        raise InputError(f"{name} has no rows of data. Give some, or leave it out.")
    # Rows with disjoint keys produce a table far larger than the request body.
    if len(columns) > MAX_REQUEST_COLUMNS or len(rows) * len(columns) > MAX_REQUEST_CELLS:
        raise InputError(
            f"{name} is too large. The limits are {MAX_REQUEST_COLUMNS:,} columns and {MAX_REQUEST_CELLS:,} cells. "
            "Send fewer."
        )
    # With dtype=object, a null does not convert long integer ids to floats, and cells are parsed as in a file.
    return pd.DataFrame(rows, columns=list(columns), dtype=object)
