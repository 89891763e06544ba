"""Parses the table that `covariates.issued` names: forecasts of covariates, each with its issue time."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from forecaster.config.schema import Experiment
from forecaster.config.sections import Issued, Read
from forecaster.core.timeline import DAY, Timeline, get_zone_offsets
from forecaster.core.vintages import MAX_LEAD
from forecaster.errors import InputError, SettingProblem, format_list
from forecaster.ingestion.base.numbers import infer_decimal_mark, parse_numbers
from forecaster.ingestion.base.raw_table import RawTable
from forecaster.ingestion.formats.non_data_rows import drop_non_data_rows
from forecaster.ingestion.parsing.identifiers import parse_series_ids
from forecaster.ingestion.sources.files import DataLike, read_table
from forecaster.ingestion.timestamps.date_parser import infer_time_format
from forecaster.ingestion.timestamps.grid_alignment import align_to_grid, convert_to_grid_clock, make_timed_rows
from forecaster.ingestion.timestamps.time_columns import find_time_columns
from forecaster.ingestion.timestamps.time_format import apply_calendar
from forecaster.ingestion.timestamps.types import TimedRows, sort_by_series

GROUP, POSITION, LEAD, ISSUE_TIME = "__group__", "__position__", "__lead__", "__issue_time__"
MAX_INTERPOLATED_GAP = 48
"""In steps: a day of half hours. Values that lie further apart say little about the steps between them."""


class VintageRows(NamedTuple):
    frame: pd.DataFrame
    """One row for each GROUP, POSITION and LEAD, with the covariate values."""
    group_columns: list[str]
    date_order: str | None


def make_vintage_error(message: str, code: str, remedy: str, value: object = None) -> InputError:
    return InputError(message, code=code, setting="covariates.issued", value=value, remedy=remedy)


def read_vintage_table(data: DataLike, experiment: Experiment, issued: Issued) -> RawTable:
    """Read the vintages in `data`. Of the dataset's `read` settings, only the meaning of plain numbers applies."""
    date_format = experiment.read.date_format if experiment.read.date_format in ("steps", "years") else None
    try:
        return read_table(data, Read(date_format=date_format), [issued.at, *experiment.covariates.future])
    except InputError as error:
        key = ("covariates", "issued", "dataset")
        problems = (SettingProblem(key, arg.message) if isinstance(arg, SettingProblem) else arg for arg in error.args)
        raise error.with_problems(*problems) from None


def parse_vintages(
    table: RawTable, experiment: Experiment, issued: Issued, timeline: Timeline, date_order: str | None
) -> VintageRows:
    """Parse `table` onto `timeline`. A `date_order` binds; otherwise the dataset's conventions apply where they fit."""
    names, group_columns, issue_column, time = _resolve_columns(table, experiment, issued)
    if timeline.series_overrides:
        raise make_vintage_error("The series have different grids, so vintages fit none.", "mixed_grids", "Align them.")
    table = drop_non_data_rows(table, time, [*names.values()])
    groups, group_codes = parse_series_ids(table, [table.match_columns(name)[0] for name in group_columns])

    def parse_times(columns: list[str], codes: np.ndarray, ids: list[str]) -> TimedRows:
        nonlocal date_order
        read = Read(date_format=table.read_settings.date_format, date_order=date_order or experiment.read.date_order)
        try:
            time_format = infer_time_format(table, columns, codes, read, experiment.frequency)
        except InputError:
            read = Read(date_format=read.date_format, date_order=date_order)
            time_format = infer_time_format(table, columns, codes, read, experiment.frequency)
        date_order = time_format.date_order
        return make_timed_rows(table, columns, apply_calendar(time_format, timeline), codes, ids)

    issues = parse_times([issue_column], group_codes, groups)
    issue_codes, issue_times = issues.timestamps.codes, _convert_issue_times(issues, timeline)
    # Each vintage is a series of its own, in which the end of daylight saving time repeats an hour.
    vintage_codes, vintages = pd.factorize(group_codes.astype(np.int64) * len(issue_times) + issue_codes)
    times = align_to_grid(parse_times(time, vintage_codes, list(map(str, vintages))), timeline, experiment)
    origins = _find_first_origins(issue_times, timeline, experiment.covariates.step_label == "start")
    keys = {GROUP: pd.Categorical.from_codes(group_codes, groups), ISSUE_TIME: issue_times[issue_codes]}
    keys |= {POSITION: times.positions, LEAD: times.positions - origins[issue_codes]}
    frame = pd.DataFrame(keys | _parse_values(table, names, experiment))
    if experiment.aggregate:
        frame = frame[_find_complete_steps(frame, times.ticks[times.codes], timeline)]
    function = "last" if experiment.aggregate == "last" else "mean"
    steps = _aggregate_rows(frame, [ISSUE_TIME, POSITION], [*names], function)
    if len(steps) < len(frame) and not experiment.aggregate:
        _reject_conflicts(frame, table, [name for name in experiment.series if name not in group_columns])
    frame = _interpolate_steps(steps, [*names])
    if not len(frame := frame[frame[LEAD] >= 0]):
        message = f"In {table.source_name}, every {issued.at} is after its row's time."
        raise make_vintage_error(message, "no_forecast_vintages", "Check `at`.", issued.at)
    frame = frame.drop(columns=ISSUE_TIME).assign(**{LEAD: np.minimum(frame[LEAD], MAX_LEAD)})
    return VintageRows(_aggregate_rows(frame, [POSITION, LEAD], [*names], "last"), group_columns, date_order)


def _resolve_columns(
    table: RawTable, experiment: Experiment, issued: Issued
) -> tuple[dict[str, str], list[str], str, list[str]]:
    """Return the table's spelling of each covariate, the id columns that it has, and its issue and time columns."""
    if not (names := [name for name in experiment.covariates.future if table.match_columns(name)]):
        message = f"{table.source_name} has none of covariates.future ({format_list(experiment.covariates.future)})."
        raise make_vintage_error(message, "missing_column", "Rename its columns.")
    if categorical := [name for name in names if name in experiment.covariates.categorical]:
        message = f"{format_list(categorical)} is categorical, and vintages must be numbers."
        raise make_vintage_error(message, "categorical_vintage", "Remove it from the table.", categorical[0])
    ids = [name for name in experiment.key_columns if table.match_columns(name)]
    spelling = table.resolve_columns({"covariates.issued.at": [issued.at], "series": ids, "covariates.future": names})
    time = [match for name in experiment.time or [] for match in table.match_columns(name)[:1]]
    time = time if time and len(time) == len(experiment.time or []) else find_time_columns(table, {*spelling.values()})
    if not time or spelling[issued.at] in time:
        message = f"{table.source_name} needs the time that each row is for, beside {issued.at}."
        raise make_vintage_error(message, "missing_column", "Add it.")
    return {name: spelling[name] for name in names}, ids, spelling[issued.at], time


def _parse_values(table: RawTable, names: dict[str, str], experiment: Experiment) -> dict[str, np.ndarray]:
    """Parse the covariates with the dataset's decimal mark if it fits, and otherwise with their own."""
    missing = experiment.missing_values
    with suppress(InputError):
        if mark := experiment.read.decimal:
            return {name: parse_numbers(table, column, mark, missing).values for name, column in names.items()}
    mark = infer_decimal_mark(table, [*names.values()], missing)
    return {name: parse_numbers(table, column, mark, missing).values for name, column in names.items()}


def _aggregate_rows(frame: pd.DataFrame, keys: list[str], names: list[str], function: str) -> pd.DataFrame:
    """Return one row for each GROUP and `keys`, sorted. Few rows share those, so sorting is faster than hashing."""
    columns = [frame[GROUP].cat.codes.to_numpy(), *(frame[key].to_numpy() for key in keys)]
    order = sort_by_series(*columns)
    is_first = np.ones(len(frame), bool)
    is_first[1:] = np.any([np.diff(column[order]) != 0 for column in columns], axis=0)
    result = frame.take(order[is_first]).reset_index(drop=True)
    is_shared = ~(is_first & np.roll(is_first, -1))
    aggregated = frame[names].take(order[is_shared]).groupby(np.cumsum(is_first)[is_shared] - 1).agg(function)
    result.loc[aggregated.index, names] = aggregated
    return result


def _find_complete_steps(frame: pd.DataFrame, timestamps: np.ndarray, timeline: Timeline) -> np.ndarray:
    """Return a mask of the rows whose vintage has as many times in their step as fit into it."""
    times = pd.Series(timestamps).groupby([frame[name] for name in (GROUP, ISSUE_TIME, POSITION)], observed=True)
    count, span = times.transform("nunique"), times.transform("max") - times.transform("min")
    start, end = (timeline.get_timestamps(frame[POSITION].to_numpy() + offset) for offset in (0, 1))
    duration = np.minimum(end - start, timeline.step_duration)
    return np.asarray((count >= np.round(duration / (span / (count - 1)))) | (count.max() == 1))


def _interpolate_steps(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Add the steps between a vintage's evenly spaced times, as when weather is forecast for every third hour."""
    is_same_vintage = (np.diff(frame[GROUP].cat.codes) == 0) & (np.diff(frame[ISSUE_TIME]) == 0)
    gaps = np.append(np.diff(frame[POSITION]) * is_same_vintage, 0)
    repeats_gap = gaps == np.roll(gaps, -1)
    starts_run = (gaps > 1) & (gaps <= MAX_INTERPOLATED_GAP) & repeats_gap & np.roll(repeats_gap, -1)
    if not starts_run.any():
        return frame
    counts = np.where(starts_run | np.roll(starts_run, 1) | np.roll(starts_run, 2), gaps, 1)
    sources = np.repeat(np.arange(len(frame)), counts)
    steps = np.arange(len(sources)) - (np.cumsum(counts) - counts)[sources]
    values, weights = frame[names].to_numpy(), (steps / counts[sources])[:, None]
    values = values[sources] + weights * (values[sources + (steps > 0)] - values[sources])
    rows = frame.iloc[sources].assign(**dict(zip(names, values.T, strict=True)))
    return rows.assign(**{name: rows[name] + steps for name in (POSITION, LEAD)})


def _convert_issue_times(rows: TimedRows, timeline: Timeline) -> np.ndarray:
    """Return each distinct issue time on the clock of `timeline`. They need not lie on its grid."""
    times = rows.timestamps
    if times.are_steps and timeline.unit != "step":
        problem = f"but the data's times are like {timeline.format_position(0)}"
        raise rows.make_error(0, problem, code="time_unit_mismatch", remedy="Use the same format.")
    needs_offset = timeline.in_utc and not timeline.zone
    if needs_offset if times.offsets is None else timeline.has_unknown_utc_offset:
        problem = f"with {'no' if times.offsets is None else 'a'} UTC offset, unlike the data's times"
        raise rows.make_error(0, problem, code="utc_offset_mismatch", setting="timezone", remedy="Set `timezone`.")
    if timeline.in_utc and timeline.zone and times.offsets is None:
        return np.asarray(times.ticks - get_zone_offsets(times.ticks, timeline.zone, False))
    return convert_to_grid_clock(timeline, times)


def _find_first_origins(timestamps: np.ndarray, timeline: Timeline, labels_start: bool) -> np.ndarray:
    """Return the first origin that sees each issue time. A step sees its own date, or its period if `labels_start`."""
    if labels_start and timeline.step_duration > DAY:
        return timeline.floor_to_positions(timestamps)
    if timeline.unit != "step" and timeline.step_duration >= DAY and not timeline.in_utc:
        timestamps = timestamps // DAY * DAY
    positions = timeline.floor_to_positions(timestamps)
    return np.asarray(positions + (timeline.get_timestamps(positions) < timestamps))


def _reject_conflicts(frame: pd.DataFrame, table: RawTable, absent_ids: list[str]) -> None:
    if (is_conflict := frame.drop_duplicates().duplicated([GROUP, POSITION, ISSUE_TIME])).any():
        remedy = f"Add the id column {format_list(absent_ids)}." if absent_ids else "Keep one of the rows."
        location = table.locate_row(int(is_conflict.idxmax()))
        message = "this vintage has another value for the same time."
        raise InputError(message, code="duplicate_vintage", location=location, remedy=remedy)
