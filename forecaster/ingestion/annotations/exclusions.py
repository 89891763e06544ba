"""Parses the `exclude` setting, and applies it to rows."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from forecaster.core.observations import Observations
from forecaster.core.time_ranges import SERIES_ID_KEY, TimeRanges, find_position_ranges
from forecaster.errors import InputError, SettingProblem, suggest_choice, truncate_text
from forecaster.ingestion.parsing.schema import DataSchema
from forecaster.ingestion.timestamps.range_ends import parse_time_spans
from forecaster.ingestion.timestamps.types import UnreadableTime


def parse_exclusions(schema: DataSchema, known_ids: Collection[str] | None = None) -> TimeRanges | None:
    """Return the ranges of `exclude`, or None if it is empty.

    Raises:
        InputError: If a time is unreadable, a range is reversed, or a series is not among `known_ids`, if given.
    """
    ticks, ids = list[list[int]](), list[str]()
    for index, exclusion in enumerate(schema.experiment.exclude):
        first_tick = _parse_span(schema, index, "start")[0]
        last_tick = _parse_span(schema, index, "end")[1]
        if last_tick < first_tick:
            problem = f'is "{exclusion.end}", which precedes the start, "{exclusion.start}". Swap them.'
            raise _make_error(index, "end", problem, "reversed_range")
        for name in exclusion.series:
            if known_ids is not None and name not in known_ids:
                suggestion = suggest_choice(name, known_ids)
                problem = f'has "{truncate_text(name)}", which is no series of the data. {suggestion}'
                raise _make_error(index, "series", problem, "unknown_series")
        ids += exclusion.series or [""]
        ticks += [[first_tick, last_tick]] * (len(exclusion.series) or 1)
    return TimeRanges(np.array(ticks), {SERIES_ID_KEY: ids}) if ticks else None


def clear_excluded_targets(rows: Observations, exclusions: TimeRanges | None, schema: DataSchema) -> Observations:
    """Return `rows` with missing targets in the steps that `exclusions` cover."""
    if not exclusions:
        return rows
    is_excluded = np.zeros(len(rows), bool)
    timelines = [schema.timeline.get_series_timeline(name) for name in rows.ids]
    for range_indices, series in exclusions.match_series(rows.ids, {}):
        for timeline in {timelines[index] for index in series}:
            is_matched = np.isin(rows.series, [index for index in series if timelines[index] == timeline])
            for start, stop in find_position_ranges(timeline, exclusions.ticks[range_indices]):
                is_excluded |= is_matched & (rows.positions >= start) & (rows.positions < stop)
    return rows.clear_values([name for name in schema.experiment.target if name in rows.columns], is_excluded)


def _parse_span(schema: DataSchema, index: int, key: str) -> list[int]:
    text = getattr(schema.experiment.exclude[index], key).strip()
    try:
        return list(parse_time_spans(pa.array([text]), schema.timeline, schema.experiment)[0])
    except UnreadableTime as error:
        example = "a step number" if schema.timeline.unit == "step" else "a time such as 2026-06-30"
        raise _make_error(index, key, f'is "{truncate_text(text)}". Give {example}.', error.code) from None


def _make_error(index: int, key: str, problem: str, code: str) -> InputError:
    return InputError(SettingProblem(("exclude", index, key), f"exclude.{index}.{key} {problem}"), code=code)
