"""Fits the curves of `covariates.monotonic`: their shapes on a sample of the series, then their size in each series."""

from dataclasses import dataclass, replace

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.imputation import fill_forward
from forecaster.core.panel import Panel
from forecaster.features.encoding import PanelEncoder
from forecaster.features.saturation import LINEAR_MARGIN, SATURATION_WIDTH
from forecaster.models.defaults import find_calendar_cycles
from forecaster.pipeline.preprocessing.monotonic_curves import CovariateTransform, ResponseCurves
from forecaster.pipeline.preprocessing.monotonic_regression import (
    EPSILON,
    LocalRegression,
    NormalEquations,
    solve_non_negative,
)

MAX_SEGMENTS = 8
"""Enough linear segments for a threshold and a plateau, such as those of a turbine's power curve."""
ROWS_PER_SEGMENT = 80
"""With fewer rows in a segment, its slope is mostly noise."""
CHUNK_ROWS = 100_000
"""The rows that are regressed at once, and so the size of the sample on which the shapes are fitted."""
MAX_TOTAL_ROWS = 5_000_000
MIN_SERIES_ROWS = 200
MAX_SERIES_ROWS = 20_000
"""Each series contributes its latest rows, within these limits, so that a large panel takes about a minute."""
MAX_PERIOD = 168
"""A week of hours. A longer cycle is slow enough for the local level to follow it."""
MIN_CYCLE_COUNT = 2
"""A phase with one row would explain that row entirely."""
ADDITIVE_ERROR_RATIO = 0.95
"""An additive fit must be this much better, because a factor also suits levels that the training rows lack."""
MIN_MULTIPLIER_VARIANCE = 0.01
"""Series may differ by 10% in the size of an effect, however little the panel shows it."""
SHAPE_PENALTY = 1e-6
"""A fraction of one row's weight, which gives a segment without information a slope of 0."""


@dataclass(frozen=True)
class _Sample:
    """The latest training rows of some series, aligned at their ends."""

    regression: LocalRegression
    inputs: list[np.ndarray]
    """For each constrained covariate, shape [series, row]."""
    scales: np.ndarray
    """The mean absolute target, shape [series]."""


def fit_response_curves(
    experiment: ResolvedExperiment, train_panel: Panel, transform: CovariateTransform, target: int
) -> ResponseCurves:
    """Fit the curves of the target with the index `target`. Every series of `train_panel` must have rows."""
    series_count = len(train_panel.ids)
    row_limit = np.clip(MAX_TOTAL_ROWS // series_count, MIN_SERIES_ROWS, MAX_SERIES_ROWS)
    row_count = int(min(train_panel.observed_lengths.max(), row_limit))
    stops = train_panel.observed_lengths
    recent_panel = train_panel.slice_rows(stops - row_count, stops)
    chunk_count = min(series_count * row_count // CHUNK_ROWS + 1, series_count)
    # Interleaved chunks are each representative of the panel.
    chunk_indices = np.arange(series_count) % chunk_count

    def build_sample(chunk_index: int) -> _Sample:
        return _build_sample(experiment, recent_panel.select_series(chunk_indices == chunk_index), transform, target)

    sample = build_sample(0)
    signs = [1 if experiment.covariates.monotonic[name] == "increasing" else -1 for name in transform.names]
    curves = _fit_shapes(sample, signs, is_signed=bool((recent_panel.targets[:, target] < 0).any()))
    multipliers = np.zeros((series_count, len(signs)))
    intercepts = np.zeros(series_count)
    for chunk_index in range(chunk_count):
        is_in_chunk = chunk_indices == chunk_index
        multipliers[is_in_chunk], intercepts[is_in_chunk] = _fit_sizes(
            build_sample(chunk_index) if chunk_index else sample, curves
        )
    return replace(
        curves,
        multipliers=np.vstack([multipliers, np.median(multipliers, axis=0)]),
        intercepts=np.append(intercepts, np.median(intercepts)),
    )


def _build_sample(experiment: ResolvedExperiment, panel: Panel, transform: CovariateTransform, target: int) -> _Sample:
    length = int(panel.lengths.max())
    cycles = (experiment.primary_cycle, *experiment.cycles)
    period = max((cycle for cycle in cycles if cycle <= min(MAX_PERIOD, length // MIN_CYCLE_COUNT)), default=1)
    rows = panel.lengths[:, None] + np.arange(-length // period * period, 0)
    flat_rows = panel.offsets[:-1, None] + np.maximum(rows, 0)
    targets = np.where(rows >= 0, panel.targets[flat_rows, target], np.nan)
    is_observed = ~np.isnan(targets)
    targets = np.nan_to_num(targets)
    scales = np.abs(targets).sum(axis=1) / np.maximum(is_observed.sum(axis=1), 1)
    targets /= np.where(scales > 0, scales, 1)[:, None]
    columns = [fill_forward(panel.covariates[name][:, None], panel.offsets)[flat_rows, 0] for name in transform.names]
    controls = _encode_controls(experiment, panel)[flat_rows]
    inputs = transform.apply(columns, transform.get_references(panel)[:, None])
    return _Sample(LocalRegression(targets, is_observed, controls, period), inputs, scales)


def _encode_controls(experiment: ResolvedExperiment, panel: Panel) -> np.ndarray:
    """Return the unconstrained covariates, the calendar and the holidays, shape [row, control]."""
    covariates = experiment.covariates
    calendar = list(find_calendar_cycles(panel.timeline, int(panel.lengths.max())))
    encoder_experiment = experiment.copy_with_changes(
        scaling="standard", covariates=covariates.copy_with_changes(calendar=calendar, like_days=False)
    )
    features = PanelEncoder.fit(panel, encoder_experiment).encode(panel)
    is_control = np.array([name not in covariates.monotonic for name in features.channel_names])
    is_control[: features.n_targets] = False
    return features.values[:, is_control]


def _fit_shapes(sample: _Sample, signs: list[int], is_signed: bool) -> ResponseCurves:
    """Fit curves that all series share, as sums of ramps whose coefficients have the signs in `signs`."""
    is_observed = sample.regression.is_observed
    knots = [_choose_knots(values[is_observed]) for values in sample.inputs]
    ramps = [
        sign * np.clip((values[..., None] - covariate_knots[:-1]) / np.diff(covariate_knots), 0, 1)
        for sign, values, covariate_knots in zip(signs, sample.inputs, knots, strict=True)
    ]
    terms = np.concatenate(ramps, axis=2)
    fit = sample.regression.fit(terms, False, _solve_pooled)
    is_multiplicative = False
    if not is_signed:
        multiplicative_fit = sample.regression.fit(terms, True, _solve_pooled)
        if is_multiplicative := fit.squared_error >= ADDITIVE_ERROR_RATIO * multiplicative_fit.squared_error:
            fit = multiplicative_fit
    increments = np.split(fit.coefficients[0], np.cumsum([ramp.shape[2] for ramp in ramps])[:-1])
    knots, magnitudes = map(list, zip(*map(_extend_curve, knots, increments, strict=True), strict=True))
    values = [sign * magnitude for sign, magnitude in zip(signs, magnitudes, strict=True)]
    return ResponseCurves(is_multiplicative, knots, values, np.zeros(0), np.zeros(0))


def _choose_knots(values: np.ndarray) -> np.ndarray:
    """Return at least two increasing knots. Quantiles of distinct values ignore a dominant one, such as no discount."""
    # Rounding merges values that differ only by the rounding of their series' means.
    distinct_values = np.unique(values.round(9))
    if len(distinct_values) < 2:
        return np.array([0.0, 1.0]) + distinct_values.sum()
    segment_count = min(max(len(values) // ROWS_PER_SEGMENT, 1), MAX_SEGMENTS)
    return np.unique(np.quantile(distinct_values, np.linspace(0, 1, segment_count + 1), method="nearest"))


def _extend_curve(knots: np.ndarray, increments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the knots and values of an increasing curve that extrapolates as far as any other covariate does.

    Its slope there is at most its mean slope, because that of an outer segment is noisy.
    """
    margin = (LINEAR_MARGIN + SATURATION_WIDTH) * np.ptp(knots)
    first, last = margin * np.minimum((increments / np.diff(knots))[[0, -1]], increments.sum() / np.ptp(knots))
    return np.hstack([knots[0] - margin, knots, knots[-1] + margin]), np.cumsum([0, first, *increments, last])


def _solve_pooled(equations: NormalEquations) -> np.ndarray:
    gram = equations.gram.sum(axis=0, keepdims=True) + SHAPE_PENALTY * np.eye(equations.gram.shape[1])
    return np.repeat(
        solve_non_negative(gram, equations.moments.sum(axis=0, keepdims=True)), len(equations.gram), axis=0
    )


def _fit_sizes(sample: _Sample, curves: ResponseCurves) -> tuple[np.ndarray, np.ndarray]:
    """Return the multipliers and intercepts of the series in `sample`, for the shapes in `curves`."""
    regression = sample.regression
    terms = np.stack(list(map(np.interp, sample.inputs, curves.knots, curves.values, strict=True)), axis=2)
    multipliers = regression.fit(terms, curves.is_multiplicative, _solve_with_shrinkage).coefficients
    if not curves.is_multiplicative:
        multipliers = multipliers * sample.scales[:, None]
        # No effect is positive, so positive targets stay positive for a model with a log transform.
        return multipliers, -multipliers @ np.array([values.max() for values in curves.values])
    # The mean factor is 1, so that the adjusted targets keep their level.
    log_factors = (terms @ multipliers[..., None])[..., 0]
    is_counted = regression.is_observed | ~regression.is_observed.any(axis=1, keepdims=True)
    log_sums = np.logaddexp.reduce(np.where(is_counted, log_factors, -np.inf), axis=1)
    return multipliers, np.log(is_counted.sum(axis=1)) - log_sums


def _solve_with_shrinkage(equations: NormalEquations) -> np.ndarray:
    """Shrink each series' multipliers toward 1, by the variance between the series (empirical Bayes)."""
    precision = equations.gram / equations.noise_variance[:, None, None]
    moments = equations.moments / equations.noise_variance[:, None]
    information = np.maximum(np.diagonal(precision, axis1=1, axis2=2), EPSILON)
    deviations = (moments - precision.sum(axis=2)) / information
    weights = (information / (information + 1)) ** 2
    variance = np.sum(weights * (deviations**2 - 1 / information), axis=0) / (weights.sum(axis=0) + EPSILON)
    prior_precision = 1 / np.maximum(variance, MIN_MULTIPLIER_VARIANCE)
    return solve_non_negative(precision + np.diag(prior_precision), moments + prior_precision)
