import numpy as np


def test_repeated_small_calls_use_a_traced_graph_with_current_weights():
    from forecaster.config.options import Lstm
    from forecaster.features.windows import Windows, WindowShape
    from forecaster.neural.head import build_network, select_network_inputs
    from forecaster.neural.network import NeuralModel

    model, rng = NeuralModel(None, None), np.random.default_rng(0)
    model.shape = WindowShape(5, 2, 1, 2, 1, 1, (0, 0), 1, False)
    model.network = build_network(Lstm(type="lstm", units=[4]), model.shape, 0)

    def is_traced_after(size):
        windows = Windows(*(rng.normal(size=(size, *shape)) for shape in [(5, 2), (2, 1), (1,)]), None, None)
        eager = model.network(select_network_inputs(windows, model.shape), training=False)
        np.testing.assert_allclose(model.predict_windows(windows), eager, atol=1e-5)
        return model._inference_runner.graph is not None

    assert [is_traced_after(size) for size in (1, 2, 1, 1)] == [False, False, False, True]
    model.network.set_weights([rng.normal(0, 0.3, weight.shape) for weight in model.network.get_weights()])
    assert is_traced_after(3)
    model.network = build_network(Lstm(type="lstm", units=[4]), model.shape, 1)
    assert not is_traced_after(1)
