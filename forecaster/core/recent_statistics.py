"""Statistics of the most recent observations of each series at an origin."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from forecaster.core.panel import Origins, Panel
from forecaster.core.scaling import compute_absolute_changes

LOOKBACK_FACTOR = 4
"""To span missing values, the lookback is at most this multiple of `get_recent_value_count`."""


def get_recent_value_count(season: int) -> int:
    """Return the number of non-missing values that each statistic averages, for a season of `season` steps."""
    return max(100, 3 * season)


def get_recent_row_count(season: int) -> int:
    """Return the maximum number of rows up to an origin that the statistics read, for a season of `season` steps."""
    return LOOKBACK_FACTOR * get_recent_value_count(season) + season + 1


@dataclass(frozen=True)
class RecentStatistics:
    """Statistics over the last non-missing values. Each has shape [origin, target], and is 0 where there are none."""

    panel: Panel
    origins: Origins
    season: int

    @staticmethod
    def from_panel(panel: Panel, origins: Origins, season: int) -> RecentStatistics:
        """Build the statistics at `origins` on only the rows of `panel` that they read. `season` is in steps."""
        starts = np.array(panel.lengths)
        stops = np.zeros(len(panel.ids), int)
        np.minimum.at(starts, origins.series, origins.rows + 1 - get_recent_row_count(season))
        np.maximum.at(stops, origins.series, origins.rows + 1)
        recent_panel = replace(panel, covariates={}).slice_rows(starts, stops)
        return RecentStatistics(
            recent_panel,
            Origins(
                origins.series, origins.rows - (recent_panel.start_positions - panel.start_positions)[origins.series]
            ),
            season,
        )

    @cached_property
    def level(self) -> np.ndarray:
        """The mean absolute value."""
        return self._compute_recent_mean(np.abs(self.panel.targets))[0]

    @cached_property
    def zero_share(self) -> np.ndarray:
        return self._compute_recent_fraction(self.panel.targets == 0)

    @cached_property
    def is_integer(self) -> np.ndarray:
        return np.asarray(self._compute_recent_fraction(self.panel.targets % 1 > 0) == 0)

    @cached_property
    def step_change(self) -> tuple[np.ndarray, np.ndarray]:
        return self._compute_recent_mean(compute_absolute_changes(self.panel, 1))

    @cached_property
    def season_change(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean absolute seasonal change and a value count. A series that is too short uses `step_change`."""
        if self.season == 1:
            return self.step_change
        mean, count = self._compute_recent_mean(compute_absolute_changes(self.panel, self.season))
        return np.where(count >= np.minimum(self.season, 10), mean, self.step_change[0]), self.step_change[1]

    def get_mean_change(self, by_season: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean absolute change over one season if `by_season`, and otherwise over one step.

        Returns:
            The means and the number of one-step changes in the window, each of shape [origin, target].
        """
        return self.season_change if by_season else self.step_change

    def _compute_recent_fraction(self, condition: np.ndarray) -> np.ndarray:
        if not condition.any():
            return np.zeros((len(self.origins), condition.shape[1]))
        return np.round(self._compute_recent_mean(np.where(np.isnan(self.panel.targets), np.nan, condition))[0], 9)

    def _compute_recent_mean(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and count of the last non-missing `values`, shape [row, target], at each origin."""
        panel = self.panel
        series = self.origins.series
        window_size = get_recent_value_count(self.season)
        stop = panel.get_flat_rows(self.origins) + 1
        min_start = np.maximum(stop - LOOKBACK_FACTOR * window_size, panel.offsets[series])
        means, value_counts = np.zeros((2, len(series), values.shape[1]))
        for index, column in enumerate(values.T if len(values) else []):
            cumulative_counts = np.append(0, np.cumsum(~np.isnan(column)))
            column = np.nan_to_num(column)
            # Normalize each series by its maximum, so that a large one does not cost the next one its precision.
            scale = np.maximum.reduceat(np.append(column, 0), panel.offsets[:-1])
            scale = np.where(scale > 0, scale, 1)
            cumulative_sums = np.append(0, np.cumsum(column / panel.repeat_per_row(scale)))
            start = np.maximum(np.searchsorted(cumulative_counts, cumulative_counts[stop] - window_size), min_start)
            value_counts[:, index] = cumulative_counts[stop] - cumulative_counts[start]
            means[:, index] = (
                (cumulative_sums[stop] - cumulative_sums[start]) / np.maximum(value_counts[:, index], 1) * scale[series]
            )
        return means, value_counts
