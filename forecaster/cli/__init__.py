"""The entry point of the `forecast` command: process setup, error reporting and exit codes."""

import atexit
import gc
import json
import os
import sys
from contextlib import suppress
from importlib import import_module

from forecaster.errors import ForecasterError
from forecaster.reporting.charts.render_process import start_render_process

COMMAND_MODULES = ("commands", "report", "update", "inventory", "score", "serve", "export")


def main() -> None:
    os.environ["FORECASTER_OWNS_PROCESS"] = "1"
    # By default an idle BLAS thread busy-waits for 0.1 s, on a core that compilation needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    # Imports allocate many long-lived objects, so frequent garbage collection frees nothing.
    gc.set_threshold(100_000, 20, 50)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if sys.argv[1:2] in (["train"], ["backtest"], ["tune"], ["update"]) and not {"-h", "--help"} & {*sys.argv}:
        start_render_process()
    exit_code = run_command(sys.argv[1:])
    # All output is flushed. Skip interpreter shutdown, in which unloading TensorFlow takes 0.5 s.
    atexit._run_exitfuncs()
    os._exit(exit_code)


def run_command(arguments: list[str]) -> int:
    """Run a command, and return its exit code."""
    from forecaster.cli.app import app

    for name in COMMAND_MODULES:
        import_module(f"forecaster.cli.{name}")

    try:
        try:
            app(arguments, prog_name="forecast")
        finally:
            sys.stdout.flush()
    except SystemExit as system_exit:
        return int(system_exit.code or 0)
    except BrokenPipeError:
        return 1
    except ForecasterError as error:
        return _report_error(str(error), error.exit_code, arguments)
    except OSError as error:
        remedy = "Free some space, or choose a directory that can be written. Existing files are unchanged."
        return _report_error(
            f"{error.filename or 'The output'} cannot be written: {error.strerror or error}. {remedy}", 1, arguments
        )
    except MemoryError:
        return _report_error(
            "There is not enough memory. Use fewer rows or columns, a shorter n_steps or a smaller model.", 1, arguments
        )
    return 0


def _report_error(message: str, exit_code: int, arguments: list[str]) -> int:
    """Print `message` to stderr, and with --json also to stdout. Return `exit_code`."""
    from forecaster.cli.terminal import print_stderr

    print_stderr(message, "red")
    if "--json" in arguments:
        with suppress(OSError):
            print(json.dumps({"error": message}), flush=True)
    return exit_code
