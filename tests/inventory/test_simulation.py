import math
from dataclasses import astuple

import numpy as np
import pytest

from forecaster.inventory.simulation import simulate_policy
from tests.inventory.helpers import make_parameters


def replay_one_product(demand, levels, lead_time, review_period, pack_size):
    """Return (demand, lost sales, closing stock, cycle) for each scored step, from a list of open orders."""
    on_hand, open_orders, records = 0, [], []
    for step, (units, level) in enumerate(zip(demand, levels, strict=True)):
        if step % review_period == 0:
            shortfall = max(level - on_hand - sum(quantity for _, quantity in open_orders), 0)
            open_orders.append((step + lead_time if step else 0, math.ceil(shortfall / pack_size) * pack_size))
        on_hand += sum(quantity for due_step, quantity in open_orders if due_step == step)
        open_orders = [order for order in open_orders if order[0] > step]
        if not math.isnan(units):
            sales = min(units, on_hand)
            on_hand -= sales
            if step >= lead_time:
                records.append((units, units - sales, on_hand, (step - lead_time) // review_period))
    return records


@pytest.mark.parametrize("seed", range(5))
def test_scores_match_a_replay_of_each_product(seed):
    rng = np.random.default_rng(seed)
    demand = np.where(rng.random((6, 40)) < 0.1, np.nan, rng.poisson(5, (6, 40)))
    levels = rng.uniform(5, 35, demand.shape)
    lead_times, review_periods, pack_sizes = rng.integers([0, 1, 1], [5, 4, 7], (6, 3)).T
    records = [
        (*record, product)
        for product, arguments in enumerate(zip(demand, levels, lead_times, review_periods, pack_sizes, strict=True))
        for record in replay_one_product(*arguments)
    ]
    units, lost_sales, stock, _, _ = np.transpose(records)
    failed_cycles = {record[3:] for record in records if record[1]}
    expected = (
        1 - lost_sales.sum() / units.sum(),
        1 - len(failed_cycles) / len({record[3:] for record in records}),
        stock.mean(),
    )
    parameters = make_parameters(6, lead_time=lead_times, review_period=review_periods, pack_size=pack_sizes)
    review_levels = np.where(np.arange(40) % review_periods[:, None] == 0, levels, np.nan)
    assert astuple(simulate_policy(demand, review_levels, parameters)) == pytest.approx(expected)


def test_steady_demand_needs_exactly_the_protection_period():
    demand = np.full((1, 32), 10.0)
    assert astuple(simulate_policy(demand, 3 * demand, make_parameters(1))) == (1, 1, 0)
    assert simulate_policy(demand, 2.9 * demand, make_parameters(1)).fill_rate == pytest.approx(29 / 30)
