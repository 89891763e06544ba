"""A Tobit filter: exponential smoothing of demand, in which a censored value is only a lower bound.

Demand has a gamma distribution, or a negative binomial one for counts. Its mean is a level times one factor for each
grouping of the steps. A censored value updates the state with its conditional moments, as in online
expectation maximization.
"""

from dataclasses import dataclass

import numpy as np

VARIANCE_POWER = 1.5
"""The variance is proportional to this power of the mean: between that of counts, 1, and of relative noise, 2."""
DISPERSION_DECAY = 0.985
"""Per step. A variance needs about a hundred values to be within 15%."""
FACTOR_DECAY = 0.95
"""Per occurrence of a group, so that a factor averages about twenty of them."""
FACTOR_PRIOR_VARIANCE = 0.1
"""Factors are shrunk towards 1, as if they had a standard deviation of about 0.3."""
MAX_STANDARD_ERROR = 5.0
"""Errors are clipped at this many standard deviations, so that one bulk order does not inflate later estimates."""
WARMUP_STEP_COUNT = 20
"""Errors are not clipped before a series has this many values, and count less, since its factors are still unknown."""
CENSORED_ERROR_WEIGHT = 0.8
"""Multiplies the expected squared error of a censored step. If every sale is censored, as with a stock of 1, nothing
else limits the dispersion, and it would diverge."""
MAX_VARIANCE_RATIO = 4.0
"""The largest variance, as a multiple of that of a geometric distribution. It is 1 during the warm-up, since a
dispersion from a few values may be huge."""
MIN_COUNT_DISPERSION = 0.5
"""The variance over the mean. Steadier integers are rounded measurements or standing orders, not Poisson counts."""
MIN_RELATIVE_DEVIATION = 1e-3
"""Keeps the gamma distribution of a constant series well conditioned."""
MIN_TAIL_PROBABILITY = 1e-100
"""Below this, demand is taken to equal its lower bound, which avoids an underflow."""


@dataclass(frozen=True)
class DemandDistribution:
    """The predictive distribution of some steps before their values are seen. All arrays have one shape."""

    mean: np.ndarray
    variance: np.ndarray
    is_count: np.ndarray

    def __getitem__(self, index: np.ndarray) -> DemandDistribution:
        return DemandDistribution(self.mean[index], self.variance[index], self.is_count[index])

    def _standardize(self, lower_bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the gamma shape and scale, `lower_bounds` over that scale, and the probability of reaching them."""
        from scipy.special import gammaincc

        mean = np.maximum(self.mean, 1e-100)
        scale = np.maximum(self.variance / mean, MIN_RELATIVE_DEVIATION**2 * mean)
        # A count of at least n is a continuous value of at least n - 0.5.
        thresholds = np.maximum(lower_bounds - 0.5 * self.is_count, 0) / scale
        return mean / scale, scale, thresholds, gammaincc(mean / scale, thresholds)

    def compute_tail_moments(self, lower_bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and variance of demand, given that it is at least `lower_bounds`."""
        means, variances = np.zeros((2, len(lower_bounds)))
        is_discrete = self.is_count & (self.variance > MIN_COUNT_DISPERSION * self.mean)
        if is_discrete.any():
            means[is_discrete], variances[is_discrete] = self[is_discrete]._compute_count_tail(
                lower_bounds[is_discrete]
            )
        if (is_continuous := ~is_discrete).any():
            means[is_continuous], variances[is_continuous] = self[is_continuous]._compute_gamma_tail(
                lower_bounds[is_continuous]
            )
        return np.maximum(means, lower_bounds), np.maximum(variances, 0)

    def _compute_count_tail(self, lower_bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Use the factorial moments of a negative binomial distribution, which are tails of other ones."""
        from scipy.special import betainc

        mean = np.maximum(self.mean, 1e-100)
        failure_probability = np.maximum(1 - mean / self.variance, 1e-6)
        size = mean * (1 - failure_probability) / failure_probability
        orders = np.arange(3)[:, None]
        counts = lower_bounds - orders
        tails = np.where(counts > 0, betainc(np.maximum(counts, 1), size + orders, failure_probability), 1)
        is_extreme = tails[0] < MIN_TAIL_PROBABILITY
        first, second = tails[1:] / np.where(is_extreme, 1, tails[0])
        means = mean * first
        variances = mean * (mean + mean / size) * second + means - means**2
        return np.where(is_extreme, lower_bounds, means), np.where(is_extreme, 0, variances)

    def _compute_gamma_tail(self, lower_bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import gammaln, xlogy

        shape, scale, thresholds, tail = self._standardize(lower_bounds)
        is_extreme = tail < MIN_TAIL_PROBABILITY
        excess = np.exp(xlogy(shape, thresholds) - thresholds - gammaln(shape)) / np.where(is_extreme, 1, tail)
        means = np.where(is_extreme, lower_bounds, scale * (shape + excess))
        variances = np.where(is_extreme, 0, scale**2 * (shape + excess * (1 + thresholds - shape - excess)))
        return means, variances

    def compute_tail_quantiles(self, lower_bounds: np.ndarray, exceedances: np.ndarray) -> np.ndarray:
        """Return the demand exceeded with the probabilities `exceedances`, given that it is at least `lower_bounds`.

        Counts are approximated by a rounded gamma distribution.
        """
        from scipy.special import gammainccinv

        shape, scale, _, tail = self._standardize(lower_bounds)
        values = np.where(tail < MIN_TAIL_PROBABILITY, lower_bounds, scale * gammainccinv(shape, exceedances * tail))
        return np.asarray(np.maximum(np.where(self.is_count, np.round(values), values), lower_bounds))


def filter_demand(
    sales: np.ndarray, is_censored: np.ndarray, labels: list[np.ndarray], level_gain: float
) -> DemandDistribution:
    """Predict the demand of each step from the earlier steps.

    Args:
        sales: Shape [step, series]. NaN where missing.
        is_censored: Where `sales` is a lower bound, in the same shape.
        labels: For each grouping, the non-negative group of each step, in the same shape.
        level_gain: The weight of the newest value in the level.
    Returns:
        The distributions, shape [step, series]. The mean is NaN until a series has had an informative value.
    """
    series_count = sales.shape[1]
    sales = np.maximum(sales, 0)
    is_count = np.logical_and.accumulate(~(sales % 1 > 0), axis=0)
    # Sales of at least 0 say nothing about demand.
    is_informative = ~np.isnan(sales) & ~(is_censored & (sales == 0))
    value_counts = np.cumsum(is_informative, axis=0) - is_informative
    has_bound = is_censored & is_informative & (value_counts > 0)
    error_weights = is_informative * np.minimum(value_counts / WARMUP_STEP_COUNT, 1) ** 2
    sales = np.nan_to_num(sales)

    # The level, the dispersion and each factor are ratios of two decaying sums, so zeros need no special case.
    level, level_sum, level_exposure, dispersion, error_sum, error_exposure = np.zeros((6, series_count))
    factor_sums = [np.zeros((2, (group_labels.max() + 1) * series_count)) for group_labels in labels]
    factor_cells = [group_labels * series_count + np.arange(series_count) for group_labels in labels]
    means, variances = np.zeros((2, *sales.shape))
    for step, weight in enumerate(is_informative):
        prior_weight = dispersion * level ** (VARIANCE_POWER - 1) / FACTOR_PRIOR_VARIANCE + 0.01 * level + 1e-100
        step_sums = [sums[:, cells[step]] for sums, cells in zip(factor_sums, factor_cells, strict=True)]
        factors = [(demand_sum + prior_weight) / (exposure + prior_weight) for demand_sum, exposure in step_sums]
        joint_factor = np.prod(factors, axis=0)
        mean = means[step] = level * joint_factor
        variance_unit = mean**VARIANCE_POWER
        is_warm = value_counts[step] >= WARMUP_STEP_COUNT
        max_variance = np.where(is_warm, MAX_VARIANCE_RATIO, 1) * mean * (mean + is_count[step])
        variance = variances[step] = np.minimum(dispersion * variance_unit, max_variance)

        demand, remaining_variance = sales[step].copy(), np.zeros(series_count)
        if len(bounded := np.flatnonzero(has_bound[step])):
            distribution = DemandDistribution(mean, variance, is_count[step])[bounded]
            demand[bounded], remaining_variance[bounded] = distribution.compute_tail_moments(demand[bounded])
        max_error = MAX_STANDARD_ERROR * np.sqrt(np.maximum(variance, is_count[step]))
        error = np.where(is_warm & (variance > 0), np.clip(demand - mean, -max_error, max_error), demand - mean)

        decay = 1 - (1 - DISPERSION_DECAY) * weight
        squared_error = (error**2 + remaining_variance) * np.where(has_bound[step], CENSORED_ERROR_WEIGHT, 1)
        error_sum = decay * error_sum + error_weights[step] * squared_error * (mean > 0)
        error_exposure = decay * error_exposure + error_weights[step] * variance_unit
        dispersion = error_sum / (error_exposure + 1e-100)
        decay = 1 - level_gain * weight
        level_sum = decay * level_sum + weight * (mean + error)
        level_exposure = decay * level_exposure + weight * joint_factor
        level = level_sum / (level_exposure + 1e-100)
        decay = 1 - (1 - FACTOR_DECAY) * weight
        for sums, cells, old_sums, factor in zip(factor_sums, factor_cells, step_sums, factors, strict=True):
            demand_sum = decay * old_sums[0] + weight * demand
            exposure = decay * old_sums[1] + weight * level * joint_factor / factor
            sums[:, cells[step]] = demand_sum, exposure
            # The next grouping explains only what this one leaves.
            joint_factor = joint_factor / factor * (demand_sum + prior_weight) / (exposure + prior_weight)
    return DemandDistribution(np.where(value_counts > 0, means, np.nan), variances, is_count)
