import contextlib
import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from forecaster import InputError
from forecaster.config.sections import Read
from forecaster.files import convert_to_utf8, decode_config
from forecaster.ingestion.formats import parquet
from forecaster.ingestion.sources.files import is_available, read_batches, read_table
from forecaster.ingestion.sources.fingerprint import compute_fingerprint, find_file_by_fingerprint
from tests.ingestion.formats.samples import (
    WRITERS,
    get_error,
    get_read_error,
    get_texts,
    make_random_panel,
    make_workbook,
    make_zip,
    parse_values,
    read_content,
    write_file,
)


@pytest.mark.parametrize("name", WRITERS)
def test_panel_round_trips_through_any_format(name):
    frame = make_random_panel(1)
    path = write_file(WRITERS[name](frame), f".{name}")
    for table in (read_table(path, Read(), ["y", "id"]), *read_batches(path, Read(), ["y", "id"], batch_rows=100)):
        [time_column] = table.match_columns("date") + table.match_columns("start")
        assert get_texts(table, "id") == frame["id"].tolist()
        assert [text[:10] for text in get_texts(table, time_column)] == frame["date"].tolist()
        np.testing.assert_allclose(parse_values(table), frame["y"])


@pytest.mark.parametrize("name", WRITERS)
def test_damaged_file_gives_values_or_an_input_error(name):
    content, random = WRITERS[name](make_random_panel(0)), np.random.default_rng(0)
    for _ in range(25):
        damaged = bytearray(content.encode() if isinstance(content, str) else content)
        index = random.integers(len(damaged))
        damaged[index : index + random.integers(3)] = bytes([random.choice(list(b'[]{}",:\n09 \xff'))])
        with contextlib.suppress(InputError):
            assert parse_values(read_content(bytes(damaged), f".{name}"))


@pytest.mark.parametrize(
    ("content", "suffix", "expected"),
    [
        ('{"y": 1}\n\n{"y": 2,}\n', ".jsonl", ("invalid_json", "data.jsonl:3")),
        ('{"y": 1, "t": 1}\n\n{"y": "many", "t": 2}\n', ".jsonl", ("invalid_number", "data.jsonl:3")),
        ('{"start": "2024-01-01", "y": [1, 2]}', ".json", ("unknown_frequency", None)),
        ("@attribute id string\n@data\na:1,2\nb:1,x\n", ".tsf", ("invalid_number", "data.tsf:4")),
        (make_zip({"a.csv": "t,y\n1,1\n2,many\n"}), ".zip", ("invalid_number", "data.zip/a.csv:3")),
        (gzip.compress(b"t,y\n1,1\n")[:15], ".csv.gz", ("unreadable_file", None)),
        (make_workbook([["y"], [1]])[:900], ".XLSX", ("unreadable_file", None)),
    ],
    ids=range(7),
)
def test_error_has_code_and_location(content, suffix, expected):
    assert get_read_error(content, suffix) == expected


def test_directory_or_pattern_is_one_table_whose_errors_name_the_file():
    Path("in").mkdir()
    Path("in/sales_1.csv").write_text("date,y\n2024-01-01,1.5\n2024-01-02,2\n")
    Path("in/sales_2.csv").write_text("Title\nY,Date\n3,2024-01-03\n4,2024-01-04\n")
    Path("in/sales_3.csv").write_text("date,y\n")
    for path in ("in", "in/sales_*.csv"):
        table = read_table(path, Read(), ["y"])
        assert parse_values(table) == parse_values(read_table(path, table.read_settings, ["y"])) == [1.5, 2, 3, 4]
    assert is_available("in/sales_*.csv") and not is_available("in/costs_*.csv")
    Path("in/sales_3.csv").write_text("date,y\n2024-01-05,5\n2024-01-06,oops\n")
    assert get_error(parse_values, read_table("in", Read())).location == "in/sales_3.csv:3"
    Path("in/sales_3.csv").write_text("date,z\n2024-01-05,5\n")
    error = get_error(read_table, "in", Read())
    assert (error.code, error.value) == ("different_columns", ["y", "z"])


@pytest.mark.parametrize("batch_rows", [None, 1, 5, 12, 1000])
def test_batches_keep_the_file_and_line_of_rows(batch_rows, monkeypatch):
    monkeypatch.setattr(parquet, "BLOCK_CELLS", 4)
    Path("in").mkdir()
    row_counts = {f"in/{index}.parquet": count for index, count in enumerate([3, 11, 11, 1])}
    for name, count in row_counts.items():
        pd.DataFrame({"y": range(1, count + 1)}).to_parquet(name)
    batches = list(read_batches("in", Read(), batch_rows=batch_rows))
    expected = [f"{name}:{row + 1}" for name, count in row_counts.items() for row in range(count)]
    assert all(len(batch) >= batch_rows for batch in batches[:-1])
    assert [batch.locate_row(row) for batch in batches for row in range(len(batch))] == expected
    slices = [(name, get_texts(batch, "y")[rows]) for batch in batches for name, rows in batch.get_file_slices()]
    assert [f"{name}:{text}" for name, texts in slices for text in texts] == expected


@pytest.mark.parametrize(("directory", "is_found"), [(".", True), ("a/b", True), ("a/b/c", False), (".git", False)])
def test_moved_file_is_found_two_levels_deep(directory, is_found):
    fingerprint = compute_fingerprint(path := write_file("y\n1\n"))
    Path(directory).mkdir(parents=True, exist_ok=True)
    moved = path.rename(Path(directory, "moved.csv")).resolve()
    write_file("y\n2\n")
    assert find_file_by_fingerprint(fingerprint, [Path("absent"), Path()]) == (moved if is_found else None)


def test_partition_values_keep_their_zeros():
    frame = make_random_panel(0)
    frame.to_parquet("panel", partition_cols=["id"])
    Path("panel/_SUCCESS").touch()
    assert get_texts(read_table("panel", Read(), ["y", "id"], True), "id") == frame["id"].tolist()


@pytest.mark.parametrize("suffix", [".zip", ".json.gz", ".csv.gz", ".xlsx"])
def test_limit_applies_to_the_uncompressed_size(suffix, monkeypatch):
    monkeypatch.setattr("forecaster.ingestion.base.limits.MAX_BYTES", 1 << 16)
    parts = {f"{number}.csv": "step,y\n" + "1,1\n" * 10_000 for number in range(2)}
    content = gzip.compress(b" " * 100_000) if suffix.endswith("gz") else make_zip(parts)
    assert get_error(read_content, content, suffix).code == "size_limit"


LEGACY_TEXTS = {
    "cp1252": ["T(°C)", "m²", "£m", "Zürich", "Température °C", "Barcoding US, Café"],
    "cp1250": ["Łódź Gdańsk"],
    "cp1251": ["Москва"],
    "cp1254": ["Muğla Aydın"],
    "cp932": ["大阪", "売上"],
    "gb18030": ["上海市", "华东", "北京", "收盘价"],
    "utf-8-sig": ["°"],
    "utf-16": ["大阪"],
}


@pytest.mark.parametrize("encoding", LEGACY_TEXTS)
@pytest.mark.parametrize("ascii_row_count", [0, 30_000])
def test_encoding_is_detected_wherever_the_first_non_ascii_byte_is(encoding, ascii_row_count):
    for word in LEGACY_TEXTS[encoding]:
        text = "date,y,id\n" + "2024-01-01,1,a\n" * ascii_row_count + f"2024-01-02,1,{word}\n" * 50
        assert convert_to_utf8(text.encode(encoding), "data.csv")[0].decode() == text


def test_explicit_encoding_binds():
    assert get_texts(read_content("y,id\n1,é\n", encoding="cp1252"), "id") == ["Ã©"]
    assert get_error(read_content, "y,id\n1,é\n".encode("cp1252"), encoding="utf-8").setting == "read.encoding"


def test_config_is_utf8_or_has_a_byte_order_mark():
    text = "encoding: cp1252 # é"
    assert {decode_config(text.encode(encoding), "c.yaml") for encoding in ("utf-8", "utf-8-sig", "utf-16")} == {text}
    assert get_error(decode_config, text.encode("cp1252"), "c.yaml").code == "invalid_encoding"
