"""Infers the role of each column of a long table: time, series id, target or covariate."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from forecaster.ingestion.base.heuristics import MAJORITY, is_majority
from forecaster.ingestion.base.numbers import match_missing, sample_cells
from forecaster.ingestion.base.raw_table import RawTable, combine_text_columns, match_pattern
from forecaster.ingestion.timestamps.numeric_times import EPOCH_UNITS, infer_number_format
from forecaster.ingestion.timestamps.time_columns import identify_time_component, list_time_candidates

MAX_ERROR_SHARE = 0.02
"""The share of rows that may violate a rule, such as uniqueness, through errors or daylight saving time."""
MIN_PATTERN_SHARE = 0.15
"""The share of rows above which a repeated time, a gap or the value 1 is typical of the data, and no accident."""
MAX_ID_COLUMNS = 3
"""More columns than this make the rows of almost any table unique by chance."""
MAX_ID_CANDIDATES = 6
"""Bounds the search for id columns, in which each combination takes one pass over the rows."""

# Patterns for `has_name`.
QUANTITY = r".*\b(quantity|qty|units|sold|pieces|pcs|menge|anzahl|cantidad|quantit[eéà]|quantidade|aantal)\b.*"
AMOUNT = (
    r"(?!.*\b(unit|per|price|tax|discount)\b)"
    r".*\b(sales?|revenue|amount|turnover|total|gross|umsatz|betrag|importe|montant)\b.*"
)
PRICE = r".*(price|preis|prix|precio|prezzo|preço|prijs)( (each|gross|per .*|unit.*|[a-z]{3}))?|(.* )?(cost|rate)"
UNSOLD = r".*\b(stock|hand|inventory|available|per|return|refund|cancel).*"
TARGET_NAMES = [
    *("y", "target", r"(?!.*(tax|price)).*sales.*", "sold", "demand.*", "value", "close", "adj close", "load.*"),
    *("count", "cnt", QUANTITY, "revenue", "price", "temp.*", AMOUNT),
]
ITEM_CODE = r"sku|barcode|\b(asin|ean|gtin|upc)( ?\d+)?"
ITEM = rf"{ITEM_CODE}|item|product|stock ?code|article|artikel|part|material|produkt|producto|produit"
ENTITY = r"store|shop|branch|outlet|warehouse|dept|station|site|sensor|meter|entity|device|machine|host|series|metric"
ORDER = r"(sales )?(order|invoice|transaction|txn|receipt|ticket|basket|booking|bill)"
CUSTOMER = r"customer|client|account|user|phone"
ID_SUFFIX = r" ?(id|key|code|no|nr|num|nbr|number|nummer|ref)"
ITEM_NAME = rf".*({ITEM})({ID_SUFFIX}| name)?"
ID_NAME = (
    r"(.* )?(id|key|code|nbr|zip|zipcode|postcode|fips)|id .*|no|nr|row|unnamed.*"
    rf"|({ITEM}|{ENTITY}|{ORDER}|{CUSTOMER}|line|serial)({ID_SUFFIX})?"
)
COORDINATE = r"(.* )?(lat|latitude|lon|lng|longitude|easting|northing|coord|coordinate)( .*)?|long"
DATE_PART = r"doy|dow|weekday|(day|week) ?(of ?)?(year|week|month)|(iso|fiscal|epi) ?(year|week)|(settlement )?period"
SECONDARY_TIME = r".*\b(ship|deliver|due|end|updated|modified|paid|return|refund|fulfil|cancel).*"

# Patterns for cells.
YEAR = r"(1[6-9]|2[01])\d\d"
POSITIONAL_DATE_PARTS = (YEAR, r"0?[1-9]|1[0-2]", r"0?[1-9]|[12]\d|3[01]")


def has_name(name: str, pattern: str) -> bool:
    """Return whether `name`, as lower-case words, matches `pattern`. StoreID is "store id"; Humid is one word."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    return re.fullmatch(pattern, " ".join(words).casefold()) is not None


def has_amount_name(name: str) -> bool:
    """Return whether `name` is that of a quantity, an amount or a price, and not of an id such as "Sales Rep ID"."""
    return has_name(name, f"{QUANTITY}|{AMOUNT}|{PRICE}") and not has_name(name, ID_NAME)


def sample_filled_cells(table: RawTable, name: str) -> pa.Array:
    """Return the cells that are not missing, in a sample of the column `name`."""
    texts = sample_cells(table, name)
    return texts.filter(~match_missing(texts))


def is_mostly_filled(table: RawTable, name: str) -> bool:
    return is_majority(~match_missing(sample_cells(table, name)))


def has_empty_cells(table: RawTable, name: str) -> bool:
    return bool(match_pattern(table.get_text_column(name).texts, "").any())


def is_integer_column(table: RawTable, name: str) -> bool:
    """Return whether the column has almost no fractions, like counts and codes such as 85123A."""
    texts = sample_filled_cells(table, name)
    return bool(match_pattern(texts, r".*[.,]\d*[1-9].*").sum() < MAX_ERROR_SHARE * len(texts))


def encode_groups(table: RawTable, names: Sequence[str]) -> np.ndarray:
    """Return the index of each row's combination of the columns `names`. Without columns, every index is 0."""
    columns = [table.get_text_column(name) for name in names]
    return combine_text_columns(columns)[0] if names else np.zeros(len(table), np.int32)


def count_groups(table: RawTable, names: Sequence[str]) -> int:
    return int(encode_groups(table, names).max(initial=0)) + 1


def drop_redundant_columns(table: RawTable, names: list[str], fixed: Sequence[str] = ()) -> list[str]:
    """Drop, from the right, each of `names` that distinguishes no more rows than the others and `fixed` do."""
    group_count = count_groups(table, [*fixed, *names])
    for name in reversed(names):
        others = [other for other in names if other != name]
        names = others if count_groups(table, [*fixed, *others]) == group_count else names
    return names


def is_counter(table: RawTable, name: str) -> bool:
    """Return whether the first rows count up by 1, as a row number does, or a step that restarts with each series."""
    values = pd.to_numeric(table.get_column(name)[:2000].cast(pa.string()).to_pandas(), errors="coerce").to_numpy()
    increments, restarts = np.diff(values) == 1, values[1:] == values[0]
    is_named = has_name(name, rf"{ID_NAME}|.*(id|number)|index|column1|instant|(time ?)?step|cycles?")
    return bool((increments | restarts).all() and is_majority(increments) and (is_named or restarts.any()))


def rank_time_candidates(table: RawTable, excluded: set[str]) -> list[list[str]]:
    """Return the lists of columns that may hold the time: the time of the event itself first, and then the finest."""
    sparse = {name for name in table.column_names if not is_mostly_filled(table, name)}

    def get_rank(names: list[str]) -> tuple[bool, bool, int]:
        is_secondary = has_name(names[0], SECONDARY_TIME)
        return is_secondary, has_empty_cells(table, names[0]), -count_groups(table, names[:1])

    candidates = list_time_candidates(table, excluded | sparse)
    # A constant date stays only without another candidate, so that a snapshot is not read as numbered rows.
    if constant := {name for names in candidates if count_groups(table, names) == 1 for name in names}:
        candidates = list_time_candidates(table, excluded | sparse | constant) or candidates
    ranked = sorted(candidates, key=get_rank)
    if ranked in ([], [table.column_names[:1]]) and (parts := _find_positional_date_parts(table)):
        return [parts]
    counters = (name for name in table.column_names if name not in excluded and is_counter(table, name))
    return ranked or [[name] for name in counters if count_groups(table, [name]) < len(table)]


def _find_positional_date_parts(table: RawTable) -> list[str]:
    """Return the year, month and day columns at the start of a table without a header."""
    parts: list[str] = []
    for name, pattern in zip(table.column_names[:-1], POSITIONAL_DATE_PARTS, strict=False):
        if not (has_name(name, r"column\d+") and match_pattern(sample_cells(table, name), pattern).all()):
            break
        if count_groups(table, [*parts, name]) > count_groups(table, parts):
            parts.append(name)
    is_sorted = parts and np.isin(np.diff(sample_cells(table, parts[0]).cast(pa.int64())), [0, 1]).all()
    return parts if is_sorted else []


def infer_series_columns(table: RawTable, time: list[str], candidates: list[str], numeric: list[str]) -> list[str]:
    """Find the fewest columns that, with the time, identify the rows.

    Args:
        table: The rows of data.
        time: The time columns.
        candidates: The columns that have no role yet, in the table's order.
        numeric: The numeric columns.

    Returns:
        The id columns. Empty for one series, and if no columns identify the rows.
    """
    if not time or (time_count := count_groups(table, time)) > (1 - MIN_PATTERN_SHARE) * len(table):
        return []

    def can_be_id(name: str) -> bool:
        is_amount = name in numeric and (has_amount_name(name) or not is_integer_column(table, name))
        return not is_amount and count_groups(table, [name]) <= MAJORITY * len(table)

    labels = [name for name in candidates if name not in numeric or has_name(name, rf"{ID_NAME}|.*(id|code|number)")]
    # Any column of varied numbers identifies rows, so each value of an unnamed one must occur at most times.
    for pool, min_density in ((labels, 0), (candidates[:-1], MAJORITY)):
        pool = list(itertools.islice(filter(can_be_id, pool), MAX_ID_CANDIDATES))
        pool.sort(key=lambda name: has_empty_cells(table, name))
        for size in range(1, MAX_ID_COLUMNS + 1):
            for names in itertools.combinations(pool, size):
                is_unique = count_groups(table, [*time, *names]) >= (1 - MAX_ERROR_SHARE) * len(table)
                is_dense = len(table) >= min_density * time_count * count_groups(table, names)
                if is_unique and (is_dense or is_counter(table, time[0])):
                    return sorted(names, key=candidates.index)
    return []


def is_measure(table: RawTable, name: str) -> bool:
    """Return whether a numeric column is none of a coordinate, an id, a counter and a part of the date."""
    if has_name(name, COORDINATE) or (len(table.column_names) > 1 and is_counter(table, name)):
        return False
    if is_integer_column(table, name):
        return not (identify_time_component(name) or has_name(name, f"{ID_NAME}|{DATE_PART}"))
    is_decimal_year = match_pattern(sample_cells(table, name), rf"{YEAR}([.,]\d+)?").all()
    return not (is_decimal_year and has_name(name, r".*(year|date|decimal).*|column\d+"))


def rank_targets(table: RawTable, numeric: list[str], series: list[str]) -> list[str]:
    """Rank the columns that could be forecast.

    Args:
        table: The rows of data.
        numeric: The numeric columns other than the time.
        series: The id columns.

    Returns:
        Column names, the likeliest target first.
    """

    def get_rank(name: str) -> tuple[object, ...]:
        texts = sample_filled_cells(table, name)
        name_rank = [not has_name(name, pattern) for pattern in TARGET_NAMES]
        is_flag = match_pattern(texts, r"[01]|true|false").all() or len(pc.unique(texts)) == 1
        is_named_id = has_name(name, ".*(id|code)") and is_integer_column(table, name)
        is_leading_integer = name == table.column_names[0] and match_pattern(texts, r"\d+").all()
        is_long_id = is_leading_integer and infer_number_format(texts, name) in EPOCH_UNITS
        is_code = is_named_id or is_long_id or match_pattern(texts, r"0\d+").any()
        is_uninformative = is_flag and not has_name(name, QUANTITY)
        is_static = is_static_column(table, name, series)
        return is_static, is_uninformative, is_code, not is_mostly_filled(table, name), name_rank

    return sorted((name for name in numeric if name not in series and is_measure(table, name)), key=get_rank)


def prefer_quantity(table: RawTable, targets: list[str], series: list[str]) -> list[str]:
    """Move the quantity sold before an amount that leads `targets`, if `series` has an item column."""

    def is_quantity_sold(name: str) -> bool:
        is_named = has_name(name, QUANTITY) and not has_name(name, f"{UNSOLD}|{PRICE}")
        return is_named and is_mostly_filled(table, name) and not is_static_column(table, name, series)

    if not (has_name(targets[0], AMOUNT) and any(has_name(name, f"{ITEM_NAME}|description") for name in series)):
        return targets
    return list(dict.fromkeys([*itertools.islice(filter(is_quantity_sold, targets), 1), *targets]))


def is_static_column(table: RawTable, name: str, series: list[str]) -> bool:
    """Return whether there are id columns, and each series has one value in the column `name`."""
    series_count = count_groups(table, series) if series else 0
    has_few_values = len(pc.unique(sample_cells(table, name))) <= series_count
    return has_few_values and count_groups(table, [*series, name]) == series_count
