"""Finds the series that lack an input of their forecast, so that they block no other series."""

from collections.abc import Sequence

import numpy as np

from forecaster.config.schema import Experiment
from forecaster.core.alerts import Alert
from forecaster.core.future_covariates import get_future_covariate
from forecaster.core.hierarchy import get_bottom_level_mask
from forecaster.core.panel import Origins, Panel
from forecaster.errors import InputError, format_count, format_list, truncate_text

MAX_DISPLAYED_SERIES = 3
MAX_DISPLAYED_COVARIATES = 20


class NoForecastError(InputError):
    """No series can be forecast."""

    alerts: list[Alert]
    """One for each series."""


def check_requirements(
    experiment: Experiment, panel: Panel, origins: Origins, step_count: int
) -> tuple[np.ndarray, list[Alert]]:
    """Check that each origin has its future covariates.

    Args:
        experiment: Supplies the future covariates.
        panel: The history and the future covariates.
        origins: The origins to forecast from. The sums of a hierarchy have no requirements of their own.
        step_count: The steps after each origin, with the gap.
    Returns:
        The mask of the origins that can be forecast, and a `no_forecast` alert for each of the others.
    Raises:
        NoForecastError: If there are origins, and none can be forecast.
    """
    is_bottom = get_bottom_level_mask(panel)[origins.series]
    uses_covariates = "future" in experiment.capabilities.covariates
    names = np.array(experiment.covariates.future if uses_covariates else experiment.bound_columns, object)
    is_missing = _find_missing_covariates(names, panel, origins, step_count) & is_bottom[:, None]
    is_blocked = is_missing.any(axis=(0, 2))
    if not len(indices := np.flatnonzero(is_blocked)):
        return ~is_blocked, []

    is_step_missing = is_missing.any(axis=0)[indices]
    first_times, last_times = (
        panel.format_times(Origins(origins.series[indices], origins.rows[indices] + leads))
        for leads in (1 + is_step_missing.argmax(axis=1), step_count - is_step_missing[:, ::-1].argmax(axis=1))
    )
    has_forecast = (is_bottom & ~is_blocked).any()
    suffix = " The sums of the hierarchy include an estimate for it." * bool(panel.levels and has_forecast)
    alerts = []
    missing_ranges = []
    for index, first_time, last_time in zip(indices, first_times, last_times, strict=True):
        series_id = panel.ids[origins.series[index]]
        series_text = f' for series "{truncate_text(series_id)}"' * bool(experiment.series)
        columns = format_list(list(names[is_missing[:, index].any(axis=1)]), MAX_DISPLAYED_COVARIATES)
        time_text = f"at {first_time}" if first_time == last_time else f"from {first_time} to {last_time}"
        missing_ranges.append(f"{series_text} from {first_time} to {last_time}")
        message = f"No forecast{series_text}: values of {columns} are missing {time_text}.{suffix}"
        target = panel.target_names[0]
        alerts.append(Alert(series_id, target, first_time, "no_forecast", None, None, message, step_count))
    if has_forecast:
        return ~is_blocked, alerts
    error = _make_covariate_error(list(names[is_missing.any(axis=(1, 2))]), missing_ranges, panel, origins[is_blocked])
    error.alerts = alerts
    raise error


def describe_skipped_series(alerts: Sequence[Alert]) -> list[str]:
    """Return notices that name the series of the `no_forecast` `alerts`, if any, and the first one's cause."""
    if not (ids := [alert.series for alert in alerts]):
        return []
    return [f"No forecast for {format_count(len(ids), 'series')}: {format_list(ids)}.", alerts[0].message]


def _find_missing_covariates(names: np.ndarray, panel: Panel, origins: Origins, step_count: int) -> np.ndarray:
    """Return a mask, shape [name, origin, step], of missing values past the end of the data. Others are imputed."""
    rows = origins.rows[:, None] + np.arange(1, step_count + 1)
    last_rows = panel.observed_lengths - 1 if panel.end_position is None else panel.end_position - panel.start_positions
    values = [get_future_covariate(panel, name, origins, step_count) for name in names]
    is_missing = np.isnan(values).reshape(len(names), *rows.shape)
    is_missing &= panel.is_within_lifetime(origins, np.arange(1, step_count + 1))
    return np.asarray(is_missing & (rows > last_rows[origins.series, None]))


def _make_covariate_error(names: list[str], ranges: list[str], panel: Panel, origins: Origins) -> NoForecastError:
    """`ranges` has the missing times of each of `origins`, as text."""
    omitted_count = len(ranges) - MAX_DISPLAYED_SERIES
    overflow_text = f"; and {format_count(omitted_count, 'more series')}" * (omitted_count > 0)
    remedy = "Add those rows to the data with an empty target"
    if {*names} & {*panel.vintage_covariates}:
        origin = panel.format_time(origins.series[0], origins.rows[0])
        remedy = f"Add to covariates.issued a vintage of {origin} or earlier that has them"
    return NoForecastError(
        f"Values of {format_list(names, MAX_DISPLAYED_COVARIATES)} are needed"
        f"{';'.join(ranges[:MAX_DISPLAYED_SERIES])}{overflow_text}.",
        code="missing_future_covariates",
        remedy=f"{remedy}, or give them to `predict` or `update` with --future FILE. An empty cell counts as missing.",
    )
