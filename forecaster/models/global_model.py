"""Base class of the models that are fitted across all series on scaled features."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from forecaster.core.forecast import Forecast
from forecaster.core.panel import Origins, Panel
from forecaster.features.encoded_panel import EncodedPanel
from forecaster.features.encoding import PanelEncoder
from forecaster.models.base import Model, State, Task, predict_with_unseen_series
from forecaster.models.parallel import assign_series_blocks

MAX_TRAINING_ROWS = 3_000_000
"""A larger panel is subsampled by whole series to this row count. No model reads that many rows in training."""


class GlobalModel(Model):
    encoder: PanelEncoder

    @abstractmethod
    def fit_features(self, features: EncodedPanel, task: Task, is_refit: bool) -> None:
        """Fit on the encoded panel. If `is_refit`, reuse the hyperparameters of the previous fit."""

    @abstractmethod
    def predict_features(self, features: EncodedPanel, origins: Origins, steps: int) -> np.ndarray:
        """Return the outputs, shape [origin, step, target, output], in the scaled units of `features`."""

    @abstractmethod
    def build_forecast(self, outputs: np.ndarray) -> Forecast:
        """Convert `outputs`, shape [origin, step, target, output], to points, medians and quantiles."""

    def count_future_rows(self, steps: int) -> int:
        """Return the number of rows after an origin that a forecast of `steps` steps reads."""
        return max(steps, self.experiment.max_lead)

    def fit(self, task: Task) -> None:
        self._encode_and_fit(task, None)

    def refit(self, task: Task) -> None:
        self._encode_and_fit(task, self.encoder)

    def _encode_and_fit(self, task: Task, previous_encoder: PanelEncoder | None) -> None:
        sampled_task = task.subsample_series(MAX_TRAINING_ROWS)
        self.encoder = PanelEncoder.fit(sampled_task.train_panel, self.experiment, previous_encoder)
        features = replace(self.encoder.encode(sampled_task.panel), is_for_training=True)
        self.fit_features(features, sampled_task, is_refit=previous_encoder is not None)
        if sampled_task is not task:
            blocks = assign_series_blocks(task.panel)
            self.encoder = self.encoder.refit_scalers(
                task.select_series(blocks == block).train_panel for block in np.unique(blocks)
            )

    def predict(self, panel: Panel, origins: Origins, steps: int) -> Forecast:
        def predict_batch(origins: Origins, visible_lengths: np.ndarray | None) -> Forecast:
            # Rows after the last step are never read. Rows after the end of the data still get calendar features.
            starts = np.array(panel.lengths)
            stops = np.zeros(len(panel.ids), int)
            future_row_count = self.count_future_rows(steps)
            np.minimum.at(
                starts, origins.series, origins.rows + 1 - self.max_window_length - self.experiment.primary_cycle
            )
            np.maximum.at(stops, origins.series, origins.rows + 1 + future_row_count)
            features = self.encoder.encode(panel.slice_rows(0, stops), visible_lengths, future_row_count, starts)
            return self.build_forecast(
                features.to_original_units(self.predict_features(features, origins, steps), origins.series)
            )

        return predict_with_unseen_series(origins, self.encoder.find_unseen_series(panel), predict_batch)

    def to_state(self) -> State:
        return {"encoder": self.encoder.to_state()}

    def load_state(self, state: State) -> None:
        self.encoder = PanelEncoder.from_state(self.experiment, state["encoder"])
