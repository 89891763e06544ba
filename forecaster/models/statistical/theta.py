"""The Theta method (Assimakopoulos and Nikolopoulos): SES of the deseasonalized series, plus half the linear trend."""

import numpy as np

from forecaster.config.options import Options
from forecaster.core.panel import Origins
from forecaster.models.statistical.estimation import (
    build_length_mask,
    compute_autocovariances,
    estimate_seasonal_factors,
    fit_linear_trend,
    remove_seasonality,
    remove_trend,
    solve_least_squares,
)
from forecaster.models.statistical.ets import MIN_SMOOTHING, EtsParameters, run_ets_filter
from forecaster.models.statistical.local_model import LocalModel, Parameters, stack_parameter

SEASONALITY_CRITICAL_VALUE = 2.7055
"""Of the Theta method's autocorrelation test for seasonality, at the 90% confidence level."""


def _compute_ses_levels(values: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Return the smoothed level before each row."""
    zeros = np.zeros_like(alpha)
    return run_ets_filter(values, EtsParameters(alpha, zeros, zeros, zeros, values[0], zeros), None, False)


class Theta(LocalModel):
    @staticmethod
    def estimate_parameters(
        model_options: Options, values: np.ndarray, lengths: np.ndarray, season: int
    ) -> list[Parameters]:
        mask = build_length_mask(values, lengths)
        ones = np.ones((1, len(lengths)))
        factors = ones
        is_multiplicative = ones[0] > 0
        is_seasonal = ones[0] < 0
        if season > 1:
            autocovariances = compute_autocovariances(values, mask, season)
            is_seasonal = lengths * autocovariances[-1] ** 2 > SEASONALITY_CRITICAL_VALUE * np.sum(
                autocovariances[:-1] ** 2, axis=0
            )
            is_multiplicative = values.min(axis=0) > 0
            factors = estimate_seasonal_factors(
                remove_trend(values, lengths, season, is_multiplicative), season, is_multiplicative
            )
            factors = np.where(is_seasonal, factors, 1)
            is_multiplicative = is_multiplicative | ~is_seasonal
        deseasonalized = remove_seasonality(values, factors, is_multiplicative)

        def compute_residuals(alpha: np.ndarray) -> np.ndarray:
            return np.asarray((deseasonalized[:, None] - _compute_ses_levels(deseasonalized, alpha[0])) * mask[:, None])

        alphas = solve_least_squares(compute_residuals, 0.3 * ones, MIN_SMOOTHING * ones, ones, 12)[0][0]
        slopes = fit_linear_trend(deseasonalized, mask)[1]
        return [
            {
                "factors": factors[: season if is_seasonal[column] else 1, column].tolist(),
                "multiplies": bool(is_multiplicative[column]),
                "alpha": float(alphas[column]),
                "slope": float(slopes[column]),
            }
            for column in range(len(lengths))
        ]

    @staticmethod
    def get_batch_key(parameters: Parameters) -> int:
        return len(parameters["factors"])

    def forecast_columns(
        self, parameters: list[Parameters], values: np.ndarray, origins: Origins, steps: int
    ) -> np.ndarray:
        factors, is_multiplicative, alphas, slopes = (
            stack_parameter(parameters, key) for key in ("factors", "multiplies", "alpha", "slope")
        )
        deseasonalized = remove_seasonality(values, factors, is_multiplicative)
        step_indices = np.arange(steps)
        rows = origins.rows[:, None]
        columns = origins.series[:, None]
        levels = _compute_ses_levels(np.vstack([deseasonalized, deseasonalized[-1:]]), alphas)
        alpha = alphas[columns]
        forecast = levels[rows + 1, columns] + slopes[columns] / 2 * (
            step_indices + (1 - (1 - alpha) ** (rows + 1)) / alpha
        )
        future_factors = factors[(rows + 1 + step_indices) % len(factors), columns]
        return np.where(is_multiplicative[columns], forecast * future_factors, forecast + future_factors)
