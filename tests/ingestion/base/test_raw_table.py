import numpy as np

from tests.ingestion.formats.samples import get_error, get_texts, read_content


def test_cache_is_dropped_only_when_rows_are_removed():
    table = read_content("y\n1\n2\n")
    table.cache["key"] = 1
    assert table.take(np.array([True, True])).cache == {"key": 1}
    assert table.take(np.array([True, False])).cache == {}


def test_missing_column_error_has_its_name():
    error = get_error(read_content("y\n1\n").resolve_columns, {"target": ["Y"], "series": ["shop"]})
    assert (error.code, error.setting, error.value) == ("missing_column", "series", "shop")


def test_padding_is_trimmed_from_text():
    assert get_texts(read_content("y,id\n1,north\0\0\n2,north \n"), "id") == ["north", "north"]
