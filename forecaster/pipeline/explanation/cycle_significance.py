"""Tests which cycles a series' history shows beyond chance, since a model also fits noise."""

import numpy as np
from scipy.special import fdtrc

MAX_P_VALUE = 0.002
"""Of the 100 series that a run explains, chance then rarely gives any a cycle."""
CLIPPED_SHARE = 0.02
"""This share of the values is clipped at each end, so that a few outliers do not hide a cycle."""


def detect_significant_cycles(
    values: np.ndarray, previous_values: np.ndarray, trend_terms: np.ndarray, cycle_terms: list[np.ndarray]
) -> np.ndarray:
    """Test each cycle with an F-test, in a regression that includes the previous value to absorb autocorrelation.

    Args:
        values: One series at some of its rows, shape [row]; NaN where missing.
        previous_values: The values one step before those rows.
        trend_terms: The regressors of the level and trend, shape [row, term].
        cycle_terms: The regressors of each cycle, each of shape [row, term].
    Returns:
        Whether each cycle is significant, shape [cycle]. All are false if there are too few rows for a test.
    """
    is_observed = ~np.isnan(values + previous_values)
    blocks = [trend_terms, previous_values[:, None], *cycle_terms]
    block_indices = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    is_significant = np.zeros(len(cycle_terms), bool)
    if (degrees_of_freedom := is_observed.sum() - len(block_indices)) <= 0:
        return is_significant
    pairs = np.array([values, previous_values])[:, is_observed]
    pairs = pairs.clip(*np.quantile(pairs[0], [CLIPPED_SHARE, 1 - CLIPPED_SHARE]))
    if not np.ptp(pairs[0]):
        return is_significant
    response, previous_response = (pairs - pairs[0].mean()) / pairs[0].std()
    design_matrix = np.hstack(blocks)[is_observed]
    design_matrix[:, trend_terms.shape[1]] = previous_response
    gram_matrix = design_matrix.T @ design_matrix + 1e-8 * np.eye(len(block_indices))
    moments = design_matrix.T @ response

    def compute_explained_squares(is_included: np.ndarray) -> float:
        coefficients = np.linalg.solve(gram_matrix[np.ix_(is_included, is_included)], moments[is_included])
        return float(moments[is_included] @ coefficients)

    explained_squares = compute_explained_squares(block_indices >= 0)
    # The constant keeps rounding errors from being significant in data without noise.
    noise_variance = max(len(response) - explained_squares, 0) / degrees_of_freedom + 1e-6
    for index, terms in enumerate(cycle_terms):
        if term_count := terms.shape[1]:
            gain = explained_squares - compute_explained_squares(block_indices != index + 2)
            p_value = fdtrc(term_count, degrees_of_freedom, max(gain, 0) / term_count / noise_variance)
            is_significant[index] = p_value < MAX_P_VALUE
    return is_significant
