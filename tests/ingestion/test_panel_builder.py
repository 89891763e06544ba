"""The layout of steps in a panel: where zeros start and stop, and what stays missing."""

import numpy as np
import pandas as pd
import pytest

from forecaster import InputError
from tests.helpers import format_future_times, make_long_table, make_weekly_series
from tests.ingestion.export_helpers import DAILY, assert_refused, get_steps, load_rows, merge_rows


def test_zeros_run_from_the_first_row_to_as_of_and_an_empty_cell_stays_missing():
    dates = ["2024-01-01", "2024-01-02", "2024-01-03", "2024-01-04", "2024-01-04"]
    rows = pd.DataFrame({"date": dates, "id": list("aabab"), "y": [1, np.nan, 3, 4, 5]})
    panel = load_rows(rows, absent="zero", as_of="2024-01-06", **DAILY).panel
    np.testing.assert_array_equal(panel.targets.ravel(), [1, np.nan, 0, 4, 0, 0, 3, 5, 0, 0])


def test_as_of_drops_later_rows():
    assert format_future_times(load_rows(make_weekly_series().assign(id="a"), as_of="2021-03-01")) == ["2021-03-02"]


@pytest.mark.parametrize("settings", [DAILY, {"absent": "zero"}])
def test_series_without_new_rows_is_zero_only_in_covered_steps(settings):
    rows = make_long_table(np.ones((2, 60), int))
    stored = load_rows(rows[rows.index % 60 < 57], **settings)
    np.testing.assert_array_equal(get_steps(merge_rows(stored, rows[57:60]).panel)[-3:], [[1, 0]] * 3)
    targets = merge_rows(stored, rows[58:60]).panel.targets.reshape(2, 60)
    np.testing.assert_array_equal(targets[:, -3:], [[np.nan, 1, 1], [np.nan, 0, 0]])


@pytest.mark.parametrize("settings", [DAILY, {}])
def test_empty_cell_stays_missing_after_a_merge(settings):
    rows = make_long_table(np.ones((1, 60)))
    rows.loc[50, "y"] = np.nan
    panel = merge_rows(load_rows(rows[:55], absent="zero", **settings), rows[55:]).panel
    np.testing.assert_array_equal(panel.targets.ravel(), rows["y"])


def test_future_covariate_that_is_given_only_beside_sales_is_refused():
    rows = (
        make_long_table(np.random.default_rng(0).poisson([[20], [5], [0.3]], (3, 120))).query("y > 0").assign(promo=1.0)
    )
    with assert_refused("leaking_covariate", "covariates.future"):
        load_rows(rows, absent="zero", covariates={"future": "promo"})


def test_static_covariate_that_changes_is_refused():
    rows = make_long_table(np.ones((2, 30))).assign(area=np.arange(60) // 20)
    with pytest.raises(InputError) as raised:
        load_rows(rows, covariates={"static": "area"})
    assert raised.value.setting == "covariates.static"
