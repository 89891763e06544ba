"""The time that exports cover. A step outside it is missing, never 0."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from forecaster.core.alerts import Alert
from forecaster.core.observations import NO_POSITION, SourceRows
from forecaster.core.timeline import DAY, MINUTE, MONDAY, Timeline
from forecaster.errors import make_setting_error
from forecaster.ingestion.inference.sampling import is_on_grid, make_day_grid
from forecaster.ingestion.parsing.schema import DataSchema
from forecaster.ingestion.timestamps.grid_alignment import (
    convert_to_local_clock,
    parse_position,
    parse_ticks,
)
from forecaster.ingestion.timestamps.types import UnreadableTime

NO_COVERAGE = np.zeros((0, 2), np.int64)


def parse_as_of(text: str, schema: DataSchema) -> int:
    """Return the last timestamp that `as_of` includes. A minute, day, month, quarter or year means its end."""
    timeline = schema.timeline
    text = text.strip()
    if timeline.unit == "step":
        if (position := parse_position(text, timeline, schema.experiment.read)) is None:
            raise make_setting_error("as_of", f'as_of is "{text}", but the rows are numbered steps. Give a step.')
        return int(timeline.get_timestamps(np.array([position]))[0])
    if re.fullmatch(r"[12]\d{3}(-0[1-9]|-1[0-2]|-?Q[1-4])?", text):
        text = str(pd.Period(text).end_time.date())
    try:
        start = parse_ticks(timeline, pa.array([text]), schema.experiment.read.date_order)[0]
    except UnreadableTime:
        raise make_setting_error("as_of", f'as_of is "{text}". Give a time such as 2026-06-30.') from None
    return int(start) + (MINUTE if ":" in text else DAY) - 1


def measure_coverage(first: int, last: int, sample: np.ndarray, schema: DataSchema, is_as_of: bool) -> list[int]:
    """Return the half-open interval that an export covers.

    Rows on a grid cover the time between the slots before and after them. Events cover whole days and the closed
    weekdays beside them, except a first or last day that the export cuts within the core hours.

    Args:
        first: The timestamp of the export's first row.
        last: The timestamp of its last row, or `as_of` if `is_as_of`.
        sample: Timestamps of its rows, which show whether they lie on the source grid.
    """
    ends = np.array([first, last])
    if schema.timeline.unit == "step" or is_on_grid(sample, schema.source_grid):
        previous_slot, next_slot = _find_adjacent_slots(ends, schema.source_grid)
        return [previous_slot + 1, next_slot]
    local_ends = convert_to_local_clock(schema.timeline, ends)
    previous_day, next_day = _find_adjacent_slots(local_ends, make_day_grid(schema.open_weekdays))
    start, stop = (np.array([previous_day + DAY, next_day]) + ends - local_ends).tolist()
    first_hours, last_hours = ((schema.core_hours or [None] * 7)[day] for day in (local_ends - MONDAY) // DAY % 7)
    first_time, last_time = local_ends % DAY
    has_clock_times = bool((sample % DAY).any())
    if has_clock_times and first_hours and first_time > first_hours[0]:
        start = first
    if last_time < DAY - 1 if is_as_of else has_clock_times and last_hours and last_time < last_hours[1]:
        stop = last + 1
    return [start, stop]


def _find_adjacent_slots(ends: np.ndarray, grid: Timeline) -> list[int]:
    """Return the timestamps of the slot before ends[0], and of the slot after ends[1]."""
    slots = grid.floor_to_positions(ends)
    is_between_slots = grid.unit != "month" and ends[0] - grid.get_timestamps(slots)[0] >= grid.step_duration
    return list(grid.get_timestamps(slots + np.array([is_between_slots - 1, 1])).tolist())


def unite_intervals(intervals: np.ndarray, schema: DataSchema | None = None) -> np.ndarray:
    """Return the union of `intervals`, shape [interval, (start, stop)], sorted and disjoint.

    With `schema`, an export that is cut within a day of events is also joined to one that continues it: on the same
    day, after an ordinary pause, and with no whole step between them.
    """
    if not len(intervals):
        return NO_COVERAGE
    starts, stops = intervals[np.argsort(intervals[:, 0])].T
    stops = np.maximum.accumulate(stops)
    is_gap = starts[1:] > stops[:-1]
    if schema and (timeline := schema.timeline).unit != "step" and is_gap.any():
        stop_days, start_days = (convert_to_local_clock(timeline, times) // DAY for times in (stops - 1, starts))
        step_distances = timeline.assign_steps(starts[1:]) - timeline.assign_steps(stops[:-1])
        pauses = starts[1:] - stops[:-1]
        # The gap around one absent slot of a grid is exactly one tick long.
        is_gap &= (
            (start_days[1:] != stop_days[:-1]) | (step_distances > 1) | (pauses == 1) | (pauses > schema.max_pause)
        )
    return np.column_stack([starts[np.append(True, is_gap)], stops[np.append(is_gap, True)]])


def get_covered_steps(coverage: np.ndarray, timeline: Timeline) -> np.ndarray:
    """Return the half-open ranges of positions, shape [range, (start, stop)], whose steps `coverage` includes whole."""
    ranges = np.column_stack([timeline.assign_steps(coverage[:, 0] - 1) + 1, timeline.assign_steps(coverage[:, 1])])
    return ranges[ranges[:, 0] < ranges[:, 1]]


def match_intervals(values: np.ndarray, intervals: np.ndarray) -> np.ndarray:
    """Return the mask of `values` that lie in one of the sorted, disjoint, half-open `intervals`."""
    if len(intervals) == 1:
        return np.asarray((values >= intervals[0, 0]) & (values < intervals[0, 1]))
    return np.asarray(np.searchsorted(intervals.ravel(), values, "right") % 2 == 1)


def describe_gaps(coverage: np.ndarray, timeline: Timeline, after: int = NO_POSITION) -> list[Alert]:
    """Return an alert for each gap in `coverage` that starts after the timestamp `after`."""
    alerts = []
    for stop, start in np.column_stack([coverage[:-1, 1], coverage[1:, 0]])[coverage[:-1, 1] >= after]:
        times = timeline.format_positions(np.unique(timeline.assign_steps(np.array([stop, start - 1]))))
        message = f"No export covers all of {' to '.join(times)}, so that is missing. An export that spans it fills it."
        alerts.append(Alert.from_export("missing_data", times[0], message))
    return alerts


def find_last_covered_step(coverage: np.ndarray, last_time: int, timeline: Timeline) -> int:
    """Return the last whole step in `coverage` that does not start after `last_time`, or `NO_POSITION`."""
    if not len(coverage):
        return NO_POSITION
    last_step = timeline.assign_steps(np.array([last_time]))[0]
    ranges = get_covered_steps(coverage, timeline)
    return int(np.minimum(ranges[ranges[:, 0] <= last_step, 1] - 1, last_step).max(initial=NO_POSITION))


def drop_early_coverage(source_rows: SourceRows, position: int, timeline: Timeline) -> SourceRows:
    """Return `source_rows` without the coverage and the rows before `position`, where a run drops its earlier steps."""
    previous_step = timeline.get_timestamps(np.array([position - 1]))[0]
    coverage = source_rows.coverage[source_rows.coverage[:, 1] > previous_step + 1]
    compacted_until = max(source_rows.compacted_until, position)
    return SourceRows(
        [rows[rows.positions >= position] for rows in source_rows.parts],
        np.maximum(coverage, [previous_step + 1, NO_POSITION]),
        source_rows.last_time,
        compacted_until,
    )
