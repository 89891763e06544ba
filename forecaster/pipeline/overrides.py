"""Applies overrides to a forecast, so that its quantiles, its totals and the sums of its hierarchy follow them."""

from dataclasses import replace

import numpy as np

from forecaster.core.forecast import SplitForecast
from forecaster.core.hierarchy import SUM_TOLERANCE, get_bottom_level_mask, select_summing_matrix, sum_bottom_values
from forecaster.core.overrides import Overrides
from forecaster.core.panel import Origins, Panel
from forecaster.errors import InputError, format_count, truncate_text
from forecaster.pipeline.limits import Limits
from forecaster.pipeline.predictor import Predictor
from forecaster.pipeline.temporal_aggregation import add_totals


def apply_overrides(predictor: Predictor, split_forecast: SplitForecast, panel: Panel) -> SplitForecast:
    """Put the overrides of `predictor` in place of the model's points, which are kept as `model_points`.

    Args:
        predictor: Supplies the overrides and the bounds.
        split_forecast: In a hierarchy, it must have every open series at one time.
        panel: The panel that it was made from.
    Returns:
        The forecast with overrides; `split_forecast` itself if the predictor has none.
    """
    if not predictor.overrides:
        return split_forecast
    forecast = split_forecast.forecast
    origins = split_forecast.origins
    step_count = forecast.points.shape[1]
    values = predictor.overrides.lookup_values(panel, origins, predictor.experiment.gap + 1, step_count)
    if np.isnan(values).all():
        return replace(split_forecast, model_points=forecast.points)
    limits = predictor.bounds.compute_limits(panel, origins, step_count)
    if panel.levels:
        points = _reconcile_overrides(forecast.points, values, limits, panel, origins)
    else:
        points = np.where(np.isnan(values), forecast.points, values)
    is_bottom = get_bottom_level_mask(panel)[origins.series]
    is_overridden = ~np.isnan(values) | ((points != forecast.points) & is_bottom[:, None, None])
    # Demand that is overridden to 0 is certain. A signed value, such as a temperature, keeps its interval. So does a
    # sum that only follows its series, since the uncertainty of the others remains.
    narrows = is_overridden & (limits.lower >= 0)
    moved = forecast.move_points(points, is_uncertain=~(narrows & (points == 0)), narrows=narrows)
    if forecast.mean_offsets is not None:
        # An override is both the median and the mean, so that totals and orders add up the person's own numbers.
        changes = -forecast.mean_offsets * is_overridden
        if panel.levels:
            changes[~is_bottom] = sum_bottom_values(changes, panel, origins)
        moved = replace(moved, mean_offsets=np.where(is_overridden, 0, forecast.mean_offsets + changes))
    if moved.quantiles is not None:
        quantile_limits = Limits(np.minimum(limits.lower, points), np.maximum(limits.upper, points))
        moved = replace(moved, quantiles=quantile_limits.clip(moved.quantiles))
    return replace(split_forecast, forecast=add_totals(moved, predictor.experiment), model_points=forecast.points)


def _reconcile_overrides(
    model_points: np.ndarray, values: np.ndarray, limits: Limits, panel: Panel, origins: Origins
) -> np.ndarray:
    """Return points in which a sum moves with its series, and a sum's override is divided among its series.

    It is divided in proportion to their forecasts, among those without an override of their own or of a smaller sum.
    """
    is_bottom = get_bottom_level_mask(panel)[origins.series]
    matrix = select_summing_matrix(panel, origins.series)
    is_free = np.isnan(values[is_bottom])
    model_bottom = model_points[is_bottom]
    bottom = np.where(is_free, model_bottom, values[is_bottom])
    lower, upper = (np.broadcast_to(end, values.shape)[is_bottom] for end in (limits.lower, limits.upper))
    sum_changes = (values - model_points)[~is_bottom]
    overridden_sums = np.flatnonzero(~np.isnan(sum_changes).all(axis=(1, 2)))
    for node in overridden_sums[np.argsort(np.diff(matrix.indptr)[overridden_sums], kind="stable")]:
        children = matrix.indices[matrix.indptr[node] : matrix.indptr[node + 1]]
        remainder = np.nan_to_num(sum_changes[node] - (bottom[children] - model_bottom[children]).sum(axis=0))
        weights = np.abs(bottom[children]) * is_free[children]
        weights = np.where(weights.any(axis=0), weights, is_free[children])
        shares = np.divide(weights, weights.sum(axis=0), out=np.zeros_like(weights), where=weights > 0)
        moved = bottom[children] + shares * remainder
        # Limits that allow one value are a rule that was inferred, such as a closed weekday, which a person overrules.
        ceilings = np.where(lower[children] == upper[children], np.inf, upper[children])
        bottom[children] = np.where(moved != bottom[children], moved.clip(lower[children], ceilings), moved)
        is_free[children] &= np.isnan(sum_changes[node])
    points = model_points.copy()
    points[is_bottom] = bottom
    points[~is_bottom] += (matrix @ (bottom - model_bottom).reshape(len(bottom), -1)).reshape(sum_changes.shape)
    return np.where(np.isclose(points, values, SUM_TOLERANCE), values, points)


def check_overrides(overrides: Overrides, future: SplitForecast, panel: Panel, gap: int, is_new: bool) -> list[str]:
    """Return notices about how many `overrides` the run's forecast `future` follows.

    Raises:
        InputError: If `is_new` is true, and the override of a sum conflicts with those of its series.
    """
    points = future.forecast.points
    values = overrides.lookup_values(panel, future.origins, gap + 1, points.shape[1])
    is_overridden = ~np.isnan(values)
    notices = [f"The forecast follows {format_count(int(is_overridden.sum()), 'override')}."] * int(is_overridden.any())
    if (is_conflict := is_overridden & (points != values)).any():
        index = origin, step, _ = tuple(np.argwhere(is_conflict)[0])
        series = future.origins.series[origin]
        time = panel.format_time(series, future.origins.rows[origin] + gap + 1 + step)
        problem = (
            f'The override of "{truncate_text(panel.ids[series])}" at {time} is {values[index]:g}, '
            f"but the overrides and bounds of its series give {points[index]:g}."
        )
        if is_new:
            raise InputError(
                problem, code="conflicting_overrides", remedy="Change one, or withdraw it by an empty cell."
            )
        notices.append(problem)
    if (unused_count := overrides.count_pending(panel, gap) - int(is_overridden.sum())) > 0:
        notices.append(
            f"{format_count(unused_count, 'override')} cannot be used yet: past the horizon, or of a series that has "
            "no forecast then."
        )
    return notices
