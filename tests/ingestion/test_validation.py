from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster import InputError
from forecaster.config.load import validate_settings
from forecaster.config.merge_options import MergeOptions
from forecaster.ingestion.dataset import load_dataset
from forecaster.ingestion.incremental import merge_new_rows
from tests.helpers import format_future_times, load_content, make_long_table, make_weekly_series
from tests.ingestion.export_helpers import (
    assert_refused,
    load_rows,
    make_readings,
    merge_rows,
)

pytestmark = pytest.mark.usefixtures("without_report")
NAIVE = {"target": "y", "model": "naive"}


def load_frame(data, **settings):
    return load_dataset(validate_settings({"target": "y"} | settings), data)


def load_times(times, name="date"):
    return load_content(f"{name},y\n" + "".join(f"{time},{100 + index}\n" for index, time in enumerate(times)))


def get_input_error(function, *arguments, **options):
    """Return the `InputError` that the call raises, or None."""
    try:
        function(*arguments, **options)
    except InputError as error:
        return error
    return None


@pytest.mark.parametrize(
    ("column", "indices", "corrupt", "code"),
    [
        ("y", slice(211, None), lambda values: values * 1000, "other_scale"),
        ("y", slice(211, None), lambda values: values / 1000, "other_scale"),
        ("temp", slice(None), lambda values: values * 1.8 + 32, "other_unit"),
        ("y", [205], lambda _: -999, "sentinel_value"),
        ("offer", [218], lambda _: "discuont", "misspelt_label"),
    ],
)
def test_faulty_export_is_refused_unless_accepted(column, indices, corrupt, code):
    rng = np.random.default_rng(0)
    data = make_weekly_series(220).assign(temp=rng.normal(15, 3, 220), offer=rng.choice(["regular", "discount"], 220))
    stored = load_frame(data[:200], covariates={"future": ["temp", "offer"]})
    rows = data[196:].assign(y=data["y"][:-3])
    rows.loc[indices, column] = corrupt(rows.loc[indices, column])
    assert get_input_error(merge_new_rows, stored, rows, MergeOptions()).code == code
    merged = merge_new_rows(stored, rows, MergeOptions(accept=True))
    np.testing.assert_array_equal(merged.panel.targets[196:, 0], rows["y"])


def test_cells_in_another_unit_are_refused():
    data = make_weekly_series(103)
    stored = load_frame(data[:100].assign(y=data["y"].map("{:.1f} kg".format)))
    error = get_input_error(
        merge_new_rows, stored, data[100:].assign(y=data["y"].map("{:.1f} lb".format)), MergeOptions()
    )
    assert (error.code, error.value) == ("other_unit", "lb")


@pytest.mark.parametrize(("stored_id", "new_id"), [("North", "north"), ("007", "7")])
def test_id_in_another_spelling_is_refused(stored_id, new_id):
    data = make_weekly_series(63)
    stored = load_frame(data[:60].assign(id=stored_id), series="id")
    error = get_input_error(merge_new_rows, stored, data[60:].assign(id=new_id), MergeOptions())
    assert (error.code, error.value) == ("misspelt_label", new_id)


@pytest.mark.parametrize("values", [[200, 230, 190], 50 * 1.3 ** np.arange(30), [0, 0, 0], [50, 5000, 50]])
def test_level_shift_growth_zeros_and_a_past_peak_are_stored_unchanged(values):
    rows = make_weekly_series(100 + len(values))[100:].assign(y=values)
    merged = merge_new_rows(load_frame(make_weekly_series(100)), rows, MergeOptions())
    assert merged.panel.targets[100:, 0].tolist() == list(values)


def test_last_row_on_another_scale_is_refused_only_in_half_of_the_series():
    data = make_long_table(np.array([make_weekly_series(101, seed)["y"] for seed in range(4)]))
    is_new = data["date"] == data["date"].max()
    stored = load_frame(data[~is_new], series="id")
    merged = merge_new_rows(stored, data[is_new].assign(y=[600, 50, 50, 50]), MergeOptions())
    assert merged.panel.targets[100, 0] == 600
    error = get_input_error(merge_new_rows, stored, data[is_new].assign(y=[600, 600, 50, 50]), MergeOptions())
    assert (error.code, error.value) == ("other_scale", 600)


@pytest.mark.parametrize("value", [1, 600, 6000])
def test_single_last_row_is_an_outlier_and_two_are_another_scale(value):
    data = make_weekly_series(102)
    stored = load_frame(data[:100])
    merged = merge_new_rows(stored, data[100:].assign(y=[50, value]), MergeOptions())
    assert merged.panel.targets[100:, 0].tolist() == [50, value]
    assert get_input_error(merge_new_rows, stored, data[100:].assign(y=value), MergeOptions()).code == "other_scale"


@pytest.mark.parametrize(("value", "code"), [(-999, "sentinel_value"), (60_000, "other_scale")])
def test_only_excluded_targets_are_not_validated(value, code):
    data = make_long_table(np.array([make_weekly_series(110, seed)["y"] for seed in range(2)]))
    days = data.groupby("id").cumcount()
    start, end = (str(data["date"][day].date()) for day in (100, 105))
    settings = {"series": "id", "exclude": [{"start": start, "end": end, "series": ["0"]}]}
    data.loc[100:105, "y"] = value
    stored = load_frame(data[days < 102], **settings)
    new_rows = data[days.between(102, 105)]
    merged = merge_new_rows(stored, new_rows, MergeOptions())
    assert merged.panel.targets[100:106, 0].tolist() == [value] * 6
    assert get_input_error(merge_new_rows, stored, new_rows.assign(y=value), MergeOptions()).code == code
    assert get_input_error(merge_new_rows, merged, data[106:110].assign(y=value), MergeOptions()).code == code


@pytest.mark.parametrize(
    ("value", "settings", "is_refused"),
    [
        (-999, {}, True),
        (9999, {}, True),
        (-99.9, {}, True),
        (32767, {}, True),
        (-998, {}, False),
        (-999, {"missing_values": [-999]}, False),
    ],
)
def test_sentinel_gets_one_verdict_in_train_update_predict_and_score(value, settings, is_refused):
    data = make_weekly_series(105)
    data.loc[102, "y"] = value
    config = NAIVE | {"horizon": 5} | settings
    run = forecaster.train(config, data[:100])
    errors = [
        get_input_error(forecaster.train, config, data),
        *(get_input_error(command, run, data[100:]) for command in (forecaster.update, forecaster.predict)),
        get_input_error(forecaster.score, run, data[100:]),
    ]
    expected = ("sentinel_value", "missing_values", value) if is_refused else None
    assert [error and (error.code, error.setting, error.value) for error in errors] == [expected] * 4


def test_accepted_sentinel_is_stored_and_scored_as_a_value():
    data = make_weekly_series(105)
    data.loc[102, "y"] = -999
    run = forecaster.train(NAIVE | {"horizon": 5}, data[:100])
    updated_run = forecaster.update(run, data[100:], accept=True)
    for panel in (load_frame(data, accept=True).panel, updated_run.panel):
        assert panel.targets[:, 0].tolist() == data["y"].tolist()
    expected_mae = pytest.approx((data["y"][100:] - data["y"][99]).abs().mean())
    assert updated_run.metrics["test"]["mae"] == expected_mae
    assert forecaster.score(run, data[100:], accept=True)["mae"][0] == expected_mae


def test_sentinel_in_a_dataset_is_located():
    data = make_weekly_series(300)
    data.loc[[10, 20], "y"] = -999
    error = get_input_error(load_content, data.to_csv(index=False))
    assert (error.code, error.location) == ("sentinel_value", "data.csv:12")


def test_999_within_the_range_of_a_column_is_a_value():
    data = make_weekly_series(103).assign(y=(make_weekly_series(103)["y"] * 20).round())
    data.loc[[50, 102], "y"] = 999
    merged = merge_new_rows(load_frame(data[:100]), data[100:], MergeOptions())
    assert merged.panel.targets[:, 0].tolist() == data["y"].tolist()


@pytest.mark.parametrize("years", [-1, 1])
def test_mistyped_year_in_new_rows_is_refused(years):
    data = make_weekly_series(505)
    data.loc[502, "date"] += pd.DateOffset(years=years)
    error = get_input_error(merge_new_rows, load_frame(data[:500]), data[500:], MergeOptions())
    assert (error.code, error.value) == ("isolated_time", str(data["date"][502].date()))


@pytest.mark.parametrize(("row", "year"), [(50, "2204"), (50, "2028"), (99, "2025"), (0, "2014"), (20, "1024")])
def test_mistyped_year_in_a_dataset_is_refused_with_its_line(row, year):
    cells = list(pd.date_range("2024-01-01", periods=100).astype(str))
    cells[row] = year + cells[row][4:]
    error = get_input_error(load_times, cells)
    assert (error.code, error.location, error.value) == ("isolated_time", f"data.csv:{row + 2}", cells[row])


def test_mistyped_year_among_minutes_is_refused_before_the_grid_size_limit():
    error = get_input_error(load_times, [*pd.date_range("2024-01-01", periods=500, freq="min"), "2042-01-01 08:20:00"])
    assert (error.code, error.location) == ("isolated_time", "data.csv:502")


def test_early_census_is_no_mistyped_year():
    assert format_future_times(load_times([1800, *range(1950, 2020)], "year")) == ["2020-01-01"]


@pytest.mark.parametrize("day_count", [1, 3])
def test_next_rows_with_day_and_month_swapped_are_refused(day_count):
    data = make_readings("2023-10-01", f"2024-04-0{day_count}").assign(y=lambda rows: 100 + rows.index % 17)
    dataset = load_rows(data[:-day_count].assign(date=data["date"].dt.strftime("%m/%d/%Y")))
    with assert_refused("isolated_time"):
        merge_rows(dataset, data[-day_count:].assign(date=data["date"].dt.strftime("%d/%m/%Y"), y=108.5))


def test_ambiguous_number_from_another_locale_is_refused():
    make_readings("2024-01-01", "2024-02-29", value=1136.5).to_csv("old.csv", index=False)
    Path("new.csv").write_text("date;id;y\n2024-03-01;a;1.234\n2024-03-02;a;987\n")
    with assert_refused("ambiguous_decimal_mark", "read.decimal"):
        merge_rows(load_rows("old.csv"), "new.csv")


def test_thousands_separator_that_is_the_decimal_mark_of_the_run_is_refused():
    make_readings("2024-01-01", "2024-02-29", value=1136.5).to_csv("old.csv", index=False, sep=";", decimal=",")
    Path("new.csv").write_text('date,id,y\n2024-03-01,a,"1,234"\n2024-03-02,a,987\n')
    with assert_refused("other_scale"):
        merge_rows(load_rows("old.csv"), "new.csv")
