"""Similar-day features: how a target behaved on comparable days of earlier years. They are known far in advance."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from dateutil.easter import easter

from forecaster.config.resolved import ResolvedCovariates
from forecaster.config.sections import Covariates
from forecaster.core.panel import Origins, Panel
from forecaster.core.timeline import DAY, WEEK, Timeline, get_month_start_days, to_epoch_months
from forecaster.features.holidays import find_nearest_holidays
from forecaster.features.rolling_means import PrefixSums, compute_nan_mean, get_values_or_nan

SIMILAR_DAY_YEARS = 8
MIN_LAG_WEEKS = 46
"""The minimum age of a similar day, which excludes the other days of the same multi-day holiday."""
EASTER_DAYS = (-50, 61)
"""Day offsets from Easter Sunday: carnival to Corpus Christi."""
HOLIDAY_WINDOW_DAYS = 3
NEIGHBOR_WEEK_OFFSETS = (-2, -1, 1, 2)
"""The weeks around a similar day that form its baseline."""


def count_steps_per_year(timeline: Timeline) -> int:
    """Count the steps in 52 weeks, a lag that preserves the weekday.

    Args:
        timeline: The time grid.
    Returns:
        The step count; 0 if steps are longer than a week or have no dates.
    """
    return 52 * timeline.count_steps_in(WEEK)


def list_similar_day_features(timeline: Timeline, covariates: Covariates) -> list[str]:
    """Return the names of the similar-day features that apply to the frequency of `timeline`."""
    steps_per_week = timeline.count_steps_in(WEEK)
    daily_features = ["date", "weekday of the month", "weekday from the month's end"] if steps_per_week > 1 else []
    return ["year", *daily_features, "Easter", *["holiday"] * bool(covariates.holidays)] if steps_per_week else []


@dataclass(frozen=True)
class SimilarDays:
    """Computes the similar-day features of one target, whose `values` have shape [row].

    The `year` feature is the deviation of the values in earlier years from their yearly means. Each other feature is
    the deviation of similar days from the surrounding weeks. Days are similar if they share the date, the weekday and
    week of the month (such as the third Monday), the offset from Easter, or the offset from a holiday of the same name.
    """

    panel: Panel
    values: np.ndarray
    covariates: ResolvedCovariates

    def compute_features(self, target_rows: Origins, last_observed_rows: np.ndarray) -> np.ndarray:
        """Compute the features of `target_rows`, each from its own series.

        Args:
            target_rows: The (series, row) pairs to compute features for.
            last_observed_rows: For each pair, the last row of its series that may be read.
        Returns:
            Shape [feature, pair]; 0 where no similar day has been observed.
        """
        panel = self.panel
        timeline = self.panel.timeline
        features = np.zeros((len(list_similar_day_features(timeline, self.covariates)), len(target_rows)), np.float32)
        steps_per_week = timeline.count_steps_in(WEEK)
        if not features.size or target_rows.rows.max() < MIN_LAG_WEEKS * steps_per_week:
            return features
        first_rows = panel.offsets[target_rows.series]
        start_indices = (panel.start_positions - self._first_position)[target_rows.series]
        features[0] = self._compute_yearly_deviation(
            first_rows + target_rows.rows, first_rows, first_rows + last_observed_rows
        )
        for feature, previous_matches in zip(features[1:], self._previous_matches, strict=True):
            deviation_sum, variance_sum, count = np.zeros((3, len(target_rows)), np.float32)
            active = np.arange(len(target_rows))
            grid_indices = start_indices + target_rows.rows
            for _ in range(SIMILAR_DAY_YEARS):
                grid_indices = previous_matches[grid_indices]
                is_in_series = grid_indices >= start_indices[active]
                active = active[is_in_series]
                grid_indices = grid_indices[is_in_series]
                rows = grid_indices - start_indices[active]
                deviation, variance = (array[first_rows[active] + rows] for array in self._local_deviations)
                is_observed = (
                    rows + NEIGHBOR_WEEK_OFFSETS[-1] * steps_per_week <= last_observed_rows[active]
                ) & ~np.isnan(deviation)
                deviation_sum[active] += np.where(is_observed, deviation, 0)
                variance_sum[active] += np.where(is_observed, variance, 0)
                count[active] += is_observed
            # Shrink the mean toward 0 by its noise, so that one coefficient suits holidays and ordinary days.
            with np.errstate(over="ignore", invalid="ignore"):
                feature[:] = np.nan_to_num(
                    deviation_sum
                    / np.maximum(count, 1)
                    * deviation_sum**2
                    / (deviation_sum**2 + 4 * variance_sum + 1e-12)
                )
        return features

    @cached_property
    def _first_position(self) -> int:
        return int(self.panel.start_positions[self.panel.lengths > 0].min())

    @cached_property
    def _previous_matches(self) -> list[np.ndarray]:
        stop_position = int((self.panel.start_positions + self.panel.lengths).max())
        return _match_similar_days(
            self.panel.timeline, self._first_position, stop_position, self.covariates.model_dump_json()
        )

    @cached_property
    def _prefix_sums(self) -> PrefixSums:
        return PrefixSums.from_values(self.values, self.panel.offsets)

    def _compute_yearly_deviation(
        self, rows: np.ndarray, first_rows: np.ndarray, last_observed_rows: np.ndarray
    ) -> np.ndarray:
        """Average, over three earlier years, the lagged value minus the yearly mean centered on it."""
        steps_per_year = count_steps_per_year(self.panel.timeline)
        rows = rows - steps_per_year * np.maximum(-((last_observed_rows - rows) // steps_per_year), 1)
        deviations = [
            get_values_or_nan(self.values, lagged_rows, first_rows)
            - self._prefix_sums.compute_mean(
                np.minimum(lagged_rows + steps_per_year // 2, last_observed_rows), steps_per_year, first_rows
            )
            for lagged_rows in (rows, rows - steps_per_year, rows - 2 * steps_per_year)
        ]
        return np.nan_to_num(compute_nan_mean(deviations))

    @cached_property
    def _local_deviations(self) -> tuple[np.ndarray, np.ndarray]:
        """Each value minus the median of its weekly neighbors, and their squared half-range. Both have shape [row]."""
        panel = self.panel
        values = self.values
        steps_per_week = self.panel.timeline.count_steps_in(WEEK)
        rows = Origins.from_ranges(np.zeros_like(panel.observed_lengths), panel.lengths).rows
        neighbors = np.stack([np.roll(values, -week_offset * steps_per_week) for week_offset in NEIGHBOR_WEEK_OFFSETS])
        for neighbor, week_offset in zip(neighbors, NEIGHBOR_WEEK_OFFSETS, strict=True):
            neighbor[rows + week_offset * steps_per_week < 0] = np.nan
        # Replace a missing neighbor with its mirror image on the other side.
        neighbors = np.where(np.isnan(neighbors), neighbors[::-1], neighbors)
        low = neighbors.min(axis=0)
        high = neighbors.max(axis=0)
        with np.errstate(over="ignore"):
            return values - (neighbors.sum(axis=0) - low - high) / 2, ((high - low) / 2) ** 2


@lru_cache(maxsize=2)
def _match_similar_days(timeline: Timeline, start: int, stop: int, covariates_json: str) -> list[np.ndarray]:
    """Match the positions from `start` to `stop`. Only the calendar matters, so ensemble members share the result."""
    covariates = ResolvedCovariates.model_validate_json(covariates_json)
    return [
        _find_previous_matches(keys, MIN_LAG_WEEKS * timeline.count_steps_in(WEEK))
        for keys in _compute_similarity_keys(timeline, np.arange(start, stop), covariates)
    ]


def _compute_similarity_keys(
    timeline: Timeline, positions: np.ndarray, covariates: ResolvedCovariates
) -> Iterator[np.ndarray]:
    """Yield, for each feature after `year`, an integer key that similar steps share; negative if a step has none."""
    days, time_of_day = np.divmod(timeline.get_local_timestamps(positions), DAY)
    is_daily = timeline.count_steps_in(WEEK) > 1
    time_of_day = np.unique(time_of_day, return_inverse=True)[1]
    months = to_epoch_months(days * DAY)
    days_since_month_start, days_to_next_month = (
        np.abs(days - get_month_start_days(boundary_months)) for boundary_months in (months, months + 1)
    )
    month_of_year = months % 12
    key_arrays = []
    if is_daily:
        key_arrays += [
            days_since_month_start * 12 + month_of_year,
            *(
                (weeks * 7 + days % 7) * 12 + month_of_year
                for weeks in (days_since_month_start // 7, (days_to_next_month - 1) // 7)
            ),
        ]
    years, year_indices = np.unique(np.clip(months.astype(int) // 12 + 1970, 1583, 4099), return_inverse=True)
    easter_offset = (
        days - np.array(list(map(easter, years.tolist())), "M8[D]").astype(int)[year_indices] - EASTER_DAYS[0]
    )
    key_arrays.append(np.where(easter_offset <= np.ptp(EASTER_DAYS), easter_offset, -1))
    if covariates.holidays:
        holiday_codes, distance = find_nearest_holidays(timeline, positions, covariates)
        max_distance = HOLIDAY_WINDOW_DAYS if is_daily else 1
        key_arrays.append(
            np.where(
                np.abs(distance) <= max_distance, holiday_codes * (2 * max_distance + 1) + distance + max_distance, -1
            )
        )
    return (keys * (time_of_day.max() + 1) + time_of_day for keys in key_arrays)


def _find_previous_matches(keys: np.ndarray, min_lag: int) -> np.ndarray:
    """Return, for each index, the latest index with the same key at least `min_lag` earlier, or -1."""
    key_stride = 2 * (len(keys) + min_lag)
    codes = (
        np.where(keys < 0, 0, np.unique(keys, return_inverse=True)[1] + 1) * key_stride + min_lag + np.arange(len(keys))
    )
    order = np.argsort(codes)
    matches = order[np.searchsorted(codes[order], codes - min_lag, "right") - 1]
    return np.where((keys >= 0) & (keys[matches] == keys) & (matches <= np.arange(len(keys)) - min_lag), matches, -1)
