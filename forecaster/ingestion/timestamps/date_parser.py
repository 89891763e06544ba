"""Parses time columns by a `TimeFormat`, and infers its unknown fields in the same pass."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from forecaster.config.sections import Read
from forecaster.core.timeline import DAY, HOUR, MINUTE
from forecaster.errors import InputError, make_setting_error, truncate_text
from forecaster.ingestion.base.heuristics import is_majority
from forecaster.ingestion.base.raw_table import RawTable, match_pattern
from forecaster.ingestion.timestamps import date_order, numeric_times, periods, time_texts
from forecaster.ingestion.timestamps.frequency import parse_frequency
from forecaster.ingestion.timestamps.jitter import RESOLUTIONS, infer_rounding, round_jitter
from forecaster.ingestion.timestamps.time_columns import DayParts, infer_day_part, join_time_columns
from forecaster.ingestion.timestamps.time_format import TimeFormat, apply_calendar
from forecaster.ingestion.timestamps.types import Timestamps, UnreadableTime, make_timestamps, to_integers

UTC_OFFSET = r"Z|[+-]\d\d(?::?\d\d)?"
ISO_TIME = rf"\d{{4}}-\d\d-\d\d(?:[T ]\d\d:\d\d(?P<seconds>:\d\d(?:\.\d+)?)?(?P<offset>{UTC_OFFSET})?)?"
MAX_SAMPLE_REPEATS = 2
"""Where each time has over about five rows, hashing the column costs less than processing every row."""


def infer_time_format(
    table: RawTable, time_columns: list[str], series_codes: np.ndarray | None, read: Read, frequency: str | None = None
) -> TimeFormat:
    """Decide how to parse a dataset's times. A later `parse_timestamps` of the same table is memoized.

    Args:
        table: The dataset, without the rows that are no data.
        time_columns: The names of the time columns, if any.
        series_codes: Each row's series, or None for one series.
        read: Its `date_order` and `date_format` bind.
        frequency: The setting, which can name the week calendar or the first month of a fiscal year.

    Returns:
        A format under which every row can be parsed. Otherwise the errors of `parse_timestamps` are raised.
    """
    time_format = TimeFormat(date_order=read.date_order, date_format=read.date_format)
    if not time_columns:
        return time_format
    parser = TimeParser(time_format, is_dataset=True)
    if frequency:
        requested = parse_frequency(frequency)
        implied = apply_calendar(TimeFormat(), requested.timeline)
        # A plain W names no weekday.
        parser.implied = implied if requested.is_anchored else replace(implied, week_start=None)
    timestamps, decisions = _load_timestamps(table, time_columns, parser)
    series_codes = np.zeros(len(table), np.int8) if series_codes is None else series_codes
    return replace(time_format, **decisions, rounding=infer_rounding(timestamps, series_codes))


def parse_timestamps(table: RawTable, time_columns: list[str], time_format: TimeFormat) -> Timestamps:
    """Parse each row's time. Typed cells and ISO dates are accepted under any format.

    Args:
        table: The rows. The result is memoized in its cache.
        time_columns: The names of one or more columns.
        time_format: Its known fields bind. One that is unknown is taken from the cells, unless they are ambiguous.

    Returns:
        The times, with one code for each row.

    Raises:
        InputError: With the code `invalid_time` for a text that is no time, `date_order_mismatch` or
            `date_format_mismatch` for one that contradicts the format, or `ambiguous_date_order`.
    """
    timestamps, _ = _load_timestamps(table, time_columns, TimeParser(time_format))
    if not time_format.rounding or timestamps.are_steps:
        return timestamps
    description = f"{timestamps.description}, to the nearest {time_format.rounding}"
    ticks = round_jitter(timestamps.ticks, RESOLUTIONS[time_format.rounding])
    return replace(timestamps, ticks=ticks, description=description)


def make_row_numbers(series_codes: np.ndarray) -> Timestamps:
    """Return the steps 0, 1, 2, ... for the rows of each series, for a table without a time column."""
    numbers = pd.Series(series_codes).groupby(series_codes).cumcount().to_numpy()
    return Timestamps(np.arange(numbers.max() + 1), numbers, "row numbers", unit="step")


def make_row_error(
    table: RawTable, time_columns: list[str], row: int, problem: str, **fields: str | None
) -> InputError:
    """Return an error that quotes the time of `row`. `fields` are the code, setting and remedy."""
    text = join_time_columns(table, time_columns)[0].get_text(row) if time_columns else None
    subject = f'{" ".join(time_columns)} is "{truncate_text(text)}"' if time_columns else "the time is a row number"
    return InputError(f"{subject}, {problem}.", location=table.locate_row(row), value=text, **fields)


def _load_timestamps(table: RawTable, time_columns: list[str], parser: TimeParser) -> tuple[Timestamps, dict[str, Any]]:
    """Return the times and `parser.decisions`. Parsing reuses the last result if its format has those values."""
    key = ("timestamps", *time_columns)
    timestamps, decisions = table.cache.get(key, (None, {}))
    if parser.is_dataset or not timestamps or replace(parser.time_format, **decisions) != parser.time_format:
        table.cache[key] = parser.parse_columns(table, time_columns), parser.decisions
    return table.cache[key]


@dataclass
class TimeParser:
    """Parses the times of one table. The methods that take texts return one time for each, or raise UnreadableTime."""

    time_format: TimeFormat
    """Its known fields bind. Read them with `_resolve`, so that `decisions` is complete."""
    is_dataset: bool = False
    """Whether the texts are a whole dataset, whose regularity can decide the order of day and month."""
    implied: TimeFormat = field(default_factory=TimeFormat)
    """What the `frequency` setting suggests for the unknown fields."""
    decisions: dict[str, Any] = field(default_factory=dict)
    """The value of each `TimeFormat` field that the result depends on."""

    def _resolve(self, name: str, inferred: Any = None) -> Any:
        """Record and return the format's field `name`, or `inferred` if that field is unknown."""
        known = getattr(self.time_format, name)
        self.decisions[name] = inferred if known is None else known
        return self.decisions[name]

    @property
    def _date_format(self) -> str:
        return self._resolve("date_format") or ""

    @property
    def _accepts_iso(self) -> bool:
        """Only a pattern with the day before the month gives an ISO text another meaning."""
        return "%Y-%d" not in self._date_format

    def parse_columns(self, table: RawTable, names: list[str]) -> Timestamps:
        cells = table.get_column(names[0])
        may_be_iso = len(names) == 1 and (pa.types.is_temporal(cells.type) or self._accepts_iso)
        if may_be_iso and (timestamps := _parse_iso_column(cells)):
            return timestamps
        column, day_parts = join_time_columns(table, names)
        try:
            if day_parts and not re.search("%[HI]", self._date_format):
                return replace(self._parse_day_parts(day_parts), codes=column.codes)
            return replace(self.parse_texts(column.texts, " ".join(names)), codes=column.codes)
        except UnreadableTime as error:
            fields = {"code": error.code, "setting": error.setting, "remedy": error.remedy}
            raise make_row_error(table, names, column.find_first_row(error.mask), error.problem, **fields) from None

    def parse_texts(self, texts: pa.Array, name: str) -> Timestamps:
        """`name` is the column's, which can tell what its numbers count."""
        if self._accepts_iso and (timestamps := _parse_iso_texts(texts)):
            return timestamps
        labels = periods.mark_fiscal_years(time_texts.normalize_texts(texts), name)
        is_number = match_pattern(labels, numeric_times.NUMBER)
        are_numbers = is_majority(is_number & ~match_pattern(labels, time_texts.DOTTED_MONTH))
        if not (self._date_format or are_numbers or (self._resolve("number_format") and is_number.any())):
            return self._parse_labels(labels, name)
        # In a dataset of plain numbers, an ISO date is an error.
        may_mix = self._accepts_iso and (self._date_format or not self.is_dataset)
        if may_mix and (is_iso := match_pattern(texts, ISO_TIME)).any():
            return self._parse_dates(labels) if is_iso.all() else self._parse_mixed_texts(texts, name, is_iso)
        if "%" in self._date_format:
            return self._parse_with_pattern(texts)
        return self._parse_numbers(time_texts.normalize_texts(texts) if self._date_format else labels, name)

    def _parse_mixed_texts(self, texts: pa.Array, name: str, is_iso: np.ndarray) -> Timestamps:
        """Parse the ISO dates apart from the other texts, as a sheet with some typed cells needs."""
        ticks, offsets, has_offset = np.zeros((3, len(is_iso)), np.int64)
        for mask in (is_iso, ~is_iso):
            try:
                part = self.parse_texts(texts.filter(mask), name)
            except UnreadableTime as error:
                raise replace(error, mask=np.isin(np.arange(len(mask)), np.flatnonzero(mask)[error.mask])) from None
            if part.are_steps:
                raise UnreadableTime(is_iso, "not a number like the column's other times")
            ticks[mask] = part.ticks
            if part.offsets is not None:
                offsets[mask], has_offset[mask] = part.offsets, True
        return make_timestamps(ticks, part.description, _validate_offsets(offsets, has_offset > 0))

    def _parse_day_parts(self, parts: DayParts) -> Timestamps:
        """A period counts by its start, but a period of an hour by its end, like the hours 1 to 24."""
        if (invalid := ~match_pattern(parts.numbers, r"\d{1,4}")).any():
            raise UnreadableTime(invalid, "whose hour or period is not a number")
        dates, numbers = self.parse_texts(parts.dates, "date"), to_integers(parts.numbers)
        day_part, minutes = infer_day_part(parts.numbers, parts.name)
        if (day_part := self._resolve("day_part", day_part)) != "period":
            hours, minutes_past = np.divmod(numbers, 100) if day_part == "hhmm" else (numbers, 0 * numbers)
            if (invalid := (hours * HOUR > DAY) | (minutes_past * MINUTE >= HOUR)).any():
                raise UnreadableTime(invalid, "which has no such time of day")
            return replace(dates, ticks=dates.ticks + hours * HOUR + minutes_past * MINUTE)
        if not numbers.all():
            raise UnreadableTime(numbers == 0, "but a day's periods are numbered from 1")
        duration = self._resolve("period_minutes", minutes or self.implied.period_minutes or 60) * MINUTE
        ticks = dates.ticks + (numbers - (duration < HOUR)) * duration
        description = f"{dates.description}, and periods of {duration // MINUTE} minutes from midnight"
        day_periods = dates.ticks, numbers * duration
        return Timestamps(ticks, dates.codes, description, unit="day_period", day_periods=day_periods)

    def _parse_with_pattern(self, texts: pa.Array) -> Timestamps:
        """Parse with `pd.to_datetime`, except that a %Z other than UTC or GMT leaves the time on its local clock."""
        pattern, is_utc = self._date_format, False
        if "%Z" in pattern:
            suffix = re.sub("%.", r"\\S+", re.escape(pattern.partition("%Z")[2]))
            is_gmt = match_pattern(texts, f".*gmt{suffix}")
            is_utc = bool(self._match_utc(match_pattern(texts, f".*utc{suffix}"), is_gmt).all())
            texts = pc.replace_substring_regex(texts, rf"^(.*?)[A-Za-z][A-Za-z_/]+({suffix})$", r"\1@\2")
            pattern = pattern.replace("%Z", "@")
        instants = _to_datetimes(texts, pattern, utc=True)
        has_offsets = "%z" in pattern
        local = _to_datetimes(texts, pattern.replace("%z", "").strip(), exact=False) if has_offsets else instants
        if (invalid := instants.isna() | local.isna()).any():
            problem = f"which does not fit read.date_format, {self._date_format}"
            raise UnreadableTime(invalid, problem, "Correct one of them.", "date_format_mismatch", "read.date_format")
        ticks, offsets = local.asi8, local.asi8 - instants.asi8 if has_offsets or is_utc else None
        if "%y" in pattern:
            inferred = date_order.infer_first_year(f"{year % 100:02}" for year in local.year.unique())
            ticks = date_order.shift_to_century(ticks, self._resolve("first_year", inferred))
        return make_timestamps(ticks, self._date_format, offsets)

    def _match_utc(self, has_offset: np.ndarray, is_gmt: np.ndarray) -> np.ndarray:
        """Return which texts state a UTC offset. Beside times on a local clock, such as BST, GMT states none."""
        is_local = is_gmt.any() and not (has_offset | is_gmt).all()
        return has_offset if self._resolve("has_local_zone_names", bool(is_local) or None) else has_offset | is_gmt

    def _parse_numbers(self, texts: pa.Array, name: str) -> Timestamps:
        if (invalid := ~match_pattern(texts, numeric_times.NUMBER)).any():
            raise UnreadableTime(invalid, "not a number like the column's other times")
        numbers = numeric_times.normalize_numbers(texts)
        if not (number_format := self._date_format or self._resolve("number_format")):
            are_weeks = self._resolve_year_suffix(numbers, name) == "week"
            number_format = self._resolve("number_format", numeric_times.infer_number_format(numbers, name, are_weeks))
        if number_format in ("compact", "ordinal"):
            return self._parse_labels(numeric_times.to_date_texts(numbers, number_format), name)
        return numeric_times.parse_numeric_times(numbers, number_format.lower())

    def _resolve_year_suffix(self, labels: pa.Array, name: str) -> str | None:
        suffix = periods.infer_year_suffix(labels, name)
        return suffix and self._resolve("year_suffix", self.implied.year_suffix or suffix)

    def _parse_labels(self, labels: pa.Array, name: str) -> Timestamps:
        """Parse fiscal periods, weeks or dates."""
        suffix = self._resolve_year_suffix(labels, name)
        if suffix in (None, "fiscal_year") and periods.is_fiscal(labels):
            start_month = self._resolve("fiscal_start_month", self.implied.fiscal_start_month)
            labels_end = self._resolve("labels_fiscal_end", self.implied.labels_fiscal_end)
            return periods.parse_fiscal_periods(labels, start_month, labels_end, self._resolve("first_year"))
        patterns = [periods.YEAR_AND_SUFFIX] if suffix == "week" else periods.WEEK_LABELS
        if weeks := periods.extract_years_and_numbers(labels, patterns):
            implied = self.implied.week_start
            week_start = periods.infer_week_start(weeks, name) if implied is None else implied
            return periods.parse_weeks(weeks, self._resolve("week_start", week_start))
        return self._parse_dates(labels)

    def _parse_dates(self, texts: pa.Array) -> Timestamps:
        if self._resolve("has_clock_ranges", time_texts.are_clock_ranges(texts) or None):
            texts = pc.replace_substring_regex(texts, time_texts.CLOCK_RANGE, r"\1")
        dates, clock = time_texts.split_dates_and_clocks(texts)
        times_of_day = time_texts.parse_times_of_day(clock)
        known_order, known_year = self._resolve("date_order"), self._resolve("first_year")
        days, order, first_year = date_order.parse_days(dates, known_order, known_year, self.is_dataset)
        self._resolve("date_order", order)
        self._resolve("first_year", first_year)
        has_offset = match_pattern(clock["zone"], "z|utc") | match_pattern(clock["sign"], ".+")
        has_offset = self._match_utc(has_offset, match_pattern(clock["zone"], "gmt"))
        signs = np.where(match_pattern(clock["sign"], "-"), -1, 1)
        offsets = signs * (to_integers(clock["zone_hour"]) * HOUR + to_integers(clock["zone_minute"]) * MINUTE)
        description = date_order.ORDERS[order] if order else f'dates like "{texts[0]}"'
        return make_timestamps(days * DAY + times_of_day, description, _validate_offsets(offsets, has_offset))


def _to_datetimes(texts: pa.Array, pattern: str, **options: bool) -> pd.DatetimeIndex:
    try:
        return pd.to_datetime(texts.to_pylist(), format=pattern, errors="coerce", **options).as_unit("us")
    except (ValueError, re.error) as error:
        raise make_setting_error("read.date_format", f"read.date_format cannot be used: {error}.") from None


def _validate_offsets(offsets: np.ndarray, has_offset: np.ndarray) -> np.ndarray | None:
    if has_offset.any() and not has_offset.all():
        problem, remedy = "but only some times have a UTC offset", "Give one to all times or to none."
        raise UnreadableTime(has_offset != is_majority(has_offset), problem, remedy, "mixed_utc_offsets")
    return offsets if has_offset.any() else None


def _parse_iso_column(cells: pa.ChunkedArray) -> Timestamps | None:
    """Parse typed times, or ISO text that seldom repeats. Return None for any other column."""
    is_typed = pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)
    if cells.null_count or not len(cells) or not (is_typed or cells.type in (pa.string(), pa.large_string())):
        return None
    if _has_many_repeats(cells):
        if not is_typed:
            return None
        # The few distinct times make all later steps cheap.
        encoded = cells.dictionary_encode().combine_chunks()
        return replace(_convert_typed_times(encoded.dictionary), codes=encoded.indices.to_numpy())
    return _convert_typed_times(cells) if is_typed else _parse_iso_texts(cells)


def _has_many_repeats(cells: pa.ChunkedArray) -> bool:
    """Test a random sample, whose size is such that times which occur n times show about n / 2 repeats."""
    rows = np.random.default_rng(0).choice(len(cells), math.isqrt(len(cells)), replace=False)
    # Taking the rows at once would first copy a column of text.
    return len(rows) - len({cells[row].as_py() for row in rows.tolist()}) > MAX_SAMPLE_REPEATS


def _convert_typed_times(cells: pa.Array | pa.ChunkedArray) -> Timestamps:
    if not getattr(cells.type, "tz", None):
        return make_timestamps(_to_ticks(cells), date_order.ORDERS["ymd"])
    ticks = _to_ticks(pc.local_timestamp(cells))
    return make_timestamps(ticks, date_order.ORDERS["ymd"], ticks - _to_ticks(cells, "UTC"))


def _parse_iso_texts(texts: pa.Array | pa.ChunkedArray) -> Timestamps | None:
    """Return None unless Arrow can parse all the texts, and they write their UTC offsets alike."""
    first = re.fullmatch(ISO_TIME, texts[0].as_py())
    # Without seconds, 01:00-02:00 may be a range.
    if not first or (not first["seconds"] and "-" in (first["offset"] or "")):
        return None
    with suppress(pa.ArrowInvalid):
        if not (width := len(first["offset"] or "")):
            return make_timestamps(_to_ticks(texts), date_order.ORDERS["ymd"])
        if match_pattern(pc.unique(pc.utf8_slice_codeunits(texts, -width)), UTC_OFFSET).all():
            ticks = _to_ticks(pc.utf8_slice_codeunits(texts, 0, -width))
            return make_timestamps(ticks, date_order.ORDERS["ymd"], ticks - _to_ticks(texts, "UTC"))
    return None


def _to_ticks(cells: pa.Array | pa.ChunkedArray, zone: str | None = None) -> np.ndarray:
    return np.asarray(cells.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64()).to_numpy())
