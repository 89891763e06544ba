import pandas as pd
import pytest

from forecaster import InputError
from tests.helpers import make_weekly_series, train_job


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"type": "mlp", "units": [8192] * 30}, "limit is 50,000,000"),
        ({"type": "layers", "layers": ["Flatten", {"LSTM": {"units": 2}}]}, "model.layers.1"),
    ],
)
def test_oversized_or_invalid_network_is_rejected(model, message):
    with pytest.raises(InputError, match=message):
        train_job(make_weekly_series(), model=model)


@pytest.mark.parametrize("model", ["mlp", "rnn", "gru", "lstm", "stacked_lstm", "bidirectional_lstm"])
@pytest.mark.slow
def test_default_networks_extrapolate_a_trend(model):
    job_result = train_job(pd.DataFrame({"y": range(1, 11)}), model=model, n_steps=3, split={"val": 0, "test": 0})
    assert job_result.split_forecasts["future"].forecast.points.item() == pytest.approx(11, rel=0.01)


@pytest.mark.slow
def test_default_cnn_extrapolates_parallel_trends():
    data = pd.DataFrame({"a": range(10, 91, 10)}).eval("b = a + 5").eval("c = a + b")
    job_result = train_job(
        data,
        target=["a", "b", "c"],
        model={"type": "cnn", "head_per_target": True},
        n_steps=3,
        split={"val": 0, "test": 0},
    )
    assert job_result.split_forecasts["future"].forecast.points.ravel() == pytest.approx([100, 105, 205], rel=0.005)
