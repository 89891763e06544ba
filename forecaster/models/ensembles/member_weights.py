"""Fits ensemble weights to the members' errors, and combines the members' forecasts."""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from forecaster.core.forecast import Forecast
from forecaster.scoring.formulas import compute_pinball_loss

BOOTSTRAP_SAMPLES = 10
GREEDY_ITERATIONS = 12
MAX_GREEDY_SHARE = 0.3
GREEDY_HALF_SATURATION_VALUES = 1000
BASE_TEMPERATURE = 0.05
EXCESS_LOSS_CUTOFF = 1.0
"""Above this relative excess over the best loss, a member's weight decays quickly, for any origin count."""
STEP_SPECIFIC_SHARE = 0.7
MAX_LEVELS = 9
LossFunction = Callable[[np.ndarray], np.ndarray]


class MemberWeights(NamedTuple):
    """Weights of shape [member, (early steps, late steps)], each fitted on the loss of that part of the forecast."""

    points: np.ndarray
    medians: np.ndarray
    quantiles: np.ndarray

    @staticmethod
    def from_vector(weights: np.ndarray) -> MemberWeights:
        """Normalize `weights`, shape [member], and use them for all steps and all parts of the forecast."""
        return MemberWeights(*[np.column_stack([weights, weights]) / weights.sum()] * 3)

    def select_members(self, keep_mask: np.ndarray) -> MemberWeights:
        """Return the renormalized weights of the members in `keep_mask`."""
        return MemberWeights(
            *((weights[keep_mask] + 1e-12) / (weights[keep_mask] + 1e-12).sum(axis=0) for weights in self)
        )


def compute_late_shares(gap: int, horizon: int, steps: int) -> np.ndarray:
    """Return the share of the late weights, shape [step]. The early weights are for the first third of `horizon`."""
    return np.interp(np.arange(steps) - gap, [horizon // 3 / 2, (horizon + horizon // 3) / 2], [0, 1])


def fit_median_weights(errors: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Fit weights, shape [member, 2], to `errors`, shape [member, origin, step, target], scaled as in MASE."""
    return _fit_early_and_late_weights(errors, partial(_fit_weights, loss_function=np.abs, prior=prior))


def fit_mean_weights(errors: np.ndarray, prior: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Like `fit_median_weights`, for the squared error. `series` is the series index of each origin.

    RMSSE takes a root per series, so each series contributes in proportion to its error scale, not to its square.
    """
    origin_mse = np.mean(np.median(errors, axis=0) ** 2, axis=(1, 2))
    series_mse = np.bincount(series, origin_mse) / np.maximum(np.bincount(series), 1)
    error_scales = np.sqrt(series_mse[series]) + 0.1 * np.sqrt(np.median(series_mse[series])) + 1e-12
    return _fit_early_and_late_weights(
        errors / np.sqrt(error_scales)[:, None, None],
        partial(_fit_weights, loss_function=np.square, prior=prior, power=2),
    )


def fit_quantile_weights(residuals: np.ndarray, prior: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Fit weights for the pinball loss. `residuals` is actual - quantile, [member, origin, step, target, level]."""
    level_stride = len(levels) // MAX_LEVELS + 1
    return np.column_stack(
        [
            _fit_weights(
                residuals[..., ::level_stride],
                lambda errors: compute_pinball_loss(errors, levels[::level_stride]),
                prior,
            )
        ]
        * 2
    )


def _fit_early_and_late_weights(errors: np.ndarray, fit_weights: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    overall_weights = fit_weights(errors)
    early_step_count = errors.shape[2] // 3
    step_weights = (
        [fit_weights(errors[:, :, :early_step_count]), fit_weights(errors[:, :, early_step_count:])]
        if early_step_count
        else [overall_weights, overall_weights]
    )
    return np.asarray(
        STEP_SPECIFIC_SHARE * np.column_stack(step_weights) + (1 - STEP_SPECIFIC_SHARE) * overall_weights[:, None]
    )


def _fit_weights(errors: np.ndarray, loss_function: LossFunction, prior: np.ndarray, power: int = 1) -> np.ndarray:
    """Return weights, shape [member], that mix a softmin of the members' losses with greedy ensemble selection.

    The softmin has the larger share. It lowers each `prior` weight by the member's excess loss over the best member,
    with a higher temperature for fewer origins. Greedy selection with replacement, averaged over bootstrap samples of
    the origins, finds members whose errors cancel.
    """
    member_count, origin_count = errors.shape[:2]
    if member_count == 1:
        return np.ones(1)
    rng = np.random.default_rng(0)
    selection_counts = np.zeros(member_count)
    errors = np.clip(errors, -1e15, 1e15).astype(np.float32)
    for _ in range(BOOTSTRAP_SAMPLES):
        sample = errors[:, rng.integers(origin_count, size=min(origin_count, max(20, 20_000 // errors[0, 0].size)))]
        error_sum = np.zeros_like(sample[0])
        for _ in range(GREEDY_ITERATIONS):
            best_member = int(np.argmin(loss_function(error_sum + sample).reshape(member_count, -1).sum(axis=1)))
            error_sum += sample[best_member]
            selection_counts[best_member] += 1
    losses = loss_function(errors).reshape(member_count, -1).mean(axis=1, dtype=np.float64) ** (1 / power)
    excess_losses = np.minimum((losses - losses.min()) / max(losses.min(), 1e-12), 1e3)
    softmin_weights = prior * np.exp(
        -excess_losses / (BASE_TEMPERATURE + origin_count**-0.5) - (excess_losses / EXCESS_LOSS_CUTOFF) ** 2
    )
    value_count = origin_count * errors.shape[2] * errors.shape[3]
    greedy_share = MAX_GREEDY_SHARE * value_count / (value_count + GREEDY_HALF_SATURATION_VALUES)
    return np.asarray(
        greedy_share * selection_counts / selection_counts.sum()
        + (1 - greedy_share) * softmin_weights / softmin_weights.sum()
    )


def combine_forecasts(
    forecasts: Sequence[Forecast],
    weights: MemberWeights,
    late_shares: np.ndarray,
    is_active: np.ndarray,
    levels: list[float],
) -> Forecast:
    """Combine the members' forecasts into one.

    A quantile's offset from the median is the weighted mean over the members that have quantiles. The variance between
    the members' medians is added, as in a mixture distribution.

    Args:
        forecasts: One forecast per member.
        weights: The members' weights.
        late_shares: The result of `compute_late_shares`, shape [step].
        is_active: Mask, shape [member, origin], of the members to use at each origin.
        levels: The quantile levels.
    Returns:
        The ensemble's forecast.
    """

    def compute_weighted_mean(
        values: dict[int, np.ndarray], member_weights: np.ndarray, min_weight: float = 0
    ) -> np.ndarray:
        step_weights = member_weights[[*values]] @ np.stack([1 - late_shares, late_shares])
        active_mask = is_active[[*values], : 1 if is_active.all() else None]
        shares = (step_weights[:, None] + 1e-300) * active_mask[..., None] + min_weight
        shares /= shares.sum(axis=0)
        return np.asarray(
            sum((member_values.T * share.T).T for member_values, share in zip(values.values(), shares, strict=True))
        )

    members = dict(enumerate(forecasts))
    points = compute_weighted_mean({index: forecast.points for index, forecast in members.items()}, weights.points)
    medians = compute_weighted_mean({index: forecast.centers for index, forecast in members.items()}, weights.medians)
    quantile_offsets = {
        index: forecast.quantiles - forecast.centers[..., None]
        for index, forecast in members.items()
        if forecast.quantiles is not None
    }
    has_separate_medians = any(forecast.medians is not None for forecast in forecasts) or not np.array_equal(
        weights.points, weights.medians
    )
    if not quantile_offsets:
        return Forecast(points, None, medians if has_separate_medians else None)
    mean_offsets = compute_weighted_mean(quantile_offsets, weights.quantiles, 1e-6)
    between_member_std = np.sqrt(
        compute_weighted_mean(
            {index: (forecast.centers - medians) ** 2 for index, forecast in members.items()}, weights.medians
        )
    )
    between_member_offsets = between_member_std[..., None] * [NormalDist().inv_cdf(level) for level in levels]
    quantiles = medians[..., None] + np.sign(mean_offsets) * np.hypot(mean_offsets, between_member_offsets)
    return Forecast(points, quantiles, medians if has_separate_medians else None)
