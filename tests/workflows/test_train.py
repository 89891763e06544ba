from pathlib import Path

import numpy as np
import pytest

import forecaster
from tests.helpers import make_long_table


def test_forecast_over_the_size_limit_is_refused_before_a_run_is_created(monkeypatch, without_report):
    config = {"target": "y", "series": "id", "model": "naive", "horizon": 5, "quantiles": [0.1, 0.9]}
    data = make_long_table(np.random.default_rng(0).normal(50, 1, (4, 80)))
    value_count = 4 * 5 * 3
    monkeypatch.setattr("forecaster.pipeline.job_result.MAX_FORECAST_VALUES", value_count - 1)
    with pytest.raises(forecaster.InputError) as error:
        forecaster.train(config, data)
    assert (error.value.code, error.value.value) == ("size_limit", value_count)
    assert not any(Path().glob("runs/*"))
    monkeypatch.setattr("forecaster.pipeline.job_result.MAX_FORECAST_VALUES", value_count)
    assert len(forecaster.train(config, data).forecast) == 4 * 5
