import errno
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pandas as pd
import pytest

import forecaster
from tests.helpers import CLI_COMMAND, make_weekly_series, write_config


def run_until_signaled(command, signal_number, pattern):
    """Run `command`, and send `signal_number` when a run file matching `pattern` is created or modified."""

    def get_modification_times():
        return {path.stat().st_mtime_ns for path in Path("runs").glob(pattern)}

    initial_times, deadline = get_modification_times(), time.monotonic() + 120
    process = subprocess.Popen([*CLI_COMMAND, *command], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    while not get_modification_times() - initial_times and process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.01)
    process.send_signal(signal_number)
    return process.communicate()[1], process.returncode


@pytest.mark.slow
def test_resume_after_sigint_and_sigkill_matches_an_uninterrupted_run(run_cli):
    model = {"type": "mlp", "units": [8], "dropout": 0.2}
    training = {"epochs": 600, "steps_per_epoch": 300, "weight_averaging": 0.9}
    callbacks = {"early_stopping": {"patience": 10_000}, "reduce_lr": {"patience": 30}}
    config = write_config(make_weekly_series(), model=model, training=training, callbacks=callbacks)
    message, code = run_until_signaled(["train", config], signal.SIGINT, "*/checkpoint/model.npz")
    run = next(Path("runs").iterdir())
    assert (code, f"forecast train --resume {run}" in message) == (130, True)
    run_until_signaled(["train", "--resume", str(run)], signal.SIGKILL, "*/checkpoint/model.npz")
    assert "--resume" in run_cli("predict", "--run", run).err

    make_weekly_series(seed=1).to_csv("data.csv", index=False)
    assert "data has changed" in run_cli("train", "--resume", run).err
    make_weekly_series().to_csv("data.csv", index=False)
    assert run_cli("train", "--resume", run).code == 0
    assert (run / "predictions.csv").read_bytes() == (forecaster.train(config).path / "predictions.csv").read_bytes()


@pytest.mark.slow
def test_killed_tuning_resumes_to_the_same_trials():
    config = write_config(
        make_weekly_series(),
        model="linear",
        tune={"trials": 24, "space": {"model.alpha": {"low": 1e-4, "high": 10, "log": True}}},
    )
    run_until_signaled(["tune", config], signal.SIGKILL, "*/trials.csv")
    resumed = forecaster.resume("latest").read_table("trials")
    pd.testing.assert_frame_equal(
        resumed.drop(columns="seconds"), forecaster.tune(config).read_table("trials").drop(columns="seconds")
    )


def test_full_disk_fails_with_a_message_and_keeps_existing_files(run_cli, monkeypatch):
    config = write_config(make_weekly_series(), model="naive")
    run_cli("train", config)
    Path("out.csv").write_text("mine")
    assert run_cli("predict", "--run", "latest", "--out", "out.csv").code == 2

    def write_partially(table, file, options):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("pyarrow.csv.write_csv", write_partially)
        for result in (
            run_cli("predict", "--run", "latest", "--out", "out.csv", "--force"),
            run_cli("train", config),
        ):
            assert (result.code, "No space left" in result.err) == (1, True)
    assert Path("out.csv").read_text() == "mine"
    assert not list(Path().rglob(".partial*"))
    assert run_cli("train", "--resume", "latest").code == 0
    assert "out.csv cannot be written" in run_cli("train", config, "--runs-dir", "out.csv").err


def test_corrupt_files_and_newer_formats_are_reported(run_cli):
    run = forecaster.train({"target": "y", "model": "linear"}, make_weekly_series()).path
    for name, command in [
        ("model.npz", "predict"),
        ("data.npz", "predict"),
        ("run.json", "predict"),
        ("predictions.csv", "compare"),
        ("metrics.json", "compare"),
    ]:
        content = (run / name).read_bytes()
        (run / name).write_bytes(content[: len(content) // 2])
        result = run_cli(command, *["--run"] * (command == "predict"), run)
        assert (result.code, f"damaged run: {name}" in result.err) == (2, True)
        (run / name).write_bytes(content)
    (run / "run.json").write_text(json.dumps({"format_version": 99, "status": "finished"}))
    assert "newer forecaster" in run_cli("predict", "--run", run).err


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_full_disk_on_stdout_exits_with_an_error():
    run = forecaster.train({"target": "y", "model": "naive"}, make_weekly_series(30))
    with open("/dev/full", "w") as full_device:
        process = subprocess.run(
            [*CLI_COMMAND, "predict", "--run", run], stdout=full_device, stderr=subprocess.PIPE, text=True
        )
    assert (process.returncode, "No space" in process.stderr, "Traceback" in process.stderr) == (1, True, False)


@pytest.mark.draws
def test_symlink_in_a_run_is_not_written_through(run_cli):
    run = forecaster.train({"target": "y", "model": "naive"}, make_weekly_series(30))
    (run.path / "plots").rename("outside")
    (run.path / "plots").symlink_to(Path("outside").absolute())
    result = run_cli("predict", "--run", run.path, "--origin", "2021-01-20")
    assert (result.code, "is a link" in result.err, len(os.listdir("outside"))) == (2, True, 3)
