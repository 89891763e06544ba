import numpy as np
import pandas as pd
import pytest

from tests.helpers import train_job


@pytest.mark.parametrize(
    ("model", "expected"),
    [("naive", [9, 9, 9]), ("seasonal_naive", [9, 4, 9]), ("drift", [13, 15, 17]), ("mean", [4, 4, 4])],
)
def test_baselines_handle_a_gap_and_a_missing_value(model, expected):
    job_result = train_job(
        pd.DataFrame({"t": range(5), "y": [1, np.nan, 2, 4, 9]}),
        model=model,
        season=2,
        gap=1,
        horizon=3,
        split={"val": 0, "test": 0},
    )
    assert job_result.split_forecasts["future"].forecast.points.ravel().tolist() == expected
