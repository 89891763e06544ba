"""`forecast update` when it is killed, or started concurrently."""

import signal
import subprocess
import time
from pathlib import Path

import pandas as pd
import pytest

import forecaster
from forecaster import Run
from tests.helpers import CLI_COMMAND, make_weekly_series

pytestmark = pytest.mark.external
RUNS_DIRECTORY = Path("runs")
DATA = make_weekly_series(230)

KILL_TRIGGER_PATTERNS = [
    ".update.lock",
    ".updating/*",
    ".updating/2*/model.npz",
    ".updating/2*/data.npz",
    ".updating/2*/forecast.csv",
    ".updating/2*/plots/*",
    ".updating/2*/report.html",
]
"""The process is killed as soon as a file matches the pattern."""


def start_update(row, *arguments):
    DATA[200 : row + 1].to_csv(f"{row}.csv", index=False)
    command = [*CLI_COMMAND, "update", "--run", "latest", "--data", f"{row}.csv", *arguments]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def stop_when_file_exists(pattern, process):
    """Kill `process` when a file matches `pattern`. Return whether it was still running."""
    while process.poll() is None and not any(RUNS_DIRECTORY.glob(pattern)):
        time.sleep(0.001)
    process.kill()
    return process.wait() != 0


def read_run_files(runs):
    return {path: path.read_bytes() for run in runs for path in run.rglob("*") if path.is_file()}


def assert_latest_run_is_complete(row_counts):
    run = Run.open("latest")
    assert run.panel.targets[:, 0].tolist() in [DATA["y"][:row_count].tolist() for row_count in row_counts]
    assert run.report_path.read_text().rstrip().endswith("</html>")
    pd.testing.assert_frame_equal(forecaster.predict(run), run.forecast, check_dtype=False)
    assert {Run(path).record.status for path in Run.list_run_directories(RUNS_DIRECTORY)} == {"finished"}


def list_leftover_files():
    return (
        {path.name for path in RUNS_DIRECTORY.iterdir()}
        - {path.name for path in Run.list_run_directories(RUNS_DIRECTORY)}
        - {".update.lock"}
    )


@pytest.fixture(autouse=True)
def initial_run(in_temporary_directory):
    forecaster.train({"target": "y", "model": "linear", "horizon": 3, "quantiles": [0.1, 0.9]}, DATA[:200])


@pytest.mark.parametrize("arguments", [[], ["--refit"]])
def test_killed_update_corrupts_no_run_and_the_next_update_succeeds(arguments):
    kill_count = 0
    for row, pattern in enumerate(KILL_TRIGGER_PATTERNS, 200):
        original_files = read_run_files(earlier_runs := Run.list_run_directories(RUNS_DIRECTORY))
        kill_count += stop_when_file_exists(pattern, start_update(row, *arguments))
        assert_latest_run_is_complete([row, row + 1])
        assert start_update(row, *arguments).wait() == 0
        assert_latest_run_is_complete([row + 1])
        assert (read_run_files(earlier_runs), len(Run.list_run_directories(RUNS_DIRECTORY)), list_leftover_files()) == (
            original_files,
            len(earlier_runs) + 1,
            set(),
        )
    assert kill_count >= len(KILL_TRIGGER_PATTERNS) - 2


def test_repeated_kills_leave_one_draft_that_a_no_op_update_removes():
    for _ in range(3):
        drafts, process = {*RUNS_DIRECTORY.glob(".updating/2*")}, start_update(200)
        while process.poll() is None and {*RUNS_DIRECTORY.glob(".updating/2*")} <= drafts:
            time.sleep(0.001)
        process.kill()
        assert process.wait() != 0
        assert len(list(RUNS_DIRECTORY.glob(".updating/*"))) == 1
        time.sleep(1)  # Drafts are named by the second.
    forecaster.update("latest", DATA[199:200])
    assert (len(Run.list_run_directories(RUNS_DIRECTORY)), list_leftover_files()) == (1, set())


def test_concurrent_identical_updates_write_one_run():
    first = start_update(200)
    second = subprocess.Popen(first.args, stdout=subprocess.DEVNULL)
    assert [first.wait(), second.wait(), len(Run.list_run_directories(RUNS_DIRECTORY)), list_leftover_files()] == [
        0,
        0,
        2,
        set(),
    ]
    assert_latest_run_is_complete([201])


def test_waiting_update_proceeds_after_the_lock_holder_is_killed():
    first = start_update(200)
    while first.poll() is None and not any(RUNS_DIRECTORY.glob(".updating/2*")):
        time.sleep(0.001)
    first.send_signal(signal.SIGSTOP)
    second = start_update(201)
    with pytest.raises(subprocess.TimeoutExpired):
        second.wait(4)
    first.kill()
    assert [first.wait() != 0, second.wait(), len(Run.list_run_directories(RUNS_DIRECTORY)), list_leftover_files()] == [
        True,
        0,
        2,
        set(),
    ]
    assert_latest_run_is_complete([202])
