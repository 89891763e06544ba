"""Which columns hold the time, and their cells joined into one text."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from forecaster.core.timeline import DAY, HOUR, MINUTE
from forecaster.errors import InputError, format_list, make_setting_error
from forecaster.ingestion.base.heuristics import (
    MAJORITY,
    MIN_PATTERN_LENGTH,
    NEARLY_ALL,
    SAMPLE_CELLS,
    is_majority,
    is_nearly_all,
)
from forecaster.ingestion.base.names import normalize_name
from forecaster.ingestion.base.numbers import match_missing, match_numbers, sample_cells
from forecaster.ingestion.base.raw_table import RawTable, TextColumn, combine_text_columns, match_pattern
from forecaster.ingestion.timestamps import periods
from forecaster.ingestion.timestamps.date_order import LETTER, YEAR, is_date, parse_month_name
from forecaster.ingestion.timestamps.numeric_times import (
    EPOCH_UNITS,
    NUMBER,
    STEP_NAMES,
    infer_number_format,
    normalize_numbers,
)
from forecaster.ingestion.timestamps.time_headers import parse_month_word
from forecaster.ingestion.timestamps.time_texts import normalize_texts, split_dates_and_clocks

COMPONENT_NAMES = {
    "year": rf"(iso|mmwr|epi|calendar)?year|yr|yy(yy)?|jahr|ann[eé]e|a[nñ]o|{periods.FISCAL_YEAR_NAME}",
    "quarter": r"(fiscal)?q(uarter|tr)?",
    "month": r"month|mo|mon|mm|monat|mois|mes",
    "week": r"(iso|mmwr|epi|calendar)?week(no|num|number|ofyear)?|wk|kw|woche|semaine|semana",
    "dekad": r"dekad",
    "yearday": r"doy|dayofyear|yday|j(ulian)?day",
    "day": r"day|dy|dd|dayofmonth|tag|jour|d[ií]a",
    "hour": r"hour(ending)?|hr|hh|stunde|heure|hora",
    "minute": r"minute|min",
    "second": r"second|sec",
}
TIME_NAME = re.compile(
    r"ds|date|datetime|time|timestamp|epoch|unix(time)?|datum|fecha|month|week|day|year|quarter"
    r"|(year|epi)week|yearmonth|yyyy(ww|mm|ddd)"
)
TIME_WORD = re.compile(
    r"\b(date(time)?|time(stamp)?|year|quarter|month|week|day|hour|minute|period[eo]?|zeit|datum|jahr|monat|woche"
    r"|fecha|semaine|semana|mois|mes|jour)\b|日期|时间|年月|日付|дата"
)
EPOCH_NAME = r"t|ts|dt|.*(unix|epoch|utc).*|.*edat|created|updated"
ID_NUMBER_NAME = r".*(..id|no|nr|num|number|nummer|code)|id|sku|(ean|gtin|upc)\d*"
TIME_SHAPE = (
    r".*(\d{4}[-/]\d\d?[-/]\d|\d[-/.]\d\d?[-/.](19|20)\d\d|\d:\d\d).{0,30}|\d\d?/\d\d?/\d\d"
    r"|(.{0,12}\b)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}[-. /]*\d.{0,20}"
    r"|\d\d?[-. /]*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).{0,20}"
    rf"|({LETTER}{{1,10}}\d?[- ])?(19|20)\d\d([-/ ]\d\d?|[-/ ]?{LETTER}{{1,10}}[- ]?\d{{0,2}})?"
)
ONE_TIME_OF_DAY = r"\d\d?[:.]\d\d(?:[:.]\d\d(?:\.\d+)?|\s*[ap]m|:\d\d\s*[ap]m)?|\d\d?\s*[ap]m"
UNTIL_TIME_OF_DAY = rf"\s*(?:[-–~]|to)\s*(?:{ONE_TIME_OF_DAY})"
TIME_OF_DAY = rf"(1899-12-3[01] |1900-01-01 )?({ONE_TIME_OF_DAY})({UNTIL_TIME_OF_DAY})?( \(?[a-z/]{{2,8}}t\)?)?"
PERIOD_NAME = r"(settlement|trading)?(period|interval)(id|no|number)?|sp|halfhour"
PERIOD_MINUTES = (60, 30, 15, 5)
"""The durations of the periods that energy markets number through the day."""
MAX_LABEL_COUNT = 7
"""A column with no more distinct texts, such as the weekdays, holds labels."""
MIN_ROWS_PER_DATE = 10
"""With fewer rows for each date, a column of periods is no time of day: even hours would give 24."""


class DayParts(NamedTuple):
    """For each distinct time, its date and the number beside it, whose meaning is `TimeFormat.day_part`."""

    dates: pa.Array
    numbers: pa.Array
    name: str
    """The name of the column of numbers."""


def match_dates(texts: pa.Array) -> np.ndarray:
    """Return a mask of the texts that are dates or periods. A plain year counts with a flag, or beside quarters."""
    normalized = normalize_texts(texts)
    dates, _ = split_dates_and_clocks(normalized)
    is_valid = np.array([is_date(date) for date in dates.dictionary.to_pylist()], bool)
    is_period = match_pattern(normalized, periods.WEEK_OR_FISCAL_LABEL)
    is_period |= match_pattern(texts, periods.FLAGGED_PERIOD) | periods.match_coarser_periods(texts)
    return np.asarray(is_valid[dates.indices.to_numpy()] | is_period)


def list_time_candidates(table: RawTable, taken: set[str]) -> list[list[str]]:
    """List the likely sources of each row's time. Dates exclude every other kind, including bare numbers.

    Args:
        table: The table to search.
        taken: The columns that have another role.

    Returns:
        For each candidate, its columns.
    """
    kinds, components = defaultdict[str, list[str]](list), dict[str, str]()
    samples = {name: sample_cells(table, name, SAMPLE_CELLS) for name in table.column_names if name not in taken}
    samples = {name: present for name, cells in samples.items() if len(present := cells.filter(~match_missing(cells)))}
    for name, sample in samples.items():
        key = normalize_name(name)
        kinds[_classify_column(table, name, sample)].append(name)
        # A calendar year replaces a fiscal one.
        if (part := identify_time_component(name)) and (
            part not in components or re.fullmatch(periods.FISCAL_YEAR_NAME, normalize_name(components[part]))
        ):
            components[part] = name
        if key == "period" and match_pattern(sample, periods.LETTERED_PERIOD).all():
            components.setdefault("month", name)
        if re.fullmatch(PERIOD_NAME, key) and match_pattern(sample, NUMBER).all():
            kinds["period"].append(name)
    if len(dates := kinds["date"] or ([] if kinds["fiscal"] else kinds["number"])) == 1:
        return [dates + _find_time_of_day_columns(table, dates[0], kinds, components)]
    if not dates:
        components = _find_year_and_month_names(table, samples) | components
    if not dates and "year" in components:
        return [_select_component_columns(components, kinds["clock"])]
    names = dates or kinds["fiscal"] or kinds["step"] or kinds["named"] or kinds["clock"]
    names = names or [name for name, sample in samples.items() if _is_time_like(table, name, sample)]
    return [[name] for name in names]


def _classify_column(table: RawTable, name: str, sample: pa.Array) -> str:
    key, is_number = normalize_name(name), match_pattern(sample, NUMBER)
    is_named = bool(TIME_NAME.fullmatch(key) or key.endswith(("date", "stamp")) or key.startswith("date"))
    if is_majority(is_number):
        if not is_number.all() and periods.match_coarser_periods(sample).any():
            return "date"
        numbers = normalize_numbers(sample.filter(is_number))
        number_format = infer_number_format(numbers, name)
        if number_format != "steps" and is_named and key != "year":
            return "date"
        if number_format not in ("steps", "years") and name == table.column_names[0] and key != "year":
            if _has_time_word(name) or re.fullmatch(EPOCH_NAME, key):
                return "date"
            is_id = number_format in EPOCH_UNITS and re.fullmatch(ID_NUMBER_NAME, key)
            return "other" if is_id or len(pc.unique(numbers)) == 1 < len(numbers) else "number"
        if (is_named or key in STEP_NAMES) and match_pattern(numbers, r"-?\d+").all():
            return "step"
        return "date" if is_named and is_majority(match_dates(numbers)) else "other"
    are_dates = match_dates(sample)
    if is_majority(match_pattern(sample, TIME_OF_DAY)) and (":" in str(sample[0]) or not are_dates.all()):
        return "clock"
    if is_majority(are_dates):
        labels = pc.utf8_lower(sample)
        is_fiscal = periods.is_fiscal(labels) and periods.infer_year_suffix(labels, name) in (None, "fiscal_year")
        return "fiscal" if is_fiscal else "date"
    return "named" if is_named and not match_numbers(sample).all() else "other"


def _has_time_word(name: str) -> bool:
    return bool(TIME_WORD.search(re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).lower()))


def _find_time_of_day_columns(
    table: RawTable, date: str, kinds: dict[str, list[str]], components: dict[str, str]
) -> list[str]:
    if match_pattern(sample_cells(table, date, SAMPLE_CELLS), r".*\d:([1-9]|0[1-9]).*|.*[1-9]0?:0.*").any():
        return []
    if kinds["clock"] or "hour" in components:
        return kinds["clock"][:1] or [components[part] for part in ("hour", "minute") if part in components]
    if not kinds["period"] or len(table.get_text_column(date).texts) * MIN_ROWS_PER_DATE >= len(table):
        return []
    return [name for name in kinds["period"] if infer_day_part(table.get_text_column(name).texts, name)[1]][:1]


def _find_year_and_month_names(table: RawTable, samples: dict[str, pa.Array]) -> dict[str, str]:
    """Return the components that the cells show under any header: month names, and the years beside them."""

    def has_years(name: str) -> bool:
        is_year = match_pattern(samples[name], YEAR)
        # Years repeat for each month, unlike values near 2000.
        return is_majority(is_year) and len(table.get_text_column(name).texts) < MAJORITY * len(table)

    for name, sample in samples.items():
        months = [parse_month_word(text.lower().rstrip(".")) for text in sample.to_pylist()]
        if is_majority(np.array(months, bool)) and len(set(months) - {None}) >= MIN_PATTERN_LENGTH:
            year = next(filter(has_years, samples), None)
            return {"month": name} | ({"year": year} if year else {})
    return {}


def _select_component_columns(components: dict[str, str], clocks: list[str]) -> list[str]:
    within_year = ["month day", "yearday", "month dekad", "month", "week", "dekad", "quarter", "day", ""]
    parts = next(parts for parts in map(str.split, within_year) if components.keys() >= set(parts))
    names = [components[part] for part in ("year", *parts)]
    if {"day", "yearday"}.isdisjoint(parts):
        return names
    return names + [components[part] for part in ("hour", "minute", "second") if part in components] + clocks[:1]


def _is_time_like(table: RawTable, name: str, sample: pa.Array) -> bool:
    """The last resort, so that a column which cannot be parsed is refused, and the rows are not numbered instead."""
    is_named = _has_time_word(name)
    if not match_numbers(sample).all():
        is_varied = len(pc.unique(sample)) > min(MAX_LABEL_COUNT, MAJORITY * len(sample))
        return is_varied and (is_named or is_majority(match_pattern(sample, TIME_SHAPE)))
    are_years = name == table.column_names[0] and match_pattern(sample, r"(1[7-9]|20)\d\d([0-5]\d|[.,]\d+)?").all()
    if not (is_named or are_years):
        return False
    first_cells = table.get_column(name)[:SAMPLE_CELLS].cast(pa.string()).to_pandas().str.replace(",", ".")
    values = pd.to_numeric(first_cells, errors="coerce").to_numpy(float)
    steps = np.diff(values[np.isfinite(values)])
    # Times are monotonic, apart from where the next series starts. A response time is not.
    return bool(steps.any()) and (is_nearly_all(steps >= 0) or is_nearly_all(steps <= 0))


def find_time_columns(table: RawTable, taken: set[str]) -> list[str]:
    """Return the columns of the only candidate of `list_time_candidates`, or none if there is no candidate."""
    candidates = list_time_candidates(table, taken)
    if len(candidates) > 1:
        names = [columns[0] for columns in candidates]
        raise InputError(
            f"{table.source_name} has several time columns: {format_list(names)}.",
            code="ambiguous_time_column",
            setting="time",
            remedy=f"Choose one, as in `time: {names[0]}`.",
        )
    return candidates[0] if candidates else []


def identify_time_component(name: str) -> str | None:
    """Return the key of COMPONENT_NAMES that a column's name stands for, such as "month" for "Monat"."""
    key = normalize_name(name)
    return next((part for part, pattern in COMPONENT_NAMES.items() if re.fullmatch(pattern, key)), None)


def join_time_columns(table: RawTable, names: list[str]) -> tuple[TextColumn, DayParts | None]:
    """Return each row's time as one text, and the parts of these texts if they are a date and a number."""
    if len(names) == 1:
        return table.get_text_column(names[0]), None
    codes, columns = combine_text_columns([table.get_text_column(name) for name in names])
    cells = {
        name: normalize_numbers(texts) if match_pattern(texts, NUMBER).all() else periods.strip_flags(texts)
        for name, texts in zip(names, columns, strict=True)
    }
    roles = _assign_components(cells)
    parts = {part: cells[name] for part, name in roles.items()}
    if "date" in parts:
        dates = pc.replace_substring_regex(parts["date"], r"[ T]00:00(:00(\.0+)?)?$", "")
    elif "year" in parts:
        dates = _join_date_components(parts, roles["year"])
    else:
        raise make_setting_error("time", f"time lists {format_list(names)}, with neither a date nor a year. Add one.")
    if "hour" not in parts:
        return TextColumn(dates, codes), None
    clocks = pc.replace_substring_regex(parts["hour"], r"^(1899-12-3[01]|1900-01-01) ", "")
    clocks = pc.replace_substring_regex(clocks, r"^(\d\d?)\s*[-–]\s*\d\d?$", r"\1")
    # `TimeFormat.has_clock_ranges` decides whether 01:00-02:00 has a UTC offset.
    starts = pc.replace_substring_regex(clocks, f"(?i){UNTIL_TIME_OF_DAY}$", "")
    clocks = pc.if_else(match_pattern(clocks, r".*\d-\d\d:\d\d"), clocks, starts)
    finer = [pc.utf8_lpad(parts[part], 2, "0") for part in ("minute", "second") if part in parts]
    column = TextColumn(_join_texts(" ", dates, _join_texts(":", clocks, *finer)), codes)
    are_numbers = not finer and is_majority(match_pattern(clocks, r"\d+"))
    return column, DayParts(dates, clocks, roles["hour"]) if are_numbers else None


def _assign_components(cells: dict[str, pa.Array]) -> dict[str, str]:
    """Return the column of each component. Columns with other names take the remaining ones, from the coarsest."""
    named = {name: identify_time_component(name) for name in cells}
    dates = (name for name in cells if named[name] != "year" and is_majority(match_dates(cells[name][:SAMPLE_CELLS])))
    date = next(dates, None)
    roles = {} if date is None else {"date": date}
    order = ([] if roles else ["year", "month", "day"]) + ["hour", "minute", "second"]
    for name, texts in cells.items():
        if name != date:
            remaining = (part for part in order if part not in roles and part not in named.values())
            is_clock = is_majority(match_pattern(texts, TIME_OF_DAY))
            roles["hour" if is_clock else named[name] or next(remaining, "other")] = name
    return roles


def _join_date_components(parts: dict[str, pa.Array], year_name: str) -> pa.Array:
    """Return dates that the parser accepts, from the texts of each component."""
    year = periods.mark_fiscal_years(parts["year"], year_name)
    if match_pattern(year, r"fy.*|\d{4}[-/]\d+").all() and parts.keys() != {"year", "quarter"}:
        raise make_setting_error(
            "time",
            f"{year_name} holds fiscal years, which do not determine the calendar year of a month or week. "
            "Give a column of dates, or of calendar years named year.",
        )
    if "month" in parts and match_pattern(parts["month"], periods.LETTERED_PERIOD).all():
        return _join_texts("-", year, parts["month"])
    if "month" in parts:
        months = pa.array([str(parse_month_name(month) or month) for month in parts["month"].to_pylist()])
        days = _map_dekads(parts["dekad"], {"1": "1", "2": "11", "3": "21"}) if "dekad" in parts else "1"
        return _join_texts("-", year, months, parts.get("day", days))
    if period := next((part for part in ("week", "quarter") if part in parts), None):
        return _join_texts(f"-{period[0]}", year, pc.utf8_ltrim(parts[period], "QqWw"))
    if "dekad" in parts:
        starts = {str(index + 1): f"{index // 3 + 1}-{index % 3 * 10 + 1}" for index in range(36)}
        return _join_texts("-", year, _map_dekads(parts["dekad"], starts))
    return _join_texts("-", year, pc.utf8_lpad(parts.get("yearday", parts.get("day", pa.scalar("1"))), 3, "0"))


def _map_dekads(texts: pa.Array, starts: dict[str, str]) -> pa.Array:
    return pa.array([starts.get(text.lstrip("0"), f"dekad {text}") for text in texts.to_pylist()])


def infer_day_part(texts: pa.Array, name: str) -> tuple[str, int | None]:
    """Return `TimeFormat.day_part` and `period_minutes`. `texts` has one number for each distinct time."""
    numbers = np.unique(texts.filter(match_pattern(texts, r"\d{1,4}")).cast(pa.int64()).to_numpy())
    last, key = numbers.max(initial=0), normalize_name(name)
    # The longest day has an hour more or less when the clocks change.
    minutes = next((minutes for minutes in PERIOD_MINUTES if abs(last * minutes * MINUTE - DAY) <= HOUR), None)
    if numbers.all() and re.fullmatch(PERIOD_NAME, key):
        half_hour = 30 * MINUTE
        is_half_hour = re.match("settlement|halfhour|sp", key) and last * half_hour <= DAY + HOUR
        has_whole_days = minutes and len(texts) > len(numbers)
        return "period", 30 if is_half_hour and not has_whole_days else minutes
    # Times such as 30, 100, 130 skip numbers, and hours up to 24 are times of day.
    if numbers.all() and minutes and len(numbers) > NEARLY_ALL * last and last * HOUR > DAY:
        return "period", minutes
    return "hhmm" if match_pattern(texts, r"\d{3,4}").any() else "hour", None


def _join_texts(separator: str, *texts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*texts, separator)
