"""Ridge regression in closed form, with one set of weights for all series and targets."""

import numpy as np

from forecaster.config import options
from forecaster.core.future_covariates import get_future_rows
from forecaster.features.encoded_panel import EncodedPanel
from forecaster.features.windows import Windows, WindowShape, extract_labels
from forecaster.models.base import State, Task
from forecaster.models.regression.covariate_effects import PooledEffects, fit_candidate_effects, fit_effects
from forecaster.models.regression.ridge import DEFAULT_ALPHA, RidgeExamples, flatten_targets, solve_ridge
from forecaster.models.regression.window_model import WindowModel
from forecaster.splitting.origins import select_training_origins, select_validation_origins

ALPHAS = (10.0 ** np.arange(-7, 1.1, 0.5)).tolist()
MAX_VALUES = 60_000_000
WINDOWS_PER_INPUT = 200
MAX_COVARIATE_COLUMNS = 1024


class Linear(WindowModel):
    """`PooledEffects` models the future covariates, and the ridge regression forecasts the remainder."""

    alphas: list[float]
    """The ridge penalty of each output."""

    @property
    def options(self) -> options.Linear:
        assert isinstance(self.experiment.model, options.Linear)
        return self.experiment.model

    @property
    def median_flags(self) -> list[bool]:
        """For each output, whether it is a median or a mean."""
        return [self.experiment.training.loss != "mse", *[False] * self.shape.has_mean_output]

    @property
    def _covariate_lag_count(self) -> int:
        shape = self.shape
        return min(shape.n_steps, max(1, MAX_COVARIATE_COLUMNS // max(1, shape.n_past * shape.n_targets)))

    @property
    def example_value_count(self) -> int:
        """The number of input and label values in the examples of one window."""
        shape = self.shape
        covariate_value_count = shape.n_targets * (shape.n_past * self._covariate_lag_count + shape.n_static)
        return shape.n_targets * (shape.n_steps + covariate_value_count + shape.horizon)

    @property
    def values_per_window(self) -> int:
        return max(super().values_per_window, self.example_value_count)

    def fit_windows(self, features: EncodedPanel, task: Task, is_refit: bool) -> None:
        shape = self.shape
        stops = task.fold.train_end
        max_windows = min(
            MAX_VALUES // self.example_value_count + 1,
            int(task.effort * max(20_000, WINDOWS_PER_INPUT * shape.n_steps)),
        )
        origins = select_training_origins(task.fold, self.experiment, shape.horizon - 1)
        train_spans = features.get_spans(origins.subsample(max_windows), stops)
        val_spans = features.get_spans(
            select_validation_origins(task.fold, shape.horizon).subsample(max_windows // 4 + 1)
        )
        # If both a median and a mean are fitted, they share the effects that suit the median.
        median_flags = self.median_flags
        is_robust = median_flags[0] or not self.experiment.needs_mean
        if shape.n_future and is_refit and self.effects:
            previous = self.effects
            (self.effects,) = fit_effects(
                features, stops, previous.basis, previous.block_length, [previous.alpha], is_robust
            )
        elif shape.n_future:
            # The search costs six fits, so a reduced budget takes the default candidate, which a refit keeps.
            is_searched = bool(len(val_spans)) and task.effort == 1
            candidates = list(
                fit_candidate_effects(features, stops, self.experiment, self.options.curves, is_searched, is_robust)
            )
            # A fit on a sample of the windows is sufficient to rank the candidates.
            sampled_spans = [
                spans[:: len(spans) // (10 * shape.n_steps + 2000) + 1] for spans in (train_spans, val_spans)
            ]
            losses = [
                self._fit_best_alpha(
                    *self.build_examples(features, effects, sampled_spans), ALPHAS[8::2], False, median_flags[0]
                )[0]
                if is_searched
                else 0
                for effects in candidates
            ]
            self.effects = candidates[int(np.argmin(losses))]
        examples = self.build_examples(features, self.effects, [train_spans, val_spans])
        alpha_grid = [self.options.alpha] if self.options.alpha else ALPHAS if len(val_spans) else [DEFAULT_ALPHA]
        alpha_grids = [[alpha] for alpha in self.alphas] if is_refit else [alpha_grid] * len(median_flags)
        fits = [
            self._fit_best_alpha(*examples, alphas, is_median, is_median)
            for alphas, is_median in zip(alpha_grids, median_flags, strict=True)
        ]
        self.alphas = [fit[1] for fit in fits]
        self.weights = np.hstack([fit[2] for fit in fits])

    def _fit_best_alpha(
        self, train: RidgeExamples, val: RidgeExamples, alphas: list[float], is_robust: bool, is_median: bool
    ) -> tuple[float, float, np.ndarray]:
        """Return the lowest validation loss over `alphas`, with its penalty and weights."""
        # With instance normalization, an intercept captures the drift of the training period, which may not persist, or
        # the bias of covariate vintages, which does.
        fit_intercept = is_median or not self.shape.normalizes_windows or bool(self.shape.vintage_channels)
        solutions = solve_ridge(train, alphas, is_robust, fit_intercept=fit_intercept)
        losses = [
            np.sum(np.abs(val.compute_errors(weights)) ** (1 if is_median else 2), dtype=float) for weights in solutions
        ]
        best_index = int(np.argmin(losses))
        return float(losses[best_index]), alphas[best_index], solutions[best_index]

    def build_examples(
        self, features: EncodedPanel, effects: PooledEffects | None, spans: list[np.ndarray]
    ) -> tuple[RidgeExamples, RidgeExamples]:
        """Return the training and the validation examples, from the two arrays in `spans`."""
        row_effects = effects.compute_all_rows(features) if effects else None
        horizon = self.shape.horizon
        original_labels = features.labels
        features = features if row_effects is None else features.subtract_from_targets(row_effects)

        def build_batch_examples(batch: np.ndarray) -> RidgeExamples:
            windows = features.build_windows(batch, self.shape)
            labels, label_mask = extract_labels(np, original_labels, batch, horizon)
            if effects and row_effects is not None:
                labels -= label_mask * effects.gather_as_of(
                    features, row_effects, get_future_rows(np, batch, horizon)[0], batch[:, :1]
                )
            return RidgeExamples.from_windows(self.build_design_matrix(windows), windows, labels, label_mask)

        split_examples = (
            [build_batch_examples(batch) for batch in self.split_batches(split_spans)]
            for split_spans in spans
            if len(split_spans)
        )
        train, *val = (
            RidgeExamples(*map(np.concatenate, zip(*batch_examples, strict=True))) for batch_examples in split_examples
        )
        return train, val[0] if val else RidgeExamples(*(values[:0] for values in train))

    def build_design_matrix(self, windows: Windows) -> np.ndarray:
        """Return the target's history, the past and static covariates with per-target weights, and a constant."""
        shape = self.shape
        target_history = flatten_targets(windows.past[:, :, : shape.n_targets]) * compute_recency_factors(shape)
        past_covariates = windows.past[:, :, shape.n_targets : shape.n_targets + shape.n_past]
        covariates = np.hstack(
            [past_covariates[:, -self._covariate_lag_count :].reshape(len(past_covariates), -1), windows.static]
        )
        if not covariates.size:
            return np.hstack([target_history, np.ones_like(target_history[:, :1])])
        # Shape [window, target, target of the weights, value]: block-diagonal in the two target axes.
        blocks = (covariates[:, None] / windows.scale[:, 0, :, None])[:, :, None] * np.eye(
            shape.n_targets, dtype=np.float32
        )[..., None]
        return np.hstack([target_history, blocks.reshape(len(target_history), -1), np.ones_like(target_history[:, :1])])

    def predict_windows(self, windows: Windows) -> np.ndarray:
        outputs = self.build_design_matrix(windows).astype(np.float64) @ self.weights
        shape = self.shape
        return np.asarray(outputs.reshape(-1, shape.n_targets, shape.n_outputs, shape.horizon).transpose(0, 3, 1, 2))

    def to_state(self) -> State:
        return super().to_state() | {
            "weights": self.weights,
            "alphas": self.alphas,
            "effects": self.effects and self.effects.to_state(),
        }

    def load_state(self, state: State) -> None:
        super().load_state(state)
        self.weights = state["weights"]
        self.alphas = state["alphas"]
        effects = state["effects"]
        self.effects = effects and PooledEffects.from_state(effects)

    def describe_choices(self) -> list[str]:
        return [f"ridge penalty {self.alphas[-1]:.2g}"]

    def describe(self) -> str:
        input_count, output_count = self.weights.shape
        parameter_count = self.weights.size + (self.effects.weights.size if self.effects else 0)
        return (
            f"linear: {input_count:,} inputs to {output_count:,} outputs, penalty {self.alphas[-1]:.2g}\n"
            f"Total params: {parameter_count:,}\n"
        )


def compute_recency_factors(shape: WindowShape) -> np.ndarray:
    """Return a factor per input step. Older steps are scaled down, so the penalty shrinks their weights more."""
    age = np.arange(shape.n_steps, dtype=np.float32)[::-1] / max(shape.season, shape.n_steps / 16)
    decay = 1 / (1 + age)
    return np.asarray(np.sqrt(decay / decay.mean()))
