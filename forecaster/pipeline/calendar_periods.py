"""Sums a forecast by calendar week, month, quarter or year. A longer step is prorated by day."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from forecaster.config.schema import Experiment
from forecaster.config.sections import Covariates
from forecaster.core.forecast import Forecast, SplitForecast
from forecaster.core.future_covariates import get_future_covariate
from forecaster.core.hierarchy import SUM_TOLERANCE, get_bottom_level_mask, sum_bottom_values
from forecaster.core.labels import make_categorical
from forecaster.core.panel import Origins, Panel
from forecaster.core.timeline import WEEK
from forecaster.errors import InputError, format_list, suggest_choice, truncate_text
from forecaster.features.holidays import get_day_ranges
from forecaster.pipeline.stock_matching import require_additive_target
from forecaster.pipeline.temporal_aggregation import sum_steps
from forecaster.scoring.tables import build_forecast_table

PERIOD_FREQUENCIES = {"week": "W-SUN", "month": "M", "quarter": "Q", "year": "Y"}
STEP_LABELS = ("start", "end")


@dataclass(frozen=True)
class PeriodRequest:
    by: str
    """A key of `PERIOD_FREQUENCIES`."""
    value: str | None = None
    """The covariate that weights each step."""
    step_label: str | None = None
    """Replaces `covariates.step_label`."""

    def validate(self, panel: Panel, experiment: Experiment) -> None:
        """Raise `InputError` unless a run with `panel` and `experiment` can be summed in this way."""
        require_additive_target(experiment)
        covariates = experiment.covariates
        numeric_names = [name for name in (*covariates.future, *covariates.static) if name not in panel.categories]
        for option, choice, choices, problem in [
            ("--by", self.by, PERIOD_FREQUENCIES, "which is no period"),
            ("--step-label", self.step_label, STEP_LABELS, "which is no end of a step"),
            ("--value", self.value, numeric_names, "which is no numeric future or static covariate of the run"),
        ]:
            if choice is not None and choice not in choices:
                remedy = suggest_choice(choice, choices) if choices else "Train with it in covariates.future."
                problem = f'{option} is "{truncate_text(choice)}", {problem}.'
                raise InputError(problem, code="invalid_option", value=choice, remedy=remedy)
        timeline = panel.timeline
        if timeline.unit == "step":
            problem = "--by needs dates, and the run's times are step numbers."
            raise InputError(problem, code="invalid_option", remedy="Sum steps with the setting `totals`.")
        is_ambiguous = timeline.unit == "time" and timeline.step_duration >= WEEK and not timeline.is_resampled
        if is_ambiguous and not (self.step_label or covariates.step_label):
            position = panel.start_positions[:1] + panel.observed_lengths[:1]
            readings = [
                f"{_format_days(first_days)[0]} to {_format_days(stop_days - 1)[0]}"
                for label in STEP_LABELS
                for first_days, stop_days in get_day_ranges(
                    timeline, position, covariates.copy_with_changes(step_label=label)
                )
            ]
            raise InputError(
                f"The step {timeline.format_positions(position)[0]} may cover {' or '.join(readings)}, "
                "and the two give different sums.",
                code="ambiguous_step_label",
                setting="covariates.step_label",
                remedy="Pass --step-label start for the first or end for the second, or set covariates.step_label.",
            )


def build_period_table(
    panel: Panel, split_forecast: SplitForecast, experiment: Experiment, request: PeriodRequest
) -> tuple[pd.DataFrame, list[str]]:
    """Sum a forecast by calendar period. The periods of a series add up to the means of its steps.

    Args:
        panel: Supplies the times, the ids and the covariate `request.value`.
        split_forecast: The forecast of the steps.
        experiment: Supplies the gap and the quantile levels.
        request: A validated request.
    Returns:
        One row per origin, period and target, whose `start` and `end` are the first and last day that the forecast
        covers of the period; and a notice if it covers only part of some.
    """
    origins, forecast = split_forecast.origins, split_forecast.forecast
    # Weeks that were aggregated from shorter steps are labelled by their first day.
    default_label = "start" if panel.timeline.unit == "time" else None
    covariates = experiment.covariates.copy_with_changes(
        step_label=request.step_label or experiment.covariates.step_label or default_label
    )
    leads = experiment.gap + 1 + np.arange(forecast.points.shape[1])
    first_days, stop_days = _get_step_days(panel, origins, leads, covariates)
    step_mask = np.ones(first_days.shape, bool) if split_forecast.step_mask is None else split_forecast.step_mask
    step_weights = step_mask * (_get_step_values(panel, split_forecast, leads, request.value) if request.value else 1.0)
    # One step beyond each end shows whether a step shorter than a day, or a weekend, leaves a period incomplete.
    outer_first_days, outer_stop_days = _get_step_days(panel, origins, leads[[0, -1]] + [-1, 1], covariates)
    period_starts = _list_period_starts(first_days[:, 0], stop_days[:, -1], request.by)
    sums, day_ranges = [], []
    for start, stop in zip(period_starts.T, period_starts.T[1:], strict=False):
        day_counts = np.maximum(np.minimum(stop_days, stop[:, None]) - np.maximum(first_days, start[:, None]), 0)
        sums.append(sum_steps(forecast, step_weights * day_counts / (stop_days - first_days), experiment.quantiles))
        is_cut_at_start, is_cut_at_end = outer_stop_days[:, 0] > start, outer_first_days[:, 1] < stop
        day_ranges.append(
            [
                np.where(is_cut_at_start, first_days[:, 0], start),
                np.where(is_cut_at_end, stop_days[:, -1], stop) - 1,
                (day_counts * step_mask).any(axis=1),
                is_cut_at_start | is_cut_at_end,
            ]
        )
    starts, ends, is_covered, is_partial = (np.column_stack(arrays) for arrays in zip(*day_ranges, strict=True))
    periods = Forecast.concatenate_steps(sums)
    if request.value and panel.levels:
        periods = _align_aggregates(periods, forecast, panel, origins)
    table = build_forecast_table(panel, SplitForecast(origins, periods, periods.points, is_covered), experiment)
    target_count = periods.points.shape[2]
    days = {
        name: _make_day_labels(np.repeat(values[is_covered], target_count))
        for name, values in (("start", starts), ("end", ends))
    }
    key_table = table[["series", "target", "origin"]].assign(**days)
    table = key_table.join(table.drop(columns=["time", "step", *key_table], errors="ignore"))
    partial_rows = table.loc[np.repeat(is_partial[is_covered], target_count), ["start", "end"]].drop_duplicates()
    partial_ranges = [f"{start} to {end}" for start, end in partial_rows.to_numpy()]
    notice = f"The forecast covers only part of a {request.by} in: {format_list(partial_ranges)}."
    median_notice = "These are sums of means. They differ from the sums of `forecast`, whose medians do not add up."
    return table, [notice] * bool(partial_ranges) + [median_notice] * (forecast.mean_offsets is not None)


def _get_step_days(panel: Panel, origins: Origins, leads: np.ndarray, covariates: Covariates) -> np.ndarray:
    """Return the first and the exclusive last day of each step, in days since 1970, shape [2, origin, step]."""
    days = np.zeros((2, len(origins), len(leads)), np.int64)
    for timeline, is_on_timeline in panel.iter_timelines():
        is_selected = is_on_timeline[origins.series]
        positions, inverse = np.unique(panel.get_positions(origins[is_selected]), return_inverse=True)
        (day_range,) = get_day_ranges(timeline, (positions[:, None] + leads).ravel(), covariates)
        days[:, is_selected] = np.reshape(day_range, (2, len(positions), len(leads)))[:, inverse]
    return days


def _list_period_starts(first_days: np.ndarray, stop_days: np.ndarray, by: str) -> np.ndarray:
    """Return the first days of each origin's periods and of the next one, shape [origin, period + 1]."""
    first_day, last_day = np.array([first_days.min(), stop_days.max() - 1]).astype("M8[D]")
    frequency = PERIOD_FREQUENCIES[by]
    periods = pd.period_range(pd.Period(str(first_day), frequency), pd.Period(str(last_day), frequency) + 1)
    boundaries = periods.asfreq("D", "start").asi8
    first_indices = np.searchsorted(boundaries, first_days, "right") - 1
    period_count = (np.searchsorted(boundaries, stop_days) - first_indices).max()
    return np.asarray(boundaries[np.minimum(first_indices[:, None] + np.arange(period_count + 1), len(boundaries) - 1)])


def _get_step_values(panel: Panel, split_forecast: SplitForecast, leads: np.ndarray, name: str) -> np.ndarray:
    """Return the covariate `name` at each step, shape [origin, step].

    The sums of a hierarchy get the mean of their products' values, weighted by the products' forecasts.
    """
    origins = split_forecast.origins
    means = split_forecast.forecast.means.sum(axis=2)
    if name in panel.static:
        values = np.repeat(panel.static[name][origins.series, None], len(leads), axis=1)
    else:
        values = get_future_covariate(panel, name, origins, leads[-1])[:, leads - 1]
    is_product = get_bottom_level_mask(panel)[origins.series]
    is_missing = np.isnan(values) & panel.is_within_lifetime(origins, leads) & is_product[:, None]
    for origin, step in np.argwhere(is_missing)[:1]:
        series = origins.series[origin]
        raise InputError(
            f'--value needs {name} for series "{truncate_text(panel.ids[series])}" '
            f"at {panel.format_time(series, origins.rows[origin] + leads[step])}.",
            code="missing_value",
            remedy="Give it in the data, or with --future FILE.",
        )
    values = np.nan_to_num(values)
    if panel.levels:
        weighted_sums, sums = (sum_bottom_values(array, panel, origins) for array in (values * means, means))
        values[~is_product] = np.divide(weighted_sums, sums, out=values[~is_product], where=sums != 0)
    return values


def _align_aggregates(periods: Forecast, steps: Forecast, panel: Panel, origins: Origins) -> Forecast:
    """Make each sum of a hierarchy equal to its products' values, which one weight for several targets cannot.

    A sum whose `steps` include an estimate for a product without a forecast stays as it is, at the others' mean value.
    """
    is_sum = ~get_bottom_level_mask(panel)[origins.series]
    is_complete = np.isclose(sum_bottom_values(steps.means, panel, origins), steps.means[is_sum], SUM_TOLERANCE)
    points = periods.points.copy()
    points[is_sum] = np.where(
        is_complete.all(axis=1, keepdims=True), sum_bottom_values(points, panel, origins), points[is_sum]
    )
    return periods.move_points(points)


def _format_days(days: np.ndarray) -> list[str]:
    return list(days.astype("M8[D]").astype(str).tolist())


def _make_day_labels(days: np.ndarray) -> pd.Categorical:
    codes, unique_days = pd.factorize(days, sort=True)
    return make_categorical(codes, _format_days(unique_days))
