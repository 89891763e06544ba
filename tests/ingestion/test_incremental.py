import numpy as np
import pandas as pd
import pytest

from forecaster import InputError
from forecaster.config.load import validate_settings
from forecaster.config.merge_options import MergeOptions
from forecaster.ingestion.dataset import load_dataset
from forecaster.ingestion.incremental import merge_new_rows
from tests.helpers import make_long_table, make_weekly_series, mark_slow_except

WEEKLY_SUM = {"frequency": "W", "aggregate": "sum"}


def load_frame(data, **settings):
    return load_dataset(validate_settings({"target": "y"} | settings), data)


def merge_frame(stored, rows, **options):
    return merge_new_rows(stored, rows, MergeOptions(**options))


def get_values(dataset):
    """Return the target values of all series, each up to its last observed step."""
    panel = dataset.panel
    series_values = np.split(panel.targets[:, 0], panel.offsets[1:-1])
    return np.concatenate([values[:stop] for values, stop in zip(series_values, panel.observed_lengths, strict=True)])


def list_alerts(dataset):
    return [(alert.kind, alert.time) for alert in dataset.alerts]


def test_correction_replaces_only_its_rows_and_gets_a_revision_alert():
    data = make_long_table(np.arange(180.0).reshape(3, 60) + 100)
    stored = load_frame(data.copy(), series="id")
    data.loc[10:11, "y"] += 3
    merged = merge_frame(stored, data[10:12])
    assert get_values(merged).tolist() == data["y"].tolist()
    assert list_alerts(merged) == [("revision", "2021-01-14")]


def test_unchanged_repeat_and_correction_beside_a_new_time_get_no_alert():
    data = make_weekly_series(101)
    stored = load_frame(data[:100])
    assert merge_frame(stored, data[90:100]).alerts == []
    assert merge_frame(stored, data[98:].assign(y=50)).alerts == []


def test_empty_cell_replaces_no_stored_value():
    data = make_weekly_series(102)
    merged = merge_frame(load_frame(data[:100]), data[98:].assign(y=data["y"][100:]))
    assert get_values(merged).tolist() == data["y"].tolist()


@pytest.mark.parametrize("settings", [{}, {"absent": "zero"}, {"absent": "zero", "aggregate": "sum", "frequency": "D"}])
def test_days_between_exports_are_missing_with_an_alert_until_an_export_covers_them(settings):
    data = make_weekly_series(106)
    merged = merge_frame(load_frame(data[:100], **settings), data[103:])
    np.testing.assert_array_equal(get_values(merged), data["y"].mask(data.index.isin([100, 101, 102])))
    assert list_alerts(merged) == [("missing_data", "2021-04-11")]
    completed = merge_frame(merged, data[100:103])
    assert (get_values(completed).tolist(), completed.alerts) == (data["y"].tolist(), [])


@pytest.mark.parametrize("seed", mark_slow_except(range(40), range(4)))
def test_weekly_sums_of_overlapping_exports_equal_those_of_the_whole_file(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(10, 20, (2, 84)).astype(float)
    data = make_long_table(values)
    days = data["date"].unique()
    stop = int(rng.integers(64, 70))
    dataset = load_frame(data[data["date"] < days[stop]], series="id", **WEEKLY_SUM)
    while stop < 84:
        start, stop = stop - int(rng.integers(0, 3)), min(84, stop + int(rng.integers(1, 6)))
        dataset = merge_frame(dataset, data[data["date"].isin(days[start:stop])])
    assert get_values(dataset).tolist() == values.reshape(-1, 7).sum(axis=1).tolist()


def test_week_with_a_day_in_neither_export_is_missing():
    data = make_long_table(np.full((1, 77), 10.0)).drop(columns="id")
    merged = merge_frame(load_frame(data[:65], **WEEKLY_SUM), data[67:])
    np.testing.assert_array_equal(get_values(merged), [70] * 9 + [np.nan, 70])


def test_id_matches_in_any_unicode_normalization():
    data = make_long_table(np.arange(120.0).reshape(2, 60) + 100).replace({"id": {0: "K\u00f6ln", 1: "Lie\u0300ge"}})
    is_new = data["date"] == data["date"].max()
    rows = data[is_new].replace({"id": {"K\u00f6ln": "Ko\u0308ln", "Lie\u0300ge": "Li\u00e8ge"}})
    assert get_values(merge_frame(load_frame(data[~is_new], series="id"), rows)).tolist() == data["y"].tolist()


def test_rows_without_times_need_a_strategy_unless_they_start_with_the_stored_rows():
    data = make_weekly_series(130)[["y"]]
    stored = load_frame(data[:100], time=False)
    with pytest.raises(InputError) as error:
        merge_frame(stored, data[100:])
    assert (error.value.code, error.value.setting) == ("overlap", "merge")
    assert get_values(merge_frame(stored, data)).tolist() == data["y"].tolist()
    assert get_values(merge_frame(stored, data[100:], merge="append")).tolist() == data["y"].tolist()
    assert get_values(merge_frame(stored, data[100:], merge="replace_range")).tolist() == data["y"][100:].tolist()


def test_rows_without_times_extend_their_own_series_or_replace_all_rows():
    values = np.array([make_weekly_series(80, seed)["y"] for seed in range(2)])
    stored = load_frame(make_long_table(values[:, :60]).drop(columns="date"), series="id", time=False)
    rows = pd.DataFrame({"id": 0, "y": values[0, 60:]})
    assert get_values(merge_frame(stored, rows, merge="append")).tolist() == [*values[0], *values[1, :60]]
    assert get_values(merge_frame(stored, rows, merge="replace_range")).tolist() == rows["y"].tolist()


def test_append_refuses_a_step_that_has_a_value():
    with pytest.raises(InputError) as error:
        merge_frame(load_frame(make_weekly_series(100)), make_weekly_series(103)[99:], merge="append")
    assert (error.value.code, error.value.setting, error.value.value) == ("overlap", "merge", "2021-04-10")


@pytest.mark.parametrize("strategy", ["upsert", "overwrite"])
def test_unknown_strategy_and_upsert_without_a_key_are_refused(strategy):
    with pytest.raises(InputError) as error:
        merge_frame(load_frame(make_weekly_series(100), **WEEKLY_SUM), make_weekly_series(110)[100:], merge=strategy)
    assert error.value.code == "invalid_option"
