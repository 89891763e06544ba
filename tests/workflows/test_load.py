import shutil
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import forecaster
from tests.helpers import TINY_MLP_SETTINGS, make_weekly_series


@pytest.mark.slow
def test_loaded_run_predicts_from_memory_in_concurrent_threads():
    run = forecaster.train(TINY_MLP_SETTINGS | {"target": "y", "quantiles": [0.1, 0.9]}, make_weekly_series())
    expected = [forecaster.predict(run, make_weekly_series(rows)) for rows in range(201, 205)]
    model = forecaster.load(run)
    shutil.rmtree(run.path)
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(lambda rows: model.predict(data=make_weekly_series(rows)), range(201, 205)))
    pd.testing.assert_frame_equal(pd.concat(actual), pd.concat(expected))
