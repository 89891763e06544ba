import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster import InputError
from tests.helpers import make_long_table, make_weekly_series, mark_slow_except, write_config

pytestmark = pytest.mark.usefixtures("without_report")
NAIVE = {"target": "y", "model": "naive"}


def read_alerts(result):
    """Return the alerts of a command's --json output, after checking that alerts.csv has the same."""
    assert result.code == 0, result.err
    document = json.loads(result.out)
    table = pd.read_csv(Path(document["run"], "alerts.csv"), dtype=str, keep_default_na=False)
    assert list(table) == ["series", "target", "time", "kind", "actual", "expected", "message"]
    for column in ("actual", "expected"):
        table[column] = pd.Series([float(cell) if cell else None for cell in table[column]], dtype=object)
    for row, alert in zip(table.to_dict("records"), document["alerts"], strict=True):
        assert row == pytest.approx(alert)
    return document["alerts"]


def list_kinds_and_times(alerts):
    return [(alert["kind"], alert["time"]) for alert in alerts]


@pytest.fixture
def update_latest(run_cli):
    def run_update(rows):
        rows.to_csv("new.csv", index=False)
        return run_cli("update", "--run", "latest", "--data", "new.csv", "--json")

    return run_update


def test_ordinary_rows_get_no_alert(run_cli, update_latest):
    assert read_alerts(run_cli("train", write_config(make_weekly_series(100), model="naive"), "--json")) == []
    assert read_alerts(update_latest(make_weekly_series(107)[100:])) == []


def test_train_reports_an_anomaly_once_and_an_update_does_not_repeat_them(run_cli, update_latest):
    data = make_weekly_series(303)
    data.loc[[10, 20], "y"] = np.nan
    data.loc[100, "y"] = 5000
    data.loc[200:229, "y"] = 47.5
    alerts = read_alerts(run_cli("train", write_config(data[:300], model="naive"), "--json"))
    expected = [("outlier", "2021-04-11"), ("constant_run", "2021-07-20"), ("missing_data", "2021-01-21")]
    assert list_kinds_and_times(alerts) == expected
    assert read_alerts(update_latest(data[300:])) == []


@pytest.mark.parametrize("seed", mark_slow_except(range(90), [0, 2, 4, 8]))
def test_outlier_of_any_size_is_stored_and_scored_with_an_alert_or_refused(update_latest, seed):
    rng = np.random.default_rng(seed)
    data = make_weekly_series(103, seed)
    row = 100 + seed % 3
    value = round(rng.choice([1, 1, -1]) * 10 ** rng.uniform(2.3, [2.6, 4, 12][seed // 3 % 3]), 2)
    data.loc[row, "y"] = value
    parent = forecaster.train(NAIVE | {"horizon": 3}, data[:100])
    result = update_latest(data[100:])
    run = forecaster.Run.open("latest")
    if result.code:
        # Only rows that end on another scale can be in another unit.
        assert (result.code, row, run.path) == (2, 102, parent.path)
        with pytest.raises(InputError) as error:
            forecaster.score(parent, "new.csv")
        assert error.value.code == "other_scale"
        return
    assert run.panel.targets[:, 0].tolist() == data["y"].tolist()
    expected_mae = pytest.approx((data["y"][100:] - data["y"][99]).abs().mean())
    assert run.metrics["test"]["mae"] == expected_mae
    assert forecaster.score(parent, "new.csv")["mae"][0] == expected_mae
    (alert,) = read_alerts(result)
    assert (alert["kind"], alert["time"], alert["actual"]) == ("outlier", str(data["date"][row].date()), value)


def test_outlier_that_corrects_a_stored_step_gets_an_alert(update_latest):
    data = make_weekly_series(103)
    forecaster.train(NAIVE, data[:100])
    data.loc[97, "y"] = 5000
    assert list_kinds_and_times(read_alerts(update_latest(data[95:]))) == [("outlier", "2021-04-08")]


def test_outlier_that_is_smaller_than_an_earlier_one_gets_an_alert(update_latest):
    data = make_weekly_series(203)
    data.loc[[50, 201], "y"] = [5000, 4000]
    forecaster.train(NAIVE, data[:200])
    assert list_kinds_and_times(read_alerts(update_latest(data[200:]))) == [("outlier", "2021-07-21")]


def test_constant_run_in_new_rows_gets_an_alert(update_latest):
    data = make_weekly_series(230)
    data.loc[200:, "y"] = 47.5
    forecaster.train(NAIVE, data[:200])
    assert list_kinds_and_times(read_alerts(update_latest(data[200:]))) == [("constant_run", "2021-07-20")]


def test_gap_between_exports_gets_a_missing_data_alert(update_latest):
    forecaster.train(NAIVE, make_weekly_series(100))
    alerts = read_alerts(update_latest(make_weekly_series(106)[103:]))
    assert {alert["kind"] for alert in alerts} == {"missing_data"}
    assert alerts[0]["time"] == "2021-04-11"


@pytest.mark.parametrize("has_empty_rows", [False, True])
def test_series_without_new_values_gets_a_missing_data_alert(update_latest, has_empty_rows):
    data = make_long_table(np.array([make_weekly_series(62, seed)["y"] for seed in range(3)]))
    is_new = data["date"] >= data["date"][60]
    forecaster.train(NAIVE | {"series": "id"}, data[~is_new])
    rows = data.assign(y=data["y"].mask(data["id"] == 1))[is_new]
    (alert,) = read_alerts(update_latest(rows if has_empty_rows else rows.dropna()))
    assert (alert["kind"], alert["series"], alert["target"], alert["time"]) == ("missing_data", "1", "y", "2021-03-06")


def test_changed_values_without_a_new_time_get_a_revision_alert(update_latest):
    forecaster.train(NAIVE, make_weekly_series(100))
    assert list_kinds_and_times(read_alerts(update_latest(make_weekly_series(100, seed=1)[97:]))) == [
        ("revision", "2021-04-08")
    ]
