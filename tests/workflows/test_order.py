import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import forecaster
from tests.helpers import make_long_table

RATES = np.linspace(3, 30, 12)
DEMAND = make_long_table(np.random.default_rng(0).poisson(RATES[:, None], (len(RATES), 500)))
SETTINGS = {"target": "y", "series": "id", "model": "mean", "horizon": 8}
STOCK = pd.DataFrame({"id": range(12), "on_hand": 5, "lead_time": np.arange(12) % 6, "service_level": [0.8, 0.95] * 6})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = SETTINGS | {"inventory": {"lead_time": 3, "review_period": 2}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("forecaster.reporting.html.run_report.build_run_charts", lambda *_: {})
        return forecaster.train(settings, DEMAND, runs_dir=tmp_path_factory.mktemp("runs"))


def assert_near_poisson_quantiles(orders):
    mean_demand = RATES * (orders["lead_time"] + orders["review_period"])
    errors = (orders["order_up_to"] - stats.poisson.ppf(orders["service_level"], mean_demand)) / np.sqrt(mean_demand)
    assert abs(errors.mean()) < 0.25
    assert errors.abs().max() < 0.7


def test_levels_are_the_quantiles_of_each_protection_period(run):
    orders = forecaster.order(run, STOCK.assign(on_order=7, pack_size=6)[::-1])
    assert orders["id"].tolist() == list(range(12))
    assert_near_poisson_quantiles(orders)
    step_counts = STOCK["lead_time"] + 2
    np.testing.assert_allclose(orders["expected_demand"], run.forecast.groupby("id")["forecast"].mean() * step_counts)
    np.testing.assert_allclose(orders["expected_demand"] + orders["safety_stock"], orders["order_up_to"])
    assert orders["order_quantity"].tolist() == [max(-((12 - level) // 6) * 6, 0) for level in orders["order_up_to"]]
    assert ((orders["end"] - orders["start"]).dt.days + 1).tolist() == step_counts.tolist()


@pytest.mark.usefixtures("without_report")
def test_run_without_stored_errors_is_calibrated_on_its_latest_rows():
    plain_run = forecaster.train(SETTINGS, DEMAND)
    orders = forecaster.order(plain_run, STOCK)
    assert_near_poisson_quantiles(orders)
    assert orders.attrs["notices"] == []
    assert len(forecaster.order(forecaster.train_final(plain_run), STOCK).attrs["notices"]) == 1
    with pytest.raises(forecaster.InputError) as error:
        forecaster.order(plain_run, STOCK[["id", "on_hand"]])
    assert error.value.code == "missing_column"


def test_products_in_only_one_table_are_named(run, run_cli):
    Path("stock.csv").write_text("Stock report\n\nID;On Hand;Service level\n0;1,5;90%\n\n1;2;\nkettle;3;\n")
    result = run_cli("order", "--run", run.path, "--stock", "stock.csv", "--json", "--out", "orders.xlsx")
    document = json.loads(result.out)
    assert [(row["on_hand"], row["service_level"], row["lead_time"]) for row in document["orders"]] == [
        (1.5, 0.9, 3),
        (2, 0.95, 3),
    ]
    assert (document["without_forecast"], document["without_stock"]) == (["kettle"], list(map(str, range(2, 12))))
    assert "kettle" in result.err
    assert "10, 11" in result.err
    assert pd.read_excel("orders.xlsx", engine="calamine")["order_quantity"].tolist() == [
        row["order_quantity"] for row in document["orders"]
    ]


@pytest.mark.parametrize(
    ("content", "code", "location"),
    [
        ("id,on_hand\n0,1\n1,\n", "invalid_stock_value", "stock.csv:3"),
        ("id,on_hand\n0,1\n0,2\n", "duplicate_series", "stock.csv:3"),
        ("id,on_hand,lead_time\n0,1,1.5\n", "invalid_stock_value", "stock.csv:2"),
        ("id,on_hand,lead_time\n0,1,2 weeks\n", "invalid_stock_value", "stock.csv:2"),
        ("id,on_hand,lead_time\n0,1,6\n1,1,7\n", "horizon_too_short", "stock.csv:3"),
        ("id,on_hand,review_period\n0,1,0\n", "invalid_stock_value", "stock.csv:2"),
        ("id,on_hand,service_level\n0,1,95\n", "invalid_stock_value", "stock.csv:2"),
        ("id,on_hand,on_order\n0,1,-4\n", "invalid_stock_value", "stock.csv:2"),
        ("id,on_hand,lead_tme\n0,1,4\n", "unknown_column", "stock.csv"),
        ("id,on_hand\nmug,1\n", "unknown_series", "stock.csv"),
    ],
)
def test_invalid_stock_file_is_refused_with_its_location(run, content, code, location):
    Path("stock.csv").write_text(content)
    with pytest.raises(forecaster.InputError) as error:
        forecaster.order(run, "stock.csv")
    assert (error.value.code, error.value.location) == (code, location)


@pytest.mark.usefixtures("without_report")
def test_one_series_with_two_targets_and_fractional_demand():
    data = DEMAND[DEMAND["id"] == 5].assign(mass=lambda rows: rows["y"] / 1000).drop(columns="id")
    two_target_run = forecaster.train({"target": ["y", "mass"], "model": "mean", "inventory": {"lead_time": 0}}, data)
    stock = pd.DataFrame({"on_hand": [0]})
    (order,) = forecaster.order(two_target_run, stock, target="mass").itertuples()
    assert order.order_quantity == pytest.approx(stats.poisson.ppf(0.95, RATES[5]) / 1000, rel=0.1)
    with pytest.raises(forecaster.InputError) as error:
        forecaster.order(two_target_run, stock)
    assert error.value.code == "ambiguous_target"


def test_inventory_past_the_horizon_is_refused():
    with pytest.raises(forecaster.InputError, match="horizon to 9"):
        forecaster.train(SETTINGS | {"inventory": {"lead_time": 8}}, DEMAND)


def test_service_level_column_may_mix_percentages_and_probabilities(run):
    orders = forecaster.order(run, STOCK[:3].assign(service_level=["98%", "0.9", ""]))
    assert orders["service_level"].tolist() == [0.98, 0.9, 0.95]
