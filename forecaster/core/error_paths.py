"""Stored forecast errors over consecutive steps, which give the distribution of the error of any weighted sum."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

MAX_PATH_VALUES = 150_000
"""Per group. It bounds the size of a run, and leaves about 50 paths beyond the 0.99 quantile at a horizon of 28."""
MIN_PATH_COUNT = 200
"""The number of paths that a group may keep at any horizon."""
LEVEL_LOGITS = np.linspace(-10, 10, 201)
"""The log odds of the quantile levels between which a sum's quantiles are interpolated."""
TAIL_PRIOR_COUNT = 5.0
"""The number of independent sums beyond a quantile at which they weigh as much as a logistic distribution."""
GROUP_PRIOR_COUNT = 30.0
"""The number of independent errors at which a group's own distribution weighs as much as the pooled one."""
BIAS_PRIOR_PERIODS = 12.0
"""The number of consecutive forecast periods at which half of an observed bias is taken to persist."""
MAX_TYPICAL_ERROR = 20.0
"""In error scales. Errors are clipped at this for means and correlations, which one outlier would otherwise decide."""
MIN_OBSERVED_SHARE = 0.75
"""A path is used for a sum if it has this share of the steps that the most complete path has."""
OVERLAP_EFFICIENCY = 1.5
"""Overlapping sums estimate a variance as well as this many times the number of disjoint ones."""


def estimate_transient_bias(bias: float, period_count: float) -> float:
    """Return the part of `bias`, observed over `period_count` consecutive horizons, that is not expected to persist."""
    return bias * BIAS_PRIOR_PERIODS / (BIAS_PRIOR_PERIODS + period_count)


@dataclass(frozen=True)
class SumDistribution:
    """The distribution of the sum of the errors in a range of steps, at their typical scales."""

    quantiles: np.ndarray
    """One for each of `LEVEL_LOGITS`."""
    correlation: float
    """The mean correlation of two steps in the range."""
    sample_size: float

    def shrink_towards(self, prior: SumDistribution) -> SumDistribution:
        weight = self.sample_size / (self.sample_size + GROUP_PRIOR_COUNT)
        return SumDistribution(
            prior.quantiles + weight * (self.quantiles - prior.quantiles),
            prior.correlation + weight * (self.correlation - prior.correlation),
            self.sample_size,
        )


@dataclass(frozen=True)
class ErrorPaths:
    """The errors of past forecasts, each divided by its predicted scale. A path holds all steps of one forecast."""

    values: np.ndarray
    """Shape [path, step]. NaN where the actual value is unknown."""
    groups: np.ndarray
    """The group of each path's series, shape [path]. The series of a group have a similar error distribution."""
    row_counts: np.ndarray
    """The number of distinct actual values that the paths were sampled from, shape [group]."""
    period_count: float
    """The number of consecutive horizons that the errors of a typical series span."""
    step_factors: np.ndarray
    """The typical error scale of each step, up to a common factor. Shape [step]."""

    def subsample(self) -> ErrorPaths:
        """Keep a deterministic sample of each group's paths, without those that have no value."""
        indices = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(self.values).all(axis=1)))
        ranks = pd.Series(indices).groupby(self.groups[indices]).cumcount().to_numpy()
        indices = indices[ranks < max(MAX_PATH_VALUES // self.values.shape[1], MIN_PATH_COUNT)]
        return replace(self, values=self.values[indices].astype(np.float32), groups=self.groups[indices])

    def to_state(self) -> dict[str, Any]:
        return {
            "values": self.values,
            "groups": self.groups,
            "rows": self.row_counts,
            "periods": self.period_count,
            "steps": self.step_factors,
        }

    @staticmethod
    def from_state(state: dict[str, Any]) -> ErrorPaths:
        return ErrorPaths(*(state[key] for key in ("values", "groups", "rows", "periods", "steps")))

    def scale_values(self, factor: float) -> ErrorPaths:
        return replace(self, values=self.values * np.float32(factor))

    def compute_sum_quantiles(
        self, weights: np.ndarray, scales: np.ndarray, groups: np.ndarray, levels: np.ndarray
    ) -> np.ndarray:
        """Return quantiles of the errors of weighted sums of steps.

        The paths are summed over the range of steps that have a weight, which keeps their dependence over time, their
        skew and their bias. That distribution is then rescaled for each sum's own weights and scales. So the paths are
        sorted once for each distinct range and group, and not for each sum.

        Args:
            weights: Shape [sum, step]. There may be more steps than the paths have.
            scales: The error scale of each step, shape [sum, step].
            groups: The group of each sum's series, shape [sum].
            levels: The quantile levels, shape [sum, level].
        Returns:
            Shape [sum, level].
        """
        has_weight = weights != 0
        starts = has_weight.argmax(axis=1)
        stops = weights.shape[1] - has_weight[:, ::-1].argmax(axis=1)
        terms = weights * scales
        signs = np.where(terms.sum(axis=1) < 0, -1, 1)[:, None]
        logits = signs * np.log(levels / (1 - levels))
        estimate_distribution = cache(self._estimate_distribution)
        quantiles = np.zeros(levels.shape)
        for (group, start, stop), indices in pd.Series(groups).groupby([groups, starts, stops]).indices.items():
            distribution = estimate_distribution(start, stop, group).shrink_towards(estimate_distribution(start, stop))
            factors = _compute_deviation_ratios(terms[indices], self._get_terms(start, stop), distribution.correlation)
            quantiles[indices] = factors[:, None] * np.interp(logits[indices], LEVEL_LOGITS, distribution.quantiles)
        return np.asarray(signs * quantiles)

    def _get_terms(self, start: int, stop: int) -> np.ndarray:
        """Return the typical error scales of the steps `start:stop`, by which the paths are weighted."""
        return np.asarray(self.step_factors[np.minimum(np.arange(start, stop), len(self.step_factors) - 1)])

    def _estimate_distribution(self, start: int, stop: int, group: int | None = None) -> SumDistribution:
        """Estimate the distribution of the sum over the steps `start:stop`, in `group` or else in all groups."""
        terms = self._get_terms(start, stop)
        paths = self.values if group is None else self.values[self.groups == group]
        observed_steps = np.flatnonzero(~np.isnan(paths).all(axis=0))
        # The latest observed steps stand in for any later ones.
        stop = min(stop, int(observed_steps.max(initial=0)) + 1)
        paths = paths[:, max(stop - len(terms), 0) : stop]
        counts = (~np.isnan(paths)).sum(axis=1)
        if not counts.any():
            return SumDistribution(terms.sum() * LEVEL_LOGITS / np.log(4), 1.0, 0.0)
        paths = paths[counts >= MIN_OBSERVED_SHARE * counts.max()]
        observed_terms = terms[: paths.shape[1]] * ~np.isnan(paths)
        paths = np.nan_to_num(paths)
        clipped_errors = np.clip(paths, -MAX_TYPICAL_ERROR, MAX_TYPICAL_ERROR) * observed_terms
        correlation = _estimate_correlation(clipped_errors, observed_terms)
        completion_factors = _compute_deviation_ratios(terms, observed_terms, correlation)
        sums = (paths * observed_terms).sum(axis=1) * completion_factors
        # A bias in one period suggests a bias of that size in the next, but not its sign.
        bias = estimate_transient_bias(np.mean(clipped_errors.sum(axis=1) * completion_factors), self.period_count)
        row_count = self.row_counts.sum() if group is None else self.row_counts[group]
        # A series that changes its group may have had all its values counted in the other one.
        sample_size = float(np.clip(OVERLAP_EFFICIENCY * row_count / counts.max(), 1, len(sums)))
        quantiles = _smooth_quantiles(np.concatenate([sums, sums - 2 * bias]), sample_size)
        return SumDistribution(quantiles, correlation, sample_size)


def _compute_deviation_ratios(terms: np.ndarray, reference_terms: np.ndarray, correlation: float) -> np.ndarray:
    """Return the standard deviation of a sum of errors over that of another, if any two errors have `correlation`.

    The last axis of `terms` and `reference_terms` holds the standard deviations of the errors of one sum.
    """
    variances, reference_variances = (
        (1 - correlation) * np.square(values).sum(axis=-1) + correlation * np.square(values.sum(axis=-1))
        for values in (terms, reference_terms)
    )
    return np.asarray(np.sqrt(variances / reference_variances))


def _estimate_correlation(errors: np.ndarray, terms: np.ndarray) -> float:
    """Return the mean correlation of two steps, or 1 without a pair. `terms` has the scales of `errors`, or 0."""
    error_squares, term_squares = (np.square(values).sum() for values in (errors, terms))
    if not error_squares or np.count_nonzero(terms, axis=1).max() < 2:
        return 1.0
    error_products = np.square(errors.sum(axis=1)).sum() / error_squares - 1
    term_products = np.square(terms.sum(axis=1)).sum() / term_squares - 1
    return float(np.clip(error_products / term_products, 0, 1))


def _smooth_quantiles(values: np.ndarray, sample_size: float) -> np.ndarray:
    """Return the quantiles of `values` at `LEVEL_LOGITS`, with logistic tails where the sample is too small."""
    levels = 1 / (1 + np.exp(-LEVEL_LOGITS))
    empirical_quantiles = np.interp(levels, (np.arange(len(values)) + 0.5) / len(values), np.sort(values))
    median_index = len(levels) // 2
    median = empirical_quantiles[median_index]
    logistic_increments = np.diff(LEVEL_LOGITS) * np.mean(np.abs(values - median)) / np.log(4)
    tail_counts = sample_size * np.minimum(levels[1:], 1 - levels[:-1])
    empirical_weights = tail_counts / (tail_counts + TAIL_PRIOR_COUNT)
    # The increments are blended instead of the quantiles, so that these cannot cross.
    increments = logistic_increments + empirical_weights * (np.diff(empirical_quantiles) - logistic_increments)
    distances = np.append(0, np.cumsum(increments))
    # An estimated spread needs wider quantiles. This is about the ratio of Student's t to the normal at 0.95.
    return np.asarray(median + (distances - distances[median_index]) * (1 + 1 / sample_size))


@dataclass(frozen=True)
class StepErrors:
    """What the quantiles of a forecast's sums need besides its means. It stays valid if the means are replaced."""

    paths: ErrorPaths
    scales: np.ndarray
    """The expected absolute error, shape [origin, step, target]."""
    lower: np.ndarray
    upper: np.ndarray
    """The limits of each step. Both have the shape of `scales`."""
    groups: np.ndarray
    is_integer: np.ndarray
    """Whether the recent values are all integers. Like `groups`, of shape [origin, target]."""

    def __getitem__(self, origins: slice | np.ndarray) -> StepErrors:
        arrays = (self.scales, self.lower, self.upper, self.groups, self.is_integer)
        return StepErrors(self.paths, *(array[origins] for array in arrays))

    def slice_steps(self, start: int, stop: int | None) -> StepErrors:
        steps = np.s_[:, start:stop]
        return replace(self, scales=self.scales[steps], lower=self.lower[steps], upper=self.upper[steps])
