import contextlib
import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forecaster import InputError
from forecaster.config.sections import Read
from forecaster.ingestion.formats import delimited
from forecaster.ingestion.formats.delimited_rows import RowParser
from forecaster.ingestion.sources.files import read_batches, read_table
from tests.ingestion.formats.samples import (
    DAYS,
    get_error,
    get_read_error,
    get_texts,
    parse_values,
    read_content,
    write_file,
)

ROWS = [("2024-01-01", "1200.5"), ("2024-01-02", "980"), ("2024-01-03", "1010.25"), ("2024-01-04", "-3")]
VALUES = [1200.5, 980, 1010.25, -3]


def format_table(header="date,y", row="{0},{1}", cells=None, end="\n"):
    rows = [row.format(date, cell) for (date, _), cell in zip(ROWS, cells or [value for _, value in ROWS], strict=True)]
    return end.join([header, *rows]) + end


EQUIVALENT_FILES = {
    "semicolons and decimal commas": format_table("date;y", "{0};{1}", ["1.200,5", "980", "1.010,25", "-3"]),
    "tabs": format_table("date\ty", "{0}\t{1}"),
    "thousands": format_table(cells=['"1,200.5"', "980", '"1,010.25"', "(3)"]),
    "spaces and currency": format_table(cells=["$1 200.5", " $980 ", "$1\u00a0010.25", "−$3"]),
    "a unit in every cell": format_table(row="{0},{1} kg"),
    "title, metadata and footer": "Sales report\nExported,2024-02-01\n\n"
    + format_table()
    + "\nSource: the shop\nTotal,3187.75\n",
    "comments and empty rows": "# note, with a comma\n" + format_table().replace("980\n", "980\n\n,\n# checked\n"),
    "units under the header": format_table("date,y\n,(kg)"),
    "a repeated header": format_table().replace("980\n", "980\ndate,y\n"),
    "declared separator": "sep=;\n" + format_table("date;y", "{0};{1}"),
    "trailing separators": format_table(row="{0},{1},"),
    "short rows": format_table("date,y,note"),
    "case and spaces in names": format_table(" DATE , Y "),
    "spaces before quotes": format_table('"date", "y"', '"{0}", "{1}"'),
    "line breaks in a cell": format_table("date,y,note", '{0},{1},"a\nb"'),
    "old Mac line ends": format_table(end="\r"),
    "newest first": "date,y\n" + "".join(f"{date},{value}\n" for date, value in reversed(ROWS)),
    "UTF-16": format_table(end="\r\n").encode("utf-16"),
    "a byte-order mark": format_table().encode("utf-8-sig"),
}


@pytest.mark.parametrize("kind", EQUIVALENT_FILES)
@pytest.mark.parametrize("required", [(), ("y",)])
def test_equivalent_files_give_the_same_values(kind, required):
    assert sorted(parse_values(read_content(EQUIVALENT_FILES[kind], required=required))) == sorted(VALUES)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (format_table(cells=["1", "12 boxes", "3", "4"]), ("invalid_number", "data.csv:3")),
        ("Title\n\n" + format_table(cells=["1", "2", "3", "oops"]), ("invalid_number", "data.csv:7")),
        (format_table(cells=["1", "1,200", "3", "4"]), ("too_many_cells", "data.csv:3")),
        (format_table("date,yy"), ("missing_column", None)),
        ("date,y\n", ("no_rows", None)),
        ("", ("empty_file", None)),
    ],
)
def test_error_has_code_and_location(content, expected):
    assert get_read_error(content) == expected


@pytest.mark.parametrize("time", ["{}", "{} Q1"])
def test_first_row_is_the_header_of_the_metadata_below_it(time):
    head = "Title,Rate\nCDID,D7G7\nDataset,MM23\nPreUnit,\nUnit,%\nRelease date,16-09-2026\nImportant notes,\n"
    rows = "".join(f"{time.format(year)},1.5\n" for year in range(1990, 2020))
    assert read_content(head + rows, required=()).column_names == ["Title", "Rate"]


@pytest.mark.parametrize("below", ["", ",degC\n", "(day),(kg)\n", "# checked, twice\n", "North\n"])
def test_row_next_to_the_data_is_the_header_of_the_metadata_above_it(below):
    content = "Station,Heathrow\n" + format_table(f"date,y\n{below}".strip())
    assert read_content(content, required=()).column_names == ["date", "y"]


@pytest.mark.parametrize("step", [1, 7])
def test_serial_dates_are_a_header_without_required_columns(step):
    header = ["id", *map(str, range(44000, 44000 + 8 * step, step))]
    content = ",".join(header) + "\nnorth,3,1,4,1,5,9,2,6\nsouth,2,7,1,8,2,8,1,8\n"
    assert read_content(content, required=()).column_names == header


def test_cumulative_values_in_the_serial_range_are_not_a_header():
    rows = [",".join(map(str, range(start, start + 80, 10))) for start in (44000, 45000, 46000)]
    assert read_content("\n".join(rows), required=()).read_settings.header == 0


def test_explicit_header_and_separator_bind():
    assert parse_values(read_content("1|2\n3|4\n", header=0, separator="|"), "column2") == [2, 4]
    assert get_error(read_content, format_table(), header=9).setting == "read.header"


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("line_count", [1, 2, 5, 30])
def test_multiline_cells_and_headers_keep_values_and_lines(separator, line_count):
    random = np.random.default_rng(line_count)
    notes = ["\n".join(["Checked", *random.choice(["", "a, b", "c; 1", '5" pipe', "1,2"], line_count)]) for _ in DAYS]
    frame = pd.DataFrame({"date": DAYS, "note": notes, "Units\nsold": range(6)})
    table = read_content("Title\n\n" + frame.to_csv(sep=separator, index=False), required=())
    assert table.column_names == ["date", "note", "Units sold"]
    assert (table.read_settings.separator, table.read_settings.header) == (separator, 3)
    assert table.get_column("note").to_pylist() == notes
    assert table.line_numbers.tolist() == [5 + row * (line_count + 1) for row in range(6)]


@pytest.mark.parametrize(("row_count", "later"), [(20, "ok"), (20, '"quoted"'), (30_000, "ok"), (11, "ok")])
def test_unclosed_quote_is_refused_with_its_line(row_count, later):
    notes = ["ok"] * 10 + ['"big order'] + [later] * (row_count - 11)
    content = "step,y,note\n" + "\n".join(f"{step},1,{note}" for step, note in enumerate(notes))
    assert get_read_error(content) == ("unclosed_quote", "data.csv:12")


def test_irregular_record_sends_only_its_segment_to_the_csv_module(monkeypatch):
    results, parse = [], RowParser._parse_with_csv
    monkeypatch.setattr(RowParser, "_parse_with_csv", lambda *args: results.append(parse(*args)) or results[-1])
    rows = [f"{step},{step % 7}.25,ok" for step in range(60_000)]
    rows[30_000] = '30000,5.25,"two\nlines"'
    text = "\n".join(["date,y,note", *rows, "Source: the sales system", ""])
    assert parse_values(read_content(text)) == [step % 7 + 0.25 for step in range(60_000)]
    assert sum(len(table) for table, _ in results) < 5000
    assert get_read_error(text.replace("\n50000,6.25", "\n50000,6.2x")) == ("invalid_number", "data.csv:50003")


@pytest.mark.parametrize("seed", range(6))
def test_streamed_batches_have_the_rows_and_lines_of_the_whole_file(seed, monkeypatch):
    random = np.random.default_rng(seed)
    for name, size in {"BLOCK_BYTES": 25_000, "MAX_REPORT_BYTES": 30_000, "MAX_RECORD_BYTES": 20_000}.items():
        monkeypatch.setattr(delimited, name, size + int(random.integers(1000)))
    times = pd.date_range("2024", periods=4000, freq="61s")
    notes = random.choice(["ok", '"a\n\nb"', '5" pipe'], 4000, p=[1 - seed / 10, seed / 20, seed / 20])
    rows = [f"{times[row]},{row}.5,{notes[row]},{'Zürich' if row > 3000 else 'Bern'}" for row in range(4000)]
    content = "\r\n".join(["date,y,note,id", *rows, ",5,Total,"]).encode("cp1252")
    path = write_file(gzip.compress(content), ".csv.gz") if seed % 2 else write_file(content)
    whole = read_table(path, Read())
    batches = list(read_batches(path, Read(), ["y", "date", "id"], True, batch_rows=700))
    assert len(batches) > 2 and all(len(batch) >= 700 for batch in batches[:-1])
    assert [value for batch in batches for value in parse_values(batch)] == [row + 0.5 for row in range(4000)]
    assert [text for batch in batches for text in get_texts(batch, "id")] == get_texts(whole, "id")
    assert np.concatenate([batch.line_numbers for batch in batches]).tolist() == whole.line_numbers.tolist()
    assert [batches[0].get_column(name).type for name in ("date", "note")] == [pa.timestamp("us"), pa.null()]
    assert batches[-1].read_settings.encoding == "cp1252"


def test_decimal_comma_prevents_typing_a_point():
    assert get_read_error("y;z\n1.498;1\n1.5;1\n", decimal=",") == ("wrong_decimal_mark", "data.csv:3")
    assert parse_values(read_content("y;z\n1.498;1\n15;1\n", decimal=",")) == [1498, 15]


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*'\n\n\n  ,;1ay"#', "\n\n", "   ", "2020", "NA", "date"]), max_size=50))
def test_any_text_gives_values_or_an_input_error(pieces):
    with contextlib.suppress(InputError):
        table = read_content("".join(pieces))
        assert table.line_numbers.max() <= "".join(pieces).count("\n") + 1
        assert parse_values(table)
