"""The evidence that a series is still active: values, censored steps, future rows, exclusions and its lifecycle."""

import numpy as np
import pandas as pd

from forecaster.core.observations import NO_POSITION, Observations
from forecaster.core.panel import Panel
from forecaster.core.scaling import compute_series_sums
from forecaster.core.time_ranges import UNBOUNDED
from forecaster.ingestion.parsing.schema import DataSchema


def find_active_steps(steps: Observations, schema: DataSchema) -> np.ndarray:
    """Return the mask of the steps that are censored or have a target value, other than 0 where no row means 0."""
    targets = schema.experiment.target
    if schema.is_absent_zero:
        is_active = np.any([np.nan_to_num(steps.columns[name]) != 0 for name in targets], axis=0)
    else:
        is_active = steps.has_value(targets)
    return np.asarray(is_active | _find_censored_steps(steps, schema))


def _find_censored_steps(steps: Observations, schema: DataSchema) -> np.ndarray:
    name = schema.experiment.censored
    return np.asarray(steps.columns[name] > 0) if name else np.zeros(len(steps), bool)


def find_last_positions(steps: Observations, step_mask: np.ndarray) -> np.ndarray:
    """Return the position of each series' last step in `step_mask`, or `NO_POSITION`."""
    offsets = steps.offsets
    if step_mask[offsets[1:] - 1].all():
        return np.asarray(steps.positions[offsets[1:] - 1], np.int64)
    return np.maximum.reduceat(np.where(step_mask, steps.positions, np.int64(NO_POSITION)), offsets[:-1])


def find_last_planned_positions(steps: Observations, schema: DataSchema) -> np.ndarray:
    """Return the position of each series' last row that counts as a future row if it follows the end of the data.

    With future covariates, such a row has a value of one. The empty cells of a wide table are no rows.
    """
    experiment = schema.experiment
    if names := [name for name in experiment.covariates.future if name not in (experiment.time or ())]:
        is_planned = np.any([pd.notna(steps.columns[name]) for name in names], axis=0)
    else:
        is_planned = np.full(len(steps), not experiment.wide)
    return find_last_positions(steps, is_planned)


def count_excluded_steps(ids: list[str], starts: np.ndarray, end: int, schema: DataSchema) -> np.ndarray:
    """Return how many steps from `starts`, shape [series], to the position `end` are excluded for each of `ids`."""
    if not (exclusions := schema.annotations.exclusions):
        return np.zeros(len(ids), int)
    grid = _make_grid(ids, starts, np.maximum(end + 1 - starts, 0), schema)
    return compute_series_sums(exclusions.build_row_mask(grid)[:, None], grid.offsets)[:, 0].astype(int)


def find_current_series(steps: Observations, last_positions: np.ndarray, schema: DataSchema) -> np.ndarray:
    """Return the mask of the series whose missing last values are explained, so that they have not ended earlier.

    Args:
        steps: The steps of series that have a value.
        last_positions: The position of each series' last value.
    """
    end = int(last_positions.max())
    if (last_positions == end).all():
        return np.ones(len(steps.ids), bool)
    planned_positions = find_last_planned_positions(steps, schema)
    starts = np.maximum(last_positions, find_last_positions(steps, _find_censored_steps(steps, schema))) + 1
    is_explained = starts + count_excluded_steps(steps.ids, starts, end, schema) > end
    return np.asarray(is_explained | ((planned_positions > end) & (planned_positions == planned_positions.max())))


def find_declared_states(ids: list[str], end: int, schema: DataSchema) -> tuple[np.ndarray, np.ndarray]:
    """Return the masks of the `ids` that `lifecycle` declares open, and ended, after the position `end`."""
    if not (lifecycle := schema.annotations.lifecycle):
        return np.zeros(len(ids), bool), np.zeros(len(ids), bool)
    zeros = np.zeros(len(ids), int)
    starts, stops = lifecycle.get_position_ranges(_make_grid(ids, zeros, zeros, schema)).T
    has_ended = stops <= end + 1
    return ~has_ended & ((stops < UNBOUNDED) | (starts > end)), has_ended


def _make_grid(ids: list[str], starts: np.ndarray, lengths: np.ndarray, schema: DataSchema) -> Panel:
    """Return a panel without columns."""
    offsets = np.append(0, np.cumsum(lengths))
    return Panel(ids, offsets, starts, lengths, schema.timeline, [], np.empty((offsets[-1], 0)), {}, {}, {})
