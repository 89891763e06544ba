"""How a source is sampled: as regular readings, or as events on open days."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from forecaster.core.observations import Observations
from forecaster.core.timeline import DAY, MONDAY, WEEK, Timeline
from forecaster.errors import InputError
from forecaster.ingestion.base.heuristics import (
    MAJORITY,
    MIN_PATTERN_LENGTH,
    RARE_SHARE,
    UNUSUAL_GAP_FACTOR,
)
from forecaster.ingestion.parsing.schema import DataSchema, Readings
from forecaster.ingestion.timestamps.frequency import infer_timeline
from forecaster.ingestion.timestamps.grid_alignment import convert_to_local_clock
from forecaster.ingestion.timestamps.types import sort_by_series, sort_unique

INTERVAL_TOLERANCE = 0.1
"""Relative. It admits months of unequal length and a logger's drift, and few random arrivals."""
MIN_EXPECTED_EVENTS = 10
"""Where this many events are expected, none arrives by chance once in 22,000 times."""


@dataclass(frozen=True)
class Spacing:
    """The distinct times of each series, sorted by series and time."""

    order: np.ndarray
    """Sorts the rows that were measured."""
    series: np.ndarray
    times: np.ndarray
    gaps: np.ndarray
    """[time] distance from the series' previous time; 0 for its first."""
    time_counts: np.ndarray
    """[series]"""
    rows_per_time: np.ndarray
    """[series] median."""
    intervals: np.ndarray
    """[series] median gap."""
    resolutions: np.ndarray
    """[series] greatest common divisor of the gaps."""
    is_regular: np.ndarray
    """[series] whether most gaps equal the interval, and nearly all times have the same number of rows."""
    is_event_list: np.ndarray
    """[series] whether the times are not regular, and either repeat or lie on no grid."""

    @property
    def is_meter(self) -> np.ndarray:
        """[series] whether it has regular readings within the day."""
        return np.asarray(self.is_regular & (self.intervals < DAY))


def measure_spacing(rows: Observations) -> Spacing:
    order = sort_by_series(rows.series, rows.times)
    series = rows.series[order]
    times = rows.times[order]
    is_first = np.append(True, series[1:] != series[:-1])
    gaps = np.diff(times, prepend=0)
    gaps[is_first] = 0
    starts = np.flatnonzero(is_first | (gaps > 0))
    row_counts = np.diff(starts, append=len(rows))
    if len(starts) < len(rows):
        series, times, gaps = (values[starts] for values in (series, times, gaps))
    time_counts = np.bincount(series)
    offsets = np.cumsum(time_counts) - time_counts
    intervals = _compute_medians(gaps, series, offsets)
    rows_per_time = _compute_medians(row_counts, series, offsets)
    deviations = np.abs(gaps - np.repeat(intervals, time_counts))
    is_on_time = (gaps > 0) & (deviations <= np.repeat(INTERVAL_TOLERANCE * intervals, time_counts))
    is_regular = np.add.reduceat(is_on_time, offsets, dtype=int) > MAJORITY * time_counts
    has_other_count = row_counts != np.repeat(rows_per_time, time_counts)
    is_regular &= np.add.reduceat(has_other_count, offsets, dtype=int) < RARE_SHARE * time_counts
    resolutions = np.gcd.reduceat(gaps, offsets)
    is_event_list = ~is_regular & ((np.bincount(rows.series) > time_counts) | (resolutions < RARE_SHARE * intervals))
    return Spacing(
        order, series, times, gaps, time_counts, rows_per_time, intervals, resolutions, is_regular, is_event_list
    )


def _compute_medians(values: np.ndarray, series: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the median of each series' positive integer `values`, or 0 if it has none."""
    maxima = np.maximum.reduceat(values, offsets)
    if ((values == maxima[series]) | (values == 0)).all():
        return np.asarray(maxima)
    return np.asarray(pd.Series(np.where(values > 0, values, np.nan)).groupby(series).median().fillna(0), np.int64)


def describe_readings(rows: Observations, spacing: Spacing, schema: DataSchema) -> tuple[Readings, Readings]:
    """Describe each series in `rows` as `DataSchema.readings` does, with an empty list if it is not regular.

    Returns:
        The final descriptions, and those of the series that are too short for theirs to be final.
    """
    series_count = len(rows.ids)
    closed_slots = np.zeros((series_count, 7), np.int64)
    # However many readings are absent, the others stay on their grid.
    is_regular = spacing.is_regular | (
        ~spacing.is_event_list & (spacing.resolutions > 0) & (schema.experiment.aggregate == "sum")
    )
    intervals = np.maximum(np.where(spacing.is_regular, spacing.intervals, spacing.resolutions), 1)
    has_gaps = np.bincount(spacing.series, spacing.gaps > (1 + INTERVAL_TOLERANCE) * intervals[spacing.series]) > 0
    may_close = is_regular & has_gaps & (DAY % intervals == 0) & (schema.timeline.step_duration >= DAY)
    if (is_selected := may_close[spacing.series]).any():
        series = spacing.series[is_selected]
        slot_times = (spacing.times[is_selected] - MONDAY) % WEEK // intervals[series] * intervals[series]
        week_counts = pd.DataFrame({"series": series, "time": slot_times}).value_counts(sort=False)
        most_weeks = week_counts.groupby("series").transform("max")
        is_open = (week_counts > RARE_SHARE * most_weeks) & (most_weeks >= MIN_PATTERN_LENGTH)
        open_slots = week_counts[is_open].index.to_frame()
        np.subtract.at(closed_slots, (open_slots["series"], open_slots["time"] // DAY), 1)
        closed_slots += (closed_slots.any(axis=1) * (DAY // intervals))[:, None]
    descriptions = np.column_stack([intervals, spacing.rows_per_time, closed_slots]).tolist()
    is_short = np.bincount(spacing.series, spacing.gaps) < (MIN_PATTERN_LENGTH + 1) * WEEK
    final_readings: Readings = {}
    provisional_readings: Readings = {}
    for index, name in enumerate(rows.ids):
        readings = provisional_readings if is_short[index] else final_readings
        readings[name] = descriptions[index] if is_regular[index] else []
    return final_readings, provisional_readings


def make_day_grid(weekdays: list[int], time_of_day: int = 0) -> Timeline:
    return Timeline("time", WEEK, tuple(day * DAY for day in weekdays), "", MONDAY + time_of_day)


def is_on_grid(timestamps: np.ndarray, grid: Timeline) -> bool:
    """Return whether most `timestamps` are exactly slots of `grid`."""
    return bool(np.median(timestamps - grid.get_timestamps(grid.floor_to_positions(timestamps))) == 0)


def infer_sampling(rows: Observations, spacing: Spacing | None, schema: DataSchema) -> DataSchema:
    """Return `schema` with its source grid, open weekdays and core hours.

    Args:
        rows: The rows of the dataset's first batch.
        spacing: Their spacing if they are aggregated, otherwise None.
    """
    timeline = schema.timeline
    grid = timeline
    if spacing and timeline.is_resampled:
        times = sort_unique(spacing.times)
        grid = infer_timeline(times, spacing.gaps[spacing.gaps > 0], timeline.unit == "step")
    elif spacing or schema.is_absent_zero:
        times = timeline.get_timestamps(np.sort(pd.unique(rows.positions)))
    else:
        return schema
    if timeline.unit == "step":
        return replace(schema, source_grid=grid)
    local_times = convert_to_local_clock(timeline, times)
    week_counts = np.bincount(sort_unique((local_times - MONDAY) // DAY) % 7, minlength=7)
    median_weeks = np.median(week_counts)
    is_open = (week_counts > RARE_SHARE * median_weeks) | (median_weeks < MIN_PATTERN_LENGTH)
    schema = replace(schema, source_grid=grid, open_weekdays=np.flatnonzero(is_open).tolist())
    are_readings = not spacing or bool(np.median(spacing.is_regular[spacing.series]))
    if grid.step_duration != DAY and (grid is timeline or (are_readings and is_on_grid(times, grid))):
        _reject_straddling_rows(grid, schema)
        return schema
    time_of_day = int(times[0] % DAY) if grid.step_duration == DAY and is_on_grid(times, grid) else 0
    has_core_hours = not are_readings and (timeline.step_duration >= DAY or schema.experiment.aggregate == "sum")
    schema = replace(schema, source_grid=make_day_grid(schema.open_weekdays, time_of_day))
    if not has_core_hours:
        return schema
    longest_pause = int(np.diff(local_times)[np.diff(local_times // DAY) == 0].max(initial=0))
    return replace(
        schema, core_hours=_infer_core_hours(local_times), max_pause=UNUSUAL_GAP_FACTOR * longest_pause or DAY
    )


def _reject_straddling_rows(grid: Timeline, schema: DataSchema) -> None:
    timeline = schema.timeline
    is_straddling = grid.unit == "time" and grid.step_duration > DAY and len(grid.slots) == 1
    is_straddling &= timeline.unit == "month" or timeline.step_duration % grid.step_duration > 0
    if is_straddling and schema.experiment.aggregate == "sum":
        raise InputError(
            f"frequency is {timeline.name}, but each row is a period of {grid.name} that can lie in two such steps, "
            "so their sums would be of unequal periods.",
            code="straddling_rows",
            setting="frequency",
            remedy=f"Export daily rows, or set `frequency` to {grid.name} or a multiple of it, such as 4W for weeks.",
        )


def _infer_core_hours(local_times: np.ndarray) -> list[list[int] | None]:
    """Return, by weekday, the times of day before and after which nearly every day has a notable number of events."""
    starts = np.flatnonzero(np.diff(local_times // DAY, prepend=-np.inf))
    # The first and last days may be cut.
    event_counts = np.diff(starts)[1:]
    starts = starts[1:-1]
    margins = np.maximum(MIN_EXPECTED_EVENTS, RARE_SHARE * event_counts).astype(int)
    has_enough = event_counts > margins
    margins *= has_enough
    opening_times = np.where(has_enough, local_times[starts + margins] % DAY, DAY)
    closing_times = np.where(has_enough, local_times[starts + event_counts - 1 - margins] % DAY, 0)
    weekdays = (local_times[starts] - MONDAY) // DAY % 7
    return [
        [
            int(np.quantile(opening_times[weekdays == day], 1 - RARE_SHARE)),
            int(np.quantile(closing_times[weekdays == day], RARE_SHARE)),
        ]
        if day in weekdays
        else None
        for day in range(7)
    ]
