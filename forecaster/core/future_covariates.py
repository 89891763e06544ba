"""The single implementation of which future covariate values are visible from an origin.

`xp` is the array namespace: NumPy, or its equivalent inside the compiled training loop.
"""

from typing import Any

import numpy as np

from forecaster.core.panel import Origins, Panel


def get_origin_spans(offsets: np.ndarray, origins: Origins, stops: np.ndarray | None = None) -> np.ndarray:
    """Compute the readable range of flat rows for each origin.

    Args:
        offsets: `Panel.offsets`, shape [series + 1].
        origins: The forecast origins.
        stops: The exclusive last readable row within each series, shape [series]. None allows all rows.
    Returns:
        int32 of shape [origin, 4]: the origin's flat row, the first flat row of its series, the last readable flat row,
        and the series index.
    """
    first_rows = offsets[origins.series]
    stop_rows = offsets[origins.series + 1] if stops is None else first_rows + stops[origins.series]
    return np.stack([first_rows + origins.rows, first_rows, stop_rows - 1, origins.series], axis=-1).astype(np.int32)


def get_future_rows(xp: Any, spans: Any, step_count: int) -> tuple[Any, Any]:
    """Compute the flat rows that follow each origin.

    Args:
        xp: The array namespace.
        spans: The result of `get_origin_spans`, shape [origin, 4].
        step_count: The number of steps after each origin.
    Returns:
        The flat rows and a mask of the readable steps, each of shape [origin, step]. An unreadable step repeats the
        last readable row.
    """
    rows = spans[:, 0:1] + xp.arange(1, step_count + 1, dtype="int32")
    return xp.minimum(rows, spans[:, 2:3]), rows <= spans[:, 2:3]


def gather_future_values(xp: Any, values: Any, spans: Any, step_count: int) -> tuple[Any, Any]:
    """Gather `values`, shape [row, ...], at the rows of `get_future_rows(xp, spans, step_count)`.

    Returns:
        The values, shape [origin, step, ...], and a mask of the readable steps, shape [origin, step].
    """
    rows, is_readable = get_future_rows(xp, spans, step_count)
    return xp.take(values, rows, axis=0), is_readable


def get_vintage_values(panel: Panel, series: np.ndarray, rows: np.ndarray, origin_rows: np.ndarray) -> np.ndarray:
    """Look up covariate values in the latest vintage that was available at each origin.

    Args:
        panel: The panel that holds the vintage tables.
        series: Series indices. Broadcasts with `rows` and `origin_rows`.
        rows: The rows to look up, within each series.
        origin_rows: The row of each origin, within its series.
    Returns:
        Shape [..., covariate], in the order of `panel.vintage_covariates`. NaN where no vintage was available.
    """
    names = panel.vintage_covariates
    start_positions = panel.start_positions[series]
    result = np.full((*np.broadcast(series, rows, origin_rows).shape, len(names)), np.nan)
    for table in panel.vintage_tables:
        values = table.lookup_values(
            table.get_group_indices(panel.ids)[series], start_positions + rows, start_positions + origin_rows
        )
        columns = list(map(names.index, table.names))
        result[..., columns] = np.where(np.isnan(values), result[..., columns], values)
    return result


def get_future_covariate(panel: Panel, name: str, origins: Origins, step_count: int) -> np.ndarray:
    """Return the values of a future covariate that are visible from each origin.

    Args:
        panel: The panel that holds the covariate.
        name: The covariate's name.
        origins: The forecast origins.
        step_count: The number of steps after each origin.
    Returns:
        Shape [origin, step]. NaN where no value is available.
    """
    if name in panel.vintage_covariates:
        origin_rows = origins.rows[:, None]
        return get_vintage_values(
            panel, origins.series[:, None], origin_rows + np.arange(1, step_count + 1), origin_rows
        )[..., panel.vintage_covariates.index(name)]
    values, is_readable = gather_future_values(
        np, panel.covariates[name], get_origin_spans(panel.offsets, origins), step_count
    )
    return np.where(is_readable, values, np.nan)
