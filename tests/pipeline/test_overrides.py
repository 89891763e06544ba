from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster import InputError
from tests.helpers import make_long_table

pytestmark = pytest.mark.usefixtures("without_report")
CONFIG = {"target": "y", "series": "id", "model": "mean", "horizon": 3, "point": "mean", "bounds": [0, 1000]}
DATA = make_long_table(np.array([[10], [30], [100], [200]]) + np.random.default_rng(0).normal(0, 1, (4, 64)))
DATA["group"] = np.where(DATA["id"] < 2, "a", "b")
DAY = DATA.groupby("id").cumcount()
TIMES = ["2021-03-05", "2021-03-06", "2021-03-07", "2021-03-08"]


def train_run(**settings):
    return forecaster.train(CONFIG | settings, DATA[DAY < 60])


def make_overrides(*rows):
    return pd.DataFrame(rows, columns=["series", "time", "forecast"])


def get_changed_values(table):
    rows = table[table["forecast"] != table["model_forecast"]]
    return {(row.series, f"{row.time:%F}"): row.forecast for row in rows.itertuples()}


def test_quantiles_totals_and_predict_follow_overrides():
    parent = train_run(quantiles=[0.1, 0.9], totals=[3])
    run = forecaster.update(parent, overrides=make_overrides(("0", TIMES[1], 999.9), ("2", TIMES[0], 0)))
    table = run.forecast
    assert get_changed_values(table) == {("0", TIMES[1]): 999.9, ("2", TIMES[0]): 0}
    assert table["model_forecast"].tolist() == pytest.approx(parent.forecast["forecast"].tolist())
    assert table.loc[1, ["q0.1", "q0.9"]].tolist() == [pytest.approx(998.6, abs=0.6), 1000]
    assert table.loc[6, ["q0.1", "q0.9"]].tolist() == [0, 0]
    assert run.totals["forecast"].tolist() == pytest.approx(table.groupby("series")["forecast"].sum().tolist())
    assert (run.totals["q0.9"] - run.totals["forecast"]).between(0, 5).all()
    pd.testing.assert_frame_equal(forecaster.predict(run), table, check_dtype=False)
    assert get_changed_values(forecaster.predict(run, origin="2021-03-03")) == {}


@pytest.mark.slow
def test_override_holds_from_its_origin_until_it_is_replaced_or_withdrawn():
    sheet = make_overrides(("0", TIMES[0], 50), ("1", TIMES[2], 60), ("2", TIMES[2], 70), ("3", TIMES[3], 80))
    first = forecaster.update(train_run(), overrides=sheet)
    assert forecaster.update(first, overrides=sheet).path == first.path
    sheet["forecast"] = [50, 65, np.nan, 80]
    rows = DATA[DAY == 60].assign(y=[50, 30, 100, 200])
    second = forecaster.update(first, rows, overrides=sheet)
    assert second.alerts.empty
    assert "1 value, with an MAE of 0; the model had 39.9" in " ".join(second.record.account)
    expected = {("1", TIMES[2]): 65, ("3", TIMES[3]): 80}
    assert (
        get_changed_values(second.forecast) == get_changed_values(forecaster.train_final(second).forecast) == expected
    )
    assert get_changed_values(forecaster.predict(second, origin="2021-03-04")) == get_changed_values(first.forecast)
    assert pd.read_csv(second.path / "overrides.csv").query("forecast == 80")["origin"].tolist() == ["2021-03-04"]


def test_hierarchy_stays_coherent_under_overrides_of_series_and_sums():
    parent = train_run(hierarchy="group")
    sheet = make_overrides(
        ("3", TIMES[0], 300), ("total", TIMES[0], 800), ("group=a", TIMES[0], 80), ("0", TIMES[1], 0)
    )
    table = forecaster.update(parent, overrides=sheet).forecast.pivot(index="series", columns="step", values="forecast")
    assert table.loc[["0", "1", "2", "3"], 1].tolist() == pytest.approx([20, 60, 420, 300], abs=0.5)
    for name, children in {"total": "0123", "group=a": "01", "group=b": "23"}.items():
        assert table.loc[name].tolist() == pytest.approx(table.loc[list(children)].sum().tolist())
    assert table.loc["total"].tolist() == pytest.approx([800, 330, 340], abs=1)
    with pytest.raises(InputError) as error:
        forecaster.update(parent, overrides=make_overrides(("3", TIMES[0], 300), ("total", TIMES[0], 200)))
    assert error.value.code == "conflicting_overrides"


def test_sheet_may_use_id_columns_local_formats_and_an_override_column():
    Path("plan.csv").write_text("ID;Time;Forecast;Override\n1;06 Mar 2021;30,1;1,5\n;;;\n2;06 Mar 2021;99,9;\n")
    assert get_changed_values(forecaster.update(train_run(), overrides="plan.csv").forecast) == {("1", TIMES[1]): 1.5}


def test_invalid_overrides_are_refused_and_write_no_run():
    run = train_run()
    for code, row in {
        "unknown_series": ("9", TIMES[0], 1),
        "duplicate_override": ("0", TIMES[0], 1),
        "out_of_bounds": ("1", TIMES[0], -1),
        "invalid_number": ("1", TIMES[0], "many"),
        "invalid_time": ("1", "soon", 1),
    }.items():
        make_overrides(("0", TIMES[0], 5), row).to_csv("plan.csv", index=False)
        with pytest.raises(InputError) as error:
            forecaster.update(run, overrides="plan.csv")
        assert (error.value.code, error.value.location) == (code, "plan.csv:3")
    with pytest.raises(InputError) as error:
        forecaster.update(run, overrides=make_overrides(("0", "2021-03-04", 5)))
    assert error.value.code == "no_future_rows"
    assert forecaster.Run.open("latest").path == run.path


@pytest.mark.slow
@pytest.mark.parametrize("frequency", ["W-MON", "ME", "QS", "h", "B"])
def test_times_of_forecast_csv_name_their_steps_at_any_frequency(frequency):
    data = make_long_table(np.random.default_rng(0).normal(50, 1, (1, 60)), frequency)
    data["date"] = data["date"].dt.tz_localize("Europe/Berlin") if frequency == "h" else data["date"]
    run = forecaster.train({"target": "y", "model": "mean", "horizon": 3}, data)
    sheet = pd.read_csv(run.path / "forecast.csv")[["time"]].assign(forecast=[1, 2, 3])
    assert forecaster.update(run, overrides=sheet).forecast["forecast"].tolist() == [1, 2, 3]


def test_run_with_totals_and_overrides_takes_new_rows():
    run = forecaster.update(train_run(totals=[3]), overrides=make_overrides(("0", TIMES[0], 12)))
    assert len(forecaster.update(run, DATA[DAY == 60]).totals) == 4


@pytest.mark.parametrize(("value", "code"), [("+20%", "relative_override"), ("-5", "out_of_bounds")])
def test_change_in_place_of_a_value_is_refused(value, code):
    with pytest.raises(InputError) as error:
        forecaster.update(train_run(bounds=None), overrides=make_overrides(("0", TIMES[0], value)))
    assert error.value.code == code


def test_override_of_zero_orders_nothing_where_the_model_also_forecasts_zero():
    data = make_long_table(np.random.default_rng(0).poisson(1, (4, 60)) * (np.arange(60) < 59))
    run = forecaster.train(CONFIG | {"model": "naive", "quantiles": [0.9], "absent": "zero"}, data)
    run = forecaster.update(run, overrides=run.forecast.query("series == '0'")[["series", "time"]].assign(forecast=0))
    stock = pd.DataFrame({"id": [0, 1], "on_hand": 0, "lead_time": 2})
    overridden, other = forecaster.order(run.path, stock)["order_quantity"]
    assert overridden == 0 < other


@pytest.mark.parametrize("point", ["mean", "median"])
def test_sum_keeps_its_interval_and_its_totals_add_up_after_an_override(point):
    parent = train_run(hierarchy=["group"], quantiles=[0.1, 0.9], totals=[3], point=point)
    run = forecaster.update(parent, overrides=make_overrides(*(("1", time, 1) for time in TIMES[:3])))
    widths, parent_widths = (
        table.query("series == 'group=a'").eval("`q0.9` - `q0.1`") for table in (run.forecast, parent.forecast)
    )
    np.testing.assert_allclose(widths, parent_widths, rtol=1e-5)
    totals = run.totals.set_index("series")["forecast"]
    assert (totals["1"], totals["group=a"]) == pytest.approx((3, totals["0"] + 3))
