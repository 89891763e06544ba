"""Causal imputation of missing inputs: only earlier values are used."""

from dataclasses import replace

import numpy as np

from forecaster.core.panel import Panel, find_series_indices
from forecaster.core.timeline import DAY, Timeline

MAX_SEASONS_BACK = 4


def fill_forward(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Replace each NaN with the last earlier value of its series.

    Args:
        values: Shape [row, column].
        offsets: `Panel.offsets`, shape [series + 1].
    Returns:
        Shape [row, column]; `values` itself if it has no NaN. Leading NaNs of a series remain.
    """
    is_missing = np.isnan(values)
    return (
        np.take_along_axis(values, _find_last_observed_rows(is_missing, offsets), axis=0)
        if is_missing.any()
        else values
    )


def fill_seasonally(values: np.ndarray, offsets: np.ndarray, season: int) -> np.ndarray:
    """Fill forward, but use the value of an earlier season where the last observation is stale.

    Args:
        values: Shape [row, column].
        offsets: `Panel.offsets`, shape [series + 1].
        season: The season length in steps. An observation is stale after max(2, season // 8) steps.
    Returns:
        Shape [row, column]; `values` itself if it has no NaN.
    """
    is_missing = np.isnan(values)
    if not is_missing.any():
        return values
    last_observed_rows = _find_last_observed_rows(is_missing, offsets)
    filled = np.take_along_axis(values, last_observed_rows, axis=0)
    rows, columns = np.nonzero(is_missing)
    is_stale = (rows - last_observed_rows[rows, columns] > max(2, season // 8)) & (season > 1)
    rows = rows[is_stale]
    columns = columns[is_stale]
    first_rows = offsets[find_series_indices(offsets, rows)]
    seasonal_values = get_seasonal_lag_values(values, rows, columns, first_rows, season)
    filled[rows, columns] = np.where(np.isnan(seasonal_values), filled[rows, columns], seasonal_values)
    return filled


def fill_long_exclusions(panel: Panel, season: int) -> Panel:
    """Repeat the last season through the excluded rows that lie at least `MAX_SEASONS_BACK` seasons after it."""
    reach = MAX_SEASONS_BACK * season
    if panel.is_excluded is None or season == 1 or panel.is_excluded.sum() <= reach - season:
        return panel
    targets = panel.targets.copy()
    rows = np.flatnonzero(panel.is_excluded)
    first_rows = panel.offsets[find_series_indices(panel.offsets, rows)]
    for values in targets.T:
        is_missing = np.isnan(values[rows])
        missing_rows, limits = rows[is_missing], first_rows[is_missing]
        # In this layout, the rows of one phase of the season share a column.
        grid = np.append(values, np.full(-len(values) % season, np.nan)).reshape(-1, season)
        source_seasons = _find_last_observed_rows(np.isnan(grid), np.array([0, len(grid)])).ravel()[missing_rows]
        source_rows = source_seasons * season + missing_rows % season
        is_filled = (source_rows >= limits) & (missing_rows - source_rows >= reach)
        values[missing_rows[is_filled]] = values[source_rows[is_filled]]
    return replace(panel, targets=targets)


def get_seasonal_lag_values(
    values: np.ndarray, rows: np.ndarray, columns: np.ndarray, first_rows: np.ndarray, season: int
) -> np.ndarray:
    """Find the latest non-missing value that lies a whole number of seasons before each row.

    Args:
        values: Shape [row, column].
        rows: Flat row indices. Broadcasts with `columns` and `first_rows`.
        columns: Column indices.
        first_rows: The earliest flat row that may be read.
        season: The season length in steps.
    Returns:
        The values, in the broadcast shape. NaN where the previous `MAX_SEASONS_BACK` seasons have none.
    """
    result = np.full(np.broadcast_shapes(rows.shape, columns.shape), np.nan)
    for season_count in range(1, MAX_SEASONS_BACK + 1):
        source_rows = rows - season_count * season
        np.copyto(
            result, values[np.maximum(source_rows, 0), columns], where=np.isnan(result) & (source_rows >= first_rows)
        )
        if not np.isnan(result).any():
            break
    return result


def _find_last_observed_rows(is_missing: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return, per cell, the latest non-missing row at or before it, or else the first row of its series."""
    source_rows = np.where(is_missing, 0, np.arange(len(is_missing), dtype=np.int32)[:, None])
    starts = offsets[:-1][np.diff(offsets) > 0]
    source_rows[starts] = starts[:, None]
    return np.maximum.accumulate(source_rows, axis=0, out=source_rows)


def get_inactivity_threshold(timeline: Timeline) -> int:
    """Return the minimum number of steps without an observation after which a series is closed: about four weeks."""
    return (
        28 if timeline.unit == "step" else int(np.clip(28 * DAY // timeline.step_duration, 4, 7 * timeline.season + 21))
    )


def count_steps_since_observation(panel: Panel) -> np.ndarray:
    """Return, with shape [row], the number of steps since the series last had a value in any target.

    Excluded steps are not counted.
    """
    is_missing = np.isnan(panel.targets).all(axis=1, keepdims=True)
    step_counts = np.arange(len(is_missing)) if panel.is_excluded is None else np.cumsum(~panel.is_excluded)
    return np.asarray(step_counts - step_counts[_find_last_observed_rows(is_missing, panel.offsets)[:, 0]])
