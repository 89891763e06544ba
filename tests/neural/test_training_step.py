import numpy as np
import pytest

from forecaster.neural.head import build_network
from forecaster.pipeline.fitting import fit_predictor
from tests.helpers import TINY_MLP_SETTINGS, make_job, make_weekly_series, train_job

import keras  # isort: skip


@pytest.mark.parametrize(
    ("model", "training", "make_optimizer"),
    [
        ("lstm", {"loss": "mse"}, lambda: keras.optimizers.Adam(0.01)),
        ("lstm", {"loss": "mae", "optimizer": "sgd"}, lambda: keras.optimizers.SGD(0.01)),
        (
            "mlp",
            {"loss": "huber", "optimizer": "rmsprop", "clip_norm": 0.5, "weight_decay": 0.1},
            lambda: keras.optimizers.RMSprop(0.01, global_clipnorm=0.5, weight_decay=0.1),
        ),
    ],
)
def test_weight_updates_match_keras_fit(model, training, make_optimizer, monkeypatch):
    if training["loss"] == "mae":
        monkeypatch.setattr("forecaster.neural.training_step.SHARDING_THRESHOLD", 0)
    if model == "mlp":
        monkeypatch.setattr("forecaster.neural.weight_packing.MAX_PACKED_WEIGHT_SIZE", 10)
    data = make_weekly_series(75).assign(y=lambda frame: (frame["y"] - 50) / 5)
    training = training | {"epochs": 2, "batch_size": 16, "learning_rate": 0.01}
    job = make_job(
        data,
        model={"type": model, "units": [5]},
        n_steps=4,
        scaling="none",
        split={"val": 0, "test": 0},
        training=training,
    )
    trained_model = fit_predictor(job.experiment, job.panel, job.fold)[0].model

    hidden_layers = (
        [keras.layers.LSTM(5)] if model == "lstm" else [keras.layers.Flatten(), keras.layers.Dense(5, "relu")]
    )
    reference = keras.Sequential([keras.Input((4, 1)), *hidden_layers, keras.layers.Dense(1)])
    reference.set_weights(build_network(trained_model.options, trained_model.shape, job.experiment.seed).get_weights())
    reference.compile(make_optimizer(), training["loss"])
    windows = np.lib.stride_tricks.sliding_window_view(data["y"].to_numpy("float32"), 5)
    for epoch in range(2):
        batch = windows[np.random.default_rng([job.experiment.seed, epoch]).permutation(71)]
        reference.fit(batch[:, :4, None], batch[:, 4:], batch_size=16, shuffle=False, verbose=0)
    for actual, expected in zip(trained_model.network.get_weights(), reference.get_weights(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-5)


@pytest.mark.slow
def test_sharded_batches_are_deterministic(monkeypatch):
    monkeypatch.setattr("forecaster.neural.training_step.SHARDING_THRESHOLD", 0)
    settings = TINY_MLP_SETTINGS | {"model": {"type": "gru", "units": [3], "dropout": 0.3}}
    settings["training"] = settings["training"] | {"weight_averaging": 0.5}
    np.testing.assert_equal(
        *(train_job(make_weekly_series(), **settings).state["model"]["state"]["weights"] for _ in range(2))
    )
