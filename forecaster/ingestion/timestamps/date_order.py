"""The day that a date's text names, under each order of day, month and year."""

import datetime
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa

from forecaster.core.timeline import DAY, get_month_start_days, to_epoch_months
from forecaster.ingestion.base.heuristics import MIN_PATTERN_LENGTH, NEARLY_ALL
from forecaster.ingestion.base.raw_table import match_pattern
from forecaster.ingestion.timestamps.types import UnreadableTime

ORDERS = {"dmy": "day-month-year", "mdy": "month-day-year", "ymd": "year-month-day"}
NO_DAY = np.iinfo(np.int64).min
EPOCH = datetime.date(1970, 1, 1)
MAX_SHORT_YEAR = 2050
"""Two-digit years end by this one, which leaves room both for plans and for records from the 1950s."""
MAX_TIME_LENGTH = 80
"""A longer text is prose. The limit also bounds the cost of the regular expressions."""

MONTH_PREFIXES = (
    "jan ene gen, feb fev, mar mrz mrt maa, apr avr abr, may mai mag mei, jun juin giu, jul juil lug, aug aou ago, "
    "sep set, oct okt ott out, nov, dec dez dic"
)
"""English, German, French, Spanish, Italian, Portuguese and Dutch."""
MONTHS = {prefix: month for month, group in enumerate(MONTH_PREFIXES.split(","), 1) for prefix in group.split()}
MONTHS_IN_PERIOD = {"q": 3, "qtr": 3, "quarter": 3, "t": 3, "h": 6, "s": 6, "m": 1}
YEAR = r"(?:1[6-9]|2[01])\d\d"
LETTER = r"(?-i:[a-zA-Z\x{C0}-\x{1FFF}\x{3040}-\x{D7FF}])"
"""For Arrow's regular expressions: the Unicode blocks of scripts. The letter class takes milliseconds to compile."""
FILLER = re.compile(r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|\b(of|de|at)\b")

DateParts = tuple[str, int, int]
"""The year as written, the month and the day."""


def parse_month_name(word: str) -> int | None:
    word = unicodedata.normalize("NFKD", word.lower()).encode("ascii", "ignore").decode()
    return (MONTHS.get(word[:4]) or MONTHS.get(word[:3])) if re.fullmatch(".{3,10}", word) else None


def list_readings(text: str) -> dict[str, DateParts]:
    """Return what a lower-case date means under each order that can apply."""
    if len(text) > MAX_TIME_LENGTH:
        return {}
    tokens = re.findall(r"[0-9]+|[^\W\d_年月日]+", FILLER.sub(" ", text))
    numbers = [token for token in tokens if token.isascii() and token.isdigit()]
    words = [token for token in tokens if token not in numbers]
    if not words and re.fullmatch(r"(?!\d{4} )\d+ \d+ \d+", " ".join(numbers)):
        first, second, third = numbers
        readings = {"dmy": (third, int(second), int(first)), "mdy": (third, int(first), int(second))}
        return readings if third[2:] else readings | {"ymd": (first, int(second), int(third))}
    with suppress(ValueError, OverflowError):
        if parts := _parse_unambiguous_date(text, words, numbers, starts_with_word=tokens[:1] == words):
            return dict.fromkeys(ORDERS, parts)
    return {}


def _parse_unambiguous_date(
    text: str, words: list[str], numbers: list[str], starts_with_word: bool
) -> DateParts | None:
    match words, numbers:
        case [], [year, month, day]:
            return year, int(month), int(day)
        case [], [_] if compact := re.fullmatch(rf"({YEAR})(\d\d)(\d\d)?", text):
            return compact[1], int(compact[2]), int(compact[3] or 1)
        case [], [year, day] if re.fullmatch(rf"{YEAR}-\d{{3}}", text):
            date = datetime.date(int(year), 1, 1) + datetime.timedelta(int(day) - 1)
            return (year, date.month, date.day) if date.year == int(year) else None
        case [], [_, _] if not re.search(r",|^\d{4}\.\d$", text):
            month, year = sorted(numbers, key=len)
            return (year, int(month), 1) if re.fullmatch(rf"{YEAR} \d\d?", f"{year} {month}") else None
        case [word], [year] if named_month := parse_month_name(word):
            return year, named_month, 1
        case [word], [first, second] if named_month := parse_month_name(word):
            day, year = (second, first) if re.fullmatch(r"\d{4}", first) else (first, second)
            return year, named_month, int(day)
        case [word], [_, _]:
            # The index is the shorter number, or else the one that follows the word: 2024Q1, 1Q2024, 24M03.
            index, year = sorted(numbers if starts_with_word else numbers[::-1], key=len)
            if word in MONTHS_IN_PERIOD:
                return year, (int(index) - 1) * MONTHS_IN_PERIOD[word] + 1, 1
            if re.fullmatch(r"(w|wk|week|kw) \d{4}", f"{word} {year}"):
                date = datetime.date.fromisocalendar(int(year), int(index), 1)
                return f"{date.year:04}", date.month, date.day
    return None


def _to_epoch_day(parts: DateParts | None, first_year: int | None = None) -> int:
    """Return days since 1970, or NO_DAY if there is no such date."""
    if parts is None or not re.fullmatch(r"\d\d(\d\d)?", parts[0]):
        return NO_DAY
    try:
        return (datetime.date(expand_year(parts[0], first_year), *parts[1:]) - EPOCH).days
    except ValueError, OverflowError:
        return NO_DAY


def is_date(text: str) -> bool:
    return any(_to_epoch_day(parts) != NO_DAY for parts in list_readings(text).values())


def parse_days(
    dates: pa.DictionaryArray, order: str | None, first_year: int | None, prefers_regular: bool
) -> tuple[np.ndarray, str | None, int | None]:
    """Parse lower-case dates, or raise UnreadableTime.

    Args:
        dates: The texts, without a time of day.
        order: A key of ORDERS, or None to infer it.
        first_year: The start of the century of two-digit years, or None to infer it.
        prefers_regular: Whether the most regular of several valid orders is chosen.

    Returns:
        The days since 1970, their order if the dates show one, and the first year if any year has two digits.
    """
    readings = [list_readings(date) for date in dates.dictionary.to_pylist()]
    depends_on_order = any(len(set(map(reading.get, ORDERS))) > 1 for reading in readings)
    days, first_years = {}, {}
    for candidate in ORDERS if depends_on_order else [order or "dmy"]:
        parts = [reading.get(candidate) for reading in readings]
        year = first_years[candidate] = first_year or infer_first_year({date[0] for date in parts if date})
        days[candidate] = np.array([_to_epoch_day(date, year) for date in parts], np.int64)[dates.indices.to_numpy()]
    used = order or min(days, key=lambda candidate: np.count_nonzero(days[candidate] == NO_DAY))
    if (invalid := days[used] == NO_DAY).any():
        is_no_date = np.all(np.stack(list(days.values())) == NO_DAY, axis=0)
        if order and not is_no_date.any():
            problem, remedy = f"not a date in the order {ORDERS[order]}", "Correct it, or write it as 2024-03-31."
            raise UnreadableTime(invalid, problem, remedy, "date_order_mismatch", "read.date_order")
        remedy = "Correct it, set read.date_format, or set `time: false` to number the rows."
        raise UnreadableTime(is_no_date if is_no_date.any() else invalid, "not a date", remedy)
    if depends_on_order and not order:
        order = _select_order(days, match_pattern(dates.dictionary, r".*\..*").all(), prefers_regular)
    return days[order or used], order if depends_on_order else None, first_years[order or used]


def _select_order(days: dict[str, np.ndarray], are_dotted: bool | np.bool, prefers_regular: bool) -> str | None:
    """Return the best valid order, or None if dmy and mdy tie and give the same days. Dotted dates are day-first."""
    valid = [order for order in ORDERS if NO_DAY not in days[order]]
    scores = {order: _measure_regularity(np.unique(days[order])) if prefers_regular else 1 for order in valid}
    best = [order for order in valid if scores[order] >= NEARLY_ALL * max(scores.values())]
    if are_dotted or "dmy" not in best or "mdy" not in best:
        return best[0]
    if (is_ambiguous := days["dmy"] != days["mdy"]).any():
        day_first, month_first = (days[order][is_ambiguous][0].astype("M8[D]") for order in ("dmy", "mdy"))
        problem = f"which is ambiguous: {day_first} with the day first, {month_first} with the month first"
        remedy = "Set read.date_order to dmy or mdy, or write the year first."
        raise UnreadableTime(is_ambiguous, problem, remedy, "ambiguous_date_order", "read.date_order")
    return None


def _measure_regularity(days: np.ndarray) -> float:
    """Return the share of an even grid, of days or of months, that the sorted distinct days fill."""
    if len(days) < MIN_PATTERN_LENGTH:
        return 1.0
    months = np.unique(to_epoch_months(days * DAY))
    steps = np.diff(months if len(months) == len(days) else days)
    return float(len(steps) * steps.min() / steps.sum())


def expand_year(year: str, first_year: int | None) -> int:
    """Return a year of two digits as one of the hundred from `first_year`, and a longer one as it is."""
    first_year = first_year or MAX_SHORT_YEAR - 99
    return int(year) if year[2:] else first_year + (int(year) - first_year) % 100


def infer_first_year(years: Iterable[str]) -> int | None:
    """Return the start of a century that keeps the two-digit years together, with equal room before and after."""
    short_years = sorted({int(year) for year in years if re.fullmatch(r"\d\d", year)})
    if not short_years:
        return None
    gaps = np.diff(short_years, prepend=short_years[-1] - 100)
    earliest, unused = 2000 + short_years[int(gaps.argmax())], int(gaps.max()) - 1
    latest = earliest + 99 - unused
    return earliest - unused // 2 - (100 if latest > MAX_SHORT_YEAR else 0)


def shift_to_century(ticks: np.ndarray, first_year: int) -> np.ndarray:
    """Move times that were parsed with %y, which pandas takes for 1969 to 2068, to the century from `first_year`."""
    months = to_epoch_months(ticks)
    first_month = (first_year - EPOCH.year) * 12
    shifted_months = first_month + (months - first_month) % (100 * 12)
    return np.asarray(ticks + (get_month_start_days(shifted_months) - get_month_start_days(months)) * DAY)
