import forecaster
from tests.helpers import TINY_MLP_SETTINGS, make_weekly_series


def test_xla_failure_falls_back_and_adds_a_notice(monkeypatch):
    from forecaster.neural.backends.tensorflow.training_loop import CompiledLoop, tf

    def raise_for_xla(self, arguments, uses_xla):
        if uses_xla:
            raise tf.errors.InternalError(None, None, "no room for the executable")
        return trace_and_call(self, arguments, uses_xla)

    trace_and_call = CompiledLoop._trace_and_call
    monkeypatch.setattr(CompiledLoop, "_trace_and_call", raise_for_xla)
    run = forecaster.train(
        TINY_MLP_SETTINGS | {"target": "y", "model": {"type": "mlp", "units": [3]}}, make_weekly_series(50)
    )
    assert any("XLA could not be used" in notice and "no room" in notice for notice in run.record.notices)
