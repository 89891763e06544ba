"""Base class of the models that map an input window to its next steps, with batching and recursive forecasts."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.forecast import Forecast, add_median_level
from forecaster.core.future_covariates import get_future_rows
from forecaster.core.panel import Origins, Panel
from forecaster.errors import InputError
from forecaster.features.encoded_panel import EncodedPanel
from forecaster.features.window_scale import fit_window_scale_floor
from forecaster.features.windows import Windows, WindowShape, get_history_values
from forecaster.models.base import State, Task
from forecaster.models.defaults import get_training_horizon
from forecaster.models.global_model import GlobalModel
from forecaster.models.regression.covariate_effects import PooledEffects

BATCH_VALUES = 1 << 22


def build_window_shape(experiment: ResolvedExperiment, features: EncodedPanel) -> WindowShape:
    """Derive the dimensions of a window model's inputs and outputs.

    Args:
        experiment: Supplies the window length, horizon, scaling and quantile levels.
        features: Supplies the channel counts.
    Returns:
        The shape that is used to cut windows and to build the model.
    """
    has_quantile_outputs = experiment.capabilities.has_native_quantiles and experiment.training.loss == "pinball"
    return WindowShape(
        n_steps=experiment.n_steps,
        horizon=get_training_horizon(experiment),
        n_targets=features.n_targets,
        n_channels=features.values.shape[1],
        n_future=features.n_future,
        n_static=features.static.shape[1],
        season=experiment.primary_cycle,
        calendar_channel_range=features.calendar_channel_range,
        normalizes_windows=experiment.scaling == "window",
        quantile_levels=add_median_level(experiment.quantiles) if has_quantile_outputs else (),
        has_mean_output=experiment.fits_mean_and_median,
        vintage_channels=tuple(features.vintage_channels),
    )


class WindowModel(GlobalModel):
    effects: PooledEffects | None = None
    """Covariate effects, which are subtracted from the targets before windowing and added to the forecasts."""

    @abstractmethod
    def fit_windows(self, features: EncodedPanel, task: Task, is_refit: bool) -> None:
        """Fit on windows of `self.shape`.

        Args:
            features: The encoded `task.panel`.
            task: Supplies the fold and the hooks.
            is_refit: Whether to reuse the hyperparameters of the previous fit.
        """

    @abstractmethod
    def predict_windows(self, windows: Windows) -> np.ndarray:
        """Run the model on one batch.

        Args:
            windows: The input windows.
        Returns:
            Outputs of shape [window, step, target, output], normalized by each window's level and scale.
        """

    @property
    def lookback(self) -> int | None:
        max_lag = max(self.effects.basis.lags, default=0) if self.effects else 0
        # Similar days are up to eight years before the origin.
        return None if self.experiment.covariates.like_days else self.shape.n_steps + max_lag

    def count_future_rows(self, steps: int) -> int:
        return -(-steps // self.shape.horizon) * self.shape.horizon

    def fit_features(self, features: EncodedPanel, task: Task, is_refit: bool) -> None:
        shape = build_window_shape(self.experiment, features)
        if is_refit:
            # A refit may continue from the previous weights, which depend on the floor.
            shape = replace(shape, scale_floor=self.shape.scale_floor)
        elif shape.normalizes_windows and self.experiment.covariates.future:
            shape = replace(shape, scale_floor=fit_window_scale_floor(features, task.fold.train_end, shape))
        self.shape: WindowShape = shape
        self.fit_windows(features, task, is_refit)

    def predict(self, panel: Panel, origins: Origins, steps: int) -> Forecast:
        shape = self.shape
        if steps > shape.horizon and self.experiment.covariates.past:
            raise InputError(
                f"The model forecasts {shape.horizon} steps. More steps need a recursive forecast, which is not "
                "possible with covariates.past. Train with a longer horizon, or without them."
            )

        return super().predict(panel, origins, steps)

    def build_forecast(self, outputs: np.ndarray) -> Forecast:
        shape = self.shape
        is_direct = self.experiment.strategy == "direct"
        forecast = Forecast(outputs[..., 0])
        if shape.quantile_levels:
            forecast = Forecast.from_quantile_values(
                outputs[..., : len(shape.quantile_levels)], self.experiment.quantiles, is_direct
            )
        return forecast.with_means(outputs[..., -1]) if shape.has_mean_output else forecast

    def predict_features(self, features: EncodedPanel, origins: Origins, steps: int) -> np.ndarray:
        spans = features.get_spans(origins)
        row_effects = self.effects.compute_all_rows(features) if self.effects else None
        features = features if row_effects is None else features.subtract_from_targets(row_effects)
        outputs = np.concatenate(
            [self._predict_recursively(features, batch, steps) for batch in self.split_batches(spans)]
        )
        if self.effects and row_effects is not None:
            outputs += self.effects.gather_as_of(
                features, row_effects, get_future_rows(np, spans, steps)[0], spans[:, :1]
            )[..., None]
        return outputs

    @property
    def values_per_window(self) -> int:
        """The number of array elements in one window, which determines the batch size."""
        return (self.shape.n_steps + self.shape.horizon) * self.shape.n_channels

    def split_batches(self, spans: np.ndarray) -> list[np.ndarray]:
        batch_size = int(np.clip(BATCH_VALUES // self.values_per_window, 1, 4096))
        return [spans[start : start + batch_size] for start in range(0, len(spans), batch_size)]

    def _predict_recursively(self, features: EncodedPanel, spans: np.ndarray, steps: int) -> np.ndarray:
        """Forecast in blocks of `shape.horizon` steps, appending each block to the input history of the next."""
        shape = self.shape
        blocks = []
        target_history = None
        for completed_steps in range(0, steps, shape.horizon):
            windows = features.build_windows(spans, shape, target_history, completed_steps)
            blocks.append(self.predict_windows(windows) * windows.scale[..., None] + windows.level[..., None])
            if completed_steps + shape.horizon < steps:
                target_history = (
                    get_history_values(np, features.values[:, : shape.n_targets], spans, shape)
                    if target_history is None
                    else target_history
                )
                points = self.build_forecast(blocks[-1]).points
                target_history = np.concatenate([target_history, points], axis=1)[:, -shape.n_steps :]
        return np.concatenate(blocks, axis=1)[:, :steps]

    def to_state(self) -> State:
        return super().to_state() | {"shape": self.shape.to_state()}

    def load_state(self, state: State) -> None:
        super().load_state(state)
        self.shape = WindowShape.from_state(state["shape"])
