"""Tables with the times across the columns."""

import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forecaster.config.load import validate_settings
from forecaster.config.sections import Read
from forecaster.errors import InputError
from forecaster.ingestion.dataset import load_dataset
from forecaster.ingestion.inference.wide_layout import propose_wide_settings
from forecaster.ingestion.sources.files import read_table

MONTHS = pd.date_range("2020-01-01", periods=12, freq="MS")
MONTH_NAMES = list(MONTHS.strftime("%b"))
DAYS = [["2020-01-01"], ["2020-01-02"]]
FUZZ_HEADERS = [
    *MONTH_NAMES[:4],
    "Q1",
    "2001",
    "2002",
    "2003",
    "1:00",
    "0:00",
    "25:99",
    "d1",
    "d2",
    "Year",
    "",
    "1/2/20",
    "y",
]
FUZZ_CELLS = ["", "1", "2.5", "a", "2019", "2019-20", "2020-01-01", "Total", "#"]


def write_wide_table(headers, rows=(("a",), ("b",)), id_columns=("id",), above="", below="", path="d.csv"):
    """The cells count up from 101 in the first row, from 201 in the second, and so on."""
    lines = [[*id_columns, *headers]]
    lines += [[*row, *(100 * number + 1 + np.arange(len(headers)))] for number, row in enumerate(rows, 1)]
    Path(path).write_text(above + "".join(",".join(map(str, line)) + "\n" for line in lines) + below)
    return path


def load_twice(data, **config):
    """Load `data`, and check that the resolved config loads the same panel."""
    dataset = load_dataset(validate_settings({"target": "y", **config}), data)
    reloaded = load_dataset(validate_settings(dataset.experiment.to_dict()), data)
    assert reloaded.experiment == dataset.experiment and reloaded.experiment.time
    np.testing.assert_array_equal(reloaded.panel.targets, dataset.panel.targets)
    return dataset


def get_time_range(dataset):
    return tuple(str(dataset.panel.format_time(0, row)) for row in (0, dataset.panel.observed_lengths[0] - 1))


@pytest.mark.parametrize(
    ("headers", "first", "last"),
    [
        (MONTHS.strftime("%b-%y"), "2020-01-01", "2020-12-01"),
        (MONTHS.strftime("%Y%m"), "2020-01-01", "2020-12-01"),
        (MONTHS.strftime("%YM%m"), "2020-01-01", "2020-12-01"),
        (MONTHS.strftime("X%Y.%m.%d"), "2020-01-01", "2020-12-01"),
        (MONTHS.strftime("Output_%Y_%m"), "2020-01-01", "2020-12-01"),
        (pd.date_range("2020-01-25", periods=12).strftime("%d/%m/%Y"), "2020-01-25", "2020-02-05"),
        (pd.date_range("2020-01-25", periods=12, freq="h"), "2020-01-25 00:00:00", "2020-01-25 11:00:00"),
        (pd.period_range("2020", periods=12, freq="Q"), "2020-01-01", "2022-10-01"),
        (range(2001, 2013), "2001-01-01", "2012-01-01"),
        ([f"{year} [YR{year}]" for year in range(2001, 2013)], "2001-01-01", "2012-01-01"),
        ([f"Output {year}" for year in range(2001, 2013)], "2001-01-01", "2012-01-01"),
        ([f"{year}-{year - 1999:02}" for year in range(2000, 2012)], "2000-01-01", "2011-01-01"),
        (range(1, 13), "1", "12"),
        ([f"W{step}" for step in range(12)], "0", "11"),
        ([f"d_{step}" for step in range(1901, 1913)], "1901", "1912"),
    ],
)
@pytest.mark.parametrize("above", ["", "Sales report\nUpdated,2021-01-05\n\n"])
def test_headers_that_are_times_are_found(headers, first, last, above):
    dataset = load_twice(write_wide_table(list(headers), above=above), series="id")
    assert dataset.experiment.wide and get_time_range(dataset) == (first, last)
    assert dataset.panel.targets.ravel().tolist() == [*range(101, 113), *range(201, 213)]
    assert propose_wide_settings(read_table("d.csv", Read()))["series"] == ["id"]


@pytest.mark.parametrize(
    ("headers", "id_columns", "rows", "first", "last"),
    [
        (MONTH_NAMES, ["Year"], [[2019], [2020]], "2019-01-01", "2020-12-01"),
        (range(1, 13), ["Year"], [[2019], [2020]], "2019-01-01", "2020-12-01"),
        (["Q1", "Q2", "Q3", "Q4"], [""], [[2019], [2020]], "2019-01-01", "2020-10-01"),
        (MONTH_NAMES[3:] + MONTH_NAMES[:3], ["FY"], [["2019-20"], ["2020-21"]], "2019-04-01", "2021-03-01"),
        ([f"{h}:00" for h in range(24)], ["Date"], DAYS, "2020-01-01 00:00", "2020-01-02 23:00"),
        ([f"{h % 24}:00" for h in range(1, 25)], ["Date"], [["2020-01-01"]], "2020-01-01 01:00", "2020-01-02 00:00"),
        (range(1, 25), ["year", "month", "day"], [[2020, 1, 1]], "2020-01-01 01:00", "2020-01-02 00:00"),
        (range(1, 49), ["Date"], DAYS, "2020-01-01 00:00", "2020-01-02 23:30"),
        (range(1, 32), ["Year", "Month"], [[2020, 7], [2020, 8]], "2020-07-01", "2020-08-31"),
    ],
)  # fmt: skip
def test_time_columns_complete_the_headers(headers, id_columns, rows, first, last):
    dataset = load_twice(write_wide_table(list(headers), rows, id_columns))
    assert get_time_range(dataset)[0].startswith(first) and get_time_range(dataset)[1].startswith(last)
    assert len(dataset.panel.targets) == len(headers) * len(rows) and (np.diff(dataset.panel.targets.ravel()) > 0).all()


@pytest.mark.parametrize(
    ("headers", "parts", "first"),
    [
        (range(2001, 2004), MONTH_NAMES, "2001-01-01"),
        (pd.date_range("2020-01-01", periods=3).date, [f"{hour}:00" for hour in range(24)], "2020-01-01 00:00:00"),
    ],
)
def test_the_finer_part_may_run_down_the_rows(headers, parts, first):
    dataset = load_twice(write_wide_table(list(headers), [[part] for part in parts], [""]))
    assert get_time_range(dataset)[0] == first and dataset.panel.targets[[0, 1, len(parts)], 0].tolist() == [
        101,
        201,
        102,
    ]


def test_totals_and_notes_are_not_data():
    headers = ["Jan 2020", "Feb 2020", "Mar 2020", "Q1 2020", "Apr 2020", "May 2020", "2020 Total", "Margin"]
    dataset = load_twice(
        write_wide_table(headers, [["a"], ["b"], ["Total"]], below="\nSource: our books\n"), aggregate="sum"
    )
    assert dataset.panel.targets.ravel().tolist() == [302, 304, 306, 310, 312]
    assert "skipped Q1 2020, 2020 Total, Margin" in dataset.notices[0] and "line 4" in dataset.notices[1]


def test_the_target_chooses_among_runs():
    path = write_wide_table([f"{name}_{year}" for year in range(2001, 2005) for name in ("cost", "sales")])
    assert load_twice(path, series="id", target="sales").panel.targets[:4].ravel().tolist() == [102, 104, 106, 108]


def test_attributes_are_static_covariates_or_a_hierarchy():
    rows = [["", "Chad", "Africa", 1.5], ["Perth", "Australia", "Oceania", 2.5], ["", "Fiji", "Oceania", 3.5]]
    path, series = write_wide_table(MONTHS.date, rows, ["state", "country", "region", "lat"]), ["state", "country"]
    panel = load_twice(path, series=series, covariates={"static": ["lat", "region"]}).panel
    assert panel.ids == ["/Chad", "/Fiji", "Perth/Australia"] and panel.static["lat"].tolist() == [1.5, 3.5, 2.5]
    panel = load_twice(path, series=series, hierarchy=["region"]).panel
    assert sorted(panel.targets[panel.offsets[:-1], 0]) == [101, 101, 201, 301, 502, 603]


@pytest.mark.parametrize(
    ("headers", "rows", "config", "expected"),
    [
        (range(2001, 2005), [["a"], ["b"]], {}, {"code": "duplicate_series", "location": "d.csv:3"}),
        (range(2001, 2005), [["a"], [""]], {"series": "id"}, {"location": "d.csv:3"}),
        (range(2001, 2005), [["a"]], {"series": "code"}, {"code": "missing_column", "value": "code"}),
        (MONTH_NAMES, [["a"]], {"series": "id"}, {"code": "incomplete_time_header", "setting": "time"}),
        (
            MONTH_NAMES[3:] + MONTH_NAMES[:3],
            [[2019], [2020]],
            {"wide": True, "time": "id"},
            {"code": "ambiguous_fiscal_year"},
        ),
        ([f"{h % 24}:00" for h in range(6, 30)], DAYS, {"time": "id"}, {"code": "headers_pass_midnight"}),
        (["Jan-20", "Feb-20", "Feb-20", "Apr-20"], [["a"]], {"series": "id"}, {"code": "duplicate_time_header"}),
        (
            ["Jan-20", "Fbe-20", "Mar-20", "Apr-20"],
            [["a"]],
            {"series": "id"},
            {"value": "Fbe-20", "location": "d.csv:1"},
        ),
        ([f"{day}-Jan" for day in range(1, 20)], [["a"]], {"series": "id"}, {"value": "1-Jan"}),
        (["x", "z"], [["a"]], {"wide": True}, {"code": "no_time_headers", "setting": "wide"}),
        (range(2001, 2005), [["a"]], {"series": "id", "wide": False}, {"code": "missing_column", "value": "y"}),
    ],
)
def test_an_ambiguous_time_or_series_is_refused(headers, rows, config, expected):
    with pytest.raises(InputError) as error:
        load_twice(write_wide_table(list(headers), rows), **config)
    assert expected.items() <= vars(error.value).items()


def test_an_invalid_cell_is_located_by_line_and_column():
    with pytest.raises(InputError) as error:
        load_twice(write_wide_table(range(2001, 2005), above="Title\n\n", below="0,1,many,3,4\n"), series="id")
    assert (error.value.location, error.value.value) == ("d.csv:6 (column 2002)", "many")


@pytest.mark.parametrize("first", [25_000, 36_526, 45_000])
@pytest.mark.parametrize("step", [1, 7])
@pytest.mark.parametrize("wide", [True, None])
def test_serial_dates_as_headers_need_a_date_format(first, step, wide):
    path = write_wide_table(range(first, first + 12 * step, step))
    with pytest.raises(InputError) as error:
        load_twice(path, series="id", wide=wide)
    assert (error.value.setting, error.value.value) == ("read.date_format", str(first))
    expected = {"excel": f"{pd.Timestamp('1899-12-30') + pd.Timedelta(days=first):%F}", "steps": str(first)}
    for date_format, time in expected.items():
        assert get_time_range(load_twice(path, series="id", wide=wide, read={"date_format": date_format}))[0] == time


def test_typed_numbers_keep_their_values_beside_text():
    frame = pd.DataFrame({"id": ["a"], 2001: [1.101], 2002: ["2,5"], 2003: [3], 2004: [-0.125]})
    assert load_twice(frame, series="id").panel.targets.ravel().tolist() == [1.101, 2.5, 3, -0.125]


def test_one_column_of_a_wide_table_gets_a_notice():
    path = write_wide_table(MONTH_NAMES, [[year] for year in range(2001, 2020)], ["Year"])
    assert "wide: true" in load_twice(path, target="Jan").notices[0]
    assert not load_twice(path, target="Jan", wide=False).notices


@pytest.mark.parametrize(
    "headers",
    [range(2001, 2013), [f"sensor{n}" for n in range(24)], ["Margin", "Market", "Output"], ["Q1", "Q2", "Q3"]],
)
def test_a_mistyped_target_does_not_make_a_long_table_wide(headers):
    path = write_wide_table(list(headers), [[day] for day in MONTHS.date], ["date"])
    assert propose_wide_settings(read_table(path, Read())) is None
    for config in ({}, {"time": "date"}):
        with pytest.raises(InputError) as error:
            load_twice(path, **config)
        assert (error.value.code, error.value.value) == ("missing_column", "y")


def test_predict_takes_more_columns_only_new_ones_or_long_rows(run_cli):
    days = pd.date_range("2020-01-01", periods=70).date
    Path("c.yaml").write_text(f"{{dataset: {write_wide_table(days[:60])}, target: y, series: id, model: naive}}")
    assert run_cli("train", "c.yaml").code == 0
    write_wide_table(days, path="more.csv"), write_wide_table(days[60:61], path="one.csv")
    Path("long.csv").write_text("id,day,y\na,2020-03-01,7\nb,2020-03-01,8\n")
    for path, expected in [
        ("more.csv", ["2020-03-11", 170]),
        ("one.csv", ["2020-03-02", 101]),
        ("long.csv", ["2020-03-02", 7]),
    ]:
        result = run_cli(
            "predict",
            "--run",
            next(Path("runs").glob("*/config.yaml")).parent,
            "--data",
            path,
            "--accept",
            "--out",
            "f.csv",
            "--force",
        )
        assert result.code == 0, result.err
        assert pd.read_csv("f.csv").set_index("series").loc["a", ["time", "forecast"]].tolist() == expected


@settings(max_examples=16)
@given(
    st.integers(0, 999), st.sampled_from(["D", "MS", "W", "h"]), st.sampled_from(["frame", "csv", "parquet", "xlsx"])
)
def test_a_panel_written_wide_reads_as_it_does_long(seed, frequency, kind):
    rng = np.random.default_rng(seed)
    times = pd.date_range(datetime.date(2020, 1, 1), periods=rng.integers(12, 30), freq=frequency)
    values = rng.normal(0, 50, (rng.integers(1, 6), len(times))).round(2)
    values[:, 3:-1][rng.random(values[:, 3:-1].shape) < 0.1] = np.nan
    wide = pd.DataFrame(values, pd.Index([f"s{n}" for n in rng.permutation(len(values))], name="id"), times)
    data = wide = wide.iloc[:, :: rng.choice([1, -1])]
    if kind != "frame":
        getattr(wide.rename(columns=str) if kind == "parquet" else wide, f"to_{kind.replace('xlsx', 'excel')}")(
            data := f"d.{kind}"
        )
    actual, expected = (
        load_twice(source, series="id").panel
        for source in (data, wide.stack().rename("y").rename_axis(["id", "date"]).reset_index())
    )
    assert (actual.ids, actual.timeline, actual.start_positions.tolist()) == (
        expected.ids,
        expected.timeline,
        expected.start_positions.tolist(),
    )
    np.testing.assert_array_equal(actual.targets, expected.targets)


@settings(max_examples=80)
@given(
    st.lists(st.sampled_from(FUZZ_HEADERS), max_size=7),
    st.lists(st.lists(st.sampled_from(FUZZ_CELLS), max_size=8), max_size=4),
    st.sampled_from([{}, {"series": "id"}, {"time": "id"}, {"aggregate": "sum"}]),
    st.sampled_from([True, None]),
)  # fmt: skip
def test_any_table_is_read_or_refused(headers, rows, config, wide):
    Path("d.csv").write_text("\n".join(map(",".join, [["id", *headers], *rows])))
    try:
        dataset = load_dataset(validate_settings({"target": "y", "wide": wide, **config}), "d.csv")
    except InputError as error:
        assert error.code
    else:
        assert len(dataset.panel.targets)


def test_init_writes_a_config_that_check_accepts(run_cli):
    assert (
        run_cli("init", write_wide_table(pd.date_range("2020-01-01", periods=60).date), "--target", "units").code == 0
    )
    result = run_cli("check", "d.yaml")
    assert result.code == 0 and "2 by id" in result.out and "wide: true" in Path("d.yaml").read_text()


@pytest.mark.parametrize("header_format", ["{:%b %Y} {}", "{1} {0:%b %Y}", "{:%Y-%m}_{}"])
def test_headers_may_name_a_measure_beside_every_month(header_format):
    months = pd.date_range("2021-01-01", periods=14, freq="MS")
    cells = {
        header_format.format(month, name): [month.month * size, 1]
        for month in months
        for name, size in [("Budget", 2), ("Actual", 3)]
    }
    panel = load_dataset(
        validate_settings({"series": "id", "target": "Actual"}), pd.DataFrame({"id": ["a", "b"]} | cells)
    ).panel
    assert panel.targets[:14, 0].tolist() == (3 * months.month).tolist()


def test_a_pivot_tables_subtotals_are_no_series():
    labels = {"region": ["North", "North", "North Total", "South"], "item": ["Mint", "Mint Total", "", "Mint"]}
    frame = pd.DataFrame(labels | {f"2024-0{month}": [1, 2, 3, 4] for month in range(1, 7)})
    panel = load_dataset(validate_settings({"series": ["region", "item"], "target": "y"}), frame).panel
    assert panel.ids == ["North/Mint", "North/Mint Total", "South/Mint"]
