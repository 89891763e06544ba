"""A model's recent residuals, which widen or narrow the intervals of later forecasts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from forecaster.core.labels import find_name_indices
from forecaster.core.panel import Origins, Panel

MAX_RESIDUAL_RATIO = 4.0
PRIOR_WINDOW_COUNT = 1.25
"""The weight, in full windows, of the prior that errors have their expected scale."""


@dataclass(frozen=True)
class ResidualHistory:
    """Ratios of absolute error to predicted error scale, sorted by series and row."""

    series: np.ndarray
    rows: np.ndarray
    ratios: np.ndarray
    """Shape [time, target], NaN where unknown."""

    @staticmethod
    def from_ratios(origins: Origins, gap: int, ratios: np.ndarray) -> ResidualHistory:
        """Build from `ratios` of shape [origin, step, target]. Multiple forecasts of one time are averaged."""
        rows = origins.rows[:, None] + gap + 1 + np.arange(ratios.shape[1])
        locations = Origins(np.repeat(origins.series, ratios.shape[1]), rows.ravel())
        _, first_indices, location_indices = np.unique(locations.codes, return_index=True, return_inverse=True)
        means = (
            pd.DataFrame(np.minimum(ratios, MAX_RESIDUAL_RATIO).reshape(len(locations), ratios.shape[2]))
            .groupby(location_indices)
            .mean()
            .to_numpy()
        )
        return ResidualHistory(locations.series[first_indices], locations.rows[first_indices], means)[
            ~np.isnan(means).all(axis=1)
        ]

    @property
    def locations(self) -> Origins:
        return Origins(self.series, self.rows)

    def __getitem__(self, index: np.ndarray) -> ResidualHistory:
        return ResidualHistory(self.series[index], self.rows[index], self.ratios[index])

    def __add__(self, other: ResidualHistory) -> ResidualHistory:
        locations = self.locations + other.locations
        return ResidualHistory(locations.series, locations.rows, np.concatenate([self.ratios, other.ratios]))[
            np.argsort(locations.codes, kind="stable")
        ]

    def compute_scale_factors(self, origins: Origins, window: int) -> np.ndarray:
        """Return the mean ratio in the `window` up to each origin, shape [origin, 1, target].

        The newest third of the window has double weight.
        """
        codes = self.locations.codes
        zero_row = np.zeros((1, self.ratios.shape[1]))
        sums, counts = (
            np.vstack([zero_row, np.cumsum(values, axis=0)])
            for values in (np.nan_to_num(self.ratios), ~np.isnan(self.ratios))
        )
        stop_indices = np.searchsorted(codes, origins.codes, "right")
        ratio_sum = ratio_count = np.full((len(origins), 1), PRIOR_WINDOW_COUNT * window)
        for window_length in (window, -(-window // 3)):
            start_indices = np.searchsorted(
                codes, Origins(origins.series, np.maximum(origins.rows - window_length + 1, 0)).codes
            )
            ratio_sum = ratio_sum + sums[stop_indices] - sums[start_indices]
            ratio_count = ratio_count + counts[stop_indices] - counts[start_indices]
        return np.asarray(ratio_sum / ratio_count)[:, None]


@dataclass(frozen=True)
class StoredResiduals:
    """A residual history keyed by series id and timeline position, so that it applies to any panel."""

    ids: list[str]
    last_positions: np.ndarray
    """Per series, the last position that was fitted on or has a residual. Later residuals require new forecasts."""
    series: np.ndarray
    positions: np.ndarray
    ratios: np.ndarray

    def to_state(self) -> dict[str, Any]:
        return {
            "ids": self.ids,
            "until": self.last_positions,
            "series": self.series,
            "positions": self.positions,
            "ratios": self.ratios,
        }

    @staticmethod
    def from_state(state: dict[str, Any]) -> StoredResiduals:
        return StoredResiduals(*(state[key] for key in ("ids", "until", "series", "positions", "ratios")))

    @staticmethod
    def from_history(history: ResidualHistory, panel: Panel, window: int) -> StoredResiduals:
        history = history[
            (history.rows >= panel.observed_lengths[history.series] - window)
            & (history.rows < panel.observed_lengths[history.series])
        ]
        last_positions = panel.start_positions + panel.observed_lengths - 1
        # For a series without observations, rows count as new after the end of the other series.
        last_positions = np.where(
            panel.observed_lengths > 0, last_positions, last_positions[panel.observed_lengths > 0].max()
        )
        return StoredResiduals(
            panel.ids,
            last_positions,
            history.series,
            panel.get_positions(history.locations),
            history.ratios.astype(np.float32),
        )

    def to_history(self, panel: Panel) -> ResidualHistory:
        series = find_name_indices(self.ids, panel.ids)[self.series]
        rows = self.positions - panel.start_positions[series]
        is_in_panel = (series >= 0) & (rows >= 0)
        history = ResidualHistory(series[is_in_panel], rows[is_in_panel], self.ratios[is_in_panel].astype(float))
        return history[np.argsort(history.locations.codes)]

    def select_residual_origins(self, panel: Panel, origins: Origins, horizon: int, gap: int, window: int) -> Origins:
        """Return origins, one horizon apart, whose errors on new rows fall in the `window` before any of `origins`."""
        last_rows = (
            np.append(self.last_positions, self.last_positions.max())[find_name_indices(panel.ids, self.ids)]
            - panel.start_positions
        )
        start_rows = np.where(last_rows < 0, last_rows % horizon, last_rows)[origins.series, None]
        horizon_counts = (origins.rows[:, None] - gap - 1 - start_rows) // horizon - np.arange(
            -(-window // horizon) + 1
        )
        rows = start_rows + horizon_counts * horizon
        is_needed = (horizon_counts >= 0) & (rows + gap + horizon > origins.rows[:, None] - window)
        residual_origins = Origins(np.broadcast_to(origins.series[:, None], rows.shape)[is_needed], rows[is_needed])
        return residual_origins.union(residual_origins[:0])
