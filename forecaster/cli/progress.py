"""Terminal progress output during training."""

import threading
import time

from rich.progress import BarColumn, Progress, ProgressColumn, Task, TextColumn
from rich.table import Column
from rich.text import Text

from forecaster.cli.results import print_run_result
from forecaster.cli.terminal import create_console, format_labeled_lines, print_stderr, to_plain_text
from forecaster.jobs.progress import ProgressListener
from forecaster.models.base import EpochRecord
from forecaster.runs.run import Run

LOG_INTERVAL_SECONDS = 10
MIN_MEASURED_SECONDS = 1.0
MIN_MEASURED_FRACTION = 0.02
"""With less time or work than these to go by, an estimate would be noise."""


class TimeEstimate:
    """Extrapolates the time left from the rate since the first report, which leaves out imports and reading."""

    def __init__(self) -> None:
        self.fraction = 0.0
        self._first_report: tuple[float, float] | None = None
        self._end_time: float | None = None

    def record_fraction(self, fraction: float, now: float) -> None:
        """Record that `fraction` of the work was done at the time `now`, in seconds."""
        self.fraction = fraction
        first_fraction, first_time = self._first_report = self._first_report or (fraction, now)
        if now - first_time >= MIN_MEASURED_SECONDS and fraction - first_fraction >= MIN_MEASURED_FRACTION:
            self._end_time = now + (1 - fraction) * (now - first_time) / (fraction - first_fraction)

    def format_time_left(self, now: float) -> str:
        """Return text such as "about 2 min left", or "" if there is no estimate or it has passed."""
        if self._end_time is None or (seconds := self._end_time - now) < 1:
            return ""
        for unit, unit_seconds in (("h", 3600), ("min", 60)):
            if seconds >= 2 * unit_seconds:
                return f"about {seconds / unit_seconds:.0f} {unit} left"
        return f"about {seconds:.0f} s left"


class TimeLeftColumn(ProgressColumn):
    """Counts down between reports."""

    def render(self, task: Task) -> Text:
        return Text(task.fields["estimate"].format_time_left(time.monotonic()))


class TerminalListener(ProgressListener):
    """Shows a progress bar on a terminal, and otherwise logs at most one line per `LOG_INTERVAL_SECONDS`."""

    def __init__(self, as_json: bool, is_verbose: bool = False) -> None:
        self.as_json = as_json
        self.is_verbose = is_verbose
        self.progress_bar: Progress | None = None
        self.scope: str | None = None
        self.estimate = TimeEstimate()
        self.has_run_progress = False
        """If false, as in a search, the bar follows the epochs of the current network."""
        self.last_log_time = time.monotonic()
        self.run: Run | None = None
        self.printed_notices: list[str] = []
        self.stderr_console = create_console(stderr=True)
        self._lock = threading.RLock()

    def on_run_start(self, run: Run) -> None:
        if run is self.run:
            return
        self.run = run
        print_stderr(f"Run {run.path}", "bold")
        print_stderr("\n".join(format_labeled_lines(run.record.data)))
        for notice in run.record.notices:
            print_stderr(f"Note: {notice}", "yellow")
        self.printed_notices = list(run.record.notices)

    def on_progress(self, fraction: float, status: str) -> None:
        with self._lock:
            if not self.has_run_progress:
                self.has_run_progress = True
                self.estimate = TimeEstimate()
            self.estimate.record_fraction(fraction, time.monotonic())
            if status:
                self._show_status(status)

    def on_epoch(self, scope: str, epoch: EpochRecord, total: int) -> None:
        losses = f"loss {epoch['loss']:.4g}" + (
            "" if epoch["val_loss"] is None else f", val loss {epoch['val_loss']:.4g}"
        )
        with self._lock:
            if not self.has_run_progress:
                self.estimate = self.estimate if scope == self.scope else TimeEstimate()
                self.estimate.record_fraction(epoch["epoch"] / total, time.monotonic())
            self.scope = scope
            self._show_status(f"{scope} epoch {epoch['epoch']}/{total}, {losses}".strip())

    def _show_status(self, text: str) -> None:
        now = time.monotonic()
        if not self.stderr_console.is_terminal:
            if now - self.last_log_time >= LOG_INTERVAL_SECONDS:
                self.last_log_time = now
                parts = (text, f"{self.estimate.fraction:.0%} done", self.estimate.format_time_left(now))
                print_stderr(", ".join(filter(None, parts)))
            return
        if self.progress_bar is None:
            self.progress_bar = Progress(
                BarColumn(20),
                TimeLeftColumn(Column(no_wrap=True, min_width=len("about 119 min left"))),
                TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
                console=self.stderr_console,
                expand=True,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self.task_id = self.progress_bar.add_task("", total=1, estimate=self.estimate)
            self.progress_bar.start()
        self.progress_bar.update(
            self.task_id, completed=self.estimate.fraction, description=text, estimate=self.estimate
        )

    def on_note(self, text: str) -> None:
        self.stderr_console.print(to_plain_text(text), soft_wrap=True)

    def on_run_end(self, run: Run) -> None:
        self.close()
        if not self.as_json:
            print_run_result(run, self.printed_notices, self.is_verbose)

    def close(self) -> None:
        with self._lock:
            if self.progress_bar:
                self.progress_bar.stop()
            self.progress_bar = self.scope = None
            self.has_run_progress = False
