"""Evaluate a config by rolling-origin cross-validation."""

from pathlib import Path

from forecaster.config.load import ConfigLike, Overrides
from forecaster.ingestion.sources.files import DataLike
from forecaster.jobs.planning import make_plan
from forecaster.jobs.progress import ProgressListener
from forecaster.jobs.run_types import launch_runs
from forecaster.workflows.run import Run


def backtest(
    config: ConfigLike,
    data: DataLike | None = None,
    *,
    overrides: Overrides = (),
    runs_dir: str | Path = "runs",
    jobs: int = 1,
    cluster: str | None = None,
    listener: ProgressListener | None = None,
) -> Run:
    """Evaluate a config on rolling folds.

    Args:
        config: A YAML file or a dictionary.
        data: A DataFrame or a file that replaces the config's dataset.
        overrides: Settings to change, by dotted path.
        runs_dir: The directory in which the run is created.
        jobs: The number of jobs to run in parallel on local cores.
        cluster: The address of a Ray cluster to run the jobs on.
        listener: Receives progress events.
    Returns:
        A run with the test rows of all folds and the model of the last fold.
    """
    return Run.from_stored_run(
        launch_runs("backtest", [make_plan(config, data, overrides)], runs_dir, listener, jobs, cluster)[0]
    )
