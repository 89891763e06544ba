"""Infers a dataset's timeline, and gives each row its position on a timeline."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from forecaster.config.schema import Experiment
from forecaster.config.sections import Read
from forecaster.core.timeline import DAY, Timeline, UtcOffsetChanges, get_zone_offsets
from forecaster.errors import InputError
from forecaster.ingestion.base.heuristics import MIN_PATTERN_LENGTH, NEARLY_ALL, SAMPLE_ROWS, is_majority
from forecaster.ingestion.base.raw_table import RawTable
from forecaster.ingestion.timestamps.date_parser import TimeParser, make_row_error, make_row_numbers, parse_timestamps
from forecaster.ingestion.timestamps.frequency import (
    infer_timeline,
    match_to_grid,
    parse_frequency,
    reconcile_frequency,
)
from forecaster.ingestion.timestamps.frequency_anchors import assign_series_phases, get_month_day
from forecaster.ingestion.timestamps.jitter import RESOLUTIONS, round_jitter
from forecaster.ingestion.timestamps.time_format import TimeFormat, apply_calendar
from forecaster.ingestion.timestamps.timezones import convert_day_periods, convert_local_times
from forecaster.ingestion.timestamps.types import TimedRows, Timestamps, UnreadableTime, sort_by_series, sort_unique

Clock = Literal["utc", "written", "zone"]
MAX_OFFSET_CHANGE_RATE = 0.02
"""One zone changes its UTC offset twice a year. More changes for each time mean that the series have their own."""


@dataclass(frozen=True)
class AlignedTimes:
    timeline: Timeline
    positions: np.ndarray
    """For each row."""
    ticks: np.ndarray
    """`ticks[codes]` is each row's time on the timeline's clock."""
    codes: np.ndarray


def make_timed_rows(
    table: RawTable, time_columns: list[str], time_format: TimeFormat, series_codes: np.ndarray, series_ids: list[str]
) -> TimedRows:
    """Parse the times of a table, or number its rows if `time_columns` is empty.

    Args:
        table: The rows.
        time_columns: The names of the time columns.
        time_format: How to parse them.
        series_codes: Each row's index into `series_ids`.
        series_ids: The names of the series.

    Returns:
        The input of `infer_grid` and `align_to_grid`.
    """
    timestamps = parse_timestamps(table, time_columns, time_format) if time_columns else make_row_numbers(series_codes)
    return TimedRows(timestamps, series_codes, series_ids, partial(make_row_error, table, time_columns))


def infer_grid(rows: TimedRows, experiment: Experiment) -> Timeline:
    """Infer the clock, the frequency and the phases of a dataset.

    Args:
        rows: The dataset's times.
        experiment: Its `frequency`, `aggregate` and `timezone` bind.

    Returns:
        The timeline. `align_to_grid` reports the rows that do not fit it.
    """
    clocks = _list_clocks(rows.timestamps, experiment)
    timeline = _infer_on_best_clock(rows, experiment, clocks)
    if len(clocks) > 1 and timeline.is_resampled and (timeline.step_duration >= DAY or not timeline.in_utc):
        return _infer_on_best_clock(rows, experiment, ["zone"])
    return timeline


def _list_clocks(times: Timestamps, experiment: Experiment) -> list[Clock]:
    """List the clocks on which the times might be regular."""
    is_naive = times.offsets is None
    if times.are_steps or (is_naive and not (experiment.timezone and (times.day_periods or np.ptp(times.ticks % DAY)))):
        return ["written"]
    # Times of day are aggregated by local days. Midnights have up to two times of day, a summer's and a winter's.
    step = parse_frequency(experiment.frequency).timeline.step_duration if experiment.frequency else 0
    if experiment.aggregate and step >= DAY and len(sort_unique(times.ticks % DAY)) >= MIN_PATTERN_LENGTH:
        return ["zone"]
    return ["utc", "written", "zone"] if experiment.timezone and not is_naive else ["utc", "written"]


def _convert_to_clock(rows: TimedRows, clock: Clock, zone: str | None) -> Timestamps:
    times = rows.timestamps
    if times.day_periods:
        times = convert_day_periods(rows, *times.day_periods, zone)
        if clock == "utc" or times.offsets is None:
            return times
        return replace(times, ticks=times.ticks + times.offsets, offsets=None)
    if times.offsets is None:
        return convert_local_times(rows, zone) if zone and clock == "utc" else times
    instants = times.ticks - times.offsets
    if zone and clock == "zone":
        offsets = get_zone_offsets(instants, zone, True)
        return replace(times, ticks=instants + offsets, offsets=offsets)
    return replace(times, ticks=instants) if clock == "utc" else times


def _infer_on_best_clock(rows: TimedRows, experiment: Experiment, clocks: list[Clock]) -> Timeline:
    zone, candidates = experiment.timezone, []
    for clock in clocks:
        times = _convert_to_clock(rows, clock, zone)
        candidates.append((_infer_row_grid(times, rows.series_codes), times, clock == "utc"))
    row_grid, times, in_utc = max(candidates, key=lambda item: _score_grid(*item)) if clocks[1:] else candidates[0]
    timeline, is_imposed = _apply_frequency(row_grid, times, experiment)
    shows_zone = False
    if zone and times.offsets is not None:
        instants = times.ticks if in_utc else times.ticks - times.offsets
        shows_zone = np.array_equal(times.offsets, get_zone_offsets(instants, zone, True))
    rows = replace(rows, timestamps=times)
    timeline = _extend_utc_offsets(replace(timeline, in_utc=in_utc, zone=zone, shows_zone=shows_zone), rows)
    if not is_imposed and (phased := assign_series_phases(timeline, rows, None)):
        return phased[0]
    if not experiment.aggregate:
        return timeline
    is_finer = row_grid.step_duration < NEARLY_ALL * timeline.step_duration
    return replace(timeline, is_resampled=is_finer or not match_to_grid(timeline, times.ticks)[1].all())


def _infer_row_grid(times: Timestamps, series: np.ndarray) -> Timeline:
    # The first series are enough to find the usual step.
    sample = series <= int(series.max()) * SAMPLE_ROWS // len(series) if len(series) > SAMPLE_ROWS else slice(None)
    ticks, series = times.ticks[times.codes[sample]], series[sample]
    order = sort_by_series(series, ticks)
    steps = np.diff(ticks[order])[np.diff(series[order]) == 0]
    return infer_timeline(times.sorted_ticks, steps[steps > 0], times.are_steps)


def _score_grid(timeline: Timeline, times: Timestamps, in_utc: bool) -> tuple[float, ...]:
    """Prefer the clock on which rows fit the grid, stay distinct and fill it; then UTC for steps under a day."""
    positions, fits = match_to_grid(timeline, times.ticks)
    count = len(sort_unique(positions))
    is_same_hour = timeline.unit != "month" or np.ptp(times.ticks % DAY) == 0
    return fits.mean(), is_same_hour, count, count / (np.ptp(positions) + 1), in_utc == (timeline.step_duration < DAY)


def _apply_frequency(row_grid: Timeline, times: Timestamps, experiment: Experiment) -> tuple[Timeline, bool]:
    """Return the grid to use, and whether `frequency` imposes it on rows that have another."""
    if experiment.frequency is None:
        return row_grid, False
    frequency = parse_frequency(experiment.frequency)
    if timeline := reconcile_frequency(frequency, row_grid, times.sorted_ticks):
        return timeline, False
    if experiment.aggregate and (frequency.timeline.unit == "step") == times.are_steps:
        return frequency.timeline, True
    actual = "numbered steps" if times.are_steps else f"at frequency {row_grid.name}"
    raise InputError(
        f"frequency is {experiment.frequency}, but the rows are {actual}.",
        code="frequency_mismatch",
        setting="frequency",
        value=experiment.frequency,
        remedy="Remove it, or add `aggregate: mean` (or sum, or last) to resample.",
    )


def align_to_grid(
    rows: TimedRows, timeline: Timeline, experiment: Experiment, known_ids: Collection[str] = ()
) -> AlignedTimes:
    """Give each row its position on a timeline. No frequency is inferred.

    Args:
        rows: The times of a dataset, or of new rows.
        timeline: From `infer_grid`, or a run's.
        experiment: With `aggregate`, a row between two steps is assigned to one. Otherwise it is refused.
        known_ids: The series that the timeline already has. Only the others can get a phase of their own.

    Returns:
        The positions, and the timeline with the UTC offsets and per-series phases of these rows added.
    """
    _validate_clock(rows, timeline)
    follows_zone = timeline.shows_zone or timeline.is_resampled
    times = _convert_to_clock(rows, "utc" if timeline.in_utc else "zone" if follows_zone else "written", timeline.zone)
    if timeline.is_resampled and experiment.aggregate:
        timeline = _extend_utc_offsets(timeline, replace(rows, timestamps=times))
        return AlignedTimes(timeline, timeline.assign_steps(times.ticks)[times.codes], times.ticks, times.codes)
    if not experiment.aggregate and timeline.unit == "time" and not timeline.series_overrides:
        # The dataset may have had no jitter, or the run is from before the rounding was stored.
        divisor = np.gcd.reduce([timeline.period, timeline.phase, *timeline.slots])
        resolution = next((ticks for ticks in RESOLUTIONS.values() if divisor % ticks == 0), 1)
        times = replace(times, ticks=round_jitter(times.ticks, resolution))
    rows = replace(rows, timestamps=times)
    timeline = _extend_utc_offsets(timeline, rows)
    may_have_phases = timeline.series_overrides or not experiment.aggregate
    if may_have_phases and (phased := assign_series_phases(timeline, rows, known_ids)):
        return AlignedTimes(*phased, times.ticks, times.codes)
    positions, fits = match_to_grid(timeline, times.ticks)
    if not fits.all():
        if not experiment.aggregate:
            raise _make_off_grid_error(rows, timeline, ~fits[times.codes])
        positions = timeline.assign_steps(times.ticks)
    return AlignedTimes(timeline, positions[times.codes], times.ticks, times.codes)


def _validate_clock(rows: TimedRows, timeline: Timeline) -> None:
    times = rows.timestamps
    if (timeline.unit == "step") != times.are_steps:
        problem = f"but the run's times are like {timeline.format_position(0)}"
        raise rows.make_error(0, problem, code="time_unit_mismatch", remedy="Write them alike.")
    if timeline.zone:
        return
    fields = {"code": "utc_offset_mismatch", "setting": "timezone"}
    if times.offsets is None and timeline.in_utc:
        remedy = "Add the offsets, or train with `timezone`."
        raise rows.make_error(0, "with no UTC offset, unlike the run's times", remedy=remedy, **fields)
    if times.offsets is None or timeline.in_utc or timeline.utc_offsets:
        return
    # A midnight names its date on any clock.
    if timeline.step_duration < DAY or (times.ticks % DAY).any():
        remedy = "Write local times without an offset, or train with `timezone`."
        raise rows.make_error(0, "with a UTC offset, unlike the run's times", remedy=remedy, **fields)


def _make_off_grid_error(rows: TimedRows, timeline: Timeline, is_off_grid: np.ndarray) -> InputError:
    code = "irregular_times" if is_majority(is_off_grid) else "off_grid_time"
    setting, remedy = "aggregate", "Correct it, or train with `frequency` and `aggregate: mean` to resample."
    if timeline.in_utc and timeline.step_duration >= DAY and not timeline.zone:
        setting, remedy = "timezone", f"{remedy} If these are local midnights, set timezone."
    problem = f"between two steps of the frequency, {timeline.name}"
    return rows.make_error(int(np.argmax(is_off_grid)), problem, code=code, setting=setting, remedy=remedy)


def _extend_utc_offsets(timeline: Timeline, rows: TimedRows) -> Timeline:
    times, ids = rows.timestamps, rows.series_ids
    if (offsets := times.offsets) is None or timeline.shows_zone:
        return timeline

    def merge_changes(stored: UtcOffsetChanges, codes: np.ndarray) -> UtcOffsetChanges:
        codes = codes[np.argsort(times.ticks[codes], kind="stable")]
        first, last = times.ticks[codes[[0, -1]]]
        codes = codes[np.diff(offsets[codes], prepend=offsets[codes[0]] + 1) != 0]
        changes = zip(times.ticks[codes].tolist(), offsets[codes].tolist(), strict=True)
        return (*(old for old in stored if old[0] < first), *changes, *(old for old in stored if old[0] > last))

    shared = merge_changes(timeline.utc_offsets, np.arange(len(offsets)))
    if len(ids) == 1 or not np.ptp(offsets) or len(shared) < MAX_OFFSET_CHANGE_RATE * len(offsets):
        return replace(timeline, utc_offsets=shared)
    overrides = dict(timeline.series_overrides)
    for index, members in pd.Series(rows.series_codes).groupby(rows.series_codes).indices.items():
        current = timeline.get_series_timeline(ids[index])
        changes = merge_changes(current.utc_offsets, times.codes[members])
        overrides[ids[index]] = (current.phase, changes, *get_month_day(current))
    return replace(timeline, utc_offsets=overrides[ids[rows.series_codes.min()]][1], series_overrides=overrides)


def convert_to_local_clock(timeline: Timeline, ticks: np.ndarray) -> np.ndarray:
    """Return `ticks`, which are on the timeline's clock, on the clock that calendar features follow."""
    if not timeline.in_utc:
        return ticks
    positions = timeline.floor_to_positions(ticks)
    return np.asarray(ticks + timeline.get_local_timestamps(positions) - timeline.get_timestamps(positions))


def convert_to_grid_clock(timeline: Timeline, timestamps: Timestamps) -> np.ndarray:
    """Return `timestamps.ticks` on the timeline's clock. A time without a UTC offset is taken as local."""
    if timestamps.offsets is not None:
        instants = timestamps.ticks - timestamps.offsets
        if timeline.in_utc:
            return np.asarray(instants)
        return instants + get_zone_offsets(instants, timeline.zone, True) if timeline.zone else timestamps.ticks
    offsets = replace(timeline, in_utc=False).get_utc_offsets(timestamps.ticks) if timeline.in_utc else None
    return timestamps.ticks - (0 if offsets is None else offsets)


def parse_ticks(timeline: Timeline, texts: pa.Array, date_order: str | None) -> np.ndarray:
    """Parse times from outside the dataset, such as those of another tool's forecasts.

    Args:
        timeline: The grid whose clock and calendar apply.
        texts: The times as written.
        date_order: The order of day and month, or None to infer it.

    Returns:
        A tick for each text.

    Raises:
        UnreadableTime: If a text is no time, or is ambiguous.
    """
    time_format = apply_calendar(TimeFormat(date_order=date_order), timeline)
    timestamps = TimeParser(time_format, is_dataset=True).parse_texts(texts, "year")
    if timestamps.are_steps != (timeline.unit == "step"):
        raise UnreadableTime(np.ones(len(texts), bool), "not a date" if timestamps.are_steps else "not a step")
    return convert_to_grid_clock(timeline, timestamps)


def parse_position(text: str, timeline: Timeline, read: Read, round_up: bool = False) -> int | None:
    """Parse a time from a setting or an argument.

    Args:
        text: The time as the user typed it.
        timeline: The grid.
        read: Its `date_order` applies.
        round_up: Whether a time between two steps gives the later one.

    Returns:
        The position, or None if `text` is no time.
    """
    try:
        ticks = parse_ticks(timeline, pa.array([text.strip()]), read.date_order)
    except UnreadableTime:
        return None
    if timeline.unit == "time" and timeline.step_duration >= DAY and not round_up:
        # A date means that day's step, whatever its time of day.
        ticks = ticks + (DAY - 1) * (ticks % DAY == 0)
    position, fits = match_to_grid(timeline, ticks)
    return int(position[0] if fits[0] else timeline.floor_to_positions(ticks)[0] + round_up)
