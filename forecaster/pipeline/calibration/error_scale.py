"""Predicts the error scale for each origin and step.

The scale is the product of a base scale at the origin, a smooth curve over the steps, and a factor for the seasonal
phase of the forecast time.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from forecaster.core.forecast import Forecast
from forecaster.core.recent_statistics import RecentStatistics
from forecaster.scoring.formulas import compute_pinball_loss

MIN_DIFFERENCE_COUNT = 10
"""The volatility of a series with fewer differences is shrunk towards the median volatility for its level."""
STEP_CURVE_PRIOR_COUNT = 2000
"""The number of errors at a step at which their mean weighs as much as the smooth curve."""
MAX_ERROR_RATIO = 8.0
"""Absolute errors are clipped at this multiple of their expected value."""
MIN_PHASE_SCORE = 5.0
MIN_DETAIL_SCORE = 3.0


def compute_logistic_quantiles(quantile_levels: np.ndarray) -> np.ndarray:
    """Return the quantiles of a centered logistic distribution whose mean absolute value is 1."""
    return np.asarray(np.log(quantile_levels / (1 - quantile_levels)) / np.log(4))


@dataclass(frozen=True)
class ForecastSample:
    """Forecasts from a set of origins, with the statistics known at those origins."""

    forecast: Forecast
    recent_statistics: RecentStatistics
    positions: np.ndarray
    """The timeline positions that are forecast, shape [origin, step]."""
    quantile_levels: np.ndarray

    @property
    def quantile_distances(self) -> np.ndarray | None:
        """The model's quantiles minus its median. None if it has no quantiles other than the median."""
        quantiles = self.forecast.quantiles
        return (
            None
            if quantiles is None or (self.quantile_levels == 0.5).all()
            else quantiles - self.forecast.centers[..., None]
        )

    def compute_model_scales(self, distances: np.ndarray) -> np.ndarray:
        """Return the error scale that the model's quantile `distances` imply, shape [origin, step, target]."""
        return np.asarray(
            np.abs(distances).sum(axis=-1) / np.abs(compute_logistic_quantiles(self.quantile_levels)).sum()
        )


@dataclass(frozen=True)
class ErrorScaleModel:
    median_change: np.ndarray
    """The median volatility, shape [2, target]: relative to the series level, then absolute."""
    step_factors: np.ndarray
    phase_factors: np.ndarray
    model_scale_profile: np.ndarray
    """The mean profile of the model-implied scale over the steps. It is divided out, because it is seldom smooth."""
    uses_seasonal_difference: bool = False
    """Whether volatility is measured on seasonal differences instead of first differences."""
    model_scale_weight: float = 0.0
    """The weight of the model-implied scale in the base scale. Volatility has the remaining weight."""
    step_detail_weight: float = 0.0
    """The fraction of the step-to-step variation of the model-implied scale that is kept."""
    floors_short_series: bool = True
    """Whether a series with few differences keeps a share of its volatility as a minimum scale. False in format 2."""

    def to_state(self) -> dict[str, Any]:
        curves = {"steps": self.step_factors, "phases": self.phase_factors, "own_steps": self.model_scale_profile}
        return {
            "usual_change": self.median_change,
            **curves,
            "by_season": self.uses_seasonal_difference,
            "own": self.model_scale_weight,
            "detail": self.step_detail_weight,
            "floors_short_series": self.floors_short_series,
        }

    @staticmethod
    def from_state(state: dict[str, Any]) -> ErrorScaleModel:
        keys = ("usual_change", "steps", "phases", "own_steps", "by_season", "own", "detail", "floors_short_series")
        return ErrorScaleModel(*(state[key] for key in keys))

    def predict_scale(self, sample: ForecastSample) -> np.ndarray:
        """Return the expected absolute error, shape [origin, step, target]."""
        return np.asarray(
            self._compute_base_scale(sample)
            * (self.step_factors * self.phase_factors[sample.positions % len(self.phase_factors)])[..., None]
        )

    def compute_base_quantiles(self, sample: ForecastSample) -> np.ndarray:
        """Return uncalibrated quantiles of the standardized error, broadcastable to [origin, step, target, level]."""
        logistic_quantiles = compute_logistic_quantiles(sample.quantile_levels)
        if (distances := sample.quantile_distances) is None:
            return logistic_quantiles
        model_scales = sample.compute_model_scales(distances)[..., None]
        standardized_quantiles = np.where(
            model_scales > 0, distances / np.where(model_scales > 0, model_scales, 1), logistic_quantiles
        )
        return np.asarray(
            self.step_detail_weight * standardized_quantiles
            + (1 - self.step_detail_weight) * standardized_quantiles.mean(axis=1, keepdims=True)
        )

    def estimate_volatility(self, recent_statistics: RecentStatistics) -> np.ndarray:
        mean_change, difference_count = recent_statistics.get_mean_change(self.uses_seasonal_difference)
        prior_change = np.where(
            recent_statistics.level > 0,
            self.median_change[0] * recent_statistics.level,
            self.median_change[1] / (1 + difference_count),
        )
        # A series that has long been constant may still change.
        series_weight = np.where(
            mean_change > 0,
            np.minimum(difference_count / MIN_DIFFERENCE_COUNT, 1),
            difference_count / (difference_count + 1),
        )
        return np.asarray((series_weight * mean_change + (1 - series_weight) * prior_change)[:, None])

    def _compute_base_scale(self, sample: ForecastSample) -> np.ndarray:
        volatility = self.estimate_volatility(sample.recent_statistics)
        if (distances := sample.quantile_distances) is None:
            return volatility
        model_scales = sample.compute_model_scales(distances) / self.model_scale_profile[:, None] + 1e-3 * volatility
        mean_model_scale = model_scales.mean(axis=1, keepdims=True)
        scale = (
            mean_model_scale**self.model_scale_weight
            * volatility ** (1 - self.model_scale_weight)
            * (1 + self.step_detail_weight * (model_scales / mean_model_scale - 1))
        )
        # A model that has seen one or two values of a series may imply no uncertainty at all.
        missing_share = 1 - sample.recent_statistics.step_change[1][:, None] / MIN_DIFFERENCE_COUNT
        return np.asarray(np.maximum(scale, volatility * missing_share * self.floors_short_series))

    @staticmethod
    def fit(sample: ForecastSample, errors: np.ndarray, period: int) -> ErrorScaleModel:
        """Select and fit the model with the lowest pinball loss. `errors` is [origin, step, target], NaN if unknown."""
        ones = np.ones(errors.shape[1])
        absolute_errors = np.abs(errors)
        initial_model = ErrorScaleModel(_compute_median_change(sample.recent_statistics), ones, np.ones(1), ones)
        loss_scale = replace(initial_model, uses_seasonal_difference=True).estimate_volatility(sample.recent_statistics)
        candidate_weights = [0.0]
        if (distances := sample.quantile_distances) is not None:
            model_scales = sample.compute_model_scales(distances)
            step_profile = (model_scales / (model_scales.mean(axis=1, keepdims=True) + 1e-3 * loss_scale)).mean(
                axis=(0, 2)
            )
            initial_model = replace(initial_model, model_scale_profile=step_profile + 1e-6)
            candidate_weights = [1.0, 0.5]

        def evaluate_candidate(candidate: ErrorScaleModel) -> tuple[ErrorScaleModel, np.ndarray]:
            """Fit the curves of `candidate`. Return it with the pinball loss of each absolute error."""
            candidate = candidate._fit_curves(sample, absolute_errors, period)
            error_scale = candidate.predict_scale(sample)
            error_quantile = error_scale * _estimate_quantile(absolute_errors / error_scale, 0.8)
            return candidate, np.nan_to_num(
                compute_pinball_loss((absolute_errors - error_quantile) / loss_scale, np.array(0.8))
            )

        candidates = (
            replace(initial_model, uses_seasonal_difference=is_seasonal, model_scale_weight=weight)
            for weight, is_seasonal in product(candidate_weights, (False, True)[: 1 + (period > 1)])
        )
        best_model, losses = min(map(evaluate_candidate, candidates), key=lambda evaluation: evaluation[1].sum())
        for detail_weight in (0.5, 1.0) if distances is not None else ():
            candidate, candidate_losses = evaluate_candidate(replace(best_model, step_detail_weight=detail_weight))
            if _compute_gain_z_score(losses - candidate_losses, sample) < (
                MIN_DETAIL_SCORE if not best_model.step_detail_weight else 0
            ):
                break
            best_model = candidate
            losses = candidate_losses
        return best_model

    def _fit_curves(self, sample: ForecastSample, absolute_errors: np.ndarray, period: int) -> ErrorScaleModel:
        """Fit the step and phase factors alternately."""
        ratios = absolute_errors / self._compute_base_scale(sample)
        is_observed = ~np.isnan(ratios)
        ratios = np.nan_to_num(ratios)
        counts = is_observed.sum(axis=2)
        phase_indices = sample.positions % period
        step_factors = np.full(ratios.shape[1], max(_estimate_quantile(ratios[is_observed], 0.8) / 1.6, 1e-6))
        phase_factors = np.ones(period)
        for _ in range(3):
            expected_ratios = (step_factors * phase_factors[phase_indices])[..., None]
            sums = np.minimum(ratios, MAX_ERROR_RATIO * expected_ratios).sum(axis=2)
            step_factors = _fit_step_curve(sums.sum(axis=0), (counts * phase_factors[phase_indices]).sum(axis=0))
            phase_factors = _fit_phase_factors(sums / step_factors, counts, sample.positions, period)
        return replace(self, step_factors=step_factors, phase_factors=phase_factors)


def _estimate_quantile(values: np.ndarray, level: float) -> float:
    values = values[~np.isnan(values)]
    return float(np.quantile(values[:: len(values) // 50_000 + 1], level)) if len(values) else 1.6


def _compute_median_change(recent_statistics: RecentStatistics) -> np.ndarray:
    def compute_median(values: np.ndarray, default: float) -> float:
        return float(np.median(values)) if len(values) else default

    pairs = [
        (change[change * level > 0], level[change * level > 0])
        for change, level in zip(recent_statistics.step_change[0].T, recent_statistics.level.T, strict=True)
    ]
    return np.array([[compute_median(change / level, 1e-3), compute_median(change, 1e-3)] for change, level in pairs]).T


def _fit_step_curve(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Fit a non-decreasing curve: a quadratic in log step and log scale, blended with the per-step means by count."""
    if not sums.any():
        return np.full(len(sums), 1e-6 if counts.any() else 1.0)
    means = np.where(sums > 0, sums / np.maximum(counts, 1e-9), sums.sum() / counts.sum())
    log_steps = np.log(np.arange(1, len(sums) + 1))
    has_errors = counts > 0
    # Errors of adjacent steps are correlated, so late steps, which are dense on a log scale, get less weight.
    weights = np.sqrt(counts / np.arange(1, len(sums) + 1) ** 0.5)
    degree = min(2, (int(has_errors.sum()) + 1) // 3, int(has_errors.sum()) - 1)
    log_smooth_curve = np.polyval(
        np.polyfit(log_steps[has_errors], np.log(means[has_errors]), degree, w=weights[has_errors]),
        np.minimum(log_steps, log_steps[has_errors][-1]),
    )
    empirical_weight = counts / (counts + STEP_CURVE_PRIOR_COUNT)
    curve = np.exp(empirical_weight * np.log(means) + (1 - empirical_weight) * log_smooth_curve)
    return np.asarray((np.maximum.accumulate(curve) + np.minimum.accumulate(curve[::-1])[::-1]) / 2)


def _fit_phase_factors(sums: np.ndarray, counts: np.ndarray, positions: np.ndarray, period: int) -> np.ndarray:
    """Return factors around 1 if the error scale varies significantly more between phases than within, else ones."""
    unique_positions, position_indices = np.unique(positions[counts > 0], return_inverse=True)
    if period == 1 or len(unique_positions) < 2 * period:
        return np.ones(period)
    weights = np.bincount(position_indices, counts[counts > 0])
    means = np.bincount(position_indices, sums[counts > 0]) / weights
    phase = unique_positions % period
    overall_mean = np.average(means, weights=weights)
    phase_weights = np.bincount(phase, weights, period)
    phase_means = np.where(
        phase_weights > 0, np.bincount(phase, weights * means, period) / np.maximum(phase_weights, 1), overall_mean
    )
    between_variance = np.sum(phase_weights * (phase_means - overall_mean) ** 2) / (period - 1)
    within_variance = np.sum(weights * (means - phase_means[phase]) ** 2) / (len(unique_positions) - period)
    if not between_variance > within_variance * (
        1 + MIN_PHASE_SCORE * np.sqrt(2 / (period - 1) + 2 / (len(unique_positions) - period))
    ):
        return np.ones(period)
    return np.asarray(np.maximum(phase_means / overall_mean, 0.02) ** (1 - within_variance / between_variance))


def _compute_gain_z_score(gains: np.ndarray, sample: ForecastSample) -> float:
    """Return the mean gain in standard errors. Each horizon-long block of a series is one observation."""
    time_blocks = sample.positions // sample.positions.shape[1]
    blocks = (
        sample.recent_statistics.origins.series[:, None].astype(np.int64) * (np.ptp(time_blocks) + 1)
        + time_blocks
        - time_blocks.min()
    )
    block_gains = np.bincount(np.unique(blocks.ravel(), return_inverse=True)[1], gains.sum(axis=2).ravel())
    return float(block_gains.sum() / (np.sqrt(np.sum(block_gains**2)) + 1e-300))
