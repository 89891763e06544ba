"""Reads the annotations of a dataset into its schema, which a run stores."""

from dataclasses import replace

import numpy as np

from forecaster.core.annotations import Annotations
from forecaster.core.hierarchy import select_bottom_level
from forecaster.core.panel import Panel
from forecaster.core.time_ranges import TimeRanges
from forecaster.errors import format_count, format_list
from forecaster.ingestion.annotations.events import read_events
from forecaster.ingestion.annotations.exclusions import parse_exclusions
from forecaster.ingestion.annotations.lifecycle import read_lifecycle
from forecaster.ingestion.parsing.schema import DataSchema
from forecaster.ingestion.sources.files import is_available

NO_RANGES = TimeRanges(np.zeros((0, 2), np.int64), {})


def load_annotations(schema: DataSchema, ids: list[str]) -> DataSchema:
    """Return `schema` with the annotations that its config names. `ids` are the series of the dataset."""
    experiment = schema.experiment
    lifecycle = read_lifecycle(experiment.lifecycle, schema, ids) if experiment.lifecycle else None
    events = read_events(experiment.covariates.events, schema) if experiment.covariates.events else {}
    exclusions = parse_exclusions(schema, dict.fromkeys([*ids, *(lifecycle.ids if lifecycle else [])]))
    return replace(schema, annotations=Annotations(exclusions, lifecycle, events))


def reload_annotations(schema: DataSchema, ids: list[str], notices: list[str]) -> DataSchema:
    """Return a run's `schema` with the current content of each table that still exists.

    The event names stay those that the model was trained with.
    """
    experiment = schema.experiment
    annotations = schema.annotations
    if (path := experiment.lifecycle) and is_available(path):
        annotations = replace(annotations, lifecycle=read_lifecycle(path, schema, ids))
    if (path := experiment.covariates.events) and is_available(path):
        events = read_events(path, schema)
        if new_names := [name for name in events if name not in annotations.events]:
            notices.append(f"Ignored new event names: {format_list(new_names)}. Train again to use them.")
        annotations = replace(annotations, events={name: events.get(name, NO_RANGES) for name in annotations.events})
    notices += [
        f"{path} no longer exists, so the run's copy of it is used."
        for path in (experiment.lifecycle, experiment.covariates.events)
        if path and not is_available(path)
    ]
    return replace(schema, annotations=annotations)


def describe_unmatched_rows(annotations: Annotations, panel: Panel) -> list[str]:
    """Return a notice for each table with rows that match no series of `panel`, as a misspelt id would."""
    notices = []
    if annotations.lifecycle and (ids := sorted({*annotations.lifecycle.ids} - {*panel.ids})):
        count = format_count(len(ids), "series")
        notices.append(f"lifecycle has {count} that the data lacks, and that get no forecast: {format_list(ids)}.")
    if annotations.events:
        panel = select_bottom_level(panel)
        keys = [
            "/".join(filter(None, (values[index] for values in ranges.keys.values())))
            for ranges in annotations.events.values()
            for indices, series in ranges.match_series(panel.ids, panel.keys)
            for index in indices[: 0 if len(series) else None]
        ]
        if keys:
            count = format_count(len(keys), "row")
            notices.append(
                f"covariates.events has {count} of series that the data lacks: {format_list(sorted({*keys}))}."
            )
    return notices
