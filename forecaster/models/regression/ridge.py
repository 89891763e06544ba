"""Ridge regression from windows to their labels, for many penalties at once."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from forecaster.features.windows import Windows

DEFAULT_ALPHA = 1e-3
IMPUTATION_ITERATIONS = 8


class RidgeExamples(NamedTuple):
    """One row per window and target, normalized by the window's level and scale."""

    inputs: np.ndarray
    """Shape [row, input]. The last input is the constant 1."""
    labels: np.ndarray
    label_mask: np.ndarray
    scale: np.ndarray

    @staticmethod
    def from_windows(inputs: np.ndarray, windows: Windows, labels: np.ndarray, label_mask: np.ndarray) -> RidgeExamples:
        """Normalize the labels, and flatten them to one row per window and target.

        Args:
            inputs: The design matrix, shape [window * target, input].
            windows: Supplies the level and scale of each window.
            labels: Shape [window, step, target].
            label_mask: Marks the observed labels, shape [window, step, target].
        Returns:
            The examples, with 0 for each missing label.
        """
        scaled_labels = (labels - windows.level) / windows.scale * label_mask
        return RidgeExamples(
            inputs, flatten_targets(scaled_labels), flatten_targets(label_mask), flatten_targets(windows.scale)
        )

    def compute_errors(self, weights: np.ndarray) -> np.ndarray:
        """Return the residuals, shape [row, step], in the units of the encoded panel; 0 for a missing label."""
        return np.asarray((self.labels - self.inputs @ weights.astype(np.float32)) * self.label_mask * self.scale)


def flatten_targets(values: np.ndarray) -> np.ndarray:
    """Reshape `values` from [window, step, target] to [window * target, step]."""
    return values.transpose(0, 2, 1).reshape(-1, values.shape[1])


def solve_ridge(
    examples: RidgeExamples, alphas: Iterable[float], is_robust: bool, fit_intercept: bool = True
) -> list[np.ndarray]:
    """Fit a ridge regression for each penalty.

    Args:
        examples: The training examples.
        alphas: The penalties, relative to the mean variance of the inputs.
        is_robust: Approximate the least absolute error by reweighting, instead of minimizing the squared error.
        fit_intercept: Whether to fit the weight of the constant input. A robust fit always does.
    Returns:
        One weight matrix per penalty, shape [input, step].
    """
    row_weights = examples.scale.astype(np.float64)
    if not is_robust:
        return _solve_weighted_ridge(examples, row_weights, alphas, fit_intercept)
    for _ in range(2):
        (interim_weights,) = _solve_weighted_ridge(examples, row_weights, [DEFAULT_ALPHA / 10])
        absolute_errors = np.abs(examples.compute_errors(interim_weights)).sum(axis=1, keepdims=True) / np.maximum(
            examples.label_mask.sum(axis=1, keepdims=True), 1
        )
        row_weights = examples.scale / np.sqrt(
            np.maximum(absolute_errors, max(np.median(absolute_errors), 1e-6)), dtype=np.float64
        )
    solutions = _solve_weighted_ridge(examples, row_weights, alphas)
    sample = RidgeExamples(*(values[:: len(row_weights) // 4000 + 1] for values in examples))
    for weights in solutions:
        # Shift the intercept from the mean of the errors to their median.
        errors = np.sort(np.where(sample.label_mask, sample.compute_errors(weights) / sample.scale, np.inf), axis=0)
        median_errors = np.take_along_axis(errors, sample.label_mask.sum(axis=0, keepdims=True) // 2, axis=0)[0]
        weights[-1] += np.where(np.isfinite(median_errors), median_errors, 0)
    return solutions


def _solve_weighted_ridge(
    examples: RidgeExamples, row_weights: np.ndarray, alphas: Iterable[float], fit_intercept: bool = True
) -> list[np.ndarray]:
    row_weights = row_weights / np.sqrt(np.mean(np.square(row_weights)))
    inputs = examples.inputs * row_weights
    labels = examples.labels * row_weights
    gram = inputs.T @ inputs / len(inputs)
    # After the unpenalized intercept is eliminated, one eigendecomposition solves for every penalty.
    means = fit_intercept * gram[-1, :-1] / gram[-1, -1]
    eigenvalues, eigenvectors = np.linalg.eigh(gram[:-1, :-1] - np.outer(means, means) * gram[-1, -1])
    mean_eigenvalue = max(float(eigenvalues.mean()), 1e-6)

    def solve_for_alpha(moments: np.ndarray, alpha: float) -> np.ndarray:
        slopes = eigenvectors @ (
            eigenvectors.T
            @ (moments[:-1] - np.outer(means, moments[-1]))
            / (eigenvalues + alpha * mean_eigenvalue)[:, None]
        )
        return np.vstack([slopes, fit_intercept * moments[-1] / gram[-1, -1] - means @ slopes])

    moments = observed_moments = inputs.T @ labels / len(inputs)
    if (is_incomplete := ~examples.label_mask.all(axis=1)).any():
        # A missing label imputed with its own prediction has zero gradient, which is equivalent to masking it.
        incomplete_inputs = inputs[is_incomplete]
        is_missing = ~examples.label_mask[is_incomplete]
        for _ in range(IMPUTATION_ITERATIONS):
            imputed_labels = is_missing * (incomplete_inputs @ solve_for_alpha(moments, DEFAULT_ALPHA))
            moments = observed_moments + incomplete_inputs.T @ imputed_labels / len(inputs)
    return [solve_for_alpha(moments, alpha) for alpha in alphas]
