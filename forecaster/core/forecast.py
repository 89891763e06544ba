"""Containers for forecasts, and for forecasts paired with actual values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from forecaster.core.error_paths import StepErrors
from forecaster.core.panel import Origins, Panel


def add_median_level(levels: Sequence[float]) -> tuple[float, ...]:
    """Return the sorted quantile `levels` plus 0.5, which a quantile model uses as its point forecast."""
    return tuple(sorted({*levels, 0.5}))


@dataclass(frozen=True)
class Forecast:
    """Point and quantile forecasts for the steps after a set of origins."""

    points: np.ndarray
    """Shape [origin, step, target]. A model returns means here whenever `Experiment.needs_mean` is true."""
    quantiles: np.ndarray | None = None
    """Shape [origin, step, target, level]."""
    medians: np.ndarray | None = None
    """Shape [origin, step, target]. None unless the model provides medians that differ from `points`."""
    totals: Forecast | None = None
    """Forecasts of cumulative sums over the first steps. Its step axis has one entry per total."""
    mean_offsets: np.ndarray | None = None
    """The means minus `points`, if a predictor has put medians there."""
    errors: StepErrors | None = None
    """Set by a calibrated predictor, for the quantiles of sums of steps."""

    @property
    def means(self) -> np.ndarray:
        """The values of a predictor's forecast that add up over steps."""
        return self.points if self.mean_offsets is None else self.points + self.mean_offsets

    @property
    def centers(self) -> np.ndarray:
        """The values that the quantiles are centered on: `medians` if present, otherwise `points`."""
        return self.points if self.medians is None else self.medians

    @staticmethod
    def from_quantile_values(
        values: np.ndarray, requested_levels: Sequence[float], keeps_quantiles: bool = True
    ) -> Forecast:
        """Build a forecast whose points are the medians.

        Args:
            values: Shape [origin, step, target, level], with the levels of `add_median_level(requested_levels)`. The
                last axis is sorted, so that quantiles never cross.
            requested_levels: The quantile levels to keep.
            keeps_quantiles: If false, keep only the points.
        Returns:
            The forecast; `quantiles` is None if none are requested or kept.
        """
        levels = add_median_level(requested_levels)
        values = np.sort(values, axis=-1)
        quantiles = values[..., np.isin(levels, requested_levels)] if requested_levels and keeps_quantiles else None
        return Forecast(values[..., levels.index(0.5)], quantiles)

    def with_means(self, means: np.ndarray) -> Forecast:
        """Return a copy with `means` as the points and the current centers as the medians. Totals are dropped."""
        return Forecast(means, self.quantiles, self.centers)

    def map_arrays(self, transform: Callable[[np.ndarray], np.ndarray]) -> Forecast:
        """Apply `transform` to the points, quantiles and medians. Totals are dropped, since they would be stale."""
        quantiles, medians = (None if array is None else transform(array) for array in (self.quantiles, self.medians))
        return Forecast(transform(self.points), quantiles, medians)

    def __getitem__(self, origins: slice | np.ndarray) -> Forecast:
        return replace(
            self.map_arrays(lambda values: values[origins]),
            totals=self.totals and self.totals[origins],
            mean_offsets=None if self.mean_offsets is None else self.mean_offsets[origins],
            errors=self.errors and self.errors[origins],
        )

    def slice_steps(self, start: int, stop: int | None = None) -> Forecast:
        return replace(
            self.map_arrays(lambda values: values[:, start:stop]),
            mean_offsets=None if self.mean_offsets is None else self.mean_offsets[:, start:stop],
            errors=self.errors and self.errors.slice_steps(start, stop),
        )

    def move_points(
        self, points: np.ndarray, is_uncertain: np.ndarray | bool = True, narrows: np.ndarray | bool = True
    ) -> Forecast:
        """Replace the points of a predictor's forecast, so that its quantiles and sums move with them.

        Args:
            points: The new points. Where they are nearer to 0, the distribution narrows in proportion.
            is_uncertain: Broadcasts to `points`. Where it is false, the step has exactly its new value.
            narrows: Likewise. Where it is false, the distribution keeps its width.
        Returns:
            The moved forecast. Its `totals` are unchanged, until `temporal_aggregation.add_totals` computes them again.
        """
        ratios = np.divide(points, self.points, out=np.ones_like(points), where=(self.points != 0) & narrows)
        factors = np.clip(ratios, 0, 1) * is_uncertain
        quantiles = self.quantiles
        if quantiles is not None:
            moved_quantiles = points[..., None] + (quantiles - self.points[..., None]) * factors[..., None]
            quantiles = np.where(((points != self.points) | (factors != 1))[..., None], moved_quantiles, quantiles)
        errors = self.errors and replace(
            self.errors,
            scales=self.errors.scales * factors,
            lower=np.where(factors > 0, np.minimum(self.errors.lower, points), points),
            upper=np.where(factors > 0, np.maximum(self.errors.upper, points), points),
        )
        mean_offsets = None if self.mean_offsets is None else self.mean_offsets * factors
        return Forecast(points, quantiles, None, self.totals, mean_offsets, errors)

    @staticmethod
    def from_groups(forecasts: Sequence[Forecast], groups: np.ndarray) -> Forecast:
        """Merge per-group forecasts into the original order of the origins.

        Args:
            forecasts: One forecast per group, in ascending order of the group indices.
            groups: The group index of each origin, shape [origin].
        Returns:
            One forecast with a row for each entry of `groups`.
        """
        if len(forecasts) == 1:
            return forecasts[0]
        return Forecast.concatenate(forecasts)[np.argsort(np.argsort(groups, kind="stable"))]

    @staticmethod
    def concatenate(forecasts: Sequence[Forecast]) -> Forecast:
        """Concatenate `forecasts` along the origin axis. An array that any of them lacks is None in the result."""

        def concatenate_optional(arrays: list[Any]) -> Any:
            return None if any(array is None for array in arrays) else np.concatenate(arrays)

        totals = [forecast.totals for forecast in forecasts if forecast.totals]
        return Forecast(
            concatenate_optional([forecast.points for forecast in forecasts]),
            concatenate_optional([forecast.quantiles for forecast in forecasts]),
            concatenate_optional([forecast.medians for forecast in forecasts]),
            Forecast.concatenate(totals) if totals else None,
        )

    @staticmethod
    def concatenate_steps(forecasts: Sequence[Forecast]) -> Forecast:
        """Concatenate the points and any quantiles of `forecasts` along the step axis."""
        quantiles = [forecast.quantiles for forecast in forecasts if forecast.quantiles is not None]
        points = np.concatenate([forecast.points for forecast in forecasts], axis=1)
        return Forecast(points, np.concatenate(quantiles, axis=1) if quantiles else None)


def expand_level_axis(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Append a level axis of length 1 to `values`, shape [origin, step, target], if `reference` has a level axis."""
    return values[..., None] if reference.ndim > 3 else values


@dataclass(frozen=True)
class SplitForecast:
    """Forecasts from a set of origins, paired with the actual values."""

    origins: Origins
    forecast: Forecast
    actual: np.ndarray
    """Shape [origin, step, target]. NaN where the value is missing or outside the scored split."""
    step_mask: np.ndarray | None = None
    """The steps to output, shape [origin, step]. None selects all steps."""
    model_points: np.ndarray | None = None
    """The points before overrides, if the run has any."""

    @staticmethod
    def from_panel(
        panel: Panel, origins: Origins, forecast: Forecast, gap: int, stops: np.ndarray | None = None
    ) -> SplitForecast:
        """Pair a forecast with the actual values in a panel.

        Args:
            panel: The source of the actual values.
            origins: The origins of `forecast`.
            forecast: The forecast, whose first step has lead `gap + 1`.
            gap: The number of steps skipped after each origin.
            stops: The exclusive last row to score, shape [series]. None scores all observed rows.
        Returns:
            The paired forecast.
        """
        leads = gap + 1 + np.arange(forecast.points.shape[1])
        actual = panel.get_future_targets(origins, leads, stops)
        if panel.lifetimes:
            # Borrowed rows are scored in the series that they belong to.
            actual[panel.get_positions(origins)[:, None] + leads < panel.lifetimes.starts[origins.series, None]] = (
                np.nan
            )
        return SplitForecast(origins, forecast, actual)

    def to_totals(self, step_counts: Sequence[int]) -> SplitForecast:
        """Pair the forecast totals with the actual cumulative sums.

        Args:
            step_counts: The number of steps in each of the first `len(step_counts)` totals.
        Returns:
            One step per total. An actual sum is NaN if any of its terms is.
        """
        assert self.forecast.totals
        return SplitForecast(
            self.origins,
            self.forecast.totals.slice_steps(0, len(step_counts)),
            np.cumsum(self.actual, axis=1)[:, np.array(step_counts) - 1],
        )

    def __getitem__(self, index: slice | np.ndarray) -> SplitForecast:
        return SplitForecast(
            self.origins[index],
            self.forecast[index],
            self.actual[index],
            None if self.step_mask is None else self.step_mask[index],
            None if self.model_points is None else self.model_points[index],
        )

    def __add__(self, other: SplitForecast) -> SplitForecast:
        origins = self.origins + other.origins
        order = np.lexsort((origins.rows, origins.series))
        forecast = Forecast.concatenate([self.forecast, other.forecast])
        return SplitForecast(origins[order], forecast[order], np.concatenate([self.actual, other.actual])[order])
