"""Reads the table of `update --overrides`."""

import numpy as np
import pandas as pd

from forecaster.config.schema import Experiment
from forecaster.core.hierarchy import get_bottom_level_mask
from forecaster.core.labels import find_name_indices
from forecaster.core.overrides import KEY_COLUMNS, Overrides
from forecaster.core.panel import Origins, Panel
from forecaster.core.timeline import DAY, Timeline
from forecaster.errors import InputError, format_count, suggest_choice, truncate_text
from forecaster.ingestion.auxiliary_tables import AuxiliaryTable, read_auxiliary_table
from forecaster.ingestion.base.numbers import infer_decimal_mark, parse_numbers
from forecaster.ingestion.dataset import Dataset
from forecaster.ingestion.parsing.identifiers import parse_series_ids
from forecaster.ingestion.sources.files import DataLike
from forecaster.ingestion.timestamps.grid_alignment import parse_ticks
from forecaster.ingestion.timestamps.types import UnreadableTime
from forecaster.storage import unescape_formula


def read_overrides(data: DataLike, dataset: Dataset, origins: Origins) -> tuple[Overrides, list[str]]:
    """Parse a table with the columns `series`, `time` and `forecast`.

    Args:
        data: The table. The id columns may replace `series`, and a run with several targets needs `target`.
        dataset: The rows of the run that will store the overrides.
        origins: The origins of that run's forecast, as rows of `dataset.model_panel`.
    Returns:
        The overrides of the steps that can still be forecast, with those origins; and notices.
    Raises:
        InputError: If a row is invalid or repeated, or if every time has passed.
    """
    experiment = dataset.experiment
    panel = dataset.model_panel
    table = read_auxiliary_table(data, "--overrides", dataset.schema, ["time", "forecast"], [])
    raw = table.raw
    if not len(raw):
        return Overrides.from_table(pd.DataFrame()), [f"{raw.source_name} has no overrides."]
    series = _parse_series(table, panel)
    targets = _parse_targets(table, panel)
    positions = _parse_positions(table, panel, series)
    is_repeated = pd.DataFrame(dict(zip(KEY_COLUMNS, (series, targets, positions), strict=True))).duplicated()
    table.reject_rows(is_repeated, "this series and time have an earlier row.", "duplicate_override", "Keep one.")
    # A planner's sheet often keeps the model's numbers in `forecast`, beside a column of changes.
    (column, *_) = [*raw.match_columns("override"), table.spelling["forecast"]]
    decimal = infer_decimal_mark(raw, [column], experiment.missing_values)
    values, _, notices = parse_numbers(raw, column, decimal, experiment.missing_values)
    is_percentage = np.array([panel.units.get(name) == "%" for name in panel.target_names])[targets]
    has_percent_sign = np.array(["%" in text for text in raw.get_text_column(column).texts.to_pylist()])
    table.reject_rows(
        has_percent_sign[raw.get_text_column(column).codes] & ~is_percentage,
        "the override is a percentage, and the target is not.",
        "relative_override",
        "Give the new value in the target's units.",
    )
    has_zero_floor = ~(panel.targets < 0).any(axis=0) & [pair is None for pair in experiment.bound_pairs]
    table.reject_rows(
        (values < 0) & has_zero_floor[targets] & (experiment.non_negative is None),
        "the override is negative, and the target never was.",
        "out_of_bounds",
        "Give the new value, not a change. If it can be negative, train with `non_negative: false`.",
    )
    _reject_out_of_bounds(table, np.where(get_bottom_level_mask(panel)[series], values, np.nan), targets, experiment)

    origin_rows = panel.observed_lengths - 1
    origin_rows[origins.series] = origins.rows
    row_origins = Origins(series, origin_rows[series])
    rows = pd.DataFrame(
        {
            "series": np.array(panel.ids, object)[series],
            "target": np.array(panel.target_names, object)[targets],
            "origin": panel.format_times(row_origins),
            "time": panel.format_times(Origins(series, positions - panel.start_positions[series])),
            "forecast": values,
            "origin_position": panel.get_positions(row_origins),
            "position": positions,
        }
    )
    is_past = rows["position"] <= rows["origin_position"] + experiment.gap
    if is_past.all():
        first_time = panel.format_time(series[0], row_origins.rows[0] + experiment.gap + 1)
        problem = f"Every time in {raw.source_name} precedes the forecast, which starts at {first_time}."
        raise InputError(problem, code="no_future_rows", remedy="Check its dates.")
    if is_past.any():
        count = format_count(int(is_past.sum()), "row")
        notices.append(f"Skipped {count} of {raw.source_name} whose time precedes the forecast.")
    return Overrides.from_table(rows[~is_past]), notices


def _parse_series(table: AuxiliaryTable, panel: Panel) -> np.ndarray:
    """Return the index in `panel` of each row's series."""
    raw = table.raw
    id_names = table.schema.experiment.series
    if raw.match_columns("series") or not all(map(raw.match_columns, id_names)):
        id_names = ["series"] * bool(id_names)
    labels, codes = parse_series_ids(raw, list(raw.resolve_columns({"--overrides": id_names}).values()), panel.ids)
    return _find_labels(table, "series", labels, codes, panel.ids)


def _parse_targets(table: AuxiliaryTable, panel: Panel) -> np.ndarray:
    """Return the index in `panel` of each row's target."""
    raw = table.raw
    if len(panel.target_names) == 1:
        return np.zeros(len(raw), int)
    column = raw.get_text_column(raw.resolve_columns({"--overrides": ["target"]})["target"])
    return _find_labels(table, "target", column.texts.to_pylist(), column.codes, panel.target_names)


def _find_labels(
    table: AuxiliaryTable, noun: str, labels: list[str], codes: np.ndarray, names: list[str]
) -> np.ndarray:
    """Return the index in `names` of each row's label. A label may be escaped, as it is in forecast.csv."""
    indices = find_name_indices(labels, names)
    indices = np.where(indices < 0, find_name_indices(list(map(unescape_formula, labels)), names), indices)[codes]
    if (is_unknown := indices < 0).any():
        label = labels[codes[is_unknown.argmax()]]
        problem = f'the run has no {noun} "{truncate_text(label)}".'
        table.reject_rows(is_unknown, problem, f"unknown_{noun}", suggest_choice(label, names))
    return np.asarray(indices)


def _parse_positions(table: AuxiliaryTable, panel: Panel, series: np.ndarray) -> np.ndarray:
    """Return the timeline position of each row. Its time must label a step."""
    name = table.spelling["time"]
    column = table.raw.get_text_column(name)
    positions = np.zeros(len(series), np.int64)
    is_off_grid = np.zeros(len(series), bool)
    for timeline, series_mask in panel.iter_timelines():
        try:
            ticks = parse_ticks(timeline, column.texts, table.schema.experiment.read.date_order)
        except UnreadableTime as error:
            remedy = "Write it as in forecast.csv."
            raise table.raw.make_cell_error(name, error.mask, f"{error.problem}.", error.code, remedy) from None
        rows = series_mask[series]
        positions[rows], is_off_grid[rows] = (values[column.codes[rows]] for values in _match_steps(timeline, ticks))
    problem = f"time is between two steps of the frequency, {panel.timeline.name}."
    table.reject_rows(is_off_grid, problem, "off_grid_time", "Write it as in forecast.csv.")
    return positions


def _match_steps(timeline: Timeline, ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the position of each tick, and whether it misses that step's label. A day names its step or its month."""
    if timeline.unit == "month":
        return timeline.assign_steps(ticks), np.zeros(len(ticks), bool)
    resolution = DAY if timeline.unit == "time" and timeline.step_duration >= DAY else 1
    positions = timeline.floor_to_positions(ticks - ticks % resolution + resolution - 1)
    return positions, timeline.get_timestamps(positions) // resolution != ticks // resolution


def _reject_out_of_bounds(
    table: AuxiliaryTable, values: np.ndarray, targets: np.ndarray, experiment: Experiment
) -> None:
    """Raise `InputError` at the first of `values` outside the numbers that `bounds` or `non_negative` give."""
    for target, ends in enumerate(experiment.bound_pairs):
        lower, upper = (np.nan if end is None or isinstance(end, str) else end for end in ends or [None, None])
        lower = 0 if np.isnan(lower) and experiment.non_negative else lower
        is_outside = (targets == target) & ((values < lower) | (values > upper))
        problem = f"forecast is {values[is_outside.argmax()]:g}, outside the bounds of {experiment.target[target]}."
        table.reject_rows(is_outside, problem, "out_of_bounds", "Correct it.")
