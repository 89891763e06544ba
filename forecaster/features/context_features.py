"""Further lag features, from which a perceptron learns shapes and interactions that trees cannot use."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from forecaster.core.panel import Origins
from forecaster.core.timeline import YEAR
from forecaster.features.lag_features import YEARLY_SOURCE, FeatureColumn, LagFeatureBuilder
from forecaster.features.rolling_means import PrefixSums, get_values_or_nan
from forecaster.features.similar_days import count_steps_per_year

RECENT_LAGS = range(3, 9)
"""The base features have the lags below these."""
EARLIER_WINDOW_COUNT = 6
NEIGHBOR_OFFSETS = (-2, -1, 1, 2)
MAX_SMOOTHED_CHANNELS = 4
"""With more future covariates, their smoothed values would outnumber the other features."""
HARMONIC_COUNT = 2


class ContextFeatureBuilder(LagFeatureBuilder):
    def iter_extra_features(
        self, origins: Origins, steps: np.ndarray, level: np.ndarray, scale: np.ndarray
    ) -> Iterator[FeatureColumn]:
        first_rows = self.features.offsets[origins.series]
        origin_rows = first_rows + origins.rows
        for values in self._iter_target_values(origin_rows, steps, first_rows):
            yield self.target_source, (values - level) / scale
        yield from self._iter_smoothed_covariates(origin_rows, steps, first_rows)
        for change in self._iter_effect_changes(origin_rows, steps, first_rows):
            yield "(curves)", change / scale
        yield from self._iter_harmonics(self.panel.get_positions(origins) + steps)

    def _iter_target_values(
        self, origin_rows: np.ndarray, steps: np.ndarray, first_rows: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Yield recent values, the means of earlier windows, and the neighbors of the seasonal lag."""
        values = self.features.values[:, self.target]
        window = self.level_window
        for lag in RECENT_LAGS:
            yield get_values_or_nan(values, origin_rows - lag, first_rows)
        for index in range(1, EARLIER_WINDOW_COUNT + 1):
            yield self.compute_rolling_mean(self.target, origin_rows - index * window, window, first_rows)
        if self.periods:
            seasonal_rows = self._get_seasonal_rows(origin_rows, steps)
            for offset in NEIGHBOR_OFFSETS:
                yield get_values_or_nan(values, np.minimum(seasonal_rows + offset, origin_rows), first_rows)

    def _get_seasonal_rows(self, origin_rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the latest rows up to each origin that are a multiple of `level_window` before its step."""
        return np.asarray(origin_rows - -steps % self.level_window)

    def _iter_smoothed_covariates(
        self, origin_rows: np.ndarray, steps: np.ndarray, first_rows: np.ndarray
    ) -> Iterator[FeatureColumn]:
        """Yield trailing means of the future covariates, since a response such as heating load lags them."""
        features = self.features
        window = self.level_window
        first_future_channel = len(features.channel_names) - features.n_future
        channels = [channel for channel in self.channels if channel >= first_future_channel]
        if len(channels) > MAX_SMOOTHED_CHANNELS:
            return
        for channel in channels:
            name = features.channel_names[channel]
            # The rows after an origin hold the actual values of a covariate with vintages, which were not yet known.
            last_rows = origin_rows if channel in features.vintage_channels else origin_rows + steps
            for length in (max(2, window // 4), window, 3 * window):
                yield name, self.compute_rolling_mean(channel, last_rows, length, first_rows)
            yield name, self.compute_rolling_mean(channel, origin_rows, window, first_rows)
            seasonal_rows = self._get_seasonal_rows(origin_rows, steps)
            yield name, get_values_or_nan(features.values[:, channel], seasonal_rows, first_rows)

    @cached_property
    def _effect_sums(self) -> PrefixSums:
        assert self.row_effects is not None
        return PrefixSums.from_values(self.row_effects[:, self.target], self.features.offsets)

    def _iter_effect_changes(
        self, origin_rows: np.ndarray, steps: np.ndarray, first_rows: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Yield the curves' effect at the step relative to other rows, so that a model can rescale it."""
        if self.row_effects is None:
            return
        effects = self.row_effects[:, self.target]
        last_rows = origin_rows if self.features.vintage_channels else origin_rows + steps
        step_effects = effects[last_rows]
        for rows in (origin_rows, last_rows):
            yield step_effects - self._effect_sums.compute_mean(rows, self.level_window, first_rows)
        yield step_effects - get_values_or_nan(effects, self._get_seasonal_rows(origin_rows, steps), first_rows)
        yield step_effects

    def _iter_harmonics(self, positions: np.ndarray) -> Iterator[FeatureColumn]:
        """Yield sines and cosines of the short periods, and of the year or the season."""
        timeline = self.panel.timeline
        positions, position_indices = np.unique(positions, return_inverse=True)
        phases = [("(calendar)", positions / period) for period in self.periods]
        if count_steps_per_year(timeline):
            phases.append((YEARLY_SOURCE, timeline.get_timestamps(positions) / YEAR))
        elif self.experiment.season not in (1, *self.periods):
            phases.append(("(calendar)", positions / self.experiment.season))
        for source, phase in phases:
            for harmonic in range(1, HARMONIC_COUNT + 1):
                yield source, np.sin(2 * np.pi * harmonic * phase)[position_indices]
                yield source, np.cos(2 * np.pi * harmonic * phase)[position_indices]
