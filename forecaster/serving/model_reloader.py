"""Holds the served model, and reloads it when the run name resolves to a newer run."""

import gc
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from forecaster.errors import ForecasterError, InputError, describe_user_code_error
from forecaster.runs.run import Run
from forecaster.serving.example_request import format_earlier_origin
from forecaster.workflows.load import Forecaster, load

LogFunction = Callable[[str], None]
POLL_INTERVAL_SECONDS = 2
WARMUP_CALL_COUNT = 3
"""A network is traced on its third call."""
WARMUP_TIMEOUT_SECONDS = 5


class ModelReloader:
    """Holds the current `model`. A request reads the attribute once, so replacing it needs no lock."""

    def __init__(self, run: str, runs_dir: Path, log_message: LogFunction) -> None:
        self._run = run
        self._runs_dir = runs_dir
        self.log_message = log_message
        self._attempted_file_stats: object = None
        self._last_error_message = ""
        self.model = _warm_up_model(load(self._resolve_run_path()))

    def _resolve_run_path(self) -> Path:
        # The path is absolute so that `sanitize_message` can find it in a message and remove it.
        return Path(os.path.abspath(Run.open(self._run, self._runs_dir).path))

    def reload_if_changed(self) -> None:
        """Switch to the run that the name now resolves to, after it is loaded and warmed up."""
        try:
            if (path := self._resolve_run_path()) == self.model.run.path:
                return
            # A run that failed to load may have been partly copied, so it is retried when its files change.
            if (file_stats := _get_file_stats(path)) == self._attempted_file_stats:
                return
            self._attempted_file_stats = file_stats
            self.model = _warm_up_model(load(path))
        except Exception as error:
            error_message = (
                " ".join(str(error).split()) if isinstance(error, ForecasterError) else describe_user_code_error(error)
            )
            if error_message != self._last_error_message:
                self.log_message(
                    f"Still serving {self.model.run.path.name}, as the latest run did not load: {error_message}"
                )
            self._last_error_message = error_message
            return
        self._attempted_file_stats = None
        self._last_error_message = ""
        self.log_message(f"Now serving {path.name}.")
        # The previous network has many reference cycles, and the CLI's GC thresholds make full collections rare.
        gc.collect()

    @contextmanager
    def poll_in_background(self) -> Iterator[None]:
        """Call `reload_if_changed` every `POLL_INTERVAL_SECONDS` in a background thread."""
        stop_event = threading.Event()

        def poll_run() -> None:
            while not stop_event.wait(POLL_INTERVAL_SECONDS):
                self.reload_if_changed()

        threading.Thread(target=poll_run, daemon=True).start()
        try:
            yield
        finally:
            stop_event.set()


def _get_file_stats(directory: Path) -> dict[Path, tuple[int, int]]:
    return {path: ((stat := path.lstat()).st_size, stat.st_mtime_ns) for path in directory.iterdir()}


def _warm_up_model(model: Forecaster) -> Forecaster:
    """Run warm-up forecasts, so that the first requests do not wait for imports and tracing."""
    deadline = time.monotonic() + WARMUP_TIMEOUT_SECONDS
    for origin in (None, format_earlier_origin(model.run.panel, model.run.experiment)):
        with suppress(InputError):
            for _ in range(WARMUP_CALL_COUNT):
                model.compute_prediction(None, None, origin, None)
                if time.monotonic() > deadline:
                    break
            break
    return model
