"""Calendar covariates, which are computed from the timestamps alone."""

import numpy as np

from forecaster.config.schema import Experiment
from forecaster.config.sections import Covariates
from forecaster.core.panel import Origins, Panel
from forecaster.core.timeline import DAY, HOUR, MONDAY, WEEK, get_month_start_days, to_epoch_months
from forecaster.errors import make_setting_error
from forecaster.features.holidays import count_holiday_channels, count_holidays_per_step, validate_holiday_coverage


def validate_calendar_covariates(panel: Panel, starts: np.ndarray, experiment: Experiment) -> None:
    """Check that calendar and holiday covariates can be computed for the data and the forecast horizon.

    Args:
        panel: The data.
        starts: The first used row of each series, shape [series].
        experiment: Provides the covariate settings and `max_lead`.
    Raises:
        InputError: If the time column holds step numbers, or the holiday calendar is incomplete.
    """
    covariates = experiment.covariates
    timeline = panel.timeline
    if timeline.unit == "step" and (covariates.calendar or covariates.holidays):
        key = "covariates.calendar" if covariates.calendar else "covariates.holidays"
        raise make_setting_error(
            key, f"{key} needs dates, but the rows are numbered steps. Name a date column under `time`."
        )
    if covariates.holidays:
        first_position = (panel.start_positions + np.maximum(starts, 0)).min()
        stop_position = (panel.start_positions + panel.observed_lengths).max()
        validate_holiday_coverage(
            covariates.holidays, timeline, int(first_position), int(stop_position) + experiment.max_lead - 1
        )


def compute_calendar_features(panel: Panel, covariates: Covariates) -> np.ndarray:
    """Compute the calendar covariates of every row.

    Args:
        panel: The data.
        covariates: Provides `calendar` and `holidays`.
    Returns:
        Shape [row, feature]: a sine and a cosine for each cycle in `covariates.calendar`, then the holiday counts.
    """
    cycles = covariates.calendar or []
    features = np.zeros(
        (len(panel.targets), 2 * len(cycles) + count_holiday_channels(panel.timeline, covariates)), np.float32
    )
    if not features.size:
        return features
    rows = Origins.from_ranges(np.zeros_like(panel.observed_lengths), panel.lengths)
    for timeline, is_member in panel.iter_timelines():
        row_selector = slice(None) if is_member.all() else is_member[rows.series]
        positions = (panel.start_positions[rows.series] + rows.rows)[row_selector]
        if len(positions):
            grid = np.arange(positions.min(), positions.max() + 1)
            angles = [2 * np.pi * _compute_cycle_phase(timeline.get_local_timestamps(grid), cycle) for cycle in cycles]
            columns = [function(angle) for angle in angles for function in (np.sin, np.cos)]
            columns += count_holidays_per_step(timeline, grid, covariates)
            features[row_selector] = np.column_stack(columns).astype(np.float32)[positions - grid[0]]
    return features


def _compute_cycle_phase(timestamps_us: np.ndarray, cycle: str) -> np.ndarray:
    """Return the elapsed fraction of `cycle` at each timestamp, from 0 to 1."""
    if cycle in ("year", "month"):
        month_count = 12 if cycle == "year" else 1
        first_months = to_epoch_months(timestamps_us) // month_count * month_count
        start = get_month_start_days(first_months) * DAY
        end = get_month_start_days(first_months + month_count) * DAY
        return np.asarray((timestamps_us - start) / (end - start))
    duration_us = {"week": WEEK, "day": DAY, "hour": HOUR}[cycle]
    return np.asarray((timestamps_us - MONDAY) % duration_us / duration_us)
