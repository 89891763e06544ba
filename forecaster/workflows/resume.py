"""Resume an interrupted run of any type."""

import os
from pathlib import Path

from forecaster.ingestion.sources.files import DataLike
from forecaster.jobs.progress import ProgressListener
from forecaster.jobs.run_types import resume_run
from forecaster.workflows.run import Run


def resume(
    run: str | os.PathLike[str],
    data: DataLike | None = None,
    *,
    runs_dir: str | Path = "runs",
    jobs: int = 1,
    cluster: str | None = None,
    listener: ProgressListener | None = None,
) -> Run:
    """Finish an interrupted run, with the same result as an uninterrupted one.

    Args:
        run: A run directory, or "latest".
        data: The original data. Required if the run was started with a DataFrame.
        runs_dir: The directory in which `run` is resolved.
        jobs: The number of jobs to run in parallel on local cores.
        cluster: The address of a Ray cluster to run the jobs on.
        listener: Receives progress events.
    Returns:
        The finished run.
    """
    stored_run = Run.open(run, runs_dir, finished=False)
    listener = listener or ProgressListener()
    if stored_run.record.status == "finished":
        listener.on_note(f"{stored_run.path} is finished already.")
        listener.on_run_end(stored_run)
    else:
        resume_run(stored_run, data, listener, jobs, cluster)
    return stored_run
