"""Replays a periodic-review policy against recorded demand, with lost sales."""

from dataclasses import dataclass

import numpy as np

from forecaster.inventory.policies import QUANTITY_DECIMALS, OrderParameters, compute_order_quantities


@dataclass(frozen=True)
class PolicyScores:
    fill_rate: float
    """The share of all demand that was served from stock."""
    cycle_service_level: float
    """The share of the periods between two deliveries in which no sale was lost."""
    mean_stock: float
    """The mean stock on hand of a product at the end of a step."""


def flag_scored_steps(demand: np.ndarray, parameters: OrderParameters) -> np.ndarray:
    """Return a mask like `demand` of its known steps, without those before the first order could have arrived."""
    return np.asarray(~np.isnan(demand) & (np.arange(demand.shape[1]) >= parameters.lead_time[:, None]))


def simulate_policy(demand: np.ndarray, order_up_to: np.ndarray, parameters: OrderParameters) -> PolicyScores:
    """Replay ordering, and score the steps of `flag_scored_steps`.

    Each step begins with its order, then receives the one placed `lead_time` steps earlier, and then serves its demand.
    The first order is delivered at once, as the opening stock.

    Args:
        demand: Shape [product, step], at least 0. An unknown value is NaN, and takes no stock.
        order_up_to: The level at the start of each step, shape [product, step]. NaN where there is no review.
        parameters: The products' parameters. `on_hand`, `on_order` and `service_level` are not used.
    Returns:
        The scores over all products.
    """
    product_count, step_count = demand.shape
    products = np.arange(product_count)
    deliveries = np.zeros((step_count + parameters.lead_time.max(), product_count))
    stock, lost_sales = np.zeros((2, step_count, product_count))
    on_hand, position = np.zeros((2, product_count))
    for step, step_demand in enumerate(np.nan_to_num(demand).T):
        quantities = compute_order_quantities(order_up_to[:, step], position, parameters)
        deliveries[step + parameters.lead_time * (step > 0), products] += quantities
        available = on_hand + deliveries[step]
        sales = np.minimum(available, step_demand)
        on_hand = stock[step] = available - sales
        position += quantities - sales
        lost_sales[step] = step_demand - sales
    is_scored = flag_scored_steps(demand, parameters)
    scored_products, scored_steps = np.nonzero(is_scored)
    scored_losses = np.round(lost_sales.T[is_scored], QUANTITY_DECIMALS)
    cycles = (scored_steps - parameters.lead_time[scored_products]) // parameters.review_period[scored_products]
    cycle_codes = scored_products * step_count + cycles
    total_demand = demand[is_scored].sum()
    return PolicyScores(
        float(1 - scored_losses.sum() / total_demand) if total_demand else 1.0,
        1 - _count_distinct(cycle_codes[scored_losses > 0]) / _count_distinct(cycle_codes),
        float(stock.T[is_scored].mean()),
    )


def _count_distinct(sorted_codes: np.ndarray) -> int:
    return int(np.count_nonzero(np.diff(sorted_codes, prepend=-1)))
