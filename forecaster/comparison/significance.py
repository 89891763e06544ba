"""A paired significance test for the difference in a metric between two forecasts of the same rows."""

from dataclasses import dataclass

import numpy as np

SIGNIFICANCE_LEVEL = 0.05
MIN_INDEPENDENT_ORIGINS = 4
MIN_INDEPENDENT_ORIGINS_WITH_OVERLAP = 6
MIN_SERIES_COUNT = 8
MIN_ROWS_PER_SERIES = 4


@dataclass(frozen=True)
class DependenceStructure:
    """The dependence between scored rows. All arrays have shape [row] and are zero-based."""

    origin_ranks: np.ndarray
    """The rank of the origin's time, shared by all series."""
    series_indices: np.ndarray
    ranks_in_series: np.ndarray
    """The rank of the row's (origin, step) within its series."""
    overlap_count: int
    """The maximum number of origins whose forecasts cover one time."""


@dataclass(frozen=True)
class PairedDifference:
    mean: float
    margin: float | None
    """The half-width of the confidence interval; None if there are too few rows for the test."""

    @property
    def interval(self) -> list[float] | None:
        return None if self.margin is None else [self.mean - self.margin, self.mean + self.margin]

    @property
    def is_significant(self) -> bool:
        return self.margin is not None and self.mean > self.margin


def estimate_paired_difference(
    contributions: np.ndarray, structure: DependenceStructure, candidate_count: int, seed_variance: float = 0.0
) -> PairedDifference:
    """Estimate a difference in a metric, with its confidence interval.

    The best candidate was selected on the same rows, so `SIGNIFICANCE_LEVEL` is divided among all ordered pairs
    (Bonferroni correction).

    Args:
        contributions: Each row's contribution to the difference, shape [row]. They sum to the difference.
        structure: The dependence between the rows.
        candidate_count: The number of candidates that are compared.
        seed_variance: The variance of the difference across training seeds.
    """
    from scipy.special import stdtrit

    estimate = _estimate_variance_over_origins(contributions, structure) or _estimate_variance_over_series(
        contributions, structure
    )
    if estimate is None:
        return PairedDifference(float(contributions.sum()), None)
    variance, degrees_of_freedom = estimate
    critical_value = stdtrit(
        degrees_of_freedom, 1 - SIGNIFICANCE_LEVEL / max(2, candidate_count * (candidate_count - 1))
    )
    return PairedDifference(float(contributions.sum()), float(critical_value * np.sqrt(variance + seed_variance)))


def _estimate_variance_over_origins(
    contributions: np.ndarray, structure: DependenceStructure
) -> tuple[float, int] | None:
    """Return the variance and its degrees of freedom, or None if there are too few independent origins.

    Summing over series at each origin allows for any correlation between series. The variance of the sums is
    estimated from their lowest-frequency cosine components (Lazarus et al., 2018), which allows for overlapping
    horizons and autocorrelated errors.
    """
    row_counts = np.bincount(structure.origin_ranks)
    # The effective sample size gives little weight to origins with few rows.
    effective_origin_count = row_counts.sum() ** 2 / np.sum(row_counts**2.0) / structure.overlap_count
    if round(effective_origin_count) < (
        MIN_INDEPENDENT_ORIGINS if structure.overlap_count == 1 else MIN_INDEPENDENT_ORIGINS_WITH_OVERLAP
    ):
        return None
    centered_sums = (
        np.bincount(structure.origin_ranks, contributions) - contributions.sum() * row_counts / row_counts.sum()
    )
    origin_count = len(row_counts)
    cosine_count = int(max(3, min(effective_origin_count / 3, max(10, 0.4 * origin_count ** (2 / 3)), 100)))
    cosines = np.cos(np.pi * np.arange(1, cosine_count + 1)[:, None] * (np.arange(origin_count) + 0.5) / origin_count)
    return float(2 * np.mean((cosines @ centered_sums) ** 2)), cosine_count


def _estimate_variance_over_series(
    contributions: np.ndarray, structure: DependenceStructure
) -> tuple[float, int] | None:
    """Return the variance and its degrees of freedom with series as the samples, or None if there are too few.

    This is the fallback for few origins. The correlation between the series' first differences determines the
    effective sample size.
    """
    series_count = int(structure.series_indices.max()) + 1
    rows_per_series = int(structure.ranks_in_series.max()) + 1
    if series_count < MIN_SERIES_COUNT or rows_per_series < MIN_ROWS_PER_SERIES:
        return None
    matrix = np.bincount(
        structure.series_indices * rows_per_series + structure.ranks_in_series,
        contributions,
        series_count * rows_per_series,
    ).reshape(series_count, rows_per_series)
    first_differences = np.diff(matrix, axis=1)
    inflation = max(1.0, float(np.sum(first_differences.sum(axis=0) ** 2) / max(np.sum(first_differences**2), 1e-300)))
    correlation = min(0.99, (inflation - 1) / (series_count - 1))
    variance = series_count * matrix.sum(axis=1).var(ddof=1) * inflation / (1 - correlation)
    return float(variance), min(series_count, rows_per_series) - 1
