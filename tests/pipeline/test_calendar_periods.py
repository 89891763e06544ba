import json

import numpy as np
import pandas as pd
import pytest

import forecaster
from tests.helpers import make_long_table

pytestmark = pytest.mark.usefixtures("without_report")
SETTINGS = {"target": "y", "series": "id", "model": "mean", "quantiles": [0.1, 0.9]}


def make_priced_data(frequency, horizon):
    rng = np.random.default_rng(0)
    data = make_long_table(rng.normal([[100], [40], [10]], 2, (3, 60 + horizon)), frequency)
    data["price"] = rng.uniform(2, 8, len(data))
    return data.assign(y=data["y"].where(data.groupby("id").cumcount() < 60), group=data["id"] // 2)


def prorate_by_day(rows, values, day_offsets, frequency):
    days = pd.concat(
        rows.assign(day=rows["time"] + pd.Timedelta(days=offset), value=values / len(day_offsets))
        for offset in day_offsets
    )
    groups = days.groupby(["id", days["day"].dt.to_period(frequency)])
    return groups.agg(start=("day", "min"), end=("day", "max"), forecast=("value", "sum")).reset_index(drop=True)


@pytest.mark.parametrize(("step_label", "day_offsets"), [("start", range(7)), ("end", range(-6, 1))])
def test_weeks_are_prorated_by_day(step_label, day_offsets):
    data = make_priced_data("7D", 15)
    run = forecaster.train(SETTINGS | {"model": "linear", "horizon": 15, "covariates": {"future": "price"}}, data)
    rows = run.forecast.merge(data.rename(columns={"date": "time"}), on=["id", "time"])
    for by, frequency, value in [("month", "M", None), ("quarter", "Q", "price"), ("year", "Y", None)]:
        table = forecaster.predict(run, by=by, value=value, step_label=step_label)
        expected = prorate_by_day(rows, rows["forecast"] * (rows[value] if value else 1), day_offsets, frequency)
        pd.testing.assert_frame_equal(table[list(expected)], expected, check_dtype=False)
        assert table["forecast"].between(table["q0.1"], table["q0.9"]).all()
    with pytest.raises(forecaster.InputError) as error:
        forecaster.predict(run, by="month")
    assert error.value.code == "ambiguous_step_label"


def test_business_days_fill_whole_weeks_and_a_partial_month_is_named(run_cli):
    run = forecaster.train(SETTINGS | {"horizon": 10}, make_priced_data("B", 0))
    weeks = forecaster.predict(run, by="week")
    assert (weeks.attrs["notices"], (weeks["end"] - weeks["start"]).dt.days.tolist()) == ([], [6] * 6)
    np.testing.assert_allclose(weeks["forecast"], run.forecast["forecast"].to_numpy().reshape(6, 5).sum(axis=1))
    document = json.loads(run_cli("predict", "--run", run.path, "--by", "month", "--json").out)
    assert [(row["start"], row["end"]) for row in document["forecast"][:2]] == [
        ("2021-03-29", "2021-03-31"),
        ("2021-04-01", "2021-04-09"),
    ]
    assert "2021-03-29 to 2021-03-31" in document["notices"][-1]
    assert list(forecaster.predict(run, by="week", wide=True))[-2:] == ["2021-03-29", "2021-04-05"]
    for arguments in (["--by", "fortnight"], ["--value", "price"], ["--by", "week", "--value", "price"]):
        assert run_cli("predict", "--run", run.path, *arguments).code == 2


def test_values_of_a_hierarchy_add_up_in_every_scenario():
    data = make_priced_data("D", 10)
    settings = {"model": "linear", "horizon": 10, "hierarchy": "group", "covariates": {"future": "price"}}
    run = forecaster.train(SETTINGS | settings, data)
    prices = data.loc[data["y"].isna(), ["id", "date", "price"]]
    future = pd.concat([prices.assign(scenario="base"), prices.assign(scenario="flat", price=5.0)])
    table = forecaster.predict(run, future=future, by="week", value="price")
    sums = table.pivot_table("forecast", ["scenario", "start"], "level", "sum")
    np.testing.assert_allclose(sums, sums[["series"] * 3])
    units = forecaster.predict(run, future=future, by="week")
    np.testing.assert_allclose(
        *(rows.query("scenario == 'flat'")["forecast"] for rows in (table, units.eval("forecast = 5 * forecast")))
    )


def test_sums_of_a_model_of_medians_are_means():
    demand = np.random.default_rng(0).poisson(0.4, (30, 203))
    settings = {"model": "linear", "point": "median", "horizon": 7, "quantiles": []}
    run = forecaster.train(SETTINGS | settings, make_long_table(demand))
    assert run.forecast["forecast"].mean() < 0.25
    assert forecaster.predict(run, by="week")["forecast"].mean() == pytest.approx(7 * 0.4, rel=0.15)
