"""Keys that are spelt in another way, reused, empty or repeated never double or delete a row in silence."""

import numpy as np
import pandas as pd
import pytest

from tests.ingestion.export_helpers import (
    DAILY,
    DAY,
    MONDAY,
    assert_refused,
    assert_sums_equal,
    load_directory,
    load_rows,
    make_transactions,
    merge_exports,
    select_range,
    set_source_row_limit,
)

KEYED = DAILY | {"key": "line"}


@pytest.mark.parametrize("has_clock", [True, False])
@pytest.mark.parametrize("overlap_days", [4, 30])
def test_rolling_export_with_other_keys_is_refused(has_clock, overlap_days):
    rows = make_transactions(overlap_days, has_clock=has_clock)
    stored = select_range(rows, stop=MONDAY)
    export = select_range(rows, MONDAY - overlap_days * DAY)
    with assert_refused("changed_key", "merge"):
        merge_exports([stored.assign(line="00" + stored["line"].astype(str)), export], **KEYED)


def test_key_with_a_decimal_matches_its_integer():
    rows = make_transactions()
    export = select_range(rows, MONDAY - DAY)
    export = export.assign(line=export["line"].astype(float).astype(str))
    assert_sums_equal(merge_exports([select_range(rows, stop=MONDAY), export], **KEYED), rows)


@pytest.mark.parametrize("load", [merge_exports, load_directory])
def test_keys_that_restart_in_every_export_are_refused(load):
    rows = make_transactions()
    exports = [select_range(rows, stop=MONDAY), select_range(rows, MONDAY)]
    with assert_refused("duplicate_key", "key"):
        load([export.assign(line=np.arange(len(export))) for export in exports], **KEYED)


def test_empty_key_is_refused_with_its_row():
    rows = make_transactions().astype({"line": str})
    rows.loc[40, "line"] = " "
    with assert_refused("empty_key", "key") as raised:
        load_rows(rows, **KEYED)
    assert "41" in raised.value.location


def test_key_that_repeats_in_a_later_batch_is_refused(monkeypatch):
    set_source_row_limit(monkeypatch, 700)
    monkeypatch.setattr("forecaster.ingestion.formats.delimited.BLOCK_BYTES", 8000)
    rows = make_transactions()
    pd.concat([rows, rows[:5]]).to_csv("rows.csv", index=False)
    with assert_refused("duplicate_key", "key"):
        load_rows("rows.csv", **KEYED)


def test_empty_cell_of_a_correction_keeps_the_stored_value():
    rows = make_transactions().assign(z=2.0)
    correction = rows[-200:-199].assign(y=9, z=np.nan)
    panel = merge_exports([rows, correction], **KEYED, target=["y", "z"]).panel
    expected_y = rows["y"].sum() - rows["y"].iloc[-200] + 9
    assert panel.targets.sum(axis=0).tolist() == [expected_y, 2 * len(rows)]


def test_key_that_moves_to_another_day_gets_an_alert():
    rows = make_transactions()
    stored = select_range(rows, stop=MONDAY)
    refund = stored[-300:-299].assign(date=MONDAY + DAY / 2, y=-1)
    dataset = merge_exports([stored, pd.concat([refund, select_range(rows, MONDAY)])], **KEYED)
    assert [alert.kind for alert in dataset.alerts] == ["revision"]
