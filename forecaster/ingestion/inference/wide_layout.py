"""Detects a table with its times across the columns, and the columns that identify its rows."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from forecaster.config.schema import Experiment
from forecaster.errors import InputError, format_list
from forecaster.ingestion.base.heuristics import SAMPLE_CELLS, is_majority
from forecaster.ingestion.base.names import count_matching_names, normalize_name
from forecaster.ingestion.base.numbers import is_numeric_column, sample_cells
from forecaster.ingestion.base.raw_table import RawTable, match_pattern
from forecaster.ingestion.formats.header_detection import SERIAL_DATE
from forecaster.ingestion.inference.column_roles import YEAR, count_groups, drop_redundant_columns
from forecaster.ingestion.parsing.unpivot import WideLayout
from forecaster.ingestion.parsing.wide_times import SUMMARY_COLUMN, make_header_error
from forecaster.ingestion.timestamps.time_columns import identify_time_component, list_time_candidates, match_dates
from forecaster.ingestion.timestamps.time_headers import (
    MIN_HEADER_TIMES,
    YEAR_SPAN,
    HeaderRun,
    find_header_runs,
    select_main_run,
)

MIN_NUMBERED_HEADERS = 8
"""Fewer numbered columns are more often sensors or survey answers than steps."""
MAX_ROWS_PER_HEADER = 10
"""A taller table with columns such as V1 to V28 has a measurement in each column, and not a step."""
UNIT_BY_HEADER_COUNT = {
    "year": {4: "quarter", 12: "month", 52: "week", 53: "week"},
    "month": dict.fromkeys(range(28, 32), "day"),
    "day": dict.fromkeys((23, 24, 25), "hour") | dict.fromkeys((46, 48, 50, 92, 96, 100, 144, 288), "period"),
}
"""What numbered headers count, by the period that a row covers and their number."""
STEP_PREFIX = r"[dwt]|wk|day|week|month|period|step"
PERIOD_PREFIX = r"|[dhmpwx]|h[ehr]|wk|kw|sp|day|week|month|hour( ?ending)?|period|interval|value"


def detect_wide_layout(table: RawTable, experiment: Experiment, are_steps: bool = False) -> WideLayout | None:
    """Detect the time headers of a table. `experiment.wide` binds if it is set.

    Args:
        table: The table as it was read.
        experiment: The settings. A column that they name is no time header.
        are_steps: Whether numbers in headers are known to be steps, and neither years nor serial dates.

    Returns:
        The layout, or None for a long table.
    """
    if experiment.wide is False or (not experiment.wide and any(map(table.match_columns, experiment.target))):
        return None
    configured = [name for role, names in experiment.column_roles.items() if role != "target" for name in names]
    excluded = {match for name in configured for match in table.match_columns(name)}
    run = _select_run(table, excluded, experiment.target[0])
    if run is None and experiment.wide:
        message = f"wide is true, but no header of {table.source_name} is a time: {format_list(table.column_names)}."
        remedy = "Remove wide, or set read.header to the line with the times."
        raise InputError(message, code="no_time_headers", setting="wide", remedy=remedy)
    if run is None or (not experiment.wide and (experiment.time == [] or len(experiment.target) > 1)):
        return None
    run = replace(run, kind="number") if run.kind == "year" and are_steps else run
    # A resolved config names the column of headers, which only the long table has.
    is_named = any(map(table.match_columns, experiment.time or [])) or run.kind in ("month", "quarter", "clock")
    time = list(table.resolve_columns({"time": experiment.time or []}).values()) if is_named else []
    time = time if experiment.time else _find_time_columns(table, run, excluded)
    layout = WideLayout(run, _infer_unit(table, run, time), time)
    if not (experiment.wide or _is_unambiguous(table, layout, excluded)):
        return None
    if _are_serial_dates(run) and not (are_steps or experiment.read.date_format):
        day = pd.Timestamp("1899-12-30") + pd.Timedelta(days=int(number := run.times[0]))
        message = f"the header {number} is ambiguous: it may be step {number}, or the spreadsheet date {day:%F}."
        remedy = "Set read.date_format to excel or steps."
        raise make_header_error(table, message, "ambiguous_serial_headers", number, remedy, "read.date_format")
    return layout


def propose_wide_settings(
    table: RawTable, target: str | None = None, series: list[str] | None = None
) -> dict[str, Any] | None:
    """Propose the settings for a table that is unambiguously wide.

    Args:
        table: The table as it was read.
        target: The user's name for the values, if any.
        series: The user's id columns, if any.

    Returns:
        Config keys and their values, or None for any other table.
    """
    if (run := _select_run(table, set(), target or "")) is None or len(run) < MIN_HEADER_TIMES:
        return None
    time = _find_time_columns(table, run, set())
    names_other_column = {*map(table.column_names.index, table.match_columns(target or ""))} - {*run.columns}
    if names_other_column or not _is_unambiguous(table, WideLayout(run, _infer_unit(table, run, time), time), set()):
        return None
    name = target or (run.family if run.kind != "number" and re.fullmatch(r"\w{4,}", run.family) else "value")
    ids = _find_id_columns(table, run, time)
    series = ids if series is None else list(table.resolve_columns({"--series": series}).values())
    settings = {"wide": True, "target": f"{name}s" if count_matching_names(series, [name]) else name}
    if count_groups(table, [*time, *series, *ids]) > count_groups(table, [*time, *series]):
        settings["aggregate"] = "sum"
    return settings | {key: names for key, names in (("time", time), ("series", series)) if names}


def describe_possible_wide_layout(table: RawTable, experiment: Experiment) -> list[str]:
    """Return a notice if `experiment` reads one column of an unambiguously wide `table` as a long table."""
    if experiment.wide is not None or not propose_wide_settings(table):
        return []
    return [
        f"The headers of {table.source_name} look like times, but only the column {format_list(experiment.target)} is "
        "read. Set `wide: true` to read the times across, or `wide: false` if this is intended."
    ]


def _find_id_columns(table: RawTable, run: HeaderRun, time: list[str]) -> list[str]:
    """Return the fewest columns that identify the rows with values, preferring text to numbers and left to right."""
    sample = (table.get_text_column(table.column_names[column]) for column in run.columns[:: 1 + len(run) // 20])
    table = table.take(np.any([match_pattern(column.texts, r".*\d.*")[column.codes] for column in sample], axis=0))
    labels = [
        name
        for name in _drop_time_headers(table, run, set(time)).column_names
        if (table.column_names.index(name) < run.columns[0] or not is_numeric_column(table, name))
        and not re.fullmatch(SUMMARY_COLUMN, normalize_name(name))
        and not match_pattern(table.get_text_column(name).texts, r"-?\d*[.,]\d+").any()
    ]
    named_ids = [name for name in labels if re.search(r"(id|code|no\.?|number|sku|part|item)$", normalize_name(name))]
    ranked = sorted(labels, key=lambda name: name not in named_ids and is_numeric_column(table, name))
    return sorted(drop_redundant_columns(table, ranked, time), key=labels.index)


def _select_run(table: RawTable, excluded: set[str], target: str) -> HeaderRun | None:
    """Return the run that `target` names, as `sales` does sales_2020, or else the main one."""
    names = ["" if name in excluded else name for name in table.column_names]
    # Where every column is numbered, as in V1, V2 and so on, the first may still hold the ids.
    if find_header_runs(names[:1]) and not is_numeric_column(table, names[0]):
        names[0] = ""
    runs = find_header_runs(names)
    if any(run.family != "column" for run in runs if len(run) >= MIN_HEADER_TIMES):
        runs = [run for run in runs if run.family != "column"]
    named_runs = [run for run in runs if len(run) > 1 and count_matching_names([run.family], [target])]
    return select_main_run(named_runs or runs)


def _drop_time_headers(table: RawTable, run: HeaderRun, excluded: set[str]) -> RawTable:
    runs = [run, *(other for other in find_header_runs(table.column_names) if len(other) >= MIN_HEADER_TIMES)]
    dropped = excluded | {table.column_names[column] for other in runs for column in other.columns}
    names = [name for name in table.column_names if name not in dropped]
    return replace(table, column_names=names, columns=list(map(table.get_column, names)))


def _find_time_columns(table: RawTable, run: HeaderRun, excluded: set[str]) -> list[str]:
    """Return the columns that complete the headers: a year for months and a date for hours, or the reverse."""
    others = _drop_time_headers(table, run, excluded)
    if run.kind in ("date", "year", "month", "quarter"):
        names = [name for name in others.column_names if _infer_unit(others, run, [name])]
        return sorted(names, key=lambda name: identify_time_component(name) != "year")[:1]
    time = next(iter(list_time_candidates(others, set())), [])
    return time if re.fullmatch(PERIOD_PREFIX, run.family) and _infer_unit(table, run, time) else []


def _has_finer_periods(table: RawTable, name: str, run: HeaderRun) -> bool:
    """Return whether the column `name` counts through the year or the day of each header, from its start."""
    column, component = table.get_text_column(name), identify_time_component(name)
    if len(column.texts) > max(UNIT_BY_HEADER_COUNT["day"]) + MIN_HEADER_TIMES:
        return False
    if not (periods := select_main_run(find_header_runs(column.texts.take(pd.unique(column.codes)).to_pylist()))):
        return False
    unit = component if periods.kind == "number" else periods.kind
    if run.kind == "date":
        return unit in ("clock", "hour")
    return unit in ("month", "quarter", "week") and len(periods) >= MIN_HEADER_TIMES and periods.times[0] == "1"


def _infer_unit(table: RawTable, run: HeaderRun, time: list[str]) -> str | None:
    """Return what the headers count, or None if they give no time together with the columns `time`."""
    if not time:
        return {"date": "date", "year": "year", "number": "step"}.get(run.kind)
    if run.kind in ("date", "year"):
        return run.kind if _has_finer_periods(table, time[0], run) else None
    if run.kind == "clock":
        return "hour"
    component, texts = identify_time_component(time[-1]), sample_cells(table, time[-1], SAMPLE_CELLS)
    has_years = not is_majority(~match_pattern(texts, rf"{YEAR}(\.0+)?|{YEAR_SPAN}"))
    if run.kind != "number":
        return run.kind if has_years else None
    last = max(map(int, run.times))
    if component == "month" or is_majority(match_pattern(texts, r"\d{4}[-/]\d\d?|\pL+[ -]\d{4}")):
        return UNIT_BY_HEADER_COUNT["month"].get(last)
    if component == "day" or is_majority(match_dates(texts)):
        return UNIT_BY_HEADER_COUNT["day"].get(len(run))
    is_week = re.fullmatch("wk?|week|kw", run.family) and last <= max(UNIT_BY_HEADER_COUNT["year"])
    return ("week" if is_week else UNIT_BY_HEADER_COUNT["year"].get(last)) if component == "year" or has_years else None


def _are_serial_dates(run: HeaderRun) -> bool:
    return run.family in ("", "x") and all(SERIAL_DATE.fullmatch(time) for time in run.times)


def _is_unambiguous(table: RawTable, layout: WideLayout, excluded: set[str]) -> bool:
    """Return whether the headers can only be times."""
    run, names = layout.run, table.column_names
    sample = run.columns[:: 1 + len(run) // 6]
    if len(run) < MIN_HEADER_TIMES or sum(is_numeric_column(table, names[column]) for column in sample) <= 1:
        return False
    if run.kind == "date":
        return True
    if layout.time_columns:
        return bool(layout.unit and (run.kind != "number" or re.fullmatch(PERIOD_PREFIX, run.family)))
    # Beside a time column, numbers name stores or sensors, and Q1 is a question.
    candidates = {
        name for time in list_time_candidates(_drop_time_headers(table, run, excluded), set()) for name in time
    }
    times = [
        name
        for name in candidates
        if is_numeric_column(table, name) or match_dates(sample_cells(table, name, SAMPLE_CELLS)).any()
    ]
    if run.kind != "number":
        return names[0] not in times if run.kind == "year" else not times and run.kind != "quarter"
    has_ids = 0 not in run.columns or not is_numeric_column(table, names[0])
    is_sequence = (np.abs(np.diff(np.array(run.times, int))) == 1).all() or _are_serial_dates(run)
    is_flat = run.family != "column" and len(table) < MAX_ROWS_PER_HEADER * len(run)
    is_long = len(run) >= max(MIN_NUMBERED_HEADERS, len(_drop_time_headers(table, run, set()).column_names))
    return all([is_long, has_ids, is_sequence, not times, is_flat or re.fullmatch(STEP_PREFIX, run.family)])
