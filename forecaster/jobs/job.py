"""The unit of work: one experiment on one fold. Trials, folds, seeds and configs are all jobs."""

import time
from dataclasses import dataclass, replace

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.censoring import mask_censored_targets
from forecaster.core.fold import Fold
from forecaster.core.forecast import SplitForecast
from forecaster.core.panel import Origins, Panel
from forecaster.errors import ForecasterError
from forecaster.jobs.work_tracking import WorkTracker
from forecaster.models.base import EpochRecord, Hooks
from forecaster.pipeline.fitting import fit_predictor
from forecaster.pipeline.job_result import JobResult, build_final_result
from forecaster.pipeline.predictor import Predictor
from forecaster.splitting.origins import select_scored_origins

MAX_TRAIN_FORECAST_VALUES = 500_000
PRUNING_WARMUP_EPOCHS = 3


@dataclass(frozen=True)
class Job:
    """One resolved experiment to fit and evaluate on one fold."""

    experiment: ResolvedExperiment
    panel: Panel
    fold: Fold
    splits: tuple[str, ...] = ("train", "val", "test", "future")
    """The splits to forecast. The result includes the fitted model only if "future" is among them."""
    pruning_thresholds: tuple[float, ...] = ()
    """Per epoch, the validation loss that must have been reached for training to continue."""


class TrialPrunedError(ForecasterError):
    """The best validation loss of a trial exceeded its pruning threshold."""


def try_run_job(job: Job, hooks: Hooks | None = None) -> JobResult | ForecasterError:
    """Run `job`, and return a `ForecasterError` instead of raising it, so that other jobs are unaffected."""
    try:
        return run_job(job, hooks or Hooks())
    except ForecasterError as error:
        return error.with_traceback(None)


def run_job(job: Job, hooks: Hooks) -> JobResult:
    """Fit the model of `job`, and forecast each of `job.splits`."""
    experiment = job.experiment
    panel = job.panel
    fold = job.fold
    start_time = time.monotonic()
    may_refit = "test" in job.splits
    tracker = WorkTracker(experiment, _add_pruning_hook(hooks, job.pruning_thresholds), may_refit)
    predictor, val_origins, val_forecast = fit_predictor(experiment, panel, fold, tracker.hooks, may_refit)
    tracker.finish_fitting()
    fit_end_time = time.monotonic()
    result = (
        build_final_result(predictor, panel)
        if "future" in job.splits
        else JobResult(experiment, predictor.model.history)
    )
    # Scores without the censored steps favor low forecasts, so a trial is ranked on estimated demand instead.
    is_trial = job.splits == ("val",)
    scored_panel = predictor.estimate_demand(panel) if is_trial else mask_censored_targets(panel, experiment.censored)
    for split in ("train", "val", "test"):
        if split in job.splits:
            origins = val_origins if split == "val" else select_scored_origins(panel, fold, split, experiment)
            origins = _limit_train_origins(origins, predictor) if split == "train" else origins
            forecast = val_forecast if split == "val" else predictor.predict(panel, origins)
            result.split_forecasts[split] = SplitForecast.from_panel(
                scored_panel, origins, forecast, experiment.gap, fold.get_bounds(split)[1]
            )
    if experiment.plots.chained and "future" in job.splits:
        recursive_origin = next(
            (
                split_forecast.origins[:1]
                for split_forecast in reversed(result.split_forecasts.values())
                if len(split_forecast.origins)
            ),
            panel.forecast_origins[:1],
        )
        forecast = predictor.predict(panel, recursive_origin, experiment.plots.chained)
        result.split_forecasts["chained"] = SplitForecast.from_panel(panel, recursive_origin, forecast, experiment.gap)
    result.unseen_from = int((panel.start_positions + fold.val_end).max())
    result.timings = {"fit": fit_end_time - start_time, "predict": time.monotonic() - fit_end_time}
    return result


def _limit_train_origins(origins: Origins, predictor: Predictor) -> Origins:
    """Keep the origins of the first series that fit the limit, or the latest ones. Only plots use these forecasts."""
    experiment = predictor.model.experiment
    origins = origins[origins.rows >= experiment.n_steps - 1]
    max_origins = max(
        1, min(predictor.model.max_origins, MAX_TRAIN_FORECAST_VALUES // (experiment.horizon * len(experiment.target)))
    )
    if len(origins) <= max_origins:
        return origins
    if experiment.hierarchy:
        # In a hierarchy, each origin time requires a forecast of every series.
        return origins[origins.series == origins.series[0]][-max(1, max_origins // (origins.series[-1] + 1)) :]
    is_in_leading_series = origins.series < origins.series[max_origins]
    return (
        origins[is_in_leading_series]
        if is_in_leading_series.any()
        else origins[origins.series == origins.series[0]][-max_origins:]
    )


def _add_pruning_hook(hooks: Hooks, thresholds: tuple[float, ...]) -> Hooks:
    """Extend `hooks` to raise `TrialPrunedError` when the best validation loss exceeds that epoch's threshold."""
    best_loss = np.inf

    def on_epoch(scope: str, epoch: EpochRecord, epoch_count: int) -> None:
        nonlocal best_loss
        hooks.on_epoch(scope, epoch, epoch_count)
        best_loss = min(best_loss, epoch["val_loss"] or np.inf)
        epoch_number = epoch["epoch"]
        if (
            max(PRUNING_WARMUP_EPOCHS, epoch_count // 5) <= epoch_number < min(epoch_count, len(thresholds) + 1)
            and best_loss > thresholds[epoch_number - 1]
        ):
            raise TrialPrunedError(f"behind the median after epoch {epoch_number}")

    return replace(hooks, on_epoch=on_epoch) if thresholds else hooks
