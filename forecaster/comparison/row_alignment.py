"""Aligns forecasts to the rows that all of them have at the same origin, and that have an actual value."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd

from forecaster.comparison.actuals import Actuals
from forecaster.comparison.candidate_sources import ForecastSource
from forecaster.comparison.forecast_tables import ORIGIN_OPTION, ROW_KEY_COLUMNS, assign_origin, parse_forecast_source
from forecaster.core.labels import make_categorical, parse_time_labels
from forecaster.core.panel import Origins, Panel
from forecaster.errors import InputError, format_count, format_list
from forecaster.runs.run import Run
from forecaster.scoring.formulas import ScoredRows

VALUE_KEY_COLUMNS = ["series", "time", "target"]
"""The columns that identify an actual value."""


@dataclass(frozen=True)
class ForecastFrame:
    """The forecasts of one model or tool, from all of its origins."""

    path: str
    run: Run | None
    frame: pd.DataFrame
    """The result of `parse_forecast_source`. Alignment adds `actual`, and `origin` if it is absent."""
    has_origins: bool
    """Whether the source states its origins."""
    merged_paths: tuple[str, ...] = ()
    """The sources of a forecaster that has several, such as one file for each day."""


def align_forecasts(
    sources: list[ForecastSource], actuals: Actuals, origin: str | None, notices: list[str]
) -> list[ForecastFrame]:
    """Parse the forecasts and restrict them to their common rows.

    Args:
        sources: The forecasts. Sources of one kind with disjoint origins are merged into one forecaster.
        actuals: The actual values.
        origin: The origin of the tables that have no origin column, if the user stated it.
        notices: Receives messages about merged sources and excluded rows.
    Returns:
        The forecasts, all with the same rows in the same order, and with the column `actual`.
    Raises:
        InputError: If a table is invalid, a forecast has no actual values, a table without origins matches several
            origins, or there is no common row.
    """
    forecasts = []
    for source in sources:
        frame = parse_forecast_source(source, actuals, notices)
        forecasts.append(ForecastFrame(source.path, source.run, frame, "origin" in frame))
    forecasts = _merge_successive(forecasts, notices)
    for index, forecast in enumerate(forecasts):
        if origin is not None and not forecast.has_origins:
            frame = assign_origin(forecast.frame, origin, forecast.path, actuals)
            forecasts[index] = replace(forecast, frame=frame, has_origins=True)
    forecasts = [_attach_actuals(forecast, actuals, notices) for forecast in forecasts]
    row_counts = [len(forecast.frame) for forecast in forecasts]
    forecasts, shared_keys = _find_shared_keys(forecasts)
    if shared_keys.empty:
        raise InputError(
            "The forecasts have no row in common, with the same series, origin and time. "
            "Give them the same origins, or score them one at a time.",
            *(
                f"{forecast.path} has origins {_format_time_range(forecast.frame, 'origin', actuals.panel)}."
                for forecast in forecasts
                if forecast.has_origins
            ),
            code="no_common_rows",
        )
    if excluded_counts := [
        f"{row_count - len(shared_keys):,} of {Path(forecast.path).name}"
        for forecast, row_count in zip(forecasts, row_counts, strict=True)
        if row_count > len(shared_keys)
    ]:
        notices.append(
            f"Scored on the {format_count(len(shared_keys), 'row')} that all have. "
            f"Left out: {format_list(excluded_counts)}."
        )
    shared_keys = shared_keys.sort_values(ROW_KEY_COLUMNS)
    return [
        replace(forecast, frame=shared_keys.merge(forecast.frame, how="left", on=ROW_KEY_COLUMNS))
        for forecast in forecasts
    ]


def _find_shared_keys(forecasts: list[ForecastFrame]) -> tuple[list[ForecastFrame], pd.DataFrame]:
    """Return `forecasts`, each with an `origin` column, and the `ROW_KEY_COLUMNS` of the rows that all have."""
    if key_frames := [forecast.frame[ROW_KEY_COLUMNS] for forecast in forecasts if forecast.has_origins]:
        shared_keys = reduce(pd.merge, key_frames)
    else:
        # This position only ends the history that scales MASE and RMSSE. No baseline or verdict depends on it.
        frame = forecasts[0].frame
        shared_keys = frame[VALUE_KEY_COLUMNS].assign(origin=frame.groupby("series")["time"].transform("min") - 1)
    paired_forecasts = []
    for forecast in forecasts:
        if not forecast.has_origins:
            forecast = replace(forecast, frame=pair_with_origins(forecast.frame, shared_keys, forecast.path))
            shared_keys = forecast.frame[ROW_KEY_COLUMNS]
        paired_forecasts.append(forecast)
    return paired_forecasts, shared_keys


def pair_with_origins(frame: pd.DataFrame, reference_keys: pd.DataFrame, path: str) -> pd.DataFrame:
    """Pair each row of a table without origins with the only row of `reference_keys` that forecasts the same value.

    Args:
        frame: The table, with `VALUE_KEY_COLUMNS`.
        reference_keys: The `ROW_KEY_COLUMNS` of the other forecasts.
        path: The name of the table, for the error.
    Returns:
        The rows of `frame` that have a counterpart, with its `origin`.
    Raises:
        InputError: If a row has several counterparts, since the choice among them would decide the comparison.
    """
    paired = frame.merge(reference_keys, on=VALUE_KEY_COLUMNS)
    if paired.duplicated(VALUE_KEY_COLUMNS).any():
        raise InputError(
            f"the table has no origin column, and the other forecasts cover its times from up to "
            f"{paired.groupby(VALUE_KEY_COLUMNS).size().max():,} origins each. A later origin has smaller errors, so "
            "forecasts are compared only at equal origins.",
            code="unknown_origin",
            location=path,
            remedy="Add a column named origin, with the last time whose value was known for each row. "
            f"If that is one time for all rows, `forecast score` also takes it as {ORIGIN_OPTION} TIME.",
        )
    return paired


def _merge_successive(forecasts: list[ForecastFrame], notices: list[str]) -> list[ForecastFrame]:
    """Merge files, or runs of one model type, that share no origin, as with one forecast file per day.

    Several forecasters may each have a file per day, so the most closely related sources are merged first: those
    whose paths differ only in digits, then those of one directory, then any.
    """
    for get_path_key in (lambda path: re.sub(r"\d+", "", path), lambda path: Path(path).parent, lambda path: None):
        related_forecasts = defaultdict(list)
        for forecast in forecasts:
            model_type = forecast.run.experiment.model.type if forecast.run else None
            first_path = (forecast.merged_paths or [forecast.path])[0]
            related_forecasts[model_type, forecast.has_origins, get_path_key(first_path)].append(forecast)
        forecasts = [
            forecast
            for related in related_forecasts.values()
            for forecast in ([_concat_forecasts(related)] if _are_successive(related) else related)
        ]
    notices += [
        f"{format_list([Path(path).name for path in forecast.merged_paths], 3)} share no origin, "
        "so they are scored as one forecaster's."
        for forecast in forecasts
        if forecast.merged_paths
    ]
    return forecasts


def _are_successive(forecasts: list[ForecastFrame]) -> bool:
    """Return whether there are several forecasts, with the same targets and disjoint origins."""
    if len(forecasts) < 2 or not forecasts[0].has_origins:
        return False
    origins = pd.concat([forecast.frame[["series", "origin"]].drop_duplicates() for forecast in forecasts])
    target_sets = {frozenset(forecast.frame["target"].unique()) for forecast in forecasts}
    return len(target_sets) == 1 and not origins.duplicated().any()


def _concat_forecasts(forecasts: list[ForecastFrame]) -> ForecastFrame:
    paths = tuple(path for forecast in forecasts for path in forecast.merged_paths or [forecast.path])
    frame = pd.concat([forecast.frame for forecast in forecasts], ignore_index=True)
    return replace(forecasts[0], path=f"{paths[0]} and {len(paths) - 1:,} more", frame=frame, merged_paths=paths)


def _attach_actuals(forecast: ForecastFrame, actuals: Actuals, notices: list[str]) -> ForecastFrame:
    """Add the column `actual`, and drop the rows that have no actual value."""
    frame = forecast.frame
    panel = actuals.panel
    indices = convert_positions_to_rows(frame, "time", panel)
    is_future = indices.rows >= panel.observed_lengths[indices.series]
    is_in_range = (indices.rows >= 0) & ~is_future
    actual = np.where(
        is_in_range,
        panel.targets[np.where(is_in_range, panel.get_flat_rows(indices), 0), frame["target"].to_numpy()],
        np.nan,
    )
    if (is_missing := np.isnan(actual)).all():
        latest_series = int(np.argmax(panel.start_positions + panel.observed_lengths))
        hint = "" if actuals.experiment.time else " Without times, rows count from the first, so it needs them all."
        raise InputError(
            f"{actuals.source_name} has no actual value for the forecasts of {forecast.path}, which run "
            f"{_format_time_range(frame, 'time', panel)}. "
            f"Its values end at {panel.format_time(latest_series, panel.observed_lengths[latest_series] - 1)}. "
            f"Give data that covers those times.{hint}"
        )
    for is_excluded, reason in (
        (is_future, "is not known yet"),
        (is_missing & ~is_future, f"is missing in {actuals.source_name}"),
    ):
        if is_excluded.any():
            notices.append(
                f"Left out {int(is_excluded.sum()):,} of the {format_count(len(frame), 'forecast')} "
                f"of {forecast.path}, whose actual value {reason}."
            )
    forecast_keys = list(frame.columns.intersection(["series", "origin", "target"]))
    if (min_spacing := frame.sort_values("time").groupby(forecast_keys)["time"].diff().min()) > 1:
        notices.append(
            f"The forecasts of {forecast.path} are {min_spacing:,.0f} or more steps of {panel.timeline.name} apart. "
            "Each is scored against one step; if they are sums, sum the data likewise."
        )
    return replace(forecast, frame=frame.assign(actual=actual)[~is_missing])


def convert_positions_to_rows(frame: pd.DataFrame, column: str, panel: Panel) -> Origins:
    """Convert a column of timeline positions to row indices within each series. They may be out of range."""
    series = frame["series"].to_numpy()
    return Origins(series, frame[column].to_numpy() - panel.start_positions[series])


def _format_time_range(frame: pd.DataFrame, column: str, panel: Panel) -> str:
    endpoints = frame.iloc[[frame[column].argmin(), frame[column].argmax()]]
    first, last = panel.format_times(convert_positions_to_rows(endpoints, column, panel))
    return f"from {first} to {last}"


def format_key_labels(frame: pd.DataFrame, panel: Panel) -> pd.DataFrame:
    """Convert the `ROW_KEY_COLUMNS` that `frame` has from indices and positions to the labels of a run's tables."""
    columns = {
        "series": make_categorical(frame["series"].to_numpy(), panel.ids),
        "target": make_categorical(frame["target"].to_numpy(), panel.target_names),
    }
    for name in frame.columns.intersection(["origin", "time"]):
        columns[name] = panel.format_times(convert_positions_to_rows(frame, name, panel))
    return pd.DataFrame(columns)


def build_row_labels(key_labels: pd.DataFrame, rows: ScoredRows, levels: Sequence[str]) -> pd.DataFrame:
    """Build `CandidateGroup.row_labels`.

    Args:
        key_labels: The `ROW_KEY_COLUMNS` of `rows`, as categoricals.
        rows: Supplies the steps and the series indices.
        levels: The hierarchy level of each series; empty without a hierarchy.
    Returns:
        Categorical columns without unused categories. Times and origins are in chronological order.
    """
    columns = {"step": pd.Categorical(rows.step)}
    columns |= {name: key_labels[name].array.remove_unused_categories() for name in ("series", "origin")}
    columns["target"] = make_categorical(rows.target, rows.target_names).remove_unused_categories()
    if levels:
        columns["level"] = (
            pd.Categorical(levels, list(dict.fromkeys(levels))).take(rows.series).remove_unused_categories()
        )
    columns["time"] = key_labels["time"].array.remove_unused_categories()
    for name in ("origin", "time"):
        categories = columns[name].categories
        order = parse_time_labels(pd.Series(categories, dtype="category"), "UTC").argsort(kind="stable")
        columns[name] = columns[name].reorder_categories(categories[order])
    return pd.DataFrame(columns)
