"""The Monash archive's format: a line for each series, with its attributes and then its values."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forecaster.errors import InputError, suggest_choice, truncate_text
from forecaster.files import convert_to_utf8
from forecaster.ingestion.base.raw_table import RawTable
from forecaster.ingestion.base.source import Source
from forecaster.ingestion.formats.list_columns import make_list_times, repeat_rows

FREQUENCIES = {
    "yearly": "YS",
    "quarterly": "QS",
    "monthly": "MS",
    "weekly": "7D",
    "daily": "D",
    "hourly": "h",
    "half_hourly": "30min",
    "minutely": "min",
}
UNITS = {"seconds": "s", "minutes": "min", "hours": "h", "days": "D"}


def read_tsf(source: Source) -> Iterator[RawTable]:
    text, encoding = convert_to_utf8(source.read_bytes(), source.name, source.read.encoding)
    attributes, frequency, is_in_data = dict[str, str](), None, False
    lines, labels, values = list[int](), list[list[str]](), list[np.ndarray]()
    for line, raw in enumerate(text.splitlines(), 1):
        content, location = raw.decode().strip(), f"{source.name}:{line}"
        if not content or content.startswith("#"):
            continue
        if is_in_data:
            *cells, numbers = content.split(":")
            if len(cells) != len(attributes):
                message = f"expected {':'.join([*attributes, 'values'])}. Correct the line."
                raise InputError(message, code="invalid_record", location=location)
            lines.append(line)
            labels.append(cells)
            values.append(_parse_values(numbers, location))
            continue
        match content.split():
            case ["@attribute", name, kind]:
                attributes[name] = kind
            case ["@frequency", word]:
                frequency = _parse_frequency_name(word, location)
            case ["@data"]:
                is_in_data = True
    if not lines:
        raise InputError(f"{source.name} has no series below a line @data. Check its format.", code="no_rows")
    lengths = np.array(list(map(len, values)))
    start = next((name for name, kind in attributes.items() if kind == "date" and frequency), None)
    texts = {name: pa.chunked_array([cells]) for name, cells in zip(attributes, zip(*labels, strict=True), strict=True)}
    if start:
        texts[start] = pc.replace_substring_regex(texts[start], r" (\d\d)-(\d\d)-(\d\d)$", r" \1:\2:\3")
    read = source.read.copy_with_changes(encoding=encoding)
    series = RawTable(source.name, list(texts), list(texts.values()), np.array(lines, np.int32), read)
    long_table = repeat_rows(series, list(texts), lengths)
    # The file does not name its values, so the target does.
    target = next((name for name in source.required_columns[:1] if name not in (*texts, start or "step")), "value")
    cells = pa.chunked_array([pa.array(np.concatenate(values), from_pandas=True)])
    yield long_table.with_columns({start or "step": make_list_times(series, start, lengths, frequency), target: cells})


def _parse_values(text: str, location: str) -> np.ndarray:
    try:
        return np.array(text.replace("?", "nan").split(","), float)
    except ValueError as error:
        remedy = "Write a number, or ? for a missing one."
        raise InputError(f"{truncate_text(error)}.", code="invalid_number", location=location, remedy=remedy) from None


def _parse_frequency_name(word: str, location: str) -> str:
    if match := re.fullmatch(rf"([1-9]\d{{0,5}})_({'|'.join(UNITS)})", word):
        return match[1] + UNITS[match[2]]
    if word not in FREQUENCIES:
        message, remedy = f'the frequency "{truncate_text(word)}" is not known.', suggest_choice(word, FREQUENCIES)
        raise InputError(message, code="unknown_frequency", location=location, value=word, remedy=remedy)
    return FREQUENCIES[word]
