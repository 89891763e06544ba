"""Lag features for direct multi-step models: one row per origin and step, aligned to the forecast time."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.panel import Origins, Panel
from forecaster.core.timeline import DAY, MONDAY, WEEK, Timeline
from forecaster.features.encoded_panel import EncodedPanel
from forecaster.features.holidays import find_nearest_holidays
from forecaster.features.rolling_means import PrefixSums, compute_nan_mean, get_values_or_nan
from forecaster.features.similar_days import SIMILAR_DAY_YEARS, SimilarDays, count_steps_per_year

SCALE_FLOOR = 0.1
MIN_LONG_PERIOD = 50
DEFAULT_LEVEL_WINDOW = 4
LEVEL_WINDOW_MULTIPLES = (2, 4, 13, 52)
SEASONAL_LAG_COUNT = 12
MAX_CHANGE = 8.0
"""The limit on a covariate's change, in scaled units."""
MAX_CHANNELS = 12
VINTAGE_SAMPLE_COUNT = 5
YEARLY_SOURCE = "(time of year)"
FeatureColumn = tuple[str, np.ndarray]
"""The name of a feature's source, and its values."""


def get_short_periods(experiment: ResolvedExperiment, timeline: Timeline) -> list[int]:
    """Return up to three periods shorter than a year. The year has few repeats, so it has separate features."""
    candidates = {experiment.primary_cycle, *experiment.cycles, timeline.count_steps_in(WEEK)}
    return sorted(period for period in candidates if 1 < period < 0.9 * (count_steps_per_year(timeline) or np.inf))[:3]


def compute_lag_lookback(experiment: ResolvedExperiment, timeline: Timeline) -> int:
    """Compute how much history the lag features read.

    Args:
        experiment: Provides the seasonal periods and `max_lead`.
        timeline: The time grid.
    Returns:
        The number of rows needed before an origin.
    """
    periods = get_short_periods(experiment, timeline) or [DEFAULT_LEVEL_WINDOW]
    max_lag = max(
        LEVEL_WINDOW_MULTIPLES[-1] * max(periods[0], 3),
        SEASONAL_LAG_COUNT * periods[-1],
        (SIMILAR_DAY_YEARS + 1) * count_steps_per_year(timeline),
    )
    return max_lag + experiment.max_lead


def select_covariate_channels(
    features: EncodedPanel, target: int, stops: np.ndarray, max_count: int = MAX_CHANNELS
) -> list[int]:
    """Select covariate channels; if there are too many, those whose changes correlate most with the target's.

    Args:
        features: The encoded panel.
        target: The target's index.
        stops: The exclusive end of the rows to use in each series, shape [series].
        max_count: The maximum number of channels.
    Returns:
        Channel indices, sorted.
    """
    channels = np.arange(features.n_targets, features.calendar_channel_range[0])
    sample = Origins.from_ranges(np.full_like(stops, 2), stops).subsample(20_000)
    if len(channels) <= max_count or not len(sample):
        return list(channels[:max_count].tolist())
    rows = features.panel.get_flat_rows(sample)[:, None]
    is_past = channels < len(features.channel_names) - features.n_future
    target_changes = np.nan_to_num(features.labels[rows, target] - features.labels[rows - 1, target])
    signed_changes = np.sign(target_changes) * np.clip(
        features.values[rows - is_past, channels] - features.values[rows - is_past - 1, channels], -3, 3
    )
    scores = np.abs(signed_changes.sum(axis=0)) / np.sqrt(np.square(signed_changes).sum(axis=0) + 1e-9)
    return sorted(channels[np.argsort(-scores, kind="stable")[:max_count]].tolist())


@dataclass(frozen=True)
class LagFeatures:
    """A feature matrix with one row per (origin, step) pair."""

    sources: list[str]
    """The name of each feature's source."""
    inputs: np.ndarray
    """[row, feature], NaN where missing."""
    level_feature_count: int
    """The number of leading features that are differences between earlier levels and the current level."""
    linear_feature_count: int
    """The number of leading features, level features included, that are suitable for a linear model."""
    steps: np.ndarray
    level: np.ndarray
    scale: np.ndarray
    """[row], like `steps` and `level`. The target is `level + scale * model output`."""


@dataclass(frozen=True)
class LagFeatureBuilder:
    """Builds the lag features of one target of an encoded panel.

    A series' level is not a feature. It is relative to the mean of all training rows, so in training it would leak the
    series' future direction.
    """

    experiment: ResolvedExperiment
    features: EncodedPanel
    target: int
    channels: list[int]
    """The covariate channels to use."""
    row_effects: np.ndarray | None = None
    """The covariate effects that were subtracted from the targets of `features`, shape [row, target]."""
    _prefix_sums: dict[int | str, PrefixSums] = field(default_factory=dict)

    @property
    def panel(self) -> Panel:
        return self.features.panel

    @cached_property
    def periods(self) -> list[int]:
        return get_short_periods(self.experiment, self.panel.timeline)

    @property
    def level_window(self) -> int:
        """The number of steps that are averaged to estimate the level."""
        return self.periods[0] if self.periods else DEFAULT_LEVEL_WINDOW

    @property
    def target_source(self) -> str:
        return f"{self.panel.target_names[self.target]} (its past)"

    @cached_property
    def _similar_days(self) -> SimilarDays:
        return SimilarDays(self.panel, self.features.labels[:, self.target], self.experiment.covariates)

    def compute_rolling_mean(
        self, column_key: int | str, last_rows: np.ndarray, length: np.ndarray | int, first_rows: np.ndarray
    ) -> np.ndarray:
        """Average a column of `_compute_column` over the `length` flat rows that end at `last_rows`."""
        if column_key not in self._prefix_sums:
            self._prefix_sums[column_key] = PrefixSums.from_values(
                self._compute_column(column_key), self.features.offsets
            )
        return self._prefix_sums[column_key].compute_mean(last_rows, length, first_rows)

    def _compute_column(self, column_key: int | str) -> np.ndarray:
        """Return the column, shape [row], that `column_key` names.

        An integer is a channel index. The strings are derived from the target:

        - "zeros": 1 where it is zero.
        - "step", "cycle", "both": the absolute first difference, seasonal difference, or both applied in turn.
        - "root", "signed": the square root of the absolute first difference, without and with its sign. These are
          robust to a single jump.
        """
        features = self.features
        values = self.features.labels[:, self.target]
        if isinstance(column_key, int):
            return features.values[:, column_key]
        if column_key == "zeros":
            return np.where(np.isnan(values), np.float32(np.nan), self.panel.targets[:, self.target] == 0)
        period = self.periods[0] if self.periods else 1
        rows = np.arange(len(values))
        for lag in {"cycle": [period], "both": [1, period]}.get(column_key, [1]):
            values = values - get_values_or_nan(values, rows - lag, self.panel.repeat_per_row(features.offsets[:-1]))
        if column_key in ("root", "signed"):
            return np.asarray(np.sqrt(np.abs(values)) * (np.sign(values) if column_key == "signed" else 1))
        return np.abs(values)

    def build_features(self, origins: Origins, steps: np.ndarray) -> LagFeatures:
        """Build one row of features for each origin.

        Args:
            origins: The (series, row) pairs to forecast from.
            steps: The forecast step of each origin, starting at 1.
        Returns:
            The features, with the level and scale that convert a model's output to the target.
        """
        first_rows = self.features.offsets[origins.series]
        level_window = self.level_window
        origin_rows = first_rows + origins.rows
        forecast_rows = Origins(origins.series, origins.rows + steps)
        level = self.compute_rolling_mean(self.target, origin_rows, level_window, first_rows)
        recent_volatility, long_term_volatility = (
            np.nan_to_num(
                self.compute_rolling_mean("cycle", origin_rows, multiple * max(level_window, 3), first_rows), nan=1
            )
            for multiple in (4, 26)
        )
        scale = (recent_volatility + long_term_volatility) / 2 + SCALE_FLOOR
        target_source = self.target_source
        target_features = [
            (target_source, feature)
            for feature in (
                *self._iter_lag_features(origin_rows, steps, first_rows, level),
                *self._iter_yearly_features(origin_rows, steps, first_rows),
            )
        ]
        levels = [
            self.compute_rolling_mean(self.target, origin_rows, window_multiple * level_window, first_rows)
            for window_multiple in LEVEL_WINDOW_MULTIPLES
        ]
        if steps_per_year := count_steps_per_year(self.panel.timeline):
            levels += [
                self.compute_rolling_mean(self.target, origin_rows - steps_per_year, level_window, first_rows),
                self.compute_rolling_mean(
                    self.target, origin_rows + steps + steps // -steps_per_year * steps_per_year, 1, first_rows
                ),
            ]
        target_features = [*((target_source, earlier_level - level) for earlier_level in levels), *target_features]
        target_features += [
            ("(like days)", feature) for feature in self._similar_days.compute_features(forecast_rows, origins.rows)
        ]
        drift, mean_root_change = (
            self.compute_rolling_mean(column_key, origin_rows, 2 * max(level_window, 6), first_rows)
            for column_key in ("signed", "root")
        )
        target_features.append((target_source, drift * mean_root_change))
        covariate_changes, covariate_values = self._build_covariate_features(
            origin_rows, steps, first_rows, self.features.offsets[origins.series + 1]
        )
        scaled_offset = (self.features.offset / self.features.scale)[origins.series, self.target]
        state_features = [
            feature / scale
            for feature in (
                recent_volatility,
                self.compute_rolling_mean("step", origin_rows, 4 * level_window, first_rows),
                level + scaled_offset,
            )
        ]
        state_features += [
            self.compute_rolling_mean(column_key, origin_rows, max(level_window, 6), first_rows) / scale
            for column_key in ("step", "both")
        ]
        state_features += [mean_root_change**2 / scale]
        state_features += [
            self.compute_rolling_mean("zeros", origin_rows, length, first_rows)
            for length in (max(level_window, 6), 8 * level_window)
        ]
        columns = [
            *target_features,
            *covariate_changes,
            ("(step)", steps),
            *((target_source, feature) for feature in state_features),
            *covariate_values,
            *self._build_calendar_features(forecast_rows),
            *self.iter_extra_features(origins, steps, level, scale),
        ]
        inputs = np.empty((len(origins), len(columns)), np.float32, order="F")
        for index, (_, feature) in enumerate(columns):
            inputs[:, index] = feature
        inputs[:, : len(target_features) + len(covariate_changes)] /= scale[:, None]
        return LagFeatures(
            [name for name, _ in columns],
            inputs,
            len(levels),
            len(target_features) + len(covariate_changes),
            steps,
            level,
            scale,
        )

    def iter_extra_features(
        self, origins: Origins, steps: np.ndarray, level: np.ndarray, scale: np.ndarray
    ) -> Iterator[FeatureColumn]:
        """Hook for a subclass's features, which only nonlinear models read."""
        return iter(())

    def _iter_lag_features(
        self, origin_rows: np.ndarray, steps: np.ndarray, first_rows: np.ndarray, level: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Yield features from the latest values, and from the seasonal lags of each short period."""
        get_values = partial(get_values_or_nan, self._compute_column(self.target), first_rows=first_rows)
        compute_mean = partial(self.compute_rolling_mean, self.target, first_rows=first_rows)
        level_window = self.level_window
        yield from (get_values(origin_rows - lag) - level for lag in range(3))
        for period in self.periods:
            seasonal_lag = period * -(-steps // period)
            forecast_phase_values = [
                get_values(origin_rows + steps - seasonal_lag - lag * period)
                for lag in range(SEASONAL_LAG_COUNT // (1 + (period >= MIN_LONG_PERIOD)))
            ]
            origin_phase_values = [get_values(origin_rows - lag * period) for lag in range(1, 5)]
            yield from (value - level for value in forecast_phase_values[:2])
            yield forecast_phase_values[0] - compute_mean(origin_rows - seasonal_lag, level_window)
            yield from (
                compute_nan_mean(forecast_phase_values[:count]) - compute_mean(origin_rows, count * period)
                for count in (4, len(forecast_phase_values))
            )
            yield (
                np.sum(forecast_phase_values[:4], axis=0)
                - np.min(forecast_phase_values[:4], axis=0)
                - np.max(forecast_phase_values[:4], axis=0)
            ) / 2 - level
            yield get_values(origin_rows) - origin_phase_values[0]
            yield compute_nan_mean(origin_phase_values) - compute_mean(origin_rows - period, 4 * period)
            if period > level_window:
                yield level - compute_mean(origin_rows - period, level_window)

    def _iter_yearly_features(
        self, origin_rows: np.ndarray, steps: np.ndarray, first_rows: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Yield the target's change after this origin in earlier years: to the same step, and to its week."""
        if not (steps_per_year := count_steps_per_year(self.panel.timeline)):
            return
        get_values = partial(get_values_or_nan, self._compute_column(self.target), first_rows=first_rows)
        compute_mean = partial(self.compute_rolling_mean, self.target, first_rows=first_rows)
        smoothing_window = max(3, steps_per_year // 52)
        yearly_lag = steps_per_year * -(-steps // steps_per_year)
        changes = []
        for lagged_origin_rows in (origin_rows - yearly_lag - years_back * steps_per_year for years_back in range(4)):
            lagged_level = compute_mean(
                lagged_origin_rows, 4 * self.level_window if self.periods else self.level_window
            )
            lagged_rows = lagged_origin_rows + steps
            changes.append(
                [
                    get_values(lagged_rows) - lagged_level,
                    compute_mean(np.minimum(lagged_rows + smoothing_window // 2, origin_rows), smoothing_window)
                    - lagged_level,
                ]
            )
        yield from changes[0]
        yield from (compute_nan_mean(list(yearly_changes)) for yearly_changes in zip(*changes, strict=True))
        lagged_rows = origin_rows + steps - yearly_lag
        local_mean = compute_mean(np.minimum(lagged_rows + smoothing_window // 2, origin_rows), smoothing_window)
        yearly_mean = compute_mean(np.minimum(lagged_rows + steps_per_year // 2, origin_rows), steps_per_year)
        yield local_mean - yearly_mean

    def _build_covariate_features(
        self, origin_rows: np.ndarray, steps: np.ndarray, first_rows: np.ndarray, stop_rows: np.ndarray
    ) -> tuple[list[FeatureColumn], list[FeatureColumn]]:
        """Return the changes of all selected covariates, and the values of the future covariates."""
        features = self.features
        step_rows = origin_rows + steps
        changes = list[FeatureColumn]()
        values = list[FeatureColumn]()
        has_next = (steps < self.experiment.max_lead) & (step_rows + 1 < stop_rows)
        for channel in self.channels:
            name = features.channel_names[channel]
            column = self._compute_column(channel)
            recent_mean, long_term_mean = (
                self.compute_rolling_mean(channel, origin_rows, multiple * self.level_window, first_rows)
                for multiple in (1, 4)
            )
            if channel < len(features.channel_names) - features.n_future:
                differences = [
                    column[origin_rows] - long_term_mean,
                    get_values_or_nan(column, origin_rows - 1, first_rows) - long_term_mean,
                    recent_mean - long_term_mean,
                ]
            else:
                if channel in features.vintage_channels:
                    previous, value, following, trailing_mean = self._sample_vintage_values(
                        channel, origin_rows, step_rows, has_next, first_rows
                    )
                else:
                    previous = column[step_rows - 1]
                    value = column[step_rows]
                    following = column[step_rows + has_next]
                    trailing_mean = self.compute_rolling_mean(channel, step_rows, self.level_window, first_rows)
                values.append((name, value))
                seasonal_values = [
                    get_values_or_nan(column, step_rows - period * -(-steps // period), first_rows)
                    for period in self.periods
                ]
                differences = [
                    value - term
                    for term in (recent_mean, long_term_mean, column[origin_rows], previous, *seasonal_values)
                ]
                differences += [trailing_mean - recent_mean, following - value]
            changes += [(name, np.clip(term, -MAX_CHANGE, MAX_CHANGE)) for term in differences]
        return changes, values

    def _sample_vintage_values(
        self, channel: int, origin_rows: np.ndarray, step_rows: np.ndarray, has_next: np.ndarray, first_rows: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Return a vintage channel before, at and after `step_rows`, and its mean over a sample of the level window."""
        lags = np.unique(np.linspace(0, self.level_window - 1, VINTAGE_SAMPLE_COUNT).astype(int))
        rows = np.maximum(np.vstack([step_rows - 1, step_rows + has_next, step_rows - lags[:, None]]), first_rows)
        values = self.features.get_vintage_values(rows, origin_rows)[..., self.features.vintage_channels.index(channel)]
        return values[0], values[2], values[1], values[2:].mean(axis=0)

    def _build_calendar_features(self, forecast_rows: Origins) -> list[FeatureColumn]:
        timeline = self.panel.timeline
        covariates = self.experiment.covariates
        positions, position_indices = np.unique(self.panel.get_positions(forecast_rows), return_inverse=True)
        components = [positions % period for period in self.periods]
        if timeline.unit != "step" and timeline.step_duration < 300 * DAY:
            timestamps_us = timeline.get_local_timestamps(positions)
            times = timestamps_us.astype("M8[us]")
            components = [
                (times - times.astype("M8[Y]")).astype("m8[D]").astype(int) // (1 if timeline.unit == "time" else 28)
            ]
            if timeline.step_duration <= WEEK:
                components.append((times - times.astype("M8[M]")).astype("m8[D]").astype(int))
            if timeline.step_duration < WEEK:
                components += [(timestamps_us - MONDAY) // DAY % 7, timestamps_us % DAY / DAY]
        columns = [("(calendar)", component[position_indices]) for component in components]
        if count_steps_per_year(timeline):
            columns[0] = (YEARLY_SOURCE, columns[0][1])
        if covariates.holidays:
            columns += [
                ("(holiday)", component[position_indices])
                for component in find_nearest_holidays(timeline, positions, covariates)
            ]
        return columns
