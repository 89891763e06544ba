import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster.workflows.simulate import prepare_replay
from tests.helpers import make_long_table

pytestmark = pytest.mark.usefixtures("without_report")
RATES = np.geomspace(2, 200, 10)[:, None]
DEMAND = np.random.default_rng(0).poisson(RATES, (10, 400))
SETTINGS = {
    **{"target": "y", "series": "id", "model": "mean", "horizon": 7, "split": {"val": 100, "test": 150}},
    "inventory": {"lead_time": 2, "review_period": 5, "service_level": 0.88},
}


def test_forecast_meets_its_service_level_with_less_stock_than_cover(run_cli):
    run = forecaster.train(SETTINGS, make_long_table(DEMAND))
    document = json.loads(run_cli("simulate", "--run", run.path, "--json", "--out", "policies.csv").out)
    policies = pd.DataFrame(document["policies"])
    pd.testing.assert_frame_equal(pd.read_csv("policies.csv"), policies)
    (configured,) = policies[policies["is_configured"]].itertuples()
    assert (configured.policy, configured.parameter) == ("forecast", 0.88)
    assert configured.cycle_service_level == pytest.approx(0.88, abs=0.06)
    assert all(rows["mean_stock"].is_monotonic_increasing for _, rows in policies.groupby("policy"))
    assert document["comparisons"][0]["forecast_stock"] < document["comparisons"][0]["cover_stock"]
    assert Path(document["plot"]).read_bytes().startswith(b"\x89PNG")
    with pytest.raises(forecaster.InputError) as error:
        forecaster.simulate(forecaster.train_final(run))
    assert error.value.code == "no_test_rows"


@pytest.mark.parametrize("settings", [{"gap": 1}, {"inventory": None, "hierarchy": "group"}], ids=str)
@pytest.mark.slow
def test_levels_use_only_the_rows_before_each_review(settings):
    stock = pd.DataFrame({"id": range(10), "lead_time": 2})
    first_changed_step = 40
    replays = []
    for factor in (1, 3):
        demand = DEMAND * np.where(np.arange(400) >= 250 + first_changed_step, factor, 1)
        data = make_long_table(demand).assign(group=lambda rows: rows["id"] % 2)
        run = forecaster.train(SETTINGS | {"model": "naive"} | settings, data)
        replays.append(prepare_replay(run, stock.assign(review_period=1), None, None).replay)
        np.testing.assert_array_equal(replays[-1].demand, demand[:, 250:])
    for select_levels in (lambda replay: replay.forecast_levels[0.9], lambda replay: replay.recent_demand):
        is_changed = (select_levels(replays[0]) != select_levels(replays[1])).any(axis=0)
        assert is_changed.argmax() == first_changed_step + 1 + settings.get("gap", 0)


def test_replay_orders_up_to_the_levels_of_order():
    data = make_long_table(DEMAND)
    run = forecaster.train(SETTINGS | {"split": {"val": 100, "test": 0}}, data[data.groupby("id").cumcount() < 300])
    stock = pd.DataFrame({"id": range(1, 11), "on_hand": 0, "service_level": [0.8, 0.99] * 5})
    replay = prepare_replay(run, stock, data, None).replay
    orders = forecaster.order(run, stock, data=data[data.groupby("id").cumcount() < 320])
    assert replay.forecast_levels[None][:, 20].tolist() == orders["order_up_to"].tolist()
    policies = forecaster.simulate(run, stock, data=data)
    assert policies.loc[policies["is_configured"], "parameter"].isna().tolist() == [True]
    assert (policies.attrs["without_forecast"], policies.attrs["without_stock"]) == (["10"], ["0"])


def test_older_rows_do_not_move_the_replay_into_the_fitted_rows():
    data = make_long_table(DEMAND)
    run = forecaster.train(SETTINGS | {"split": {"test": 0.3}}, data[data.groupby("id").cumcount() >= 100])
    replay = prepare_replay(run, None, data, None)
    assert (replay.starts + replay.panel.start_positions).min() == run.record.unseen_from
