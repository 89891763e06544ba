import subprocess
import sys

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from forecaster.config.sections import Read
from forecaster.ingestion.formats import parquet
from forecaster.ingestion.sources.files import read_table
from tests.ingestion.formats.samples import DAYS, get_error, get_texts, parse_values, read_content


@pytest.mark.parametrize("index", [DAYS, list(map(str, DAYS)), pd.period_range("2024-01-01", periods=6, freq="D")])
def test_unnamed_index_of_times_is_the_time_column(index):
    frame = pd.DataFrame({"y": range(6)}, index)
    for table in (read_table(frame, Read()), read_content(frame.to_parquet(), ".parquet")):
        assert [text[:10] for text in get_texts(table, "time")] == list(map(str, DAYS))


def test_periods_are_read_in_a_new_process():
    pd.DataFrame({"y": [1]}, pd.period_range("2018-01", periods=1, freq="M")).to_parquet("data.parquet")
    code = "from forecaster.ingestion.sources.files import *; print(read_table('data.parquet', Read()).columns[0][0])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).startswith("2018-01-01")


def test_decimal_mark_applies_to_text_cells():
    frame = pd.DataFrame({"date": DAYS, "y": ["1.520"] * 6})
    for table in (read_table(frame, Read(decimal=",")), read_content(frame.to_parquet(), ".parquet", decimal=",")):
        assert parse_values(table) == [1520] * 6


def test_binary_ids_are_decoded():
    content = pd.DataFrame({"id": [b"north", "Zürich".encode(), None], "y": 1}).to_parquet()
    assert get_texts(read_content(content, ".parquet"), "id") == ["north", "Zürich", ""]


@pytest.mark.parametrize("block_cells", [7, 50, 1000])
def test_block_size_changes_no_cell(block_cells, monkeypatch):
    monkeypatch.setattr(parquet, "BLOCK_CELLS", block_cells)
    frame = pd.DataFrame({"id": list("ab") * 20, "y": pd.array([*range(39), None])}, pd.RangeIndex(5, 85, 2, name="t"))
    table, expected = read_content(frame.to_parquet(), ".parquet"), read_table(frame, Read())
    assert all(get_texts(table, name) == get_texts(expected, name) for name in ("t", "id", "y"))
    assert table.locate_row(39) == "data.parquet:40"


@pytest.mark.parametrize("uses_dictionary", [True, False])
def test_long_text_is_decoded_only_if_required_and_within_the_limit(uses_dictionary, monkeypatch):
    monkeypatch.setattr("forecaster.ingestion.base.limits.MAX_BYTES", 1 << 20)
    table = pa.table({"step": range(100), "y": range(100), "note": ["x" * 50_000] * 100})
    pyarrow.parquet.write_table(table, "data.parquet", compression="zstd", use_dictionary=uses_dictionary)
    assert read_table("data.parquet", Read(), ["y"]).column_names == ["step", "y"]
    assert get_error(read_table, "data.parquet", Read(), ["y", "note"]).code == "size_limit"
