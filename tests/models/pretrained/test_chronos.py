import sys

import numpy as np
import pytest
from scipy import stats

import forecaster
from forecaster.models.pretrained.chronos import estimate_mean_from_quantiles
from forecaster.pipeline.fitting import fit_predictor
from forecaster.pipeline.predictor import Predictor
from forecaster.splitting.origins import select_scored_origins
from tests.helpers import SHOP_SETTINGS, make_job, make_shop_data, make_weekly_series, write_config
from tests.models.contract import check_model_contract
from tests.models.pretrained.stand_ins import CHRONOS_3_LEVELS, GENERATIONS, write_tiny_checkpoint

CHRONOS_2 = {"type": "pretrained", "name": "amazon/chronos-2"}


@pytest.mark.parametrize(
    "distribution",
    [stats.expon(), stats.norm(3, 2), stats.lognorm(0.8)],
    ids=lambda distribution: distribution.dist.name,
)
def test_mean_estimated_from_quantiles_matches_the_distribution(distribution):
    levels = np.array([0.01, *np.arange(1, 20) / 20, 0.99])
    assert estimate_mean_from_quantiles(distribution.ppf(levels), levels) == pytest.approx(
        distribution.mean(), rel=0.02
    )


@pytest.mark.external
@pytest.mark.parametrize("model", [CHRONOS_2, {"type": "auto", "pretrained": CHRONOS_2["name"]}], ids=str)
def test_pretrained_model_satisfies_the_contract(model):
    check_model_contract(model)


@pytest.mark.external
@pytest.mark.parametrize("generation", GENERATIONS)
def test_every_generation_forecasts_a_panel_with_covariates_repeatably(generation):
    model = write_tiny_checkpoint(generation)["model"]
    job = make_job(make_shop_data(), **SHOP_SETTINGS, model=model)
    predictor = fit_predictor(job.experiment, job.panel, job.fold)[0]
    origins = select_scored_origins(job.panel, job.fold, "test", job.experiment)
    forecast = predictor.predict(job.panel, origins)
    assert np.isfinite(forecast.quantiles).all()
    restored = Predictor.from_state(predictor.to_state())
    np.testing.assert_allclose(
        restored.predict(job.panel, origins[::-2]).quantiles, forecast.quantiles[::-2], rtol=1e-3, atol=1e-3
    )
    assert bool(predictor.model.notices) == (generation in ("chronos", "bolt"))


@pytest.mark.external
@pytest.mark.parametrize("is_augmented", [True, False])
def test_chronos_3_forecast_equals_the_packages_with_all_103_levels(is_augmented):
    import chronos

    model = write_tiny_checkpoint("chronos-3")["model"] | {"augmentation": is_augmented, "precision": "float32"}
    data = make_weekly_series(16)
    data["y"] += 3 * np.arange(16)
    job = make_job(data, model=model, horizon=3, point="mean", quantiles=[0.001, 0.999], split={"val": 0, "test": 0})
    predictor = fit_predictor(job.experiment, job.panel, job.fold)[0]
    forecast = predictor.model.predict(job.panel, job.panel.last_observed_origins, 3)
    flags = dict.fromkeys(["symmetric_averaging", "context_upsampling", "trend_differencing"], is_augmented)
    pipeline = chronos.Chronos3Pipeline.from_pretrained("weights")
    expected = np.sort(pipeline.predict([data["y"].to_numpy(copy=True)], 3, clip_nonnegative=False, **flags)[0][0].T)
    assert expected.shape == (3, 103)
    np.testing.assert_allclose(forecast.quantiles[0, :, 0], expected[:, [0, -1]], rtol=1e-5)
    np.testing.assert_allclose(forecast.points[0, :, 0], np.trapezoid(expected, CHRONOS_3_LEVELS) / 0.998, rtol=1e-3)


@pytest.mark.external
@pytest.mark.parametrize("generation", ["chronos-2", "chronos-3"])
def test_pretrained_weights_are_validated_pinned_and_precise_at_large_levels(generation):
    with pytest.raises(forecaster.InputError, match="incomplete"):
        forecaster.train(write_tiny_checkpoint(generation, omitted_name="output_patch"), make_weekly_series())
    run = forecaster.train(write_tiny_checkpoint(generation), make_weekly_series())
    shifted = (
        forecaster.predict(run, make_weekly_series().assign(y=make_weekly_series()["y"] + 1e10), accept=True)[
            "forecast"
        ]
        - 1e10
    )
    assert shifted.tolist() == pytest.approx(run.forecast["forecast"].tolist(), abs=0.01)
    write_tiny_checkpoint(generation, seed=1)
    with pytest.raises(forecaster.InputError, match="have changed"):
        forecaster.predict(run)


@pytest.mark.external
def test_run_stores_the_commit_hash_of_the_pretrained_model():
    run = forecaster.train({"target": "y", "model": CHRONOS_2}, make_weekly_series(40))
    with run.open_model_state() as state:
        assert len(state["model"]["state"]["identity"]) == 40
    assert forecaster.predict(run)["forecast"].tolist() == pytest.approx(run.forecast["forecast"].tolist())


def test_missing_pretrained_extra_gives_the_install_command(monkeypatch, run_cli):
    monkeypatch.setitem(sys.modules, "chronos", None)
    result = run_cli("train", write_config(make_weekly_series(), model="pretrained"))
    assert result.code == 2
    assert result.err.index("download.pytorch.org/whl/cpu") < result.err.index('pip install ".[pretrained]"')
