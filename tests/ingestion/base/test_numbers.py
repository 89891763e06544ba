import numpy as np
import pandas as pd
import pytest

from forecaster.ingestion.base.numbers import has_ambiguous_marks, infer_decimal_mark, is_numeric_column, parse_numbers
from tests.ingestion.formats.samples import get_error, parse_values, read_content


def make_table(cells, separator=";", **others):
    return read_content(pd.DataFrame({"t": range(len(cells)), "y": cells, **others}).to_csv(sep=separator, index=False))


@pytest.mark.parametrize(
    "cell",
    [
        *["", "NA", "n/a", "NULL", ".", "-", "#N/A", "inf", "-1e200", "-200", "-200.0"],
        *["No Data", "n/e", "X", "***", ":", "(D)"],
    ],
)
def test_missing_spellings_become_nan(cell):
    values, _, notices = parse_numbers(make_table(["1", cell, "3"]), "y", ".", ["-200"])
    np.testing.assert_array_equal(values, [1, np.nan, 3])
    assert len(notices) == (cell in ("inf", "-1e200"))


@pytest.mark.parametrize("cells", [["unavailable", "X", "open"], ["<50", ">50"], ["SKU 1001", "ABC12"]])
def test_labels_are_not_numeric(cells):
    assert not is_numeric_column(make_table(cells), "y")


def test_value_below_a_limit_is_half_of_it_with_a_notice():
    values, _, notices = parse_numbers(make_table(["3", "<1", "< 0,5", "2,5"]), "y", ",")
    assert (values.tolist(), len(notices)) == ([3, 0.5, 0.25, 2.5], 1)


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize(
    ("template", "unit"),
    [
        ("{}", None),
        ("EUR {}", "EUR"),
        ("{} USD", "USD"),
        ("CHF{}", "CHF"),
        ("R$ {}", "R$"),
        ("{} €", "€"),
        ("{}%", "%"),
        ("{} K", "K"),
        ("{} kg", "kg"),
    ],
)
def test_formatted_amounts_round_trip(mark, template, unit):
    expected = (np.random.default_rng(0).normal(size=30) * np.geomspace(1, 1e7, 30)).round(2)
    marks = str.maketrans(".,", ".," if mark == "." else ",.")
    table = make_table([template.format(f"{value:,.2f}".translate(marks)) for value in expected])
    assert is_numeric_column(table, "y") and infer_decimal_mark(table, ["y"]) == mark
    parsed = parse_numbers(table, "y", mark)
    assert (parsed.values.tolist(), parsed.unit) == (expected.tolist(), unit)


def test_multipliers_and_accounting_signs_apply():
    assert parse_values(make_table(["1.5K", "$2M", "(3)", "4-", "TRUE"])) == [1500, 2e6, -3, -4, 1]


@pytest.mark.parametrize("row", [1, 3, 7])
@pytest.mark.parametrize(("usual", "other"), [("EUR 5", "USD 5"), ("$5", "€5"), ("5 kg", "5 lb"), ("$5 USD", "$5 CAD")])
def test_mixed_units_are_refused_with_the_line(row, usual, other):
    error = get_error(parse_values, make_table([other if index == row else usual for index in range(8)]))
    assert (error.code, error.location, error.value) == ("mixed_units", f"data.csv:{row + 2}", other)


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["1", "2"], ";", None),
        (["1.25", "2.500"], ";", "."),
        (["1.200", "2,5"], "\t", ","),
        (["1.200", "2.300"], ",", "."),
        (["1,200", "980"], ",", "."),
        (["1,200", "2,300"], ";", ","),
    ],
)
def test_cells_or_separator_determine_the_mark(cells, separator, expected):
    assert infer_decimal_mark(make_table(cells, separator), ["y"]) == expected


@pytest.mark.parametrize(
    ("cells", "separator"), [(["1.200", "2"], ";"), (["1,200", "2"], "\t"), (["1,200", "980"], ";")]
)
def test_ambiguous_mark_is_refused_unless_another_column_shows_it(cells, separator):
    table = make_table(cells, separator)
    assert has_ambiguous_marks(table, "y") and not has_ambiguous_marks(table, "t")
    for error in (get_error(infer_decimal_mark, table, ["y"]), get_error(parse_numbers, table, "y", None)):
        assert (error.code, error.setting, error.location) == ("ambiguous_decimal_mark", "read.decimal", "data.csv:2")
    assert infer_decimal_mark(make_table(cells, separator, price=["0,5", "1"]), ["y"]) == ","


@pytest.mark.parametrize("row", [0, 1, 2501, 4999])
def test_one_decisive_cell_is_found_in_any_row(row):
    table = make_table(["2,5" if index == row else "1.200" for index in range(5000)])
    assert infer_decimal_mark(table, ["y"]) == ","
    error = get_error(parse_numbers, table, "y", ".")
    assert (error.code, error.location, error.value) == ("wrong_decimal_mark", f"data.csv:{row + 2}", "2,5")


@pytest.mark.parametrize("flag", [" p", " e", " bp", " P", " (r)", " [p]", "(e)"])
@pytest.mark.parametrize("first", ["1.5", "1.5 u"])
def test_footnote_flags_are_ignored(first, flag):
    table = make_table([first, f"134.4{flag}", ": c"])
    values, unit, _ = parse_numbers(table, "y", ".")
    np.testing.assert_array_equal(values, [1.5, 134.4, np.nan])
    assert unit is None and is_numeric_column(table, "y")


@pytest.mark.parametrize("cell", ["5 k", "5 m", "5 bn", "5 B", "5 kg", "5 pcs", "5e", "5 (m)"])
def test_a_magnitude_or_unit_is_no_footnote_flag(cell):
    assert get_error(parse_values, make_table(["1", "2 p", cell])).value == cell


def test_a_flag_letter_in_every_cell_is_a_unit():
    assert parse_numbers(make_table(["1 p", "2 p"]), "y", ".").unit == "p"
