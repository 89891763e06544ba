"""Adapts any Keras architecture to the `Model` protocol."""

import json
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from forecaster.config.functions import FUNCTION_PREFIX, get_registered_object
from forecaster.config.options import FunctionOptions, NetworkOptions
from forecaster.config.registry import BUILT_IN_MODELS, get_model_entry
from forecaster.config.training import MEDIAN_LOSSES
from forecaster.errors import InputError, TrainingError
from forecaster.features.encoded_panel import EncodedPanel
from forecaster.features.windows import Windows, extract_labels
from forecaster.models.base import State, Task
from forecaster.models.regression.covariate_effects import PooledEffects, fit_effects
from forecaster.models.regression.dominant_effects import fit_dominant_effects
from forecaster.models.regression.window_model import WindowModel
from forecaster.neural.backends.tensorflow.bfloat16 import is_bfloat16_faster, is_bfloat16_precise_enough
from forecaster.neural.backends.tensorflow.inference import InferenceRunner
from forecaster.neural.callbacks import KerasCallbackRunner
from forecaster.neural.head import build_network, get_builder_name, initialize_linear_path, select_network_inputs
from forecaster.neural.trainer import Trainer
from forecaster.neural.training_step import MAX_BATCHES, EngineSpecification, TrainingEngine, get_cached_engine
from forecaster.neural.user_functions import build_user_network, compute_loss_probe, describe_architecture
from forecaster.neural.weights import (
    assign_named_weights,
    assign_weight_vector,
    compute_output_probe,
    get_named_weights,
    get_weight_vector,
)
from forecaster.splitting.origins import select_training_origins, select_validation_origins

MAX_SAMPLE_VALUES = 4_000_000
MAX_BIAS_CORRECTION_WINDOWS = 8000
MIN_VAL_WINDOWS = 1024
MIN_VAL_STEPS = 100_000
PROBE_TOLERANCE = 2e-3


def _are_probes_close(actual: np.ndarray, expected: np.ndarray) -> bool:
    tolerance = PROBE_TOLERANCE * np.nan_to_num(expected).std() + 1e-6
    return np.allclose(actual, expected, PROBE_TOLERANCE, tolerance, equal_nan=True)


class NeuralModel(WindowModel):
    """A `WindowModel` that trains and runs a Keras network."""

    network: Any
    graph: str | None = None
    """The serialized network, which replaces a user's build function if that used only Keras' built-in layers."""
    initial_weights: np.ndarray | None = None
    """The possibly pretrained weights from a user's build function, for a refit from `graph`."""
    loss_probe: np.ndarray | None = None
    _inference_runner: InferenceRunner | None = None
    learning_rate_factors: list[float]
    """The learning-rate multiplier of each epoch up to the selected one."""

    @property
    def options(self) -> NetworkOptions:
        assert isinstance(self.experiment.model, NetworkOptions)
        return self.experiment.model

    def fit_features(self, features: EncodedPanel, task: Task, is_refit: bool) -> None:
        experiment = self.experiment
        has_curves = experiment.covariates.future and experiment.scaling == "window" and self.options.head == "residual"
        stops = task.fold.train_end
        if is_refit and (previous := self.effects):
            (self.effects,) = fit_effects(
                features, stops, previous.basis, previous.block_length, [previous.alpha], False
            )
        elif has_curves and not is_refit and not features.vintage_channels:
            self.effects = fit_dominant_effects(features, stops, experiment)
        if self.effects:
            features = features.subtract_from_targets(self.effects.compute_all_rows(features))
        super().fit_features(features, task, is_refit)

    def fit_windows(self, features: EncodedPanel, task: Task, is_refit: bool) -> None:
        """Train the network.

        Args:
            features: The encoded panel.
            task: Provides the fold and the hooks.
            is_refit: Whether to reuse the epoch count and learning-rate factors of the previous fit.
        Raises:
            TrainingError: If the loss is not finite, or memory runs out.
        """
        experiment = self.experiment
        shape = self.shape
        training = self.experiment.training
        gap = min(experiment.gap, shape.horizon - 1)
        train_stops = task.fold.train_end
        train_origins = select_training_origins(task.fold, experiment, gap)
        batch_size = min(training.batch_size, 1 << (len(train_origins) - 1).bit_length())
        replay_factors = self.learning_rate_factors if is_refit else None
        self._validate_and_store_loss_probe(compute_loss_probe(experiment, shape))
        if replay_factors and training.refit == "onward":
            replay_factors = [replay_factors[-1]] * -(-len(replay_factors) // 2)
            experiment = experiment.with_seed_offset(1).copy_with_changes(
                training=training.copy_with_changes(
                    epochs=len(replay_factors), time_limit=training.time_limit and training.time_limit / 2
                ),
            )
        else:
            self._initialize_network(features, task)
        specification = EngineSpecification(
            json.dumps({"model": self.options.model_dump(mode="json")}),
            self.graph,
            shape,
            gap,
            batch_size,
            training.optimizer,
            training.loss,
            training.weight_decay,
            training.clip_norm,
            bool(training.weight_averaging),
            training.precision == "auto" and is_bfloat16_faster() and is_bfloat16_precise_enough(features, shape),
        )
        # Subsample the validation windows, so that they cost a small fraction of an epoch for any data size.
        windows_per_epoch = training.steps_per_epoch * batch_size if training.steps_per_epoch else len(train_origins)
        max_val_windows = min(
            MAX_BATCHES * batch_size,
            max(min(MIN_VAL_WINDOWS, MIN_VAL_STEPS // shape.horizon + 1), windows_per_epoch // 4),
        )
        val_spans = features.get_spans(select_validation_origins(task.fold, shape.horizon).subsample(max_val_windows))
        try:
            # User-defined code may read variables that changed since the last run, so it is always traced again.
            has_user_code = experiment.has_custom_loss or (isinstance(self.options, FunctionOptions) and not self.graph)
            engine = (
                TrainingEngine(specification)
                if has_user_code
                else get_cached_engine(specification, get_model_entry(self.options).load_builder())
            )
            trainer = Trainer(
                engine, experiment, features, train_origins, train_stops, val_spans, task.hooks, replay_factors
            )
            if experiment.callbacks.keras and not is_refit:
                callbacks = list(map(get_registered_object, experiment.callbacks.keras))
                steps_per_epoch = -(-windows_per_epoch // batch_size)
                trainer.callbacks = KerasCallbackRunner(
                    callbacks, self.network, engine.optimizer, training.epochs, steps_per_epoch
                )
            task.hooks.on_note(f"Training on {engine.device_name}.")
            progress = trainer.run_epochs(engine.create_initial_state(self.network))
        except tf.errors.ResourceExhaustedError:
            raise TrainingError(
                "Training ran out of memory, or of space in the temporary directory. "
                "Free some, or lower training.batch_size, n_steps or the model's size."
            ) from None
        assign_weight_vector(self.network, np.asarray(progress.weights))
        if self.options.head == "residual" and experiment.needs_mean and training.loss in ("mse", *MEDIAN_LOSSES):
            self._correct_mean_bias(features, task)
        self.history = progress.history
        self.notices = [
            f"XLA could not be used, so training was several times slower: {xla_error}"
            for xla_error in engine.xla_errors[:1]
        ]
        if not is_refit:
            self.learning_rate_factors = progress.learning_rate_factors[: progress.selected_epoch]
            self.epochs_run = len(progress.history)

    def _validate_and_store_loss_probe(self, loss_probe: np.ndarray | None) -> None:
        if (
            loss_probe is not None
            and self.loss_probe is not None
            and not _are_probes_close(loss_probe, self.loss_probe)
        ):
            raise InputError(
                f"The loss {self.experiment.training.loss.removeprefix(FUNCTION_PREFIX)} is not the one that the "
                "run was trained with. Pass that one to forecaster.register, or train again."
            )
        self.loss_probe = loss_probe

    def _initialize_network(self, features: EncodedPanel, task: Task) -> None:
        training = self.experiment.training
        if isinstance(self.options, FunctionOptions) and not self.graph:
            self.network, self.graph = build_user_network(self.options, self.shape, self.experiment.seed)
            self.initial_weights = get_weight_vector(self.network) if self.graph else None
        else:
            self.network = build_network(self.options, self.shape, self.experiment.seed, self.graph)
            if self.initial_weights is not None:
                assign_weight_vector(self.network, self.initial_weights)
        if self.options.head == "residual":
            initialize_linear_path(self.network, *self._sample_training_windows(features, task), training.loss != "mse")

    def _sample_training_windows(self, features: EncodedPanel, task: Task) -> tuple[Windows, np.ndarray, np.ndarray]:
        """Return a subsample of the training windows, their labels, and the mask of observed labels."""
        shape = self.shape
        origins = select_training_origins(task.fold, self.experiment, shape.horizon - 1)
        max_windows = min(20_000, MAX_SAMPLE_VALUES // ((shape.n_steps + shape.horizon) * shape.n_channels) + 1)
        spans = features.get_spans(origins.subsample(max_windows), task.fold.train_end)
        return features.build_windows(spans, shape), *extract_labels(np, features.labels, spans, shape.horizon)

    def _correct_mean_bias(self, features: EncodedPanel, task: Task) -> None:
        """Shift the mean output's bias so that the mean training error is zero.

        Stochastic updates on skewed errors end a few percent below the mean, which accumulates over a lead time.
        """
        windows, labels, is_observed = self._sample_training_windows(features, task)
        subsample = slice(None, None, len(labels) // MAX_BIAS_CORRECTION_WINDOWS + 1)
        windows = Windows(*(array[subsample] for array in windows))
        errors = (
            labels[subsample] - windows.level - self.predict_windows(windows)[..., -1] * windows.scale
        ) * is_observed[subsample]
        mean_error = errors.sum() / max((windows.scale * is_observed[subsample]).sum(), 1e-9)
        bias = self.network.get_layer("mean_path" if self.shape.has_mean_output else "linear_path").bias
        bias.assign(bias + np.float32(mean_error))

    def predict_windows(self, windows: Windows) -> np.ndarray:
        if self._inference_runner is None or self._inference_runner.network is not self.network:
            self._inference_runner = InferenceRunner(self.network)
        return self._inference_runner(select_network_inputs(windows, self.shape))

    def to_state(self) -> State:
        return super().to_state() | {
            "weights": {name: np.asarray(weight.numpy()) for name, weight in get_named_weights(self.network).items()},
            "graph": self.graph,
            "start": self.initial_weights,
            "loss_probe": self.loss_probe,
            "probe": self._compute_output_probe(),
            "factors": self.learning_rate_factors,
            "epochs_run": self.epochs_run,
            "effects": self.effects and self.effects.to_state(),
        }

    def _compute_output_probe(self) -> np.ndarray | None:
        """Return the output fingerprint of a user-defined network.

        It is None for built-in networks, which regression tests cover, and for networks with random outputs.
        """
        if self.options.type in BUILT_IN_MODELS:
            return None
        outputs = compute_output_probe(self.network)
        return outputs if np.array_equal(outputs, compute_output_probe(self.network), equal_nan=True) else None

    def load_state(self, state: State) -> None:
        super().load_state(state)
        self.learning_rate_factors = state["factors"]
        self.epochs_run = state["epochs_run"]
        self.effects = state["effects"] and PooledEffects.from_state(state["effects"])
        if isinstance(self.options, FunctionOptions):
            self.graph = state["graph"]
            self.initial_weights = state["start"]
        self.loss_probe = state["loss_probe"] if self.experiment.has_custom_loss else None
        self.network = network = build_network(self.options, self.shape, self.experiment.seed, self.graph)
        named_weights = state["weights"]
        expected_probe = state["probe"]
        has_matching_weights = (
            assign_named_weights(network, named_weights)
            if named_weights
            else assign_weight_vector(network, state["unnamed_weights"])
        )
        if not has_matching_weights or (
            expected_probe is not None and not _are_probes_close(compute_output_probe(network), expected_probe)
        ):
            raise InputError(
                f"The model {self.options.label} has changed since the run was trained: "
                f"{get_builder_name(self.options)} builds other layers now. Restore that code, or train again."
            )

    def describe_choices(self) -> list[str]:
        lines = [f"weights of epoch {len(self.learning_rate_factors)} of {self.epochs_run}"]
        if self.options.type not in BUILT_IN_MODELS and self.options.head == "residual":
            lines.append("a linear model of the window is added to your layers; `head: dense` leaves it out")
        if self.effects:
            lines.append("curves of the future covariates explain most changes, so the network forecasts the remainder")
        return lines

    def get_user_code_fingerprint(self) -> str:
        architecture = describe_architecture(self.network) if isinstance(self.options, FunctionOptions) else ""
        return architecture + ("" if self.loss_probe is None else " ".join(f"{loss:.3g}" for loss in self.loss_probe))

    def describe(self) -> str:
        rows = [("Layer", "Output shape", "Params")]
        rows += [
            (type(layer).__name__, str(keras.tree.flatten(layer.output)[0].shape), f"{layer.count_params():,}")
            for layer in self.network.layers
        ]
        table = "".join(f"{name:<24}{shape:<28}{parameter_count:>12}\n" for name, shape, parameter_count in rows)
        return f"{self.options.label}\n{table}Total params: {self.network.count_params():,}\n"
