"""Labels of weeks, months, quarters and fiscal periods."""

import calendar
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forecaster.core.timeline import DAY, MONDAY, WEEK, get_month_start_days
from forecaster.ingestion.base.heuristics import MIN_PATTERN_LENGTH, SAMPLE_CELLS, is_majority
from forecaster.ingestion.base.names import normalize_name
from forecaster.ingestion.base.numbers import sample_cells
from forecaster.ingestion.base.raw_table import RawTable, combine_text_columns, match_pattern
from forecaster.ingestion.timestamps.date_order import LETTER, MONTHS, YEAR, expand_year
from forecaster.ingestion.timestamps.time_format import WEEK_CALENDARS
from forecaster.ingestion.timestamps.types import Timestamps, UnreadableTime, make_timestamps, sort_unique, to_integers

WEEK_WORD = r"(?:w|wk|week|kw|cw|ew)"
WEEK_LABELS = [
    rf"(?P<year>{YEAR})[-/_ ]*{WEEK_WORD}[-. ]*(?P<number>\d\d?)",
    rf"{WEEK_WORD}[-. ]*(?P<number>\d\d?)[-/_, ]+(?P<year>{YEAR})",
]
YEAR_AND_SUFFIX = rf"(?P<year>{YEAR})[-/_]?(?P<number>\d\d)"
LETTERED_PERIOD = r"[mqhsw]\d\d?"
FISCAL_YEAR_NAME = r"fy|(fiscal|financial)year"
FISCAL_YEAR = r"(?:fy ?(?:\d\d|\d{4})(?:[-/–](?:\d\d|\d{4}))?|(?:19|20)\d\d[-/–](?:(?:19|20)?\d\d))"
FISCAL_LABEL = rf"{FISCAL_YEAR}(?:[-/_ ]*q[1-4])?|q[1-4][-/_ ]*{FISCAL_YEAR}"
WEEK_OR_FISCAL_LABEL = re.sub(r"\?P<\w+>", "", "|".join([FISCAL_LABEL, *WEEK_LABELS]))

PERIOD_KINDS = [
    YEAR,
    *(
        rf"{YEAR}[-/_ ]*(?:{part})|(?:{part})[-/_ ]+{YEAR}"
        for part in ("[hs]0?[12]", "q0?[1-4]", rf"m\d\d?|(?:{'|'.join(MONTHS)}){LETTER}*\.?|[-/]0[1-9]|[-/]1[0-2]")
    ),
]
"""Years, half years, quarters and months: from the coarsest."""
ANNUAL_AVERAGE = rf"{YEAR}[-/_ ]*(?:m13|q05|s03)"
"""The US Bureau of Labor Statistics numbers a year's average as the period after its last."""
FLAG = rf"\s*[(\[]{LETTER}{{1,12}}\.?[)\]]|\s+{LETTER}|\s*[*†]"
FLAGGED_PERIOD = rf"(?i)^({'|'.join(PERIOD_KINDS)}|{WEEK_OR_FISCAL_LABEL})(?:{FLAG})+$"

YearsAndNumbers = tuple[np.ndarray, np.ndarray]


def strip_flags(texts: pa.Array) -> pa.Array:
    """Remove the marks for provisional or revised periods, as in "2025 Q2 P" and "2024 [p]"."""
    has_flags = match_pattern(texts, f".*(?:{FLAG})").any()
    return pc.replace_substring_regex(texts, FLAGGED_PERIOD, r"\1") if has_flags else texts


def match_coarser_periods(texts: pa.Array) -> np.ndarray:
    """Return which texts name a longer period than the finest kind. A single such text is a typing error."""
    texts = strip_flags(texts)
    kinds = np.select([match_pattern(texts, kind) for kind in PERIOD_KINDS], range(len(PERIOD_KINDS)), -1)
    is_average = match_pattern(texts, ANNUAL_AVERAGE)
    is_period = (kinds >= 0) & ~is_average
    finest = np.flatnonzero(np.bincount(kinds[is_period]) > 1).max(initial=0)
    is_coarser = is_period & (kinds < finest)
    is_coarser &= is_coarser.sum() > 1 and is_majority(is_period | is_average)
    return np.asarray(is_coarser | (is_average & is_period.any()))


def find_coarser_rows(table: RawTable, time_columns: list[str]) -> np.ndarray:
    """Find the totals in a column that lists years, then quarters, then months.

    Args:
        table: The table with the times.
        time_columns: The names of its time columns. Of several, only a year and a period like M01 hold such rows.

    Returns:
        A mask of the rows whose time is a longer period than the column's finest kind.
    """
    if len(time_columns) == 1:
        sample = strip_flags(sample_cells(table, time_columns[0], SAMPLE_CELLS))
        if is_majority(match_pattern(sample, "|".join(PERIOD_KINDS))):
            column = table.get_text_column(time_columns[0])
            return np.asarray(match_coarser_periods(column.texts)[column.codes])
    elif len(time_columns) == 2 and is_majority(
        match_pattern(sample_cells(table, time_columns[1], SAMPLE_CELLS), LETTERED_PERIOD)
    ):
        codes, (years, labels) = combine_text_columns([table.get_text_column(name) for name in time_columns])
        return np.asarray(match_coarser_periods(pc.binary_join_element_wise(years, labels, " "))[codes])
    return np.zeros(len(table), bool)


def extract_years_and_numbers(texts: pa.Array, patterns: list[str]) -> YearsAndNumbers | None:
    """Return the groups of the first pattern that all texts match."""
    for pattern in patterns:
        if match_pattern(texts[:1], pattern).all() and match_pattern(texts, pattern).all():
            groups = pc.extract_regex(texts, f"^{pattern}$")
            return to_integers(groups.field("year")), to_integers(groups.field("number"))
    return None


def infer_year_suffix(texts: pa.Array, name: str) -> str | None:
    """Return `TimeFormat.year_suffix`, or None if the texts are not all like 2011-12 or 201112."""
    if not (labels := extract_years_and_numbers(texts, [YEAR_AND_SUFFIX])):
        return None
    years, numbers = labels
    non_months = np.unique(numbers[numbers > calendar.DECEMBER])
    # By itself, 2011-12 is a month.
    if not ((years + 1 - numbers) % 100).any() and (len(non_months) or np.ptp(years)) and is_fiscal(texts):
        return "fiscal_year"
    # A single 13 among months is a typing error or a yearly total.
    are_weeks = len(non_months) >= MIN_PATTERN_LENGTH and "month" not in name.lower()
    return "week" if are_weeks or re.search("week|woche|semaine|semana", name.lower()) else "month"


def infer_week_start(labels: YearsAndNumbers, name: str) -> int:
    """Return the calendar that has all the weeks; of two, the one that `name` implies, or that leaves no gap."""

    def rank_calendar(weekday: int) -> tuple[bool | np.bool, ...]:
        ticks, exists = _compute_week_starts(*labels, weekday)
        is_named = weekday == calendar.SUNDAY and bool(re.search("mmwr|epi|cdc", name.lower()))
        return exists.all(), is_named, (np.diff(sort_unique(ticks)) == WEEK).all()

    return max(WEEK_CALENDARS, key=rank_calendar)


def parse_weeks(labels: YearsAndNumbers, week_start: int) -> Timestamps:
    ticks, exists = _compute_week_starts(*labels, week_start)
    if not exists.all():
        year, week = (values[~exists][0] for values in labels)
        problem = f"but {year} has no week {week} in {WEEK_CALENDARS[week_start]}"
        raise UnreadableTime(~exists, problem, "Correct it, or give each week's date.", "invalid_week")
    return make_timestamps(ticks, WEEK_CALENDARS[week_start], unit="week")


def _compute_week_starts(years: np.ndarray, weeks: np.ndarray, weekday: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the weeks' first days, and which of the weeks the calendar has."""
    january_4 = (get_month_start_days((np.stack([years, years + 1]) - 1970) * 12) + 3) * DAY
    year_starts, year_ends = january_4 - (january_4 - MONDAY - weekday * DAY) % WEEK
    ticks = year_starts + (weeks - 1) * WEEK
    return ticks, (weeks > 0) & (ticks < year_ends)


def mark_fiscal_years(texts: pa.Array, name: str) -> pa.Array:
    is_fiscal = re.fullmatch(FISCAL_YEAR_NAME, normalize_name(name))
    return pc.replace_substring_regex(texts, r"^(\d\d|\d{4})$", r"fy\1") if is_fiscal else texts


def is_fiscal(texts: pa.Array) -> bool:
    return bool(match_pattern(texts[:1], FISCAL_LABEL).all() and match_pattern(texts, FISCAL_LABEL).all())


def parse_fiscal_periods(
    texts: pa.Array, start_month: int | None, labels_end: bool | None, first_year: int | None
) -> Timestamps:
    """Parse years such as 2023-24 or FY2024, or their quarters. FY2024 is the year that ends in 2024."""
    cells = texts.to_pylist()
    quarters = np.array([int(match[1]) if (match := re.search(r"q(\d)", cell)) else 0 for cell in cells])
    numbers = [re.findall(r"\d+", re.sub(r"q\d", "", cell)) for cell in cells]
    years = np.array([expand_year(first, first_year) for first, *_ in numbers])
    is_span = np.array([len(written) > 1 for written in numbers])
    lengths = np.array([(int(written[-1]) - int(written[0])) % 100 for written in numbers])
    if (invalid := (lengths != is_span) | ((quarters > 0) != is_majority(quarters > 0))).any():
        raise UnreadableTime(invalid, "not a fiscal period like the column's other times")
    month = (start_month or 1) - 1
    months = (years - 1970 - (~is_span & (month > 0))) * 12 + month + 3 * np.maximum(quarters - 1, 0)
    kind, length = ("quarters", 3) if quarters.any() else ("years", 12)
    days = get_month_start_days(months + length) - 1 if labels_end else get_month_start_days(months)
    default_start = "as if from January (`frequency: YS-APR` or QS-APR moves them)"
    start = f"from month {month + 1}" if start_month else default_start
    return make_timestamps(days * DAY, f"fiscal {kind}, {start}", unit="fiscal_period")
