"""Tracks active runs: progress events, checkpoint hooks, interrupts and failures."""

import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

from forecaster.errors import ForecasterError
from forecaster.jobs.tensorboard import TensorBoardWriter
from forecaster.models.base import EpochRecord, Hooks
from forecaster.runs.run import Run


class ProgressListener:
    """Receives progress events. This base class ignores them; the CLI's subclass prints them."""

    def on_run_start(self, run: Run) -> None: ...

    def on_epoch(self, scope: str, epoch: EpochRecord, epoch_count: int) -> None: ...

    def on_progress(self, fraction: float, status: str) -> None:
        """Receive the fraction of the run's training that is done, and any new status. Any thread may call this."""

    def on_note(self, text: str) -> None: ...

    def on_run_end(self, run: Run) -> None: ...


def create_run_hooks(run: Run, listener: ProgressListener, job_index: int = 0, job_count: int = 1) -> Hooks:
    """Create the hooks of one job.

    Args:
        run: Stores the checkpoints and, if enabled, the TensorBoard logs.
        listener: Receives the epochs, the notes and the progress.
        job_index: The index of this job among the run's.
        job_count: The number of the run's jobs, which count as equal work.
    Returns:
        The hooks.
    """
    tensorboard_writer = TensorBoardWriter(run) if run.experiment.callbacks.tensorboard else None

    def on_epoch(scope: str, epoch: EpochRecord, epoch_count: int) -> None:
        if tensorboard_writer:
            tensorboard_writer.write_epoch(scope, epoch)
        listener.on_epoch(scope, epoch, epoch_count)

    return Hooks(
        on_epoch,
        run.write_checkpoint,
        run.read_checkpoint,
        on_note=cache(listener.on_note),
        on_progress=lambda fraction, status: listener.on_progress((job_index + fraction) / job_count, status),
    )


class RunInterrupted(KeyboardInterrupt):
    """A keyboard interrupt whose arguments are the commands that resume the unfinished runs."""


@contextmanager
def track_active_runs(*runs: Run) -> Iterator[None]:
    """Lock `runs`, and on an exception mark the unfinished ones, so that none is mistaken for a result."""

    def mark_unfinished(**changes: str) -> list[Run]:
        unfinished_runs = [run for run in runs if run.record.status in ("running", "interrupted")]
        for run in unfinished_runs:
            with suppress(OSError):
                run.update_record(**changes)
        return unfinished_runs

    with ExitStack() as locks:
        for run in runs:
            locks.enter_context(run.acquire_lock())
        try:
            yield
        except KeyboardInterrupt:
            commands = [
                f"forecast train --resume {shlex.quote(str(run.path))}" for run in mark_unfinished(status="interrupted")
            ]
            raise RunInterrupted(*commands) from None
        except ForecasterError as error:
            mark_unfinished(status="failed", error=str(error))
            raise
        except Exception:
            mark_unfinished(status="interrupted")
            raise
