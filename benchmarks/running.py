"""Times whole processes, and prints Markdown tables."""

import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import yaml

PROJECT_ROOT = Path(__file__).parent.parent
FORECAST_EXECUTABLE = str(Path(sys.executable).with_name("forecast"))
# pip compiles the other tools to bytecode at installation; an editable install is not compiled.
compileall.compile_dir(PROJECT_ROOT / "forecaster", quiet=1)


@dataclass(frozen=True)
class ProcessResult:
    seconds: float
    peak_gb: float
    output: str

    @property
    def json(self):
        return json.loads(self.output[self.output.index("{") :])


def time_process(*command, cache=None):
    """Run `command` and measure it. `cache` is the compilation cache directory, by default empty as on a first run."""
    with (
        tempfile.TemporaryDirectory() as empty_cache,
        tempfile.TemporaryFile("w+") as stdout_file,
        tempfile.TemporaryFile("w+") as stderr_file,
    ):
        start_time = time.perf_counter()
        environment = os.environ | {"FORECASTER_CACHE": str(cache or empty_cache)}
        process = subprocess.Popen(
            list(map(str, command)), stdout=stdout_file, stderr=stderr_file, env=environment, cwd=PROJECT_ROOT
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        stdout_file.seek(0)
        stderr_file.seek(0)
        if status:
            sys.exit(f"{command} failed:\n{stderr_file.read()[-3000:]}")
        return ProcessResult(seconds, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6), stdout_file.read())


def get_or_measure(path, key, measure):
    """Return the result for `key` from the file at `path`, or call `measure`, so that a benchmark can resume."""
    lines = Path(path).read_text().splitlines() if path and Path(path).exists() else []
    # A line truncated by a killed process is ignored, so its task is measured again.
    cached_results = {
        tuple((entry := json.loads(line))["key"]): entry["result"] for line in lines if line.endswith("}}")
    }
    if key not in cached_results:
        cached_results[key] = measure()
        if path:
            with open(path, "a") as file:
                file.write(f"\n{json.dumps({'key': key, 'result': cached_results[key]})}")
    return cached_results[key]


def write_config(directory, config):
    path = Path(tempfile.mkdtemp(dir=directory)) / "config.yaml"
    path.write_text(yaml.safe_dump(config | {"dataset": str(Path(config["dataset"]).absolute())}))
    return path


def run_training(directory, config, *extra_arguments, cache=None, command="train", program=FORECAST_EXECUTABLE):
    """Run a training command, and return its `ProcessResult` and the run directory."""
    result = time_process(
        program,
        command,
        write_config(directory, config),
        "--runs-dir",
        Path(directory) / "runs",
        "--json",
        *extra_arguments,
        cache=cache,
    )
    return result, Path(result.json["run"])


def get_peer_python(name):
    path = PROJECT_ROOT / ".peers" / name / "bin" / "python"
    return path if path.exists() else sys.exit("The other tools are not installed. Run: make peers")


def print_header(*names):
    print(f"\n| {' | '.join(names)} |\n|{'---|' * len(names)}", flush=True)


def print_row(*cells):
    print(f"| {' | '.join(f'{cell:.3g}' if isinstance(cell, float) else str(cell) for cell in cells)} |", flush=True)
