import json
from datetime import datetime
from io import StringIO
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import forecaster
from forecaster.reporting.writers.excel import write_workbook
from tests.helpers import make_long_table, make_weekly_series

SERIES_IDS = ["007", "=1+1", "#N/A", "12345678901234567890"]

READERS = {
    ".csv": lambda path: pd.read_csv(path, dtype={"series": str}, keep_default_na=False),
    ".parquet": pd.read_parquet,
    ".json": lambda path: pd.DataFrame(json.loads(Path(path).read_text())),
    ".xlsx": lambda path: pd.read_excel(path, engine="openpyxl", dtype={"series": str}, keep_default_na=False),
}


def train_naive_run(data, **settings):
    return forecaster.train({"target": "y", "model": "naive", "horizon": 3} | settings, data)


def train_store_run():
    frame = make_long_table(np.random.default_rng(0).uniform(1, 9, (4, 60)))
    return train_naive_run(frame.assign(id=np.repeat(SERIES_IDS, 60)), series="id", quantiles=[0.1, 0.9], totals=[2])


def read_sheet_values(path):
    return [[cell.value for cell in row] for row in openpyxl.load_workbook(path).active]


def test_all_formats_contain_the_same_forecast_in_long_and_wide_layout():
    run = train_store_run()
    long = forecaster.predict(run)
    by_series = long[["forecast", "q0.1", "q0.9"]].to_numpy().reshape(4, 3, 3)
    for suffix, read_file in READERS.items():
        forecaster.predict(run, out=f"long{suffix}")
        forecaster.predict(run, out=f"wide{suffix}", wide=True)
        forecaster.predict(run, out=f"totals{suffix}", totals=True)
        reloaded, wide = read_file(f"long{suffix}"), read_file(f"wide{suffix}")
        assert reloaded["series"].str.lstrip("'").tolist() == long["series"].tolist()
        assert pd.to_datetime(reloaded["time"]).tolist() == long["time"].tolist()
        np.testing.assert_allclose(reloaded["q0.9"], long["q0.9"], rtol=1e-14)
        assert pd.to_datetime(wide.columns[4:]).tolist() == long["time"][:3].tolist()
        assert wide["statistic"].tolist() == ["forecast", "q0.1", "q0.9"] * 4
        np.testing.assert_allclose(wide.iloc[:, 4:], by_series.transpose(0, 2, 1).reshape(12, 3), rtol=1e-14)
        assert read_file(f"totals{suffix}")["steps"].tolist() == [2] * 4


def test_workbook_has_typed_dates_and_numbers_and_text_ids():
    forecaster.predict(train_store_run(), out="out.xlsx")
    rows = list(openpyxl.load_workbook("out.xlsx").active)[1:]
    assert {row[0].value for row in rows} == set(SERIES_IDS)
    assert {"".join(cell.data_type for cell in row) for row in rows} == {"ssddnnnns"}


@settings(max_examples=20)
@given(st.lists(st.text("=+-@#'0.\x07 aN/A!<&é", min_size=1), min_size=1, max_size=5))
def test_arbitrary_strings_are_written_as_text_cells(texts):
    write_workbook(pd.DataFrame({"id": texts}), texts[:1], Path("out.xlsx"))
    cells_in_column = [row[0] for row in openpyxl.load_workbook("out.xlsx").active]
    assert {cell.data_type for cell in cells_in_column} == {"s"}
    assert [cell.value.replace("_x0007_", "\x07") for cell in cells_in_column[1:]] == texts


def test_repeated_dst_hour_is_written_as_two_distinct_times():
    hours = pd.date_range(end="2023-10-29 01:00", periods=200, freq="h", tz="Europe/Berlin")
    run = train_naive_run(make_weekly_series(200).assign(date=hours))
    for name in ("out.xlsx", "out.parquet"):
        forecaster.predict(run, out=name)
    forecaster.predict(run, out="wide.xlsx", wide=True)
    repeated_hour = datetime(2023, 10, 29, 2)
    assert [(row[3], row[-1]) for row in read_sheet_values("out.xlsx")[1:3]] == [
        (repeated_hour, "+02:00"),
        (repeated_hour, "+01:00"),
    ]
    assert pd.read_parquet("out.parquet")["time"].diff()[1:].eq(pd.Timedelta(hours=1)).all()
    assert len(set(read_sheet_values("wide.xlsx")[0][3:])) == 3


def test_row_numbers_stay_numeric_and_dates_before_1900_become_text():
    forecaster.predict(train_naive_run(make_weekly_series(99)[["y"]]), out="steps.xlsx", wide=True)
    assert read_sheet_values("steps.xlsx")[0][3:] == [99, 100, 101]
    forecaster.predict(
        train_naive_run(make_weekly_series(60).assign(date=pd.date_range("1850-01-01", periods=60))), out="old.xlsx"
    )
    assert read_sheet_values("old.xlsx")[1][3] == "1850-03-02"


def test_aggregate_series_have_null_id_columns():
    run = train_naive_run(
        make_long_table(np.random.default_rng(0).uniform(1, 9, (2, 60))).assign(area="n"),
        series="id",
        hierarchy=["area"],
    )
    for name in ("out.json", "out.xlsx"):
        forecaster.predict(run, out=name, wide=True)
    assert [row["id"] for row in json.loads(Path("out.json").read_text())] == [None, None, 0, 1]
    assert [row[3] for row in read_sheet_values("out.xlsx")] == ["id", None, None, 0, 1]


def test_predict_prints_wide_layout_and_rejects_unwritable_outputs(run_cli):
    train_store_run()
    assert pd.read_csv(StringIO(run_cli("predict", "latest", "--wide").out)).shape == (12, 7)
    assert ".parquet" in run_cli("predict", "latest", "--out", "out.pdf").err
    assert run_cli("predict", "latest", "--wide", "--totals").code == 2
    with pytest.raises(forecaster.InputError, match="a sheet holds 1,048,576"):
        write_workbook(pd.DataFrame({"y": np.zeros(1_048_576)}), ["y"], Path("out.xlsx"))


def test_parquet_stores_mixed_utc_offsets_as_instants():
    frames = [
        make_weekly_series(60).assign(
            id=zone, date=pd.date_range("2024-01-01", periods=60, freq="h").astype(str) + zone
        )
        for zone in ("+01:00", "+05:00")
    ]
    run = train_naive_run(pd.concat(frames), series="id")
    long = forecaster.predict(run, out="out.parquet")
    assert pd.read_parquet("out.parquet")["time"].tolist() == long["time"].tolist()
    assert forecaster.predict(run, wide=True).iloc[:, 4:].notna().sum(axis=1).tolist() == [3, 3]
