import numpy as np
import pytest

import forecaster
from tests.datasets import make_trip_data
from tests.helpers import make_job, make_long_table


def test_aggregate_is_missing_when_a_large_component_is_missing():
    values = np.array([[100.0] * 30, [1] * 30])
    values[0, 10] = values[1, 20] = np.nan
    panel = make_job(make_long_table(values).assign(kind="a"), series="id", hierarchy="kind", model="naive").panel
    np.testing.assert_array_equal(panel.targets[[9, 10, 20], 0], [101, np.nan, 101])


def test_series_in_two_groups_is_rejected_with_its_line():
    data = make_trip_data()
    data.loc[5, "state"] = "c"
    with pytest.raises(forecaster.InputError, match=r'DataFrame:6: state is "c", but "007"'):
        forecaster.check({"target": "y", "series": "id", "hierarchy": "state"}, data)
