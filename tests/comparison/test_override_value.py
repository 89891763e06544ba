"""`score` measures the value that overrides added."""

import json

import numpy as np
import pandas as pd
import pytest

import forecaster
from tests.comparison.helpers import make_forecasts, make_store_data

DATA = make_store_data()


def join_actuals(forecasts):
    return forecasts.astype({"series": int}).merge(DATA, left_on=["series", "time"], right_on=["id", "date"])


@pytest.mark.parametrize("seed", range(4))
def test_value_added_matches_pandas_in_both_table_layouts(seed):
    rng = np.random.default_rng(seed)
    model = make_forecasts(DATA, range(70, 90, 2), noise=3, seed=seed)
    override = (model["forecast"] + rng.normal(0, 3, len(model))).where(rng.random(len(model)) < 0.4)
    final = override.fillna(model["forecast"])
    layouts = [model.assign(Override=override), model.assign(forecast=final, model_forecast=model["forecast"])]
    table = forecaster.score(layouts[seed % 2], DATA, metric="mae")
    (value,) = table.attrs["overrides"]
    actual = join_actuals(model)["y"]
    model_errors, final_errors = (model["forecast"] - actual).abs(), (final - actual).abs()
    masks = {"all": final.notna(), "overridden": override.notna(), "raised": override > model["forecast"]}
    for name, mask in masks.items():
        assert value[name] == pytest.approx(
            {
                "count": mask.sum(),
                "model_score": model_errors[mask].mean(),
                "override_score": final_errors[mask].mean(),
                "value_added": 1 - final_errors[mask].sum() / model_errors[mask].sum(),
                "improved_count": (final_errors < model_errors)[mask].sum(),
            }
        )
    errors = table.query("by == 'overall' and verdict != 'baseline'").set_index("forecast")["mae"]
    assert errors.pop(value["forecast"]) == pytest.approx(final_errors.mean())
    assert errors.tolist() == pytest.approx([model_errors.mean()])


@pytest.mark.usefixtures("without_report")
def test_update_chain_is_scored_with_and_without_its_overrides(run_cli):
    config = {"target": "y", "series": "id", "model": "naive", "horizon": 3, "quantiles": [0.1, 0.9]}
    first_run = forecaster.train(config, DATA[DATA["date"] < "2021-04-01"])
    run = forecaster.update(first_run, DATA[DATA["date"] == "2021-04-01"])
    stored = pd.read_csv(run.path / "forecast.csv", parse_dates=["time"])
    model_errors = [(rows["forecast"] - rows["y"]).abs() for rows in map(join_actuals, (first_run.forecast, stored))]
    stored["model_forecast"] = stored["forecast"]
    stored.loc[:1, "forecast"] = join_actuals(stored)["y"][:2]
    stored.to_csv(run.path / "forecast.csv", index=False)
    DATA.to_csv("actuals.csv", index=False)
    arguments = ["score", run.path, "--data", "actuals.csv", "--metric"]
    document = json.loads(run_cli(*arguments, "mae", "--json").out)
    assert [entry["label"] for entry in document["standings"]] == ["naive with overrides", "naive"]
    assert document["standings"][1]["metrics"]["mae"] == pytest.approx(pd.concat(model_errors).mean())
    assert document["overrides"][0]["overridden"]["model_score"] == pytest.approx(model_errors[1][:2].mean())
    assert "Overrides changed 2 of 18 values" in document["conclusion"]
    assert "value added: +100%" in run_cli(*arguments, "sql").out


def test_unscored_and_unchanged_columns_are_named_in_notices():
    model = make_forecasts(DATA, [80])
    table = forecaster.score(model.assign(planner=model["forecast"] + 1, override=np.nan), DATA)
    notices = " ".join(table.attrs["notices"])
    assert ("and not planner" in notices, "No override" in notices, table.attrs["overrides"]) == (True, True, [])
