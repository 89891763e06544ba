import pandas as pd
import pytest

import forecaster
from tests.helpers import SHOP_SETTINGS, make_shop_data, make_weekly_series


def test_large_run_stores_only_the_rows_needed_to_predict(monkeypatch):
    monkeypatch.setattr("forecaster.jobs.recording.MAX_STORED_VALUES", 10)
    run = forecaster.train({"target": "y", "model": "linear", "quantiles": [0.1, 0.9]}, make_weekly_series(600))
    assert len(run.panel.targets) < 600
    pd.testing.assert_frame_equal(forecaster.predict(run), run.forecast, rtol=1e-5)


def test_record_stores_the_request_and_config_stores_the_resolved_settings():
    run = forecaster.train({"target": "y", "model": "linear"}, make_weekly_series())
    assert not {"n_steps", "season", "time"} & forecaster.Run.open(run).record.request.keys()
    assert (run.experiment.n_steps, run.experiment.season, run.experiment.time) == (14, 7, ["date"])


def test_many_overlapping_predictions_are_stored_as_parquet_with_the_same_content(monkeypatch):
    data = make_shop_data().replace({"store": {"a": "=1+1", "b": "007"}})
    config = SHOP_SETTINGS | {"model": "naive", "split": {"stride": 1}}
    csv_run = forecaster.Run.open(forecaster.train(config, data))
    monkeypatch.setattr("forecaster.jobs.recording.MAX_OVERLAPPING_CSV_ROWS", 10)
    parquet_run = forecaster.Run.open(forecaster.train(config, data))
    assert [path.name for path in parquet_run.path.glob("predictions.*")] == ["predictions.parquet"]
    pd.testing.assert_frame_equal(parquet_run.predictions, csv_run.predictions, check_exact=True)
    scores = forecaster.compare([csv_run, parquet_run]).set_index("run")["mae"]
    assert scores[str(parquet_run.path)] == scores[str(csv_run.path)]
    assert forecaster.report(parquet_run).exists()

    path = parquet_run.path / "predictions.parquet"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(forecaster.InputError) as error:
        _ = forecaster.Run.open(parquet_run).predictions
    assert error.value.code == "damaged_run"


@pytest.mark.usefixtures("without_report")
def test_predictions_without_overlap_stay_csv_at_any_size(monkeypatch):
    monkeypatch.setattr("forecaster.jobs.recording.MAX_OVERLAPPING_CSV_ROWS", 10)
    run = forecaster.train(SHOP_SETTINGS | {"model": "naive", "split": {}}, make_shop_data())
    assert len(pd.read_csv(run.path / "predictions.csv")) == run.record.rows > 10
