"""Conversion of the text labels in a run's tables to timestamps and indices."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from forecaster.core.panel import Panel

TIME_COLUMNS = ("origin", "time", "start", "end")
SCENARIO_COLUMN = "scenario"
UTC_OFFSET_SUFFIX_PATTERN = r"[+-]\d\d:\d\d$"


def make_categorical(codes: np.ndarray, labels: Sequence[str]) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, pd.Index(labels, dtype="str"))


def find_name_indices(queries: Collection[str], names: Iterable[str]) -> np.ndarray:
    """Return the index in `names` of each of `queries`, or -1 where it is absent."""
    index_by_name = {name: index for index, name in enumerate(names)}
    return np.fromiter((index_by_name.get(name, -1) for name in queries), np.int64, len(queries))


def find_categorical_indices(names: list[str], labels: pd.Series) -> np.ndarray:
    """Return the index in `names` of each row of the categorical `labels`, or -1 where it is absent."""
    return np.asarray(find_name_indices(labels.cat.categories.tolist(), names)[labels.cat.codes])


def parse_time_labels(labels: pd.Series, zone: str | None = None, wall_clock: bool = False) -> pd.Index:
    """Parse the labels that `Timeline.format_positions` writes.

    Args:
        labels: A categorical series of ISO 8601 times or integer steps.
        zone: The time zone to convert times with a UTC offset to. If None, each keeps its own offset.
        wall_clock: If true, drop UTC offsets and return naive local times.
    Returns:
        One timestamp or integer per label.
    """
    return pd.Index(_parse_categorical_times(labels.array, zone, wall_clock))


def _parse_categorical_times(labels: pd.Categorical, zone: str | None, wall_clock: bool = False) -> Any:
    is_used = np.bincount(labels.codes, minlength=len(labels.categories)) > 0
    texts = pa.array(labels.categories.array, pa.large_string()).filter(is_used)
    if pc.all(pc.match_substring_regex(texts, r"^-?\d+$"), min_count=0).as_py():
        values = texts.cast(pa.int64()).to_numpy()
    elif (naive_texts := pc.replace_substring_regex(texts, UTC_OFFSET_SUFFIX_PATTERN, "")).equals(texts) or wall_clock:
        values = naive_texts.cast(pa.timestamp("us")).to_numpy()
    elif zone:
        values = pd.to_datetime(texts.to_pylist(), format="ISO8601", utc=True).as_unit("us").tz_convert(zone)
    else:
        values = pd.Index(list(map(pd.Timestamp, texts.to_pylist())))
    return values.take((np.cumsum(is_used) - 1)[labels.codes])


def restore_column_types(frame: pd.DataFrame, panel: Panel) -> pd.DataFrame:
    """Convert a stored forecast table to the column types of the Python API.

    Args:
        frame: A table with a `forecast` column, whose text columns are categorical.
        panel: The source of the time zone and of the types of the id columns.
    Returns:
        A table with parsed times, and with ids of the type that they have in the user's data.
    """
    columns = dict(frame.items())
    key_columns = panel.keys.keys() & list(columns)[list(columns).index("forecast") :]
    for name, column in columns.items():
        if not isinstance(labels := column.array, pd.Categorical):
            continue
        if name in TIME_COLUMNS and name not in key_columns:
            columns[name] = _parse_categorical_times(labels, panel.timeline.display_zone)
            continue
        texts = labels.categories.astype("str", copy=False).array
        codes = labels.codes
        is_id = name in key_columns and not (name == "level" and panel.levels)
        if is_id:
            codes = np.where(codes == find_name_indices([""], texts.tolist())[0], -1, codes)
        columns[name] = texts.take(codes, allow_fill=True)
        if is_id and isinstance(panel.keys[name][-1], int):
            columns[name] = columns[name].astype("Int64" if panel.levels else "int64")
    return pd.DataFrame(columns, frame.index, copy=False)
