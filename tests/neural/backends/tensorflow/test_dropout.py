import numpy as np
import pytest

from forecaster.neural.backends.tensorflow.dropout import Dropout


def test_dropout_applies_its_rate_with_independent_masks():
    layer = Dropout(0.25, seed=1)
    first, second = (np.asarray(layer(np.ones((200, 100), "float32"), training=True)) for _ in range(2))
    assert ((first == 0).mean(), first.mean()) == pytest.approx((0.25, 1), abs=0.015)
    for left, right in [(first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])]:
        assert abs(np.corrcoef(left.ravel(), right.ravel())[0, 1]) < 0.03
