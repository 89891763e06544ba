"""Converts local times to instants, including on the days when the clocks change."""

import calendar
from dataclasses import replace

import numpy as np
import pandas as pd

from forecaster.core.timeline import DAY, HOUR, get_zone_offsets
from forecaster.ingestion.base.heuristics import SAMPLE_ROWS, is_majority
from forecaster.ingestion.base.raw_table import RawTable
from forecaster.ingestion.timestamps.date_parser import parse_timestamps
from forecaster.ingestion.timestamps.time_format import TimeFormat
from forecaster.ingestion.timestamps.types import TimedRows, Timestamps

NAT = np.iinfo(np.int64).min
SPRING_MONTHS = (calendar.MARCH, calendar.APRIL, calendar.SEPTEMBER, calendar.OCTOBER)
"""When the clocks go forward, in either hemisphere."""


def find_skipped_hour_rows(
    table: RawTable, time_columns: list[str], time_format: TimeFormat, timezone: str | None
) -> np.ndarray:
    """Find the rows at a local time that does not exist. Some exports keep such a row, with no value.

    Args:
        table: The rows.
        time_columns: The names of the time columns, if any.
        time_format: How to parse them.
        timezone: The setting. Without it, no time is skipped.

    Returns:
        A mask of the rows.
    """
    if timezone and time_columns:
        times = parse_timestamps(table, time_columns, time_format)
        if times.unit == "time" and times.offsets is None and (times.ticks % DAY).any():
            return np.asarray((_to_instants(times.ticks, timezone) == NAT)[times.codes])
    return np.zeros(len(table), bool)


def convert_local_times(rows: TimedRows, zone: str) -> Timestamps:
    """Return the times as instants. Of a time that the clocks repeat, a series' earlier row is the first."""
    times = rows.timestamps
    first, second = (_to_instants(times.ticks, zone, is_dst) for is_dst in (True, False))
    _reject_times(rows, first == NAT, f"a time that the clocks skipped in {zone}", "Correct it, or timezone.")
    codes = times.codes.copy()
    ambiguous = np.flatnonzero((first != second)[codes])
    changes = np.diff(times.ticks[codes[:SAMPLE_ROWS]])
    is_descending = is_majority(changes[changes != 0] < 0)
    keys = pd.DataFrame({"series": rows.series_codes[ambiguous], "time": times.ticks[codes[ambiguous]]})
    repeats = ambiguous[keys.duplicated(keep="last" if is_descending else "first").to_numpy()]
    local = np.concatenate([times.ticks, times.ticks[codes[repeats]]])
    instants = np.concatenate([np.minimum(first, second), np.maximum(first, second)[codes[repeats]]])
    codes[repeats] = len(first) + np.arange(len(repeats))
    return replace(times, ticks=instants, codes=codes, offsets=local - instants)


def convert_day_periods(rows: TimedRows, midnights: np.ndarray, ends: np.ndarray, zone: str | None) -> Timestamps:
    """Return numbered periods as instants, or without `zone` as they are, if every day has 24 hours."""
    times = rows.timestamps
    if not zone:
        remedy = "If the clocks changed then, set timezone, as in `timezone: Europe/London`."
        _reject_times(rows, ends > DAY, "which is past the end of a day of 24 hours", remedy)
        days = pd.DatetimeIndex(midnights.astype("M8[us]"))
        may_be_short = (days.day_of_week == calendar.SUNDAY) & days.month.isin(SPRING_MONTHS)
        is_last = ends == pd.Series(ends).groupby(midnights).transform("max").to_numpy()
        is_short = may_be_short & (midnights < midnights.max()) & is_last & (ends == DAY - HOUR)
        _reject_times(rows, is_short, "and its day ends an hour early", f"{remedy} If not, set it to UTC.")
        return times
    starts, stops = (_to_instants(ticks, zone, nonexistent="shift_forward") for ticks in (midnights, midnights + DAY))
    _reject_times(
        rows, starts + ends > stops, f"which is past the end of that day in {zone}", "Correct it, or timezone."
    )
    instants = starts + times.ticks - midnights
    return replace(times, ticks=instants, offsets=get_zone_offsets(instants, zone, True))


def _reject_times(rows: TimedRows, invalid: np.ndarray, problem: str, remedy: str) -> None:
    if invalid.any():
        row = int(np.argmax(invalid[rows.timestamps.codes]))
        raise rows.make_error(row, problem, code="clock_change", setting="timezone", remedy=remedy)


def _to_instants(ticks: np.ndarray, zone: str, is_dst: bool = True, nonexistent: str = "NaT") -> np.ndarray:
    times = pd.DatetimeIndex(ticks.astype("M8[us]"))
    return np.asarray(times.tz_localize(zone, ambiguous=np.full(len(times), is_dst), nonexistent=nonexistent).asi8)
