"""Ridge regression on the window, with a perceptron fitted to its residuals."""

import numpy as np

from forecaster.config import options
from forecaster.core.forecast import Forecast
from forecaster.features.encoded_panel import EncodedPanel
from forecaster.features.windows import Windows
from forecaster.models.base import State, Task
from forecaster.models.regression.linear import Linear, compute_recency_factors
from forecaster.models.regression.perceptron import QUANTILE_LEVELS, Perceptron, PerceptronSettings, compute_mean_errors
from forecaster.models.regression.quantile_interpolation import add_interpolated_quantiles
from forecaster.splitting.origins import select_training_origins

MAX_EXAMPLE_VALUES = 15_000_000
VOLATILITY_FLOOR = 0.1
MAX_WINDOWS = 150_000


class ResidualMlp(Linear):
    """The outputs are those of `Linear`, and then the quantiles at `QUANTILE_LEVELS`."""

    perceptron: Perceptron

    @property
    def _linear_output_indices(self) -> list[int]:
        """For each output, the output of the ridge regression that it corrects."""
        return [*range(len(self.median_flags)), *[0] * len(QUANTILE_LEVELS)]

    def fit_windows(self, features: EncodedPanel, task: Task, is_refit: bool) -> None:
        super().fit_windows(features, task, is_refit)
        model_options = self.options
        assert isinstance(model_options, options.ResidualMlp)
        horizon = self.shape.horizon
        origins = select_training_origins(task.fold, self.experiment, 0)
        max_windows = int(task.effort * min(MAX_WINDOWS, MAX_EXAMPLE_VALUES / self.example_value_count)) + 1
        spans = features.get_spans(origins.subsample(max_windows), task.fold.train_end)
        examples, _ = self.build_examples(features, self.effects, [spans])
        linear_outputs = (examples.inputs @ self.weights.astype(np.float32)).reshape(len(examples.inputs), -1, horizon)
        residuals = (examples.labels[:, None] - linear_outputs) * examples.label_mask[:, None]
        levels = [*(0.5 if is_median else None for is_median in self.median_flags), *QUANTILE_LEVELS]
        inputs, volatility = self._build_perceptron_inputs(examples.inputs, examples.scale)
        labels = residuals[:, self._linear_output_indices].reshape(len(residuals), -1) / volatility
        weights = np.tile(examples.label_mask * examples.scale * volatility, len(levels))
        levels = [level for level in levels for _ in range(horizon)]
        settings = PerceptronSettings(
            model_options.units, model_options.steps, len(origins), self.experiment.seed, task.effort
        )
        self.perceptron = Perceptron.fit(inputs, labels, weights, levels, settings)
        if None in levels:
            errors = compute_mean_errors(self.perceptron.predict, inputs, labels, weights)
            self.perceptron = self.perceptron.shift_outputs(errors * [level is None for level in levels])

    def _build_perceptron_inputs(self, design_matrix: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the inputs, shape [row, input], and the unit of the outputs, shape [row, 1].

        That unit is the window's mean absolute seasonal change, which is far below its deviation in a regular series.
        """
        n_steps = self.shape.n_steps
        history, covariates = np.split(design_matrix, [n_steps], axis=1)
        history = history / compute_recency_factors(self.shape)
        lag = self.shape.season if 2 * self.shape.season <= n_steps else 1
        changes = history[:, lag:] - history[:, :-lag]
        volatility = np.abs(changes).sum(axis=1, keepdims=True) / max(n_steps - lag, 1) + VOLATILITY_FLOOR / scale
        # Relative to the last value, small recent changes survive the scaling of each input.
        history[:, :-1] -= history[:, -1:]
        return np.hstack([history, changes / volatility, covariates, np.log(scale), np.log(volatility)]), volatility

    def predict_windows(self, windows: Windows) -> np.ndarray:
        shape = self.shape
        outputs = super().predict_windows(windows)[..., self._linear_output_indices]
        inputs, volatility = self._build_perceptron_inputs(
            self.build_design_matrix(windows), windows.scale.reshape(-1, 1)
        )
        corrections = (self.perceptron.predict(inputs) * volatility).reshape(
            len(outputs), shape.n_targets, -1, shape.horizon
        )
        return np.asarray(outputs + corrections.transpose(0, 3, 1, 2))

    def build_forecast(self, outputs: np.ndarray) -> Forecast:
        linear_outputs, quantiles = np.split(outputs, [len(self.median_flags)], axis=-1)
        # The quantiles of a recursive model describe one step, not the accumulated error.
        levels = self.experiment.quantiles if self.experiment.strategy == "direct" else []
        return add_interpolated_quantiles(super().build_forecast(linear_outputs), quantiles, QUANTILE_LEVELS, levels)

    def to_state(self) -> State:
        return super().to_state() | {"perceptron": self.perceptron.to_state()}

    def load_state(self, state: State) -> None:
        super().load_state(state)
        self.perceptron = Perceptron.from_state(state["perceptron"])

    def describe(self) -> str:
        return f"{super().describe()}Then a perceptron of {self.perceptron.parameter_count:,} weights.\n"
