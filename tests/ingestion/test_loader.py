"""A source that is read in batches gives the panel that pandas computes from all of its rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster import InputError
from forecaster.ingestion.dataset import load_dataset
from tests.helpers import format_future_times
from tests.ingestion.export_helpers import (
    DAILY,
    DAY,
    assert_refused,
    assert_steps_equal,
    assert_sums_equal,
    compute_steps,
    load_directory,
    load_rows,
    make_readings,
    select_range,
    set_source_row_limit,
)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    set_source_row_limit(monkeypatch, 700)
    for name, value in {
        "formats.delimited.BLOCK_BYTES": 10_000,
        "formats.delimited.MAX_RECORD_BYTES": 1000,
        "formats.delimited.MAX_REPORT_BYTES": 20_000,
        "base.limits.MAX_BYTES": 100_000,
    }.items():
        monkeypatch.setattr(f"forecaster.ingestion.{name}", value)


def make_unsorted_rows(seed=0, row_count=4000):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 56 * 86400, row_count), "s"),
            "id": random.choice(["007", "b", "c"], row_count),
            "y": random.integers(1, 9, row_count),
            "note": random.choice(["", "gift", 'a "b",\nc'], row_count),
            "price": random.integers(100, 900, row_count) / 100,
        }
    )


def write_rows(rows, name="rows.csv"):
    if name == "directory":
        Path(name).mkdir()
        for month, month_rows in rows.groupby(rows["date"].dt.month):
            month_rows.to_csv(f"{name}/{month}.csv", index=False)
    elif name == "rows.parquet":
        rows.to_parquet(name, row_group_size=700)
    elif name == "german.csv":
        rows.to_csv(name, index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M", lineterminator="\r\n")
    else:
        rows.to_csv(name, index=False)
    return name


@pytest.mark.parametrize("name", ["rows.csv", "rows.csv.gz", "rows.parquet", "german.csv", "directory"])
@pytest.mark.parametrize(("frequency", "aggregate"), [("D", "sum"), ("W", "mean")])
def test_file_over_the_size_limit_is_aggregated(name, frequency, aggregate):
    rows = make_unsorted_rows(len(name))
    settings = {"frequency": frequency, "aggregate": aggregate, "covariates": {"past": "price"}, "time": None}
    dataset = load_rows(write_rows(rows, name), **settings)
    assert_steps_equal(dataset.panel, compute_steps(rows, frequency, aggregate))
    expected_prices = rows.groupby(["id", rows["date"].dt.to_period(frequency)])["price"].mean()
    np.testing.assert_allclose(dataset.panel.covariates["price"], expected_prices)
    assert (dataset.row_count, dataset.experiment.time) == (4000, ["date"])
    assert dataset.source_rows.compacted_until > dataset.panel.start_positions.min()
    assert load_dataset(dataset.experiment, name).experiment == dataset.experiment


def test_compaction_keeps_the_first_day_of_a_sorted_file():
    rows = make_unsorted_rows().sort_values("date")
    assert_sums_equal(load_rows(write_rows(rows), **DAILY), rows)


def test_file_over_the_size_limit_is_refused_without_aggregate():
    with assert_refused("size_limit"):
        load_rows(write_rows(make_unsorted_rows()))


def test_invalid_cell_in_a_later_batch_has_its_line_number():
    rows = make_unsorted_rows().drop(columns="note").astype({"y": str})
    rows.loc[3500, "y"] = "many"
    with pytest.raises(InputError) as raised:
        load_rows(write_rows(rows), **DAILY)
    assert (raised.value.location, raised.value.value) == ("rows.csv:3502", "many")


def test_missing_values_apply_to_cells_and_not_to_sums():
    rows = make_unsorted_rows().assign(y=1)
    rows.loc[(rows["id"] == "b") & (rows["date"].dt.day_of_year == 9), "y"] = 24
    targets = load_rows(write_rows(rows), missing_values=[24], **DAILY).panel.targets
    assert np.flatnonzero(np.isnan(targets)).tolist() == [56 + 8]
    assert (targets == 24).any()


def test_days_follow_the_timezone():
    rows = make_unsorted_rows().assign(date=lambda rows: rows["date"].dt.tz_localize("UTC"))
    panel = load_rows(write_rows(rows.sort_values("date")), timezone="Asia/Tokyo", **DAILY).panel
    sums = rows.groupby(["id", rows["date"].dt.tz_convert("Asia/Tokyo").dt.date])["y"].sum()
    # The file starts and stops at 09:00 local time, so its first and last days are incomplete.
    np.testing.assert_array_equal(panel.targets.ravel(), sums.unstack().iloc[:, 1:-1].stack())


@pytest.mark.parametrize("order", ["date", "id", "note"])
def test_cut_last_day_is_dropped_in_any_row_order(monkeypatch, order):
    # A batch needs enough rows per day to show the core hours, as one of the real size has.
    set_source_row_limit(monkeypatch, 2000)
    rows = select_range(make_unsorted_rows(row_count=16_000), stop="2024-01-24 12:00").sort_values(order, kind="stable")
    assert_sums_equal(load_rows(write_rows(rows), **DAILY), select_range(rows, stop="2024-01-24"))


@pytest.mark.parametrize(("order", "absent"), [("date", None), ("id", None), ("random", None), ("random", "missing")])
def test_incomplete_days_of_readings_are_missing_in_any_row_order(order, absent):
    rows = make_readings("2024-01-01", "2024-03-01 09:00", "h", "abc", 2.5).drop(range(2000, 2003))
    rows = rows.sample(frac=1, random_state=0) if order == "random" else rows.sort_values(order, kind="stable")
    expected = compute_steps(rows).where(compute_steps(rows, aggregate="count") == 24)
    assert_steps_equal(load_rows(write_rows(rows), absent=absent, **DAILY).panel, expected)


@pytest.mark.usefixtures("without_report")
def test_commands_accept_a_file_over_the_size_limit():
    path = write_rows(make_unsorted_rows().rename(columns={"y": "qty"}))
    config = forecaster.init(path, target="qty", series="id")
    assert "4,000 rows" in str(forecaster.check(config).facts)
    run = forecaster.train(config, overrides=["model=naive"])
    pd.testing.assert_frame_equal(forecaster.predict(run, path), run.forecast)


def test_encoding_and_footer_are_detected_in_the_last_batch():
    rows = make_unsorted_rows(row_count=2200).drop(columns="note")
    rows.loc[2100:, "id"] = "café"
    Path("rows.csv").write_bytes(f"Orders\n\n{rows.to_csv(index=False)}Total,,9999,\n".encode("cp1252"))
    dataset = load_rows("rows.csv", **DAILY)
    assert dataset.row_count == 2200
    assert_sums_equal(dataset, rows)


@pytest.mark.parametrize("date_format", ["%m/%d/%Y %H:%M", "%d/%m/%Y"])
def test_date_order_is_not_guessed_from_the_first_batch(date_format):
    rows = make_unsorted_rows(row_count=9000).sort_values("date").drop(columns="note")
    rows.to_csv("rows.csv", index=False, date_format=date_format)
    assert_sums_equal(load_rows("rows.csv", **DAILY), rows)


def test_notices_over_the_limit_are_counted(monkeypatch):
    monkeypatch.setattr("forecaster.ingestion.loader.MAX_NOTICES", 2)
    rows = make_unsorted_rows().astype({"y": float})
    rows.loc[::1000, "y"] = np.inf
    notices = " ".join(load_rows(write_rows(rows), **DAILY).notices)
    assert notices.count("infinite") == 2
    assert "2 more notes" in notices


def test_mistyped_year_in_a_later_batch_has_its_line_number():
    rows = make_unsorted_rows().sort_values("date", ignore_index=True).drop(columns="note")
    rows.loc[3000, "date"] -= 365 * DAY
    with assert_refused("isolated_time", "as_of") as raised:
        load_rows(write_rows(rows), **DAILY)
    assert raised.value.location == "rows.csv:3002"


def test_day_that_as_of_cuts_is_dropped():
    assert format_future_times(load_rows(write_rows(make_unsorted_rows()), as_of="2024-02-10 12:00", **DAILY)) == [
        "2024-02-10"
    ]


@pytest.mark.parametrize(("second_id", "expected_ids"), [("001", ["001", "1"]), (2, [1, 2])])
def test_ids_are_integers_only_if_they_are_in_every_file(second_id, expected_ids):
    Path("directory").mkdir()
    for index, series_id in enumerate([1, second_id]):
        make_unsorted_rows(index).assign(id=series_id).to_parquet(f"directory/{index}.parquet")
    assert load_rows("directory", **DAILY).panel.keys["id"] == expected_ids


def test_duplicate_file_counts_once():
    rows = make_unsorted_rows()
    january_rows = select_range(rows, stop="2024-02-01")
    assert_sums_equal(load_directory([january_rows, january_rows, select_range(rows, "2024-02-01")], **DAILY), rows)
