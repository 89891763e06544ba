"""Aggregates source rows into steps. A sum or mean of an incomplete set of rows is missing."""

from dataclasses import replace

import numpy as np
import pandas as pd

from forecaster.config.schema import Experiment
from forecaster.core.observations import NO_POSITION, Observations
from forecaster.core.timeline import DAY, MONTH_END, WEEKDAYS, Timeline, get_month_start_days, get_zone_offsets
from forecaster.errors import format_count, format_list
from forecaster.ingestion.coverage import get_covered_steps, match_intervals
from forecaster.ingestion.inference.sampling import INTERVAL_TOLERANCE
from forecaster.ingestion.parsing.schema import DataSchema
from forecaster.ingestion.row_operations import concatenate_rows, find_last_rows, group_rows, take_last_values

MIN_SOURCE_ROWS = 1_000_000
"""So many of the latest source rows are kept for later merges. Older ones are compacted, which bounds the memory."""


def reduce_rows(rows: Observations, experiment: Experiment, *extra_keys: np.ndarray) -> tuple[Observations, np.ndarray]:
    """Aggregate the rows that share a series, a position and `extra_keys`, ignoring missing values.

    Targets are aggregated as the config says. A covariate, such as a price, is never summed. A flag is true if it is
    in any row.

    Returns:
        One row per group, sorted by series and position; and the group of each of `rows`.
    """
    groups, group_count = group_rows(rows.series, rows.positions, *extra_keys)
    sample_rows = find_last_rows(groups, group_count, np.arange(len(rows)))
    time_order = None
    columns = {}
    for name, values in rows.columns.items():
        if name in experiment.flag_columns:
            columns[name] = np.full(group_count, np.nan)
            np.fmax.at(columns[name], groups, values)
            continue
        if experiment.aggregate in ("last", None) or isinstance(values, pd.Categorical):
            time_order = np.argsort(rows.times, kind="stable") if time_order is None else time_order
            columns[name] = take_last_values(values, groups, group_count, time_order)
            continue
        has_value = ~np.isnan(values)
        is_summed = experiment.aggregate == "sum" and name in experiment.target
        weights = has_value if is_summed else has_value * np.maximum(rows.weights, 1)
        sums = np.bincount(groups, np.where(has_value, values, 0) * weights, group_count)
        counts = np.bincount(groups, weights, group_count)
        columns[name] = np.where(counts > 0, sums if is_summed else sums / np.maximum(counts, 1), np.nan)
    last_times = np.full(group_count, NO_POSITION)
    np.maximum.at(last_times, groups, rows.times)
    weights = np.bincount(groups, rows.weights, group_count).astype(np.int32)
    reduced = Observations(
        rows.ids, rows.series[sample_rows], rows.positions[sample_rows], columns, weights, last_times
    )
    return reduced, groups


def find_compaction_boundary(rows: Observations, compacted_until: int) -> int:
    """Return the position from which rows stay as they are. It moves only when the rows have doubled."""
    positions = rows.positions[(rows.positions >= compacted_until) & (rows.weights > 0)]
    if len(positions) <= 2 * MIN_SOURCE_ROWS:
        return compacted_until
    return int(np.partition(positions, -MIN_SOURCE_ROWS)[-MIN_SOURCE_ROWS])


def compact_rows(rows: Observations, until: int, experiment: Experiment) -> Observations:
    """Replace the rows before the position `until` by partial aggregates, which give the same steps."""
    if not (is_old := rows.positions < until).any():
        return rows
    old_rows = replace(rows, keys=None)[is_old]
    # Rows with different empty cells stay apart, so that their weights still count the values of each column.
    empty_masks = (np.asarray(pd.isna(values)) for values in old_rows.columns.values())
    compacted, _ = reduce_rows(old_rows, experiment, *(mask for mask in empty_masks if mask.any()))
    return concatenate_rows([compacted, rows[~is_old]])


def aggregate_rows(
    rows: Observations, schema: DataSchema, coverage: np.ndarray, notices: list[str] | None = None
) -> Observations:
    """Aggregate source rows into steps, with missing targets in the incomplete ones.

    A step is complete if it has all of its series' regular readings; or if `coverage` includes it, and at least
    `min_coverage` of its readings and of the cells in its sum have a value.

    Args:
        rows: Source rows.
        schema: The schema, whose `readings` describe the series of `rows`.
        coverage: The intervals that exports cover.
        notices: Receives a notice about the incomplete steps.
    """
    experiment = schema.experiment
    steps, groups = reduce_rows(rows, experiment)
    steps = replace(steps, timestamps=None)
    if not experiment.aggregate or not len(steps):
        return steps
    is_covered = match_intervals(steps.positions, get_covered_steps(coverage, schema.timeline))
    reading_counts = _count_expected_readings(steps, schema)
    required_counts = np.maximum(reading_counts, steps.weights * (experiment.aggregate == "sum"))
    # More rows than slots are repeats, or readings at a finer interval, and may hide absent ones.
    is_overfull = (reading_counts > 0) & (steps.weights > (1 + INTERVAL_TOLERANCE) * reading_counts)
    has_empty_slots = np.zeros(len(steps), bool)
    if is_overfull.any():
        slot_shares = _count_filled_slots(rows, groups, schema) / np.maximum(reading_counts, 1)
        has_empty_slots = is_overfull & (slot_shares < experiment.min_coverage)
    for name in experiment.target:
        value_counts = np.bincount(groups, rows.weights * ~np.isnan(rows.columns[name]), len(steps))
        is_complete = (reading_counts > 0) & (value_counts >= required_counts)
        is_complete |= is_covered & (value_counts >= experiment.min_coverage * required_counts)
        is_complete &= ~has_empty_slots
        if (is_incomplete := ~is_complete & (value_counts > 0)).any():
            steps = steps.clear_values([name], is_incomplete)
            for mask, cause in (
                (is_incomplete & ~is_covered, "that the rows cover only in part. If the last is whole, give as_of"),
                (is_incomplete & is_covered, "with absent readings or empty cells. min_coverage allows some"),
            ):
                if notices is not None and len(positions := np.unique(steps.positions[mask])):
                    times = format_list(schema.timeline.format_positions(positions), 3)
                    notices.append(f"{name} is missing in {format_count(len(positions), 'step')} ({times}) {cause}.")
    return steps


def _count_expected_readings(steps: Observations, schema: DataSchema) -> np.ndarray:
    """Return the number of rows that make each step complete, or 0 where its series has no regular readings."""
    descriptions = [schema.readings.get(name) for name in steps.ids]
    if not any(descriptions):
        return np.zeros(len(steps), int)
    table = np.array([description or [1, 0, *[0] * 7] for description in descriptions])
    position_indices, positions = pd.factorize(steps.positions)
    timeline = schema.timeline
    starts = _get_step_starts(timeline, positions)
    stops = _get_step_starts(timeline, positions + 1) if timeline.unit == "month" else starts + timeline.step_duration
    durations = stops - starts
    if timeline.step_duration >= DAY and not timeline.in_utc:
        # The clocks change within some local days.
        durations -= _get_utc_offsets(timeline, stops) - _get_utc_offsets(timeline, starts)
    slot_counts = durations[position_indices] / table[steps.series, 0]
    slot_counts = np.floor(slot_counts + np.minimum(INTERVAL_TOLERANCE * slot_counts, 1 / 4))
    for weekday, closed_slots in zip(WEEKDAYS, table[:, 2:].T, strict=True):
        if closed_slots.any():
            day_counts = np.busday_count(
                (starts // DAY).astype("M8[D]"), (stops // DAY).astype("M8[D]"), weekday.title()
            )
            slot_counts -= closed_slots[steps.series] * day_counts[position_indices]
    return np.asarray(slot_counts * table[steps.series, 1])


def _count_filled_slots(rows: Observations, groups: np.ndarray, schema: DataSchema) -> np.ndarray:
    """Return, for each group of `rows`, the number of readings that its slots with a row stand for."""
    intervals, rows_per_time = np.array([(schema.readings.get(name) or [1, 1])[:2] for name in rows.ids]).T
    slots, slot_count = group_rows(groups, rows.times // intervals[rows.series])
    slot_rows = find_last_rows(slots, slot_count, np.arange(len(rows)))
    return np.bincount(groups[slot_rows], np.maximum(rows_per_time[rows.series], rows.weights)[slot_rows])


def _get_step_starts(timeline: Timeline, positions: np.ndarray) -> np.ndarray:
    if timeline.unit != "month" or len(timeline.slots) > 1:
        return timeline.get_timestamps(positions)
    first_month = timeline.phase - (timeline.period - 1) * (timeline.slots == (MONTH_END,))
    return get_month_start_days(first_month + positions * timeline.period) * DAY


def _get_utc_offsets(timeline: Timeline, local_times: np.ndarray) -> np.ndarray:
    if timeline.zone:
        return get_zone_offsets(local_times, timeline.zone, False)
    offsets = timeline.get_utc_offsets(local_times)
    return np.zeros_like(local_times) if offsets is None else offsets
