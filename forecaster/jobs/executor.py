"""Runs jobs in this process, in a local process pool or on a Ray cluster, with identical results."""

import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import starmap
from typing import Any

from forecaster.config.registry import get_model_entry
from forecaster.core.panel import Panel
from forecaster.errors import ForecasterError, InputError, require_extra
from forecaster.jobs.job import Job, try_run_job
from forecaster.models.base import Hooks, Task
from forecaster.models.parallel import ParallelMap
from forecaster.pipeline.job_result import JobResult

JobResultOrError = JobResult | ForecasterError
JobExecutor = Callable[[Sequence[tuple[Job, Hooks]]], Iterator[JobResultOrError]]
"""Yields the result of each job, in submission order."""
MAX_TASK_RETRIES = 3
HEALTH_CHECK_TIMEOUT_SECONDS = 15


@contextmanager
def open_executor(jobs: int = 1, cluster: str | None = None) -> Iterator[JobExecutor]:
    """Yield an executor: on the Ray address `cluster` if set, in a process pool if `jobs` > 1, else in-process."""
    if jobs < 1:
        raise InputError(f"--jobs is {jobs}. Give 1 or more.")
    with (
        _connect_to_cluster(cluster)
        if cluster
        else _open_process_pool(jobs)
        if jobs > 1
        else nullcontext(starmap) as parallel_map
    ):

        def execute_jobs(job_batch: Sequence[tuple[Job, Hooks]]) -> Iterator[JobResultOrError]:
            job, hooks = job_batch[0] if len(job_batch) == 1 else (None, Hooks())
            # A single job runs in this process, and parallelizes over its ensemble members and blocks of series. A
            # network has neither.
            if job and not job.pruning_thresholds and not get_model_entry(job.experiment.model).is_network:
                return starmap(try_run_job, [(job, replace(hooks, parallel_map=parallel_map))])
            return iter(parallel_map(try_run_job, job_batch))

        yield execute_jobs


def _make_arguments_portable(arguments: tuple[Any, ...], has_shared_disk: bool) -> list[Any]:
    """Strip the hooks that a worker cannot use: the listener, and checkpoints unless `has_shared_disk`."""

    def make_portable(value: Any) -> Any:
        if isinstance(value, Hooks):
            return (
                Hooks(write_checkpoint=value.write_checkpoint, read_checkpoint=value.read_checkpoint, scope=value.scope)
                if has_shared_disk
                else Hooks()
            )
        return replace(value, hooks=make_portable(value.hooks)) if isinstance(value, Task) else value

    return list(map(make_portable, arguments))


@contextmanager
def _open_process_pool(jobs: int) -> Iterator[ParallelMap]:
    # TensorFlow is not fork-safe.
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(min(jobs, 2 * (os.process_cpu_count() or 1)), context, _initialize_worker)

    def parallel_map(function: Callable[..., Any], argument_tuples: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        futures = [
            pool.submit(function, *_make_arguments_portable(arguments, has_shared_disk=True))
            for arguments in argument_tuples
        ]
        return (future.result() for future in futures)

    try:
        yield parallel_map
    except BrokenExecutor:
        raise ForecasterError("A worker process died, perhaps for lack of memory. Try fewer --jobs.") from None
    except BaseException:
        pool.terminate_workers()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _initialize_worker() -> None:
    """Ignore SIGINT, which the parent process handles, and exit when the parent exits."""

    def exit_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ["FORECASTER_OWNS_PROCESS"] = "1"
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _call_with_panels(function: Callable[..., Any], arguments: list[Any], *panels: Panel) -> Any:
    """Call `function` on a cluster worker, after restoring the panel of each `Job` or `Task` in `arguments`."""
    panel_iterator = iter(panels)
    return function(
        *(
            replace(argument, panel=next(panel_iterator)) if isinstance(argument, Job | Task) else argument
            for argument in arguments
        )
    )


def _check_cluster_health(address: str) -> None:
    """Raise `ConnectionError` if no Ray cluster responds at `address`.

    `ray.init` retries for many minutes. The health check makes one attempt, in a subprocess that accepts a timeout.
    """
    if ":" not in address or "://" in address:
        return
    command = [
        sys.executable,
        "-m",
        "ray.scripts.scripts",
        "health-check",
        "--skip-version-check",
        "--address",
        address,
    ]
    try:
        subprocess.run(command, capture_output=True, check=True, timeout=HEALTH_CHECK_TIMEOUT_SECONDS)
    except subprocess.SubprocessError:
        raise ConnectionError("its health check failed") from None


@contextmanager
def _connect_to_cluster(address: str) -> Iterator[ParallelMap]:
    require_extra("cluster", "--cluster")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    owns_connection = not ray.is_initialized()
    try:
        if owns_connection:
            _check_cluster_health(address)
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"No Ray cluster answers at {address}: {str(error).rstrip('.')}. Check the address, as HOST:PORT."
        ) from None
    remote_function = ray.remote(num_cpus=1, max_retries=MAX_TASK_RETRIES)(_call_with_panels)
    uploaded_panels: dict[int, tuple[Panel, Any]] = {}

    def submit_task(function: Callable[..., Any], arguments: list[Any]) -> Any:
        # Each panel is uploaded once and results return through the object store, so no shared disk is needed.
        panels = [argument.panel for argument in arguments if isinstance(argument, Job | Task)]
        uploaded_panels.update(
            {id(panel): (panel, ray.put(panel)) for panel in panels if id(panel) not in uploaded_panels}
        )
        stripped_arguments = [
            replace(argument, panel=None) if isinstance(argument, Job | Task) else argument  # type: ignore[arg-type]
            for argument in arguments
        ]
        return remote_function.remote(
            function, stripped_arguments, *(uploaded_panels[id(panel)][1] for panel in panels)
        )

    def get_result(object_ref: Any) -> Any:
        try:
            return ray.get(object_ref)
        except ray.exceptions.RayTaskError as error:
            raise error.cause if isinstance(error.cause, ForecasterError) else error from None

    def parallel_map(function: Callable[..., Any], argument_tuples: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        return map(
            get_result,
            [
                submit_task(function, _make_arguments_portable(arguments, has_shared_disk=False))
                for arguments in argument_tuples
            ],
        )

    try:
        yield parallel_map
    except ray.exceptions.RayError as error:
        raise ForecasterError(f"The cluster could not finish a job: {str(error).strip().splitlines()[-1]}") from None
    finally:
        if owns_connection:
            ray.shutdown()
