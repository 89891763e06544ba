"""Flat forecasts by exponential smoothing, vectorized over series: SES, and Croston's SBA and TSB variants."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np
import pandas as pd

from forecaster.config import options
from forecaster.core.forecast import Forecast
from forecaster.core.imputation import fill_forward
from forecaster.core.labels import find_name_indices
from forecaster.core.panel import Origins, Panel
from forecaster.core.scaling import compute_series_sums
from forecaster.models.base import Model, State, Task

ESTIMATION_ROWS = 500
PRIOR_ROWS = 100
"""The weight of the loss pooled over all series, as an equivalent number of rows of one series."""


def compute_ewma(values: np.ndarray, panel: Panel, alpha: float) -> np.ndarray:
    """Return each series' exponentially weighted moving average, shape [row, target]; NaN before its first value."""
    series_indices = panel.repeat_per_row(np.arange(len(panel.ids)))
    return np.asarray(pd.DataFrame(values).groupby(series_indices).ewm(alpha=alpha, ignore_na=True).mean())


class SmoothingModel(Model):
    alpha_grid: tuple[float, ...]
    """The candidate values of the smoothing parameter."""

    @abstractmethod
    def compute_flat_forecasts(self, panel: Panel, alpha: float) -> np.ndarray:
        """Return the forecast from each row, shape [row, target], which applies to all later steps."""

    def fit(self, task: Task) -> None:
        """Select each series' alpha by one-step squared error, shrunk toward the loss pooled over all series."""
        assert isinstance(self.experiment.model, options.Smoothing)
        grid = np.array([self.experiment.model.alpha] if self.experiment.model.alpha else self.alpha_grid)
        panel = replace(task.panel, covariates={}).slice_rows(
            task.fold.train_end - ESTIMATION_ROWS, task.fold.train_end
        )
        losses = np.array([self._compute_one_step_sse(panel, alpha) for alpha in grid])
        excess_losses = np.log((losses + 1e-300) / (losses.min(axis=0) + 1e-300)).mean(axis=2) * panel.observed_lengths
        pooled_losses = excess_losses.sum(axis=1) / panel.observed_lengths.sum()
        self.pooled_alpha = float(grid[np.argmin(pooled_losses)])
        self.ids = panel.ids
        self.alphas = grid[np.argmin(excess_losses + PRIOR_ROWS * pooled_losses[:, None], axis=0)]

    def _compute_one_step_sse(self, panel: Panel, alpha: float) -> np.ndarray:
        errors = np.nan_to_num(panel.targets - np.roll(self.compute_flat_forecasts(panel, alpha), 1, axis=0))
        errors[panel.offsets[:-1][panel.lengths > 0]] = 0
        return compute_series_sums(errors**2, panel.offsets)

    def predict(self, panel: Panel, origins: Origins, steps: int) -> Forecast:
        alphas = np.append(self.alphas, self.pooled_alpha)[find_name_indices(panel.ids, self.ids)]
        points = np.zeros((len(origins), len(panel.target_names)))
        for alpha in np.unique(alphas[origins.series]):
            origin_mask = alphas[origins.series] == alpha
            stops = np.zeros(len(panel.ids), int)
            np.maximum.at(stops, origins.series[origin_mask], origins.rows[origin_mask] + 1)
            history = replace(panel, covariates={}).slice_rows(0, stops)
            points[origin_mask] = np.nan_to_num(
                self.compute_flat_forecasts(history, alpha)[history.get_flat_rows(origins[origin_mask])]
            )
        return Forecast(np.repeat(points[:, None], steps, axis=1))

    def to_state(self) -> State:
        return {"ids": self.ids, "alphas": self.alphas, "usual": self.pooled_alpha}

    def load_state(self, state: State) -> None:
        self.ids = state["ids"]
        self.alphas = state["alphas"]
        self.pooled_alpha = state["usual"]

    def describe_choices(self) -> list[str]:
        return [f"alpha {np.median(self.alphas):g}{' (median over series)' if np.ptp(self.alphas) else ''}"]

    def describe(self) -> str:
        return f"{self.experiment.model.type}: a smoothing weight for each of {len(self.ids):,} series\n"


class Ses(SmoothingModel):
    alpha_grid = (0.005, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.95)

    def compute_flat_forecasts(self, panel: Panel, alpha: float) -> np.ndarray:
        return compute_ewma(panel.targets, panel, alpha)


class Croston(SmoothingModel):
    """Demand size times demand probability (Teunter, Syntetos, Babai), or over the interval (Syntetos, Boylan)."""

    alpha_grid = (0.02, 0.05, 0.1, 0.2, 0.3)

    def compute_flat_forecasts(self, panel: Panel, alpha: float) -> np.ndarray:
        assert isinstance(self.experiment.model, options.Croston)
        is_observed = ~np.isnan(panel.targets)
        has_demand = is_observed & (panel.targets != 0)
        demand_sizes = np.nan_to_num(compute_ewma(np.where(has_demand, panel.targets, np.nan), panel, alpha))
        if self.experiment.model.method == "tsb":
            return np.asarray(demand_sizes * compute_ewma(np.where(is_observed, has_demand, np.nan), panel, alpha))
        # Inter-demand intervals count observed steps only. The first one begins at the start of the series.
        observed_counts = np.cumsum(is_observed, axis=0, dtype=float)
        previous_demand_counts = np.roll(np.where(has_demand, observed_counts, np.nan), 1, axis=0)
        starts = panel.offsets[:-1][panel.lengths > 0]
        previous_demand_counts[starts] = (observed_counts - is_observed)[starts]
        intervals = np.where(has_demand, observed_counts - fill_forward(previous_demand_counts, panel.offsets), np.nan)
        return np.asarray(np.nan_to_num((1 - alpha / 2) * demand_sizes / compute_ewma(intervals, panel, alpha)))
