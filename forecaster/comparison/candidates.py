"""Loads the candidates that `compare` ranks: runs, and other tools' forecasts of the same rows."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from forecaster.comparison.forecast_columns import (
    find_quantile_columns,
    infer_forecast_columns,
    parse_column_timestamps,
)
from forecaster.config.load import flatten_settings
from forecaster.config.sections import Read
from forecaster.core.labels import find_categorical_indices
from forecaster.errors import InputError
from forecaster.ingestion.base.numbers import infer_decimal_mark, parse_numbers
from forecaster.ingestion.base.raw_table import RawTable
from forecaster.ingestion.sources.files import read_table
from forecaster.ingestion.timestamps.frequency import match_to_grid
from forecaster.runs.run import Run
from forecaster.scoring.formulas import ScoredRows
from forecaster.scoring.metrics import get_evaluation_split
from forecaster.storage import unescape_formula

IGNORED_CONFIG_KEYS = ("name", "dataset", "read", "cycles", "tune", "plots")


@dataclass(frozen=True)
class Candidate:
    path: str
    run: Run | None
    row_labels: pd.DataFrame
    """The series, target, origin and time of each scored row, in the same order for all candidates of a group."""
    rows: ScoredRows
    settings: dict[str, Any]


class NotForecastTableError(InputError):
    """The file is not a forecast table: it has no time column or no forecast column."""


def load_run_candidate(run: Run) -> Candidate:
    """Load the predictions and settings of a run.

    Args:
        run: A finished run with test or validation scores.
    Returns:
        The candidate, with the rows of the run's evaluation split.
    """
    experiment = run.experiment
    predictions = run.read_predictions(get_evaluation_split(run.metrics))
    ids, scale = run.metric_scales
    with run.translate_read_errors(run.get_table_path("predictions").name):
        series = find_categorical_indices(ids, predictions["series"])
        target = find_categorical_indices(experiment.target, predictions["target"])
        step = predictions["step"].to_numpy(int)
        actual = predictions["actual"].to_numpy(float)
        points = predictions["forecast"].to_numpy(float)
        quantiles = (
            predictions[[f"q{level:g}" for level in experiment.quantiles]].to_numpy(float)
            if experiment.quantiles
            else None
        )
    rows = ScoredRows(
        series, target, step, actual, points, scale, experiment.target, tuple(experiment.quantiles), quantiles
    )
    ignored_keys = IGNORED_CONFIG_KEYS if run.record.kind == "backtest" else (*IGNORED_CONFIG_KEYS, "backtest")
    settings = {key: value for key, value in experiment.to_dict().items() if key not in ignored_keys}
    return Candidate(
        str(run.path), run, predictions[["series", "target", "origin", "time"]], rows, flatten_settings(settings)
    )


def load_file_candidate(path: str, reference: Candidate) -> Candidate:
    """Load another tool's forecasts from a file.

    Args:
        path: The forecast table.
        reference: The candidate of a run. The file must have a forecast for each of its scored rows.
    Returns:
        The candidate, in the row order of `reference`. It has quantiles only if the file has every level of
        `reference`.
    Raises:
        NotForecastTableError: If the file has no time column or no forecast column.
        InputError: If its rows are ambiguous, or a scored row has no forecast.
    """
    assert reference.run
    table = read_table(path, Read())
    columns = infer_forecast_columns(table, reference.run.experiment)
    if not {"time", "forecast"} <= columns.keys():
        raise NotForecastTableError(f"{path} is neither a run nor a table with the columns time and forecast.")
    key_roles: list[str] = [
        role for role in ("series", "target") if role in columns and reference.row_labels[role].nunique() > 1
    ]
    key_roles += [role for role in ("origin", "time") if role in columns]
    file_keys = pd.MultiIndex.from_arrays(
        [_parse_key_labels(table, columns[role], reference.run, role in ("origin", "time")) for role in key_roles]
    )
    reference_keys = pd.MultiIndex.from_frame(reference.row_labels[key_roles].astype("str"))
    if not file_keys.is_unique or not reference_keys.is_unique:
        raise InputError(
            f"{path} does not say which forecast is which. "
            "Give it the columns series, target, origin and time, with one row for each."
        )
    quantile_columns = find_quantile_columns(table)
    decimal = infer_decimal_mark(table, [columns["forecast"], *quantile_columns.values()])
    row_indices = file_keys.get_indexer(reference_keys)
    points = np.where(row_indices < 0, np.nan, parse_numbers(table, columns["forecast"], decimal).values[row_indices])
    if (is_missing := ~np.isfinite(points)).any():
        example = ", ".join(
            f"{role} {value}" for role, value in zip(key_roles, reference_keys[int(np.argmax(is_missing))], strict=True)
        )
        raise InputError(
            f"{path} has no forecast for {is_missing.sum():,} of the {len(points):,} scored rows, "
            f"such as {example}. Add them."
        )
    rows = reference.rows.with_point_forecast(points)
    quantile_names = [quantile_columns.get(float(f"{level:g}")) for level in reference.rows.levels]
    if quantile_names and all(quantile_names):
        rows = replace(
            rows,
            levels=reference.rows.levels,
            quantiles=np.column_stack(
                [parse_numbers(table, str(name), decimal).values[row_indices] for name in quantile_names]
            ),
        )
    return Candidate(path, None, reference.row_labels, rows, {"model.type": Path(path).stem})


def _parse_key_labels(table: RawTable, column_name: str, run: Run, is_time_column: bool) -> np.ndarray:
    """Return a key column as text per row, with times formatted as in the tables of `run`."""
    column = table.get_text_column(column_name)
    if not is_time_column:
        return np.array([unescape_formula(text) for text in column.texts.to_pylist()], object)[column.codes]
    timeline = run.panel.timeline
    positions, is_on_grid = match_to_grid(
        timeline, parse_column_timestamps(table, column_name, timeline, run.experiment.read.date_order)
    )
    return np.where(is_on_grid, np.array(timeline.format_positions(positions), object), column.texts.to_pylist())[
        column.codes
    ]
