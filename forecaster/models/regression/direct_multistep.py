"""Direct multi-step regression with one row per origin and step: covariate effects, then a linear residual model."""

import numpy as np

from forecaster.config import options
from forecaster.config.schema import Experiment
from forecaster.core.forecast import Forecast
from forecaster.core.future_covariates import get_future_rows
from forecaster.core.panel import Origins
from forecaster.features.encoded_panel import EncodedPanel
from forecaster.features.lag_features import (
    LagFeatureBuilder,
    LagFeatures,
    compute_lag_lookback,
    select_covariate_channels,
)
from forecaster.models.base import ModelPlan, State, Task
from forecaster.models.defaults import find_calendar_cycles
from forecaster.models.global_model import GlobalModel
from forecaster.models.regression.series_effects import SeriesEffects

MAX_LINEAR_ROWS = 30_000
ROWS_PER_LABEL = 8
RECENCY_EXPONENT = 0.7
"""A label's relative position in its series is a uniform sample to this power, which favors recent labels."""
PENALTY = 0.02
MAX_INPUT = 300.0
CHUNK_ROWS = 30_000


def plan_direct_multistep(experiment: Experiment, task: Task) -> ModelPlan:
    """Set the calendar, scaling and loss. Inputs always use each series' error scale, whatever is set for networks."""
    assert isinstance(experiment.model, options.Regression)
    cycles = find_calendar_cycles(task.panel.timeline, int(task.fold.training_lengths.max()))
    calendar = (
        list(dict.fromkeys([*(experiment.covariates.calendar or []), *cycles])) if experiment.model.curves else []
    )
    covariates = experiment.covariates.copy_with_changes(calendar=calendar, like_days=False)
    return ModelPlan(
        experiment.copy_with_changes(
            covariates=covariates, scaling="window", training=experiment.training.copy_with_changes(loss="mae")
        )
    )


class DirectMultistep(GlobalModel):
    """The outputs are the median, the mean, and any that a subclass appends."""

    feature_builder_class = LagFeatureBuilder
    effects: SeriesEffects | None
    channels: list[list[int]]
    coefficients: list[np.ndarray]
    """For each target, an array of shape [term, (median, mean)]."""
    level_limits: list[np.ndarray]
    """For each target, the maximum absolute value of each level feature in training.

    A larger value indicates a permanent level shift, so it is clipped to limit mean reversion.
    """
    lookback_rows: int

    @property
    def max_training_rows(self) -> int:
        return MAX_LINEAR_ROWS

    @property
    def lookback(self) -> int:
        return self.lookback_rows

    def fit_features(self, features: EncodedPanel, task: Task, is_refit: bool) -> None:
        experiment = self.experiment
        stops = task.fold.train_end
        assert isinstance(experiment.model, options.Regression)
        has_effects = experiment.model.curves and features.n_future
        self.effects = SeriesEffects.fit(features, stops, experiment) if has_effects else None
        row_effects = self.effects.compute_all_rows(features) if self.effects else None
        original_labels = features.labels
        features = features if row_effects is None else features.subtract_from_targets(row_effects)
        self.lookback_rows = compute_lag_lookback(experiment, task.panel.timeline)
        self.coefficients = []
        self.level_limits = []
        self.channels = [select_covariate_channels(features, target, stops) for target in range(features.n_targets)]
        for target, channels in enumerate(self.channels):
            origins, steps = self._sample_training_examples(features, stops, target, task.effort)
            builder = self.feature_builder_class(experiment, features, target, channels, row_effects)
            lag_features = builder.build_features(origins, steps)
            origin_rows = task.panel.get_flat_rows(origins)
            labels = original_labels[origin_rows + steps] - self._get_future_effects(
                features, row_effects, origin_rows + steps, origin_rows
            )
            labels = (labels[:, target] - lag_features.level) / lag_features.scale
            distinct_label_count = len(np.unique(origin_rows + steps))
            self.level_limits.append(
                np.abs(np.nan_to_num(lag_features.inputs[:, : lag_features.level_feature_count])).max(axis=0, initial=0)
            )
            self.coefficients.append(self._fit_linear(lag_features, labels, distinct_label_count))
            self.fit_residual_model(features, origins, lag_features, labels, distinct_label_count)

    def _get_future_effects(
        self, features: EncodedPanel, row_effects: np.ndarray | None, rows: np.ndarray, as_of_rows: np.ndarray
    ) -> np.ndarray:
        if self.effects is None or row_effects is None:
            return np.zeros((*rows.shape, 1), np.float32)
        return self.effects.gather_as_of(features, row_effects, rows, as_of_rows)

    def fit_residual_model(
        self,
        features: EncodedPanel,
        origins: Origins,
        lag_features: LagFeatures,
        labels: np.ndarray,
        distinct_label_count: int,
    ) -> None:
        """Hook that fits a subclass's model to the residuals of the target whose coefficients were just appended."""

    def _sample_training_examples(
        self, features: EncodedPanel, stops: np.ndarray, target: int, effort: float
    ) -> tuple[Origins, np.ndarray]:
        """Sample training origins, each with one forecast step whose label is observed."""
        experiment = self.experiment
        label_counts = np.maximum(stops - 1 - self.experiment.gap, 0)
        max_samples = max(int(effort * self.max_training_rows) // features.n_targets, min(self.max_training_rows, 5000))
        sample_count = min(max_samples, int(label_counts.sum()) * min(experiment.horizon, ROWS_PER_LABEL))
        position_draws, step_draws, series_draws = np.random.default_rng(experiment.seed).random((3, sample_count))
        series = np.searchsorted(np.cumsum(label_counts), np.sort(series_draws) * label_counts.sum(), "right")
        label_indices = (position_draws**RECENCY_EXPONENT * label_counts[series]).astype(int)
        step_offsets = (step_draws * np.minimum(experiment.horizon, label_indices + 1)).astype(int)
        origins = Origins(series, label_indices - step_offsets)
        steps = experiment.gap + 1 + step_offsets
        is_observed = ~np.isnan(features.labels[features.panel.get_flat_rows(origins) + steps, target])
        return origins[is_observed], steps[is_observed]

    def _compute_step_basis(self, steps: np.ndarray) -> np.ndarray:
        """Return interpolation weights, shape [row, knot], linear in log(step), with knots at the powers of 4."""
        first_step = self.experiment.gap + 1
        last_step = self.experiment.max_lead
        knots = np.log(
            np.unique(
                [
                    first_step,
                    *(step for step in 4 ** np.arange(7) if 1.5 * first_step < step < last_step / 1.5),
                    last_step,
                ]
            )
        )
        return np.stack([np.interp(np.log(steps), knots, unit_vector) for unit_vector in np.eye(len(knots))], 1).astype(
            np.float32
        )

    def _build_linear_terms(self, lag_features: LagFeatures, row_slice: slice = slice(None)) -> np.ndarray:
        terms = np.clip(lag_features.inputs[row_slice, : lag_features.linear_feature_count + 1], -MAX_INPUT, MAX_INPUT)
        terms[np.isnan(terms)] = 0
        terms[:, -1] = 1
        return terms

    def _fit_linear(self, lag_features: LagFeatures, labels: np.ndarray, distinct_label_count: int) -> np.ndarray:
        row_slice = slice(None, None, (len(labels) - 1) // MAX_LINEAR_ROWS + 1 or 1)
        terms = self._build_linear_terms(lag_features, row_slice)
        step_basis = self._compute_step_basis(lag_features.steps[row_slice])
        labels = labels[row_slice]
        scale = lag_features.scale[row_slice]
        design = (terms[:, None] * step_basis[:, :, None]).reshape(len(terms), step_basis.shape[1] * terms.shape[1])
        penalty = (
            np.eye(design.shape[1]) * (PENALTY + design.shape[1] / (4 * distinct_label_count + 1)) / step_basis.shape[1]
        )

        def solve_weighted_ridge(weight: np.ndarray, response: np.ndarray) -> np.ndarray:
            weight = weight / (weight.sum() + 1e-30)
            weighted = design * np.sqrt(weight)[:, None]
            return np.linalg.solve(weighted.T @ weighted + penalty, design.T @ (weight * response)).astype(np.float32)

        # Iteratively reweighted least squares approximates the least absolute error.
        median = solve_weighted_ridge(np.minimum(scale, 3) / np.maximum(np.abs(labels), 1), labels)
        for _ in range(3):
            median = solve_weighted_ridge(scale / np.maximum(np.abs(labels - design @ median), 0.1), labels)
        residuals = np.clip(labels - design @ median, -MAX_INPUT, MAX_INPUT)
        return np.column_stack(
            [median, median + solve_weighted_ridge(scale, residuals) if self.experiment.needs_mean else median]
        )

    def predict_linear(self, lag_features: LagFeatures, target: int) -> np.ndarray:
        """Return the outputs of the linear model, shape [row, (median, mean)]."""
        terms = self._build_linear_terms(lag_features)
        step_basis = self._compute_step_basis(lag_features.steps)
        terms[:, : lag_features.level_feature_count] = np.clip(
            terms[:, : lag_features.level_feature_count], -self.level_limits[target], self.level_limits[target]
        )
        weights = self.coefficients[target].reshape(step_basis.shape[1], terms.shape[1], 2).transpose(1, 0, 2)
        knot_outputs = (terms.astype(np.float64) @ weights.reshape(len(weights), -1)).reshape(*step_basis.shape, 2)
        return np.asarray(np.einsum("rk,rko->ro", step_basis, knot_outputs))

    def predict_rows(
        self, features: EncodedPanel, origins: Origins, lag_features: LagFeatures, target: int
    ) -> np.ndarray:
        """Return the outputs, shape [row, output], normalized by the level and scale of `lag_features`."""
        return self.predict_linear(lag_features, target)

    def predict_features(self, features: EncodedPanel, origins: Origins, steps: int) -> np.ndarray:
        row_effects = self.effects.compute_all_rows(features) if self.effects else None
        features = features if row_effects is None else features.subtract_from_targets(row_effects)
        chunk_size = CHUNK_ROWS // steps + 1
        target_outputs = []
        for target, channels in enumerate(self.channels):
            builder = self.feature_builder_class(self.experiment, features, target, channels, row_effects)
            chunk_outputs = []
            for start in range(0, len(origins), chunk_size):
                origin_indices = np.arange(len(origins))[start : start + chunk_size]
                repeated_origins = origins[np.repeat(origin_indices, steps)]
                lag_features = builder.build_features(
                    repeated_origins, np.tile(np.arange(1, steps + 1), len(origin_indices))
                )
                chunk_outputs.append(
                    self.predict_rows(features, repeated_origins, lag_features, target) * lag_features.scale[:, None]
                    + lag_features.level[:, None]
                )
            target_outputs.append(np.concatenate(chunk_outputs).reshape(len(origins), steps, -1))
        spans = features.get_spans(origins)
        effects = self._get_future_effects(features, row_effects, get_future_rows(np, spans, steps)[0], spans[:, :1])
        return np.asarray(np.stack(target_outputs, axis=2) + effects[..., None])

    def build_forecast(self, outputs: np.ndarray) -> Forecast:
        forecast = Forecast(outputs[..., 0])
        return forecast.with_means(outputs[..., 1]) if self.experiment.needs_mean else forecast

    def to_state(self) -> State:
        fitted_state = {
            "effects": self.effects and self.effects.to_state(),
            "channels": self.channels,
            "lines": self.coefficients,
        }
        return super().to_state() | fitted_state | {"pulls": self.level_limits, "rows_back": self.lookback_rows}

    def load_state(self, state: State) -> None:
        super().load_state(state)
        self.effects = state["effects"] and SeriesEffects.from_state(state["effects"])
        self.channels = state["channels"]
        self.coefficients = state["lines"]
        self.lookback_rows = state["rows_back"]
        self.level_limits = state["pulls"]

    def describe_choices(self) -> list[str]:
        return ["curves of covariates and calendar"] if self.effects else []

    def describe(self) -> str:
        effects_text = (
            f"{self.effects.weights.shape[1]:,} terms of covariates and calendar, then " if self.effects else ""
        )
        return (
            f"{self.experiment.model.type}: {effects_text}a linear model with {len(self.coefficients[0]):,} weights\n"
        )
