import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers

import forecaster
from tests.helpers import SHOP_SETTINGS, make_shop_data, make_weekly_series
from tests.neural.helpers import BASE_CONFIG

pytestmark = pytest.mark.usefixtures("without_report")


@pytest.mark.slow
def test_unshuffled_training_matches_keras_fit_on_the_same_windows():
    def build(inputs, options):
        return layers.Flatten()(inputs.past)

    training = {"epochs": 2, "batch_size": 32, "shuffle": False, "loss": keras.losses.LogCosh()}
    config, initial_weights = (
        BASE_CONFIG | {"model": build, "horizon": 1, "scaling": "minmax", "training": training},
        [],
    )
    capture_callback = keras.callbacks.LambdaCallback(
        on_train_begin=lambda _: initial_weights.extend(capture_callback.model.get_weights())
    )
    run, window_set = (
        forecaster.train(config, make_weekly_series(), callbacks=[capture_callback]),
        forecaster.windows(config, make_weekly_series()),
    )
    model = keras.Sequential([keras.Input((7, 1)), layers.Flatten(), layers.Dense(1), layers.Reshape((1, 1))])
    model.set_weights(initial_weights)
    model.compile("adam", "log_cosh")
    history = model.fit(*window_set.train, validation_data=window_set.val, epochs=2, shuffle=False, verbose=0).history
    np.testing.assert_allclose(run.history[["loss", "val_loss"]].T, [history["loss"], history["val_loss"]], rtol=1e-4)
    test_rows = run.predictions.query("split == 'test'")
    np.testing.assert_allclose(
        window_set.test.in_units(model(window_set.test.x)).ravel(), test_rows["forecast"], rtol=1e-4
    )
    assert list(window_set.test.times.ravel()) == list(test_rows["time"])


@pytest.mark.parametrize(
    "settings", [{}, {"transform": "log", "scaling": "robust"}, {"split": {"train": 40, "val": 9, "test": 9}}]
)
def test_window_labels_match_the_rows_at_their_times(settings):
    data = make_shop_data()
    window_set, indexed_data = forecaster.windows(SHOP_SETTINGS | settings, data), data.set_index(["store", "date"])
    assert window_set.channels == ["sales", "returns", "visits", "price", "promo", "promo", "(calendar)", "(calendar)"]
    for split in (window_set.train, window_set.val, window_set.test):
        assert (split.x.shape[1:], split.y.shape[1:], split.future.shape[1:]) == ((8, 8), (3, 2), (4, 5))
        rows = indexed_data.loc[
            list(zip(np.repeat(split.series, 3), split.times.ravel(), strict=True)), window_set.targets
        ]
        np.testing.assert_allclose(split.in_units(split.y).reshape(-1, 2), rows, rtol=1e-4)
        assert (split.times[:, 0] - split.origins == pd.Timedelta(days=2)).all()
    assert (
        window_set.train.times.max()
        < window_set.val.times.min()
        <= window_set.val.times.max()
        < window_set.test.times.min()
    )
    assert np.isnan(forecaster.windows(SHOP_SETTINGS | settings, data, keep_gaps=True).train.y).any()
