"""The result of a job, and forecasts past the end of the data."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from forecaster.config.resolved import ResolvedExperiment
from forecaster.config.schema import Experiment
from forecaster.core.alerts import Alert
from forecaster.core.censoring import mask_censored_targets
from forecaster.core.forecast import SplitForecast
from forecaster.core.overrides import Overrides
from forecaster.core.panel import Origins, Panel
from forecaster.errors import InputError
from forecaster.models.base import EpochRecord, State
from forecaster.pipeline.covariate_ranges import CovariateRanges
from forecaster.pipeline.explanation.attribution import build_effects_table
from forecaster.pipeline.forecast_requirements import NoForecastError, check_requirements, describe_skipped_series
from forecaster.pipeline.lifetime_masking import mask_forecast
from forecaster.pipeline.overrides import apply_overrides
from forecaster.pipeline.predictor import Predictor
from forecaster.splitting.delivery import compute_delivery_mask, select_future_origins

MAX_FORECAST_VALUES = 50_000_000


@dataclass
class JobResult:
    """A fitted model's state and forecasts as plain data, so that a remote worker can return them."""

    experiment: ResolvedExperiment
    history: list[EpochRecord]
    split_forecasts: dict[str, SplitForecast] = field(default_factory=dict)
    state: State = field(default_factory=dict)
    description: str = ""
    choices: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    first_required_rows: np.ndarray | int = 0
    """Per series, the first row that future forecasts depend on."""
    window: int = 1
    is_calibrated: bool | None = None
    unseen_from: int = 0
    """The timeline position after the last row that the model was fitted or selected on."""
    findings: list[str] | None = None
    """If set, replaces the findings derived from the scores."""
    metrics: dict[str, Any] | None = None
    """The metrics of `split_forecasts`, if already computed."""
    timings: dict[str, float] = field(default_factory=dict)
    effects: pd.DataFrame = field(default_factory=pd.DataFrame)
    user_code: str = ""
    covariate_ranges: CovariateRanges | None = None
    alerts: list[Alert] = field(default_factory=list)
    overrides: Overrides | None = None


def build_final_result(predictor: Predictor, panel: Panel) -> JobResult:
    """Serialize a predictor, and forecast past the end of the data.

    Args:
        predictor: The fitted predictor.
        panel: All rows.
    Returns:
        A result with the predictor's state, the "future" forecast and its effects.
    """
    model = predictor.model
    experiment = predictor.experiment
    input_panel = panel.expose_borrowed_history()
    result = JobResult(
        experiment,
        model.history,
        {},
        predictor.to_state(),
        model.describe(),
        predictor.describe_choices(panel),
        [*model.notices],
        first_required_rows=_skip_excluded_rows(input_panel, predictor.find_first_required_rows(input_panel)),
        user_code=model.get_user_code_fingerprint(),
    )
    result.window = model.max_window_length
    result.is_calibrated = predictor.is_calibrated
    result.covariate_ranges = predictor.covariate_ranges
    result.overrides = predictor.overrides
    result.unseen_from = int((panel.start_positions + panel.observed_lengths).max())
    future, result.alerts, notices = predict_run_forecast(predictor, panel)
    result.split_forecasts["future"] = future
    result.notices += notices
    # The effects of inputs do not add up to a forecast that the lifecycle has set to 0, or a person has changed.
    is_explained = panel.is_within_lifetime(future.origins, experiment.gap + 1 + np.arange(experiment.horizon)).all(
        axis=1
    )
    if future.model_points is not None:
        is_explained &= (future.model_points == future.forecast.points).all(axis=(1, 2))
    result.effects = build_effects_table(predictor, input_panel, future[is_explained])
    return result


def _skip_excluded_rows(panel: Panel, first_rows: np.ndarray) -> np.ndarray:
    """Move `first_rows`, shape [series], back until each excluded row after them is matched by another row."""
    if panel.is_excluded is None:
        return first_rows
    included_counts = np.append(0, np.cumsum(~panel.is_excluded))
    starts = panel.offsets[:-1]
    skipped_counts = included_counts[starts + panel.observed_lengths] - (panel.observed_lengths - first_rows)
    return np.clip(np.searchsorted(included_counts, skipped_counts) - starts, 0, first_rows)


def predict_run_forecast(predictor: Predictor, panel: Panel) -> tuple[SplitForecast, list[Alert], list[str]]:
    """Make the future forecast that a run stores.

    Args:
        predictor: The fitted predictor.
        panel: The run's rows.
    Returns:
        The forecast, an alert for each series that has none, and notices. If no series has one, a notice explains why.
    """
    origins = select_future_origins(panel, predictor.experiment)
    try:
        forecast, alerts = predict_future(predictor, panel, origins)
        return forecast, alerts, describe_skipped_series(alerts)
    except InputError as error:
        alerts = (
            error.alerts if isinstance(error, NoForecastError) else [Alert.from_export("no_forecast", "", str(error))]
        )
        return predict_future(predictor, panel, origins[:0])[0], alerts, [f"No forecast past the end yet. {error}"]


def check_forecast_size(panel: Panel, experiment: Experiment, horizon: int, scenario_count: int = 1) -> None:
    """Raise `InputError` if a forecast of `horizon` steps for all of `panel` would exceed `MAX_FORECAST_VALUES`."""
    value_count = scenario_count * len(panel.ids) * len(experiment.target) * (1 + len(experiment.quantiles)) * horizon
    if value_count > MAX_FORECAST_VALUES:
        raise InputError(
            f"The forecast would have {value_count:,} values, and the limit is {MAX_FORECAST_VALUES:,}.",
            code="size_limit",
            value=value_count,
            remedy="Lower the horizon, or forecast fewer series or quantiles.",
        )


def predict_future(
    predictor: Predictor, panel: Panel, origins: Origins, horizon: int | None = None
) -> tuple[SplitForecast, list[Alert]]:
    """Forecast from `origins`, with overrides. A series that lacks an input, such as a future covariate, is left out.

    Args:
        predictor: The fitted predictor.
        panel: The history and future covariates.
        origins: The origins, which may lie after the last row of their series.
        horizon: The number of steps, or None for the delivery period.
    Returns:
        The forecast, whose `step_mask` selects the delivery period if that differs from the horizon; and a
        `no_forecast` alert for each series that is left out.
    Raises:
        NoForecastError: If every series lacks an input.
    """
    experiment = predictor.experiment
    delivery_mask = None if horizon else compute_delivery_mask(panel, origins, experiment)
    step_count = horizon or experiment.horizon if delivery_mask is None else delivery_mask.shape[1]
    lengths = np.array(panel.lengths)
    # Pad each series up to its origin, so that rows that arrive late are treated as missing values.
    np.maximum.at(lengths, origins.series, origins.rows + 1)
    panel = panel.slice_rows(0, lengths)
    is_forecastable, alerts = check_requirements(experiment, panel, origins, experiment.gap + step_count)
    # The sums of a hierarchy need every series, so there one that lacks an input is forecast from imputed values.
    is_predicted = is_forecastable | bool(panel.levels)
    origins = origins[is_predicted]
    forecast = predictor.predict(panel.expose_borrowed_history(), origins, step_count)
    forecast = mask_forecast(forecast, panel, origins, experiment)
    scored_panel = mask_censored_targets(panel, experiment.censored)
    result = apply_overrides(
        predictor, SplitForecast.from_panel(scored_panel, origins, forecast, experiment.gap), panel
    )
    result = replace(result, step_mask=None if delivery_mask is None else delivery_mask[is_predicted])
    return result[is_forecastable] if alerts and panel.levels else result, alerts
