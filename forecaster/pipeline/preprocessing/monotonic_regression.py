"""Regression with non-negative coefficients, after each series' local level, cycle and controls are removed.

Removing those keeps a trend, a season or another covariate that moves with a term from being taken for its effect.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from forecaster.pipeline.preprocessing.monotonic_curves import MAX_LOG_FACTOR

MIN_LEVEL_WINDOW = 15
"""The rows of the moving average that is the local level: enough to average noise, and few enough to follow a trend."""
POISSON_ITERATIONS = 5
"""The first iteration regresses logarithms, so the others only correct its bias."""
INITIAL_OFFSET = 0.1
"""Added to the scaled targets in the first iteration, so that 0 has a logarithm."""
CONTROL_PENALTY = 1e-2
"""A fraction of one row's weight. It only makes collinear controls solvable, as more would leave confounding."""
EPSILON = 1e-9


@dataclass(frozen=True)
class NormalEquations:
    """The weighted least-squares problem of each series, with its controls eliminated."""

    gram: np.ndarray
    """Shape [series, term, term]."""
    moments: np.ndarray
    """Shape [series, term]."""
    noise_variance: np.ndarray
    """The residual variance of a row of weight 1, shape [series]."""


@dataclass(frozen=True)
class RegressionFit:
    coefficients: np.ndarray
    """Shape [series, term]."""
    squared_error: float
    """In the units of the targets, so that additive and multiplicative fits are comparable."""


@dataclass(frozen=True)
class LocalRegression:
    targets: np.ndarray
    """Shape [series, row], with a mean absolute value of 1, and 0 where missing. Rows are whole cycles."""
    is_observed: np.ndarray
    controls: np.ndarray
    """Shape [series, row, control]. Each series has its own unconstrained coefficients for them."""
    period: int

    def fit(
        self, terms: np.ndarray, is_multiplicative: bool, solve: Callable[[NormalEquations], np.ndarray]
    ) -> RegressionFit:
        """Fit by least squares, or by Poisson quasi-likelihood with a log link, which is unbiased with zeros.

        Args:
            terms: Shape [series, row, term].
            is_multiplicative: Whether the terms add up to the logarithm of a factor.
            solve: Returns the constrained coefficients, shape [series, term].
        """
        design = np.concatenate([terms, self.controls], axis=2)
        weights = self.is_observed.astype(float)
        response = np.log(self.targets + INITIAL_OFFSET) if is_multiplicative else self.targets
        for _ in range(POISSON_ITERATIONS if is_multiplicative else 1):
            coefficients, residuals = self._solve_weighted(design, response, weights, terms.shape[2], solve)
            if is_multiplicative:
                log_factors = np.clip((design @ coefficients[..., None])[..., 0], -MAX_LOG_FACTOR, MAX_LOG_FACTOR)
                weights = self._estimate_means(np.exp(log_factors) * self.is_observed)
                residuals = self.targets - weights
                response = log_factors + residuals / np.maximum(weights, EPSILON)
        return RegressionFit(coefficients[:, : terms.shape[2]], float(np.sum(residuals**2 * self.is_observed)))

    def _solve_weighted(
        self,
        design: np.ndarray,
        response: np.ndarray,
        weights: np.ndarray,
        term_count: int,
        solve: Callable[[NormalEquations], np.ndarray],
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients of all columns of `design`, and the residuals."""
        columns = self._remove_baseline(np.concatenate([design, response[..., None]], axis=2), weights[..., None])
        gram = (columns * weights[..., None]).transpose(0, 2, 1) @ columns
        control_slice = slice(term_count, -1)
        kept_indices = [*range(term_count), -1]
        cross_products = gram[:, control_slice][:, :, kept_indices]
        control_slopes = np.linalg.solve(
            gram[:, control_slice, control_slice] + CONTROL_PENALTY * np.eye(self.controls.shape[2]), cross_products
        )
        reduced = gram[:, kept_indices][:, :, kept_indices] - cross_products.transpose(0, 2, 1) @ control_slopes
        term_gram, moments = reduced[:, :-1, :-1], reduced[:, :-1, -1]
        free_slopes = np.linalg.solve(term_gram + EPSILON * np.eye(term_count), moments[..., None])[..., 0]
        residual_sums = np.maximum(reduced[:, -1, -1] - np.sum(free_slopes * moments, axis=1), EPSILON)
        free_row_counts = self.is_observed.sum(axis=1) - design.shape[2] - self.period
        # A series that the regression fits exactly, for lack of rows, is no evidence.
        noise_variance = np.where(free_row_counts > 0, residual_sums / np.maximum(free_row_counts, 1), 1 / EPSILON)
        slopes = solve(NormalEquations(term_gram, moments, noise_variance))
        control_coefficients = control_slopes[..., -1] - (control_slopes[..., :-1] @ slopes[..., None])[..., 0]
        coefficients = np.hstack([slopes, control_coefficients])
        return coefficients, columns[..., -1] - (columns[..., :-1] @ coefficients[..., None])[..., 0]

    def _remove_baseline(self, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Subtract the weighted local mean and phase means from `columns`, shape [series, row, column]."""
        for sum_rows in (self._sum_windows, self._sum_phases):
            columns = columns - sum_rows(columns * weights) / np.maximum(sum_rows(weights), EPSILON)
        return columns

    def _estimate_means(self, factors: np.ndarray) -> np.ndarray:
        """Multiply `factors`, shape [series, row], by the local level and the cycle that fit the targets."""
        means = factors
        for sum_rows in (self._sum_windows, self._sum_phases):
            means = means * np.maximum(sum_rows(self.targets), 0) / np.maximum(sum_rows(means), EPSILON)
        return means

    def _sum_windows(self, values: np.ndarray) -> np.ndarray:
        """Return the sum over the centered window of each row. The window has at least two cycles."""
        from scipy.ndimage import uniform_filter1d

        window = max(MIN_LEVEL_WINDOW, 2 * self.period + 1)
        return np.asarray(uniform_filter1d(values, window, axis=1, mode="constant") * window)

    def _sum_phases(self, values: np.ndarray) -> np.ndarray:
        """Return for each row the sum over the rows with its phase."""
        cycles = values.reshape(len(values), -1, self.period, *values.shape[2:])
        return np.broadcast_to(cycles.sum(axis=1, keepdims=True), cycles.shape).reshape(values.shape)


def solve_non_negative(gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Minimize `x @ gram @ x / 2 - moments @ x` over x >= 0, for each series. `gram` is positive definite."""
    from scipy.optimize import nnls

    solutions = np.linalg.solve(gram, moments[..., None])[..., 0]
    for series in np.flatnonzero((solutions < 0).any(axis=1)):
        lower = np.linalg.cholesky(gram[series])
        solutions[series] = nnls(lower.T, np.linalg.solve(lower, moments[series]))[0]
    return np.asarray(solutions)
