"""The contract that every model must satisfy."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from forecaster.config.load import validate_settings
from forecaster.config.registry import get_capabilities, get_model_entry
from forecaster.core.panel import Origins
from forecaster.pipeline.fitting import fit_predictor
from forecaster.pipeline.predictor import Predictor
from forecaster.splitting.origins import select_scored_origins
from forecaster.storage import load_state, save_state
from tests.helpers import SHOP_SETTINGS, make_job, make_shop_data


def check_model_contract(model):
    """Assert the invariants of every model, on data with all covariate types.

    Sales have a period that only their own history reveals. Networks get no instance normalisation and no linear
    path, since either would forecast the period regardless of the architecture.
    """
    options = validate_settings({"target": "y", "model": model}).model
    capabilities = get_capabilities(options)
    if get_model_entry(options).is_network:
        options = options.copy_with_changes(head="dense")
    data = make_shop_data(130)
    data["sales"] += 60 * (data["date"].dt.day_of_year % 4 == 0) * data["store"].map({"a": 1, "b": 2, "c": 3})
    training = {"epochs": 6, "steps_per_epoch": 40, "batch_size": 32, "learning_rate": 0.005}
    job = make_job(data, **SHOP_SETTINGS | {"training": training}, model=options, season=4, scaling="standard")
    panel = job.panel
    predictor = fit_predictor(job.experiment, job.panel, job.fold)[0]
    origins = select_scored_origins(panel, job.fold, "test", job.experiment)
    forecast = predictor.predict(panel, origins)
    assert forecast.quantiles.shape == (len(origins), 3, 2, 3)
    assert np.isfinite(forecast.quantiles).all()
    assert (np.diff(forecast.quantiles) >= 0).all()
    actual = panel.get_future_targets(origins, np.arange(2, 5))[..., 0]
    level = np.array([np.nanmean(actual[origins.series == series]) for series in origins.series])[:, None]
    error = np.sqrt(np.nanmean((forecast.points[..., 0] - actual) ** 2) / np.nanmean((level - actual) ** 2))
    assert error < (0.6 if capabilities.points else 2), "no better than each series' level"
    raw_forecast = predictor.model.predict(panel, origins, 4)
    assert (raw_forecast.quantiles is not None) == capabilities.has_native_quantiles or job.experiment.members

    # Forecasts are independent of the order and count of origins.
    np.testing.assert_allclose(
        predictor.predict(panel, origins[::-2]).quantiles, forecast.quantiles[::-2], rtol=1e-4, atol=1e-4
    )

    # Values that are unavailable at the origin do not affect its forecast.
    origin = origins[1:2]
    positions = panel.get_positions(Origins.from_ranges(np.zeros_like(panel.observed_lengths), panel.lengths))
    is_after_origin, is_after_horizon = (positions > panel.get_positions(origin)[0] + steps for steps in (0, 4))
    changes = {
        "visits": np.where(is_after_origin, 99, panel.covariates["visits"]),
        "price": np.where(is_after_horizon, 99, panel.covariates["price"]),
    }
    altered = replace(
        panel, targets=np.where(is_after_origin[:, None], 999, panel.targets), covariates=panel.covariates | changes
    )
    np.testing.assert_allclose(
        predictor.predict(altered, origin).quantiles, predictor.predict(panel, origin).quantiles, rtol=1e-9
    )

    # Future covariates affect the forecast only if the capabilities list them.
    repriced = replace(panel, covariates=panel.covariates | {"price": panel.covariates["price"][::-1]})
    assert np.array_equal(predictor.predict(repriced, origins).points, forecast.points) != (
        "future" in capabilities.covariates
    )

    save_state(Path("model.npz"), predictor.to_state())
    restored = Predictor.from_state(load_state(Path("model.npz")))
    np.testing.assert_array_equal(restored.predict(panel, origins).quantiles, forecast.quantiles)
    assert predictor.model.describe()
