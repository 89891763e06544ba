"""Fits calibrated quantiles to standardized errors, with a separate shift for each quantile level."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from forecaster.core.error_paths import GROUP_PRIOR_COUNT, MAX_TYPICAL_ERROR, estimate_transient_bias
from forecaster.scoring.formulas import compute_pinball_loss

MAX_FIT_VALUES = 600_000
CANDIDATE_MULTIPLIERS = np.geomspace(0.05, 4, 41)
SHIFT_PRIOR_COUNT = 20.0
"""The number of independent errors beyond a quantile at which they weigh as much as the base quantile."""


@dataclass(frozen=True)
class StandardizedErrors:
    """Errors divided by their predicted scale. Each array has one row per error."""

    values: np.ndarray
    base_quantiles: np.ndarray
    """The uncalibrated quantiles, shape [error, level]."""
    groups: np.ndarray
    blocks: np.ndarray
    """A block id, shared by errors that are not independent."""

    def __getitem__(self, index: slice | np.ndarray) -> StandardizedErrors:
        return StandardizedErrors(
            self.values[index], self.base_quantiles[index], self.groups[index], self.blocks[index]
        )

    @property
    def effective_sample_size(self) -> float:
        """Between the block count and the value count, because the errors in a block are only partly correlated."""
        block_count = len(np.unique(self.blocks))
        return float(block_count * min(len(self.values) / block_count, 16) ** 0.5)


@dataclass(frozen=True)
class QuantileOffsets:
    """Per group of series, a calibrated quantile is the base quantile times a multiplier, plus a shift."""

    multipliers: np.ndarray
    shifts: np.ndarray
    """Shape [group, level]."""

    def to_state(self) -> dict[str, Any]:
        return {"stretches": self.multipliers, "shifts": self.shifts}

    @staticmethod
    def from_state(state: dict[str, Any]) -> QuantileOffsets:
        return QuantileOffsets(state["stretches"], state["shifts"])

    def scale_distances(self, factor: float) -> QuantileOffsets:
        return QuantileOffsets(self.multipliers * factor, self.shifts * factor)

    def adjust_quantiles(self, base_quantiles: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Apply the multiplier and shift of each group to `base_quantiles`. `groups` has shape [origin, target]."""
        return np.asarray(base_quantiles * self.multipliers[groups][:, None, :, None] + self.shifts[groups][:, None])

    @staticmethod
    def fit(
        errors: StandardizedErrors,
        quantile_levels: np.ndarray,
        group_count: int,
        period_count: float,
        is_mean_centered: bool,
    ) -> QuantileOffsets:
        """Fit each group, shrunk towards the pooled fit. The errors span `period_count` consecutive horizons."""
        multipliers = np.ones(group_count)
        shifts = np.zeros((group_count, len(quantile_levels)))
        if not len(errors.values):
            return QuantileOffsets(multipliers, shifts)
        multipliers[:], shifts[:] = _fit_multiplier_and_shifts(errors, quantile_levels, period_count, is_mean_centered)
        for group in present_groups if len(present_groups := np.unique(errors.groups)) > 1 else ():
            group_errors = errors[errors.groups == group]
            multiplier, shift = _fit_multiplier_and_shifts(
                group_errors, quantile_levels, period_count, is_mean_centered
            )
            group_weight = group_errors.effective_sample_size / (group_errors.effective_sample_size + GROUP_PRIOR_COUNT)
            multipliers[group] += group_weight * (multiplier - multipliers[group])
            shifts[group] += group_weight * (shift - shifts[group])
        return QuantileOffsets(multipliers, shifts)


def _fit_multiplier_and_shifts(
    errors: StandardizedErrors, quantile_levels: np.ndarray, period_count: float, is_mean_centered: bool
) -> tuple[float, np.ndarray]:
    sample_size = errors.effective_sample_size
    sampled_errors = errors[
        np.random.default_rng(0).permutation(len(errors.values))[: MAX_FIT_VALUES // len(quantile_levels)]
    ]
    # A bias in one period suggests a bias of that size in the next, but not its sign. So also include the errors with
    # the bias reflected.
    clipped_values = np.clip(sampled_errors.values, -MAX_TYPICAL_ERROR, MAX_TYPICAL_ERROR)
    bias = np.mean(clipped_values) if is_mean_centered else np.median(sampled_errors.values)
    debiased_values = sampled_errors.values - 2 * estimate_transient_bias(bias, period_count)
    values = np.concatenate([sampled_errors.values, debiased_values])[:, None]
    base_quantiles = np.concatenate([sampled_errors.base_quantiles] * 2)
    search_slice = slice(None, None, values.size * len(quantile_levels) // 100_000 + 1)
    losses = [
        compute_pinball_loss(values[search_slice] - multiplier * base_quantiles[search_slice], quantile_levels).sum()
        for multiplier in CANDIDATE_MULTIPLIERS
    ]
    multiplier = float(CANDIDATE_MULTIPLIERS[np.argmin(losses)]) if np.ptp(losses) else 1.0
    residuals = values - multiplier * base_quantiles
    shifts = np.array([np.quantile(column, level) for column, level in zip(residuals.T, quantile_levels, strict=True)])
    tail_counts = sample_size * np.minimum(quantile_levels, 1 - quantile_levels)
    # A small sample is more likely to lack the large errors than to contain too many.
    small_sample_factor = 1 + 2 / (1 + sample_size)
    return multiplier * small_sample_factor, shifts * tail_counts / (tail_counts + SHIFT_PRIOR_COUNT)
