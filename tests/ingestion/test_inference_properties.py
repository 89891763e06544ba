"""How a series is read depends neither on the other series, nor on a threshold that is crossed without a refusal."""

from itertools import combinations, groupby

import numpy as np
import pandas as pd
import pytest

from forecaster import InputError
from tests.helpers import mark_slow_except
from tests.ingestion.export_helpers import (
    DAILY,
    DAY,
    MONDAY,
    WEEKLY,
    assert_steps_equal,
    assert_sums_equal,
    compute_steps,
    get_steps,
    load_rows,
    make_readings,
    make_transactions,
    merge_rows,
    select_range,
)

START = pd.Timestamp("2024-11-04")
END = pd.Timestamp("2025-03-02")
SETTINGS = {"plain": {}, "daily": DAILY, "weekly": WEEKLY}
DAILY_KINDS = ["counts", "large_counts", "counts_with_zeros", "measurements", "revenue", "weekday_measurements"]
ALL_KINDS = [*DAILY_KINDS, "transactions", "dated_transactions", "meter"]


def make_series(kind, absent_share=0.0, seed=0):
    """Return one series from START to END. A larger `absent_share` removes a superset of the days."""
    random = np.random.default_rng(seed)
    if kind.endswith("transactions"):
        rows = make_transactions(seed, 7, kind == "transactions", [6], START, END).drop(columns="line")
    else:
        rows = make_readings(START, END + DAY * 0.99, {"meter": "4h", "weekday_measurements": "B"}.get(kind, "D"))
        rows["y"] = {
            "counts": random.poisson(1, len(rows)) + 1,
            "large_counts": random.poisson(100, len(rows)),
            "counts_with_zeros": random.poisson(1, len(rows)),
            "revenue": random.exponential(30, len(rows)).round(2) + 0.5,
        }.get(kind, random.normal(50, 2, len(rows)).round(2))
    day_indices = (rows["date"] - START).dt.days
    is_kept = random.random(day_indices.max() + 1) >= absent_share
    is_kept[[0, -1]] = True
    return rows[is_kept[day_indices]].assign(id=kind)


def try_load(rows, **settings):
    try:
        return load_rows(rows, **settings)
    except InputError:
        return None


def assert_same_reading(dataset, reference, name, reference_name):
    expected = get_steps(reference.panel)[reference_name].dropna()
    # Zeros run to the end of the data, which another series may extend.
    actual = get_steps(dataset.panel)[name].dropna()[: expected.index[-1]]
    pd.testing.assert_series_equal(actual, expected, check_names=False, check_freq=False, obj=reference_name)


@pytest.mark.parametrize("absent_share", [0.03, pytest.param(0.3, marks=pytest.mark.slow)])
@pytest.mark.parametrize("mode", mark_slow_except(SETTINGS, ["plain", "daily"]))
@pytest.mark.parametrize("kind", mark_slow_except(ALL_KINDS, ["large_counts", "revenue", "meter"]))
def test_another_series_does_not_change_a_reading(kind, mode, absent_share):
    rows = make_series(kind, absent_share)
    if not (reference := try_load(rows, **SETTINGS[mode])):
        return
    for other_kind in ALL_KINDS:
        other_rows = make_series(other_kind, seed=1).assign(id="other")
        if dataset := try_load(pd.concat([rows, other_rows]), **SETTINGS[mode]):
            assert_same_reading(dataset, reference, kind, kind)


@pytest.mark.parametrize("mode", mark_slow_except(SETTINGS, ["plain"]))
def test_renaming_and_reordering_series_does_not_change_a_reading(mode):
    for first_kind, second_kind in list(combinations(DAILY_KINDS, 2))[::2]:
        parts = [make_series(first_kind, 0.03), make_series(second_kind, 0.03, seed=1)]
        reference = try_load(pd.concat([parts[0].assign(id="a"), parts[1].assign(id="b")]), **SETTINGS[mode])
        dataset = try_load(pd.concat([parts[1].assign(id="b"), parts[0].assign(id="z")]), **SETTINGS[mode])
        assert bool(dataset) == bool(reference)
        if dataset:
            assert_steps_equal(dataset.panel, get_steps(reference.panel).rename(columns={"a": "z"}).sort_index(axis=1))


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        pytest.param(kind, mode, marks=() if kind in ("counts", "revenue", "meter") else pytest.mark.slow)
        for mode, kinds in {"plain": DAILY_KINDS, "daily": ALL_KINDS}.items()
        for kind in kinds
    ],
)
def test_share_of_absent_rows_does_not_flip_a_reading_without_a_refusal(kind, mode, seed):
    readings = {}
    for percent in (2, 5, *range(10, 100, 10), 95):
        rows = make_series(kind, percent / 100, seed)
        dataset = try_load(rows, **SETTINGS[mode] | {"frequency": "D"})
        readings[percent] = dataset.experiment.absent if dataset else "refused"
        if dataset:
            assert_steps_equal(dataset.panel, compute_steps(rows, absent=readings[percent]))
    transitions = " ".join(reading for reading, _ in groupby(readings.values()))
    assert "zero missing" not in transitions and "missing zero" not in transitions, readings


GAP_DAYS = [1, 2, 6, 13, 15, 30, 90, 200, 400]


@pytest.mark.parametrize(
    "kind", mark_slow_except(["transactions", "dated_transactions", "meter", "measurements"], ["transactions", "meter"])
)
def test_gap_between_exports_is_missing_at_any_length(kind):
    rows = make_series(kind)
    stored = load_rows(rows, **DAILY)
    for gap_days in GAP_DAYS:
        export = select_range(rows, MONDAY - 7 * DAY)
        export = export.assign(date=export["date"] + (7 + gap_days) * DAY)
        try:
            merged = merge_rows(stored, export)
        except InputError as error:
            assert (error.code, gap_days > 180) == ("isolated_time", True)
            merged = merge_rows(stored, export, accept=True)
        assert_steps_equal(merged.panel, pd.concat([compute_steps(rows), compute_steps(export)]))
        assert [alert.kind for alert in merged.alerts] == ["missing_data"]


@pytest.mark.parametrize(
    ("kind", "mode", "absent"),
    [("transactions", "daily", "zero"), ("meter", "daily", "missing"), ("measurements", "plain", "missing")],
)
def test_gap_within_a_file_has_one_reading_at_any_length(kind, mode, absent):
    for gap_days in GAP_DAYS:
        rows = make_series(kind)
        rows.loc[rows["date"] >= "2025-01-01", "date"] += gap_days * DAY
        assert_steps_equal(load_rows(rows, **SETTINGS[mode]).panel, compute_steps(rows, absent=absent))


@pytest.mark.parametrize(("kind", "mode"), [("transactions", "daily"), ("meter", "daily"), ("measurements", "plain")])
@pytest.mark.parametrize("days_before_end", [pytest.param(5, marks=pytest.mark.slow), 0])
def test_outlier_of_any_size_is_stored_unchanged_or_refused(kind, mode, days_before_end):
    rows = make_series(kind).astype({"y": float})
    is_new = rows["date"] >= MONDAY - 14 * DAY
    stored = load_rows(rows[~is_new], **SETTINGS[mode])
    for value in (-1e6, -999, -1, 0, 0.001, 100, 400, 9999, 1e5, 1e12):
        rows.loc[select_range(rows, stop=MONDAY - days_before_end * DAY).index[-1], "y"] = value
        try:
            merged = merge_rows(stored, rows[is_new])
        except InputError as error:
            assert error.code == "sentinel_value" or (error.code, days_before_end) == ("other_scale", 0), error
            merged = merge_rows(stored, rows[is_new], accept=True)
        assert_sums_equal(merged, rows)
        assert_sums_equal(load_rows(rows, accept=value in (-1e6, -999, 9999), **SETTINGS[mode]), rows)
