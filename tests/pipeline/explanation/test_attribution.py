import holidays
import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster.pipeline.explanation import attribution
from tests.helpers import make_long_table, make_weekly_series, train_job

WEEKDAY_EFFECTS = np.array([-6, -3, 0, 1, 2, 10, -4])
COVARIATE_SETTINGS = {"horizon": 14, "covariates": {"future": ["price", "promo", "noise"], "holidays": "US"}}


def make_sales_with_known_effects(seed=0):
    """Return sales data, and the additive components of its 14 future rows, which include Thanksgiving."""
    rng, dates = np.random.default_rng(seed), pd.date_range("2020-11-01", "2023-11-30")
    is_holiday = dates.isin(pd.to_datetime(list(holidays.US(years=range(2020, 2024)))))
    data = pd.DataFrame(
        {
            "date": dates,
            "price": rng.choice([4, 5, 5, 5, 6], len(dates)),
            "promo": rng.choice(["none", "none", "none", "tv"], len(dates)),
            "noise": rng.normal(size=len(dates)),
        }
    )
    components = pd.DataFrame(
        {
            "price": -8.0 * (data["price"] - 5),
            "promo": 20.0 * (data["promo"] == "tv"),
            "noise": 0.0,
            "holiday": -30.0 * is_holiday,
            "day of the week": WEEKDAY_EFFECTS[dates.day_of_week],
            "time of year": 15 * np.cos(2 * np.pi * dates.day_of_year / 365.25),
        }
    )
    data["y"] = (100 + components.sum(axis=1) + rng.normal(0, 1, len(dates)))[:-14]
    return data, components[-14:]


def pivot_effects_by_input(effects):
    names = effects["input"].astype(str).mask(effects["kind"] == "holiday", "holiday")
    return effects.assign(input=names).pivot_table("effect", "step", "input", fill_value=0)


@pytest.mark.parametrize("model", ["regression", "linear", pytest.param("auto", marks=pytest.mark.external)])
def test_estimated_effects_match_the_generating_effects(model):
    data, expected = make_sales_with_known_effects()
    effects = train_job(data, model=model, **COVARIATE_SETTINGS).effects
    actual = pivot_effects_by_input(effects)
    for name in expected:
        assert actual[name].tolist() == pytest.approx(expected[name].tolist(), abs=3), name
    assert effects.loc[effects["effect"].idxmin(), ["input", "time"]].tolist() == ["Thanksgiving Day", "2023-11-23"]
    assert effects.groupby("input")["usual"].first()[["price", "promo"]].tolist() == ["5", "none"]
    assert effects.groupby("input")["kind"].first()[["day of the week", "time of year"]].tolist() == [
        "cycle",
        "past cycle",
    ]


def test_covariate_effect_equals_the_forecast_change_without_it():
    data, _ = make_sales_with_known_effects()
    run = forecaster.train(
        {"target": "y", "model": "linear", "transform": "log", "gap": 2} | COVARIATE_SETTINGS | {"horizon": 12}, data
    )
    without_promo = forecaster.predict(run, future=data[-14:].drop(columns="y").assign(promo="none"))
    stored_effects = pivot_effects_by_input(forecaster.Run.open(run).read_table("effects"))["promo"]
    assert stored_effects.tolist() == pytest.approx(
        (run.forecast["forecast"] - without_promo["forecast"]).tolist(), abs=1e-3
    )
    assert stored_effects.max() > 10


def test_past_covariate_effect_comes_from_its_latest_values():
    lead = np.random.default_rng(0).choice([0.0, 0, 1], 300)
    lead[-2:] = [1, 0]
    data = make_weekly_series(300, noise_scale=0.1).assign(lead=lead)
    data["y"] += 10 * np.roll(lead, 2)
    actual = pivot_effects_by_input(train_job(data, model="linear", horizon=2, covariates={"past": ["lead"]}).effects)
    assert actual["lead"].tolist() == pytest.approx([10, 0], abs=1)


def test_vintage_covariate_effect_comes_from_the_latest_vintage(tmp_path):
    day_count = 260
    horizon = 4
    rng = np.random.default_rng(0)
    dates = pd.date_range("2024-01-01", periods=day_count + horizon)
    heat = rng.normal(15, 5, len(dates))
    sales = pd.DataFrame({"date": dates, "heat": heat, "sales": 100 + 3 * heat + rng.normal(0, 0.1, len(dates))})
    sales = sales[:day_count]
    origin_rows = np.repeat(np.arange(day_count), horizon)
    forecast_rows = origin_rows + np.tile(np.arange(1, horizon + 1), day_count)
    vintages = pd.DataFrame(
        {
            "issued_at": dates[origin_rows] + pd.Timedelta(hours=6),
            "date": dates[forecast_rows],
            "heat": heat[forecast_rows] + rng.normal(0, 0.01, len(forecast_rows)),
        }
    )
    vintages.to_csv(tmp_path / "vintages.csv", index=False)
    covariates = {"future": "heat", "issued": {"dataset": tmp_path / "vintages.csv", "at": "issued_at"}}
    config = {"target": "sales", "time": "date", "horizon": horizon, "covariates": covariates, "model": "linear"}
    effects = forecaster.train(config, sales).read_table("effects")
    expected = 3 * (vintages["heat"][-horizon:] - sales["heat"].median())
    assert pivot_effects_by_input(effects)["heat"].tolist() == pytest.approx(expected.tolist(), abs=1)


def test_flat_forecast_and_noise_have_no_seasonal_effect():
    assert (
        pivot_effects_by_input(train_job(make_weekly_series(), model="naive", horizon=7).effects)["day of the week"]
        .abs()
        .max()
        < 1e-6
    )
    noise = make_weekly_series(900).assign(y=np.random.default_rng(0).normal(size=900))
    assert train_job(noise, model="mean", horizon=3).effects.empty


def test_trend_is_excluded_from_the_seasonal_effect():
    data = make_weekly_series(noise_scale=0.01).assign(y=lambda frame: frame["y"] + 2 * np.arange(200))
    for horizon in (3, 14):
        actual = pivot_effects_by_input(train_job(data, model="linear", horizon=horizon).effects)["day of the week"]
        assert actual.tolist() == pytest.approx(10 * np.sin(2 * np.pi * (200 + np.arange(horizon)) / 7), abs=0.3)


def test_aggregate_effect_is_the_sum_of_bottom_level_effects():
    data = pd.concat(
        make_sales_with_known_effects(seed)[0][-200:].assign(id=f"s{seed}", group=seed % 2) for seed in range(3)
    )
    settings = {"series": "id", "hierarchy": ["group"], "horizon": 14, "covariates": {"future": ["promo"]}}
    effects = train_job(data, model="linear", **settings).effects
    promo = effects[effects["input"] == "promo"].pivot_table("effect", "step", "series")
    assert promo["total"].tolist() == pytest.approx(promo[["s0", "s1", "s2"]].sum(axis=1).tolist())
    assert promo["total"].max() > 15


def test_attribution_limits_the_series_and_covariate_counts(monkeypatch):
    monkeypatch.setattr(attribution, "MAX_SERIES", 3)
    rng, names = np.random.default_rng(0), [f"x{index}" for index in range(12)]
    data = make_long_table(rng.permutation(10)[:, None] * 100 + rng.normal(size=(10, 60)))
    largest = data.groupby("id")["y"].mean().nlargest(3).index
    data[names] = rng.normal(size=(len(data), 12))
    effects = train_job(data, model="linear", series="id", covariates={"past": names}).effects
    assert set(effects["series"]) == set(map(str, largest))
    assert set(effects.loc[effects["kind"] != "past cycle", "input"]) == {*names[:7], "5 other covariates"}
