"""Search a config's hyperparameters on the validation rows, and train the best configuration."""

from pathlib import Path

from forecaster.config.load import ConfigLike, Overrides
from forecaster.ingestion.sources.files import DataLike
from forecaster.jobs.planning import make_plan
from forecaster.jobs.progress import ProgressListener
from forecaster.jobs.run_types import launch_runs
from forecaster.workflows.run import Run


def tune(
    config: ConfigLike,
    data: DataLike | None = None,
    *,
    overrides: Overrides = (),
    runs_dir: str | Path = "runs",
    jobs: int = 1,
    cluster: str | None = None,
    listener: ProgressListener | None = None,
) -> Run:
    """Run a hyperparameter search, and train the best trial.

    Args:
        config: A YAML file or a dictionary.
        data: A DataFrame or a file that replaces the config's dataset.
        overrides: Settings to change, by dotted path.
        runs_dir: The directory in which the run is created.
        jobs: The number of trials to run in parallel on local cores.
        cluster: The address of a Ray cluster to run the trials on.
        listener: Receives progress events.
    Returns:
        A run of the best config, which also contains the table of trials and its plot.
    """
    return Run.from_stored_run(
        launch_runs("tune", [make_plan(config, data, overrides)], runs_dir, listener, jobs, cluster)[0]
    )
