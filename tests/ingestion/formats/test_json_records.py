import contextlib
import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forecaster import InputError
from tests.ingestion.formats.samples import get_texts, parse_values, read_content


@settings(max_examples=150)
@given(
    st.recursive(
        st.sampled_from([None, True, 1, 2.5, 1e999, 10**30, "", "2024-01-01", "2024-01-02", "D", [1, 2, 3, 4, 5]]),
        lambda inner: (
            st.lists(inner, max_size=3)
            | st.dictionaries(st.sampled_from(["y", "date", "start", "freq", "columns", "data", "0"]), inner)
        ),
        max_leaves=12,
    )
)
def test_any_json_gives_values_or_an_input_error(document):
    with contextlib.suppress(InputError):
        assert parse_values(read_content(json.dumps(document), ".json"))


@pytest.mark.parametrize(
    ("start", "frequency", "expected"),
    [
        ("2024-01-31", "M", "2024-05-31"),
        ("2024-01-15", "Q", "2025-01-15"),
        ("2024-01-04", "B", "2024-01-10"),
        ("2024-01-04", "W", "2024-02-01"),
        ("2024-01-04 10:30+02:00", "h", "2024-01-04 14:30+02:00"),
    ],
)
def test_list_times_count_from_the_start(start, frequency, expected):
    table = read_content(json.dumps({"start": start, "y": [1, 2, None, 4, 5], "freq": frequency}), ".jsonl")
    assert pd.Timestamp(get_texts(table, "start")[-1]) == pd.Timestamp(expected)
