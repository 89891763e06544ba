import sys
from pathlib import Path

import numpy as np
import pytest

import forecaster
from forecaster import InputError
from forecaster.config import registry
from forecaster.pipeline.fitting import fit_predictor
from tests.helpers import REPOSITORY_ROOT, make_job, make_weekly_series

import forecaster.neural  # isort: skip
import keras  # isort: skip

FAST_CONFIG = {"target": "y", "model": "mine", "n_steps": 7, "training": {"epochs": 1}}

PLUGIN_TEMPLATE = """
import keras
from keras import constraints, layers, regularizers

from forecaster import Entry

MINE = Entry({name!r}, "A plug-in.", "my_models:build", revision={revision})


class Penalised(layers.Layer):
    def call(self, values):
        self.add_loss(keras.ops.mean(values**2))
        return values


def build(inputs, options):
    window = layers.Flatten()(inputs.past)
    return {features}
"""


@pytest.fixture
def install_plugin(monkeypatch):
    """Return a function that installs the package `my_models`, or replaces its code."""

    def write_package(features="layers.Dense(4)(window)", name="mine", revision=1, code=None, point="MINE"):
        Path("my_models.py").write_text(code or PLUGIN_TEMPLATE.format(features=features, name=name, revision=revision))
        Path("my_models-1.dist-info").mkdir(exist_ok=True)
        Path("my_models-1.dist-info/METADATA").write_text("Name: my_models\nVersion: 1\n")
        Path("my_models-1.dist-info/entry_points.txt").write_text(f"[forecaster.models]\nmine = my_models:{point}\n")
        monkeypatch.syspath_prepend(Path.cwd())
        clear_plugin_cache()

    def clear_plugin_cache():
        sys.modules.pop("my_models", None)
        registry._load_installed_models.cache_clear()

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield write_package
    clear_plugin_cache()


def test_documented_plugin_registers_a_model(install_plugin):
    install_plugin(
        code=(REPOSITORY_ROOT / "docs/models.md").read_text().split("```python\n")[1].split("```")[0], point="GATED"
    )
    run = forecaster.train(FAST_CONFIG | {"model": "gated"}, make_weekly_series())
    assert forecaster.predict(run)["forecast"].tolist() == pytest.approx(run.forecast["forecast"].tolist())
    assert "gated" in forecaster.list_models()["name"].tolist()


def test_regularizers_added_losses_and_constraints_match_keras_fit(install_plugin):
    dense = "layers.Dense(4, kernel_regularizer=regularizers.L2(0.5), kernel_constraint=constraints.MaxNorm(0.3))"
    install_plugin(f"Penalised()(layers.Dense(3, bias_constraint=constraints.NonNeg())({dense}(window)))")
    data = make_weekly_series(68).assign(y=lambda frame: (frame["y"] - 50) / 5)
    training = {"epochs": 2, "batch_size": 16, "learning_rate": 0.05, "optimizer": "sgd"}
    job = make_job(data, model="mine", n_steps=4, scaling="none", split={"val": 0, "test": 0}, training=training)
    trained_model = fit_predictor(job.experiment, job.panel, job.fold)[0].model

    reference = forecaster.neural.head.build_network(trained_model.options, trained_model.shape, job.experiment.seed)
    reference.compile(keras.optimizers.SGD(0.05), "mse")
    windows = np.lib.stride_tricks.sliding_window_view(data["y"].to_numpy("float32"), 5)
    for epoch in range(2):
        batch = windows[np.random.default_rng([job.experiment.seed, epoch]).permutation(64)]
        fit_result = reference.fit({"past": batch[:, :4, None]}, batch[:, 4:, None, None], 16, shuffle=False, verbose=0)
    assert trained_model.history[-1]["loss"] == pytest.approx(fit_result.history["loss"][0], rel=1e-4)
    for actual, expected in zip(trained_model.network.get_weights(), reference.get_weights(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-5)


def test_changed_plugin_is_rejected_unless_its_output_is_unchanged(install_plugin):
    first_layer, second_layer = "layers.Dense(7, name='a')", "layers.Dense(7, 'relu', name='b')"
    install_plugin(f"{second_layer}({first_layer}(window))")
    run = forecaster.train(FAST_CONFIG | {"scaling": "standard"}, make_weekly_series())
    for edit in [
        {"features": f"{first_layer}({second_layer}(window))"},
        {"features": f"{second_layer.replace('relu', 'tanh')}({first_layer}(window))"},
        {"features": f"{second_layer}({first_layer.replace('7', '8')}(window))"},
        {"features": f"{second_layer}({first_layer}(window))", "revision": 2},
    ]:
        install_plugin(**edit)
        with pytest.raises(InputError, match="mine has changed"):
            forecaster.predict(run)
    install_plugin(f"{second_layer}({first_layer}(layers.Identity()(window)))  # Tidied.")
    assert forecaster.predict(run)["forecast"].tolist() == pytest.approx(run.forecast["forecast"].tolist())
    install_plugin("layers.Dense()(window)")
    with pytest.raises(InputError, match=r"mine cannot be built: TypeError at .*my_models\.py:18"):
        forecaster.predict(run)


@pytest.mark.parametrize("features", ["layers.AveragePooling1D(30)(inputs.past)", "None", "1 / 0"])
def test_plugin_that_fails_to_build_is_rejected_with_the_cause(install_plugin, features):
    install_plugin(features)
    with pytest.raises(InputError, match=r"mine cannot be built.*n_steps, 7"):
        forecaster.train(FAST_CONFIG, make_weekly_series())


def test_name_conflict_or_import_error_affects_only_that_model(install_plugin):
    for plugin, model, message in [({"name": "lstm"}, "lstm", "Rename"), ({"code": "import absent"}, "mine", "absent")]:
        install_plugin(**plugin)
        for function in (
            lambda model=model: forecaster.check(FAST_CONFIG | {"model": model}, make_weekly_series()),
            forecaster.list_models,
        ):
            with pytest.raises(InputError, match=message):
                function()
        assert forecaster.check(FAST_CONFIG | {"model": "linear"}, make_weekly_series()).windows
