"""LightGBM fitted to the residuals of the direct multi-step regression."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from forecaster.config import options
from forecaster.core.forecast import Forecast
from forecaster.core.labels import find_name_indices
from forecaster.core.panel import Origins
from forecaster.features.encoded_panel import EncodedPanel
from forecaster.features.lag_features import LagFeatures
from forecaster.models.base import State, Task
from forecaster.models.regression.direct_multistep import MAX_INPUT, DirectMultistep
from forecaster.models.regression.quantile_interpolation import add_interpolated_quantiles
from forecaster.models.regression.tree_serialization import ValidatedTrees, lightgbm

MIN_LABELS_PER_LEAF = 20
MAX_SERIES_FOR_ID_FEATURE = 50
"""Up to this series count, the series index is an input of the trees."""
OUTER_QUANTILE = 0.9
MAX_AUXILIARY_ROWS = 30_000
LIGHTGBM_PARAMETERS = {
    "max_bin": 63,
    "bin_construct_sample_cnt": 20_000,
    "feature_fraction": 0.5,
    "feature_pre_filter": False,
    "min_sum_hessian_in_leaf": 0,
    "force_col_wise": True,
    "deterministic": True,
    "num_threads": 1,
    "verbose": -1,
}


@dataclass(frozen=True)
class ResidualExamples:
    """The training rows of one target, for a model of what the linear model leaves."""

    inputs: np.ndarray
    residuals: np.ndarray
    """Shape [row, (of the median, of the mean)]."""
    weights: np.ndarray
    distinct_label_count: int
    sources: list[str]
    """The name of each input's source."""


def _build_l1_objective(labels: np.ndarray, weight: np.ndarray) -> Callable[..., tuple[np.ndarray, np.ndarray]]:
    """Build an L1 objective as reweighted least squares, which takes half the time of LightGBM's built-in one."""
    min_error = np.float32(0.3 * np.median(np.abs(labels)) + 0.01 * np.mean(np.abs(labels)) + 1e-9)

    def compute_derivatives(predictions: np.ndarray, _: object) -> tuple[np.ndarray, np.ndarray]:
        errors = predictions.astype(np.float32) - labels
        hessian = weight / np.maximum(np.abs(errors), min_error)
        return errors * hessian, hessian

    return compute_derivatives


class GradientBoosting(DirectMultistep):
    fitted_levels: tuple[float, ...] = (1 - OUTER_QUANTILE, OUTER_QUANTILE)
    """The quantile levels of the outputs after the median and the mean."""
    trees: list[dict[str, ValidatedTrees]]
    """For each target, the trees of the median, and those of the offsets to the mean and the outer quantiles."""
    gains: dict[str, float]
    static_categories: dict[str, list[str]]
    """The categories of each static column."""
    series_ids: list[str]

    @property
    def options(self) -> options.Boosted:
        assert isinstance(self.experiment.model, options.Boosted)
        return self.experiment.model

    @property
    def max_training_rows(self) -> int:
        return self.options.rows

    def fit_features(self, features: EncodedPanel, task: Task, is_refit: bool) -> None:
        panel = task.panel
        self.trees = []
        self.gains = {}
        self.static_categories = {name: panel.categories[name] for name in panel.static if name in panel.categories}
        self.series_ids = panel.ids if len(panel.ids) <= MAX_SERIES_FOR_ID_FEATURE else []
        super().fit_features(features, task, is_refit)

    def build_residual_inputs(
        self, features: EncodedPanel, origins: Origins, lag_features: LagFeatures, linear_outputs: np.ndarray
    ) -> np.ndarray:
        """Return the lag features, the linear model's median and the static covariates, shape [row, input]."""
        panel = features.panel
        static_features = [find_name_indices(panel.ids, self.series_ids)]
        for name, values in panel.static.items():
            if name in self.static_categories:
                codes = pd.Index(self.static_categories[name]).get_indexer([*panel.categories[name], None])
                values = codes[np.nan_to_num(values, nan=-1).astype(int)]
            static_features.append(values)
        return np.hstack(
            [lag_features.inputs, linear_outputs[:, :1], np.transpose(static_features)[origins.series]],
            dtype=np.float32,
        )

    def fit_residual_model(
        self,
        features: EncodedPanel,
        origins: Origins,
        lag_features: LagFeatures,
        labels: np.ndarray,
        distinct_label_count: int,
    ) -> None:
        linear_outputs = self.predict_linear(lag_features, len(self.trees))
        self.trees.append({})
        if distinct_label_count >= 2 * MIN_LABELS_PER_LEAF:
            examples = ResidualExamples(
                self.build_residual_inputs(features, origins, lag_features, linear_outputs),
                (labels[:, None] - linear_outputs).astype(np.float32),
                lag_features.scale,
                distinct_label_count,
                [*lag_features.sources, lag_features.sources[0], "(series)", *features.panel.static],
            )
            self.fit_residuals(examples)

    def fit_residuals(self, examples: ResidualExamples) -> None:
        """Fit the last target's trees."""
        if (dataset := self.fit_median_trees(examples)) is not None:
            self._fit_auxiliary_trees(examples, dataset)

    def _get_parameters(self, examples: ResidualExamples) -> dict[str, Any]:
        return LIGHTGBM_PARAMETERS | {
            "seed": self.experiment.seed,
            "num_leaves": self.options.leaves,
            "min_data_in_leaf": MIN_LABELS_PER_LEAF * len(examples.inputs) // examples.distinct_label_count,
            "learning_rate": self.options.learning_rate,
        }

    def fit_median_trees(self, examples: ResidualExamples) -> lightgbm.Dataset | None:
        """Fit the last target's median. Return the binned inputs, or None if they are all constant."""
        parameters = self._get_parameters(examples)
        input_count = examples.inputs.shape[1]
        residuals = np.array(examples.residuals[:, 0])
        dataset = lightgbm.Dataset(
            examples.inputs, residuals, weight=examples.weights, params=parameters, free_raw_data=False
        ).construct()
        if not any(map(dataset.feature_num_bin, range(input_count))):
            return None
        objective = {"objective": _build_l1_objective(residuals, examples.weights)}
        booster = lightgbm.train(parameters | objective, dataset, self.options.trees, keep_training_booster=True)
        self.trees[-1]["median"] = ValidatedTrees(booster.model_to_string(), input_count)
        for source, gain in zip(examples.sources, booster.feature_importance("gain").tolist(), strict=True):
            self.gains[source] = self.gains.get(source, 0) + gain
        return dataset

    def _fit_auxiliary_trees(self, examples: ResidualExamples, dataset: lightgbm.Dataset) -> None:
        """Fit the offsets from the median to the mean and to the outer quantiles, on a sample of the rows."""
        trees = self.trees[-1]
        sample_indices = np.arange(len(examples.inputs))[:: (len(examples.inputs) - 1) // MAX_AUXILIARY_ROWS + 1]
        inputs = examples.inputs[sample_indices]
        residuals, mean_residuals = examples.residuals[sample_indices].T - trees["median"].predict(inputs)
        dataset = dataset.subset(sample_indices.tolist()).construct()
        rows_per_label = max(1, len(sample_indices) // examples.distinct_label_count)
        parameters = self._get_parameters(examples) | {
            "num_leaves": min(self.options.leaves, 15),
            "min_data_in_leaf": 2 * MIN_LABELS_PER_LEAF * rows_per_label,
        }

        def fit_auxiliary_trees(name: str, response: np.ndarray, tree_count: int, **overrides: Any) -> None:
            booster = lightgbm.train(
                parameters | overrides, dataset.set_label(response), tree_count, keep_training_booster=True
            )
            trees[name] = ValidatedTrees(booster.model_to_string(), inputs.shape[1])

        if self.experiment.needs_mean:
            fit_auxiliary_trees("mean", np.clip(mean_residuals, -MAX_INPUT, MAX_INPUT), 25, objective="l2")
        if self.experiment.quantiles:
            # Error scales vary multiplicatively between rows, so the log scale is fitted first, then the quantiles of
            # the standardized residuals.
            mean_absolute_residual = np.mean(np.abs(residuals)) + 1e-9
            fit_auxiliary_trees(
                "size",
                np.clip(np.abs(residuals), 0.02 * mean_absolute_residual, 20 * mean_absolute_residual),
                40,
                objective="poisson",
                learning_rate=0.3,
                poisson_max_delta_step=0.3,
            )
            residuals = residuals / np.exp(trees["size"].predict(inputs))
            for name, level in {"low": 1 - OUTER_QUANTILE, "high": OUTER_QUANTILE}.items():
                fit_auxiliary_trees(name, residuals, 12, objective="quantile", alpha=level, learning_rate=0.15)

    def predict_rows(
        self, features: EncodedPanel, origins: Origins, lag_features: LagFeatures, target: int
    ) -> np.ndarray:
        linear_outputs = self.predict_linear(lag_features, target)
        inputs = np.ascontiguousarray(self.build_residual_inputs(features, origins, lag_features, linear_outputs))
        return self.correct_linear_outputs(inputs, linear_outputs, target)

    def correct_linear_outputs(self, inputs: np.ndarray, linear_outputs: np.ndarray, target: int) -> np.ndarray:
        """Return the median, the mean and the quantiles at `fitted_levels`, shape [row, output]."""
        tree_outputs = {name: trees.predict(inputs) for name, trees in self.trees[target].items()}
        median, mean = linear_outputs.T + tree_outputs.get("median", 0)
        error_scale = np.exp(tree_outputs.get("size", 0))
        low = median + error_scale * np.minimum(tree_outputs.get("low", -1), 0)
        high = median + error_scale * np.maximum(tree_outputs.get("high", 1), 0)
        return np.column_stack([median, mean + tree_outputs.get("mean", 0), low, high])

    def build_forecast(self, outputs: np.ndarray) -> Forecast:
        return add_interpolated_quantiles(
            super().build_forecast(outputs), outputs[..., 2:], self.fitted_levels, self.experiment.quantiles
        )

    def to_state(self) -> State:
        trees = [
            {name: {"text": model.text, "width": model.feature_count} for name, model in target_trees.items()}
            for target_trees in self.trees
        ]
        return super().to_state() | {
            "trees": trees,
            "named": self.series_ids,
            "gains": list(self.gains.items()),
            "groups": list(self.static_categories.items()),
        }

    def load_state(self, state: State) -> None:
        super().load_state(state)
        self.trees = [
            {
                name: ValidatedTrees(tree_state["text"], tree_state["width"])
                for name, tree_state in target_states.items()
            }
            for target_states in state["trees"]
        ]
        self.gains = dict(state["gains"])
        self.static_categories = dict(state["groups"])
        self.series_ids = state["named"]

    def _compute_gain_shares(self) -> list[tuple[str, float]]:
        return [(name, gain / sum(self.gains.values())) for name, gain in Counter(self.gains).most_common() if gain]

    def describe_choices(self) -> list[str]:
        top_inputs = [name for name, _ in self._compute_gain_shares()[:3]]
        return [*super().describe_choices(), *([f"trees gain most from {', '.join(top_inputs)}"] if top_inputs else [])]

    def describe(self) -> str:
        table = "".join(f"{name:<40}{share:>8.1%}\n" for name, share in self._compute_gain_shares())
        return f"{super().describe()}Then {self.options.trees} trees. Each input's share of their gain:\n{table}"
