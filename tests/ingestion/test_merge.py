"""The merge strategies, in updates and among the files of a dataset."""

import numpy as np
import pandas as pd
import pytest

import forecaster
from tests.ingestion.export_helpers import (
    BASE_SETTINGS,
    DAILY,
    DAY,
    MONDAY,
    WEEKLY,
    assert_refused,
    assert_sums_equal,
    get_steps,
    load_directory,
    load_rows,
    make_order,
    make_readings,
    make_transactions,
    merge_exports,
    merge_rows,
    select_range,
    set_source_row_limit,
)

pytestmark = pytest.mark.usefixtures("without_report")


@pytest.mark.parametrize(("frequency", "has_clock"), [("D", False), ("W", True)])
@pytest.mark.parametrize("new_day_count", [0, 7])
def test_late_rows_need_a_key_or_append(frequency, has_clock, new_day_count):
    rows = make_transactions(has_clock=has_clock)
    late_orders = [make_order("2025-02-27" + " 12:00:30" * has_clock, quantity=5), make_order("2025-02-28", ["08"])]
    late_rows = pd.concat(late_orders).assign(line=[-1, -2])
    old_rows = select_range(rows, stop=MONDAY)
    export = pd.concat([late_rows, select_range(rows, MONDAY, MONDAY + new_day_count * DAY)])
    expected_rows = pd.concat([old_rows, export])
    settings = {"aggregate": "sum", "frequency": frequency}
    stored = load_rows(old_rows, **settings)
    with assert_refused("overlap", "merge"):
        merge_rows(stored, export)
    assert_sums_equal(merge_rows(stored, export, merge="append"), expected_rows, frequency)
    assert_sums_equal(merge_exports([old_rows, export, export], key="line", **settings), expected_rows, frequency)


@pytest.mark.parametrize("has_clock", [False, True])
def test_corrected_day_needs_replace_range(has_clock):
    rows = select_range(make_transactions(has_clock=has_clock), stop=MONDAY)
    day_rows = select_range(rows, MONDAY - 2 * DAY, MONDAY - DAY)
    corrected_rows = day_rows.assign(y=day_rows["y"] + 1).drop(day_rows.index[3:6])
    stored = load_rows(rows, **WEEKLY)
    with assert_refused("overlap", "merge"):
        merge_rows(stored, corrected_rows)
    merged = merge_rows(stored, corrected_rows, merge="replace_range")
    assert_sums_equal(merged, pd.concat([rows.drop(day_rows.index), corrected_rows]), "W")
    assert [alert.kind for alert in merged.alerts] == ["revision"]


@pytest.mark.parametrize("load_exports", [merge_exports, load_directory])
@pytest.mark.parametrize("frequency", "DW")
def test_replace_range_deletes_a_cancelled_order(load_exports, frequency):
    rows = make_transactions().query("date < '2025-03-10' and (id != '01' or date < '2025-03-02')")
    cancelled_order = make_order("2025-03-02 12:00:30", ["01"], 50)
    exports = [pd.concat([select_range(rows, stop=MONDAY), cancelled_order]), select_range(rows, MONDAY - DAY)]
    with assert_refused("overlap", "merge"):
        load_exports(exports, aggregate="sum", frequency=frequency)
    assert_sums_equal(
        load_exports(exports, aggregate="sum", frequency=frequency, merge="replace_range"), rows, frequency
    )


@pytest.mark.parametrize("load_exports", [merge_exports, load_directory])
def test_upsert_moves_a_row_to_its_corrected_time_and_series(load_exports):
    rows = select_range(make_transactions(), stop=MONDAY)
    corrected_row = rows[-200:-199].assign(date=MONDAY - DAY * 1.5, id="01", y=3)
    merged = load_exports([rows, corrected_row], key="line", **DAILY)
    assert_sums_equal(merged, pd.concat([rows.drop(corrected_row.index), corrected_row]))


def test_empty_cell_replaces_no_stored_value():
    rows = make_readings("2025-01-01", "2025-02-01", value=2.5)
    assert_sums_equal(merge_exports([rows[:-1], rows[-2:].assign(y=[np.nan, 2.5])]), rows)


def test_append_refuses_a_stored_step():
    rows = make_readings("2025-01-01", "2025-02-01", value=2.5)
    with assert_refused("overlap", "merge"):
        merge_rows(load_rows(rows[:-1]), rows[-2:], merge="append")


def test_key_must_be_unique_within_a_file():
    with assert_refused("duplicate_key", "key"):
        load_rows(make_transactions().assign(line=lambda rows: rows["line"] // 2), key="line", **DAILY)


def test_upsert_option_needs_a_key():
    rows = make_transactions()
    with assert_refused("invalid_option"):
        merge_rows(load_rows(rows, **DAILY), rows, merge="upsert")


@pytest.mark.parametrize("load_exports", [merge_exports, load_directory])
@pytest.mark.parametrize(("overlap_days", "settings"), [(0, {}), (1, {"key": "line"})])
def test_series_with_separate_exports_keep_their_rows(load_exports, overlap_days, settings):
    rows = select_range(make_transactions(rates=(20, 8)), stop=MONDAY + DAY)
    new_exports = [group for _, group in select_range(rows, MONDAY - overlap_days * DAY).groupby("id")]
    assert_sums_equal(load_exports([select_range(rows, stop=MONDAY), *new_exports], **DAILY, **settings), rows)


@pytest.mark.parametrize("frequency", "DW")
def test_subset_of_the_rows_of_a_date_needs_a_key(frequency):
    days = pd.date_range(end=MONDAY - DAY, periods=70).repeat(3)
    rows = pd.DataFrame({"date": days, "id": "a", "store": [*"xyz"] * 70, "y": np.arange(210) % 11 + 20})
    corrected_rows = rows.assign(y=rows["y"] + (rows.index == 205))
    exports = [rows[:-1], rows[-1:], rows[-1:], corrected_rows[205:206]]
    settings = {"aggregate": "sum", "frequency": frequency}
    assert_sums_equal(merge_exports(exports, key=["date", "store"], **settings), corrected_rows, frequency)
    with assert_refused("overlap", "merge"):
        merge_exports(exports[:2], **settings)


def test_late_day_of_one_series_completes_its_week():
    rows = make_transactions(has_clock=False, rates=(20, 30)).groupby(["date", "id"], as_index=False)["y"].sum()
    rows = select_range(rows, stop=MONDAY + 7 * DAY)
    exports = [select_range(rows, stop=MONDAY), select_range(rows, MONDAY)[:-1], rows[-1:]]
    assert_sums_equal(merge_exports(exports, **WEEKLY), rows, "W")


def test_late_row_of_a_compacted_step_needs_append(monkeypatch):
    set_source_row_limit(monkeypatch, 500)
    rows = select_range(make_transactions(), stop=MONDAY + DAY)
    late_row = make_order("2024-12-11 12:05:30")
    stored = load_rows(select_range(rows, stop=MONDAY), key="line", **DAILY)
    export = pd.concat([late_row, select_range(rows, MONDAY)])
    with assert_refused("overlap", "merge"):
        merge_rows(stored, export)
    assert_sums_equal(merge_rows(stored, export, merge="append"), pd.concat([rows, late_row]))
    assert_sums_equal(merge_rows(stored, rows), rows)


@pytest.mark.parametrize("frequency", "DW")
def test_replace_range_within_a_compacted_step_loses_no_stored_total(monkeypatch, frequency):
    set_source_row_limit(monkeypatch, 500)
    rows = select_range(make_transactions(), stop=MONDAY + 7 * DAY)
    stored = load_rows(select_range(rows, stop=MONDAY), aggregate="sum", frequency=frequency)
    merged = merge_rows(stored, select_range(rows, "2024-12-11 15:00"), merge="replace_range")
    assert_sums_equal(merged, rows, frequency)


@pytest.mark.parametrize("date_format", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"])
def test_ambiguous_dates_follow_the_stored_order(date_format):
    rows = select_range(make_transactions(), stop=MONDAY + 7 * DAY)
    text_rows = rows.assign(date=rows["date"].dt.strftime(date_format))
    is_new = rows["date"] >= MONDAY + DAY
    merged = merge_exports([text_rows[~is_new], text_rows[is_new]], **WEEKLY)
    assert_sums_equal(merged, rows, "W")


def test_ids_without_their_leading_zeros_are_refused():
    rows = make_transactions()
    exports = [select_range(rows, stop=MONDAY), select_range(rows, MONDAY, MONDAY + DAY).astype({"id": int})]
    with assert_refused("misspelt_label"):
        merge_exports(exports, **WEEKLY)


def test_older_export_keeps_the_later_steps():
    rows = make_transactions(rates=(20, 5, 0.3)).assign(date=lambda rows: rows["date"].dt.normalize())
    rows = rows.groupby(["date", "id"], as_index=False)["y"].sum()
    assert_sums_equal(merge_exports([rows, select_range(rows, stop=MONDAY)], absent="zero"), rows)


def test_repeated_export_gives_the_same_run():
    rows = make_transactions().assign(channel=lambda rows: np.where(rows["y"] > 1, "web", "shop"))
    config = BASE_SETTINGS | WEEKLY | {"covariates": {"past": "channel"}}
    export = select_range(rows, MONDAY, MONDAY + 2 * DAY)
    run = forecaster.update(forecaster.train(config, select_range(rows, stop=MONDAY)), export)
    assert forecaster.update(run, export).path == run.path
    actuals = select_range(rows, MONDAY + 2 * DAY, MONDAY + 7 * DAY).drop(columns="channel")
    assert forecaster.score(run, actuals).attrs["rows"] == 3


def test_refit_of_a_truncated_run_keeps_an_old_correction(monkeypatch):
    monkeypatch.setattr("forecaster.jobs.recording.MAX_STORED_VALUES", 100)
    rows = pd.DataFrame({"date": pd.date_range("2022-01-01", periods=900), "y": 5.0 + np.arange(900) % 3})
    rows[:890].to_csv("old.csv", index=False)
    run = forecaster.train({"dataset": "old.csv", "target": "y", "model": "linear", "absent": "zero"})
    assert not run.record.holds_all_rows
    rows.loc[100, "y"] = 4
    run = forecaster.update(run, rows.iloc[[100, *range(890, 895)]])
    run = forecaster.update(run, rows[895:], refit=True)
    np.testing.assert_array_equal(get_steps(run.panel)["all"], rows["y"])
