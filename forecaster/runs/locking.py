"""The lock that orders the commands which derive a new run from the latest one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from forecaster.runs.run import Run


@contextmanager
def lock_runs_directory(run: str | os.PathLike[str], runs_dir: str | Path | None) -> Iterator[Path]:
    """Wait until no other update or refit uses the directory, and yield it: `runs_dir`, or the parent of `run`.

    The caller opens `run` inside the block, so that "latest" is the run that the previous holder wrote.
    """
    runs_directory = Path(runs_dir or Run.open(run).path.absolute().parent)
    Run.open(run, runs_directory)
    runs_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(runs_directory / ".update.lock"):
        yield runs_directory
