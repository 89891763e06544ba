"""Sample files, and short ways to read them without the rest of the loader."""

import gzip
import io
import json
import zipfile
from datetime import date
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from forecaster import InputError
from forecaster.config.sections import Read
from forecaster.ingestion.base.numbers import infer_decimal_mark, parse_numbers
from forecaster.ingestion.formats.non_data_rows import drop_non_data_rows
from forecaster.ingestion.sources.files import read_table

DAYS = [date(2024, 1, day) for day in range(1, 7)]


def write_file(content, suffix=".csv"):
    path = Path(f"data{suffix}")
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read_content(content, suffix=".csv", required=("y",), **read):
    return read_table(write_file(content, suffix), Read(**read), required)


def get_texts(table, name):
    column = table.get_text_column(table.match_columns(name)[0])
    return column.texts.take(column.codes).to_pylist()


def parse_values(table, name="y", missing_values=()):
    """Return the numbers of the data rows. The time column is `date`, if there is one."""
    name = table.resolve_columns({"target": [name]})[name]
    table = drop_non_data_rows(table, table.match_columns("date"), [name])
    return parse_numbers(table, name, infer_decimal_mark(table, [name], missing_values), missing_values).values.tolist()


def get_error(function, *arguments, **options):
    with pytest.raises(InputError) as caught:
        function(*arguments, **options)
    return caught.value


def get_read_error(content, suffix=".csv", **options):
    """Return the code and location of the error from reading `content` and parsing its column y."""
    error = get_error(lambda: parse_values(read_content(content, suffix, **options)))
    return error.code, error.location


def make_workbook(*sheets, hidden=(), cells=None):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for index, rows in enumerate(sheets):
        sheet = book.create_sheet(f"s{index}")
        sheet.sheet_state = "hidden" if index in hidden else "visible"
        for row in rows:
            sheet.append(list(row))
        for reference, value in (cells or {}).items():
            sheet[reference] = value
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def make_sheet_rows(cells):
    return [["date", "y"], *zip(DAYS, cells, strict=True)]


def make_zip(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def make_open_document(frame):
    def format_cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    rows = "".join(
        f"<table:table-row>{''.join(map(format_cell, row))}</table:table-row>" for row in [frame, *frame.values]
    )
    body = f'<office:spreadsheet><table:table table:name="s">{rows}</table:table></office:spreadsheet>'
    return make_zip(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest:manifest/>",
            "content.xml": f"<office:document-content><office:body>{body}</office:body></office:document-content>",
        }
    )


def group_into_lists(frame):
    return frame.groupby("id").agg(list).reset_index()


def format_tsf(frame):
    head = "# note\n@attribute id string\n@attribute start date\n@frequency daily\n@data\n"
    rows = group_into_lists(frame).itertuples()
    return head + "".join(f"{row.id}:{row.date[0]} 00-00-00:{','.join(map(str, row.y))}\n" for row in rows)


def group_with_starts(frame):
    return (
        group_into_lists(frame)
        .assign(date=lambda rows: rows["date"].str[0], freq="D")
        .rename(columns={"date": "start"})
    )


WRITERS = {
    "records.json": lambda frame: frame.to_json(orient="records", indent=1),
    "columns.json": lambda frame: frame.to_json(),
    "index.json": lambda frame: frame.to_json(orient="index"),
    "split.json": lambda frame: frame.to_json(orient="split"),
    "table.json": lambda frame: frame.to_json(orient="table"),
    "arrays.json": lambda frame: json.dumps([list(frame), *frame.values.tolist()]),
    "nested.json": lambda frame: json.dumps({"units": {"y": "kg"}, "daily": frame.to_dict("list")}),
    "paged.json": lambda frame: json.dumps([{"page": 1}, frame.to_dict("records")]),
    "lines.jsonl": lambda frame: frame.to_json(orient="records", lines=True),
    "lines.jsonl.gz": lambda frame: gzip.compress(frame.to_json(orient="records", lines=True).encode()),
    "starts.jsonl": lambda frame: group_with_starts(frame).to_json(orient="records", lines=True),
    "starts.csv": lambda frame: group_with_starts(frame).to_csv(index=False),
    "starts.parquet": lambda frame: group_with_starts(frame).to_parquet(),
    "lists.parquet": lambda frame: group_into_lists(frame.astype({"date": "M8[ns]"})).to_parquet(),
    "monash.tsf": format_tsf,
    "book.xlsx": lambda frame: make_workbook([frame, *frame.values]),
    "book.ods": make_open_document,
    "one.zip": lambda frame: make_zip({"README.txt": "Hello", "in/a.csv": frame.to_csv(index=False)}),
    "mixed.zip": lambda frame: make_zip(
        {
            "a.parquet": frame[:4].to_parquet(),
            "b.xlsx": make_workbook([frame, *frame.values[4:]]),
            "__MACOSX/a.csv": "x",
        }
    ),
}


def make_random_panel(seed):
    numbers = np.random.default_rng(seed).integers(1001, 9999, 12) / 1000
    return pd.DataFrame({"id": ["007"] * 6 + ["012"] * 6, "date": list(map(str, DAYS)) * 2, "y": numbers})
