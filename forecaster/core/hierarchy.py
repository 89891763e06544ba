"""Hierarchical aggregation. Each aggregate is stored in the panel as an additional series."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from forecaster.core.imputation import count_steps_since_observation, fill_forward, get_inactivity_threshold
from forecaster.core.panel import Origins, Panel

if TYPE_CHECKING:
    from scipy.sparse import csr_array

SUM_TOLERANCE = 1e-6
"""The relative difference between an aggregate and the sum of its series that rounding can explain."""

TOTAL_LEVEL = "total"
SERIES_LEVEL = "series"
MAX_FILLED_SHARE = 0.05
"""An aggregate is missing where imputed values would exceed this fraction of its absolute sum."""


def get_bottom_level_mask(panel: Panel) -> np.ndarray:
    """Return a mask of shape [series] that is true for bottom-level series and false for aggregates."""
    return np.array(panel.levels or [SERIES_LEVEL] * len(panel.ids)) == SERIES_LEVEL


def get_level_indices(panel: Panel) -> np.ndarray:
    """Return the hierarchy level of each series, shape [series]: 0 for the total, and all 0 without a hierarchy."""
    return np.asarray(pd.factorize(np.array(panel.levels or [SERIES_LEVEL] * len(panel.ids)))[0])


def select_bottom_level(panel: Panel) -> Panel:
    """Return `panel` without its aggregate series and without hierarchy levels."""
    return replace(panel.select_series(get_bottom_level_mask(panel)), levels=[]) if panel.levels else panel


def build_summing_matrix(panel: Panel) -> csr_array:
    """Return a sparse matrix of shape [aggregate, bottom series] that is 1 where a series belongs to an aggregate."""
    from scipy.sparse import csr_array

    keys = pd.DataFrame(panel.keys, dtype=object)
    levels = np.array(panel.levels)
    is_bottom = get_bottom_level_mask(panel)
    aggregate_indices = []
    for level in dict.fromkeys(levels[~is_bottom]):
        nodes = np.flatnonzero(levels == level)
        groups = _get_group_indices(
            pd.concat([keys.iloc[nodes], keys[is_bottom]]), list(keys.iloc[nodes[0]].dropna().index)
        )
        aggregate_indices.append(nodes[groups[len(nodes) :]])
    bottom_indices = np.tile(np.arange(is_bottom.sum()), len(aggregate_indices))
    return csr_array(
        (np.ones(len(bottom_indices)), (np.concatenate(aggregate_indices), bottom_indices)),
        ((~is_bottom).sum(), is_bottom.sum()),
    )


def select_summing_matrix(panel: Panel, series: np.ndarray) -> csr_array:
    """Return `build_summing_matrix` for the aggregates and the bottom series among the indices `series`, in order."""
    is_bottom = get_bottom_level_mask(panel)[series]
    matrix = build_summing_matrix(panel)
    return matrix[series[~is_bottom]][:, series[is_bottom] - matrix.shape[0]].tocsr()


def sum_bottom_values(values: np.ndarray, panel: Panel, origins: Origins) -> np.ndarray:
    """Sum the bottom series' rows of `values`, shape [origin, ...], for each origin that is an aggregate."""
    bottom_values = values[get_bottom_level_mask(panel)[origins.series]]
    sums = select_summing_matrix(panel, origins.series) @ bottom_values.reshape(-1, math.prod(values.shape[1:]))
    return np.asarray(sums.reshape(-1, *values.shape[1:]))


def find_ancestors(panel: Panel, locations: Origins) -> tuple[np.ndarray, Origins]:
    """Pair each of `locations`, which are rows of bottom-level series, with the simultaneous rows of its aggregates.

    Returns:
        For each pair, the index in `locations` and the row of the aggregate.
    """
    matrix = build_summing_matrix(panel)
    indices, series = matrix.T.tocsr()[locations.series - matrix.shape[0]].nonzero()
    rows = panel.get_positions(locations)[indices] - panel.start_positions[series]
    has_row = (rows >= 0) & (rows < panel.lengths[series])
    return indices[has_row], Origins(series, rows)[has_row]


def _get_group_indices(keys: pd.DataFrame, columns: list[str]) -> np.ndarray:
    """Return the group index of each row, in order of first appearance."""
    return np.asarray(keys.groupby(columns, sort=False).ngroup()) if columns else np.zeros(len(keys), int)


def add_aggregate_series(bottom: Panel, groupings: Sequence[list[str]]) -> Panel:
    """Add the aggregates of a hierarchy to a panel.

    A bottom-level series contributes 0 before its start and after `get_inactivity_threshold` steps without a value.

    Args:
        bottom: The bottom-level series.
        groupings: The key columns of each level between the total and the bottom level.
    Returns:
        A panel with the total, then the aggregates of each grouping, then the bottom-level series.
    """
    keys = pd.DataFrame(bottom.keys, dtype=object)
    nodes = list[dict[str, Any]]()
    levels = list[str]()
    for columns in [[], *groupings]:
        level_nodes = keys[columns].drop_duplicates().to_dict("records") if columns else [{}]
        name = "/".join(columns) or TOTAL_LEVEL
        nodes += level_nodes
        levels += [f"by {name}" if columns and name in (TOTAL_LEVEL, SERIES_LEVEL) else name] * len(level_nodes)
    used_ids = set(bottom.ids)
    ids = []
    for node in nodes:
        name = "/".join(f"{column}={value}" for column, value in node.items()) or TOTAL_LEVEL
        while name in used_ids:
            name = f"({name})"
        used_ids.add(name)
        ids.append(name)
    full_panel = replace(
        bottom,
        ids=ids + bottom.ids,
        keys={name: [node.get(name) for node in nodes] + values for name, values in bottom.keys.items()},
        levels=levels + [SERIES_LEVEL] * len(bottom.ids),
    )
    return _compute_aggregate_rows(full_panel, bottom, build_summing_matrix(full_panel))


def _compute_aggregate_rows(full_panel: Panel, bottom: Panel, matrix: csr_array) -> Panel:
    """Fill in the rows of the aggregates.

    A numeric covariate is the mean over the children. A categorical one is their common value, or NaN if they differ.
    """

    def reduce_children(ufunc: np.ufunc, values: np.ndarray) -> np.ndarray:
        return np.asarray(ufunc.reduceat(values[matrix.indices], matrix.indptr[:-1]))

    start_positions = reduce_children(np.minimum, bottom.start_positions)
    observed_lengths, lengths = (
        reduce_children(np.maximum, bottom.start_positions + row_counts) - start_positions
        for row_counts in (bottom.observed_lengths, bottom.lengths)
    )
    grid_start = int(start_positions.min())
    grid_width = int((start_positions + lengths).max() - start_positions.min())

    def make_grid_mask(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return np.asarray(
            (np.arange(grid_width) >= (starts - grid_start)[:, None])
            & (np.arange(grid_width) < (starts - grid_start + counts)[:, None])
        )

    bottom_mask = make_grid_mask(bottom.start_positions, bottom.lengths)
    aggregate_mask = make_grid_mask(start_positions, lengths)

    def sum_children(values: np.ndarray) -> np.ndarray:
        grid = np.zeros(bottom_mask.shape)
        grid[bottom_mask] = values
        return np.asarray((matrix @ grid)[aggregate_mask])

    def aggregate_target(values: np.ndarray) -> np.ndarray:
        is_missing = np.isnan(values)
        if not is_missing.any():
            return sum_children(values)
        # Use only the inactivity up to each row, since whether a series resumes is known only later.
        is_active = count_steps_since_observation(bottom) < get_inactivity_threshold(bottom.timeline)
        filled = np.nan_to_num(fill_forward(values[:, None], bottom.offsets)[:, 0]) * is_active
        is_reliable = sum_children(np.abs(filled) * is_missing) <= MAX_FILLED_SHARE * sum_children(np.abs(filled))
        return np.where(is_reliable & (sum_children(~is_missing) > 0), sum_children(filled), np.nan)

    def aggregate_covariate(name: str, values: np.ndarray, sum_function: Any) -> np.ndarray:
        count = sum_function(~np.isnan(values) * 1.0)
        values = np.nan_to_num(values)
        mean = sum_function(values) / np.where(count > 0, count, np.nan)
        if name not in bottom.categories:
            return np.asarray(mean)
        return np.where(np.abs(sum_function(values**2) - count * mean**2) < 1e-6, np.round(mean), np.nan)

    is_closed = pd.Index(bottom.ids).isin(bottom.closed_ids)
    return replace(
        full_panel,
        offsets=np.append(0, np.cumsum(np.append(lengths, bottom.lengths))),
        start_positions=np.append(start_positions, bottom.start_positions),
        observed_lengths=np.append(observed_lengths, bottom.observed_lengths),
        targets=np.vstack([np.column_stack([aggregate_target(values) for values in bottom.targets.T]), bottom.targets]),
        covariates={
            name: np.append(aggregate_covariate(name, column, sum_children), column)
            for name, column in bottom.covariates.items()
        },
        static={
            name: np.append(aggregate_covariate(name, column, matrix.dot), column)
            for name, column in bottom.static.items()
        },
        closed_ids=[full_panel.ids[node] for node in np.flatnonzero(reduce_children(np.minimum, is_closed))]
        + bottom.closed_ids,
    )
