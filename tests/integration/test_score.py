import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import forecaster
from tests.comparison.helpers import DAY, assert_scores_match, make_forecasts, make_store_data
from tests.helpers import make_long_table, make_shop_data, make_weekly_series


def train_naive_run(data, **overrides):
    config = {"target": "y", "series": "id" if "id" in data else [], "model": "naive", "horizon": 3}
    return forecaster.train(config | overrides, data)


def join_actuals_and_baselines(forecasts, data):
    """Add the actual value, baseline forecasts and metric scales to each forecast row."""
    values = data.set_index(["id", "date"])["y"]

    def get_values_at(times):
        return values.reindex(pd.MultiIndex.from_arrays([forecasts["series"].astype(int), times])).to_numpy()

    step = (forecasts["time"] - forecasts["origin"]).dt.days
    past = data[data["date"] <= forecasts["origin"].min()]
    changes = past.groupby("id")["y"].diff(7)
    return forecasts.assign(
        step=step,
        actual=get_values_at(forecasts["time"]),
        naive=get_values_at(forecasts["origin"]),
        seasonal_naive=get_values_at(forecasts["time"] - 7 * DAY * ((step + 6) // 7)),
        absolute=forecasts["series"].astype(int).map(changes.abs().groupby(past["id"]).mean()),
        square=forecasts["series"].astype(int).map((changes**2).groupby(past["id"]).mean()),
    ).dropna(subset="actual")


def compute_reference_scores(rows, column="forecast"):
    error = rows[column] - rows["actual"]
    return {
        "count": len(rows),
        "mae": error.abs().mean(),
        "bias": error.mean(),
        "mase": (error.abs() / rows["absolute"]).groupby(rows["series"]).mean().mean(),
        "rmsse": np.sqrt((error**2 / rows["square"]).groupby(rows["series"]).mean()).mean(),
    }


def join_notices(table):
    return " ".join(table.attrs["notices"])


@settings(max_examples=12)
@given(st.integers(0, 999), st.integers(1, 4), st.integers(1, 10), st.sets(st.integers(20, 58), min_size=1, max_size=5))
def test_grouped_and_baseline_scores_match_pandas(seed, series, horizon, origins):
    data = make_store_data(70, series, seed)
    forecasts, data = (
        make_forecasts(data, sorted(origins), horizon, seed=seed),
        data[data["date"] < data["date"].unique()[60]],
    )
    table = forecaster.score(forecasts.sample(frac=1, random_state=seed), data).set_index(["forecast", "by", "part"])
    rows = join_actuals_and_baselines(forecasts, data)
    for name, column in {"DataFrame 1": "forecast", "naive": "naive", "seasonal_naive": "seasonal_naive"}.items():
        assert_scores_match(table.loc[name, "overall", ""], compute_reference_scores(rows, column))
        for group_column in ("step", "series", "origin"):
            for group, group_rows in rows.groupby(rows[group_column].astype(str)):
                assert_scores_match(table.loc[name, group_column, group], compute_reference_scores(group_rows, column))


def test_score_command_scores_a_run_on_new_rows(run_cli):
    data = make_store_data()
    is_old = data["date"] < data["date"].unique()[90]
    run = train_naive_run(data[is_old], model="linear", horizon=12, quantiles=[0.1, 0.9])
    data[~is_old].to_csv("new.csv", index=False)
    document = json.loads(run_cli("score", "latest", "--data", "new.csv", "--json").out)
    rows, metrics = join_actuals_and_baselines(run.forecast, data), document["metrics"]
    coverage = rows["actual"].between(rows["q0.1"], rows["q0.9"]).mean()
    for scores in (metrics, metrics["test"]):
        assert_scores_match(scores, compute_reference_scores(rows) | {"coverage": coverage, "nominal_coverage": 0.8})
    assert_scores_match(
        metrics["baselines"]["seasonal_naive"]["test"], compute_reference_scores(rows, "seasonal_naive")
    )
    assert set(run.metrics["test"]) <= set(metrics["test"])
    assert document["rows"] == 30
    assert any("6 of the 36 forecasts" in notice and "not known yet" in notice for notice in document["notices"])
    output = run_cli("score", run.path, "--data", "new.csv", "--metric", "sql").out
    assert all(
        fragment in output for fragment in ("SQL by step", "SQL by series", "Coverage", "Bias", "seasonal naive")
    )
    for suffix in ("csv", "parquet", "json", "xlsx"):
        forecaster.predict(run, out=f"ours.{suffix}")
        data.to_csv("all.csv", index=False)
        assert_scores_match(
            forecaster.score(f"ours.{suffix}", "all.csv").loc[0],
            compute_reference_scores(rows) | {"coverage": coverage},
        )
    assert "Drop --target" in run_cli("score", run.path, "--data", "new.csv", "--target", "y").err
    data[is_old].to_csv("old.csv", index=False)
    assert "old.csv has no actual value" in run_cli("score", run.path, "--data", "old.csv").err


def test_transactions_are_aggregated_as_in_training():
    rng = np.random.default_rng(0)
    transactions = pd.DataFrame(
        {
            "date": pd.Timestamp("2024-01-01") + rng.integers(0, 63, 500) * DAY,
            "id": rng.choice(["a", "b", "c"], 500),
            "y": rng.integers(1, 5, 500),
        }
    ).sort_values("date")
    transactions["group"] = transactions["id"].map({"a": "x", "b": "x", "c": "z"})
    is_old = transactions["date"] < "2024-02-26"
    run = train_naive_run(transactions[is_old], aggregate="sum", frequency="D", hierarchy=["group"], horizon=7)
    new_rows = transactions[~is_old & (transactions["id"] != "c")]
    table = forecaster.score(run, new_rows).set_index(["forecast", "by", "part"]).loc[str(run.path)]
    points = run.forecast.groupby("series")["forecast"].sum()
    assert table.loc[("series", "c"), "bias"] == pytest.approx(points["c"] / 7)
    assert table.loc[("level", "total"), "bias"] == pytest.approx((points["total"] - new_rows["y"].sum()) / 7)
    with pytest.raises(forecaster.InputError, match="name a run among the forecasts"):
        forecaster.score(run.forecast, transactions)


def test_actuals_need_no_covariates_and_steps_start_after_the_gap():
    data = make_shop_data(future_row_count=0)
    training_data = data.assign(
        **{name: data[name].where(data["date"] < "2021-03-20") for name in ("sales", "returns")}
    )
    config = {"target": ["sales", "returns"], "series": "store", "covariates": {"future": ["price"]}, "gap": 1}
    run = forecaster.train(config | {"model": "naive", "horizon": 3}, training_data)
    manual_forecasts = run.forecast.query("step > 1")[["store", "target", "time", "forecast"]]
    actuals = data[["date", "store", "sales", "returns"]]
    table = forecaster.score([run, manual_forecasts], actuals, origin=run.forecast["origin"][0])
    assert table.query("by == 'step'")["part"].unique().tolist() == ["2", "3"]
    assert table.query("by == 'target'")["part"].unique().tolist() == ["sales", "returns"]
    assert table.query("by == 'overall' and forecast != 'seasonal_naive'")["mae"].round(9).nunique() == 1
    assert table["verdict"][:2].tolist() == ["best", "tied"]


def test_timezone_aware_forecasts_are_rejected_for_naive_actuals():
    data = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=72, freq="h"), "y": np.arange(72.0)})
    forecasts = data[-24:].assign(time=data["time"].dt.strftime("%Y-%m-%dT%H:%MZ")).rename(columns={"y": "forecast"})
    with pytest.raises(forecaster.InputError, match="with a UTC offset"):
        forecaster.score(forecasts, data)


def test_updated_run_is_scored_with_its_source_runs():
    def set_source_run(run, parent):
        path = Path(run) / "run.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"kind": "update", "source": str(parent.absolute())}))

    data = make_store_data()
    corrected = data.assign(y=data["y"] + 5)
    runs = [
        train_naive_run(rows[rows["date"] <= day]) for rows, day in [(data, "2021-03-01"), (corrected, "2021-03-02")]
    ]
    runs.append(train_naive_run(data[data["date"] <= "2021-03-02"]))
    set_source_run(runs[1], runs[0].path)
    set_source_run(runs[2], runs[1].path)
    expected_scores = compute_reference_scores(
        join_actuals_and_baselines(pd.concat([runs[0].forecast, runs[2].forecast], ignore_index=True), data)
    )
    assert_scores_match(forecaster.score(runs[2], data).loc[0], expected_scores)
    first, _, last = (Path("moved") / run.path.name for run in runs)
    shutil.move("runs", "moved")
    table = forecaster.score("moved", data)
    assert table.query("by == 'overall'")["forecast"].tolist() == [str(last), "naive", "seasonal_naive"]
    assert_scores_match(table.loc[0], expected_scores)
    set_source_run(first, last)
    assert "leads back to it" in join_notices(forecaster.score(last, data))
    shutil.rmtree(first)
    table = forecaster.score(last, data)
    assert (table.attrs["rows"], "is missing" in join_notices(table)) == (9, True)


def test_multiple_candidates_get_verdicts_on_their_common_rows(run_cli):
    data = make_store_data(200)
    data.to_csv("actuals.csv", index=False)
    origins = range(100, 190, 3)
    make_forecasts(data, origins).to_csv("model.csv", index=False)
    make_forecasts(data, origins, seed=2).to_csv("twin.csv", index=False)
    names = {"series": "unique_id", "time": "ds", "origin": "cutoff", "forecast": "Planner"}
    make_forecasts(data, origins[1:], noise=5).rename(columns=names).to_csv("planner.csv", index=False)
    arguments = ["score", "planner.csv", "model.csv", "twin.csv", "--data", "actuals.csv"]
    document = json.loads(run_cli(*arguments, "--json").out)
    assert [entry["verdict"] for entry in document["standings"]] == ["best", "tied", "worse"]
    best, _, worst = document["standings"]
    assert (worst["forecast"], document["rows"], document["metrics"]["mae"]) == (
        "planner.csv",
        261,
        best["metrics"]["mae"],
    )
    assert worst["difference"] == pytest.approx(worst["metrics"]["rmsse"] - best["metrics"]["rmsse"])
    result = run_cli(*arguments)
    assert "261 rows that all have" in result.err
    assert "by forecast origin, the latest 14 of 29" in result.out
    assert "has no quantiles" in run_cli(*arguments, "--metric", "sql").err


def test_directory_of_daily_files_is_one_candidate():
    data = make_store_data()
    Path("issued").mkdir()
    for origin in (80, 81, 82):
        make_forecasts(data, [origin]).to_csv(f"issued/day{origin}.csv", index=False)
    for source in ("issued", "issued/*.csv"):
        table = forecaster.score(source, data)
        assert (table.attrs["rows"], len(table.query("by == 'overall'"))) == (27, 3)


def test_forecast_table_needs_no_origins_and_no_history():
    data = make_store_data().rename(columns={"id": "store", "y": "units"}).assign(price=1.5 + np.arange(300) % 4)
    data["store"] = data["store"].map({0: "north", 1: "south", 2: "west"})
    last_week = data[data["date"] > "2021-04-06"]
    forecasts = last_week.assign(units=last_week["units"] + 2, date=last_week["date"].dt.strftime("%d.%m.%Y")).drop(
        columns="price"
    )
    forecasts.to_csv("sheet.csv", index=False, sep=";", decimal=",")
    table = forecaster.score("sheet.csv", data)
    assert (set(table["by"]), set(table["forecast"])) == ({"overall", "series", "target"}, {"sheet.csv"})
    assert (table.loc[0, "bias"], table.loc[0, "verdict"]) == (pytest.approx(2), "unranked")
    table = forecaster.score("sheet.csv", data, origin="2021-04-06")
    assert table.query("by == 'origin'")["part"].unique().tolist() == ["2021-04-06"]
    table = forecaster.score("sheet.csv", last_week[last_week["store"] != "west"], origin="2021-04-06")
    assert (table.loc[0, "bias"], table.attrs["metric"]) == (pytest.approx(2), "rmse")
    assert table["forecast"].unique().tolist() == ["sheet.csv"]
    assert "no row up to their origin" in join_notices(table)
    assert "no values for west" in join_notices(table)


def test_external_interval_columns_are_scored_across_a_dst_transition():
    times = pd.date_range("2024-10-20", "2024-10-28", freq="h", tz="Europe/Berlin", inclusive="left")
    data = pd.DataFrame({"time": times, "load": np.random.default_rng(0).normal(100, 5, len(times))})
    last_day = data[-25:]
    external_forecasts = pd.DataFrame({"ds": last_day["time"].dt.tz_convert("UTC"), "ETS": last_day["load"] + 1})
    external_forecasts = external_forecasts.assign(**{"ETS-lo-80": 95.0, "ETS-hi-80": 105.0})
    expected_scores = {
        "count": 25,
        "mae": 1,
        "coverage": last_day["load"].between(95, 105).mean(),
        "nominal_coverage": 0.8,
    }
    assert_scores_match(forecaster.score(external_forecasts, data).loc[0], expected_scores)


def test_user_text_is_escaped_in_every_output_format(run_cli):
    data = make_store_data(series=2)
    data["id"] = data["id"].map({0: "=1+1", 1: "<script>a|b</script>"})
    data.to_csv("actuals.csv", index=False)
    make_forecasts(data, [80, 85]).to_csv("<b>.csv", index=False)
    arguments = ["score", "<b>.csv", "--data", "actuals.csv", "--out"]
    for suffix in ("csv", "md", "json", "html"):
        assert run_cli(*arguments, f"out.{suffix}").code == 0
    assert "'=1+1" in pd.read_csv("out.csv")["part"].tolist()
    assert r"\<script\>a\|b" in Path("out.md").read_text()
    assert "=1+1" in json.loads(Path("out.json").read_text())["metrics"]["test"]["by_series"]
    page = Path("out.html").read_text()
    assert ("<script>" in page, "<b>" in page, "&lt;script&gt;" in page, "data:image/png" in page) == (
        False,
        False,
        True,
        True,
    )
    assert "exists already" in run_cli(*arguments, "out.csv").err
    assert run_cli(*arguments, "out.csv", "--force").code == 0


INVALID_FORECASTS = {
    "holds 2 scenarios: low, high": lambda frame: pd.concat(
        [frame.assign(scenario="low"), frame.assign(scenario="high")]
    ),
    r"theirs.csv:11: .* has a forecast already": lambda frame: pd.concat([frame, frame[:1]]),
    r"theirs.csv:2: .* is not after its origin": lambda frame: frame.assign(origin=frame["time"]),
    r"theirs.csv:2: .* between two steps": lambda frame: frame.assign(time=frame["time"] + DAY / 2),
    r"theirs.csv:4: forecast is inf": lambda frame: frame.assign(
        forecast=frame["forecast"].mask(frame.index == 2, np.inf)
    ),
    "which of the 3 series": lambda frame: frame[frame["series"] == 0].drop(columns="series"),
    "none is in": lambda frame: frame.assign(series=frame["series"] + 10),
    "which column holds the forecast": lambda frame: frame.rename(columns={"forecast": "a"}).assign(b=1.5),
    "has no actual value": lambda frame: frame.assign(time=frame["time"] + 100 * DAY),
}


@pytest.mark.parametrize("message", INVALID_FORECASTS)
def test_invalid_forecast_tables_are_rejected(message):
    data = make_store_data()
    INVALID_FORECASTS[message](make_forecasts(data, [80])).to_csv("theirs.csv", index=False)
    with pytest.raises(forecaster.InputError, match=message):
        forecaster.score("theirs.csv", data)


def test_single_scenario_is_accepted_and_missing_values_are_counted():
    data = make_store_data()
    external_forecasts = make_forecasts(data, [80]).assign(scenario="base")
    external_forecasts.loc[0, "forecast"] = np.nan
    data.loc[(data["id"] == 2) & (data["date"] == external_forecasts["time"].min()), "y"] = np.nan
    table = forecaster.score(external_forecasts, data)
    assert table.attrs["rows"] == 7
    assert all(fragment in join_notices(table) for fragment in ("1 row with no forecast", "1 of the 8 forecasts"))


def test_ambiguous_actuals_error_names_the_option_to_set(run_cli):
    data = make_weekly_series(60).rename(columns={"y": "sold", "date": "ordered"})
    data = data.assign(returned=data["sold"] / 9, shipped=data["ordered"] + 2 * DAY)
    data.to_csv("actuals.csv", index=False)
    pd.DataFrame({"time": data["ordered"], "forecast": data["sold"] + 1})[-5:].to_csv("theirs.csv", index=False)
    arguments = ["score", "theirs.csv", "--data", "actuals.csv", "--json"]
    assert "ordered, shipped. Name one with --time" in run_cli(*arguments).err
    result = run_cli(*arguments, "--time", "ordered")
    assert (result.code, "Name it with --target" in json.loads(result.out)["error"]) == (2, True)
    document = json.loads(run_cli(*arguments, "--time", "ordered", "--target", "sold").out)
    assert document["metrics"]["mae"] == pytest.approx(1)
    assert "There is no file" in run_cli("score", "absent.csv", "--data", "actuals.csv").err


def test_wide_actuals_and_a_forecast_column_named_after_the_target_are_accepted():
    data = make_store_data()
    wide = data.assign(date=data["date"].astype(str), id="s" + data["id"].astype(str))
    forecasts = wide[wide["date"] > "2021-04-10"].assign(y=lambda rows: rows["y"] - 3)
    assert forecaster.score(forecasts, wide).loc[0, "bias"] == pytest.approx(-3)
    wide.pivot(index="id", columns="date", values="y").to_csv("wide.csv")
    assert forecaster.score(forecasts.rename(columns={"y": "yhat"}), "wide.csv").loc[0, "bias"] == pytest.approx(-3)


def test_rows_without_timestamps_are_numbered_from_the_first_row():
    data = make_weekly_series(60)[["y"]]
    run = train_naive_run(data[:57], time=False)
    for forecasts in (run, run.forecast):
        assert forecaster.score(forecasts, data).loc[0, "bias"] == pytest.approx(data["y"][56] - data["y"][57:].mean())
    with pytest.raises(forecaster.InputError, match="rows have no times"):
        forecaster.score(run, data[57:])


def test_forecast_file_may_contain_empty_unit_and_total_rows():
    Path("plan.csv").write_text("series,time,forecast\n,,pieces\n0,2021-01-09,9\n,,\n1,2021-01-09,15\nTotal,,24\n\n")
    table = forecaster.score("plan.csv", make_long_table(np.arange(20.0).reshape(2, 10)))
    assert (table.attrs["rows"], table["mae"][0]) == (2, 2)
