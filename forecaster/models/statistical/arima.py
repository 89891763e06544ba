"""Seasonal ARIMA by conditional least squares, with orders up to (2, 2, 2)(1, 1, 1) chosen for each series."""

from typing import NamedTuple

import numpy as np

from forecaster.config import options
from forecaster.core.panel import Origins
from forecaster.models.statistical.estimation import (
    build_length_mask,
    compute_aicc,
    compute_autocovariances,
    compute_masked_mean,
    estimate_seasonal_factors,
    remove_seasonality,
    remove_trend,
    solve_least_squares,
)
from forecaster.models.statistical.local_model import LocalModel, Parameters, stack_parameter

MAX_COEFFICIENT = 0.98
SEASONAL_STRENGTH_THRESHOLD = 0.64
KPSS_CRITICAL_VALUE = 0.463
"""At the 5% significance level."""
CANDIDATE_ORDERS = [(0, 1), (1, 1), (2, 0)]
SEARCH_ITERATIONS = 5


class ArimaCoefficients(NamedTuple):
    """The AR and MA pairs are partial autocorrelations, since any values in (-1, 1) give a stable model."""

    ar1: np.ndarray
    ar2: np.ndarray
    ma1: np.ndarray
    ma2: np.ndarray
    seasonal_ar: np.ndarray
    seasonal_ma: np.ndarray
    mean: np.ndarray

    def build_polynomials(self, season: int) -> tuple[list[dict[int, np.ndarray]], list[dict[int, np.ndarray]]]:
        """Return the factors of the AR and MA polynomials. A factor {lag: weight} means 1 - sum(weight * B**lag)."""
        ar, ma = (
            [{1: first * (1 - second), 2: second}, {season: seasonal}]
            for first, second, seasonal in [
                (self.ar1, self.ar2, self.seasonal_ar),
                (self.ma1, self.ma2, self.seasonal_ma),
            ]
        )
        return ar, ma


def _apply_lag_filter(values: np.ndarray, weights: dict[int, np.ndarray]) -> np.ndarray:
    filtered = values.copy()
    for lag, weight in weights.items():
        if weight.any():
            filtered[lag:] -= weight * values[:-lag]
    return filtered


def _invert_lag_filter(values: np.ndarray, weights: dict[int, np.ndarray], start: int = 0) -> None:
    """Invert `_apply_lag_filter` in place, for the rows from `start`."""
    if nonzero_weights := {lag: weight for lag, weight in weights.items() if weight.any()}:
        min_lag = min(nonzero_weights)
        for row in range(max(start, min_lag), len(values), min_lag):
            block = values[row : row + min_lag]
            for lag, weight in nonzero_weights.items():
                if row >= lag:
                    block += weight * values[row - lag : row - lag + len(block)]


def _build_difference_filters(orders: np.ndarray, season: int) -> list[dict[int, np.ndarray]]:
    """Return the lag filters for the differencing `orders`, shape [(d, D), column]."""
    return [{1: 1.0 * (orders[0] > 0)}, {1: 1.0 * (orders[0] > 1)}, {season: 1.0 * orders[1]}]


def _difference_values(values: np.ndarray, orders: np.ndarray, season: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the differenced values, and a mask of the rows that have enough preceding rows."""
    for weights in _build_difference_filters(orders, season):
        values = _apply_lag_filter(values, weights)
    return values, ~build_length_mask(values, orders[0] + season * orders[1])


def _compute_residuals(
    differenced: np.ndarray, mask: np.ndarray, coefficients: ArimaCoefficients, season: int
) -> np.ndarray:
    ar, ma = coefficients.build_polynomials(season)
    residuals = (differenced - coefficients.mean) * mask
    for weights in ar:
        residuals = _apply_lag_filter(residuals, weights)
    for weights in ma:
        _invert_lag_filter(residuals, weights)
    return np.asarray(residuals * mask)


def _select_difference_orders(
    values: np.ndarray, lengths: np.ndarray, season: int, model_options: options.Arima
) -> np.ndarray:
    orders = np.zeros((2, len(lengths)), int)
    if season > 1:
        detrended = remove_trend(values, lengths, season, False)
        remainder = remove_seasonality(detrended, estimate_seasonal_factors(detrended, season, False), False)
        remainder_variance, detrended_variance = (
            compute_autocovariances(component, ~np.isnan(component), 0)[0] for component in (remainder, detrended)
        )
        orders[1] = (
            model_options.seasonal_order[1]
            if model_options.seasonal_order
            else remainder_variance < (1 - SEASONAL_STRENGTH_THRESHOLD) * detrended_variance
        )
    differenced, mask = _difference_values(values, orders, season)
    mask &= build_length_mask(values, lengths)
    row_counts = mask.sum(axis=0)
    lags = np.arange(6)[:, None]
    # The KPSS test (Kwiatkowski, Phillips, Schmidt and Shin) of level stationarity.
    partial_sums = np.cumsum((differenced - compute_masked_mean(differenced, mask)) * mask, axis=0)
    bartlett_weights = np.maximum(1 - lags / (1 + np.minimum(3 * np.sqrt(row_counts) // 13, 5)), 0) * np.where(
        lags, 2, 1
    )
    long_run_variance = np.sum(compute_autocovariances(differenced, mask, 5) * bartlett_weights, axis=0)
    orders[0] = (
        model_options.order[1]
        if model_options.order
        else np.sum(partial_sums**2, axis=0) > KPSS_CRITICAL_VALUE * row_counts**2 * long_run_variance
    )
    return orders


class Arima(LocalModel):
    @staticmethod
    def estimate_parameters(
        model_options: options.Options, values: np.ndarray, lengths: np.ndarray, season: int
    ) -> list[Parameters]:
        """Select the non-seasonal orders by AICc. Then drop seasonal terms, ARMA terms or drift if AICc improves."""
        assert isinstance(model_options, options.Arima)
        orders = _select_difference_orders(values, lengths, season, model_options)
        differenced, mask = _difference_values(values, orders, season)
        mask &= build_length_mask(values, lengths)
        row_counts = mask.sum(axis=0)
        mean = compute_masked_mean(differenced, mask)

        def compute_residuals(coefficients: np.ndarray) -> np.ndarray:
            return _compute_residuals(differenced[:, None], mask[:, None], ArimaCoefficients(*coefficients), season)

        def fit_candidate(
            is_free: np.ndarray, initial: np.ndarray, iterations: int
        ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            lower_bounds = -MAX_COEFFICIENT * is_free
            upper_bounds = MAX_COEFFICIENT * is_free
            # The mean is fixed: least squares would trade it against the first residuals, and bias long horizons.
            lower_bounds[-1] = upper_bounds[-1] = mean * is_free[-1]
            coefficients, sse = solve_least_squares(compute_residuals, initial, lower_bounds, upper_bounds, iterations)
            return compute_aicc(sse, row_counts, is_free.sum(axis=0)), is_free, coefficients

        def select_lower_aicc(
            current: tuple[np.ndarray, ...], candidate: tuple[np.ndarray, ...]
        ) -> tuple[np.ndarray, ...]:
            return tuple(
                np.where(candidate[0] < current[0], new, old) for old, new in zip(current, candidate, strict=True)
            )

        has_seasonal_terms = [bool(order) and season > 1 for order in (model_options.seasonal_order or [1, 0, 1])[::2]]
        initial = np.array(np.broadcast_arrays(0.1, 0, 0.3, 0, 0.1, 0.5 * orders[1], mean))
        best: tuple[np.ndarray, ...] = ()
        for p, q in [tuple(model_options.order[::2])] if model_options.order else CANDIDATE_ORDERS:
            is_free = np.array(
                np.broadcast_arrays(p > 0, p > 1, q > 0, q > 1, *has_seasonal_terms, orders.sum(axis=0) < 2)
            )
            candidate_fit = fit_candidate(is_free, initial, SEARCH_ITERATIONS * (3 if model_options.order else 1))
            best = select_lower_aicc(best or candidate_fit, candidate_fit)
        seasonal_index_sets = [] if model_options.seasonal_order or season == 1 else [[4], [4, 5]]
        for dropped_indices in [*seasonal_index_sets, *([] if model_options.order else [[0, 1, 2, 3]]), [6]]:
            is_free = best[1].copy()
            # A series that is not differenced keeps its mean.
            is_free[dropped_indices] &= (dropped_indices == [6]) & (orders.sum(axis=0) == 0)
            best = select_lower_aicc(best, fit_candidate(is_free, best[2], 3))
        return [
            {"season": season, "differences": column_orders, "terms": coefficients}
            for column_orders, coefficients in zip(orders.T.tolist(), best[2].T.tolist(), strict=True)
        ]

    @staticmethod
    def get_batch_key(parameters: Parameters) -> int:
        return int(parameters["season"])

    def forecast_columns(
        self, parameters: list[Parameters], values: np.ndarray, origins: Origins, steps: int
    ) -> np.ndarray:
        """Set future residuals to 0, then invert each filter in turn, starting from its last observed rows."""
        season = self.get_batch_key(parameters[0])
        orders = stack_parameter(parameters, "differences")
        coefficients = stack_parameter(parameters, "terms")
        ar, ma = ArimaCoefficients(*coefficients).build_polynomials(season)
        stages = [values]
        history_length = 2 * season + 4
        for weights in _build_difference_filters(orders, season):
            stages.append(_apply_lag_filter(stages[-1], weights))
        mask = ~build_length_mask(values, orders[0] + season * orders[1])
        stages[-1] = (stages[-1] - coefficients[-1]) * mask
        stages.append(_apply_lag_filter(stages[-1], ar[0]))
        rows = origins.rows + np.arange(1 - history_length, 1)[:, None]
        columns = origins.series

        def prepend_history(stage: np.ndarray, future_values: np.ndarray) -> np.ndarray:
            return np.vstack([stage[np.maximum(rows, 0), columns] * (rows >= 0), future_values])

        def select_origin_weights(weights: dict[int, np.ndarray]) -> dict[int, np.ndarray]:
            return {lag: weight[columns] for lag, weight in weights.items()}

        forecast = prepend_history(
            _compute_residuals(stages[-2] + coefficients[-1], mask, ArimaCoefficients(*coefficients), season),
            np.zeros((steps, len(columns))),
        )
        for weights in ma:
            forecast = _apply_lag_filter(forecast, select_origin_weights(weights))
        for stage_index, weights in reversed(list(enumerate([*_build_difference_filters(orders, season), *ar]))):
            forecast = prepend_history(
                stages[stage_index], forecast[history_length:] + coefficients[-1, columns] * (stage_index == 2)
            )
            _invert_lag_filter(forecast, select_origin_weights(weights), history_length)
        return np.asarray(forecast[history_length:].T)
