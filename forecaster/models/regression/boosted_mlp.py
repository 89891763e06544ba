"""The mean of boosted trees and perceptrons, all fitted to the residuals of the direct multi-step regression."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from forecaster.config import options
from forecaster.config.resolved import ResolvedExperiment
from forecaster.features.context_features import ContextFeatureBuilder
from forecaster.features.encoded_panel import EncodedPanel
from forecaster.features.lag_features import YEARLY_SOURCE
from forecaster.models.base import ModelFactory, State, Task
from forecaster.models.defaults import find_calendar_cycles
from forecaster.models.regression.gradient_boosting import GradientBoosting, ResidualExamples
from forecaster.models.regression.perceptron import QUANTILE_LEVELS, Perceptron, PerceptronSettings, compute_mean_errors
from forecaster.models.regression.quantile_interpolation import compute_logits

MAX_TREE_ROWS = 50_000
"""The cost of the trees grows with the rows, unlike a perceptron's, and more rows add little to the mean of both."""
MAX_OPTIONAL_FORECAST_VALUES = 40_000
"""For plots of the training rows, and for calibration between the scored origins. Each value is a row of features."""
LINEAR_OUTPUT_INDICES = [0, 1, *[0] * len(QUANTILE_LEVELS)]
"""For the median, the mean and each quantile, the output of the linear model that it corrects."""


class BoostedMlp(GradientBoosting):
    """The trees fit only the median. The perceptrons also give the offsets to the mean and the quantiles."""

    feature_builder_class = ContextFeatureBuilder
    fitted_levels = QUANTILE_LEVELS
    perceptrons: list[list[Perceptron]]
    """For each target; none if it has too few labels."""

    def __init__(self, experiment: ResolvedExperiment, model_factory: ModelFactory) -> None:
        super().__init__(experiment, model_factory)
        self.max_origins = min(self.max_origins, MAX_OPTIONAL_FORECAST_VALUES // experiment.max_lead + 1)

    def fit_features(self, features: EncodedPanel, task: Task, is_refit: bool) -> None:
        self.perceptrons = [[] for _ in range(features.n_targets)]
        self._effort = task.effort
        self._has_seen_year = "year" in find_calendar_cycles(task.panel.timeline, int(task.fold.training_lengths.max()))
        super().fit_features(features, task, is_refit)

    def fit_residuals(self, examples: ResidualExamples) -> None:
        model_options = self.options
        assert isinstance(model_options, options.BoostedMlp)
        if not self._has_seen_year:
            # The models would extrapolate to a time of year that they have not seen. They ignore a constant input.
            examples.inputs[:, np.array(examples.sources) == YEARLY_SOURCE] = 0
        rows = slice(None, None, math.ceil(len(examples.inputs) / (self._effort * MAX_TREE_ROWS)))
        tree_inputs = np.ascontiguousarray(examples.inputs[rows])
        self.fit_median_trees(
            replace(
                examples,
                inputs=tree_inputs,
                residuals=examples.residuals[rows],
                weights=np.array(examples.weights[rows]),
                distinct_label_count=min(examples.distinct_label_count, len(tree_inputs)),
            )
        )
        settings = PerceptronSettings(
            model_options.units, model_options.steps, examples.distinct_label_count, self.experiment.seed, self._effort
        )
        target = len(self.trees) - 1
        labels = examples.residuals[:, LINEAR_OUTPUT_INDICES]
        weights = examples.weights[:, None] * [1, self.experiment.needs_mean, *[1] * len(QUANTILE_LEVELS)]
        levels = [0.5, None, *QUANTILE_LEVELS]
        self.perceptrons[target] = [
            Perceptron.fit(examples.inputs, labels, weights, levels, replace(settings, seed=settings.seed + index))
            for index in range(math.ceil(self._effort * model_options.perceptrons))
        ]
        if self.experiment.needs_mean:
            errors = compute_mean_errors(partial(self._predict_corrections, target), examples.inputs, labels, weights)
            offsets = errors * [level is None for level in levels]
            self.perceptrons[target] = [perceptron.shift_outputs(offsets) for perceptron in self.perceptrons[target]]

    def _predict_corrections(self, target: int, inputs: np.ndarray) -> np.ndarray:
        if not (perceptrons := self.perceptrons[target]):
            logits = compute_logits(QUANTILE_LEVELS)
            return np.append([0, 0], logits / logits[-1])
        corrections = np.mean([perceptron.predict(inputs) for perceptron in perceptrons], axis=0)
        if median_trees := self.trees[target].get("median"):
            corrections += (median_trees.predict(inputs) - corrections[:, 0])[:, None] / (len(perceptrons) + 1)
        return np.asarray(corrections)

    def correct_linear_outputs(self, inputs: np.ndarray, linear_outputs: np.ndarray, target: int) -> np.ndarray:
        return np.asarray(linear_outputs[:, LINEAR_OUTPUT_INDICES] + self._predict_corrections(target, inputs))

    def to_state(self) -> State:
        states = [[perceptron.to_state() for perceptron in perceptrons] for perceptrons in self.perceptrons]
        return super().to_state() | {"perceptrons": states}

    def load_state(self, state: State) -> None:
        super().load_state(state)
        self.perceptrons = [list(map(Perceptron.from_state, states)) for states in state["perceptrons"]]

    def describe(self) -> str:
        count = sum(perceptron.parameter_count for perceptrons in self.perceptrons for perceptron in perceptrons)
        return f"{super().describe()}The trees are averaged with perceptrons of {count:,} weights.\n"
