"""`score` ranks forecasts only at equal origins."""

import numpy as np
import pandas as pd
import pytest

import forecaster
from tests.comparison.helpers import make_forecasts, make_store_data

DATA = make_store_data()


def get_overall_rows(table):
    return table.query("by == 'overall'").set_index("forecast")


@pytest.mark.parametrize("seed", range(8))
def test_copy_without_origins_is_refused_or_unranked_with_equal_scores(seed):
    rng = np.random.default_rng(seed)
    horizon, stride = rng.integers(1, 6, 2)
    model = make_forecasts(DATA, range(60, 80, stride), horizon, seed=seed)
    copy = model.sort_values("origin").drop_duplicates(["series", "time"], keep="last").drop(columns="origin")
    if horizon > stride:
        with pytest.raises(forecaster.InputError) as error:
            forecaster.score([model, copy], DATA)
        assert (error.value.code, error.value.location) == ("unknown_origin", "DataFrame 2")
        return
    rows = get_overall_rows(forecaster.score([model, copy], DATA))
    assert rows["verdict"].tolist() == ["best", "unranked", "baseline", "baseline"]
    assert rows.loc["DataFrame 2", "rmsse"] == pytest.approx(rows.loc["DataFrame 1", "rmsse"])
    assert rows.loc["DataFrame 2", ["skill_naive", "difference"]].isna().all()


def test_more_accurate_table_wins_only_with_a_stated_origin(run_cli):
    DATA.to_csv("actuals.csv", index=False)
    make_forecasts(DATA, [80], noise=5).to_csv("model.csv", index=False)
    make_forecasts(DATA, [80], noise=0.1).drop(columns="origin").to_csv("planner.csv", index=False)
    paths = ["planner.csv", "model.csv"]
    assert get_overall_rows(forecaster.score(paths, DATA)).index[0] == "model.csv"
    arguments = ["score", *paths, "--data", "actuals.csv"]
    assert "There is no origin column in planner.csv" in run_cli(*arguments).out
    assert "planner.csv scores best" in run_cli(*arguments, "--origin", "2021-03-25").out
    for origin, message in [
        ("2021-03-24", "no row in common"),
        ("2021-03-26", "not after it"),
        ("x", "--origin"),
    ]:
        result = run_cli(*arguments, "--origin", origin)
        assert (result.code, message in result.err) == (2, True)


@pytest.mark.parametrize("name_pattern", ["{name}-{origin}.csv", "{name}/{weekday}.csv"])
def test_daily_files_of_each_forecaster_are_merged_beside_a_complete_file(name_pattern, tmp_path):
    origins = {80: "mon", 81: "tue", 82: "wed"}
    make_forecasts(DATA, origins).to_csv("model.csv", index=False)
    paths, expected_errors = ["model.csv"], []
    for name, offset in [("ann", 10), ("bob", 20)]:
        (tmp_path / name).mkdir()
        for origin, weekday in origins.items():
            paths.append(name_pattern.format(name=name, origin=origin, weekday=weekday))
            frame = make_forecasts(DATA, [origin], noise=0)
            frame.assign(forecast=frame["forecast"] + offset + origin - 80).to_csv(paths[-1], index=False)
        expected_errors.append(offset + 1)
    table = forecaster.score(paths, DATA)
    rows = get_overall_rows(table).query("verdict != 'baseline'")
    assert (table.attrs["rows"], rows["mae"].tolist()[1:]) == (27, pytest.approx(expected_errors))
    assert rows.index.tolist() == ["model.csv", f"{paths[1]} and 2 more", f"{paths[4]} and 2 more"]


def test_ambiguity_in_rows_without_actual_values_is_harmless():
    model = make_forecasts(DATA, [80, 82])
    copy = model.drop_duplicates(["series", "time"]).drop(columns="origin")
    table = forecaster.score([model, copy], DATA[DATA["date"] <= pd.Timestamp("2021-03-27")])
    assert table.attrs["rows"] == 6
