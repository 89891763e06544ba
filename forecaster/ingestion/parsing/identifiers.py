"""Columns of labels: series ids, their groups, categories and row keys."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from forecaster.core.labels import make_categorical
from forecaster.core.panel import SINGLE_SERIES_ID
from forecaster.errors import InputError, truncate_text
from forecaster.ingestion.base.names import get_natural_sort_key
from forecaster.ingestion.base.numbers import match_missing
from forecaster.ingestion.base.raw_table import RawTable, combine_text_columns, match_pattern

normalize_accents = partial(unicodedata.normalize, "NFC")


def parse_series_ids(table: RawTable, names: list[str], stored_ids: Iterable[str] = ()) -> tuple[list[str], np.ndarray]:
    """Parse the id columns `names`. An id that is among `stored_ids` keeps the accent encoding that it has there.

    Returns:
        The distinct ids in natural order, and each row's index into them.
    """
    if not names:
        return [SINGLE_SERIES_ID], np.zeros(len(table), np.int32)
    columns = [table.get_text_column(name) for name in names]
    codes, parts = combine_text_columns(columns) if len(names) > 1 else (columns[0].codes, [columns[0].texts])
    keys = list(zip(*(part.to_pylist() for part in parts), strict=True))
    # Part of an id may be empty, as for a country without provinces.
    if (is_empty := np.array([not any(key) for key in keys])).any():
        location = table.locate_row(int(is_empty[codes].argmax()))
        raise InputError(
            f"{names[0]} is empty.", code="empty_id", location=location, remedy="Give every row its series."
        )
    if len({"/".join(key) for key in keys}) < len(set(keys)):
        keys = [tuple(part.replace("\\", "\\\\").replace("/", "\\/") for part in key) for key in keys]
    texts = ["/".join(key) for key in keys]
    if accented_ids := {normalize_accents(name): name for name in stored_ids if not name.isascii()}:
        texts = [accented_ids.get(normalize_accents(text), text) for text in texts]
    ids, indices = _encode_labels(texts, normalize_accents)
    return ids, indices[codes]


def _encode_labels(texts: list[str], normalize: Callable[[str], str]) -> tuple[list[str], np.ndarray]:
    """Return one spelling of each distinct normalized text in natural order, and the index of each of `texts`."""
    labels = sorted({normalize(text): text for text in sorted(texts)}.values(), key=get_natural_sort_key)
    index_of = {normalize(label): index for index, label in enumerate(labels)}
    return labels, np.array([index_of[normalize(text)] for text in texts], np.int32)


def parse_group_values(table: RawTable, name: str, ids: list[str], series: np.ndarray, is_id: bool) -> dict[str, Any]:
    """Return each series' value in the id or hierarchy column `name`. Integers stay integers, for the user's joins."""
    column = table.get_text_column(name)
    codes = np.zeros(len(ids), np.int32)
    codes[series] = column.codes
    texts = np.array(list(map(normalize_accents, column.texts.to_pylist())), object)
    rows = np.zeros(0, int) if is_id else np.flatnonzero(codes[series] != column.codes)
    for row in rows[texts[codes[series[rows]]] != texts[column.codes[rows]]][:1]:
        raise InputError(
            f'{name} is "{truncate_text(column.get_text(row))}", but "{truncate_text(texts[codes[series[row]]])}" in '
            f'other rows of series "{truncate_text(ids[series[row]])}". A series belongs to one group of a hierarchy.',
            code="inconsistent_group",
            location=table.locate_row(row),
            remedy=f"Correct it, or add {name} to `series`.",
        )
    values = dict(zip(ids, texts[codes], strict=True))
    if (is_empty := np.array([not text and all(key.split("/")) for key, text in values.items()])).any():
        location = table.locate_row(int(is_empty[series].argmax()))
        raise InputError(f"{name} is empty.", code="empty_id", location=location, remedy="Give every series its group.")
    read = table.read_settings
    may_be_integer = read.encoding or read.sheet or pa.types.is_integer(table.get_column(name).type)
    if may_be_integer and match_pattern(column.texts, r"0|-?[1-9]\d{0,17}").all():
        return {key: int(text) for key, text in values.items()}
    return values


def parse_categories(table: RawTable, name: str, missing_values: list[str]) -> pd.Categorical:
    """Parse a categorical column, ignoring letter case."""
    column = table.get_text_column(name)
    texts = [re.sub(r"^(-?\d+)\.0+$", r"\1", text) for text in column.texts.to_pylist()]
    # "None" and "NA" are common labels, as for no promotion or North America.
    is_label = ~match_missing(column.texts, missing_values) | np.isin([text.lower() for text in texts], ["none", "na"])
    folded_texts = [
        unicodedata.normalize("NFKC", texts[index]).casefold().rstrip(".") for index in np.flatnonzero(is_label)
    ]
    codes = np.full(len(texts), -1, np.int32)
    labels, codes[is_label] = _encode_labels(folded_texts, str)
    return make_categorical(codes[column.codes], labels)


def parse_row_keys(table: RawTable, names: Sequence[str], timestamps: np.ndarray | None) -> pa.Array:
    """Join the columns `names`, and `timestamps` if the key includes the time, into one text per row."""
    parts = [] if timestamps is None else [pa.array(timestamps)]
    for name in names:
        cells = table.get_column(name)
        if pa.types.is_string(cells.type):
            parts.append(pc.utf8_trim_whitespace(cells.fill_null("")).combine_chunks())
        else:
            column = table.get_text_column(name)
            parts.append(column.texts.take(column.codes))
    texts = [part.cast(pa.large_string()) for part in parts]
    # pandas writes integers with a decimal once their column has an empty cell.
    texts = [
        pc.replace_substring_regex(part, r"^(\d+)\.0$", r"\1") if pc.any(pc.ends_with(part, ".0")).as_py() else part
        for part in texts
    ]
    keys = pc.binary_join_element_wise(*texts, pa.scalar(", ", pa.large_string()))
    if (row := pc.index(keys, ", " * (len(texts) - 1)).as_py()) >= 0:
        remedy = "Fill it in, or choose other columns as `key`."
        raise InputError(
            "the key is empty.", code="empty_key", setting="key", location=table.locate_row(row), remedy=remedy
        )
    return keys
