"""Rolling-origin evaluation: runs the jobs of `train` on consecutive folds."""

from dataclasses import replace

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.fold import Fold
from forecaster.core.forecast import Forecast, SplitForecast
from forecaster.errors import ForecasterError
from forecaster.jobs.executor import JobExecutor
from forecaster.jobs.job import Job
from forecaster.jobs.planning import Plan
from forecaster.jobs.progress import ProgressListener, create_run_hooks
from forecaster.jobs.recording import finish_run
from forecaster.jobs.training import PlannedRuns
from forecaster.pipeline.baseline_metrics import BASELINE_MODELS, predict_baseline_points
from forecaster.scoring.metrics import Scores, compute_scores
from forecaster.scoring.tables import build_scored_rows
from forecaster.splitting.split import make_rolling_folds


def plan_rolling_folds(plan: Plan) -> tuple[Plan, list[Fold], list[Plan]]:
    """Return the overall plan, the folds, and one validated plan per model fit.

    The overall plan has the training rows of the first fold and the test rows of all folds.
    """
    with plan.config.locate_errors():
        folds = make_rolling_folds(plan.panel, plan.fold, plan.experiment)
    overall_plan = replace(plan, fold=replace(folds[0], test_end=folds[-1].test_end))
    fit_plans = [replace(plan, fold=fold) for fold in folds] if plan.experiment.backtest.refit else [overall_plan]
    return overall_plan, folds, [fit_plan.validate_model_config() for fit_plan in fit_plans]


def execute_backtest(planned_runs: PlannedRuns, execute_jobs: JobExecutor, listener: ProgressListener) -> None:
    """Run the backtest of the single run in `planned_runs`, and record its overall and per-fold scores."""
    ((plan, run),) = planned_runs
    listener.on_run_start(run)
    plan, folds, fit_plans = plan_rolling_folds(plan)
    jobs = []
    for fold_number, fit_plan in enumerate(fit_plans, 1):
        splits = ("train", "val") * (fold_number == 1) + ("test",) + ("future",) * (fold_number == len(fit_plans))
        jobs.append(
            (
                Job(fit_plan.resolved, fit_plan.panel, fit_plan.fold, splits),
                create_run_hooks(run, listener, fold_number - 1, len(fit_plans)).with_scope(f"fold {fold_number}"),
            )
        )
    results = []
    for result in execute_jobs(jobs):
        if isinstance(result, ForecasterError):
            raise plan.config.add_locations(result)
        results.append(result)
    last_result = results[-1]
    test_forecasts = [result.split_forecasts["test"] for result in results]
    test_forecast = sum(test_forecasts[1:], test_forecasts[0])
    # Defaults that depend on the fold size stay unset, so that the config reproduces the whole backtest.
    config = last_result.experiment.apply_choices_to(plan.experiment) if len(results) == 1 else plan.experiment
    timings = {name: sum(result.timings[name] for result in results) for name in last_result.timings}
    combined_result = replace(
        last_result,
        split_forecasts=last_result.split_forecasts | results[0].split_forecasts | {"test": test_forecast},
        timings=timings,
    )
    error_scale = plan.error_scale
    finish_run(
        run,
        plan,
        combined_result,
        config,
        folds=[_score_fold(plan, fold, test_forecast, last_result.experiment, error_scale) for fold in folds],
    )
    listener.on_run_end(run)


def _score_fold(
    plan: Plan, fold: Fold, test_forecast: SplitForecast, experiment: ResolvedExperiment, error_scale: np.ndarray
) -> dict[str, object]:
    """Return the time range of `fold`, and the model's and the baselines' scores on the forecasts that start in it."""
    series = test_forecast.origins.series
    first_label_rows = test_forecast.origins.rows + 1
    is_in_fold = (first_label_rows >= fold.val_end[series]) & (first_label_rows < fold.test_end[series])
    fold_forecast = test_forecast[is_in_fold]
    longest_series = int(np.argmax(fold.val_end))
    time_range = {
        "start": plan.panel.format_time(longest_series, fold.val_end[longest_series]),
        "end": plan.panel.format_time(longest_series, fold.test_end[longest_series] - 1),
    }

    def score_forecast(split_forecast: SplitForecast) -> Scores:
        return compute_scores(build_scored_rows(split_forecast, plan.experiment, error_scale), details=False)

    baselines = {}
    for name in BASELINE_MODELS:
        points = predict_baseline_points(name, plan.panel, fold_forecast, experiment)
        baselines[name] = score_forecast(replace(fold_forecast, forecast=Forecast(points)))
    return time_range | score_forecast(fold_forecast) | {"baselines": baselines}
