import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import forecaster
from forecaster.config.load import validate_settings
from tests.helpers import make_weekly_series


def test_concurrent_runs_get_distinct_directories():
    experiment = validate_settings({"name": "../../same name", "target": "y"})
    with ThreadPoolExecutor(20) as pool:
        paths = {run.path for run in pool.map(lambda _: forecaster.Run.create(Path("runs"), experiment), range(20))}
    assert paths == set(Path("runs").iterdir())
    assert len(paths) == 20


def test_latest_run_does_not_depend_on_the_local_timezone(monkeypatch):
    with monkeypatch.context() as patch:
        for name, zone in [("older", "EAST-9"), ("newer", "WEST+9")]:
            patch.setenv("TZ", zone)
            time.tzset()
            forecaster.train({"name": name, "target": "y", "model": "naive"}, make_weekly_series(30))
    time.tzset()
    assert forecaster.Run.open("latest").experiment.name == "newer"


def assert_new_rows_report_damage(path):
    for command in (forecaster.update, forecaster.predict, forecaster.train_final, forecaster.score):
        with pytest.raises(forecaster.InputError, match=path.name) as error:
            command(path.parent, make_weekly_series(63)[60:])
        assert error.value.code == "damaged_run"


@pytest.fixture
def run_directory(without_report):
    config = {"target": "y", "model": "naive", "aggregate": "sum", "frequency": "D"}
    return forecaster.train(config, make_weekly_series(60)).path


@pytest.mark.parametrize("file_name", ["schema.json", "source.npz"])
def test_truncated_replaced_or_missing_source_file_is_reported_as_damage(run_directory, file_name):
    path = run_directory / file_name
    original = path.read_bytes()
    for content in (b"", original[: len(original) // 2], b"{}", b"[1]", (run_directory / "scales.npz").read_bytes()):
        path.write_bytes(content)
        assert_new_rows_report_damage(path)
    path.unlink()
    assert_new_rows_report_damage(path)


@pytest.mark.parametrize("field", ["read", "time_format", "source_grid", "open_weekdays", "readings"])
def test_null_schema_field_is_reported_as_damage(run_directory, field):
    path = run_directory / "schema.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {field: None}))
    assert_new_rows_report_damage(path)
