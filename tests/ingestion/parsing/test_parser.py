"""Parsing by a schema: the dataset's own rows, and new rows after the schema was stored in a run."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster import InputError
from forecaster.config.merge_options import MergeOptions
from forecaster.ingestion.dataset import load_stored_dataset
from forecaster.ingestion.incremental import merge_new_rows
from tests.helpers import load_content, make_weekly_series, mark_slow_except

pytestmark = pytest.mark.usefixtures("without_report")
NAIVE = {"target": "y", "model": "naive"}
DATE_FORMATS = {"dmy": "%d/%m/%Y", "mdy": "%m/%d/%Y"}


def write_rows(rows, path="new.csv", date_format="%Y-%m-%d", decimal=".", separator=";"):
    rows.to_csv(path, index=False, sep=separator, decimal=decimal, date_format=date_format)
    return path


def train_and_reload(path, **settings):
    """Return the dataset of a new run, as it is read from the run directory."""
    return load_stored_dataset(forecaster.Run.open(forecaster.train(NAIVE | settings, path).path))


def merge_values(stored, path):
    return merge_new_rows(stored, path, MergeOptions()).panel.targets[:, 0].tolist()


def test_ids_stay_as_written():
    rows = "".join(f"{name},2024-01-0{day},{day}\n" for name in ("NA", "007", "7", "100100037") for day in range(1, 5))
    assert load_content("id,date,y\n" + rows, series="id").panel.ids == ["007", "7", "100100037", "NA"]


@pytest.mark.parametrize("label", ["none", "None", "NA"])
def test_none_and_na_are_category_labels_but_missing_numbers(label):
    panel = load_content(
        f"t,y,promo\n1,5,{label}\n2,{label},tv\n3,7,\n4,8,{label}\n", covariates={"past": ["promo"]}
    ).panel
    assert set(panel.categories["promo"]) == {label.lower(), "tv"}
    assert np.isnan(panel.covariates["promo"]).tolist() == [False, False, True, False]
    np.testing.assert_array_equal(panel.targets[:, 0], [5, np.nan, 7, 8])


def load_spring_transition(cell):
    """Load five hours, of which the one that Berlin's clocks skip has the value `cell`."""
    rows = [f"2019-03-31 0{hour}:00,{value}\n" for hour, value in enumerate(["1", "", cell, "3", "4"])]
    return load_content("time,y\n" + "".join(rows), timezone="Europe/Berlin")


@pytest.mark.parametrize("cell", ["", "NA", "n/e"])
def test_row_without_a_value_in_the_skipped_hour_is_dropped(cell):
    np.testing.assert_array_equal(load_spring_transition(cell).panel.targets[:, 0], [1, np.nan, 3, 4])


def test_value_in_the_skipped_hour_is_refused():
    with pytest.raises(InputError) as error:
        load_spring_transition("2")
    assert (error.value.code, error.value.setting, error.value.location) == ("clock_change", "timezone", "data.csv:4")


def test_predict_reads_the_sheet_that_the_run_was_trained_on():
    def write_workbook(row_count, actual):
        with pd.ExcelWriter("book.xlsx") as workbook:
            for name, value in [("Budget", 70), ("Actual", actual)]:
                make_weekly_series(row_count).assign(y=value).to_excel(workbook, sheet_name=name, index=False)
        return "book.xlsx"

    run = forecaster.train(NAIVE | {"read": {"sheet": "Actual"}}, write_workbook(40, 59))
    assert forecaster.predict(run.path, write_workbook(41, 61))["forecast"].tolist() == [61]


@pytest.mark.parametrize("seed", mark_slow_except(range(60), range(4)))
def test_new_rows_follow_the_stored_date_order_and_decimal_mark(seed):
    rng = np.random.default_rng(seed)
    order, decimal, is_explicit = list(DATE_FORMATS)[seed % 2], ".,"[seed // 2 % 2], rng.random() < 0.5
    # By themselves, the new dates fit both orders, and values such as 1.234 fit both decimal marks.
    end = pd.Timestamp(2023, rng.integers(1, 13), rng.integers(4, 13))
    values = (rng.integers(100, 900, 60) * 10 + 1) / 1000
    data = pd.DataFrame({"date": pd.date_range(end=end, periods=60), "y": values})
    data.loc[0, "y"] = 4.5
    options = {"read": {"date_order": order, "decimal": decimal}} if is_explicit else {}
    stop = 60 - rng.integers(1, 5)
    stored = train_and_reload(write_rows(data[:stop], "old.csv", DATE_FORMATS[order], decimal), **options)
    for separator in ";\t,":
        path = write_rows(data[stop:], "new.csv", DATE_FORMATS[order], decimal, separator)
        assert merge_values(stored, path) == pytest.approx(data["y"])


@pytest.mark.parametrize("settings", [{}, {"read": {"date_order": "dmy"}}])
def test_new_rows_in_the_other_date_order_are_refused_but_iso_and_typed_dates_are_accepted(settings):
    data = make_weekly_series(105)
    stored = train_and_reload(write_rows(data[:100], "old.csv", DATE_FORMATS["dmy"]), **settings)
    with pytest.raises(InputError) as error:
        merge_values(stored, write_rows(data[100:], date_format=DATE_FORMATS["mdy"]))
    assert (error.value.code, error.value.setting) == ("date_order_mismatch", "read.date_order")
    for rows in (write_rows(data[100:]), data[100:]):
        assert merge_values(stored, rows) == data["y"].tolist()


@pytest.mark.parametrize("order", DATE_FORMATS)
def test_ambiguous_dates_are_refused_unless_the_run_has_a_date_order(order):
    data = make_weekly_series(95)
    old_path, new_path = write_rows(data[:91], "old.csv"), write_rows(data[91:], date_format=DATE_FORMATS[order])
    with pytest.raises(InputError) as error:
        merge_values(train_and_reload(old_path), new_path)
    assert (error.value.code, error.value.setting) == ("ambiguous_date_order", "read.date_order")
    assert merge_values(train_and_reload(old_path, read={"date_order": order}), new_path) == data["y"].tolist()


def test_explicit_decimal_mark_binds_new_rows():
    data = make_weekly_series(103).round({"y": 1})
    stored = train_and_reload(write_rows(data[:100], "old.csv", decimal=","), read={"decimal": ","})
    with pytest.raises(InputError) as error:
        merge_values(stored, write_rows(data[100:]))
    assert (error.value.code, error.value.setting) == ("wrong_decimal_mark", "read.decimal")
    assert merge_values(stored, data[100:]) == data["y"].tolist()


def test_schema_still_binds_after_an_update_with_iso_dates_and_integers():
    data = make_weekly_series(92).assign(y=make_weekly_series(92)["y"].round(1) + 1200)
    run = forecaster.train(NAIVE, write_rows(data[:90], "old.csv", DATE_FORMATS["dmy"], ","))
    Path("new.csv").write_text("date,y\n2021-04-01,1250\n")
    run = forecaster.update(run.path, "new.csv")
    Path("new.csv").write_text("date;y\n02/04/2021;1.251\n")
    assert forecaster.update(run.path, "new.csv").panel.targets[90:, 0].tolist() == [1250, 1251]
