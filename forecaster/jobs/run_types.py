"""The run types (train, backtest, tune, final), and the shared code that starts or resumes them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from forecaster.config.functions import get_registered_object
from forecaster.config.load import LoadedConfig, validate_settings
from forecaster.config.merge_options import MergeOptions
from forecaster.errors import ForecasterError, InputError
from forecaster.ingestion.sources.files import DataLike, is_available
from forecaster.jobs.backtesting import execute_backtest, plan_rolling_folds
from forecaster.jobs.executor import JobExecutor, open_executor
from forecaster.jobs.planning import Plan, make_plan
from forecaster.jobs.progress import ProgressListener, track_active_runs
from forecaster.jobs.recording import start_run
from forecaster.jobs.search_spaces import resolve_search_space
from forecaster.jobs.training import PlannedRuns, execute_final_refit, execute_training, execute_tuning, make_final_plan
from forecaster.runs.record import RunKind
from forecaster.runs.run import Run


def _keep_plan(plan: Plan) -> Plan:
    return plan


def _validate_search_space(plan: Plan) -> Plan:
    with plan.config.locate_errors():
        resolve_search_space(plan)
    return plan


def _restore_requested_plan(run: Run, data: DataLike | None) -> Plan:
    """Rebuild the plan of `run` from the request in its record."""
    request = validate_settings(run.record.request)
    plan = make_plan(LoadedConfig(request, str(run.path)), data)
    return replace(plan, experiment=plan.experiment.copy_with_changes(dataset=request.dataset))


def _restore_refit_plan(run: Run, data: DataLike | None) -> Plan:
    """Rebuild the plan of a final refit, from `data` or else from the recorded path if that is available."""
    record = run.record
    if data is None and record.new_rows and is_available(record.new_rows):
        data = record.new_rows
    return make_final_plan(Run.open(str(record.source)), data, MergeOptions(record.merge, record.as_of, record.accepts))


@dataclass(frozen=True)
class RunType:
    execute: Callable[[PlannedRuns, JobExecutor, ProgressListener], None]
    prepare_plan: Callable[[Plan], Plan] = _keep_plan
    """Runs the checks specific to this run type, and returns the plan that the new run's record describes."""
    restore_plan: Callable[[Run, DataLike | None], Plan] = _restore_requested_plan


RUN_TYPES: dict[RunKind, RunType] = {
    "train": RunType(execute_training),
    "backtest": RunType(execute_backtest, lambda plan: plan_rolling_folds(plan)[0]),
    "tune": RunType(execute_tuning, _validate_search_space),
    "final": RunType(execute_final_refit, restore_plan=_restore_refit_plan),
}


def launch_runs(
    kind: RunKind,
    plans: Sequence[Plan],
    runs_directory: str | Path,
    listener: ProgressListener | None,
    jobs: int = 1,
    cluster: str | None = None,
    source: str | None = None,
) -> list[Run]:
    """Create and execute one run per plan.

    Args:
        kind: The key in `RUN_TYPES`.
        plans: The plans to run. Only "train" accepts more than one.
        runs_directory: The directory in which run directories are created.
        listener: Receives progress events, or None.
        jobs: The number of local worker processes.
        cluster: The address of a Ray cluster, or None.
        source: The path of the run that a final refit starts from.
    Returns:
        The finished runs, in the order of `plans`.
    Raises:
        ForecasterError: If a run fails. Its `runs` attribute lists the runs that finished.
    """
    for function_name in (
        function_name for plan in plans for function_name in plan.experiment.function_names if kind != "final"
    ):
        get_registered_object(function_name)
        if jobs > 1 or cluster:
            raise InputError(
                f"{function_name} is defined only in this process, so worker processes cannot train with it. "
                "Omit jobs and cluster."
            )
    prepared_plans = list(map(RUN_TYPES[kind].prepare_plan, plans))
    runs: list[Run] = []
    try:
        with open_executor(jobs, cluster) as execute_jobs:
            runs = [start_run(plan, kind, runs_directory, source=source) for plan in prepared_plans]
            with track_active_runs(*runs):
                RUN_TYPES[kind].execute(
                    list(zip(plans, runs, strict=True)), execute_jobs, listener or ProgressListener()
                )
    except ForecasterError as error:
        error.runs = [run for run in runs if run.record.status == "finished"]
        raise
    return runs


def resume_run(run: Run, data: DataLike | None, listener: ProgressListener, jobs: int, cluster: str | None) -> None:
    """Finish an unfinished run from its checkpoints.

    Args:
        run: The run to resume.
        data: Data that replaces the recorded dataset, or None.
        listener: Receives progress events.
        jobs: The number of local worker processes.
        cluster: The address of a Ray cluster, or None.
    Raises:
        InputError: If `run` is an update, or the data hash has changed since it started.
    """
    if not (run_type := RUN_TYPES.get(run.record.kind)):
        raise InputError(f"{run.path} is an unfinished update. Delete it, and run `forecast update` again.")
    plan = run_type.restore_plan(run, data)
    if plan.dataset.panel.data_hash != run.record.data_hash:
        raise InputError(f"The data has changed since {run.path} started, so it cannot be resumed. Start a new run.")
    with open_executor(jobs, cluster) as execute_jobs, track_active_runs(run):
        run.restart(plan.experiment)
        run_type.execute([(plan, run)], execute_jobs, listener)
