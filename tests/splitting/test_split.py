import pandas as pd
import pytest

from forecaster import InputError
from forecaster.splitting.split import make_rolling_folds
from tests.helpers import make_job, make_weekly_series

TWO_SERIES = pd.concat([make_weekly_series(100).assign(id="a"), make_weekly_series(90)[20:].assign(id="b")])


@pytest.mark.parametrize(
    ("split", "row_counts"),
    [
        ({}, [70, 15, 15]),
        ({"train": 50, "val": 10}, [50, 10, 40]),
        ({"train": 0.6, "test": 0.3}, [60, 10, 30]),
        ({"train": 30, "val": 10, "test": 10}, [30, 10, 10]),
        ({"val": 0, "test": 0}, [100, 0, 0]),
        ({"train": "2021-01-11", "val": "2021-03-02", "test": "2021-04-01"}, [50, 30, 10]),
    ],
)
def test_split_settings_give_the_expected_row_counts(split, row_counts):
    fold = make_job(make_weekly_series(100), split=split, model="naive").fold
    assert [fold.count_rows(split_name) for split_name in ("train", "val", "test")] == row_counts


def test_fractions_split_at_one_time_and_counts_split_per_series():
    def get_test_start_times(test_size):
        job = make_job(TWO_SERIES, series="id", split={"val": 0, "test": test_size})
        return [job.panel.format_time(series, job.fold.val_end[series]) for series in (0, 1)]

    assert get_test_start_times(0.2) == ["2021-03-22", "2021-03-22"]
    assert get_test_start_times(20) == ["2021-03-22", "2021-03-12"]


@pytest.mark.parametrize(
    "split",
    [
        {"val": 60, "test": 60},
        {"test": "2030-01-01"},
        {"train": 90, "val": 20},
        {"val": "2021-04-01", "test": "2021-03-01"},
    ],
)
def test_impossible_split_is_rejected(split):
    with pytest.raises(InputError, match="split"):
        make_job(make_weekly_series(100), split=split)


@pytest.mark.parametrize("window", ["expanding", "sliding"])
@pytest.mark.parametrize("test_size", [5, 30, 33])
def test_rolling_folds_are_contiguous_and_end_at_the_last_row(window, test_size):
    job = make_job(
        make_weekly_series(200),
        horizon=5,
        split={"val": 10, "test": test_size},
        backtest={"folds": 3, "window": window},
    )
    folds = make_rolling_folds(job.panel, job.fold, job.experiment)
    assert [fold.test_end[0] for fold in folds] == [*(fold.val_end[0] for fold in folds[1:]), 200]
    assert all(fold.count_rows("test") >= 5 and fold.count_rows("val") == 10 for fold in folds)
    assert len({fold.count_rows("train") for fold in folds}) == (1 if window == "sliding" else 3)


def test_folds_split_series_of_different_lengths_at_one_time():
    job = make_job(
        pd.concat([make_weekly_series(100).assign(id="a"), make_weekly_series(40).assign(id="b")]),
        series="id",
        horizon=7,
        model="naive",
    )
    for fold in make_rolling_folds(job.panel, job.fold, job.experiment):
        assert (fold.train_end[1], fold.test_end[1] - fold.val_end[1]) == (40, 0)


def test_sliding_window_keeps_the_training_size():
    job = make_job(
        make_weekly_series(200), split={"train": 60, "val": 10, "test": 20}, backtest={"size": 10, "window": "sliding"}
    )
    assert [fold.count_rows("train") for fold in make_rolling_folds(job.panel, job.fold, job.experiment)] == [60] * 5
