"""Vectorized estimation routines of the local models. The last axis is always the column: one target of one series."""

from collections.abc import Callable

import numpy as np

DEFAULT_ITERATIONS = 7
FINITE_DIFFERENCE_STEP = 1e-6


def build_length_mask(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return a mask, shape [row, column], of the first `lengths` rows of each column, which excludes padding."""
    return np.asarray(np.arange(len(values))[:, None] < lengths)


def compute_masked_mean(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return np.asarray(np.where(mask, values, 0).sum(axis=0) / np.maximum(mask.sum(axis=0), 1))


def fit_linear_trend(values: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the intercept, one step before the first row, and the slope of the least-squares line."""
    rows = np.arange(1.0, len(values) + 1)[:, None]
    mean_row = compute_masked_mean(rows, mask)
    mean = compute_masked_mean(values, mask)
    slope = compute_masked_mean((rows - mean_row) * (values - mean), mask) / compute_masked_mean(
        (rows - mean_row) ** 2, mask
    )
    return mean - slope * mean_row, slope


def compute_autocovariances(values: np.ndarray, mask: np.ndarray, max_lag: int) -> np.ndarray:
    """Return the autocovariances at lags 0 to `max_lag`, shape [lag, column]."""
    centered = np.where(mask, values - compute_masked_mean(values, mask), 0)
    fft_length = len(values) + max_lag
    return np.fft.irfft(np.abs(np.fft.rfft(centered, fft_length, axis=0)) ** 2, fft_length, axis=0)[
        : max_lag + 1
    ] / mask.sum(axis=0)


def remove_trend(
    values: np.ndarray, lengths: np.ndarray, season: int, is_multiplicative: np.ndarray | bool
) -> np.ndarray:
    """Subtract, or divide by, the centered moving average of one season. The result is NaN at both ends."""
    sums = np.cumsum(np.vstack([np.zeros_like(values[:1]), values]), axis=0)
    half_season = season // 2
    means = (sums[season:] - sums[:-season]) / season
    trend = np.full_like(values, np.nan)
    trend[half_season : len(values) - half_season] = means if season % 2 else (means[1:] + means[:-1]) / 2
    trend[~build_length_mask(values, lengths - half_season)] = np.nan
    return np.where(is_multiplicative, values / np.where(is_multiplicative, trend, 1), values - trend)


def estimate_seasonal_factors(detrended: np.ndarray, season: int, is_multiplicative: np.ndarray | bool) -> np.ndarray:
    """Return normalized seasonal factors, shape [seasonal index, column], from the result of `remove_trend`."""
    by_season = np.pad(detrended, [(0, -len(detrended) % season), (0, 0)], constant_values=np.nan).reshape(
        -1, season, detrended.shape[1]
    )
    means = compute_masked_mean(by_season, ~np.isnan(by_season))
    return np.where(
        is_multiplicative, means / np.where(is_multiplicative, means.mean(axis=0), 1), means - means.mean(axis=0)
    )


def remove_seasonality(values: np.ndarray, factors: np.ndarray, is_multiplicative: np.ndarray | bool) -> np.ndarray:
    row_factors = factors[np.arange(len(values)) % len(factors)]
    return np.where(is_multiplicative, values / np.where(is_multiplicative, row_factors, 1), values - row_factors)


def solve_least_squares(
    compute_residuals: Callable[[np.ndarray], np.ndarray],
    initial: np.ndarray,
    lower_bounds: np.ndarray,
    upper_bounds: np.ndarray,
    iterations: int = DEFAULT_ITERATIONS,
) -> tuple[np.ndarray, np.ndarray]:
    """Minimize the sum of squared residuals of each column by bounded Levenberg-Marquardt.

    Args:
        compute_residuals: Maps parameters [parameter, variant, column] to residuals [row, variant, column].
        initial: The initial parameters, shape [parameter, column].
        lower_bounds: Shape [parameter, column].
        upper_bounds: Shape [parameter, column]. Equal bounds fix a parameter.
        iterations: The number of calls of `compute_residuals`.
    Returns:
        The best parameters, shape [parameter, column], and their sums of squared residuals, shape [column].
    """
    free_indices = np.flatnonzero((lower_bounds < upper_bounds).any(axis=1))
    perturbations = np.zeros((len(initial), 1 + len(free_indices), 1))
    identity = np.eye(len(free_indices))
    perturbations[free_indices, 1:, 0] = FINITE_DIFFERENCE_STEP * identity
    best = trial = np.clip(initial, lower_bounds, upper_bounds)
    loss = np.full(initial.shape[1], np.inf)
    damping = np.full(initial.shape[1], 0.1)
    gram = np.zeros((len(loss), 1 + len(free_indices), 1 + len(free_indices)))
    with np.errstate(all="ignore"):
        for _ in range(iterations):
            # Variant 0 holds the residuals. The others become their forward-difference derivatives.
            augmented_jacobian = compute_residuals(trial[:, None] + perturbations)
            augmented_jacobian[:, 1:] -= augmented_jacobian[:, :1]
            augmented_jacobian = np.ascontiguousarray(augmented_jacobian.transpose(2, 1, 0), np.float32)
            augmented_jacobian[:, 1:] /= FINITE_DIFFERENCE_STEP
            products = augmented_jacobian @ augmented_jacobian.transpose(0, 2, 1)
            is_better = (products[:, 0, 0] < loss) & np.isfinite(products).all(axis=(1, 2))
            best = np.where(is_better, trial, best)
            gram[is_better] = products[is_better]
            loss = np.where(is_better, products[:, 0, 0], loss)
            damping = damping * np.where(is_better, 0.3, 8)
            gradient = gram[:, 1:, 0]
            is_free = np.where(
                gradient > 0, (best > lower_bounds)[free_indices].T, (best < upper_bounds)[free_indices].T
            )
            hessian = gram[:, 1:, 1:] * is_free[:, None] * is_free[..., None]
            hessian += identity * (hessian * damping[:, None, None] + 1e-30)
            trial = best.copy()
            trial[free_indices] -= np.linalg.solve(hessian, (gradient * is_free)[..., None])[..., 0].T
            trial = np.clip(trial, lower_bounds, upper_bounds)
    return best, loss


def compute_aicc(sse: np.ndarray, row_counts: np.ndarray, parameter_counts: np.ndarray) -> np.ndarray:
    """Return the corrected Akaike information criterion, up to a constant. `parameter_counts` excludes the variance."""
    return np.asarray(
        row_counts * np.log(sse + 1e-30)
        + 2 * (parameter_counts + 1) * row_counts / np.maximum(row_counts - parameter_counts - 2, 0.1)
    )
