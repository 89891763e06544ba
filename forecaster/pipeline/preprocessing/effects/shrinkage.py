"""Estimates log effects from their occurrences, and shrinks them toward the panel's effect and toward 0."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from forecaster.pipeline.preprocessing.effects.baseline import MEDIAN_DEVIATION_TO_STD, compute_group_medians

SIZE_RANGE = (0.05, 0.15)
"""Log effects. Like the other ranges, it gives a weight that rises smoothly from 0 to 1. The models learn smaller
effects themselves, and the curvature of a yearly cycle would be mistaken for them."""
SIGNAL_TO_NOISE_RANGE = (1.5, 3.0)
"""An effect divided by the standard deviation of its occurrences. Dividing by an effect that is less consistent adds
about as many outliers as it removes."""
Z_SCORE_RANGE = (3.0, 6.0)
"""An effect divided by its standard error, for a single test. It is raised with the number of tests."""
MIN_NOISE = 1e-3
"""Keeps the ratios finite on data without noise."""
MEAN_DEVIATION_TO_STD = 1.2533
"""For normal errors. It is also the ratio of the standard errors of a median and a mean."""
MAX_SINGLE_OCCURRENCE_DEVIATION = 2.0
"""In standard deviations between series: how far one occurrence, which may be an outlier, can enlarge an effect."""


@dataclass(frozen=True)
class Occurrences:
    """Runs of consecutive steps at one level of an indicator. All arrays have shape [occurrence]."""

    series: np.ndarray
    levels: np.ndarray
    positions: np.ndarray
    row_counts: np.ndarray
    values: np.ndarray
    """The mean residual of the run."""
    log_baselines: np.ndarray
    """Its mean log baseline."""


@dataclass(frozen=True)
class Summary:
    """Statistics of groups of occurrences. The arrays broadcast with each other."""

    counts: np.ndarray
    medians: np.ndarray
    """0 without occurrences."""
    spreads: np.ndarray
    """The standard deviation of the occurrences, and at least that of the noise."""

    @staticmethod
    def from_values(values: np.ndarray, groups: np.ndarray, shape: tuple[int, ...], noise: np.ndarray) -> Summary:
        """Summarize `values` by `groups`, which are flat indices into `shape`."""
        group_count = int(np.prod(shape))
        counts = np.bincount(groups, minlength=group_count)
        medians = np.nan_to_num(compute_group_medians(values, groups, group_count))
        # A median deviation would ignore a minority of occurrences that contradict the effect.
        deviations = np.bincount(groups, np.abs(values - medians[groups]), group_count) / np.maximum(counts - 1, 1)
        spreads = np.fmax(MEAN_DEVIATION_TO_STD * deviations.reshape(shape), np.fmax(noise, MIN_NOISE))
        return Summary(counts.reshape(shape), medians.reshape(shape), spreads)

    @property
    def standard_errors(self) -> np.ndarray:
        return np.asarray(MEAN_DEVIATION_TO_STD * self.spreads / np.sqrt(np.maximum(self.counts, 1)))

    def compute_weights(self, test_count: int) -> np.ndarray:
        """Return, from 0 to 1, how far each median is repeated, significant among `test_count` tests, and large."""
        sizes = np.abs(self.medians)
        return np.asarray(
            (self.counts > 1)
            * compute_smoothstep(sizes, SIZE_RANGE)
            * compute_smoothstep(sizes / self.spreads, SIGNAL_TO_NOISE_RANGE)
            * compute_significance_weights(sizes / self.standard_errors, test_count)
        )


@dataclass(frozen=True)
class Prior:
    """The distribution of an indicator's log effects over the series. The arrays have shape [level]."""

    centers: np.ndarray
    weights: np.ndarray
    between_variances: np.ndarray
    """The variance of the series' true effects."""
    within_spreads: np.ndarray
    """The typical standard deviation of the occurrences of one series."""
    test_count: int
    """The number of levels times the number of series."""

    @property
    def log_effects(self) -> np.ndarray:
        """The effects of a series without occurrences."""
        return np.asarray(self.centers * self.weights)


def compute_smoothstep(values: np.ndarray, bounds: tuple[float, float]) -> np.ndarray:
    """Return 0 below `bounds`, 1 above them, and a smooth transition between them."""
    fractions = np.clip((values - bounds[0]) / (bounds[1] - bounds[0]), 0, 1)
    return np.asarray(fractions**2 * (3 - 2 * fractions))


def compute_significance_weights(z_scores: np.ndarray, test_count: int) -> np.ndarray:
    """Return, from 0 to 1, how far each of `z_scores` is significant among `test_count` tests."""
    # The largest of n standard normal values has a square of about 2 log n.
    return compute_smoothstep(np.sqrt(np.maximum(z_scores**2 - 2 * np.log(test_count), 0)), Z_SCORE_RANGE)


def summarize_series(occurrences: Occurrences, noise: np.ndarray, level_count: int) -> Summary:
    """Return statistics of shape [series, level], given the `noise` of each series."""
    groups = occurrences.series.astype(np.int64) * level_count + occurrences.levels
    return Summary.from_values(occurrences.values, groups, (len(noise), level_count), noise[:, None])


def estimate_prior(
    occurrences: Occurrences, summary: Summary, noise: np.ndarray, series_count: int, pools_by_time: bool
) -> Prior:
    """Estimate the panel's effects.

    Args:
        occurrences: Those of a sample of the series.
        summary: Their `summarize_series`.
        noise: The noise of each sampled series.
        series_count: The number of series in the whole panel.
        pools_by_time: Whether simultaneous occurrences count as one. A shock to all series is no evidence that its
            date has an effect, whereas a covariate declares a cause.
    Returns:
        The prior.
    """
    level_count = summary.counts.shape[1]
    values, levels = occurrences.values, occurrences.levels
    typical_noise = compute_group_medians(noise[occurrences.series], levels, level_count)
    if pools_by_time:
        groups, keys = pd.factorize(occurrences.positions.astype(np.int64) * level_count + levels)
        values, levels = compute_group_medians(values, groups, len(keys)), keys % level_count
    pooled = Summary.from_values(values, levels, (level_count,), typical_noise)

    def compute_level_medians(statistics: np.ndarray, min_count: int) -> np.ndarray:
        has_occurrences = summary.counts >= min_count
        medians = compute_group_medians(statistics[has_occurrences], has_occurrences.nonzero()[1], level_count)
        return np.nan_to_num(medians)

    total_spreads = MEDIAN_DEVIATION_TO_STD * compute_level_medians(np.abs(summary.medians - pooled.medians), 1)
    return Prior(
        pooled.medians,
        pooled.compute_weights(level_count),
        np.maximum(total_spreads**2 - compute_level_medians(summary.standard_errors, 1) ** 2, 0),
        compute_level_medians(summary.spreads, 2),
        level_count * series_count,
    )


def shrink_effects(summary: Summary, prior: Prior) -> np.ndarray:
    """Return the log effects of shape [series, level]. Each needs evidence from its own series or from the panel."""
    is_repeated = summary.counts > 1
    limits = prior.centers + np.sign(prior.centers) * MAX_SINGLE_OCCURRENCE_DEVIATION * np.sqrt(prior.between_variances)
    medians = np.where(
        is_repeated, summary.medians, np.clip(summary.medians, np.minimum(limits, 0), np.maximum(limits, 0))
    )
    errors = np.maximum(summary.standard_errors, prior.within_spreads * ~is_repeated)
    deviations = np.where(summary.counts > 0, medians - prior.centers, 0)
    # The second term lets a series that clearly differs from the others keep its own effect.
    credibility = np.maximum(
        prior.between_variances / (prior.between_variances + errors**2),
        compute_smoothstep(np.abs(deviations) / errors, Z_SCORE_RANGE),
    )
    weights = np.maximum(prior.weights, summary.compute_weights(prior.test_count))
    return np.asarray(weights * (prior.centers + credibility * deviations))
