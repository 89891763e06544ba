import numpy as np
import pytest
from keras import ops

import forecaster
import forecaster.neural
from forecaster.neural.losses import compute_builtin_loss
from tests.helpers import make_weekly_series
from tests.neural.helpers import BASE_CONFIG


@pytest.mark.usefixtures("without_report")
@pytest.mark.parametrize("axes", [(), (2,), (1, 2), (0, 1, 2)])
def test_user_loss_masks_missing_labels_for_any_reduction(axes):
    from forecaster.neural.losses import compute_user_loss

    rng = np.random.default_rng(0)
    labels, forecasts = rng.normal(size=(2, 4, 3, 2)).astype("float32")
    is_observed = rng.random((4, 3, 2)) > 0.3
    actual = compute_user_loss(
        lambda y, f: ops.mean((y - f) ** 2, axes) if axes else (y - f) ** 2, labels, forecasts, is_observed
    )
    assert np.sum(actual) == pytest.approx(np.sum((labels - forecasts)[is_observed] ** 2), rel=1e-5)


@pytest.mark.usefixtures("without_report")
def test_asymmetric_user_loss_shifts_the_forecast_to_its_quantile():
    def compute_asymmetric_loss(y_true, y_pred):
        return ops.maximum(9 * (y_true - y_pred), y_pred - y_true)

    training = {"loss": compute_asymmetric_loss, "epochs": 20, "learning_rate": 0.01}
    rows = forecaster.train(
        BASE_CONFIG | {"training": training}, make_weekly_series(600, noise_scale=3)
    ).predictions.query("split == 'train'")
    assert (rows["forecast"] > rows["actual"]).mean() == pytest.approx(0.9, abs=0.05)


def test_pinball_loss_weights_errors_by_sign_and_quantile_level():
    assert np.asarray(compute_builtin_loss("pinball", np.array([[2.0], [-2.0]], "float32"), (0.9,))) == pytest.approx(
        [3.6, 0.4]
    )
