"""Renders PNG files in a subprocess, which imports matplotlib on a spare core while a command loads and trains."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

ChartsByPath = dict[Path, list[Any]]
"""The charts to draw in each PNG file."""
_render_process: subprocess.Popen[bytes] | None = None


def start_render_process() -> None:
    """Start the subprocess; only the CLI does. It exits when its stdin closes, so it never outlives the command."""
    global _render_process
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    _render_process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=environment,
        start_new_session=True,
    )


@contextmanager
def render_in_background(charts_by_path: ChartsByPath) -> Iterator[Callable[[], None]]:
    """Write the PNG files while the `with` block runs. They are complete when it exits.

    If the subprocess is absent or fails, they are rendered in this process, so that any error is raised here.

    Args:
        charts_by_path: The charts to draw in each file.
    Yields:
        A function that returns once the files are complete, for a block that reads them.
    """
    is_sent = False
    if _render_process and _render_process.stdin:
        with suppress(OSError):
            pickle.dump(charts_by_path, _render_process.stdin)
            _render_process.stdin.flush()
            is_sent = True

    @cache
    def wait_for_process() -> bool:
        return bool(is_sent and _render_process and _render_process.stdout and _render_process.stdout.read(1))

    @cache
    def wait_for_files() -> None:
        if not wait_for_process():
            _write_png_files(charts_by_path)

    try:
        yield wait_for_files
    finally:
        wait_for_process()
    wait_for_files()


def _write_png_files(charts_by_path: ChartsByPath) -> None:
    for path, charts in charts_by_path.items():
        from forecaster.reporting.charts.matplotlib_renderer import write_png

        write_png(charts, path)


def _serve_requests() -> None:
    import numpy as np

    from forecaster.reporting.charts.matplotlib_renderer import build_figure, encode_png
    from forecaster.reporting.charts.specification import ACTUAL_COLOR, Chart, Mark

    # A warm-up render loads the fonts and the PNG writer.
    days = np.arange(2).astype("M8[D]")
    encode_png(build_figure([Chart("a", [Mark("line", "a", ACTUAL_COLOR, days, np.arange(2))])]))
    while True:
        _write_png_files(pickle.load(sys.stdin.buffer))
        os.write(1, b".")


if __name__ == "__main__":
    try:
        _serve_requests()
    finally:
        os._exit(0)
