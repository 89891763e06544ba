"""An export is one file's rows, with the time that it covers. Exports are merged one after another."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from forecaster.core.observations import NO_POSITION, Observations, SourceRows
from forecaster.core.timeline import DAY
from forecaster.errors import InputError, format_count, truncate_text
from forecaster.ingestion.aggregation import MIN_SOURCE_ROWS, compact_rows, find_compaction_boundary
from forecaster.ingestion.base.heuristics import (
    SAMPLE_ROWS,
)
from forecaster.ingestion.base.limits import check_cell_count
from forecaster.ingestion.coverage import NO_COVERAGE, match_intervals, measure_coverage, unite_intervals
from forecaster.ingestion.merge import NO_CHANGES, Changes, OverlapError, Strategy, merge_rows
from forecaster.ingestion.parsing.schema import DataSchema
from forecaster.ingestion.row_operations import concatenate_rows, overlay_steps
from forecaster.ingestion.timestamps.grid_alignment import convert_to_local_clock


def get_timestamps(rows: Observations, schema: DataSchema, times: np.ndarray) -> np.ndarray:
    """Convert some of `rows.times` to timestamps."""
    return schema.timeline.get_timestamps(times) if rows.timestamps is None else times


def combine_parts(parts: Sequence[Observations]) -> Observations:
    """Return `parts` as one set of source rows, or of steps."""
    if len(parts) == 1:
        return parts[0]
    return overlay_steps(*parts) if parts[0].timestamps is None else concatenate_rows(parts)


def is_compaction_due(parts: Sequence[Observations]) -> bool:
    """Return whether the rows after the first part are many, also in proportion to it."""
    return parts[0].timestamps is not None and sum(map(len, parts[1:])) > max(MIN_SOURCE_ROWS, len(parts[0]))


def compact_parts(source_rows: SourceRows, schema: DataSchema, name: str) -> SourceRows:
    """Combine the parts, and compact all but the latest source rows."""
    rows = combine_parts(source_rows.parts)
    if rows.timestamps is None:
        return replace(source_rows, parts=[rows])
    until = find_compaction_boundary(rows, source_rows.compacted_until)
    rows = compact_rows(rows, until, schema.experiment)
    check_cell_count(name, len(rows) * (len(rows.columns) + len(schema.experiment.column_roles)))
    return replace(source_rows, parts=[rows], compacted_until=until)


def build_export(name: str, blocks: Iterable[Observations], schema: DataSchema, as_of: int | None) -> SourceRows:
    """Collect the consecutive `blocks` of the file `name`, and measure what it covers.

    It covers the time from its first to its last row with a target value. A later row, or one after the timestamp
    `as_of`, gives only covariates.
    """
    targets = schema.experiment.target
    export = SourceRows([], NO_COVERAGE)
    first_time = -NO_POSITION
    for rows in blocks:
        if as_of is not None:
            is_later = get_timestamps(rows, schema, rows.times) > as_of
            rows = replace(rows.clear_values(targets, is_later), weights=rows.weights * ~is_later)
        # A compacted row has the last time of its group.
        first_time = int(rows.times.min(initial=first_time, where=rows.has_value(targets)))
        export = replace(export, parts=[*export.parts, rows])
        if is_compaction_due(export.parts):
            export = compact_parts(export, schema, name)
    rows = combine_parts(export.parts)
    has_value = rows.has_value(targets)
    times = rows.times if has_value.all() else rows.times[has_value]
    if not len(times):
        return replace(export, parts=[replace(rows, weights=np.zeros(len(rows), np.int32))])
    time_range = np.array([first_time, times.max()])
    if len(times) < len(rows):
        rows = replace(rows, weights=rows.weights * (rows.times <= time_range[1]))
    first, last = get_timestamps(rows, schema, time_range).tolist()
    sample = get_timestamps(rows, schema, times[:: len(times) // SAMPLE_ROWS | 1])
    coverage = np.array([measure_coverage(first, last, sample, schema, is_as_of=False)])
    has_only_dates = (
        rows.timestamps is not None and schema.source_grid.step_duration == DAY and not (sample % DAY).any()
    )
    time_range[1] += DAY if has_only_dates else 1
    return SourceRows([rows], coverage, last, export.compacted_until, time_range[None])


def extend_to_as_of(source_rows: SourceRows, as_of: int, schema: DataSchema) -> SourceRows:
    """Return `source_rows`, which has one part, with its last export ending at the timestamp `as_of`."""
    if not len(source_rows.coverage):
        return source_rows
    (rows,) = source_rows.parts
    sample = get_timestamps(rows, schema, rows.times[:: len(rows) // SAMPLE_ROWS | 1])
    coverage = source_rows.coverage.copy()
    coverage[-1, 1] = measure_coverage(as_of, as_of, sample, schema, is_as_of=True)[1]
    time_ranges = source_rows.time_ranges.copy()
    time_ranges[-1, 1] = 1 + (
        schema.timeline.floor_to_positions(np.array([as_of]))[0] if rows.timestamps is None else as_of
    )
    return replace(source_rows, coverage=coverage, last_time=as_of, time_ranges=time_ranges)


def merge_export(
    stored: SourceRows,
    export: SourceRows,
    strategy: Strategy,
    schema: DataSchema,
    name: str,
    independent_ids: Collection[str] = (),
    is_dataset_file: bool = False,
) -> tuple[SourceRows, Changes]:
    """Merge the rows and the coverage of `export` into `stored`, by `merge_rows`.

    Args:
        name: The export's name, for messages.
        independent_ids: Series whose stored rows stay as they are if the export lacks the series.
        is_dataset_file: Whether `stored` holds the earlier files of the same dataset. Files without a common series
            are then independent, and the caller resolves repeated keys afterwards, for all files at once.
    Raises:
        InputError: With code `overlap`, if the strategy would lose or double a stored row.
    """
    experiment = schema.experiment
    incoming = combine_parts(export.parts)
    # Only busy hours can show that an export has whole days.
    has_busy_hours = any(hours and hours[1] for hours in schema.core_hours or ())
    if strategy == "replace_range" and has_busy_hours and len(export.coverage) and not export.is_last_day_cut:
        export = _widen_to_days(export, stored.last_time, schema)
    parts = list[Observations]()
    overlapping_parts = list[Observations]()
    for part in stored.parts:
        overlaps = not is_dataset_file or part.overlaps(incoming)
        (overlapping_parts if overlaps else parts).append(part)
    compacted_until = max(stored.compacted_until, export.compacted_until)
    # Compacted rows have neither keys nor exact times, so only their totals can be compared.
    exact_from = stored.compacted_until if strategy == "replace_range" else compacted_until
    is_inexact = (
        strategy != "append"
        and incoming.timestamps is not None
        and any(
            match_intervals(part.times[part.positions < exact_from], export.time_ranges).any()
            for part in overlapping_parts
        )
    )
    coverage = export.coverage
    if strategy in ("upsert", "append") and overlapping_parts:
        coverage = _exclude_corrections(overlapping_parts, export, incoming, stored, schema)
    if is_inexact:
        strategy = "lossless"
        overlapping_parts = [compact_rows(combine_parts(overlapping_parts), compacted_until, experiment)]
        incoming = compact_rows(incoming, compacted_until, experiment)
    elif is_dataset_file and incoming.timestamps is not None and strategy in ("upsert", "append"):
        parts += overlapping_parts
        overlapping_parts = []
    changes = NO_CHANGES
    if overlapping_parts:
        if strategy == "lossless":
            independent_ids = {*independent_ids, *schema.regular_ids}
        try:
            incoming, changes = merge_rows(
                combine_parts(overlapping_parts),
                incoming,
                strategy,
                export.time_ranges,
                experiment.target,
                independent_ids,
            )
        except OverlapError as error:
            raise make_overlap_error(error.rows, strategy, schema, name, is_inexact) from None
    merged = SourceRows(
        [*parts, incoming],
        unite_intervals(np.vstack([stored.coverage, coverage]), schema),
        max(stored.last_time, export.last_time),
        compacted_until,
        unite_intervals(np.vstack([stored.time_ranges, export.time_ranges])),
    )
    return merged, changes


def _widen_to_days(export: SourceRows, last_stored_time: int, schema: DataSchema) -> SourceRows:
    """Extend the time ranges of `export` to the whole days that it covers, since it may lack their outermost rows."""
    starts, stops = export.time_ranges.T
    day_starts = starts - convert_to_local_clock(schema.timeline, starts) % DAY
    day_stops = stops + -convert_to_local_clock(schema.timeline, stops) % DAY
    is_whole = match_intervals(day_starts, export.coverage) & (starts <= last_stored_time)
    ranges = np.column_stack([np.where(is_whole, day_starts, starts), day_stops])
    return replace(export, time_ranges=unite_intervals(ranges))


def _exclude_corrections(
    parts: Sequence[Observations], export: SourceRows, incoming: Observations, stored: SourceRows, schema: DataSchema
) -> np.ndarray:
    """Return the export's coverage around its new times alone, unless it repeats the stored `parts` between them.

    A late or corrected row does not show that the time between it and other rows had no rows.
    """
    if not schema.is_absent_zero and not schema.experiment.aggregate:
        return export.coverage
    timestamps = get_timestamps(incoming, schema, incoming.times[incoming.weights > 0])
    new_timestamps = timestamps[(timestamps > stored.last_time) | ~match_intervals(timestamps, stored.coverage)]
    stored_count = sum(
        np.count_nonzero(part.weights[match_intervals(part.times, export.time_ranges)]) for part in parts
    )
    if len(timestamps) - len(new_timestamps) >= stored_count:
        return export.coverage
    gap_indices = np.searchsorted(stored.coverage[:, 0], new_timestamps, "right")
    intervals = [NO_COVERAGE]
    for times in (new_timestamps[gap_indices == index] for index in np.unique(gap_indices)):
        start, stop = measure_coverage(int(times.min()), int(times.max()), times, schema, is_as_of=False)
        intervals.append(export.coverage.clip(start, None if times.max() > stored.last_time else stop))
    coverage = np.vstack(intervals)
    return coverage[coverage[:, 0] < coverage[:, 1]]


def make_overlap_error(
    rows: Observations, strategy: Strategy, schema: DataSchema, name: str, is_old: bool
) -> InputError:
    """Return the error for the stored `rows` that an export can neither replace nor add to.

    `is_old` says that only their totals are stored.
    """
    row = int(rows.times.argmin())
    time = schema.timeline.get_series_timeline(rows.ids[rows.series[row]]).format_position(int(rows.positions[row]))
    example = f'{time} in series "{truncate_text(rows.ids[rows.series[row]])}"' if schema.experiment.series else time
    count = format_count(len(rows), "earlier total" if is_old else "earlier row")
    problem = f"its time range has {count} that it does not repeat, the first at {example}."
    remedy = (
        "Set `key` to the columns that identify a row and train again; or set `merge` (in an update, --merge) to "
        "append if these are further rows, or to replace_range if they replace all rows of their time range."
    )
    if not schema.experiment.time:
        problem = "its rows have no times, and do not start with the run's rows."
        remedy = "Pass --merge append if they follow the run's rows, or --merge replace_range if they replace them."
    elif strategy == "append":
        problem = f"merge is append, but {example} has a value already."
        remedy = "Remove the repeated rows, or pass --merge replace_range."
    elif is_old:
        remedy = (
            "Those rows are too old to be matched by `key`. Export whole steps with `merge` (in an update, --merge) "
            "replace_range, or only the further rows with append."
        )
    return InputError(problem, code="overlap", setting="merge", location=name, value=time, remedy=remedy)
