"""Notices about outliers and constant runs, with the lines of the source that hold them."""

from collections.abc import Iterator

import numpy as np

from forecaster.core.censoring import mask_censored_targets
from forecaster.core.hierarchy import select_bottom_level
from forecaster.core.panel import Panel, find_series_indices
from forecaster.diagnostics.outliers import Anomaly, detect_anomalies
from forecaster.errors import format_count, truncate_text
from forecaster.ingestion.dataset import Dataset
from forecaster.ingestion.provenance import StepQuery, locate_steps
from forecaster.ingestion.sources.files import DataLike

MAX_DISPLAYED_ANOMALIES = 5
KINDS = [
    ("outlier", "", "Correct or empty the cells that are wrong."),
    ("long run", " of one value", "If nothing was measured then, empty those cells."),
]
"""For each result of `detect_anomalies`: its noun, the words after that, and the remedy."""


def describe_anomalies(dataset: Dataset, data: DataLike) -> list[str]:
    """Detect anomalies, and locate the most severe ones in the source.

    Args:
        dataset: The loaded data.
        data: The file or DataFrame that `dataset` was read from.
    Returns:
        One notice per target and kind of anomaly.
    """
    panel = mask_censored_targets(select_bottom_level(dataset.panel), dataset.experiment.censored)
    groups = [
        (name, kind, sorted(anomalies, key=lambda anomaly: -anomaly.severity))
        for name, values in zip(panel.target_names, panel.targets.T, strict=True)
        for kind, anomalies in zip(KINDS, detect_anomalies(values, panel.offsets, dataset.season), strict=True)
        if anomalies
    ]
    queries = {
        (name, anomaly): list(_make_queries(anomaly, name, panel, dataset))
        for name, _, anomalies in groups
        for anomaly in anomalies[:MAX_DISPLAYED_ANOMALIES]
    }
    locations = locate_steps(data, dataset, (query for ends in queries.values() for query in ends)) if groups else {}
    notices = []
    for name, (noun, suffix, remedy), anomalies in groups:
        examples = [
            _format_anomaly(anomaly, queries[name, anomaly], locations, panel)
            for anomaly in anomalies[:MAX_DISPLAYED_ANOMALIES]
        ]
        if len(anomalies) > len(examples):
            examples.append(f"and {len(anomalies) - len(examples):,} more")
        notices.append(f"{name} has {format_count(len(anomalies), noun)}{suffix}: {'; '.join(examples)}. {remedy}")
    return notices


def _make_queries(anomaly: Anomaly, target: str, panel: Panel, dataset: Dataset) -> Iterator[StepQuery]:
    """Yield a query for the first step of `anomaly` and, if it has several, for the last."""
    series = int(find_series_indices(panel.offsets, np.array([anomaly.first_row]))[0])
    # In a sum, the line to look at is the largest.
    reference_value = 0 if dataset.experiment.aggregate == "sum" else np.nan_to_num(anomaly.local_median)
    for row in sorted({anomaly.first_row, anomaly.last_row}):
        position = int(panel.start_positions[series] + row - panel.offsets[series])
        yield StepQuery(panel.ids[series], position, target, float(reference_value))


def _format_anomaly(anomaly: Anomaly, ends: list[StepQuery], locations: dict[StepQuery, str], panel: Panel) -> str:
    series_id, _, target, _ = ends[0]
    timeline = panel.timeline.get_series_timeline(series_id)
    times = " to ".join(timeline.format_position(query.position) for query in ends)
    location = " to ".join(locations[query] for query in ends) if {*ends} <= locations.keys() else "no line"
    value = panel.targets[anomaly.first_row, panel.target_names.index(target)]
    median_suffix = "" if np.isnan(anomaly.local_median) else f" beside about {anomaly.local_median:g}"
    time_prefix = f"for {anomaly.severity:,.0f} steps from" if len(ends) > 1 else "at"
    series_suffix = f" of {truncate_text(series_id)}" if panel.keys else ""
    return f"{value:.12g}{median_suffix} {time_prefix} {times}{series_suffix} ({location})"
