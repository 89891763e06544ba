import keras
import numpy as np
import pytest

import forecaster
from tests.helpers import make_weekly_series
from tests.neural.helpers import BASE_CONFIG

pytestmark = pytest.mark.usefixtures("without_report")


def test_scheduler_scales_the_base_learning_rate_and_not_the_warmup():
    stop_callback = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: setattr(stop_callback.model, "stop_training", True)
    )
    callbacks = [keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2), stop_callback]
    run = forecaster.train(
        BASE_CONFIG | {"training": {"learning_rate": 0.002}}, make_weekly_series(), callbacks=callbacks
    )
    assert list(run.history["learning_rate"]) == pytest.approx([0.001], rel=0.01)


def test_callbacks_set_the_learning_rate_stop_training_and_restore_weights():
    validation_losses = []
    callbacks = [
        keras.callbacks.LearningRateScheduler(lambda epoch: [0.01, 0.002, 5.0, 5.0, 5.0][epoch]),
        keras.callbacks.EarlyStopping(patience=1, restore_best_weights=True),
        keras.callbacks.ModelCheckpoint("best.keras", save_best_only=True),
        keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: validation_losses.append(logs["val_loss"])),
    ]
    config = BASE_CONFIG | {"callbacks": {"early_stopping": False, "checkpoint": False}}
    run = forecaster.train(config, make_weekly_series(), overrides={"training.epochs": 5}, callbacks=callbacks)
    assert list(run.history["learning_rate"]) == pytest.approx([0.01, 0.002, 5.0])
    assert validation_losses == pytest.approx(list(run.history["val_loss"]))
    assert "weights of epoch 2 of 3" in run.record.choices
    run_network, checkpoint_network = (
        forecaster.load(run)._predictor.model.network,
        keras.models.load_model("best.keras"),
    )
    for actual, expected in zip(run_network.get_weights()[:2], checkpoint_network.get_weights(), strict=False):
        np.testing.assert_array_equal(actual, expected)
    assert list(forecaster.train_final(run).history["learning_rate"]) == pytest.approx([0.01, 0.002])
