"""Series that share the step but not the phase, such as weeks or fiscal years that end on different days."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from forecaster.core.timeline import MONTH_END, Timeline, to_epoch_months
from forecaster.ingestion.base.heuristics import MIN_PATTERN_LENGTH
from forecaster.ingestion.timestamps.frequency import match_exactly, match_to_grid
from forecaster.ingestion.timestamps.types import TimedRows


def assign_series_phases(
    timeline: Timeline, rows: TimedRows, known_ids: Collection[str] | None
) -> tuple[Timeline, np.ndarray] | None:
    """Give each series its own phase.

    Args:
        timeline: The shared grid.
        rows: Times on its clock.
        known_ids: The series that must keep their phase, or None while the grid is being inferred.

    Returns:
        The timeline with the phases, and each row's position. None unless every series has exactly one phase.
    """
    times, series, ids, overrides = rows.timestamps, rows.series_codes, rows.series_ids, timeline.series_overrides
    if len(timeline.slots) > 1 or (not overrides and (len(ids) == 1 or match_exactly(timeline, times.ticks).all())):
        return None
    is_monthly, is_known = timeline.unit == "month", known_ids is not None
    counts = to_epoch_months(times.ticks) if is_monthly else times.ticks
    positions, shifts = np.divmod(counts - timeline.phase, timeline.period)
    series_shifts = np.zeros(len(ids), np.int64)
    series_shifts[series] = shifts[times.codes]
    if not np.array_equal(series_shifts[series], shifts[times.codes]):
        return None
    # A row or two that a holiday moved, or that are mistyped, show no phase of their own.
    is_uncertain = is_known or np.bincount(series).min() < MIN_PATTERN_LENGTH
    if is_uncertain and not overrides and (is_monthly or match_to_grid(timeline, times.ticks)[1].all()):
        return None
    if is_known:
        phases = {(phase - timeline.phase) % timeline.period: phase for phase, *_ in overrides.values()}
    else:
        # Weeks that end on Sunday go with the next day's Monday if both are the last, or they would seem late.
        last = pd.Series(positions).groupby(shifts).max()
        phases = {shift: timeline.phase + shift - timeline.period for shift in last.index[last < last.max()] if shift}
    days = _find_month_days(rows) if is_monthly and not timeline.roll else None
    overrides, series_phases, fixed_ids = dict(overrides), np.zeros(len(ids), np.int64), set(known_ids or ())
    for index, (name, shift) in enumerate(zip(ids, series_shifts.tolist(), strict=True)):
        current = timeline.get_series_timeline(name)
        series_phases[index] = phase = int(phases.get(shift, timeline.phase + shift))
        if name in fixed_ids and (phase - current.phase) % timeline.period:
            row, problem = int(np.argmax(series == index)), f'between two steps of series "{name}"'
            raise rows.make_error(row, problem, code="off_grid_time", remedy="Correct it.")
        keeps_day = is_known and (name in overrides or not shift)
        day = get_month_day(current) if days is None or keeps_day else (int(days[index]),)
        if shift or name in overrides or day != get_month_day(timeline):
            overrides[name] = (phase, current.utc_offsets, *day)
    positions = (counts[times.codes] - series_phases[series]) // timeline.period
    return (replace(timeline, series_overrides=overrides), positions) if overrides else None


def get_month_day(timeline: Timeline) -> tuple[int, ...]:
    return timeline.slots if timeline.unit == "month" else ()


def _find_month_days(rows: TimedRows) -> np.ndarray | None:
    """Return each series' day of the month, or None if any series has several."""
    times, codes = pd.DatetimeIndex(rows.timestamps.ticks.astype("M8[us]")), rows.timestamps.codes
    days, lengths = times.day.to_numpy()[codes], times.days_in_month.to_numpy()[codes]
    # A month's last day stands for any later one too.
    series_days = np.full(len(rows.series_ids), MONTH_END)
    np.minimum.at(series_days, rows.series_codes[days < lengths], days[days < lengths])
    return series_days if np.array_equal(np.minimum(series_days[rows.series_codes], lengths), days) else None
