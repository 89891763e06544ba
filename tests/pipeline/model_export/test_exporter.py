import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster import ForecasterError, InputError
from forecaster.config.registry import BUILT_IN_MODELS
from forecaster.neural.network import NeuralModel
from forecaster.pipeline.model_export.exporter import build_standalone_keras_model
from tests.helpers import SHOP_SETTINGS, TINY_MLP_SETTINGS, make_long_table, make_shop_data, make_weekly_series

import keras  # isort: skip

pytestmark = pytest.mark.usefixtures("without_report")
SINGLE_SERIES_CONFIG = {"target": "y", "horizon": 3} | TINY_MLP_SETTINGS

LAYER_LIST = [
    {"type": "Conv1D", "filters": 4, "kernel_size": 2, "padding": "causal", "dilation_rate": 2, "activation": "gelu"},
    {"type": "BatchNormalization"},
    {"type": "SpatialDropout1D", "rate": 0.1},
    {"type": "MaxPooling1D"},
    {"type": "GRU", "units": 3, "bidirectional": True, "return_sequences": True, "activation": "gelu"},
    {"type": "Dense", "units": 4, "activation": "silu"},
    {"type": "AveragePooling1D", "pool_size": 2},
    {"type": "LayerNormalization"},
    {"type": "GlobalMaxPooling1D"},
    {"type": "Dropout", "rate": 0.1},
]

STANDALONE_SCRIPT = """
import json, sys
from pathlib import Path

sys.modules["forecaster"] = None
import keras, numpy as np, onnxruntime

for path in Path().glob("*.keras"):
    inputs = dict(np.load(path.with_suffix(".npz")))
    session = onnxruntime.InferenceSession(path.with_suffix(".onnx"))
    assert [tensor.name for tensor in session.get_inputs()] == list(inputs)
    assert session.get_inputs()[0].shape == ["batch", *inputs["history"].shape[1:]]
    assert len(json.loads(session.get_modelmeta().custom_metadata_map["series"])) == len(inputs["history"])
    model = keras.saving.load_model(path, safe_mode=True)
    assert [tensor.name for tensor in model.inputs] == list(inputs)
    outputs = keras.tree.flatten(model(inputs))[0], session.run(None, inputs)[0]
    np.save(path.with_suffix(".npy"), np.stack(outputs))
"""


@pytest.fixture
def random_weights(monkeypatch):
    """Replace training with random weights, which avoids compilation and makes the output layer non-zero."""

    def assign_random_weights(self, features, task, is_refit):
        self._initialize_network(features, task)
        rng = np.random.default_rng(0)
        for weight in self.network.weights:
            noise = rng.normal(0, 0.2 / np.sqrt(np.prod(weight.shape[:-1])), weight.shape)
            weight.assign(weight.numpy() + noise.astype("float32"))
        self.learning_rate_factors, self.epochs_run = [1.0], 1

    monkeypatch.setattr(NeuralModel, "fit_windows", assign_random_weights)


def predict_array(run, **options):
    """Return the point forecasts of `run`, shape [series, step, target]."""
    table = forecaster.predict(run, **options)
    return table["forecast"].to_numpy().reshape(table["series"].nunique(), -1, table["target"].nunique())


def run_keras_file(path, inputs):
    return [np.asarray(output) for output in keras.tree.flatten(keras.saving.load_model(path)(inputs))]


@pytest.mark.slow
def test_exported_lstm_maps_unscaled_windows_to_the_forecast(run_cli):
    data = make_weekly_series()
    run = forecaster.train(
        SINGLE_SERIES_CONFIG | {"model": {"type": "lstm", "units": [4], "dropout": 0.1}, "gap": 2}, data
    )
    result = run_cli("export", "--run", "latest", "--out", "model.keras")
    assert (result.code, "float32 [batch, 7, 1]" in result.out, "steps 3 to 5" in result.out) == (0, True, True)
    windows = np.stack([data["y"][-7:], data["y"][93:100]]).astype("float32")[..., None]
    expected = np.concatenate([predict_array(run), predict_array(run, origin=data["date"][99].date())])
    np.testing.assert_allclose(run_keras_file("model.keras", windows)[0], expected, rtol=1e-4)
    np.testing.assert_allclose(build_standalone_keras_model(run)(windows), expected, rtol=1e-4)
    assert "--force" in run_cli("export", "--run", "latest", "--out", "model.keras").err


def test_exported_model_takes_covariates_in_the_documented_format(run_cli, random_weights):
    data = make_shop_data().assign(area=lambda frame: frame["store"].map({"a": 120, "b": 300, "c": 80}))
    data.loc[data["date"] == "2021-03-21", "promo"] = "radio"
    covariates = SHOP_SETTINGS["covariates"] | {"static": ["region", "area"], "holidays": "IE"}
    run = forecaster.train(SHOP_SETTINGS | {"model": {"type": "tide", "units": [8]}, "covariates": covariates}, data)
    document = json.loads(run_cli("export", "--run", run.path, "--out", "model.keras", "--json").out)
    labels = {tensor["name"]: pd.Index(tensor["labels"]) for tensor in document["inputs"] if "labels" in tensor}
    assert document["series"] == list(labels["series"]) == ["a", "b", "c"]
    assert any("network's own" in notice for notice in document["notices"])

    days = pd.date_range("2021-03-13", periods=12)
    rows = data[data["date"].isin(days)]
    angles = np.tile(2 * np.pi * days.day_of_week.to_numpy() / 7, (3, 1))
    numeric_inputs = {
        "history": rows[["sales", "returns"]].to_numpy().reshape(3, 12, 2)[:, :8],
        "past_visits": rows["visits"].to_numpy().reshape(3, 12)[:, :8],
        "future_price": rows["price"].to_numpy().reshape(3, 12),
        "calendar": np.stack([np.sin(angles), np.cos(angles)], axis=2),
        "holidays": np.tile(days == "2021-03-17", (3, 1))[..., None],
        "static_area": np.array([120, 300, 80]),
    }
    index_inputs = {
        "series": np.arange(3),
        "future_promo": labels["future_promo"].get_indexer(rows["promo"]).reshape(3, 12),
        "static_region": labels["static_region"].get_indexer(["n", "s", "n"]),
    }
    assert -1 in index_inputs["future_promo"]
    inputs = {name: values.astype("float32") for name, values in numeric_inputs.items()}
    points, quantiles = run_keras_file(
        "model.keras", inputs | {name: values.astype("int32") for name, values in index_inputs.items()}
    )
    np.testing.assert_allclose(points, predict_array(run, origin="2021-03-20"), rtol=1e-4, atol=1e-4)
    assert quantiles.shape == (3, 3, 2, 3)
    assert (np.diff(quantiles) >= 0).all()


@pytest.mark.parametrize(
    "file_name",
    [pytest.param("model.keras", marks=pytest.mark.slow), pytest.param("model.onnx", marks=pytest.mark.external)],
)
def test_exported_model_saturates_covariates_as_predict_does(random_weights, file_name):
    data = make_weekly_series(90).assign(price=np.append(np.linspace(9, 11, 87), [14, 20, 1e4]))
    data.loc[87:, "y"] = np.nan
    run = forecaster.train(SINGLE_SERIES_CONFIG | {"covariates": {"future": ["price"]}}, data)
    exported = forecaster.export(run, file_name)
    assert exported.example["future_price"].max() == 1e4
    assert exported.difference < 1e-4


@pytest.mark.parametrize(
    ("file_name", "strategy"),
    [
        pytest.param("model.keras", "direct", marks=pytest.mark.slow),
        pytest.param("model.onnx", "recursive", marks=pytest.mark.external),
    ],
)
def test_exported_model_has_the_curves_of_dominant_covariates(random_weights, file_name, strategy):
    wind = np.random.default_rng(0).uniform(0, 10, 400)
    data = make_weekly_series(400).assign(wind=wind, y=np.append(wind[:-3] ** 2, [np.nan] * 3))
    run = forecaster.train(SINGLE_SERIES_CONFIG | {"covariates": {"future": ["wind"]}, "strategy": strategy}, data)
    np.testing.assert_allclose(predict_array(run).ravel(), wind[-3:] ** 2, atol=5)
    assert forecaster.export(run, file_name).difference < 1e-4


def test_recursive_log_model_takes_the_documented_variance_and_applies_bounds(random_weights):
    data = make_weekly_series(noise_scale=4)
    settings = {"transform": "log", "strategy": "recursive", "gap": 1, "horizon": 7, "bounds": [None, 52]}
    run = forecaster.train(SINGLE_SERIES_CONFIG | settings | {"quantiles": [0.1, 0.9]}, data)
    exported, log_values = forecaster.export(run, "model.keras"), np.log(data["y"])
    mean_change = min(log_values.diff(lag).abs().tail(100).mean() for lag in (1, 7))
    inputs = {"history": np.float32(data["y"][-7:])[None, :, None], "log_variance": np.float32([[mean_change**2]])}
    np.testing.assert_allclose(exported.example["log_variance"], inputs["log_variance"], rtol=1e-5)
    (actual,) = run_keras_file(exported.path, inputs)
    np.testing.assert_allclose(actual, predict_array(run), rtol=1e-4)
    assert actual.min() < actual.max() == 52
    assert "no quantiles" in exported.notices[0]


def test_shared_scaler_needs_no_series_input_and_new_series_is_excluded(random_weights):
    data = make_long_table(np.random.default_rng(0).uniform(1, 2, (3, 60)))
    data = data[(data["id"] < 2) | (data["date"] > "2021-02-28")]
    exported = forecaster.export(
        forecaster.train(SINGLE_SERIES_CONFIG | {"series": "id", "scaling": "none"}, data), "model.keras"
    )
    assert ([tensor["name"] for tensor in exported.inputs], exported.series) == (["history"], ["0", "1"])
    assert any(notice.endswith("left out: 2.") for notice in exported.notices)


def test_export_of_a_non_network_or_hierarchy_suggests_serve(run_cli, random_weights):
    data = make_long_table(np.random.default_rng(0).uniform(1, 2, (2, 60))).assign(group="g")
    for settings in ({"model": "linear"}, {"hierarchy": ["group"]}):
        run = forecaster.train(SINGLE_SERIES_CONFIG | {"series": "id"} | settings, data)
        result = run_cli("export", "--run", run.path, "--out", "model.keras")
        assert (result.code, "forecast serve" in result.err, Path("model.keras").exists()) == (2, True, False)
    for name in ("model.h5", "model.KERAS"):
        assert ".keras" in run_cli("export", "--run", "latest", "--out", name).err


class DoublingLayer(keras.layers.Layer):
    def call(self, values):
        return 2 * values


def scale_by_half(values):
    return values / 2


@pytest.mark.parametrize(
    ("make_layer", "name"),
    [
        (DoublingLayer, "DoublingLayer"),
        (lambda: keras.layers.Lambda(scale_by_half), "Lambda"),
        (lambda: keras.layers.Dense(2, activation=scale_by_half), "scale_by_half"),
    ],
)
def test_export_of_user_defined_code_suggests_serve(make_layer, name, monkeypatch, random_weights):
    monkeypatch.setattr("forecaster.neural.architectures.mlp.build", lambda inputs, _: make_layer()(inputs.past))
    with pytest.raises(InputError, match=f"{name} is Python code.*forecast serve"):
        forecaster.export(forecaster.train(SINGLE_SERIES_CONFIG, make_weekly_series(60)), "model.keras")


def test_failed_export_verification_keeps_the_existing_file(monkeypatch, random_weights):
    run = forecaster.train(SINGLE_SERIES_CONFIG, make_weekly_series(60))
    Path("model.keras").write_text("earlier")
    monkeypatch.setattr("forecaster.neural.export.standalone._select_point_forecast", lambda x, *_: x[..., 0] + 5.0)
    with pytest.raises(ForecasterError, match="differs from the run's own forecast"):
        forecaster.export(run, "model.keras", force=True)
    assert [path.read_text() for path in Path().glob("*.keras")] == ["earlier"]


@pytest.mark.external
def test_every_architecture_runs_standalone_as_keras_and_onnx(random_weights):
    cases = {
        name: (SHOP_SETTINGS | {"model": name}, make_shop_data())
        for name, entry in BUILT_IN_MODELS.items()
        if entry.is_network
    }
    future_covariates = {"future": ["price", "promo"], "static": ["region"]}
    cases |= {
        "listed": (
            SHOP_SETTINGS | {"model": {"type": "layers", "layers": LAYER_LIST}, "scaling": "robust"},
            make_shop_data(),
        ),
        "patches": (
            SINGLE_SERIES_CONFIG | {"model": {"type": "patchtst", "patch": 3, "stride": 2}, "scaling": "minmax"},
            make_weekly_series(),
        ),
        "relu": (
            SINGLE_SERIES_CONFIG
            | {"model": {"type": "lstm", "activation": "relu"}, "horizon": 1, "scaling": "standard"},
            make_weekly_series(),
        ),
        "median": (SHOP_SETTINGS | {"model": "mlp", "transform": "log", "point": "median"}, make_shop_data()),
        "recursive": (
            SHOP_SETTINGS | {"model": "gru", "strategy": "recursive", "covariates": future_covariates},
            make_shop_data(),
        ),
        "like_days": (
            SINGLE_SERIES_CONFIG | {"covariates": {"holidays": "US"}, "transform": "log"},
            make_weekly_series(1200),
        ),
    }
    expected = {}
    for name, (settings, data) in cases.items():
        run = forecaster.train(settings, data)
        forecaster.export(run, f"{name}.keras")
        np.savez(f"{name}.npz", **forecaster.export(run, f"{name}.onnx").example)
        expected[name] = predict_array(run)
    process = subprocess.run([sys.executable, "-I", "-c", STANDALONE_SCRIPT], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    for name, expected_points in expected.items():
        for actual in np.load(f"{name}.npy"):
            np.testing.assert_allclose(actual, expected_points, rtol=1e-4, atol=1e-4, err_msg=name)


@pytest.mark.slow
def test_structural_zeros_are_left_out_with_a_notice_and_a_running_total_is_refused():
    data = make_weekly_series(140)
    run = forecaster.train(SINGLE_SERIES_CONFIG, data.assign(y=data["y"] * (data.index % 7 > 0)))
    assert any("no structural zeros" in notice for notice in forecaster.export(run, "model.keras").notices)
    with pytest.raises(InputError, match="running total"):
        forecaster.export(forecaster.train(SINGLE_SERIES_CONFIG, data.assign(y=data["y"].cumsum())), "total.keras")
