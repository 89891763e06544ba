import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster import InputError
from forecaster.config.load import validate_settings
from forecaster.jobs.job import run_job
from forecaster.models.base import Hooks
from forecaster.models.regression.boosted_mlp import BoostedMlp
from tests.helpers import make_job, make_long_table, make_weekly_series, train_job, write_config


def test_auto_rejects_a_window_longer_than_the_data():
    with pytest.raises(InputError, match="Lower n_steps"):
        train_job(make_weekly_series(200), n_steps=400)


def test_consecutive_seeds_share_no_member_seed():
    def collect_seeds(resolved):
        return {resolved.seed} if not resolved.members else set().union(*map(collect_seeds, resolved.members))

    first, second = (collect_seeds(make_job(make_weekly_series(700), seed=seed).experiment) for seed in (1, 2))
    assert len(first) > 5
    assert not first & second


@pytest.mark.parametrize("store_count", [1, 12])
def test_validation_split_does_not_depend_on_the_model(store_count):
    data = pd.concat(
        [make_weekly_series(60 if store_count > 1 else 200, seed).assign(id=seed) for seed in range(store_count)]
    )
    settings = {"series": "id", "horizon": 7, "split": {"test": 0}}
    auto, linear = (make_job(data, model=model, **settings) for model in ("auto", "linear"))
    np.testing.assert_array_equal(auto.fold.train_end, linear.fold.train_end)
    if store_count == 1:
        assert auto.experiment.extra_validation == 35
        assert run_job(auto, Hooks()).split_forecasts["val"].origins.rows.tolist() == [171, 178, 185, 192]


def test_stored_config_of_nested_auto_resolves_to_the_same_members():
    original = make_job(make_weekly_series(20_000), model={"type": "ensemble", "members": ["auto", "naive"]}).experiment
    stored = original.apply_choices_to(validate_settings({"target": "y", "model": original.model})).to_dict()
    reloaded = make_job(make_weekly_series(20_000), **stored).experiment
    assert reloaded == original
    assert reloaded.members[0].members[-1].training.loss == "mae"


def test_log_transformed_member_is_ignored_after_negative_values():
    data = make_weekly_series(200).assign(y=lambda frame: frame["y"] - np.maximum(frame.index - 170, 0) * 4)
    run = forecaster.train({"target": "y"}, data[:170])
    assert any("log transform" in line for line in run.record.choices)
    shifted_data = make_weekly_series(300).assign(y=lambda frame: frame["y"].where(frame.index < 170, frame["y"] - 100))
    assert forecaster.train_final(run, shifted_data).forecast["forecast"].item() < -20


@pytest.mark.slow
def test_auto_does_not_import_tensorflow():
    code = "import sys, forecaster; forecaster.train('config.yaml'); sys.exit('tensorflow' in sys.modules)"
    write_config(make_long_table(np.random.default_rng(0).gamma(50, size=(100, 200))), series="id", horizon=7)
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.slow
def test_auto_is_as_accurate_as_naive_on_random_walks():
    data = make_long_table(1000 + np.random.default_rng(0).normal(size=(400, 50)).cumsum(axis=1))
    auto, naive = (
        train_job(data, series="id", horizon=3, model=model).split_forecasts["test"] for model in ("auto", "naive")
    )
    assert np.nanmean(abs(auto.forecast.points - auto.actual)) < 1.03 * np.nanmean(
        abs(naive.forecast.points - naive.actual)
    )


@pytest.mark.parametrize(("validation_steps", "expected_efforts"), [(20, {0.4, 1.0}), (0, {1.0})])
def test_members_race_on_a_reduced_budget_only_if_a_refit_follows(monkeypatch, validation_steps, expected_efforts):
    efforts = []
    fit_features = BoostedMlp.fit_features

    def record_effort(self, features, task, is_refit):
        efforts.append(task.effort)
        fit_features(self, features, task, is_refit)

    monkeypatch.setattr(BoostedMlp, "fit_features", record_effort)
    train_job(make_weekly_series(100), split={"val": validation_steps, "test": 0})
    assert set(efforts) == expected_efforts
    assert efforts[-1] == 1


@pytest.mark.parametrize("day_count", [21, 60])
@pytest.mark.slow
def test_auto_adapts_to_a_level_shift(day_count):
    data = make_weekly_series(500 + day_count).assign(
        y=np.random.default_rng(day_count).normal(100, 2, 500 + day_count)
    )
    data.loc[500:, "y"] += 100
    forecast = forecaster.predict(forecaster.train({"target": "y", "horizon": 7}, data[:500]), data[500:])
    np.testing.assert_allclose(forecast["forecast"], 200, rtol=0.1 if day_count < 30 else 0.03)


def test_auto_trains_on_30_rows_and_reproduces_from_its_resolved_config():
    original = train_job(make_weekly_series(30), horizon=2, quantiles=[0.1, 0.9])
    reproduced = train_job(
        make_weekly_series(30),
        **forecaster.check({"target": "y", "horizon": 2, "quantiles": [0.1, 0.9]}, make_weekly_series(30)).settings,
    )
    np.testing.assert_array_equal(
        original.split_forecasts["future"].forecast.quantiles, reproduced.split_forecasts["future"].forecast.quantiles
    )
    np.testing.assert_allclose(
        original.split_forecasts["future"].forecast.points.ravel(), make_weekly_series(32)["y"][30:], atol=4
    )
