"""Resolves the `lifecycle` table against the values of the series."""

import numpy as np

from forecaster.core.annotations import Lifecycle
from forecaster.core.panel import Lifetimes, Panel
from forecaster.core.time_ranges import UNBOUNDED


def make_unbounded_lifetimes(series_count: int) -> Lifetimes:
    return Lifetimes(np.full(series_count, -UNBOUNDED), np.full(series_count, UNBOUNDED))


def compute_lifetimes(panel: Panel, lifecycle: Lifecycle | None, predecessors: np.ndarray) -> Lifetimes:
    """Return the positions in which each series of `panel` exists.

    A nonzero value before `start` moves the start back to it. A successor without `start` and values starts at the end
    of its predecessor. A predecessor without `end` ends where its successor starts, unless it has later nonzero values.

    Args:
        panel: The bottom-level series.
        lifecycle: The table, if any.
        predecessors: The index of the series that each one replaces, or -1; shape [series].
    """
    if not lifecycle:
        return make_unbounded_lifetimes(len(panel.ids))
    starts, stops = lifecycle.get_position_ranges(panel).T
    first_rows, stop_rows = find_value_ranges(panel, np.nan_to_num(panel.targets).any(axis=1))
    is_active = stop_rows > 0
    first_positions = panel.start_positions + first_rows
    starts = np.where(is_active, np.minimum(starts, first_positions), starts)
    successors = np.flatnonzero(predecessors >= 0)
    replaced = predecessors[successors]
    next_position = int((panel.start_positions + panel.observed_lengths).max())
    next_positions = np.where(stops[replaced] < UNBOUNDED, np.maximum(stops[replaced], next_position), next_position)
    implied_starts = np.where(is_active[successors], first_positions[successors], next_positions)
    starts[successors] = np.where(starts[successors] == -UNBOUNDED, implied_starts, starts[successors])
    is_superseded = (stops[replaced] == UNBOUNDED) & (
        (panel.start_positions + stop_rows)[replaced] <= starts[successors]
    )
    np.minimum.at(stops, replaced[is_superseded], starts[successors[is_superseded]])
    return Lifetimes(starts, stops)


def find_value_ranges(panel: Panel, row_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, per series, the first row that `row_mask` selects and the row after the last one; 0 and 0 if none."""
    rows = np.append(np.flatnonzero(row_mask), 0)
    indices = np.searchsorted(rows[:-1], panel.offsets)
    has_rows = np.diff(indices) > 0
    return (rows[indices[:-1]] - panel.offsets[:-1]) * has_rows, (
        rows[indices[1:] - 1] + 1 - panel.offsets[:-1]
    ) * has_rows
