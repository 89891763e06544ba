"""One accuracy task, done by a peer. Runs in the peers' own environment.

Usage: accuracy_job.py PEER DATA TASK_JSON OUT
"""

import json
import sys
from functools import partial

import pandas as pd

QUANTILE_LEVELS = [step / 10 for step in range(1, 10)]


def iter_test_windows(table, task):
    """Yield (history, future rows) for each test window, oldest first."""
    from_end = table.groupby("series").cumcount(ascending=False)
    for remaining_windows in range(task["windows"], 0, -1):
        remaining_steps = remaining_windows * task["horizon"]
        is_future = (from_end < remaining_steps) & (from_end >= remaining_steps - task["horizon"])
        yield table[from_end >= remaining_steps], table[is_future].drop(columns="y")


def add_origins(forecasts, history):
    return forecasts.assign(origin=forecasts["series"].map(history.groupby("series")["time"].max()))


def run_autogluon(table, task, temp_directory, pretrained=False):
    from autogluon.timeseries import TimeSeriesDataFrame, TimeSeriesPredictor

    def to_time_series_frame(rows):
        dynamic_columns = rows[
            [name for name in ("series", "time", "y", *future, *task.get("past", [])) if name in rows]
        ]
        return TimeSeriesDataFrame.from_data_frame(
            dynamic_columns, "series", "time", static.copy() if "static" in task else None
        )

    future = task.get("future", [])
    static = table.groupby("series")[task.get("static", [])].first().reset_index()
    static = static.astype(dict.fromkeys(task.get("categorical", []), "category"))
    models = {name: {} for name in ("SeasonalNaive", "ETS", "Theta", "RecursiveTabular", "DirectTabular")}
    if pretrained:
        models["Chronos2"] = {"model_path": "amazon/chronos-2"}
    windows = list(iter_test_windows(table, task))
    predictor = TimeSeriesPredictor(
        target="y",
        prediction_length=task["horizon"],
        known_covariates_names=future,
        eval_metric="MASE",
        eval_metric_seasonal_period=task["season"],
        quantile_levels=QUANTILE_LEVELS,
        path=temp_directory,
        verbosity=0,
    ).fit(to_time_series_frame(windows[0][0]), hyperparameters=models)
    # AutoGluon silently skips a model that fails to load.
    assert not pretrained or "Chronos2" in predictor.model_names(), "Chronos-2 did not run"
    for history, future_rows in windows:
        forecasts = predictor.predict(
            to_time_series_frame(history),
            to_time_series_frame(future_rows[["series", "time", *future]]) if future else None,
        ).reset_index()
        names = {"item_id": "series", "timestamp": "time", "mean": "forecast"} | {
            str(q): f"q{q}" for q in QUANTILE_LEVELS
        }
        yield add_origins(pd.DataFrame(forecasts).rename(columns=names), history)


def run_nhits(table, task, temp_directory):
    from neuralforecast import NeuralForecast
    from neuralforecast.losses.pytorch import MQLoss
    from neuralforecast.models import NHITS

    future = task.get("future") or None
    model = NHITS(
        h=task["horizon"],
        input_size=max(3 * task["horizon"], 7 * task["season"] if task["season"] == 24 else 0),
        loss=MQLoss(quantiles=QUANTILE_LEVELS),
        scaler_type="robust",
        futr_exog_list=future,
        early_stop_patience_steps=3,
        start_padding_enabled=True,
        enable_progress_bar=False,
        logger=False,
        default_root_dir=temp_directory,
    )
    columns = {"id_col": "series", "time_col": "time", "target_col": "y"}
    windows = list(iter_test_windows(table, task))
    forecaster = NeuralForecast([model], freq=pd.infer_freq(table["time"][:10]))
    forecaster.fit(windows[0][0], val_size=task["horizon"], **columns)
    for history, future_rows in windows:
        forecasts = forecaster.predict(history, futr_df=future_rows if future else None)
        forecasts = forecasts.set_axis(["series", "time", *(f"q{q}" for q in QUANTILE_LEVELS)], axis=1)
        yield add_origins(forecasts.assign(forecast=forecasts["q0.5"]), history)


if __name__ == "__main__":
    peer, data, task_json, out = sys.argv[1:]
    job = {
        "autogluon": run_autogluon,
        "autogluon+pretrained": partial(run_autogluon, pretrained=True),
        "neuralforecast": run_nhits,
    }[peer]
    rows = pd.read_csv(data, parse_dates=["time"], dtype={"series": str})
    pd.concat(job(rows, json.loads(task_json), f"{out}.scratch")).to_csv(out, index=False)
