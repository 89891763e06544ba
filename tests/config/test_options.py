import inspect

import pytest

import forecaster
from forecaster.config.options import LAYER_KEYS
from tests.helpers import make_weekly_series


@pytest.mark.parametrize("name", LAYER_KEYS)
def test_required_layer_arguments_match_keras(name):
    from forecaster.neural.architectures.listed import layers

    parameters = inspect.signature(getattr(layers, name)).parameters.values()
    required_by_keras = {
        parameter.name
        for parameter in parameters
        if parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD
    }
    required_count, keys = LAYER_KEYS[name]
    assert set(keys[:required_count]) == required_by_keras


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ("AveragePooling1D", "pool_size is missing"),
        ({"Conv1D": {"filters": 2, "kernel_size": 2, "strides": 2, "dilation_rate": 2}}, "strides cannot be above 1"),
    ],
)
def test_check_rejects_an_invalid_layer(layer, message):
    with pytest.raises(forecaster.InputError, match=message):
        forecaster.check({"target": "y", "model": {"type": "layers", "layers": [layer]}}, make_weekly_series())
