"""Parses forecast tables and aligns them to the series and timeline of the actual values."""

from collections import Counter

import numpy as np
import pandas as pd

from forecaster.comparison.actuals import Actuals
from forecaster.comparison.candidate_sources import ForecastSource
from forecaster.comparison.forecast_columns import (
    MODEL_FORECAST_ROLE,
    OVERRIDE_ROLE,
    find_quantile_columns,
    find_unassigned_columns,
    infer_forecast_columns,
    parse_column_timestamps,
)
from forecaster.config.sections import Read
from forecaster.errors import InputError, format_count, format_list, truncate_text
from forecaster.ingestion.base.names import normalize_name
from forecaster.ingestion.base.numbers import (
    DecimalMark,
    find_empty_rows,
    infer_decimal_mark,
    is_numeric_column,
    parse_numbers,
)
from forecaster.ingestion.base.raw_table import RawTable, match_pattern
from forecaster.ingestion.formats.dataframe import read_dataframe
from forecaster.ingestion.formats.non_data_rows import drop_non_data_rows
from forecaster.ingestion.parsing.identifiers import parse_series_ids
from forecaster.ingestion.timestamps.frequency import match_to_grid
from forecaster.storage import unescape_formula

ROW_KEY_COLUMNS = ["series", "origin", "time", "target"]
ORIGIN_OPTION = "--origin"
UTC_OFFSET_PATTERN = r".*:\d\d(\.\d+)? ?(z|Z|[+-]\d\d(:?\d\d)?)"


def parse_forecast_source(source: ForecastSource, actuals: Actuals, notices: list[str]) -> pd.DataFrame:
    """Parse all tables of `source` into one DataFrame.

    Args:
        source: The tables.
        actuals: Supplies the series, the targets and the timeline.
        notices: Receives messages about excluded rows and columns.
    Returns:
        `ROW_KEY_COLUMNS` as panel indices and timeline positions, `forecast`, any `override` or `model_forecast`, and
        a column such as q0.1 for each quantile. `origin` is absent if it is unknown.
    """
    unmatched_counts = Counter[str]()
    frames = [_parse_forecast_table(table, actuals, unmatched_counts, notices) for table in source.tables]
    if unmatched_counts:
        notices.append(
            f"Left out {format_count(unmatched_counts.total(), 'forecast')} of {source.path}, "
            f"since {actuals.source_name} has no values for {format_list(list(unmatched_counts))}."
        )
    # An update that only corrects rows repeats an origin. Tables are ordered newest first, so its forecast is kept.
    return frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True).drop_duplicates(ROW_KEY_COLUMNS)


def _parse_forecast_table(
    table: RawTable, actuals: Actuals, unmatched_counts: Counter[str], notices: list[str]
) -> pd.DataFrame:
    """`unmatched_counts` receives the row count of each series or target that is not in `actuals`."""
    columns = _resolve_column_roles(table, actuals)
    table = drop_non_data_rows(table, [columns["time"]], [columns["forecast"]], notices)
    _check_single_scenario(table, actuals)
    if unassigned_columns := find_unassigned_columns(table, columns, actuals.experiment):
        notices.append(
            f"Scored the column {columns['forecast']} of {table.source_name}, and not "
            f"{format_list(unassigned_columns)}. To score a person's values beside it, name their column override."
        )
    value_columns = {
        role: columns[role] for role in ("forecast", OVERRIDE_ROLE, MODEL_FORECAST_ROLE) if role in columns
    }
    value_columns |= {f"q{level:g}": name for level, name in find_quantile_columns(table).items()}
    decimal = infer_decimal_mark(table, list(value_columns.values()))
    frame = pd.DataFrame({role: _parse_value_column(table, name, decimal) for role, name in value_columns.items()})
    frame["series"] = _resolve_series_indices(table, columns, actuals, unmatched_counts)
    frame["target"] = _resolve_target_indices(table, columns.get("target"), actuals, unmatched_counts)
    if (is_empty := frame["forecast"].isna().to_numpy()).any():
        location = table.locate_row(int(is_empty.argmax()))
        notices.append(f"Left out {format_count(int(is_empty.sum()), 'row')} with no forecast; see {location}.")
    keep_mask = ~is_empty & (frame["series"] >= 0).to_numpy() & (frame["target"] >= 0).to_numpy()
    if not keep_mask.any():
        raise InputError(
            f"{table.source_name}: {columns['forecast']} is empty for every series in the data. Fill it in."
        )
    table = table.take(keep_mask)
    frame = frame[keep_mask].reset_index(drop=True)
    for role in ("origin", "time"):
        if role in columns:
            frame[role] = _parse_positions(table, columns[role], frame["series"].to_numpy(), actuals, role == "origin")
    _validate_row_keys(table, frame, columns, actuals)
    return frame


def assign_origin(frame: pd.DataFrame, origin: str, path: str, actuals: Actuals) -> pd.DataFrame:
    """Give every row of `frame`, the parsed table at `path`, the `origin` that the user stated."""
    table = read_dataframe(pd.DataFrame({"origin": [origin] * len(frame)}), Read(), ORIGIN_OPTION)
    frame = frame.assign(origin=_parse_positions(table, "origin", frame["series"].to_numpy(), actuals, round_down=True))
    if (frame["time"] <= frame["origin"]).any():
        raise InputError(
            f'{ORIGIN_OPTION} is "{truncate_text(origin)}", and {path} has forecasts that are not after it.',
            code="invalid_option",
            value=origin,
            remedy="Give the last time whose value was known.",
        )
    return frame


def _resolve_column_roles(table: RawTable, actuals: Actuals) -> dict[str, str]:
    columns = infer_forecast_columns(table, actuals.experiment)
    # If there are other numeric columns, a column named after the target may contain actual values.
    if (
        "forecast" not in columns
        and len(actuals.target_labels) == 1
        and not find_unassigned_columns(table, columns, actuals.experiment)
        and (matches := table.match_columns(actuals.target_labels[0]))
    ):
        columns["forecast"] = matches[0]
    if missing_roles := [role for role in ("time", "forecast") if role not in columns]:
        raise InputError(
            f"{table.source_name} does not say which column holds the {' and the '.join(missing_roles)}. "
            "Give it a row for each time, and columns named time and forecast. "
            f"Its columns: {format_list(table.column_names, 20)}.",
            code="not_forecast_table",
        )
    return columns


def _check_single_scenario(table: RawTable, actuals: Actuals) -> None:
    if "scenario" in map(normalize_name, actuals.experiment.key_columns):
        return
    for name in table.match_columns("scenario"):
        if len(scenarios := table.get_text_column(name).texts.to_pylist()) > 1:
            raise InputError(
                f"{table.source_name} holds {format_count(len(scenarios), 'scenario')}: {format_list(scenarios)}. "
                "At most one of them occurred, so score a file with only that scenario's rows."
            )


def _parse_value_column(table: RawTable, column_name: str, decimal: DecimalMark | None) -> np.ndarray:
    """Parse a column of forecasts. An infinite one is refused, since skipping it would improve the score."""
    values = parse_numbers(table, column_name, decimal).values
    if np.isnan(values).any() and (is_infinite := np.isnan(values) & ~find_empty_rows(table, column_name)).any():
        value = table.get_text_column(column_name).get_text(row := int(is_infinite.argmax()))
        raise InputError(
            f"{column_name} is {value}.",
            code="infinite_forecast",
            location=table.locate_row(row),
            value=value,
            remedy="Give a usable number, or none.",
        )
    return values


def _resolve_series_indices(
    table: RawTable, columns: dict[str, str], actuals: Actuals, unmatched_counts: Counter[str]
) -> np.ndarray:
    """Return each row's series index in the panel, or -1. Ids come from one column or the dataset's id columns."""
    ids = pd.Index(actuals.panel.ids)
    id_columns = actuals.experiment.series
    column_options = [[columns["series"]]] if "series" in columns else []
    column_options += (
        [[table.match_columns(name)[0] for name in id_columns]]
        if id_columns and all(map(table.match_columns, id_columns))
        else []
    )
    if not column_options and len(ids) > 1:
        raise InputError(
            f"{table.source_name} does not say which of the {format_count(len(ids), 'series')} "
            f"in {actuals.source_name} each forecast is for. Give it a column named series."
        )
    if not column_options or (not id_columns and len(table.get_text_column(column_options[0][0]).texts) == 1):
        return np.zeros(len(table), int)
    for names in column_options:
        labels, codes = parse_series_ids(table, names, actuals.panel.ids)
        indices = ids.get_indexer(labels)
        indices = np.where(indices < 0, ids.get_indexer([*map(unescape_formula, labels)]), indices)
        if (indices >= 0).any():
            return _expand_label_indices(labels, codes, indices, unmatched_counts)
    description = f"whose series are {format_list(list(ids), 3)}" if id_columns else "which is read as one series"
    raise InputError(
        f"{table.source_name} has the series {format_list(labels, 3)}, "
        f"and none is in {actuals.source_name}, {description}. "
        "Use the same ids in both or, if no run is scored, name the data's id columns with --series."
    )


def _resolve_target_indices(
    table: RawTable, column_name: str | None, actuals: Actuals, unmatched_counts: Counter[str]
) -> np.ndarray:
    """Return each row's target index in the panel, or -1."""
    indices_by_label = {normalize_name(label): index for index, label in enumerate(actuals.target_labels)}
    if column_name:
        column = table.get_text_column(column_name)
        labels = column.texts.to_pylist()
        indices = np.array([indices_by_label.get(normalize_name(unescape_formula(label)), -1) for label in labels])
        if (indices >= 0).any():
            return _expand_label_indices(labels, column.codes, indices, unmatched_counts)
        if not is_numeric_column(table, column_name):
            raise InputError(
                f"{table.source_name} forecasts {format_list(labels)}, but {actuals.source_name} is read for "
                f"{format_list(actuals.panel.target_names)}. Score forecasts of the same target together."
            )
    if len(indices_by_label) > 1:
        raise InputError(
            f"{table.source_name} does not say which of {format_list(actuals.target_labels)} each forecast is for. "
            "Give it a column named target."
        )
    return np.zeros(len(table), int)


def _expand_label_indices(
    labels: list[str], codes: np.ndarray, label_indices: np.ndarray, unmatched_counts: Counter[str]
) -> np.ndarray:
    """Expand per-label indices to rows, and add the rows of labels with index -1 to `unmatched_counts`."""
    row_counts = np.bincount(codes, minlength=len(labels))
    unmatched_counts.update({labels[code]: int(row_counts[code]) for code in np.flatnonzero(label_indices < 0)})
    return np.asarray(label_indices[codes])


def _parse_positions(
    table: RawTable, column_name: str, series: np.ndarray, actuals: Actuals, round_down: bool
) -> np.ndarray:
    """Parse a time column to positions. A time between two steps is an error unless `round_down` is set (origins)."""
    column = table.get_text_column(column_name)
    positions = np.zeros(len(table), np.int64)
    for timeline, uses_timeline in actuals.panel.iter_timelines():
        if not (row_mask := uses_timeline[series]).any():
            continue
        if timeline.has_unknown_utc_offset and (has_offset := match_pattern(column.texts, UTC_OFFSET_PATTERN)).any():
            row = column.find_first_row(has_offset)
            raise InputError(
                f'{table.locate_row(row)}: {column_name} is "{truncate_text(column.get_text(row))}", '
                f"with a UTC offset, and the times in {actuals.source_name} have none. "
                "Write both with offsets, or both on the same clock without."
            )
        timestamps = parse_column_timestamps(table, column_name, timeline, actuals.experiment.read.date_order)
        grid_positions, is_on_grid = match_to_grid(timeline, timestamps)
        if not round_down and (is_off_grid := row_mask & ~is_on_grid[column.codes]).any():
            row = int(is_off_grid.argmax())
            raise InputError(
                f'{table.locate_row(row)}: {column_name} is "{truncate_text(column.get_text(row))}", '
                f"between two steps of {actuals.source_name}, whose frequency is {timeline.name}. "
                "Give forecasts and actuals the same steps."
            )
        positions[row_mask] = np.where(is_on_grid, grid_positions, timeline.floor_to_positions(timestamps))[
            column.codes[row_mask]
        ]
    return positions


def _validate_row_keys(table: RawTable, frame: pd.DataFrame, columns: dict[str, str], actuals: Actuals) -> None:
    """Raise `InputError` if a forecast's time is not after its origin, or two rows have the same key."""
    times = table.get_text_column(columns["time"])
    if "origin" in frame and (is_early := (frame["time"] <= frame["origin"]).to_numpy()).any():
        row = int(is_early.argmax())
        raise InputError(
            f"{table.locate_row(row)}: the forecast for {times.get_text(row)} is not after its origin, "
            f"{table.get_text_column(columns['origin']).get_text(row)}. "
            "The origin is the last step whose value was known. Correct it, or drop the row."
        )
    if (is_duplicate := frame.duplicated([key for key in ROW_KEY_COLUMNS if key in frame]).to_numpy()).any():
        row = int(is_duplicate.argmax())
        raise InputError(
            f"{table.locate_row(row)}: {times.get_text(row)} is in a step of {actuals.panel.timeline.name} "
            "that has a forecast already. Give the table the columns series, target, origin and time, "
            "with one row for each."
        )
