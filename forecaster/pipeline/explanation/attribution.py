"""Model-agnostic attribution of the future forecast to covariates, holidays and seasonal cycles.

The effect of an input is the forecast minus the forecast with that input at its reference value (median or mode).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.forecast import SplitForecast
from forecaster.core.hierarchy import get_bottom_level_mask, select_summing_matrix
from forecaster.core.panel import Origins, Panel
from forecaster.core.timeline import YEAR
from forecaster.features.holidays import get_excluded_holiday_names
from forecaster.pipeline.explanation.indicator_factors import compute_day_effects, find_holiday_window_names
from forecaster.pipeline.explanation.seasonal_effects import compute_seasonal_effects, list_seasonal_cycles
from forecaster.pipeline.predictor import Predictor
from forecaster.scoring.tables import build_forecast_table

MAX_SERIES = 100
MAX_ROWS = 100_000
MAX_FORECAST_VALUES = 5000
"""Limits on the explained series: their count, their total rows, and their total forecast values."""
MAX_COVARIATES = 8
"""Each covariate costs one forecast, so those beyond this limit are perturbed together."""
MIN_REFERENCE_ROWS = 365
"""The row count from which a reference value is computed. Steps shorter than a day use one year of rows."""


@dataclass(frozen=True)
class Perturbation:
    """A panel with one input set to its reference value."""

    kind: str
    panel: Panel
    name: np.ndarray | str
    reference_label: np.ndarray | str = ""
    """Like `name`, either one string or strings that broadcast to [origin, step]."""


def build_effects_table(predictor: Predictor, panel: Panel, future_forecast: SplitForecast) -> pd.DataFrame:
    """Return one row per step and input for the largest series. The table is empty if there is nothing to explain."""
    if not len(future_forecast.origins):
        return pd.DataFrame()
    experiment = predictor.experiment
    full_panel = panel
    forecast_series = future_forecast.origins.series
    panel, future_forecast = _select_largest_series(
        panel, future_forecast, min(MAX_SERIES, predictor.model.max_origins)
    )
    origins = future_forecast.origins
    shape = future_forecast.actual.shape
    step_count = experiment.gap + shape[1]
    panel = panel.slice_rows(0, np.maximum(panel.lengths, origins.rows + 1 + step_count))
    skipped_rows = np.maximum(origins.rows + 1 - np.maximum(predictor.lookback or origins.rows + 1, MAX_ROWS), 0)

    def predict_points(input_panel: Panel) -> np.ndarray:
        recent_panel = input_panel.slice_rows(skipped_rows, input_panel.lengths)
        forecast = predictor.predict_raw(
            recent_panel, replace(origins, rows=origins.rows - skipped_rows), step_count
        ).slice_steps(experiment.gap)
        return forecast.points if experiment.point == "mean" else forecast.centers

    perturbations = [
        *_iter_covariate_perturbations(panel, origins, experiment, step_count),
        *_iter_holiday_perturbations(panel, future_forecast, predictor),
    ]
    unperturbed_points = (
        predict_points(panel)
        if any(perturbation.panel is not panel for perturbation in perturbations)
        else np.zeros(shape)
    )
    effects = [
        (
            perturbation,
            np.zeros(shape) if perturbation.panel is panel else unperturbed_points - predict_points(perturbation.panel),
        )
        for perturbation in perturbations
    ]
    if panel.levels and len(origins) == len(forecast_series):
        effects = [
            _aggregate_effect(perturbation, effect, full_panel, forecast_series) for perturbation, effect in effects
        ]
    reference_points = future_forecast.forecast.points - sum(effect for _, effect in effects)
    for name, effect in compute_day_effects(predictor, panel, origins, reference_points).items():
        effects.append((Perturbation("recurring day", panel, name), effect))
        reference_points = reference_points - effect
    # On many small matrix products, BLAS threads mostly wait for each other.
    with threadpool_limits(1, "blas"):
        seasonal_effects = compute_seasonal_effects(
            panel, origins, reference_points, experiment.gap, list_seasonal_cycles(panel.timeline, experiment)
        )
    for cycle, effect in seasonal_effects:
        effects.append((Perturbation("cycle" if cycle.period <= shape[1] else "past cycle", panel, cycle.name), effect))
    return _assemble_table(effects, panel, future_forecast, experiment) if effects else pd.DataFrame()


def _select_largest_series(
    panel: Panel, future_forecast: SplitForecast, max_series: int
) -> tuple[Panel, SplitForecast]:
    """Keep the series with the largest forecasts, renumbered so that series index equals origin index."""
    order = np.argsort(-np.abs(future_forecast.forecast.points).mean(axis=(1, 2)), kind="stable")[:max_series]
    is_within_row_limit = np.cumsum(panel.lengths[future_forecast.origins.series[order]]) <= MAX_ROWS
    future_forecast = future_forecast[
        np.sort(
            order[: max(1, min(int(is_within_row_limit.sum()), MAX_FORECAST_VALUES // future_forecast.actual[0].size))]
        )
    ]
    is_selected = np.zeros(len(panel.ids), bool)
    is_selected[future_forecast.origins.series] = True
    return panel.select_series(is_selected), replace(
        future_forecast, origins=Origins(np.arange(is_selected.sum()), future_forecast.origins.rows)
    )


def _aggregate_effect(
    perturbation: Perturbation, effect: np.ndarray, panel: Panel, series: np.ndarray
) -> tuple[Perturbation, np.ndarray]:
    """Replace the effect on each aggregate by the sum over its bottom-level series, which have more detailed inputs.

    This requires that the whole hierarchy is explained.
    """
    is_bottom = get_bottom_level_mask(panel)[series]
    effect = effect.copy()
    summing_matrix = select_summing_matrix(panel, series)
    effect[~is_bottom] = np.tensordot(summing_matrix.toarray(), effect[is_bottom], 1)
    has_reference = ~is_bottom[:, None] & (np.array(perturbation.reference_label, object) != "")
    return replace(
        perturbation,
        reference_label=np.where(has_reference, "value in each of its series", perturbation.reference_label),
    ), effect


def _iter_covariate_perturbations(
    panel: Panel, origins: Origins, experiment: ResolvedExperiment, step_count: int
) -> Iterator[Perturbation]:
    """Perturb future covariates after the origin, past ones for `step_count` steps before it, static ones entirely."""
    kinds = {
        name: kind
        for kind in ("future", "past", "static")
        if kind in experiment.capabilities.covariates
        for name in getattr(experiment.covariates, kind)
    }
    names = list(kinds)
    timeline = panel.timeline
    groups = [[name] for name in names]
    if len(names) > MAX_COVARIATES:
        groups[MAX_COVARIATES - 1 :] = [names[MAX_COVARIATES - 1 :]]
    reference_length = (
        MIN_REFERENCE_ROWS
        if timeline.unit == "step"
        else max(YEAR // timeline.step_duration, min(MIN_REFERENCE_ROWS, 2 * step_count))
    )
    end_rows = panel.get_flat_rows(origins) + 1
    reference_slices = list(
        map(slice, np.maximum(panel.offsets[:-1], end_rows - reference_length), end_rows, strict=True)
    )
    rows_after_origin = np.arange(len(panel.targets)) - panel.repeat_per_row(end_rows)
    for group in groups:
        perturbed_panel = panel
        for name in group:
            is_categorical = name in panel.categories
            if kinds[name] == "static":
                values = panel.static[name]
                reference_values = new_values = np.full(len(values), _compute_reference_value(values, is_categorical))
                candidate_panel = replace(perturbed_panel, static=perturbed_panel.static | {name: new_values})
            else:
                values = panel.covariates[name]
                reference_values = np.array(
                    [_compute_reference_value(values[rows], is_categorical) for rows in reference_slices]
                )
                is_perturbed = (
                    rows_after_origin >= 0
                    if kinds[name] == "future"
                    else (rows_after_origin >= -step_count) & (rows_after_origin < 0)
                )
                new_values = np.where(is_perturbed, panel.repeat_per_row(reference_values), values)
                candidate_panel = perturbed_panel.with_covariate(name, new_values)
            is_unchanged = name not in panel.vintage_covariates and np.array_equal(new_values, values, equal_nan=True)
            perturbed_panel = perturbed_panel if is_unchanged else candidate_panel
        if len(group) > 1:
            yield Perturbation("covariates", perturbed_panel, f"{len(group)} other covariates")
        else:
            labels = [
                "" if np.isnan(value) else panel.categories[name][int(value)] if is_categorical else f"{value:.5g}"
                for value in reference_values
            ]
            yield Perturbation(kinds[name], perturbed_panel, name, np.array(labels, object)[:, None])


def _compute_reference_value(values: np.ndarray, is_categorical: bool) -> float:
    """Return the mode if categorical, else the lower median. Both occur in `values`, so a flag stays binary."""
    if not len(values := values[~np.isnan(values)]):
        return np.nan
    return float(
        np.bincount(values.astype(int)).argmax() if is_categorical else np.sort(values)[(len(values) - 1) // 2]
    )


def _iter_holiday_perturbations(
    panel: Panel, future_forecast: SplitForecast, predictor: Predictor
) -> Iterator[Perturbation]:
    """Remove the holidays after the latest origin.

    The effect at each step is attributed to the holiday whose learnt window contains it, or else to the nearest one.
    """
    experiment = predictor.experiment
    if not experiment.covariates.holidays or "holidays" not in experiment.capabilities.covariates:
        return
    origin_positions = panel.get_positions(future_forecast.origins)
    positions = origin_positions[:, None] + experiment.gap + 1 + np.arange(future_forecast.actual.shape[1])
    timeline = replace(panel.timeline, holidays_end=int(origin_positions.max()))
    unique_positions, position_indices = np.unique(positions, return_inverse=True)
    nearest_names = np.array(get_excluded_holiday_names(timeline, unique_positions, experiment.covariates), object)
    window_names = find_holiday_window_names(predictor, panel, future_forecast.origins, future_forecast.forecast.points)
    names = np.where(window_names != "", window_names, nearest_names[position_indices])
    if (names != "").any():
        yield Perturbation("holiday", replace(panel, timeline=timeline), names)


def _assemble_table(
    effects: list[tuple[Perturbation, np.ndarray]],
    panel: Panel,
    future_forecast: SplitForecast,
    experiment: ResolvedExperiment,
) -> pd.DataFrame:
    key_table = build_forecast_table(panel, future_forecast, experiment)[["series", "target", "time", "step"]]
    is_delivered = np.ones(future_forecast.actual.shape, bool) & (
        True if future_forecast.step_mask is None else future_forecast.step_mask[..., None]
    )

    def broadcast_labels(labels: np.ndarray | str) -> np.ndarray:
        return np.broadcast_to(np.array(labels, object)[..., None], is_delivered.shape)[is_delivered]

    columns = [
        (
            broadcast_labels(perturbation.kind),
            broadcast_labels(perturbation.name),
            broadcast_labels(perturbation.reference_label),
            effect[is_delivered],
        )
        for perturbation, effect in effects
    ]
    kinds, names, reference_labels, effect = map(np.concatenate, zip(*columns, strict=True))
    table = key_table.take(np.tile(np.arange(len(key_table)), len(effects))).assign(
        kind=pd.Categorical(kinds), input=pd.Categorical(names), usual=pd.Categorical(reference_labels), effect=effect
    )
    return table[np.isfinite(effect) & (names != "")].sort_values("series", kind="stable", ignore_index=True)
