import numpy as np
import pytest

from forecaster.inventory.simulation import PolicyScores
from forecaster.inventory.tradeoff import Replay, evaluate_policies, interpolate_stock
from tests.inventory.helpers import make_parameters


def test_least_cover_that_reaches_a_fill_rate_is_found():
    demand = np.full((1, 302), 10.0)
    table, (configured, reference) = evaluate_policies(Replay(make_parameters(1), demand, demand, {0.95: 4 * demand}))
    assert (configured.fill_rate, configured.forecast_stock) == (0.99, 10)
    assert configured.cover_steps == pytest.approx(0.99 * 3, abs=0.01)
    assert reference.cover_steps == pytest.approx(0.95 * 3, abs=0.01)
    assert table.loc[table["is_configured"], ["policy", "parameter"]].to_numpy().tolist() == [["forecast", 0.95]]


def test_cover_of_a_product_without_recent_demand_reaches_no_fill_rate():
    demand = np.full((1, 20), 10.0)
    _, comparisons = evaluate_policies(Replay(make_parameters(1), demand, 0 * demand, {0.95: 4 * demand}))
    assert [comparison.cover_stock for comparison in comparisons] == [None, None]


@pytest.mark.parametrize(("fill_rate", "expected"), [(0.5, 10), (0.85, 15), (0.9, 20), (0.95, None)])
def test_stock_is_interpolated_along_the_curve(fill_rate, expected):
    curve = [PolicyScores(0.9, 0, 30), PolicyScores(0.8, 0, 10), PolicyScores(0.9, 0, 20)]
    assert interpolate_stock(curve, fill_rate) == pytest.approx(expected)


def test_one_demand_peak_does_not_decide_the_comparison():
    demand = np.full((1, 1000), 10.0)
    recent_demand = demand.copy()
    demand[0, 500] = 60
    levels = {0.5: 3 * recent_demand, 0.95: 10 * recent_demand}
    _, (configured, _) = evaluate_policies(Replay(make_parameters(1), demand, recent_demand, levels))
    assert configured.fill_rate == 0.99
    assert configured.cover_steps == pytest.approx(3, abs=0.05)
    assert configured.forecast_stock < 1
