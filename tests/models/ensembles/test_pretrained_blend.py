import numpy as np
import pytest

from forecaster.models.ensembles.pretrained_blend import PretrainedBlend
from forecaster.pipeline.predictor import Predictor
from tests.helpers import make_job, make_long_table, make_weekly_series, train_job
from tests.models.pretrained.stand_ins import install_stand_in

# The time limit leaves `auto` only its cheap members, none of which reads a clock.
AUTO = {"type": "auto", "time_limit": 1e-6}
BLEND = AUTO | {"pretrained": True}
CHRONOS_2_PARAMETERS = 120_000_000


def repeat_mean_week(history, steps):
    return np.resize(history[len(history) % 7 :].reshape(-1, 7).mean(axis=0), steps)


def get_weights(result):
    return result.state["model"]["state"]["weights"]["points"][:, 0]


def get_test_points(result):
    return result.split_forecasts["test"].forecast.points


def compute_test_mae(result):
    return np.nanmean(np.abs(get_test_points(result) - result.split_forecasts["test"].actual))


@pytest.mark.parametrize("split", [{"val": 60}, {"val": 0}], ids=str)
def test_auto_with_pretrained_is_a_weighted_sum_of_both_forecasts(split, monkeypatch):
    install_stand_in(monkeypatch, repeat_mean_week)
    settings = {"horizon": 2, "point": "median", "split": split | {"test": 10}}
    data = make_weekly_series(200)
    blend, auto = (train_job(data, model=model, **settings) for model in (BLEND, AUTO))
    origin_rows = blend.split_forecasts["test"].origins.rows
    pretrained_points = np.array([repeat_mean_week(data["y"].to_numpy()[: row + 1], 2) for row in origin_rows])
    weights = get_weights(blend)
    expected = weights[0] * get_test_points(auto) + weights[1] * pretrained_points[..., None]
    np.testing.assert_allclose(get_test_points(blend), expected)
    assert weights[1] > 0.1 if split["val"] else weights[1] == 0.5
    assert blend.experiment.n_steps == auto.experiment.n_steps


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_much_better_model_wins_and_much_worse_one_is_dropped(seed, monkeypatch):
    random = np.random.default_rng(seed)
    signal = 100 + random.normal(0, 5, 310)
    data = make_weekly_series(300).assign(y=signal[:300] + random.normal(0, 1, 300))
    settings = {"horizon": 2, "quantiles": [0.1, 0.9], "split": {"val": 60, "test": 100}}
    auto = train_job(data, model=AUTO, **settings)

    install_stand_in(monkeypatch, lambda history, steps: signal[len(history) :][:steps])
    better = train_job(data, model=BLEND, **settings)
    assert get_weights(better)[1] > 0.9
    assert compute_test_mae(better) < 0.3 * compute_test_mae(auto)
    test = better.split_forecasts["test"]
    lower, upper = np.moveaxis(test.forecast.quantiles, -1, 0)
    assert 0.65 < np.mean((lower <= test.actual) & (test.actual <= upper)) < 0.92

    install_stand_in(monkeypatch, lambda _, steps: np.full(steps, 130.0))
    worse = train_job(data, model=BLEND, **settings)
    assert worse.state["model"]["state"]["names"] == ["1-auto"]
    np.testing.assert_allclose(get_test_points(worse), get_test_points(auto))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("series_count", "row_count", "split"),
    [(16, 260, {"test": 56}), (130, 35, {"test": 14}), (1, 700, {"test": 200, "stride": 1})],
    ids=["many windows", "cross-learning", "stride 1"],
)
def test_run_stays_within_the_budget_and_equals_auto_off_the_schedule(series_count, row_count, split, monkeypatch):
    pipeline = install_stand_in(monkeypatch, repeat_mean_week, CHRONOS_2_PARAMETERS)
    monkeypatch.setattr(PretrainedBlend, "_compute_budget", lambda *_: 2000 * CHRONOS_2_PARAMETERS)
    values = np.array([make_weekly_series(row_count, seed)["y"] * (seed + 1) for seed in range(series_count)])
    data = make_long_table(values)
    settings = {"series": "id", "horizon": 7, "point": "median", "quantiles": [0.1, 0.9], "split": split}
    blend, auto = (train_job(data, model=model, **settings) for model in (BLEND, AUTO))
    assert 1000 < pipeline.patch_count <= 2000
    assert any("model.pretrained_budget" in notice for notice in blend.notices)

    panel = make_job(data, model="naive", **settings).panel
    restored = Predictor.from_state(blend.state)
    for name in ("test", "future"):
        origins, points = blend.split_forecasts[name].origins, blend.split_forecasts[name].forecast.points
        is_blended = ~np.isclose(points, auto.split_forecasts[name].forecast.points, rtol=1e-9).all(axis=(1, 2))
        np.testing.assert_array_equal(is_blended, restored.model.schedule.flag_origins(panel, origins))
        assert is_blended.any()
        np.testing.assert_allclose(restored.predict(panel, origins[::-3]).points, points[::-3])
    assert is_blended[panel.ids.index(str(series_count - 1))], "the largest series is covered"
