"""Periodic-review ordering: the parameters of each product, and the quantity that reaches an order-up-to level."""

from dataclasses import dataclass, fields, replace

import numpy as np

QUANTITY_DECIMALS = 9
"""Quantities are rounded to this before they are compared, so that a floating-point error orders no further pack."""


@dataclass(frozen=True)
class OrderParameters:
    """The columns of a stock file. Each has shape [product], and times are in steps."""

    on_hand: np.ndarray
    on_order: np.ndarray
    lead_time: np.ndarray
    review_period: np.ndarray
    service_level: np.ndarray
    pack_size: np.ndarray
    """NaN if any fraction can be ordered."""
    min_order: np.ndarray

    def __getitem__(self, products: slice | np.ndarray) -> OrderParameters:
        return OrderParameters(*(getattr(self, field.name)[products] for field in fields(self)))

    @property
    def protection_period(self) -> np.ndarray:
        """The steps whose demand an order must cover: those until the next order is delivered."""
        return np.asarray(self.lead_time + self.review_period)

    def with_whole_units(self, is_integer: np.ndarray) -> OrderParameters:
        """Give a `pack_size` of 1 to the products that have none, where `is_integer` says that demand is a count."""
        return replace(self, pack_size=np.where(np.isnan(self.pack_size) & is_integer, 1, self.pack_size))


def compute_order_quantities(order_up_to: np.ndarray, position: np.ndarray, parameters: OrderParameters) -> np.ndarray:
    """Return the smallest allowed quantities that raise the inventory position to the order-up-to level.

    Args:
        order_up_to: The level of each product. NaN orders nothing.
        position: The stock on hand plus the stock on order.
        parameters: Supplies `min_order` and `pack_size`.
    Returns:
        Shape [product]: 0 without a shortfall, and otherwise at least `min_order`, in whole packs.
    """
    shortfall = np.round(order_up_to - position, QUANTITY_DECIMALS)
    quantities = np.where(shortfall > 0, np.maximum(shortfall, parameters.min_order), 0)
    pack_counts = np.ceil(np.round(quantities / parameters.pack_size, QUANTITY_DECIMALS))
    return np.where(np.isnan(pack_counts), quantities, np.round(pack_counts * parameters.pack_size, QUANTITY_DECIMALS))


def compute_cover_levels(mean_demand: np.ndarray, cover_steps: float, parameters: OrderParameters) -> np.ndarray:
    """Return the order-up-to levels of the rule of `cover_steps` steps of cover.

    A product whose protection period exceeds the shortest one gets the difference in addition, as a planner would give.

    Args:
        mean_demand: The recent mean demand per step, shape [product, step].
        cover_steps: The number of steps of that demand to order up to.
        parameters: Supplies the protection periods.
    Returns:
        Shape [product, step].
    """
    periods = parameters.protection_period
    return np.asarray(mean_demand * (cover_steps + periods - periods.min())[:, None])
