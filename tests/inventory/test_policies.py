import numpy as np
import pytest

from forecaster.inventory.policies import compute_cover_levels, compute_order_quantities
from tests.inventory.helpers import make_parameters


@pytest.mark.parametrize(
    ("order_up_to", "position", "pack_size", "min_order", "expected"),
    [
        (10, 4, 1, 0, 6),
        (10, 4, 4, 0, 8),
        (10, 4, 4, 9, 12),
        (10, 10, 4, 9, 0),
        (10, 12, 4, 9, 0),
        (10, -3, 1, 0, 13),
        (2.5, 1, np.nan, 0, 1.5),
        (0.1 + 0.2, 0, 0.1, 0, 0.3),
        (0.1 + 0.2, 0.3, 1, 5, 0),
        (np.nan, 0, 1, 5, 0),
    ],
)
def test_quantity_covers_the_shortfall_in_whole_packs(order_up_to, position, pack_size, min_order, expected):
    parameters = make_parameters(1, pack_size=pack_size, min_order=min_order)
    assert compute_order_quantities(np.array([order_up_to]), np.array([position]), parameters).tolist() == [expected]


def test_cover_adds_the_further_steps_of_a_longer_lead_time():
    levels = compute_cover_levels(np.full((2, 1), 10.0), 4, make_parameters(2, lead_time=[2, 5]))
    assert levels.ravel().tolist() == [40, 70]
