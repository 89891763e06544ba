import lightgbm
import numpy as np
import pytest

from forecaster.models.regression.tree_serialization import ValidatedTrees


@pytest.fixture(scope="module")
def booster():
    inputs = np.random.default_rng(0).normal(size=(500, 3))
    inputs[::7, 1] = np.nan
    return lightgbm.train(
        {"verbose": -1, "num_threads": 1}, lightgbm.Dataset(inputs, np.nansum(inputs, axis=1)), 5
    ), inputs


def test_validated_trees_predict_the_same_as_lightgbm(booster):
    model, inputs = booster
    np.testing.assert_array_equal(ValidatedTrees(model.model_to_string(), 3).predict(inputs), model.predict(inputs))


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("left_child", 0),
        ("left_child", 999),
        ("right_child", -999),
        ("split_feature", 3),
        ("decision_type", 1),
        ("threshold", "1 2"),
    ],
)
def test_trees_with_an_invalid_field_are_rejected(booster, field, value):
    prefix, _, suffix = booster[0].model_to_string().partition(f"\n{field}=")
    with pytest.raises(ValueError, match="malformed"):
        ValidatedTrees(f"{prefix}\n{field}={value} {suffix.partition(' ')[2]}", 3)
