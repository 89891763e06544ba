import builtins
import errno
import io
import os

import numpy as np
import pandas as pd
import pytest

import forecaster
from tests.helpers import SHOP_SETTINGS, make_shop_data, make_weekly_series


def test_new_rows_without_timestamps_keep_the_seasonal_phase():
    run = forecaster.train({"target": "y", "model": "theta", "season": 7, "horizon": 3}, make_weekly_series()[["y"]])
    table = forecaster.predict(run, make_weekly_series()[["y"]][3:], merge="replace_range")
    np.testing.assert_allclose(table["forecast"], run.forecast["forecast"], atol=1)


def test_partial_first_step_does_not_replace_a_complete_stored_step():
    ones = make_weekly_series(243).assign(y=1)
    config = {"target": "y", "model": "seasonal_naive", "season": 2, "frequency": "M", "aggregate": "sum"}
    assert forecaster.predict(forecaster.train(config, ones), ones[-40:])["forecast"].item() == 31


def test_forecast_keeps_the_dataframe_timezone_across_a_dst_transition():
    times = pd.date_range(end="2024-10-29", periods=83, tz="Europe/Berlin")
    run = forecaster.train({"target": "y", "horizon": 3, "model": "naive"}, pd.Series(range(80), times[:80], name="y"))
    assert forecaster.predict(run)["time"].astype(str).tolist() == times[80:].astype(str).tolist()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"store": "d"}, "series that the data lacks"),
        ({"promo": 1}, "knows it as"),
        ({"date": "2021-02-01"}, "no row after"),
    ],
)
def test_future_rows_without_effect_are_rejected(changes, message):
    run = forecaster.train(SHOP_SETTINGS | {"model": "linear"}, make_shop_data())
    with pytest.raises(forecaster.InputError, match=message):
        forecaster.predict(run, future=make_shop_data()[-1:].assign(**changes))


def test_scenarios_are_returned_in_one_table(without_report):
    prices = np.random.default_rng(0).uniform(1, 3, 200)
    config = {"target": "y", "model": "linear", "horizon": 2, "totals": [2], "covariates": {"future": "price"}}
    run = forecaster.train(config, make_weekly_series(200).assign(y=100 - 10 * prices, price=prices))
    future = pd.concat(
        make_weekly_series(202)[200:].assign(price=price, Scenario=name) for name, price in [("low", 1), ("high", 3)]
    )
    table = forecaster.predict(run, future=future, plot="scenarios.png")
    assert table["scenario"].tolist() == ["low", "low", "high", "high"]
    assert table["forecast"].tolist() == pytest.approx([90, 90, 70, 70], abs=0.1)
    totals = forecaster.predict(run, future=future, totals=True)
    assert totals["forecast"].tolist() == pytest.approx([180, 140], abs=0.2)
    assert len(forecaster.predict(run, future=future, wide=True)) == 2
    with pytest.raises(forecaster.InputError, match=r'"high".*2021-07-21'):
        forecaster.predict(run, future=future[:-1])


def test_predict_works_on_a_read_only_run(run_cli, monkeypatch, tmp_path, without_report):
    def reject_writes(function, is_write):
        def call_guarded(path, *arguments, **options):
            is_in_runs = not isinstance(path, int) and os.path.abspath(path).startswith(str(tmp_path / "runs"))
            if is_in_runs and is_write(*arguments, **options):
                raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))
            return function(path, *arguments, **options)

        return call_guarded

    data = make_weekly_series(103)
    data[100:].to_csv("new.csv", index=False)
    forecaster.train({"target": "y", "model": "naive"}, data[:100])
    paths = sorted([tmp_path / "runs", *tmp_path.glob("runs/**/*")])
    for path in paths:
        path.chmod(0o555)
    with monkeypatch.context() as patch:
        # Permissions do not bind root.
        for module in (builtins, io):
            patch.setattr(module, "open", reject_writes(module.open, lambda mode="r", *_, **__: mode.strip("rbt")))
        patch.setattr(os, "open", reject_writes(os.open, lambda flags, *_, **__: flags & (os.O_WRONLY | os.O_RDWR)))
        patch.setattr(os, "mkdir", reject_writes(os.mkdir, lambda *_, **__: True))
        result = run_cli("predict", "--run", "latest", "--data", "new.csv", "--out", "out.csv")
        update_result = run_cli("update", "--run", "latest", "--data", "new.csv")
    for path in paths:
        path.chmod(0o755)
    assert result.code == 0, result.err
    assert pd.read_csv("out.csv")["forecast"].item() == pytest.approx(data["y"][102])
    assert update_result.code == 1 and "damaged" not in update_result.err
    assert sorted(tmp_path.glob("runs/**/*")) == paths[1:]
