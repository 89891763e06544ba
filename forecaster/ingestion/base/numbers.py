"""Numeric columns: inference of the decimal mark, and parsing with a known one."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forecaster.errors import InputError, format_count, truncate_text
from forecaster.ingestion.base.raw_table import RawTable, encode_text_column, match_pattern

type DecimalMark = Literal[".", ","]

MAX_MAGNITUDE = 1e100
"""A larger value counts as infinite, so that sums of squares stay finite in float64."""
SAMPLE_ROWS = 2000
"""Enough rows to find the numbers of a sparse column, and to reject a cast before it is tried on all rows."""

CELL_ERRORS = r"#(n/a|na|div/0!|value!|ref!|num!|null!|name\?)"
MISSING = r"|na|n/a|n\.a\.|nan|-nan|nat|null|none|nil|missing|<na>|\\n|[-–—.?]{1,3}|" + CELL_ERRORS
MISSING_NUMBER = (
    r"(un|not[ _])(available|known|reported|recorded|measured|applicable)|no[ _]?(data|value|reading)|suppressed"
    r"|withheld|confidential|n[/.]?[ade]\.?|k\. ?a\.|x|\((x|na|d|s)\)|\[[cxz]\]|\*+|-+|…"
    r"|:( ?@?[a-z]{1,3})?"
)
"""Missing in a numeric column. In a categorical column, these are labels."""
BELOW_LIMIT = r"[<≤]\s*[\d.,]+\s*%?"
INFINITE = r"[-+]?(inf|infinity|∞)"
CURRENCY_CODES = (
    "AED|ARS|AUD|BDT|BGN|BHD|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|DZD|EGP|EUR|GBP|GHS|HKD|HRK|HUF|IDR|ILS|INR|ISK|JOD|JPY|"
    "KES|KRW|KWD|KZT|LKR|MAD|MXN|MYR|NGN|NOK|NZD|OMR|PEN|PHP|PKR|PLN|QAR|RMB|RON|RSD|RUB|SAR|SEK|SGD|THB|TND|TRY|TWD|"
    "TZS|UAH|UGX|USD|UYU|VND|XAF|XOF|ZAR"
)
"""Listed, because any three letters before digits would also match an identifier such as SKU 1001."""
SYMBOL = rf"\b(?:{CURRENCY_CODES})|(?:{CURRENCY_CODES})\b|\b[A-Z]{{1,2}}\$|\p{{Sc}}|%$"
"""A currency or a percent sign. Unlike other units, it may be absent from some cells."""
NUMBER_WITH_SUFFIX = r"^(?P<number>[-+]?[\d.,]*\d)\s*(?P<suffix>[^\d\s.,+-][^\d]{0,8})$"
MULTIPLIERS = {"K": 1e3, "k": 1e3, "M": 1e6, "B": 1e9}
FOOTNOTE_FLAG = r"(?-i:b?c?d?e?f?i?p?r?s?u?z?|[nEPR])"
"""Statistical flags, such as p for provisional. They combine in alphabetical order, unlike most units."""
NORMALIZATIONS = [
    (rf"([\d%])\s*[(\[]{FOOTNOTE_FLAG}[)\]]$", r"\1"),
    (r"[−–]", "-"),
    (rf"^['<≤]|{SYMBOL}", ""),
    (r"^\s+|\s+$", ""),
    (r"^\(\s*(.*?)\s*\)$|^([\d., ]+)-$", r"-\1\2"),
    # Twice, since the matches of adjacent digit groups overlap.
    (r"(\d)[ '’](\d{3})", r"\1\2"),
    (r"(\d)[ '’](\d{3})", r"\1\2"),
    (r"^([-+])\s+", r"\1"),
    (r"(?i)^true$", "1"),
    (r"(?i)^false$", "0"),
]
"""Substitutions that leave a sign, digits, marks and a suffix."""
NUMBER_PATTERNS = {
    mark: rf"[-+]?((\d+|[1-9]\d{{0,2}}([{group}]\d{{2,3}})*[{group}]\d{{3}})([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?"
    for mark, group in ((".", ","), (",", "."))
}
"""By decimal mark. The other mark separates thousands."""
AMBIGUOUS_NUMBER = r"[-+]?[1-9]\d{0,2}[.,]\d{3}(e[-+]?\d+)?"
"""Fits both decimal marks, with different values."""


class ParsedNumbers(NamedTuple):
    values: np.ndarray
    """float64 for each row, with NaN for a missing value."""
    unit: str | None
    """The unit, currency or percent sign that every cell has."""
    notices: list[str]


def match_missing(texts: pa.Array, missing_values: Sequence[str] = ()) -> np.ndarray:
    """Return a mask of the `texts` that are missing in any kind of column, or are listed in `missing_values`."""
    listed = pc.is_in(pc.utf8_lower(texts), pa.array([text.lower() for text in missing_values], pa.string()))
    return match_pattern(texts, MISSING) | listed.to_numpy(zero_copy_only=False)


def match_missing_numbers(texts: pa.Array, missing_values: Sequence[str] = ()) -> np.ndarray:
    """Return a mask of the `texts` that are missing in a numeric column."""
    return np.asarray(match_missing(texts, missing_values) | match_pattern(texts, MISSING_NUMBER))


def find_empty_rows(table: RawTable, name: str, missing_values: Sequence[str] = ()) -> np.ndarray:
    """Return a mask of the rows in which the numeric column `name` is missing."""
    column = table.get_text_column(name)
    return np.asarray(match_missing_numbers(column.texts, missing_values)[column.codes])


def match_numbers(texts: pa.Array) -> np.ndarray:
    """Return a mask of the `texts` that are numbers, with either decimal mark and an optional unit."""
    number = "|".join(NUMBER_PATTERNS.values())
    return match_pattern(_normalize_numbers(texts), rf"({number})([KMB]|\s\D{{1,8}}|°.?)?|{INFINITE}")


def sample_cells(table: RawTable, name: str, size: int = SAMPLE_ROWS) -> pa.Array:
    """Return up to `size` evenly spaced cells of the column `name`, as trimmed text."""
    rows = np.linspace(0, len(table) - 1, min(len(table), size)).astype(int)
    # Chunk by chunk, since `take` on the whole column would first copy it.
    cells, start, chunks = table.get_column(name), 0, []
    for chunk in cells.chunks:
        chunks.append(chunk.take(rows[(rows >= start) & (rows < start + len(chunk))] - start))
        start += len(chunk)
    sample = pa.chunked_array(chunks, cells.type)
    column = encode_text_column(sample.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else sample)
    return column.texts.take(column.codes)


def is_numeric_column(table: RawTable, name: str, missing: Sequence[str] = ()) -> bool:
    """Return whether most sampled cells of the column `name` are numbers, not counting the `missing` ones."""
    texts = sample_cells(table, name)
    is_present = ~match_missing(texts, missing)
    # "unknown" and "<5" are also labels, so the other cells decide if there are any.
    is_decisive = is_present & ~match_pattern(texts, f"{MISSING_NUMBER}|{BELOW_LIMIT}")
    is_number = match_numbers(texts)[is_decisive if is_decisive.any() else is_present]
    return bool(is_number.sum() >= (~is_number).sum())


def infer_decimal_mark(
    table: RawTable, columns: Sequence[str], missing_values: Sequence[str] = ()
) -> DecimalMark | None:
    """Infer the decimal mark that the numeric columns share.

    Args:
        table: The rows of data. Its `read.decimal` binds if it is set.
        columns: The names of the numeric columns.
        missing_values: Further spellings of a missing value.

    Returns:
        The mark, or None if no text cell of `columns` has one.

    Raises:
        InputError: With code `ambiguous_decimal_mark`, if neither the cells nor the separator decide.
    """
    if mark := table.read_settings.decimal or _infer_mark_from_samples(table, columns, missing_values):
        return mark
    text_columns = [name for name in columns if _cast_to_numbers(table.get_column(name), pa.int64()) is None]
    numbers = [_extract_numbers(table.get_text_column(name).texts, missing_values) for name in text_columns]
    if mark := _select_proven_mark(numbers):
        return mark
    for name, texts in zip(text_columns, numbers, strict=True):
        if match_pattern(texts, AMBIGUOUS_NUMBER).any():
            mark = _infer_mark_from_samples(table, table.column_names, missing_values)
            mark = mark or _get_conventional_mark(texts, table.read_settings.separator)
            if not mark:
                raise _make_ambiguity_error(table, name)
    return mark


def has_ambiguous_marks(table: RawTable, column: str) -> bool:
    """Return whether any text cell of `column` fits both decimal marks with different values, as 1.498 does."""
    if _cast_to_numbers(table.get_column(column), pa.int64()) is not None:
        return False
    return bool(match_pattern(_extract_numbers(table.get_text_column(column).texts), AMBIGUOUS_NUMBER).any())


def parse_numbers(
    table: RawTable, column: str, decimal: DecimalMark | None, missing_values: Sequence[str] = ()
) -> ParsedNumbers:
    """Parse a numeric column. Typed cells keep their value, and infinities become NaN with a notice.

    Args:
        table: The rows of data.
        column: The name of the column.
        decimal: The decimal mark of text cells. None is a point, except that a cell such as 1.498 is refused.
        missing_values: Further spellings of a missing value.

    Returns:
        The values, their unit and the notices.

    Raises:
        InputError: With code `invalid_number`, `wrong_decimal_mark`, `ambiguous_decimal_mark` or `mixed_units`.
    """
    values = _cast_to_numbers(table.get_column(column), pa.float64() if decimal == "." else pa.int64())
    if values is None and decimal is None and has_ambiguous_marks(table, column):
        raise _make_ambiguity_error(table, column)
    values, unit, notices = (
        _parse_text_cells(table, column, decimal or ".", missing_values)
        if values is None
        else ParsedNumbers(np.asarray(values.cast(pa.float64(), safe=False).to_numpy()), None, [])
    )
    for text in missing_values:
        with suppress(ValueError):
            values = np.where(values == float(text.replace(",", ".")), np.nan, values)
    if (is_infinite := (values > MAX_MAGNITUDE) | (values < -MAX_MAGNITUDE)).any():
        count, location = int(is_infinite.sum()), table.locate_row(int(is_infinite.argmax()))
        notices.append(f"{column} has {format_count(count, 'infinite value')} (inf), read as missing; see {location}.")
        values = np.where(is_infinite, np.nan, values)
    return ParsedNumbers(values, unit, notices)


def _cast_to_numbers(cells: pa.ChunkedArray, text_type: pa.DataType) -> pa.ChunkedArray | None:
    """Return typed cells as they are, and text as `text_type` if Arrow can parse every cell. Otherwise None."""
    with suppress(pa.ArrowInvalid):
        if pa.types.is_string(cells.type):
            # A cast reports its error only at the end of a chunk, so a short slice goes first.
            replace_empty_with_null(cells[:SAMPLE_ROWS]).cast(text_type)
            return replace_empty_with_null(cells).cast(text_type)
    is_typed = pa.types.is_primitive(cells.type) and not pa.types.is_temporal(cells.type)
    return cells if is_typed else None


def replace_empty_with_null(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(is_empty, None, cells) if pc.any(is_empty := pc.equal(cells, "")).as_py() else cells


def _normalize_numbers(texts: pa.Array) -> pa.Array:
    if match_pattern(texts, r"-?[0-9.,]*").all():
        return texts
    texts = pc.utf8_normalize(texts, "NFKC")
    for pattern, replacement in NORMALIZATIONS:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts


def _split_suffixes(texts: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return the normalized numbers, and their suffixes: a unit, a multiplier or the empty string."""
    parts = pc.extract_regex(texts := _normalize_numbers(texts), NUMBER_WITH_SUFFIX)
    return pc.coalesce(pc.struct_field(parts, "number"), texts), pc.fill_null(pc.struct_field(parts, "suffix"), "")


def _extract_numbers(texts: pa.Array, missing_values: Sequence[str] = ()) -> pa.Array:
    return _split_suffixes(pc.if_else(match_missing(texts, missing_values), "", texts))[0]


def _infer_mark_from_samples(
    table: RawTable, columns: Sequence[str], missing_values: Sequence[str]
) -> DecimalMark | None:
    # The reader of delimited text types a column only if it has seen a decimal point there.
    if table.read_settings.separator and any(pa.types.is_floating(table.get_column(name).type) for name in columns):
        return "."
    text_columns = (name for name in columns if not pa.types.is_primitive(table.get_column(name).type))
    return _select_proven_mark(_extract_numbers(sample_cells(table, name), missing_values) for name in text_columns)


def _select_proven_mark(columns: Iterable[pa.Array]) -> DecimalMark | None:
    """Return the mark of the first column with cells that fit only one. Parsing refuses cells with the other."""
    for texts in columns:
        fits_point, fits_comma = (match_pattern(texts, pattern) for pattern in NUMBER_PATTERNS.values())
        if (fits_point != fits_comma).any():
            return "." if fits_point.sum() >= fits_comma.sum() else ","
    return None


def _get_conventional_mark(texts: pa.Array, separator: str | None) -> DecimalMark | None:
    """Return the mark that `separator` implies, for a column in which every mark is ambiguous."""
    has_comma = match_pattern(texts, ".*,.*").any()
    if separator == "," or (separator != ";" and not has_comma):
        return "."
    # Beside 980, the cell 1,234 may well have a thousands separator.
    return "," if separator == ";" and has_comma and not match_pattern(texts, r"-?\d{3}").any() else None


def _make_ambiguity_error(table: RawTable, name: str) -> InputError:
    column = table.get_text_column(name)
    numbers = _extract_numbers(column.texts)
    is_ambiguous = match_pattern(numbers, AMBIGUOUS_NUMBER)
    number = numbers[column.codes[column.find_first_row(is_ambiguous)]].as_py().replace(",", ".")
    problem = f"which is ambiguous: it may be {number} or {number.replace('.', '')}."
    remedy = 'Set read.decimal to "." or ",".'
    return table.make_cell_error(name, is_ambiguous, problem, "ambiguous_decimal_mark", remedy, "read.decimal")


def _parse_text_cells(table: RawTable, name: str, mark: DecimalMark, missing_values: Sequence[str]) -> ParsedNumbers:
    column, notices, group_mark = table.get_text_column(name), [], "," if mark == "." else "."
    numbers, suffixes = _split_suffixes(column.texts)
    is_infinite = match_pattern(numbers, INFINITE)
    is_present = ~match_missing_numbers(column.texts, missing_values) & ~is_infinite
    factors = np.ones(len(numbers))
    # After a space, K is the unit kelvin.
    is_multiplier = match_pattern(suffixes, "(?-i)[KkMB]") & ~match_pattern(column.texts, r"(?-i).*\s[KkMB]\b.*")
    if is_multiplier.any():
        factors[is_multiplier] = [MULTIPLIERS[suffix] for suffix in suffixes.filter(is_multiplier).to_pylist()]
        suffixes = pc.if_else(is_multiplier, "", suffixes)
    # A suffix that every cell shares is a unit, such as p for pence.
    if len(pc.unique(suffixes.filter(is_present))) > 1:
        suffixes = pc.if_else(match_pattern(column.texts, rf".*\d\s+{FOOTNOTE_FLAG}"), "", suffixes)
    is_valid, has_suffix = match_pattern(numbers, NUMBER_PATTERNS[mark]), match_pattern(suffixes, ".+")
    is_invalid = is_present & ~is_valid & ~match_pattern(numbers, NUMBER_PATTERNS[group_mark])
    # A suffix is a unit only if every cell has one.
    if (is_invalid := is_invalid | (is_present & has_suffix & ~has_suffix[is_present].all())).any():
        remedy = "Correct it, or list it under missing_values."
        raise table.make_cell_error(name, is_invalid, "not a number.", "invalid_number", remedy)
    if (is_invalid := is_present & ~is_valid).any():
        problem, remedy = f'not a number with the decimal mark "{mark}".', "Correct it, or set read.decimal."
        raise table.make_cell_error(name, is_invalid, problem, "wrong_decimal_mark", remedy, "read.decimal")
    unit = _find_shared_unit(table, name, suffixes, is_present)
    if (is_below_limit := is_present & match_pattern(column.texts, "[<≤].*")).any():
        factors, row = np.where(is_below_limit, factors / 2, factors), column.find_first_row(is_below_limit)
        notices.append(
            f"{name} has {format_count(is_below_limit[column.codes].sum(), 'value')} such as "
            f'"{truncate_text(column.get_text(row))}", read as half the limit; see {table.locate_row(row)}.'
        )
    numbers = pc.utf8_ltrim(pc.replace_substring(pc.replace_substring(numbers, group_mark, ""), mark, "."), "+")
    values = pc.cast(pc.if_else(is_present, numbers, None), pa.float64()).to_numpy(zero_copy_only=False)
    return ParsedNumbers(np.where(is_infinite, np.inf, values * factors)[column.codes], unit, notices)


def _find_shared_unit(table: RawTable, name: str, suffixes: pa.Array, is_present: np.ndarray) -> str | None:
    """Return the unit that every present cell has, if any. Two different units are refused."""
    column = table.get_text_column(name)
    if match_pattern(column.texts, r"[-\d.,]*")[is_present].all():
        return None
    symbols = pc.replace_substring_regex(pc.utf8_normalize(column.texts, "NFKC"), rf"(?s)({SYMBOL})|.", r"\1")
    units = pc.utf8_trim_whitespace(pc.binary_join_element_wise(symbols, suffixes, " ")).to_numpy(zero_copy_only=False)
    if not (has_unit := is_present & (units != "")).any():
        return None
    unit = str(units[column.codes[column.find_first_row(has_unit)]])
    if (has_other_unit := has_unit & (units != unit)).any():
        remedy = "Convert the column to one unit or currency, or give each its own series."
        raise table.make_cell_error(name, has_other_unit, f"but earlier rows are in {unit}.", "mixed_units", remedy)
    return unit if has_unit[is_present].all() else None
