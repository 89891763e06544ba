"""Train configs, and refit a chosen run on every row."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, overload

from forecaster.config.grid import GridLike, parse_grid_axes
from forecaster.config.load import ConfigLike, Overrides, parse_overrides
from forecaster.config.merge_options import MergeOptions
from forecaster.errors import ForecasterError, InputError
from forecaster.ingestion.sources.files import DataLike
from forecaster.jobs.grid_search import make_grid_plans
from forecaster.jobs.progress import ProgressListener
from forecaster.jobs.run_types import launch_runs
from forecaster.jobs.training import make_final_plan
from forecaster.runs.locking import lock_runs_directory
from forecaster.workflows.run import Run

MAX_SEEDS = 100
RunLike = str | os.PathLike[str]


@overload
def train(
    config: ConfigLike, data: DataLike | None = None, *, seeds: None = None, grid: None = None, **options: Any
) -> Run: ...
@overload
def train(config: ConfigLike, data: DataLike | None = None, *, seeds: int, **options: Any) -> list[Run]: ...
@overload
def train(config: ConfigLike, data: DataLike | None = None, *, grid: GridLike, **options: Any) -> list[Run]: ...
def train(  # type: ignore[misc]
    config: ConfigLike,
    data: DataLike | None = None,
    *,
    overrides: Overrides = (),
    grid: GridLike | None = None,
    seeds: int | None = None,
    runs_dir: str | Path = "runs",
    jobs: int = 1,
    cluster: str | None = None,
    listener: ProgressListener | None = None,
    callbacks: Sequence[Any] = (),
) -> Run | list[Run]:
    """Train one config.

    Args:
        config: A YAML file or a dictionary.
        data: A DataFrame or a file that replaces the config's dataset.
        overrides: Settings to change, by dotted path.
        grid: Values to try for each setting, such as {"n_steps": [3, 5]}.
        seeds: The number of random seeds to train with.
        runs_dir: The directory in which the runs are created.
        jobs: The number of jobs to run in parallel on local cores.
        cluster: The address of a Ray cluster to run the jobs on.
        listener: Receives progress events.
        callbacks: Keras callbacks.
    Returns:
        The run. With `seeds` or `grid`, a list with one run per combination and seed.
    """
    execution_options: dict[str, Any] = {"runs_dir": runs_dir, "jobs": jobs, "cluster": cluster, "listener": listener}
    overrides = parse_overrides(overrides) | ({"callbacks.keras": callbacks} if callbacks else {})
    runs = train_many(
        [config], data, overrides=overrides, grid=grid, seeds=1 if seeds is None else seeds, **execution_options
    )
    return runs[0] if seeds is None and grid is None else runs


def train_many(
    configs: Sequence[ConfigLike],
    data: DataLike | None = None,
    *,
    overrides: Overrides = (),
    grid: GridLike | None = None,
    seeds: int = 1,
    runs_dir: str | Path = "runs",
    jobs: int = 1,
    cluster: str | None = None,
    listener: ProgressListener | None = None,
) -> list[Run]:
    """Train several configs. All are validated before training starts.

    Args:
        configs: YAML files or dictionaries. The other parameters are those of `train`.
    Returns:
        One run per config, grid combination and seed.
    Raises:
        ForecasterError: If some runs fail. The others are still trained, and are in the error's `runs`.
    """
    if not 1 <= seeds <= MAX_SEEDS:
        raise InputError(f"--seeds is {seeds}. Give 1 to {MAX_SEEDS}.")
    overrides = parse_overrides(overrides)
    plans = make_grid_plans(
        configs,
        data,
        overrides,
        parse_grid_axes(grid or {}, overrides, seeds, len(configs)),
        seeds,
        jobs == 1 and not cluster,
    )
    try:
        return list(map(Run.from_stored_run, launch_runs("train", plans, runs_dir, listener, jobs, cluster)))
    except ForecasterError as error:
        error.runs = list(map(Run.from_stored_run, error.runs))
        raise


def train_final(
    run: RunLike,
    data: DataLike | None = None,
    *,
    accept: bool = False,
    merge: str | None = None,
    as_of: object = None,
    runs_dir: str | Path | None = None,
    listener: ProgressListener | None = None,
) -> Run:
    """Refit a run's model on every row, keeping its epoch count and ensemble weights.

    Args:
        run: A run directory, or "latest".
        data: A DataFrame or a file with newer rows, or with the rows that the run does not store.
        merge: "upsert", "append" or "replace_range", for these rows. Default: the run's `merge` setting.
        as_of: The last time that the new rows cover. Default: their latest.
        accept: Whether to accept new rows that look like an error of the export.
        runs_dir: The directory in which the new run is created. Default: the parent directory of `run`.
        listener: Receives progress events.
    Returns:
        The new run.
    """
    with lock_runs_directory(run, runs_dir) as runs_directory:
        source = Run.open(run, runs_directory)
        plan = make_final_plan(source, data, MergeOptions(merge, as_of, accept))
        (final_run,) = launch_runs("final", [plan], runs_directory, listener, source=str(source.path.absolute()))
    return Run.from_stored_run(final_run)
