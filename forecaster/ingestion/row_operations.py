"""Concatenation, grouping and overlay of observations."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from forecaster.core.labels import find_name_indices, make_categorical
from forecaster.core.observations import Observations
from forecaster.ingestion.base.names import get_natural_sort_key

MAX_DENSE_SLOTS_PER_ROW = 4
"""Up to this many possible groups per row, marking them in an array is faster than hashing."""


def concatenate_rows(parts: Sequence[Observations]) -> Observations:
    """Concatenate `parts`, with the union of their ids and columns. The result is not sorted."""
    parts = [part for part in parts if len(part)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    ids = _unite_labels([part.ids for part in parts])
    index_of = {name: index for index, name in enumerate(ids)}
    series = [
        part.series if part.ids == ids else np.array([index_of[name] for name in part.ids], np.int32)[part.series]
        for part in parts
    ]
    names = dict.fromkeys(name for part in parts for name in part.columns)
    keys = None
    if any(part.keys is not None for part in parts):
        keys = pa.concat_arrays([part.keys or pa.nulls(len(part), pa.large_string()) for part in parts])
    return Observations(
        ids,
        np.concatenate(series),
        np.concatenate([part.positions for part in parts]),
        {name: _concatenate_column(parts, name) for name in names},
        np.concatenate([part.weights for part in parts]),
        None if parts[0].timestamps is None else np.concatenate([part.times for part in parts]),
        keys,
    )


def _unite_labels(label_lists: Sequence[list[str]]) -> list[str]:
    """Return the union of naturally sorted lists, in that order."""
    labels = set[str]().union(*label_lists)
    longest = max(label_lists, key=len)
    return longest if len(longest) == len(labels) else sorted(labels, key=get_natural_sort_key)


def _concatenate_column(parts: Sequence[Observations], name: str) -> Any:
    columns = [part.columns.get(name, np.broadcast_to(np.nan, len(part))) for part in parts]
    if not (categoricals := [column for column in columns if isinstance(column, pd.Categorical)]):
        return np.concatenate(columns)
    labels = _unite_labels([column.categories.tolist() for column in categoricals])
    codes = [
        np.append(find_name_indices(column.categories.tolist(), labels), -1)[column.codes]
        if isinstance(column, pd.Categorical)
        else np.full(len(column), -1)
        for column in columns
    ]
    return make_categorical(np.concatenate(codes), labels)


def group_rows(*keys: np.ndarray) -> tuple[np.ndarray, int]:
    """Number the distinct combinations of integer `keys` in sorted order.

    Returns:
        The group of each row, and the number of groups.
    """
    row_count = len(keys[0])
    groups = np.zeros(row_count, np.int64)
    slot_count = 1
    for key in keys if row_count else ():
        low = int(key.min())
        span = int(key.max()) - low + 1
        if span > MAX_DENSE_SLOTS_PER_ROW * row_count:
            key, distinct_keys = pd.factorize(key, sort=True)
            low = 0
            span = len(distinct_keys)
        groups = groups * span + (key - low if low else key)
        slot_count *= span
        if slot_count > MAX_DENSE_SLOTS_PER_ROW * row_count:
            distinct_groups, groups = np.unique(groups, return_inverse=True)
            slot_count = len(distinct_groups)
    is_used = np.zeros(slot_count, bool)
    is_used[groups] = True
    return (np.cumsum(is_used) - 1)[groups], int(is_used.sum())


def find_last_rows(groups: np.ndarray, group_count: int, rows: np.ndarray) -> np.ndarray:
    """Return, for each group, the last of the indices `rows` that belongs to it, or -1."""
    last_rows = np.full(group_count, -1)
    last_rows[groups[rows]] = rows
    return last_rows


def take_last_values(values: Any, groups: np.ndarray, group_count: int, order: np.ndarray) -> Any:
    """Return the last non-missing value of each group, where `order` lists the rows from first to last."""
    last_rows = find_last_rows(groups, group_count, order[pd.notna(values[order])])
    return pd.api.extensions.take(values, last_rows, allow_fill=True)


def overlay_steps(*layers: Observations) -> Observations:
    """Combine `layers` into steps. Where several have a value for a step, the last one counts."""
    rows = concatenate_rows(layers)
    groups, group_count = group_rows(rows.series, rows.positions)
    order = np.arange(len(rows))
    last_rows = find_last_rows(groups, group_count, order)
    return replace(
        rows,
        series=rows.series[last_rows],
        positions=rows.positions[last_rows],
        columns={name: take_last_values(values, groups, group_count, order) for name, values in rows.columns.items()},
        weights=np.bincount(groups, rows.weights, group_count).astype(np.int32),
    )


def find_steps(steps: Observations, rows: Observations) -> np.ndarray:
    """Return the index in `steps` of the series and position of each of `rows`, or -1."""
    if not len(steps):
        return np.full(len(rows), -1)
    low = steps.positions.min()
    span = steps.positions.max() - low + 1
    step_codes = steps.series * span + (steps.positions - low)
    series = find_name_indices(rows.ids, steps.ids)[rows.series]
    indices = np.searchsorted(step_codes, series * span + (rows.positions - low)).clip(max=len(steps) - 1)
    return np.where((steps.series[indices] == series) & (steps.positions[indices] == rows.positions), indices, -1)
