"""The time that exports cover. A step outside it is missing, never 0."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import forecaster
from tests.helpers import format_future_times
from tests.ingestion.export_helpers import (
    BASE_SETTINGS,
    DAILY,
    DAY,
    MONDAY,
    WEEKLY,
    assert_refused,
    assert_steps_equal,
    assert_sums_equal,
    compute_steps,
    load_directory,
    load_rows,
    make_order,
    make_readings,
    make_transactions,
    merge_exports,
    merge_rows,
    select_range,
)


def make_events(seed, opening_hour=0, closing_hour=24, rate=40, day_count=64):
    """Return events of one series. With an `opening_hour`, Saturdays close at noon."""
    random = np.random.default_rng(seed)
    days = pd.date_range("2025-01-06", periods=day_count).repeat(random.poisson(rate, day_count))
    hours = random.uniform(opening_hour, np.where((days.day_of_week == 5) & (opening_hour > 0), 12, closing_hour))
    return pd.DataFrame({"date": (days + pd.to_timedelta(hours, "h")).floor("s").sort_values(), "id": "a", "y": 1})


@pytest.mark.parametrize("has_clock", [False, True])
@pytest.mark.parametrize(("weekday_count", "export_days"), [(7, 1), (5, 1), (5, 7), (6, 7), (7, 3)])
def test_exports_of_whole_days_complete_the_weeks(weekday_count, export_days, has_clock):
    rows = make_transactions(weekday_count + export_days, weekday_count, has_clock)
    edges = [None, *(MONDAY + DAY * np.arange(0, 8 if export_days == 1 else 22, export_days))]
    merged = merge_exports([select_range(rows, *bounds) for bounds in pairwise(edges)], **WEEKLY)
    assert_sums_equal(merged, select_range(rows, stop=edges[-1]), "W")


@pytest.mark.parametrize("seed", range(4))
def test_overlapping_exports_may_be_cut_at_any_hour(seed):
    random = np.random.default_rng(seed)
    rows = make_transactions(seed)
    frequency = "DW"[seed % 2]
    stops = [*MONDAY + pd.to_timedelta(np.sort(random.integers(0, 14 * 24, 10)), "h"), MONDAY + 14 * DAY]
    starts = [None, *(stop - pd.Timedelta(hours=int(random.choice([0, 5, 72]))) for stop in stops[:-1])]
    exports = [select_range(rows, *bounds) for bounds in zip(starts, stops, strict=True)]
    merged = merge_exports(exports, aggregate="sum", frequency=frequency)
    assert_sums_equal(merged, select_range(rows, stop=stops[-1]), frequency)


@pytest.mark.parametrize("cut_time", ["03:00", "06:30", "15:00"])
def test_cut_day_is_missing_until_the_next_export(cut_time):
    rows = make_events(0)
    edges = [pd.Timestamp(f"2025-03-{day:02} {cut_time}") for day in (6, 7, 8, 9)]
    dataset = load_rows(select_range(rows, stop=edges[0]), **DAILY)
    assert format_future_times(dataset) == ["2025-03-06"]
    for start, stop in pairwise(edges):
        dataset = merge_rows(dataset, select_range(rows, start, stop))
        assert_sums_equal(dataset, select_range(rows, stop=stop.normalize()))


def test_overlap_that_starts_in_the_evening_keeps_that_day():
    rows = make_events(1)
    exports = [select_range(rows, stop="2025-03-08"), select_range(rows, "2025-03-07 18:00")]
    assert_sums_equal(merge_exports(exports, **DAILY), rows)


@pytest.mark.parametrize(("opening_hour", "closing_hour", "rate"), [(0, 24, 40), (9, 18, 200), (9, 18, 5), (0, 24, 1)])
def test_whole_first_and_last_days_are_covered(opening_hour, closing_hour, rate):
    for seed in range(7):
        rows = make_events(seed, opening_hour, closing_hour, rate, day_count=58 + seed)
        assert load_rows(rows, **DAILY).panel.targets.sum() == len(rows), seed


def test_export_without_clock_times_covers_whole_days():
    rows = select_range(make_transactions(), stop=MONDAY + DAY)
    exports = [select_range(rows, stop=MONDAY), select_range(rows, MONDAY).assign(date=MONDAY)]
    assert_sums_equal(merge_exports(exports, **DAILY), rows)


@pytest.mark.parametrize("load_exports", [merge_exports, load_directory])
@pytest.mark.parametrize("settings", [{"key": "line"}, {"merge": "append"}], ids=["key", "append"])
@pytest.mark.parametrize("has_clock", [False, True])
def test_late_row_does_not_cover_the_gap_before_its_export(load_exports, settings, has_clock):
    rows = make_transactions(has_clock=has_clock)
    late_row = make_order("2025-02-28" + " 12:00:30" * has_clock)
    exports = [
        select_range(rows, stop=MONDAY),
        pd.concat([late_row, select_range(rows, MONDAY + 3 * DAY, MONDAY + 7 * DAY)]),
        select_range(rows, MONDAY, MONDAY + 3 * DAY),
    ]
    expected = compute_steps(pd.concat(exports))
    dataset = load_exports(exports[:2], **DAILY, **settings)
    assert_steps_equal(dataset.panel, expected.drop(pd.date_range(MONDAY, periods=3)))
    assert [(alert.kind, alert.time) for alert in dataset.alerts] == [("missing_data", "2025-03-03")]
    assert_steps_equal(merge_rows(dataset, exports[2]).panel, expected)


@pytest.mark.parametrize("load_exports", [merge_exports, load_directory])
@pytest.mark.parametrize("settings", [{"key": "line"}, {"merge": "append"}], ids=["key", "append"])
def test_file_of_late_rows_does_not_cover_a_gap_between_them(load_exports, settings):
    rows = select_range(make_transactions(), stop=MONDAY + 7 * DAY)
    late_rows = pd.concat([make_order("2025-02-28 12:00:30"), make_order("2025-03-07 12:00:30")]).assign(line=[-1, -2])
    exports = [select_range(rows, stop=MONDAY), select_range(rows, MONDAY + 3 * DAY), late_rows]
    expected = compute_steps(pd.concat(exports)).drop(pd.date_range(MONDAY, periods=3))
    assert_steps_equal(load_exports(exports, **DAILY, **settings).panel, expected)


def test_week_with_an_uncovered_day_is_missing_until_its_export_arrives():
    rows = select_range(make_transactions(), stop=MONDAY + 14 * DAY)
    edges = [None, MONDAY + 2 * DAY, MONDAY + 3 * DAY, None]
    first_export, late_export, last_export = (select_range(rows, *bounds) for bounds in pairwise(edges))
    dataset = merge_exports([first_export, last_export], **WEEKLY)
    assert [alert.kind for alert in dataset.alerts] == ["missing_data"]
    assert_steps_equal(dataset.panel, compute_steps(rows, "W").drop(MONDAY))
    assert_sums_equal(merge_rows(dataset, late_export), rows, "W")


def test_holiday_between_exports_is_missing_unless_one_spans_it():
    rows = select_range(make_transactions(), stop=MONDAY + 7 * DAY)
    rows = rows[rows["date"].dt.normalize() != MONDAY]
    dataset = merge_exports([select_range(rows, stop=MONDAY), select_range(rows, MONDAY)], **WEEKLY)
    assert_steps_equal(dataset.panel, compute_steps(rows, "W").drop(MONDAY))
    assert_sums_equal(merge_rows(dataset, select_range(rows, MONDAY - DAY)), rows, "W")


@pytest.mark.parametrize("lead_days", [1, 10])
@pytest.mark.parametrize("is_update", [False, True])
def test_pre_order_adds_no_days(lead_days, is_update):
    rows = select_range(make_transactions(rates=(40, 20)), stop=MONDAY + DAY)
    export = pd.concat([rows, rows[-1:].assign(date=rows["date"].max() + lead_days * DAY)])
    exports = [select_range(export, stop=MONDAY), select_range(export, MONDAY)] if is_update else [export]
    with assert_refused("isolated_time", "as_of"):
        merge_exports(exports, absent="zero", **DAILY)
    if is_update:
        assert_sums_equal(merge_rows(load_rows(exports[0], **DAILY), exports[1], as_of="2025-03-03"), rows)
    else:
        assert_sums_equal(load_rows(export, as_of="2025-03-03", **DAILY), rows)


@pytest.mark.parametrize("settings", [WEEKLY | {"absent": "zero"}, {"absent": "zero"}])
@pytest.mark.parametrize("lead_days", [70, 76])
def test_distant_pre_order_is_refused_without_as_of(settings, lead_days):
    rows = make_transactions(has_clock=False, rates=(20, 5, 0.3)).groupby(["date", "id"], as_index=False)["y"].count()
    export = pd.concat([rows, rows[:1].assign(date=rows["date"].max() + lead_days * DAY)])
    with assert_refused("isolated_time", "as_of"):
        load_rows(export, **settings)
    assert_sums_equal(load_rows(export, as_of="2025-04-13", **settings), rows, settings.get("frequency", "D"))


def test_rows_after_as_of_do_not_affect_the_schema():
    rows = make_transactions(has_clock=False, rates=(20, 5, 0.3)).groupby(["date", "id"], as_index=False)["y"].count()
    export = pd.concat([rows, rows[:1].assign(date=rows["date"].max() + 70 * DAY)])
    assert_sums_equal(load_rows(export, as_of="2025-04-13", **WEEKLY), rows, WEEKLY["frequency"])


def test_events_cover_their_last_day():
    minutes = np.sort(np.random.default_rng(0).choice(60 * 57, 200, replace=False))
    rows = pd.DataFrame({"date": pd.Timestamp("2024-01-01") + pd.to_timedelta(minutes, "min"), "id": "a", "y": 1})
    assert load_rows(rows, **DAILY).panel.targets.sum() == 200
    assert format_future_times(load_rows(rows, **DAILY, as_of="2024-01-03 09:00")) == ["2024-01-03"]


def test_as_of_a_month_means_its_end():
    dataset = load_rows(make_readings("2024-01-01", "2024-07-10"), frequency="MS", aggregate="sum", as_of="2024-06")
    assert format_future_times(dataset) == ["2024-07-01"]


@pytest.mark.usefixtures("without_report")
def test_as_of_of_the_config_does_not_apply_to_new_rows():
    make_readings("2024-01-01", "2024-03-31").to_csv("sales.csv", index=False)
    run = forecaster.train(BASE_SETTINGS | WEEKLY | {"dataset": "sales.csv", "as_of": "2024-03-17"})
    assert forecaster.predict(run, "sales.csv")["time"].tolist() == [pd.Timestamp("2024-04-01")]


@pytest.mark.parametrize("gap_days", [1, 3, 9])
def test_as_of_does_not_cover_a_gap_between_files(gap_days):
    rows = make_transactions()
    exports = [select_range(rows, stop=MONDAY), select_range(rows, MONDAY + gap_days * DAY)]
    expected = compute_steps(rows).drop(pd.date_range(MONDAY, periods=gap_days))
    assert_steps_equal(load_directory(exports, as_of="2025-04-13", **DAILY).panel, expected)


@pytest.mark.parametrize(("pause_hours", "is_whole"), [(0, True), (3, False), (5, False)])
def test_pause_between_two_exports_of_one_day(pause_hours, is_whole):
    rows = make_transactions(rates=(200, 80))
    cut_time = MONDAY + pd.Timedelta(hours=11)
    exports = [select_range(rows, stop=cut_time), select_range(rows, cut_time + pd.Timedelta(hours=pause_hours))]
    expected = compute_steps(rows)
    assert_steps_equal(merge_exports(exports, **DAILY).panel, expected if is_whole else expected.drop(MONDAY))


@pytest.mark.parametrize("row_index", [0, -1])
def test_replace_range_deletes_the_outermost_order_of_whole_days(row_index):
    rows = make_transactions(rates=(60, 30))
    cancelled_row = select_range(rows, MONDAY).index[row_index]
    export = select_range(rows, MONDAY).drop(cancelled_row)
    assert_sums_equal(merge_exports([rows, export], merge="replace_range", **DAILY), rows.drop(cancelled_row))


def test_export_with_dates_alone_replaces_rows_with_clock_times():
    rows = make_transactions()
    export = select_range(rows, MONDAY)
    export = export.assign(date=export["date"].dt.normalize())
    assert_sums_equal(merge_exports([rows, export], merge="replace_range", **DAILY), rows)


@pytest.mark.parametrize("late_days", [2, 6])
def test_store_whose_own_file_ends_earlier_is_refused(late_days):
    first, second = (make_transactions(rate, rates=(rate,)) for rate in (30, 40))
    with assert_refused("ambiguous_absent", "absent"):
        load_directory([first, select_range(second, stop=pd.Timestamp("2025-04-14") - late_days * DAY)], **DAILY)
