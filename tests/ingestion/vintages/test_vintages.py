"""Future covariates as they were issued."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster.core.future_covariates import get_future_covariate
from forecaster.core.panel import Origins
from forecaster.features.encoding import PanelEncoder
from forecaster.jobs.planning import make_plan
from forecaster.models.regression.window_model import build_window_shape
from tests.helpers import make_job

pytestmark = pytest.mark.usefixtures("without_report")
DAYS, HORIZON = 260, 4
TIMES = pd.date_range("2024-01-01", periods=DAYS + HORIZON)


def make_weather(error=1.0, seed=0):
    """Sales that follow a temperature which no history foretells, and its forecasts."""
    rng = np.random.default_rng(seed)
    heat = rng.normal(15, 5, len(TIMES))
    sales = pd.DataFrame({"date": TIMES, "heat": heat, "sales": 100 + 3 * heat + rng.normal(0, 0.1, len(TIMES))})
    day, lead = np.repeat(np.arange(DAYS), HORIZON), np.tile(np.arange(1, HORIZON + 1), DAYS)
    vintages = {"made": TIMES[day] + pd.Timedelta(hours=6), "date": TIMES[day + lead]}
    return sales[:DAYS], pd.DataFrame(vintages | {"heat": heat[day + lead] + rng.normal(0, error, len(day))})


def make_config(tmp_path, vintages, **settings):
    vintages.to_csv(path := tmp_path / "issues.csv", index=False)
    covariates = {"future": "heat", "issued": {"dataset": path, "at": "made"}}
    return {
        "target": "sales",
        "time": "date",
        "horizon": HORIZON,
        "covariates": covariates,
        "model": "linear",
    } | settings


MODELS = [
    {"model": "linear"},
    {"model": {"type": "linear", "curves": True}, "strategy": "recursive"},
    {"model": "regression", "quantiles": [0.1, 0.9]},
    {"model": {"type": "lightgbm", "trees": 10}},
    {"model": {"type": "boosted_mlp", "curves": True, "trees": 10, "steps": 100}},
    {"model": {"type": "mlp", "units": 8}, "n_steps": 2, "scaling": "standard", "training": {"learning_rate": 0.02}},
]


@pytest.mark.parametrize("settings", MODELS, ids=str)
def test_models_use_the_vintage_and_nothing_later(tmp_path, settings):
    sales, vintages = make_weather()
    run = forecaster.train(make_config(tmp_path, vintages, **settings), sales, runs_dir=tmp_path)
    # The vintages miss by 1, so the least error is 3; without them it would be 15, and with the truth 0.1.
    assert 2 < run.metrics["test"]["rmse"] < 5.5

    before = run.predictions.query("split == 'test'")
    origin = sorted(set(before["origin"]))[3]
    vintages.loc[vintages["made"].dt.normalize() > origin, "heat"] += 40
    sales = sales.assign(heat=sales["heat"] + 40 * (sales["date"] > origin))
    changed_run = forecaster.train(make_config(tmp_path, vintages, **settings), sales, runs_dir=tmp_path)
    after, is_earlier = changed_run.predictions.query("split == 'test'"), (before["origin"] <= origin).to_numpy()
    np.testing.assert_allclose(after["forecast"][is_earlier], before["forecast"][is_earlier], rtol=1e-6)
    assert np.abs(after["forecast"][~is_earlier] - before["forecast"][~is_earlier]).mean() > 5


@pytest.mark.parametrize("seed", range(4))
def test_every_origin_sees_what_a_search_of_the_table_finds(tmp_path, seed):
    rng, hours = np.random.default_rng(seed), pd.date_range("2024-03-29", periods=120, freq="h", tz="Europe/Berlin")
    sales = pd.concat(
        pd.DataFrame({"date": hours, "town": town, "shop": shop, "sales": rng.normal(9, 1, 120)})
        for town, shop in ["ax", "ay", "bx"]
    )
    made = hours[0].tz_convert("UTC") + pd.to_timedelta(rng.choice(240, 900) * 30, "min")
    vintages = pd.DataFrame({"Town": rng.choice([*"ab"], 900), "made": made, "Heat": rng.normal(size=900).round(3)})
    vintages["date"] = made.ceil("h") + pd.to_timedelta(rng.integers(-1, 5, 900), "h")
    vintages = vintages.drop_duplicates(["Town", "made", "date"])
    vintages.loc[vintages.index[::7], "Heat"] = np.nan
    panel = make_plan(make_config(tmp_path, vintages, series=["town", "shop"], n_steps=3), sales).panel
    origins = Origins(rng.integers(0, 3, 25), rng.integers(0, 115, 25))
    for series, row, actual in zip(
        origins.series, origins.rows, get_future_covariate(panel, "heat", origins, 3), strict=True
    ):
        visible = vintages[(vintages["Town"] == panel.ids[series][0]) & (vintages["made"] <= hours[row])].dropna()
        latest = visible.sort_values("made").groupby("date")["Heat"].last()
        np.testing.assert_array_equal(actual, latest.reindex(hours[row + 1 : row + 4].tz_convert("UTC")))


def test_the_padding_of_a_short_series_holds_no_later_observation(tmp_path):
    sales, vintages = make_weather()
    job = make_job(sales, **make_config(tmp_path, vintages, model="mlp", n_steps=14, strategy="recursive"))
    encoder, origin = PanelEncoder.fit(job.panel, job.experiment), Origins(np.array([0]), np.array([3]))
    later = job.panel.covariates["heat"] + 30 * (np.arange(DAYS) > 3)
    before, after = (
        (features := encoder.encode(panel)).build_windows(
            features.get_spans(origin), build_window_shape(job.experiment, features), step_offset=3
        )
        for panel in (job.panel, replace(job.panel, covariates={"heat": later}))
    )
    np.testing.assert_equal(before, after)


def get_visible_values(tmp_path, rows, vintages, row, steps, **settings):
    panel = make_plan(make_config(tmp_path, pd.DataFrame(vintages), model="naive") | settings, pd.DataFrame(rows)).panel
    return get_future_covariate(panel, "heat", Origins(np.array([0]), np.array([row])), steps)[0]


def test_vintages_at_other_steps_than_the_data(tmp_path):
    hours = pd.date_range("2024-01-01", periods=24 * 40, freq="h")
    rows = {"date": hours, "sales": np.sin(np.arange(len(hours))) + 2}
    thirds = {"made": hours[0], "date": hours[3:16:3], "heat": [3, 6, 9, 6, 0]}
    np.testing.assert_allclose(
        get_visible_values(tmp_path, rows, thirds, 2, 14), [*range(3, 10), 8, 7, 6, 4, 2, 0, np.nan]
    )
    hourly = {"made": hours[0], "date": hours[24:80], "heat": np.arange(24, 80) % 24}
    actual = get_visible_values(tmp_path, rows, hourly, 0, 3, frequency="D", aggregate="sum")
    np.testing.assert_allclose(actual, [11.5, 11.5, np.nan])


@pytest.mark.parametrize(("label", "expected"), [(None, np.nan), ("start", 7)])
def test_a_month_named_by_its_first_day_may_last_through_it(tmp_path, label, expected):
    rows = {"date": pd.date_range("2020-01-01", periods=40, freq="MS"), "sales": np.arange(40.0)}
    vintages = {"made": ["2020-04-15"], "date": ["2020-05-01"], "heat": [7]}
    covariates = make_config(tmp_path, pd.DataFrame(vintages))["covariates"] | {"step_label": label}
    np.testing.assert_equal(get_visible_values(tmp_path, rows, vintages, 3, 1, covariates=covariates), [expected])


def test_a_sum_has_the_mean_of_its_parts_vintages(tmp_path):
    sales, vintages = make_weather(error=0)
    sales = pd.concat([sales.assign(town=town, shop=shop) for town, shop in ["ax", "ay", "bz"]])
    both = pd.concat([vintages.assign(town="a"), vintages.assign(town="b", heat=vintages["heat"] + 6)])
    # One town's latest issue is a day older than the other's.
    both = both[(both["town"] == "a") | (both["made"] < TIMES[DAYS - 1])]
    panel = make_plan(make_config(tmp_path, both, series="shop", hierarchy="town"), sales).panel
    differences = (
        get_future_covariate(panel, "heat", panel.forecast_origins, HORIZON - 1)
        - vintages["heat"].to_numpy()[-HORIZON:-1]
    )
    assert dict(zip(panel.ids, differences.mean(axis=1).round(6), strict=True)) == {
        "total": 2, "town=a": 0, "town=b": 6, "x": 0, "y": 0, "z": 6,
    }  # fmt: skip


def test_update_takes_the_daily_vintage_from_a_file_that_holds_only_that(tmp_path):
    sales, vintages = make_weather(error=0)
    sales, day = sales.drop(columns="heat"), vintages["made"].dt.normalize()
    run = forecaster.train(make_config(tmp_path, vintages[day < TIMES[DAYS - 2]]), sales[:-2], runs_dir=tmp_path)
    with pytest.raises(forecaster.InputError, match=str(TIMES[DAYS - 2].date())):
        forecaster.predict(run, sales[-2:-1])
    for row in (DAYS - 2, DAYS - 1):
        make_config(tmp_path, vintages[day == TIMES[row]])
        run = forecaster.update(run, sales[row : row + 1])
    (tmp_path / "issues.csv").unlink()
    future = vintages[-HORIZON:]
    for actual in (run.forecast, forecaster.predict(run.path)):
        np.testing.assert_allclose(actual["forecast"], 100 + 3 * future["heat"], atol=0.5)

    plans = pd.concat([future.assign(scenario="as issued", heat=None), future.assign(scenario="hot", heat=25.0)])
    actual = forecaster.predict(run, future=plans.drop(columns="made")).groupby("scenario", observed=True)["forecast"]
    np.testing.assert_allclose(actual.get_group("hot"), 175, atol=0.5)
    np.testing.assert_allclose(actual.get_group("as issued"), run.forecast["forecast"])
    revised = pd.concat([future.assign(heat=20.0), future.assign(heat=0.0, made=TIMES[DAYS])])
    np.testing.assert_allclose(forecaster.predict(run, future=revised)["forecast"], 160, atol=0.5)
    members = pd.concat([future.assign(heat=heat, scenario=heat) for heat in (10, 20)])
    np.testing.assert_allclose(forecaster.predict(run, future=members)["forecast"], [130] * 4 + [160] * 4, atol=0.5)
    for heat, code in [([-999, 15, 15, 15], "sentinel_value"), (future["heat"] + 273, "unit_change")]:
        with pytest.raises(forecaster.InputError) as error:
            forecaster.predict(run, future=future.assign(heat=heat))
        assert error.value.code == code
    model = forecaster.load(run)
    for heat in (5.0, 12.25):
        make_config(tmp_path, future.assign(heat=heat))
        np.testing.assert_allclose(model.predict()["forecast"], 100 + 3 * heat, atol=0.5)


def test_a_table_of_vintages_is_not_advised_to_aggregate(tmp_path):
    sales, vintages = make_weather()
    plain = {"target": "sales", "time": "date", "horizon": HORIZON, "covariates": {"future": "heat"}, "model": "linear"}
    vintages.merge(sales[["date", "sales"]]).rename(columns={"made": "stamp"}).to_csv(tmp_path / "all.csv", index=False)
    run = forecaster.train(plain, sales, runs_dir=tmp_path)
    for command in (
        lambda: forecaster.check(plain, tmp_path / "all.csv"),
        lambda: forecaster.predict(run, future=vintages),
    ):
        with pytest.raises(forecaster.InputError) as error:
            command()
        assert error.value.code == "vintage_table" and error.value.value in ("made", "stamp")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (
            lambda vintages: vintages.rename(columns={"made": "mde"}),
            {"setting": "covariates.issued.at", "value": "made"},
        ),
        (lambda vintages: vintages.rename(columns={"heat": "wind"}), {"code": "missing_column"}),
        (lambda vintages: pd.concat([vintages, vintages[:1].assign(heat=0)]), {"location": "issues.csv:1042"}),
        (
            lambda vintages: vintages.assign(made=vintages["made"] + pd.Timedelta(days=9)),
            {"code": "no_forecast_vintages"},
        ),
        (lambda vintages: vintages.assign(heat=None), {"code": "empty_column", "value": "heat"}),
        (lambda vintages: vintages[-1:], {"code": "vintages_out_of_range"}),
        (lambda vintages: vintages.assign(heat="warm"), {"location": "issues.csv:2", "value": "warm"}),
    ],
)
def test_an_invalid_table_is_refused_with_its_cause(tmp_path, change, expected):
    sales, vintages = make_weather()
    with pytest.raises(forecaster.InputError) as error:
        forecaster.check(make_config(tmp_path, change(vintages)), sales)
    assert expected.items() <= vars(error.value).items()


@pytest.mark.parametrize(("date_format", "other_format"), [("%d/%m/%Y", "%m/%d/%Y"), ("%m/%d/%Y", "%d/%m/%Y")])
def test_the_stored_date_order_binds_later_files(tmp_path, date_format, other_format):
    sales, vintages = make_weather(error=0)
    settings = make_config(tmp_path, vintages)
    vintages["made"] = vintages["made"].dt.normalize()
    vintages.to_csv(tmp_path / "issues.csv", index=False, date_format=date_format)
    run = forecaster.train(settings, sales, runs_dir=tmp_path)
    vintages[-HORIZON:].to_csv(tmp_path / "issues.csv", index=False, date_format=other_format)
    with pytest.raises(forecaster.InputError) as error:
        forecaster.predict(run)
    assert error.value.location == "issues.csv:2"


@pytest.mark.parametrize("hour_count", [2, 12, 23, 24])
def test_a_vintage_counts_only_for_steps_that_it_covers_completely(tmp_path, hour_count):
    hours = pd.date_range("2024-01-01", periods=24 * 40, freq="h")
    rows = {"date": hours, "sales": np.sin(np.arange(len(hours))) + 2}
    vintages = {"made": hours[0], "date": hours[24 : 48 + hour_count], "heat": 5}
    actual = get_visible_values(tmp_path, rows, vintages, 0, 2, frequency="D", aggregate="sum")
    np.testing.assert_equal(actual, [5, 5 if hour_count == 24 else np.nan])


def test_vintages_shorter_than_the_horizon_get_a_notice(tmp_path):
    sales, vintages = make_weather()
    short = vintages[vintages["date"] - vintages["made"] < pd.Timedelta(days=2)]
    notices = forecaster.check(make_config(tmp_path, short), sales).notices
    assert any("For 50% of the steps" in notice for notice in notices)
    assert not any("observed values" in notice for notice in notices)
