"""Merges new rows into a run's dataset. Every command takes new rows this way."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from forecaster.config.merge_options import MergeOptions
from forecaster.core.alerts import Alert
from forecaster.core.hierarchy import select_bottom_level
from forecaster.core.labels import find_name_indices
from forecaster.core.observations import NO_POSITION, Observations, SourceRows
from forecaster.core.panel import Panel
from forecaster.errors import InputError, format_count, format_list
from forecaster.ingestion.activity import find_active_steps
from forecaster.ingestion.aggregation import aggregate_rows
from forecaster.ingestion.annotations.loading import describe_unmatched_rows, reload_annotations
from forecaster.ingestion.coverage import describe_gaps
from forecaster.ingestion.dataset import Dataset, select_rows_to_store
from forecaster.ingestion.exports import combine_parts, get_timestamps, merge_export
from forecaster.ingestion.loader import Loader
from forecaster.ingestion.merge import choose_strategy
from forecaster.ingestion.panel_builder import (
    PanelInputs,
    build_panel,
    extract_steps,
    get_group_values,
)
from forecaster.ingestion.parsing.schema import DataSchema
from forecaster.ingestion.reaggregation import merge_source_rows
from forecaster.ingestion.row_operations import overlay_steps
from forecaster.ingestion.sources.files import DataLike
from forecaster.ingestion.validation import Batch, validate_rows
from forecaster.ingestion.vintages.merging import attach_vintages

ALL_TIMES = np.array([[NO_POSITION, -NO_POSITION]])


def merge_new_rows(
    stored: Dataset, data: DataLike, options: MergeOptions, role: Literal["new", "dataset", "history"] = "new"
) -> Dataset:
    """Parse `data` by the stored schema, merge it with the stored rows, and validate the result.

    Args:
        stored: A run's dataset.
        data: The rows.
        options: The command's options.
        role: "new" for an export. The run's own dataset is read again as "dataset", whose rows replace those of its
            series and time range; or as "history", which adds only what the run lacks.
    Returns:
        The merged dataset, with the notices and alerts of this merge alone.
    Raises:
        InputError: If the rows do not fit the schema, cannot be merged, or fail the validation.
    """
    stored_panel = select_bottom_level(stored.panel)
    experiment = stored.experiment
    strategy = choose_strategy(experiment, options.parse_strategy(experiment))
    as_of = None if options.as_of is None else str(options.as_of)
    loader = Loader(experiment, strategy, as_of, stored.schema, stored_panel.ids, stored_panel.vintage_covariates)
    try:
        export = loader.load_rows(data)
    except InputError as error:
        if error.setting in (None, "dataset", "merge", "as_of"):
            raise
        raise error.with_problems(f"{error} A run's settings are fixed, so train again to change one.") from None
    (incoming,) = export.parts
    name = loader.source_name
    schema = loader.schema
    stored_steps = extract_steps(stored_panel, schema, stored.source_rows.coverage)
    stored_rows = stored_steps
    if schema.keeps_source_rows:
        stored_rows = combine_parts(stored.source_rows.parts or [incoming[:0]])

    if role == "history":
        stored_steps, export = _split_history(stored, stored_steps, export, loader)
        strategy = "append" if schema.keeps_source_rows else "upsert"
    elif role == "dataset":
        strategy = "upsert" if experiment.time and not schema.keeps_source_rows else "replace_range"
    elif not experiment.time and strategy == "append":
        export = _shift_after_stored_rows(export, stored_panel, schema)
    elif not experiment.time:
        export = replace(export, time_ranges=ALL_TIMES)
    independent_ids = stored_panel.ids if role != "new" or not experiment.time else []
    stored_steps = _clear_static(stored_steps, export.parts[0], schema)
    if schema.keeps_source_rows:
        source_rows = replace(stored.source_rows, parts=[_clear_static(stored_rows, export.parts[0], schema)])
        steps, new_steps, source_rows, changes = merge_source_rows(
            stored_steps, source_rows, export, strategy, loader, independent_ids
        )
    else:
        source_rows = replace(stored.source_rows, parts=[stored_steps])
        source_rows, changes = merge_export(source_rows, export, strategy, schema, name, independent_ids)
        (steps,) = source_rows.parts
        (new_steps,) = export.parts
    schema = loader.schema
    if not options.accept:
        named_steps = new_steps[(find_name_indices(new_steps.ids, incoming.ids) >= 0)[new_steps.series]]
        key_matches = loader.key_matches + changes.key_matches
        batch = Batch(name, schema, named_steps, source_rows, loader.extremes, loader.units, bool(as_of), key_matches)
        validate_rows(batch, stored_panel, stored_rows)
    notices = loader.notices
    if options.reloads_tables:
        schema = loader.schema = reload_annotations(schema, steps.ids, notices)
    panel = _rebuild_panel(stored.panel, steps, new_steps, source_rows, loader)

    if options.reloads_tables:
        notices += describe_unmatched_rows(schema.annotations, panel)
    has_new_time = export.last_time > stored.source_rows.last_time
    if role == "new" or changes:
        notices.append(f"Merged {name} ({strategy}): {changes.describe(schema.timeline)}.")
    if not len(export.coverage):
        notices.append(f"Every cell of {format_list(experiment.target)} in {name} is empty.")
    notices += _describe_series_changes(stored_panel, panel, incoming.ids if has_new_time else None, schema)
    alerts = describe_gaps(source_rows.coverage, schema.timeline, after=stored.source_rows.last_time)
    revised_positions = np.concatenate([changes.replaced, changes.deleted])
    if strategy == "append":
        revised_positions = np.append(revised_positions, changes.added)
    if len(changes.deleted) or (len(revised_positions) and not has_new_time):
        effect = f"deletes or moves {format_count(len(changes.deleted), 'stored row')}"
        message = f"{name} {effect if has_new_time else 'changes stored values and adds no new time'}."
        alerts.append(Alert.from_export("revision", schema.timeline.format_position(revised_positions.min()), message))
    return Dataset(
        panel,
        schema,
        select_rows_to_store(source_rows, schema),
        name,
        int(panel.observed_lengths.sum()),
        notices=notices,
        alerts=alerts,
        new_ids=incoming.ids,
        new_range=(int(incoming.positions.min()), int(incoming.positions.max())),
    )


def _split_history(
    stored: Dataset, stored_steps: Observations, export: SourceRows, loader: Loader
) -> tuple[Observations, SourceRows]:
    """Return `stored_steps` with the earlier steps that only `export` has, and the rows of `export` after the run's."""
    (rows,) = export.parts
    schema = loader.schema
    steps = aggregate_rows(rows, loader.add_readings(rows), export.coverage) if schema.keeps_source_rows else rows
    end = (stored.panel.start_positions + stored.panel.observed_lengths).max()
    later_rows = rows[get_timestamps(rows, schema, rows.times) > stored.source_rows.last_time]
    later_export = replace(export, parts=[later_rows], time_ranges=export.time_ranges[:0])
    return overlay_steps(steps[steps.positions < end], stored_steps), later_export


def _rebuild_panel(
    stored: Panel, steps: Observations, new_steps: Observations, source_rows: SourceRows, loader: Loader
) -> Panel:
    """Return the panel of `steps`, with the vintages, ids and closed series of `stored`. New activity reopens one."""
    schema = loader.schema
    bottom_level = select_bottom_level(stored)
    group_values = get_group_values(bottom_level)
    is_reopened = find_active_steps(new_steps, schema) & (new_steps.positions > (bottom_level.end_position or 0))
    inputs = PanelInputs(
        replace(schema, experiment=schema.experiment.copy_with_changes(as_of=loader.as_of or schema.experiment.as_of)),
        source_rows,
        loader.source_name,
        {column: group_values.get(column, {}) | values for column, values in loader.group_values.items()},
        bottom_level.units | loader.units,
        bottom_level.end_position is not None or bool(loader.as_of),
        {*stored.closed_ids} - {*new_steps[is_reopened].ids},
    )
    return attach_vintages(build_panel(steps, inputs, loader.notices), schema.experiment, stored)


def _shift_after_stored_rows(export: SourceRows, stored: Panel, schema: DataSchema) -> SourceRows:
    """Renumber rows without times so that they follow their series' stored rows."""
    if schema.keeps_source_rows:
        problem = "Rows without times cannot be appended to aggregated ones."
        raise InputError(problem, code="invalid_option", remedy="Give all rows, with --merge replace_range.")
    (rows,) = export.parts
    ends = np.append(stored.start_positions + stored.observed_lengths, 0)[find_name_indices(rows.ids, stored.ids)]
    rows = replace(rows, positions=rows.positions + ends[rows.series])
    last_time = int(rows.positions.max())
    return SourceRows([rows], np.array([[0, last_time + 1]]), last_time)


def _clear_static(stored: Observations, incoming: Observations, schema: DataSchema) -> Observations:
    """A series has one value of a static covariate, so a new one replaces that of its earlier rows too."""
    for name in schema.experiment.covariates.static:
        updated_ids = incoming[np.asarray(pd.notna(incoming.columns[name]))].ids
        stored = stored.clear_values([name], (find_name_indices(stored.ids, updated_ids) >= 0)[stored.series])
    return stored


def _describe_series_changes(
    before: Panel, after: Panel, new_ids: list[str] | None, schema: DataSchema
) -> Iterator[str]:
    """`new_ids` are the series of the new rows, if those add a new time."""
    after = select_bottom_level(after)
    if new_ids and (absent_ids := sorted({*before.ids} - {*new_ids} - {*after.closed_ids})):
        meaning = "0" if schema.is_absent_zero else "missing"
        count = format_count(len(absent_ids), "series")
        yield f"The new rows lack {count}, taken as {meaning}: {format_list(absent_ids)}."
    if added_ids := sorted({*after.ids} - {*before.ids}):
        yield f"{format_count(len(added_ids), 'new series')}, scaled on their own rows: {format_list(added_ids)}."
    if closed_ids := sorted({*after.closed_ids} - {*before.closed_ids}):
        yield f"{format_count(len(closed_ids), 'more series')} closed, and not forecast: {format_list(closed_ids)}."
    new_groups = get_group_values(after)
    for name, groups in get_group_values(before).items():
        if moved_ids := [key for key, group in groups.items() if str(new_groups[name].get(key, group)) != str(group)]:
            yield f"{name} changed for {format_list(moved_ids)}, also in the sums of earlier steps."
    for name, labels in after.categories.items():
        if unknown_labels := sorted({*labels} - {*before.categories[name]}):
            yield f"{name} has new categories, which count as unknown: {format_list(unknown_labels)}."
