"""Executes training runs, tuning runs, and final refits on all rows."""

import time
from collections.abc import Sequence
from dataclasses import replace

from pydantic_core import to_jsonable_python

from forecaster.config.merge_options import MergeOptions
from forecaster.diagnostics.drift import get_expected_errors
from forecaster.errors import ForecasterError, TrainingError
from forecaster.ingestion.sources.files import DataLike
from forecaster.jobs.executor import JobExecutor
from forecaster.jobs.job import Job
from forecaster.jobs.planning import Plan, make_full_data_plan, with_dataset_path
from forecaster.jobs.progress import ProgressListener, create_run_hooks
from forecaster.jobs.recording import finish_run
from forecaster.jobs.search import HyperparameterSearch
from forecaster.models.wrappers.log_transform import validate_log_transform
from forecaster.pipeline.fitting import recalibrate_and_refit
from forecaster.pipeline.job_result import build_final_result
from forecaster.pipeline.model_loading import load_full_history, load_predictor
from forecaster.runs.record import BestTrialRecord
from forecaster.runs.run import Run

PlannedRuns = Sequence[tuple[Plan, Run]]


def execute_training(planned_runs: PlannedRuns, execute_jobs: JobExecutor, listener: ProgressListener) -> None:
    """Train and record each run. A failure is raised only after the other runs have finished."""
    results = execute_jobs(
        [(Job(plan.resolved, plan.panel, plan.fold), create_run_hooks(run, listener)) for plan, run in planned_runs]
    )
    failures = {}
    for plan, run in planned_runs:
        listener.on_run_start(run)
        config = plan.resolved.apply_choices_to(plan.experiment)
        plan = replace(plan, start_time=time.monotonic() - plan.read_seconds)
        result = next(results)
        if isinstance(result, ForecasterError):
            run.update_record(status="failed", error=str(result))
            failures[run.path] = plan.config.add_locations(result)
        else:
            finish_run(run, plan, result, config)
            listener.on_run_end(run)
    if first_error := next(iter(failures.values()), None):
        messages = (f"{path}: {error}" for path, error in failures.items())
        raise (
            type(first_error)(f"{len(failures)} of {len(planned_runs)} runs failed.", *messages)
            if len(planned_runs) > 1
            else first_error
        )


def execute_tuning(planned_runs: PlannedRuns, execute_jobs: JobExecutor, listener: ProgressListener) -> None:
    """Search hyperparameters for the single run in `planned_runs`, then train it with the best trial's settings."""
    ((plan, run),) = planned_runs
    listener.on_run_start(run)
    search = HyperparameterSearch(plan, run, listener)
    search.run_trials(execute_jobs)
    completed_trials = [(trial.value, index) for index, trial in enumerate(search.trials) if trial.value is not None]
    if not completed_trials:
        raise TrainingError(f"Every trial failed. The first: {search.trials[0].note}")
    value, index = min(completed_trials)
    best_trial = search.trials[index]
    run.update_record(
        tuned=BestTrialRecord(
            trial=index + 1,
            metric=search.metric,
            value=value,
            settings=search.get_parameters(best_trial),
            space=to_jsonable_python(search.space),
        )
    )
    execute_training([(search.make_trial_plan(best_trial), run)], execute_jobs, listener)


def make_final_plan(source_run: Run, data: DataLike | None, options: MergeOptions) -> Plan:
    """Plan a refit of a finished run's model on all rows.

    Args:
        source_run: The run whose model and config are reused.
        data: Rows to merge with those of `source_run`, or None.
        options: How `data` is merged.
    Returns:
        A plan whose name ends in "-final" and whose fold trains on every row.
    """
    dataset = load_full_history(source_run, data, options)
    experiment = source_run.experiment
    validate_log_transform(experiment, dataset.model_panel)
    # `data` may hold only the new rows, so it does not replace a configured dataset.
    experiment = (experiment if experiment.dataset else with_dataset_path(experiment, data)).copy_with_changes(
        name=f"{(experiment.name or 'run').removesuffix('-final')}-final"
    )
    plan = make_full_data_plan(experiment, dataset, experiment.dataset or "the rows of the run")
    return replace(plan, data=data, merge_options=options)


def execute_final_refit(planned_runs: PlannedRuns, execute_jobs: JobExecutor, listener: ProgressListener) -> None:
    """Refit the source run's model on all rows, and record it in the single run in `planned_runs`."""
    ((plan, run),) = planned_runs
    listener.on_run_start(run)
    source_run = Run.open(str(run.record.source))
    predictor = load_predictor(source_run)
    recalibrate_and_refit(predictor, plan.panel, source_run.record.unseen_from, create_run_hooks(run, listener))
    result = build_final_result(predictor, plan.panel)
    result.notices.append(f"Fitted on every row, so it has no scores of its own. Use those of {source_run.path.name}.")
    run.update_record(expected=get_expected_errors(source_run), dataset_file=source_run.record.dataset_file)
    finish_run(run, plan, result, plan.experiment)
    listener.on_run_end(run)
