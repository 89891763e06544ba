import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import pytest
from filelock import FileLock, Timeout

import forecaster
from forecaster import InputError, Run
from forecaster.runs import locking
from tests.helpers import CLI_COMMAND, make_weekly_series

pytestmark = pytest.mark.usefixtures("without_report")
DATA = make_weekly_series(102)
COMMANDS = ["update", "train_final"]
DEADLOCK_TIMEOUT = 120
"""In seconds. It only keeps a failing test from hanging."""


@pytest.fixture(autouse=True)
def initial_run(in_temporary_directory, without_report):
    return forecaster.train({"target": "y", "model": "naive"}, DATA[:100])


def is_locked():
    try:
        with FileLock("runs/.update.lock", blocking=False):
            return False
    except Timeout:
        return True


@pytest.mark.parametrize("second_command", COMMANDS)
@pytest.mark.parametrize("first_command", COMMANDS)
def test_second_command_waits_for_the_lock_and_continues_the_run_of_the_first(
    monkeypatch, first_command, second_command
):
    lock_requested = Event()
    futures = []
    lock_states = []
    finish = Run.finish

    def create_lock(path):
        lock_requested.set()
        return FileLock(path)

    def start_second_command_and_finish(run, **changes):
        if not lock_states:
            lock_states.append(is_locked())
            monkeypatch.setattr(locking, "FileLock", create_lock)
            futures.append(pool.submit(getattr(forecaster, second_command), "latest", DATA[101:]))
            assert lock_requested.wait(DEADLOCK_TIMEOUT)
        finish(run, **changes)

    monkeypatch.setattr("forecaster.runs.run.Run.finish", start_second_command_and_finish)
    with ThreadPoolExecutor(1) as pool:
        first_run = getattr(forecaster, first_command)("latest", DATA[100:101])
        second_run = futures[0].result(DEADLOCK_TIMEOUT)
    assert lock_states == [True]
    assert second_run.record.source == str(first_run.path.absolute())
    assert Run.open("latest").panel.targets[:, 0].tolist() == DATA["y"].tolist()


@pytest.mark.parametrize("command", COMMANDS)
def test_refused_command_releases_the_lock(command):
    with pytest.raises(InputError):
        getattr(forecaster, command)("latest", DATA[100:].assign(y=-999))
    assert not is_locked()


@pytest.mark.slow
def test_concurrent_processes_write_one_chain_and_remove_a_staged_run():
    Path("runs/.updating/20200101-000000-killed").mkdir(parents=True)
    for row in (100, 101):
        DATA[row : row + 1].to_csv(f"{row}.csv", index=False)
    commands = [
        ["update", "--run", "latest", "--data", "100.csv"],
        ["update", "--run", "latest", "--data", "101.csv"],
        ["train", "--final", "latest"],
    ]
    processes = [subprocess.Popen([*CLI_COMMAND, *command], stdout=subprocess.DEVNULL) for command in commands]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert Run.open("latest").panel.targets[:, 0].tolist() == DATA["y"].tolist()
    assert len([path for path in Path("runs").iterdir() if path.is_dir()]) == 4
