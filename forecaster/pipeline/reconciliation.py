"""Makes the means of a hierarchy coherent, by bottom-up summation or MinTrace with diagonal weights."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.forecast import Forecast, expand_level_axis
from forecaster.core.hierarchy import build_summing_matrix, get_bottom_level_mask, get_level_indices
from forecaster.core.imputation import count_steps_since_observation, get_inactivity_threshold
from forecaster.core.panel import Origins, Panel
from forecaster.core.recent_statistics import RecentStatistics, get_recent_value_count
from forecaster.pipeline.limits import Limits

ReconciliationMethod = Literal["variance", "structure", "bottom_up"]
RECONCILIATION_METHODS: dict[ReconciliationMethod, str] = {
    "variance": "all levels, weighted by error variance (MinTrace)",
    "structure": "all levels, weighted by series count (MinTrace)",
    "bottom_up": "the series, summed bottom-up",
}
DEFAULT_METHOD_LOSS_FACTOR = 0.98
"""Multiplies the loss of "variance", which suits most data, so that another method must be clearly better."""


def expand_origins_to_hierarchy(panel: Panel, origins: Origins) -> Origins:
    """Add to `origins` every series that is active at the time of one of them."""
    rows = np.unique(panel.get_positions(origins)) - panel.start_positions[:, None]
    has_row = (rows >= 0) & (rows < panel.lengths[:, None])
    all_origins = Origins(np.nonzero(has_row)[0], rows[has_row])
    return all_origins[_is_active(panel, all_origins)].union(origins)


def _is_active(panel: Panel, origins: Origins) -> np.ndarray:
    """Whether each origin's series is active. Before the end of the data, only past inactivity is used as evidence."""
    is_closed = pd.Index(panel.ids).isin(panel.closed_ids)[origins.series]
    is_inactive = count_steps_since_observation(panel)[panel.get_flat_rows(origins)] >= get_inactivity_threshold(
        panel.timeline
    )
    is_inactive = np.where(panel.get_positions(origins) == panel.end_position, is_closed, is_inactive)
    return np.asarray(~is_inactive & panel.is_active_at(origins))


@dataclass(frozen=True)
class Reconciliation:
    experiment: ResolvedExperiment
    method: ReconciliationMethod
    error_to_volatility_ratio: np.ndarray
    """The RMSE divided by the volatility, shape [level, target]."""

    def to_state(self) -> dict[str, Any]:
        return {"method": self.method, "noise": self.error_to_volatility_ratio}

    @staticmethod
    def from_state(experiment: ResolvedExperiment, state: dict[str, Any]) -> Reconciliation:
        if state["method"] not in RECONCILIATION_METHODS:
            raise ValueError("unknown reconciliation method")
        return Reconciliation(experiment, state["method"], state["noise"])

    @staticmethod
    def fit(
        experiment: ResolvedExperiment, forecast: Forecast, panel: Panel, origins: Origins, limits: Limits
    ) -> Reconciliation:
        """Select the method with the lowest error summed over all levels. `origins` must cover the whole hierarchy."""
        default = Reconciliation(
            experiment, "variance", np.ones((len(experiment.groupings) + 2, len(experiment.target)))
        )
        if experiment.covariates.monotonic:
            # MinTrace moves a series against the change in its siblings, which can reverse its own response.
            return replace(default, method="bottom_up")
        if not len(origins):
            return default
        actual = panel.get_future_targets(origins, np.arange(experiment.gap, experiment.max_lead) + 1)
        level_indices = get_level_indices(panel)[origins.series]
        observed_counts = (~np.isnan(actual)).sum(axis=1)

        def compute_series_rms(values: np.ndarray) -> np.ndarray:
            """Turn sums of squares of shape [origin, target] into root mean squares of shape [series, target]."""
            sums, value_counts = (
                np.array([np.bincount(origins.series, column, len(panel.ids)) for column in array.T]).T
                for array in (values, observed_counts)
            )
            return np.asarray(np.sqrt(sums / np.maximum(value_counts, 1)))

        def sum_by_level(values: np.ndarray) -> np.ndarray:
            return np.array(
                [np.bincount(get_level_indices(panel), column, level_indices.max() + 1) for column in values.T]
            ).T

        def compute_level_errors(points: np.ndarray) -> np.ndarray:
            return sum_by_level(compute_series_rms(np.nansum((points - actual) ** 2, axis=1)))

        base_errors = compute_level_errors(forecast.points)
        volatility = sum_by_level(
            compute_series_rms(default._estimate_volatility(panel, origins) ** 2 * observed_counts)
        )
        ratios = (base_errors + 1e-12) / (volatility + 1e-12)
        # A level with one or two series gives a noisy estimate, so shrink every ratio towards the median.
        default = replace(default, error_to_volatility_ratio=np.sqrt(ratios * np.median(ratios, axis=0)))

        def compute_loss(candidate: Reconciliation) -> float:
            errors = compute_level_errors(candidate.apply(forecast, panel, origins, limits).points) / (
                base_errors.sum(axis=0) + 1e-12
            )
            return float(errors.sum()) * (DEFAULT_METHOD_LOSS_FACTOR if candidate.method == default.method else 1)

        return min((replace(default, method=method) for method in RECONCILIATION_METHODS), key=compute_loss)

    def _estimate_volatility(self, panel: Panel, origins: Origins) -> np.ndarray:
        recent_statistics = RecentStatistics.from_panel(panel, origins, self.experiment.primary_cycle)
        mean_change = np.minimum(recent_statistics.step_change[0], recent_statistics.season_change[0])
        # For intermittent demand, the mean absolute change is far below the standard deviation of the errors.
        return np.asarray(
            mean_change / np.sqrt(1.001 - recent_statistics.zero_share) + 1e-4 * recent_statistics.level + 1e-12
        )

    def apply(self, forecast: Forecast, panel: Panel, origins: Origins, limits: Limits) -> Forecast:
        """Reconcile `forecast`. Bottom-level series are clipped to `limits` before they are summed."""
        summing_matrix = build_summing_matrix(panel)
        is_bottom = get_bottom_level_mask(panel)
        points = np.where(limits.is_fixed, limits.lower, forecast.points)
        aggregate_count = int((~is_bottom).sum())
        error_variance = (
            self._estimate_volatility(panel, origins)
            * self.error_to_volatility_ratio[get_level_indices(panel)[origins.series]]
        ) ** 2
        method_variance = error_variance if self.method == "variance" else np.ones_like(error_variance)
        positions = panel.get_positions(origins)
        is_active = _is_active(panel, origins)
        points[~is_active] = limits[~is_active].clip(points[~is_active])
        turnover = _compute_turnover(panel, origins[is_active], points[is_active], self.experiment.primary_cycle)
        order = np.flatnonzero(is_active)[np.argsort(positions[is_active], kind="stable")]
        for origin_indices, turnover_sizes in zip(
            np.split(order, np.flatnonzero(np.diff(positions[order])) + 1), turnover, strict=False
        ):
            aggregates = origin_indices[~is_bottom[origins.series[origin_indices]]]
            bottoms = origin_indices[is_bottom[origins.series[origin_indices]]]
            active_matrix = summing_matrix[origins.series[aggregates]][:, origins.series[bottoms] - aggregate_count]
            # An aggregate's base forecast lags when a series joins or leaves it, so its variance is inflated by that
            # series' magnitude.
            aggregate_turnover = (summing_matrix @ turnover_sizes)[origins.series[aggregates]]
            for target in range(points.shape[2]):
                bottom_points = points[bottoms, :, target]
                if self.method != "bottom_up" and len(aggregates):
                    aggregate_variance = (
                        method_variance[aggregates, target]
                        if self.method == "variance"
                        else active_matrix.sum(axis=1) + 1e-9
                    )
                    aggregate_variance = aggregate_variance * (
                        1 + aggregate_turnover[:, target] ** 2 / error_variance[aggregates, target]
                    )
                    bottom_points = bottom_points + _solve_wls_correction(
                        active_matrix,
                        aggregate_variance,
                        method_variance[bottoms, target],
                        points[aggregates, :, target] - active_matrix @ bottom_points,
                    )
                points[bottoms, :, target] = bottom_points = limits[bottoms].select_target(target).clip(bottom_points)
                points[aggregates, :, target] = active_matrix @ bottom_points
        # Medians need not be coherent, so they get only half of the adjustment of the means.
        adjustment = (points - forecast.points) * (1 if forecast.medians is None else 0.5)
        return replace(
            forecast.map_arrays(lambda values: values + expand_level_axis(adjustment, values)), points=points
        )


def _compute_turnover(panel: Panel, origins: Origins, points: np.ndarray, period: int) -> np.ndarray:
    """Return the magnitude of each bottom-level series that recently started or closed, decaying with time.

    The result has shape [time, bottom-level series, target].
    """
    times, time_indices = np.unique(panel.get_positions(origins), return_inverse=True)
    decay_steps = get_recent_value_count(period)
    magnitudes = np.zeros((len(times), len(panel.ids), points.shape[2]))
    starts_late = panel.start_positions[origins.series] > panel.start_positions.min()
    magnitudes[time_indices, origins.series] = (
        np.abs(points).mean(axis=1) * (starts_late * (1 - origins.rows / decay_steps))[:, None]
    )
    rows = times[:, None] - panel.start_positions
    is_closed = (rows >= 0) & (rows < panel.lengths)
    is_closed[time_indices, origins.series] = False
    if len(closed_origins := Origins(np.nonzero(is_closed)[1], rows[is_closed])):
        magnitudes[is_closed] = RecentStatistics.from_panel(panel, closed_origins, period).level * (
            1 - count_steps_since_observation(panel)[panel.get_flat_rows(closed_origins), None] / decay_steps
        )
    return np.maximum(magnitudes[:, get_bottom_level_mask(panel)], 0)


def _solve_wls_correction(
    summing_matrix: Any, aggregate_variance: np.ndarray, bottom_variance: np.ndarray, incoherence: np.ndarray
) -> np.ndarray:
    """Return the weighted least-squares correction of the bottom-level forecasts.

    The linear system has one row per aggregate only, and stays sparse.
    """
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import splu

    weighted_matrix = summing_matrix * bottom_variance
    system = weighted_matrix @ summing_matrix.T + diags_array(aggregate_variance)
    scale = 1 / np.sqrt(system.diagonal())
    system = diags_array(scale) @ system @ diags_array(scale) + diags_array(np.full(len(scale), 1e-10))
    solver = splu(system.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return np.asarray(weighted_matrix.T @ (scale[:, None] * solver.solve(scale[:, None] * incoherence)))
