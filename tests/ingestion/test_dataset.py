import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forecaster import InputError
from tests.helpers import format_future_times, load_content

FUZZ_CELLS = [
    *["", "y", "date", "NA", "x", '"', "#", "Total", "\0"],
    *["1", "2.5", "1,5", "-5", "٣", "1e999", "99999999999999999"],
    *["2024-01-01", "2024-01-02", "03/01/24", "10:00", "2024", "Jan 5", "Q1 24"],
    *["2024-01-01T10:00+02:00", "9999-12-31", "0001-01-01"],
]
FUZZ_SETTINGS = [
    {},
    {"time": False},
    {"aggregate": "sum", "frequency": "M"},
    {"series": "id"},
    {"timezone": "Europe/Berlin"},
    {"time": ["date", "id"]},
]


def load_times(times, **options):
    """Load a dataset whose value at each of `times` is the row's index."""
    return load_content("date,y\n" + "".join(f"{time},{index}\n" for index, time in enumerate(times)), **options)


def test_duplicate_times_late_in_a_panel_need_aggregate():
    rows = [f"s{series},2024-01-0{day},1\n" for series in range(150) for day in [1, 2, 3, 4] + [2] * (series >= 100)]
    content = "id,date,y\n" + "".join(rows)
    with pytest.raises(InputError) as error:
        load_content(content, series="id")
    assert (error.value.code, error.value.setting) == ("duplicate_time", "aggregate")
    assert load_content(content, series="id", aggregate="sum").panel.targets[-4:, 0].tolist() == [1, 2, 1, 1]


@pytest.mark.parametrize("frequency", ["M", "H", "B"])
def test_frequency_that_contradicts_the_rows_is_refused(frequency):
    with pytest.raises(InputError) as error:
        load_times(pd.date_range("2024-01-01", periods=91), frequency=frequency)
    assert error.value.code in ("frequency_mismatch", "off_grid_time")
    assert error.value.setting in ("frequency", "aggregate")


@pytest.mark.parametrize("frequency", ["MS", "ME", "QE"])
def test_calendar_sums_match_pandas(frequency):
    times = pd.date_range("2024-01-01", periods=91)
    expected = pd.Series(range(91), times).resample(frequency).sum()
    panel = load_times(times, frequency=frequency, aggregate="sum").panel
    assert panel.targets[:, 0].tolist() == expected.tolist()
    assert panel.format_time(0, 0) == str(expected.index[0].date())


@pytest.mark.parametrize("frequency", ["YS-APR", "YE-JUN", "QS-FEB", "QE-NOV", "QS-OCT"])
def test_fiscal_sums_match_pandas(frequency):
    times = pd.date_range("2015-01-01", periods=100, freq="MS")
    groups = pd.Series(range(100), times).resample(frequency)
    expected = groups.sum()[groups.size() == groups.size().max()]
    panel = load_times(times, frequency=frequency, aggregate="sum").panel
    assert panel.targets[: panel.observed_lengths[0], 0].tolist() == expected.tolist()
    assert panel.format_time(0, 0) == str(expected.index[0].date())


@pytest.mark.slow
@settings(max_examples=400)
@given(
    st.lists(st.lists(st.sampled_from(FUZZ_CELLS), max_size=4), max_size=7),
    st.sampled_from(",;\t"),
    st.sampled_from(FUZZ_SETTINGS),
)
def test_any_table_gives_a_panel_or_an_input_error(rows, separator, options):
    with contextlib.suppress(InputError):
        dataset = load_content("\n".join(separator.join(row) for row in [["date", "y", "id"], *rows]), **options)
        assert not np.isinf(dataset.panel.targets).any()
        assert format_future_times(dataset)


@pytest.mark.slow
@settings(max_examples=100)
@given(st.binary(max_size=200), st.sampled_from([".csv", ".gz", ".xlsx", ".parquet"]))
def test_any_bytes_give_a_panel_or_an_input_error(content, suffix):
    with contextlib.suppress(InputError):
        assert len(load_content(content, suffix).panel.targets)
