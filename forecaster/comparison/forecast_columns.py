"""Infers the column roles of a forecast table, which may come from another tool."""

import re

import numpy as np

from forecaster.config.schema import Experiment
from forecaster.core.timeline import Timeline
from forecaster.errors import InputError, truncate_text
from forecaster.ingestion.base.names import normalize_name
from forecaster.ingestion.base.numbers import is_numeric_column
from forecaster.ingestion.base.raw_table import RawTable
from forecaster.ingestion.timestamps.grid_alignment import parse_ticks
from forecaster.ingestion.timestamps.types import UnreadableTime

OVERRIDE_ROLE = "override"
"""A person's values, in a table whose `forecast` column holds the model's."""
MODEL_FORECAST_ROLE = "model_forecast"
"""The model's values, in a table whose `forecast` column includes a person's."""
COLUMN_NAMES_BY_ROLE = {
    "series": ("series", "uniqueid", "itemid", "id"),
    "target": ("target",),
    "origin": ("origin", "cutoff"),
    "time": ("time", "ds", "timestamp", "date"),
    "forecast": ("forecast", "yhat", "prediction", "predictions", "pred", "mean", "median"),
    OVERRIDE_ROLE: ("override", "overrides"),
    MODEL_FORECAST_ROLE: ("modelforecast",),
}
ACTUAL_COLUMN_NAMES = ("y", "actual", "actuals")
NON_FORECAST_COLUMN_NAMES = (*ACTUAL_COLUMN_NAMES, "step", "scenario", "column1")


def infer_forecast_columns(table: RawTable, experiment: Experiment | None = None) -> dict[str, str]:
    """Map each role that `table` has to its column. The id and time column names of `experiment` also match."""
    dataset_columns = {"series": experiment.series, "time": experiment.time or []} if experiment else {}
    columns = {}
    for role, names in COLUMN_NAMES_BY_ROLE.items():
        accepted_names = [*names, *map(normalize_name, dataset_columns.get(role, [])[:1])]
        if matches := [
            name
            for accepted_name in accepted_names
            for name in table.column_names
            if normalize_name(name) == accepted_name
        ]:
            columns[role] = matches[0]
    if "forecast" in columns:
        return columns
    point_columns = find_unassigned_columns(table, columns, experiment)
    point_columns = point_columns or [name for level, name in find_quantile_columns(table).items() if level == 0.5]
    if len(point_columns) == 1:
        return columns | {"forecast": point_columns[0]}
    if not point_columns and (role := next(filter(columns.get, (MODEL_FORECAST_ROLE, OVERRIDE_ROLE)), None)):
        columns["forecast"] = columns.pop(role)
    return columns


def find_unassigned_columns(table: RawTable, columns: dict[str, str], experiment: Experiment | None) -> list[str]:
    """Return the numeric columns of `table` that could hold forecasts, and have no role in `columns`."""
    dataset_columns = [*experiment.key_columns, *(experiment.time or [])] if experiment else []
    assigned_columns = [*columns.values(), *find_quantile_columns(table).values(), *dataset_columns]
    excluded = [*NON_FORECAST_COLUMN_NAMES, *map(normalize_name, assigned_columns)]
    return [
        name for name in table.column_names if normalize_name(name) not in excluded and is_numeric_column(table, name)
    ]


def find_quantile_columns(table: RawTable) -> dict[float, str]:
    """Map ascending quantile levels to columns named like q0.1 or 0.1, or like the interval bound AutoETS-lo-80."""
    columns_by_level = {}
    for name in table.column_names:
        if level := re.fullmatch(r"q?(0\.\d+|\d(\.\d+)?e-\d+)", name):
            columns_by_level[float(level[1])] = name
        elif bound := re.fullmatch(r".+-(lo|hi)-(\d\d?(\.\d+)?)", name):
            columns_by_level[round(0.5 + float(bound[2]) / (200 if bound[1] == "hi" else -200), 9)] = name
    return {level: columns_by_level[level] for level in sorted(columns_by_level) if 0 < level < 1}


def parse_column_timestamps(
    table: RawTable, column_name: str, timeline: Timeline, date_order: str | None
) -> np.ndarray:
    """Parse each distinct text of the column to a timestamp on the clock of `timeline`."""
    column = table.get_text_column(column_name)
    try:
        return parse_ticks(timeline, column.texts, date_order)
    except UnreadableTime as error:
        value = column.get_text(row := column.find_first_row(error.mask))
        raise InputError(
            f'{column_name} is "{truncate_text(value)}", {error.problem}.',
            code=error.code,
            location=table.locate_row(row),
            value=value,
            remedy=f"Write it like {timeline.format_position(0)}.",
        ) from None
