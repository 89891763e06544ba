"""The reference implementation: plain Keras with `model.fit`. Usage: fit_script.py CASE DATA

Prints the median seconds of an epoch.
"""

import json
import sys
import tempfile
import time

import keras
import numpy as np
import pandas as pd
from keras import layers


def make_windows(values, n_steps):
    return np.stack([values[i : i + n_steps] for i in range(len(values) - n_steps)]), values[n_steps:, 0]


def build_recipe1(table):
    hidden_layers = [layers.Flatten(), layers.Dense(100, "relu")]
    return hidden_layers, "adam", make_windows(table.to_numpy(float), 3), {"epochs": 2000}


def build_recipe3(table):
    angle = 2 * np.pi * (pd.to_datetime(table["date"]).dt.dayofyear - 1) / 365.25
    values = table[["temp_max", "temp_min", "precipitation", "wind"]].assign(sin=np.sin(angle), cos=np.cos(angle))
    x, y = make_windows(((values - values[:500].mean()) / values[:500].std()).to_numpy()[:550], 5)
    checkpoint = keras.callbacks.ModelCheckpoint(f"{tempfile.mkdtemp()}/best.keras", save_best_only=True)
    options = {"epochs": 500, "batch_size": 32, "validation_data": (x[-50:], y[-50:]), "callbacks": [checkpoint]}
    return (
        [layers.LSTM(4, return_sequences=True), layers.LSTM(5)],
        keras.optimizers.Adam(1e-4),
        (x[:-50], y[:-50]),
        options,
    )


def build_recipe4(table):
    values = table[["max_temp"]]
    x, y = make_windows(((values - values[:-445].min()) / (values[:-445].max() - values[:-445].min())).to_numpy(), 5)
    hidden_layers = [layers.LSTM(64, return_sequences=True), layers.Dropout(0.2), layers.LSTM(32), layers.Dropout(0.2)]
    return (
        hidden_layers,
        "rmsprop",
        (x[:-445], y[:-445]),
        {"epochs": 30, "batch_size": 20, "validation_data": (x[-445:], y[-445:])},
    )


def build_wide_mlp(table):
    hidden_layers = [layers.Flatten(), *(layers.Dense(512, "relu") for _ in range(4))]
    return hidden_layers, "adam", make_windows(table.to_numpy(float), 336), {"epochs": 8, "batch_size": 256}


def build_long_lstm(table):
    return [layers.LSTM(64)], "adam", make_windows(table.to_numpy(float), 96), {"epochs": 4, "batch_size": 64}


CASES = {
    "recipe1": build_recipe1,
    "recipe3": build_recipe3,
    "recipe4": build_recipe4,
    "wide_mlp": build_wide_mlp,
    "long_lstm": build_long_lstm,
}

if __name__ == "__main__":
    hidden_layers, optimizer, (inputs, labels), options = CASES[sys.argv[1]](pd.read_csv(sys.argv[2]))
    model = keras.Sequential([keras.Input(inputs.shape[1:]), *hidden_layers, layers.Dense(1)])
    model.compile(optimizer, "mse")
    epoch_end_times = []
    timer_callback = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: epoch_end_times.append(time.perf_counter()))
    model.fit(inputs, labels, verbose=0, **options | {"callbacks": [*options.get("callbacks", []), timer_callback]})
    model.predict(inputs[-1:], verbose=0)
    print(json.dumps({"epoch": float(np.median(np.diff(epoch_end_times)))}))
