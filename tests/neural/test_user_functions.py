"""User-defined build functions and loss functions."""

from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers, ops

import forecaster
from forecaster.config import functions
from tests.helpers import REPOSITORY_ROOT, make_weekly_series
from tests.neural.helpers import BASE_CONFIG

pytestmark = pytest.mark.usefixtures("without_report")
DOUBLING_LAYER = layers.Lambda(lambda values: 2 * values)


def clear_registered_functions(monkeypatch):
    monkeypatch.setattr(functions, "_registered_objects", {})


def test_function_of_builtin_layers_matches_the_builtin_model_and_loads_unregistered(monkeypatch, run_cli):
    def build(inputs, options):
        return layers.Dense(options.units, activation="relu")(layers.Flatten()(inputs.past))

    custom = forecaster.train(
        BASE_CONFIG | {"model": {"type": build, "units": 8}, "quantiles": [0.1, 0.9]}, make_weekly_series()
    )
    built_in = forecaster.train(BASE_CONFIG | {"quantiles": [0.1, 0.9]}, make_weekly_series())
    pd.testing.assert_frame_equal(custom.forecast, built_in.forecast, rtol=1e-4)
    clear_registered_functions(monkeypatch)
    pd.testing.assert_frame_equal(forecaster.predict(custom.path), custom.forecast, rtol=1e-5)
    assert run_cli("train", "--final", custom.path).code == 0
    result = run_cli(
        "train",
        custom.path / "config.yaml",
        "--data",
        REPOSITORY_ROOT / "data/seattle_weather.csv",
        "--set",
        "target=wind",
    )
    assert (result.code, "forecaster.register(build)" in result.err) == (2, True)


def test_custom_layer_function_must_be_registered_and_unchanged(monkeypatch):
    def make_build_function(power):
        def build(inputs, options):
            return layers.Lambda(lambda values: values**power)(layers.Flatten()(inputs.past))

        return build

    run = forecaster.train(BASE_CONFIG | {"model": make_build_function(2)}, make_weekly_series())
    assert functions.register_object(make_build_function(3)) != run.experiment.model.function
    forecaster.predict(run.path)
    clear_registered_functions(monkeypatch)
    with pytest.raises(forecaster.InputError, match=r"call forecaster.register\(build\)"):
        forecaster.predict(run.path)
    forecaster.register(make_build_function(2))
    pd.testing.assert_frame_equal(forecaster.predict(run.path), run.forecast, rtol=1e-5)
    forecaster.register(make_build_function(3))
    with pytest.raises(forecaster.InputError, match="builds other layers now"):
        forecaster.predict(run.path)


@pytest.mark.parametrize("is_frozen", [True, False])
@pytest.mark.slow
def test_weights_set_by_the_build_function_initialize_training_and_refit(is_frozen, monkeypatch):
    def build(inputs, options):
        layer = layers.Dense(4, name="given", trainable=not is_frozen)
        features = layer(layers.Flatten()(inputs.past))
        layer.set_weights([np.full((7, 4), 0.25), np.ones(4)])
        return features

    run = forecaster.train(
        BASE_CONFIG | {"model": build}, make_weekly_series(), overrides={"training.learning_rate": 1e-6}
    )
    clear_registered_functions(monkeypatch)
    for trained_run in (run, forecaster.train_final(run)):
        kernel = forecaster.load(trained_run)._predictor.model.network.get_layer("given").kernel
        np.testing.assert_allclose(kernel, 0.25, atol=1e-3)


@pytest.mark.slow
def test_layers_created_outside_the_build_function_are_not_modified():
    builtin_only, custom = (
        keras.Sequential([keras.Input((7, 1)), layer, layers.Dense(2)]) for layer in (layers.ReLU(), DOUBLING_LAYER)
    )
    initial_weights = builtin_only.get_weights()
    forecaster.train(BASE_CONFIG | {"model": lambda *_: builtin_only}, make_weekly_series())
    np.testing.assert_array_equal(builtin_only.get_weights()[0], initial_weights[0])
    with pytest.raises(forecaster.InputError, match="made outside it"):
        forecaster.train(BASE_CONFIG | {"model": lambda *_: custom}, make_weekly_series())


@pytest.mark.slow
def test_runs_are_grouped_as_seeds_only_if_their_architectures_match():
    def build(inputs, options):
        return layers.Dense(3, activation=activation)(layers.Flatten()(inputs.past))

    runs = []
    for seed, activation in enumerate(["relu", "relu", "tanh"]):  # noqa: B007
        runs.append(forecaster.train(BASE_CONFIG | {"model": build, "seed": seed}, make_weekly_series()))
    forecaster.compare(runs, out="table.md")
    assert [row.count("±") for row in Path("table.md").read_text().splitlines() if row.startswith("| build")] in (
        [0, 3],
        [3, 0],
    )


@pytest.mark.slow
def test_refit_requires_the_original_loss_function(monkeypatch):
    def make_pinball_loss(level):
        return lambda y, f: ops.maximum(level * (y - f), (level - 1) * (y - f))

    clear_registered_functions(monkeypatch)
    run = forecaster.train(BASE_CONFIG, make_weekly_series(), overrides={"training.loss": make_pinball_loss(0.9)})
    forecaster.register(make_pinball_loss(0.1))
    with pytest.raises(forecaster.InputError, match="not the one that the run was trained with"):
        forecaster.train_final(run)
    forecaster.register(make_pinball_loss(0.9), make_pinball_loss(0.1))
    assert len(forecaster.train_final(run).forecast) == 2


@pytest.mark.slow
def test_adapted_normalization_layer_is_exported():
    def build(inputs, options):
        (layer := layers.Normalization()).adapt(np.float32([3, 9]).reshape(2, 1, 1))
        return layer(inputs.past)

    run = forecaster.train(BASE_CONFIG | {"model": {"type": build, "head": "dense"}}, make_weekly_series())
    actual = run.keras_model()(make_weekly_series()["y"].to_numpy("float32")[None, -7:, None])
    np.testing.assert_allclose(np.ravel(actual), run.forecast["forecast"], rtol=1e-4)


def build_conv2d(inputs, options):
    return layers.Conv2D(3, (2, 1))(layers.Reshape((7, 1, 1))(inputs.past))


def build_compiled_model(inputs, options):
    (model := keras.Sequential([layers.Flatten(), layers.Dense(1)])).compile("sgd", "mae")
    return model


def build_encoder_decoder(inputs, options):
    _, *state = layers.GRU(3, return_state=True)(layers.Normalization()(inputs.past))
    return layers.GRU(3)(inputs.past, initial_state=state)


@pytest.mark.parametrize(
    "build", [build_encoder_decoder, build_conv2d, lambda *_: keras.Sequential([layers.Flatten(), layers.Dense(3)])]
)
@pytest.mark.slow
def test_common_keras_architectures_train_and_reload(build):
    run = forecaster.train(BASE_CONFIG | {"model": build, "split": {"val": 0}}, make_weekly_series())
    pd.testing.assert_frame_equal(forecaster.predict(run.path), run.forecast, rtol=1e-5)


class PerBatchCallback(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        pass


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({}, {"callbacks": [PerBatchCallback()]}, "acts on batches"),
        ({}, {"callbacks": [keras.callbacks.LambdaCallback(on_train_batch_end=print)]}, "acts on batches"),
        ({}, {"callbacks": [keras.callbacks.ModelCheckpoint("a.keras", save_freq=5)]}, "save_freq"),
        ({}, {"callbacks": [keras.callbacks.EarlyStopping]}, "an instance"),
        ({"model": "linear"}, {"callbacks": [keras.callbacks.EarlyStopping()]}, "no single network"),
        ({"model": "auto", "training": {"loss": keras.losses.Huber()}}, {}, "no single network"),
        ({"model": keras.Sequential([layers.Dense(1)])}, {}, "is a Keras model"),
        ({"model": lambda inputs, options: inputs.past}, {"jobs": 2}, "defined only in this process"),
        ({"model": build_compiled_model}, {}, "returns a compiled model"),
        ({"model": {"type": build_conv2d, "dropout": 0.5}}, {}, "makes no use of dropout"),
        ({"model": lambda inputs: inputs.past}, {}, "cannot be built: TypeError"),
        ({"training": {"loss": lambda y, f: np.abs(y - f)}}, {}, "Write it with keras.ops"),
    ],
)
def test_unsupported_keras_objects_are_rejected_with_the_cause(settings, options, message):
    with pytest.raises(forecaster.InputError, match=message):
        forecaster.train(BASE_CONFIG | settings, make_weekly_series(), **options)
