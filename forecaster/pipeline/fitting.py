"""Fits a predictor on a fold, and refits it. Every command uses this code path."""

from dataclasses import replace

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.fold import Fold
from forecaster.core.forecast import Forecast
from forecaster.core.panel import Origins, Panel
from forecaster.models.base import Hooks, Model, Task
from forecaster.models.wrappers.cold_start import get_cold_start_length
from forecaster.pipeline.bounds import Bounds
from forecaster.pipeline.calibration.calibrator import get_residual_window
from forecaster.pipeline.covariate_ranges import CovariateRanges
from forecaster.pipeline.predictor import Predictor, build_model
from forecaster.pipeline.preprocessing.base import Adjustment
from forecaster.pipeline.preprocessing.chain import PreprocessorChain
from forecaster.pipeline.reconciliation import Reconciliation, expand_origins_to_hierarchy
from forecaster.splitting.origins import select_scored_origins
from forecaster.splitting.split import DEFAULT_SPLIT_FRACTION, make_fold

MIN_ORIGINS = 50
MAX_EXTRA_FORECAST_VALUES = 100_000
"""The limit on forecast values from origins between the scored ones."""
LEARNING_CURVE_EXPONENT = 0.15
"""Errors are assumed to be proportional to the training row count raised to minus this power."""
MIN_RECALIBRATION_ROW_RATIO = 0.8


def fit_predictor(
    experiment: ResolvedExperiment, panel: Panel, fold: Fold, hooks: Hooks | None = None, may_refit: bool = True
) -> tuple[Predictor, Origins, Forecast]:
    """Fit the model, bounds, reconciliation and calibration on the training and validation rows of `fold`.

    Args:
        experiment: The resolved experiment.
        panel: All rows. The test rows are removed before fitting.
        fold: The split boundaries of each series.
        hooks: Progress, checkpoint and parallelism hooks.
        may_refit: Whether a model that supports it is then refitted with the validation rows included.
    Returns:
        The predictor, the validation origins as rows of `panel`, and the forecast from them, made before any refit.
    """
    task = Task(*fold.select_fitting_rows(panel), hooks or Hooks())
    fitting_panel = task.panel
    model = build_model(experiment)
    train_end = task.fold.extend_validation(experiment.extra_validation).train_end
    preprocessors, adjustment = PreprocessorChain.fit(experiment, fitting_panel, train_end)
    model.fit(replace(task, panel=adjustment.panel))
    predictor = Predictor(model, Bounds.fit(experiment, task.train_panel), not experiment.capabilities.is_baseline)
    predictor.preprocessors = preprocessors
    predictor.covariate_ranges = CovariateRanges.fit(experiment, task.train_panel)
    predictor.parallel_map = task.hooks.parallel_map
    predictor.set_training_starts(panel, fitting_panel.start_positions - panel.start_positions)
    val_origins = select_scored_origins(fitting_panel, task.fold, "val", experiment)
    has_validation = bool(len(model.get_validation_origins(task)))
    origins = _select_calibration_origins(model, task, val_origins, has_validation)
    if len(origins):
        raw_forecast = _predict_calibration_origins(predictor, task, adjustment, origins)
        if experiment.hierarchy:
            held_out_slice = slice(None if has_validation else 0)
            predictor.reconciliation = Reconciliation.fit(
                experiment,
                raw_forecast.slice_steps(experiment.gap)[held_out_slice],
                predictor.estimate_demand(fitting_panel),
                origins[held_out_slice],
                predictor.bounds.compute_limits(fitting_panel, origins, experiment.horizon)[held_out_slice],
            )
        constrained_forecast = predictor.apply_constraints(raw_forecast, fitting_panel, origins)
        residual_history = None
        if experiment.needs_calibration:
            residual_history = predictor.fit_calibrator(constrained_forecast, fitting_panel, origins, has_validation)
    val_forecast = (
        predictor.finalize_forecast(
            constrained_forecast[origins.find_indices(val_origins)], fitting_panel, val_origins, residual_history
        )
        if len(val_origins)
        else predictor.predict(fitting_panel, val_origins)
    )
    if may_refit and experiment.capabilities.refits_on_validation and has_validation:
        refit_predictor(predictor, fitting_panel, task.hooks)
        if predictor.calibrator:
            train_fraction = (
                task.fold.extend_validation(experiment.extra_validation).count_rows("train")
                / fitting_panel.observed_lengths.sum()
            )
            predictor.calibrator = predictor.calibrator.scale_intervals(train_fraction**LEARNING_CURVE_EXPONENT)
    return (
        predictor,
        replace(
            val_origins,
            rows=val_origins.rows + (fitting_panel.start_positions - panel.start_positions)[val_origins.series],
        ),
        val_forecast,
    )


def _select_calibration_origins(model: Model, task: Task, val_origins: Origins, has_validation: bool) -> Origins:
    """Return the scored validation origins, plus those that intervals and reconciliation are fitted on.

    Errors depend on the seasonal phase of the origin, so origins between the scored ones are included. Without
    validation rows, training origins are used.
    """
    experiment = model.experiment
    panel = task.panel
    if not experiment.needs_calibration and not experiment.hierarchy:
        return val_origins
    fold = task.fold.extend_validation(experiment.extra_validation)
    intermediate_origins = select_scored_origins(
        panel, fold, "val" if has_validation else "train", experiment, stride=1, drop_redundant=not has_validation
    )
    origins = val_origins.union(model.get_validation_origins(task)).union(
        panel.sample_origins(intermediate_origins, _get_origin_limit(model))
    )
    origins = origins if len(origins) else panel.last_observed_origins
    return expand_origins_to_hierarchy(panel, origins) if experiment.hierarchy else origins


def _get_origin_limit(model: Model) -> int:
    experiment = model.experiment
    return max(
        MIN_ORIGINS,
        min(model.max_calibration_origins, MAX_EXTRA_FORECAST_VALUES // (experiment.horizon * len(experiment.target))),
    )


def _predict_calibration_origins(
    predictor: Predictor, task: Task, adjustment: Adjustment, origins: Origins
) -> Forecast:
    """Use the model's validation forecast, except with exclusions or a cold start, which only the predictor handles."""
    model = predictor.model
    is_cold_start = origins.rows + 1 < get_cold_start_length(model.experiment)
    if task.panel.is_excluded is not None:
        return predictor.predict_raw(task.panel, origins, model.experiment.max_lead)
    forecasts = []
    if len(warm_origins := origins[~is_cold_start]):
        forecast = model.predict_validation(replace(task, panel=adjustment.panel), warm_origins)
        forecasts.append(adjustment.restore(forecast, warm_origins))
    forecasts += (
        [predictor.predict_raw(task.panel, origins[is_cold_start], model.experiment.max_lead)]
        if is_cold_start.any()
        else []
    )
    return Forecast.from_groups(forecasts, is_cold_start)


def refit_predictor(predictor: Predictor, panel: Panel, hooks: Hooks) -> None:
    """Refit on all rows of `panel`, keeping the model's choices and the calibration."""
    panel = panel.slice_rows(0, panel.observed_lengths)
    if calibrator := predictor.calibrator:
        # Record the residuals first: after the refit, errors on these rows are no longer out of sample.
        residual_origins = calibrator.select_residual_origins(panel, panel.last_observed_origins)
        forecast = (
            predictor.predict_constrained(panel, residual_origins, predictor.experiment.horizon)
            if len(residual_origins)
            else None
        )
        predictor.calibrator = calibrator.with_residual_history(
            calibrator.compute_residual_history(forecast, predictor.build_calibration_panel(panel), residual_origins),
            panel,
        )
    adjusted_panel = panel
    # The networks of an earlier format continue from weights that have learnt the unadjusted targets.
    if predictor.preprocessors.preprocessors:
        predictor.preprocessors, adjustment = PreprocessorChain.fit(predictor.experiment, panel, panel.observed_lengths)
        adjusted_panel = adjustment.panel
    predictor.model.refit(Task(adjusted_panel, Fold.from_all_rows(panel), hooks.with_scope("refit")))
    predictor.bounds = Bounds.fit(predictor.experiment, panel)
    predictor.covariate_ranges = CovariateRanges.fit(predictor.experiment, panel)


def recalibrate_and_refit(predictor: Predictor, panel: Panel, unseen_from: int, hooks: Hooks) -> None:
    """Recalibrate `predictor` on the newest unseen rows, then refit it. Modifies `predictor`.

    Args:
        predictor: A fitted predictor.
        panel: All rows. Those that `split.train` excludes are not used.
        unseen_from: The timeline position after the last row that the model was fitted or selected on.
        hooks: Progress and checkpoint hooks.
    """
    experiment = predictor.experiment
    start_rows = (
        np.zeros_like(panel.observed_lengths)
        if experiment.split.train is None
        else make_fold(panel, experiment)[0].start
    )
    start_rows = np.clip(start_rows, 0, np.maximum(panel.observed_lengths - 1, 0))
    predictor.set_training_starts(panel, start_rows)
    panel = panel.slice_rows(start_rows, panel.lengths)
    if experiment.needs_calibration:
        _recalibrate(predictor, panel, unseen_from)
    refit_predictor(predictor, panel, hooks)


def _recalibrate(predictor: Predictor, panel: Panel, unseen_from: int) -> None:
    """Fit a new calibrator on rows from `unseen_from` on, if there are enough.

    Fewer rows than last time would give worse intervals. The previous calibrator is then kept, and adapts through its
    residual history.
    """
    experiment = predictor.experiment
    previous_calibrator = predictor.calibrator
    previous_row_count = previous_calibrator.row_count if previous_calibrator and previous_calibrator.held_out else 0
    val_length = max(previous_row_count // len(panel.ids) + 1, _choose_validation_length(panel, experiment.max_lead))
    val_starts = np.clip(
        np.maximum(unseen_from - panel.start_positions, panel.observed_lengths - val_length), 1, panel.observed_lengths
    )
    row_counts = panel.observed_lengths - val_starts
    min_row_count = max(MIN_RECALIBRATION_ROW_RATIO * previous_row_count, MIN_ORIGINS)
    if row_counts.sum() >= min_row_count and row_counts.max() >= experiment.max_lead:
        _calibrate_on_last_rows(predictor, panel, val_starts, held_out=True)


def _calibrate_on_last_rows(predictor: Predictor, panel: Panel, val_starts: np.ndarray, held_out: bool) -> None:
    """Fit the calibrator of `predictor` on the rows from `val_starts`, shape [series], on."""
    experiment = predictor.experiment
    fold = Fold(np.zeros_like(val_starts), val_starts, panel.observed_lengths, panel.observed_lengths)
    scored_origins, intermediate_origins = (
        select_scored_origins(panel, fold, "val", experiment, stride, drop_redundant=False) for stride in (None, 1)
    )
    latest_origins = scored_origins[
        scored_origins.rows
        >= (panel.observed_lengths - get_residual_window(experiment) - experiment.max_lead)[scored_origins.series]
    ]
    origins = latest_origins.union(panel.sample_origins(intermediate_origins, _get_origin_limit(predictor.model)))
    origins = origins if len(origins) else panel.last_observed_origins
    predictor.format1_intervals = None
    constrained_forecast = predictor.predict_constrained(panel, origins, experiment.horizon)
    predictor.fit_calibrator(constrained_forecast, panel, origins, held_out)


def ensure_error_paths(
    predictor: Predictor, panel: Panel, origins: Origins, unseen_from: int
) -> tuple[Predictor, list[str]]:
    """Return a predictor that gives the quantiles of sums, without modifying `predictor`.

    A run has no error paths if it has neither `quantiles` nor `inventory`, or if its format is 1 or 2. A copy of its
    predictor is then calibrated on the latest rows before `origins`.

    Args:
        predictor: A fitted predictor.
        panel: The history and covariates.
        origins: The origins that will be forecast. No row after a series' first one is used.
        unseen_from: The timeline position after the last row that the model was fitted or selected on.
    Returns:
        The predictor, and a notice if it was calibrated on rows that the model has learnt from.
    """
    if (predictor.calibrator and predictor.calibrator.error_paths) or not len(origins):
        return predictor, []
    stops = np.clip(panel.get_positions(origins).max() + 1 - panel.start_positions, 0, panel.observed_lengths)
    np.minimum.at(stops, origins.series, origins.rows + 1)
    panel = panel.slice_rows(0, stops)
    max_lead = predictor.experiment.max_lead
    val_length = _choose_validation_length(panel, max_lead)
    unseen_length = int((panel.start_positions + stops).max()) - unseen_from
    held_out = unseen_length >= min(val_length, 2 * max_lead)
    val_starts = np.clip(stops - (min(val_length, unseen_length) if held_out else val_length), 1, stops)
    predictor = replace(predictor)
    _calibrate_on_last_rows(predictor, panel, val_starts, held_out)
    notice = (
        "The run stores no errors of sums, so they were measured on rows that the model has learnt from, and may be "
        "too small. Train again with `quantiles` or `inventory`."
    )
    return predictor, [] if held_out else [notice]


def _choose_validation_length(panel: Panel, max_lead: int) -> int:
    return int(max(DEFAULT_SPLIT_FRACTION * np.median(panel.observed_lengths), 3 * max_lead))
