"""Shared by the tests of `forecaster.inventory`."""

import numpy as np

from forecaster.inventory.policies import OrderParameters

DEFAULT_PARAMETERS = {
    **{"on_hand": 0, "on_order": 0, "lead_time": 2, "review_period": 1},
    **{"service_level": 0.95, "pack_size": np.nan, "min_order": 0},
}


def make_parameters(product_count, **columns):
    columns = DEFAULT_PARAMETERS | columns
    return OrderParameters(**{name: np.broadcast_to(values, product_count) for name, values in columns.items()})
