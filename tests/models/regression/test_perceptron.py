import numpy as np
import pytest
from scipy import stats
from scipy.optimize import approx_fprime

from forecaster.models.regression.perceptron import Perceptron, PerceptronSettings, backpropagate, compute_activations

SETTINGS = PerceptronSettings([32, 16], max_steps=800, label_count=1_000_000, seed=0)


@pytest.mark.parametrize("seed", range(3))
def test_gradients_equal_finite_differences(seed):
    rng = np.random.default_rng(seed)
    parameters = [rng.normal(size=shape) for shape in [(3, 5), (5,), (5, 4), (4,), (4, 2), (2,)]]
    inputs, output_gradient = rng.normal(size=(7, 3)), rng.normal(size=(7, 2))
    gradients = list(map(np.zeros_like, parameters))
    backpropagate(parameters, compute_activations(parameters, inputs), output_gradient, gradients)
    for index, parameter in enumerate(parameters):

        def compute_loss(values, index=index, shape=parameter.shape):
            changed = [*parameters[:index], values.reshape(shape), *parameters[index + 1 :]]
            return np.sum(compute_activations(changed, inputs)[-1] * output_gradient)

        np.testing.assert_allclose(gradients[index].ravel(), approx_fprime(parameter.ravel(), compute_loss), atol=1e-4)


@pytest.mark.parametrize("label_scale", [1e-4, 1, 1e6])
def test_outputs_are_the_conditional_quantiles_and_mean_at_any_scale(label_scale):
    rng = np.random.default_rng(0)
    inputs = rng.uniform(-1, 1, (20_000, 2))
    labels = label_scale * (1 + inputs[:, 0] ** 2) * rng.gamma(2, size=len(inputs))
    perceptron = Perceptron.fit(inputs, np.tile(labels[:, None], 3), np.ones((20_000, 1)), [0.5, 0.9, None], SETTINGS)
    points = np.array([[-0.7, 0.3], [0.4, -0.5], [0.8, 0.0]])
    expected = label_scale * (1 + points[:, :1] ** 2) * [*stats.gamma(2).ppf([0.5, 0.9]), 2]
    np.testing.assert_allclose(perceptron.predict(points), expected, rtol=0.1)


def test_extreme_missing_and_formerly_constant_inputs_have_a_bounded_effect():
    inputs = np.column_stack([np.random.default_rng(0).normal(size=5000), np.ones(5000)])
    perceptron = Perceptron.fit(inputs, inputs[:, :1], np.ones((5000, 1)), [0.5], SETTINGS)
    large, huge, missing, usual, changed = perceptron.predict(
        np.array([[1e2, 1], [1e20, 1], [np.nan, 1], [1, 1], [1, 500]])
    ).ravel()
    assert large == huge < 10
    assert missing == pytest.approx(0, abs=0.1)
    assert changed == usual == pytest.approx(1, abs=0.1)
