"""Calibrates quantiles: each is the model's median plus the predicted error scale times a fitted offset.

The standardized errors are also kept as paths, from which `temporal_aggregation` derives the quantiles of sums.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.error_paths import ErrorPaths, StepErrors
from forecaster.core.forecast import Forecast
from forecaster.core.hierarchy import get_level_indices
from forecaster.core.imputation import get_inactivity_threshold
from forecaster.core.panel import Origins, Panel
from forecaster.core.recent_statistics import RecentStatistics
from forecaster.pipeline.calibration.error_scale import ErrorScaleModel, ForecastSample
from forecaster.pipeline.calibration.format2_totals import (
    accumulate_totals,
    compute_total_distances,
    compute_total_limits,
)
from forecaster.pipeline.calibration.path_fitting import build_error_paths, fit_mean_shifts, mask_constant_series
from forecaster.pipeline.calibration.quantile_offsets import QuantileOffsets, StandardizedErrors
from forecaster.pipeline.calibration.residual_history import ResidualHistory, StoredResiduals
from forecaster.pipeline.limits import Limits

ZERO_FRACTION_BIN_EDGES = (0.05, 0.3, 0.6, 0.85)
"""Series are grouped by their fraction of zeros, because intermittent demand has a different error distribution."""
INTERMITTENT_ZERO_FRACTION = 0.3
MIN_RESIDUAL_WINDOW = 60


def get_residual_window(experiment: ResolvedExperiment) -> int:
    """Return the number of steps for which a residual counts as recent."""
    return max(3 * experiment.horizon, 2 * experiment.primary_cycle, MIN_RESIDUAL_WINDOW)


@dataclass(frozen=True)
class Calibrator:
    experiment: ResolvedExperiment
    error_scale_model: ErrorScaleModel
    offsets: list[QuantileOffsets]
    """The offsets of the steps' quantiles, if there are any. Format 2 runs then have those of each total."""
    error_paths: ErrorPaths | None
    """None in format 2 runs."""
    mean_shifts: np.ndarray | None
    """For a model that gives only medians: the mean minus the median in error scales, shape [group]."""
    stored_residuals: StoredResiduals
    held_out: bool
    """Whether the errors came from rows that the model's weights were not fitted to."""
    row_count: int
    """The number of rows whose errors it was fitted on."""

    def to_state(self) -> dict[str, Any]:
        offset_states = [offsets.to_state() for offsets in self.offsets]
        return {
            "sizes": self.error_scale_model.to_state(),
            "offsets": offset_states,
            "paths": self.error_paths and self.error_paths.to_state(),
            "mean_shifts": self.mean_shifts,
            "memory": self.stored_residuals.to_state(),
            "held_out": self.held_out,
            "rows": self.row_count,
        }

    @classmethod
    def from_state(cls, experiment: ResolvedExperiment, state: dict[str, Any]) -> Calibrator:
        offsets = list(map(QuantileOffsets.from_state, state["offsets"]))
        return cls(
            experiment,
            ErrorScaleModel.from_state(state["sizes"]),
            offsets,
            state["paths"] and ErrorPaths.from_state(state["paths"]),
            state["mean_shifts"],
            StoredResiduals.from_state(state["memory"]),
            state["held_out"],
            state["rows"],
        )

    @classmethod
    def fit(
        cls,
        experiment: ResolvedExperiment,
        forecast: Forecast,
        panel: Panel,
        origins: Origins,
        held_out: bool,
        is_fixed: np.ndarray,
    ) -> tuple[Calibrator, ResidualHistory]:
        """Fit a calibrator to the errors of `forecast`. Also return the residual history of those errors.

        `is_fixed` broadcasts to [origin, step, target], and masks the steps whose bounds allow only one value.
        """
        sample = _build_sample(experiment, forecast, panel, origins)
        actual = _get_actuals(experiment, panel, origins, _get_active_lengths(panel))
        window = get_residual_window(experiment)
        errors = np.where(is_fixed, np.nan, actual - forecast.centers)
        error_scale_model = ErrorScaleModel.fit(sample, errors, experiment.primary_cycle)
        error_scale = error_scale_model.predict_scale(sample)
        residual_history = ResidualHistory.from_ratios(origins, experiment.gap, np.abs(errors) / error_scale)
        # Fit the offsets to errors scaled by the residual history, as later forecasts will be.
        error_scale = error_scale * residual_history.compute_scale_factors(origins, window)
        groups = _assign_groups(sample.recent_statistics)
        group_count = (len(ZERO_FRACTION_BIN_EDGES) + 1) * (len(experiment.groupings) + 2)
        period_count = float(
            np.median(np.bincount(residual_history.series)[residual_history.series]) / experiment.horizon
            if len(residual_history.series)
            else 0
        )
        offsets = []
        if experiment.quantiles:
            standardized_errors = _flatten_errors(errors / error_scale, error_scale_model, sample, origins, groups)
            has_median = forecast.medians is not None or (
                not experiment.needs_mean and bool(experiment.capabilities.points)
            )
            levels = sample.quantile_levels
            offsets = [QuantileOffsets.fit(standardized_errors, levels, group_count, period_count, not has_median)]
            if has_median:
                offsets[0].shifts[:, levels == 0.5] = 0
        mean_errors = mask_constant_series(
            np.where(is_fixed, np.nan, actual - forecast.points), sample.recent_statistics
        )
        paths = mean_errors / error_scale
        mean_shifts = None
        if not experiment.needs_mean:
            mean_shifts = fit_mean_shifts(mean_errors, error_scale, groups, group_count)
            paths -= mean_shifts[groups][:, None]
        return cls(
            experiment,
            error_scale_model,
            offsets,
            build_error_paths(paths, origins, groups, group_count, period_count),
            mean_shifts,
            StoredResiduals.from_history(residual_history, panel, window),
            held_out,
            len(residual_history.rows),
        ), residual_history

    def select_residual_origins(self, panel: Panel, origins: Origins) -> Origins:
        """Return the earlier origins whose forecasts `compute_residual_history` needs for `origins`."""
        experiment = self.experiment
        return self.stored_residuals.select_residual_origins(
            panel, origins, experiment.horizon, experiment.gap, get_residual_window(experiment)
        )

    def compute_residual_history(
        self, forecast: Forecast | None, panel: Panel, residual_origins: Origins
    ) -> ResidualHistory:
        """Extend the stored residuals with those of `forecast`, which was made from `residual_origins`."""
        if forecast is None or not len(residual_origins):
            return self.stored_residuals.to_history(panel)
        forecast = forecast.slice_steps(0, self.experiment.horizon)
        errors = np.abs(_get_actuals(self.experiment, panel, residual_origins) - forecast.centers)
        ratios = errors / self.error_scale_model.predict_scale(
            _build_sample(self.experiment, forecast, panel, residual_origins)
        )
        return self.stored_residuals.to_history(panel) + ResidualHistory.from_ratios(
            residual_origins, self.experiment.gap, ratios
        )

    def scale_intervals(self, factor: float) -> Calibrator:
        return replace(
            self,
            offsets=[offsets.scale_distances(factor) for offsets in self.offsets],
            error_paths=self.error_paths and self.error_paths.scale_values(factor),
        )

    def with_residual_history(self, residual_history: ResidualHistory, panel: Panel) -> Calibrator:
        """Store `residual_history`, for a model that is refitted on all of `panel`."""
        return replace(
            self,
            stored_residuals=StoredResiduals.from_history(
                residual_history, panel, get_residual_window(self.experiment)
            ),
        )

    def apply(
        self,
        forecast: Forecast,
        panel: Panel,
        origins: Origins,
        residual_history: ResidualHistory,
        limits: Limits,
    ) -> Forecast:
        """Add quantiles and `errors`. Past the calibrated steps, they grow with the square root of the step."""
        experiment = self.experiment
        horizon = self.experiment.horizon
        sample = _build_sample(experiment, forecast.slice_steps(0, horizon), panel, origins)
        error_scale = self.error_scale_model.predict_scale(sample) * residual_history.compute_scale_factors(
            origins, get_residual_window(experiment)
        )
        groups = _assign_groups(sample.recent_statistics)
        steps = np.arange(forecast.points.shape[1])
        calibrated_steps = np.minimum(steps, horizon - 1)
        growth = np.sqrt(np.maximum((steps + 1) / horizon, 1))[:, None]
        statistics = sample.recent_statistics
        if experiment.quantiles:
            distances = error_scale[..., None] * self.offsets[0].adjust_quantiles(
                self.error_scale_model.compute_base_quantiles(sample), groups
            )
            forecast = self._build_quantiles(forecast, distances[:, calibrated_steps] * growth[..., None], statistics)
        scales = error_scale[:, calibrated_steps] * growth * ~limits.is_fixed
        if self.error_paths:
            lower, upper = (np.broadcast_to(limit, scales.shape) for limit in (limits.lower, limits.upper))
            return replace(
                forecast,
                mean_offsets=None if self.mean_shifts is None else scales * self.mean_shifts[groups][:, None],
                errors=StepErrors(self.error_paths, scales, lower, upper, groups, statistics.is_integer),
            )
        if not experiment.totals:
            return forecast
        totals = self._build_quantiles(
            Forecast(accumulate_totals(forecast.points, experiment)),
            compute_total_distances(self.offsets[1:], scales, groups, experiment),
            statistics,
            is_total=True,
        )
        assert totals.quantiles is not None
        return replace(
            forecast, totals=Forecast(totals.points, compute_total_limits(limits, experiment).clip(totals.quantiles))
        )

    def _build_quantiles(
        self, forecast: Forecast, distances: np.ndarray, recent_statistics: RecentStatistics, is_total: bool = False
    ) -> Forecast:
        """Add `distances` to the center, without quantile crossing.

        The interval contains the mean, except for intermittent demand, where it need not.
        """
        quantile_levels = np.array(self.experiment.quantiles)
        median_index = np.searchsorted(self.experiment.quantiles, 0.5)
        quantiles = forecast.centers[..., None] + distances
        is_intermittent = (recent_statistics.zero_share > INTERMITTENT_ZERO_FRACTION)[:, None, :, None]
        is_lower_tail = quantile_levels <= np.clip(quantile_levels[0], 0.1, 0.25)
        is_upper_tail = quantile_levels >= np.clip(quantile_levels[-1], 0.75, 0.9)
        quantiles = np.where(
            is_lower_tail & ~is_intermittent, np.minimum(quantiles, forecast.points[..., None]), quantiles
        )
        quantiles = np.where(
            is_upper_tail & ~is_intermittent, np.maximum(quantiles, forecast.points[..., None]), quantiles
        )
        # Enforce monotonicity outwards from the median, which is unchanged.
        quantiles[..., median_index:] = np.maximum.accumulate(quantiles[..., median_index:], axis=-1)
        quantiles[..., : median_index + 1] = np.minimum.accumulate(
            quantiles[..., : median_index + 1][..., ::-1], axis=-1
        )[..., ::-1]
        if self.experiment.point == "mean":
            # Round counts to integers. Upper quantiles of a total are stock levels, and are rounded down because a
            # fraction of a unit covers no more demand.
            rounded = np.floor(quantiles + np.where(is_total & (quantile_levels > 0.5), 0, 0.5))
            quantiles = np.where(
                is_intermittent & recent_statistics.is_integer[:, None, :, None],
                np.maximum.accumulate(rounded, axis=-1),
                quantiles,
            )
        return Forecast(forecast.points, quantiles, forecast.medians)


def _build_sample(experiment: ResolvedExperiment, forecast: Forecast, panel: Panel, origins: Origins) -> ForecastSample:
    positions = panel.get_positions(origins)[:, None] + experiment.gap + 1 + np.arange(experiment.horizon)
    return ForecastSample(
        forecast,
        RecentStatistics.from_panel(panel, origins, experiment.primary_cycle),
        positions,
        np.array(experiment.quantiles),
    )


def _get_actuals(
    experiment: ResolvedExperiment, panel: Panel, origins: Origins, stops: np.ndarray | None = None
) -> np.ndarray:
    return panel.get_future_targets(origins, np.arange(experiment.gap, experiment.max_lead) + 1, stops)


def _get_active_lengths(panel: Panel) -> np.ndarray:
    """Return each series' length without the trailing zeros of a discontinued, formerly steady series.

    Those zeros carry no information about the errors of other series.
    """
    nonzero_rows = np.flatnonzero(np.nan_to_num(panel.targets).any(axis=1))
    if len(panel.ids) == 1 or not len(nonzero_rows):
        return panel.observed_lengths
    series_boundaries = np.searchsorted(nonzero_rows, panel.offsets)
    nonzero_counts = np.diff(series_boundaries)
    active_lengths = nonzero_rows[series_boundaries[1:] - 1] + 1 - panel.offsets[:-1]
    is_steady = (nonzero_counts > 0) & (nonzero_counts > (1 - INTERMITTENT_ZERO_FRACTION) * active_lengths)
    return np.where(
        is_steady & (panel.observed_lengths - active_lengths >= get_inactivity_threshold(panel.timeline)),
        active_lengths,
        panel.observed_lengths,
    )


def _flatten_errors(
    values: np.ndarray, scale_model: ErrorScaleModel, sample: ForecastSample, origins: Origins, groups: np.ndarray
) -> StandardizedErrors:
    """Return one row for each observed entry of `values`, shape [origin, step, target]."""
    origin, step, target = np.nonzero(is_observed := ~np.isnan(values))
    blocks = Origins(origins.series[origin], sample.positions[origin, step] // values.shape[1] % 2**31).codes
    base_quantiles = np.broadcast_to(
        scale_model.compute_base_quantiles(sample), (*values.shape, len(sample.quantile_levels))
    )
    return StandardizedErrors(values[is_observed], base_quantiles[is_observed], groups[origin, target], blocks)


def _assign_groups(recent_statistics: RecentStatistics) -> np.ndarray:
    """Return group indices, shape [origin, target], by fraction of zeros and hierarchy level."""
    hierarchy_levels = get_level_indices(recent_statistics.panel)[recent_statistics.origins.series, None]
    return np.asarray(
        hierarchy_levels * (len(ZERO_FRACTION_BIN_EDGES) + 1)
        + np.digitize(recent_statistics.zero_share, ZERO_FRACTION_BIN_EDGES)
    )
