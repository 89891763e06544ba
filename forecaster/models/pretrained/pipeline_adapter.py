"""One interface to the pipelines of the `chronos` package, whose generations differ in inputs, options and cost."""

import inspect
import warnings
from typing import Any

import numpy as np

ModelInput = dict[str, Any]
"""`target`, shape [target, step], and the dictionaries `past_covariates` and `future_covariates`."""

BATCH_SERIES = 32
"""Series in one forward pass. More are no faster on a CPU."""
SAMPLED_LEVELS = [step / 20 for step in range(1, 20)]
"""The levels to read from a model that draws sample paths. Its 20 paths resolve no finer ones."""
MAX_CHRONOS_2_CROSS_LEARNING_ROWS = 160
"""Cross-learning improves Chronos-2 up to this mean series length, and harms it on longer series."""
SYMMETRIC_PASS_COUNT = 2
"""Test-time augmentation also forecasts the negated series."""


class PipelineAdapter:
    """A loaded Chronos pipeline. What it supports is read from the pipeline, not from the model's name."""

    def __init__(self, pipeline: Any) -> None:
        self.pipeline = pipeline
        parameters = inspect.signature(pipeline.predict).parameters
        self.is_multivariate = "cross_learning" in parameters
        """Whether it reads several targets, covariates and other series together."""
        self._cross_learns_by_default = self.is_multivariate and parameters["cross_learning"].default
        self.has_augmentation = "symmetric_averaging" in parameters
        self.draws_samples = "num_samples" in parameters
        self.levels: list[float] = SAMPLED_LEVELS if self.draws_samples else list(pipeline.quantiles)
        self.max_context: int = pipeline.model_context_length
        self.patch_rows: int = pipeline.inner_model.config.chronos_config.get("input_patch_size", 1)
        self.parameter_count: int = pipeline.inner_model.num_parameters()

    def prefers_cross_learning(self, mean_length: float) -> bool:
        """Return whether series of `mean_length` rows gain from being read together. Chronos-3's always do."""
        return bool(self._cross_learns_by_default or mean_length <= MAX_CHRONOS_2_CROSS_LEARNING_ROWS)

    def estimate_costs(self, context_lengths: np.ndarray, steps: int, is_augmented: bool) -> np.ndarray:
        """Estimate the cost of forecasting one target or covariate.

        Args:
            context_lengths: The rows that each forecast reads, shape [origin].
            steps: The number of steps to forecast.
            is_augmented: Whether test-time augmentation is on.
        Returns:
            Tokens times parameters, shape [origin]. The time of a transformer on a CPU is proportional to it.
        """
        context_lengths = np.minimum(context_lengths, self.max_context)
        upsampling = np.ones(len(context_lengths))
        pass_count = 1
        if is_augmented and self.has_augmentation:
            upsampling[context_lengths <= self.pipeline.upsampling_max_history] = self.pipeline.upsampling_factor
            pass_count = SYMMETRIC_PASS_COUNT
        path_count = self.pipeline.model.config.num_samples if self.draws_samples else 1
        input_tokens = np.ceil(context_lengths * upsampling / self.patch_rows) + 1
        output_tokens = np.ceil(steps * upsampling / self.patch_rows) * path_count
        return np.asarray((input_tokens + output_tokens) * pass_count * self.parameter_count)

    def predict_quantiles(
        self,
        inputs: list[ModelInput],
        steps: int,
        levels: list[float],
        *,
        is_joint: bool,
        is_augmented: bool,
        differences_trends: bool,
    ) -> list[np.ndarray]:
        """Forecast each of `inputs`.

        Args:
            inputs: One input per origin. A model that is not multivariate reads only the targets, one at a time.
            steps: The number of steps to forecast.
            levels: The quantile levels.
            is_joint: Whether all of `inputs` are read together, by cross-learning.
            is_augmented: Whether to average over transformed copies of the series, if the model supports it.
            differences_trends: Whether those copies include the differences of a series with a trend.
        Returns:
            One array of shape [target, step, level] per input.
        """
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "We recommend keeping prediction length")
            if not self.is_multivariate:
                return [self._predict_targets(model_input["target"], steps, levels) for model_input in inputs]
            channel_count = sum(
                len(model_input["target"]) + len(model_input["past_covariates"]) for model_input in inputs
            )
            options = {"cross_learning": is_joint, "batch_size": channel_count if is_joint else BATCH_SERIES}
            if self.has_augmentation:
                options |= {
                    "symmetric_averaging": is_augmented,
                    "context_upsampling": is_augmented,
                    "trend_differencing": is_augmented and differences_trends,
                    # Bounds and rounding follow the config, and are applied after calibration.
                    "clip_nonnegative": False,
                    "snap_integers": False,
                }
            outputs, _ = self.pipeline.predict_quantiles(inputs, steps, levels, **options)
        return [output.float().numpy() for output in outputs]

    def _predict_targets(self, targets: np.ndarray, steps: int, levels: list[float]) -> np.ndarray:
        """Forecast each row of `targets`. A fixed seed makes sample paths independent of the other origins."""
        import torch

        with torch.random.fork_rng():
            torch.manual_seed(0)
            quantiles, _ = self.pipeline.predict_quantiles(torch.tensor(targets).float().contiguous(), steps, levels)
        return np.asarray(quantiles.float().numpy())
