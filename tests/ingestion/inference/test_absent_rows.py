"""Whether a step with no row is 0 or missing. Where both fit, the data is refused."""

import numpy as np
import pandas as pd
import pytest

from tests.helpers import make_long_table
from tests.ingestion.export_helpers import (
    DAILY,
    MONDAY,
    assert_refused,
    assert_sums_equal,
    load_rows,
    make_readings,
    make_transactions,
    select_range,
)


@pytest.mark.parametrize("rate", [0.02, 0.1, 0.5, 2])
def test_small_counts_without_zeros_equal_the_table_with_its_zeros(rate):
    counts = np.random.default_rng(0).poisson(rate, (12, 400))
    counts[:, 0] = counts[0, -1] = 1
    rows = make_long_table(counts).query("y > 0")
    for settings in ({}, DAILY):
        np.testing.assert_array_equal(load_rows(rows, **settings).panel.targets.ravel(), counts.ravel())


@pytest.mark.parametrize(
    ("make_values", "gap_kind", "is_ambiguous"),
    [
        (lambda random: random.normal(20, 2, 400), "scattered", False),
        (lambda random: random.poisson(1, 400), "scattered", False),
        (lambda random: random.poisson(100, 400), "outage", False),
        (lambda random: random.poisson(1, 400) + 1, "outage", True),
        (lambda random: 12 * random.geometric(0.2, 400), "scattered", True),
        (lambda random: random.poisson(100, 400), "scattered", True),
        (lambda random: random.exponential(30, 400), "scattered", True),
    ],
    ids=["measurements", "explicit zeros", "large counts", "counts from 1", "packs", "sparse counts", "revenue"],
)
def test_gaps_are_missing_unless_they_could_be_zero(make_values, gap_kind, is_ambiguous):
    random = np.random.default_rng(0)
    rows = make_long_table(make_values(random)[None])
    rows = rows[random.random(400) > 0.35] if gap_kind == "scattered" else rows.drop(index=range(100, 250))
    if is_ambiguous:
        with assert_refused("ambiguous_absent", "absent"):
            load_rows(rows)
    else:
        assert load_rows(rows).experiment.absent == "missing"
    assert not np.isnan(load_rows(rows, absent="zero").panel.targets).any()
    assert np.isfinite(load_rows(rows, absent="missing").panel.targets).sum() == len(rows)


@pytest.mark.parametrize("settings", [{}, DAILY])
def test_one_cancelled_order_does_not_make_gaps_missing(settings):
    rows = make_long_table(np.random.default_rng(0).poisson(0.3, (6, 120))).query("y > 0")
    assert load_rows(rows.assign(y=np.append(rows["y"][:-1], 0)), **settings).experiment.absent == "zero"


def test_events_beside_regular_readings_are_refused():
    rows = pd.concat([make_transactions(), make_readings("2024-11-04", "2025-04-13 23:00", "h", value=2.5)])
    with assert_refused("ambiguous_absent", "absent"):
        load_rows(rows, **DAILY)


def test_busy_series_without_rows_on_the_last_day_is_refused():
    rows = make_transactions(rates=(40, 20)).query("date < '2025-03-04' and (id == '040' or date < '2025-03-03')")
    with assert_refused("ambiguous_absent", "absent"):
        load_rows(rows, **DAILY)
    assert_sums_equal(load_rows(rows, absent="zero", **DAILY), rows)
    assert_sums_equal(load_rows(rows, as_of="2025-03-02", **DAILY), select_range(rows, stop=MONDAY))
