"""A text summary of how the data was read and split."""

from collections import Counter
from itertools import compress

import numpy as np

from forecaster.config.schema import Experiment
from forecaster.core.fold import Fold
from forecaster.core.hierarchy import select_bottom_level
from forecaster.core.panel import Panel
from forecaster.core.timeline import WEEKDAYS
from forecaster.errors import format_count, format_list
from forecaster.ingestion.dataset import Dataset
from forecaster.ingestion.merge import choose_strategy
from forecaster.ingestion.parsing.schema import DataSchema
from forecaster.splitting.origins import select_scored_origins

DataSummary = dict[str, str]
SEPARATOR_NAMES = {",": "comma", ";": "semicolon", "\t": "tab"}


def summarize_data(dataset: Dataset, fold: Fold, experiment: Experiment) -> DataSummary:
    """Describe the file, times, targets, series, covariates and splits.

    Args:
        dataset: The loaded data.
        fold: The split boundaries.
        experiment: The config, with the inferred settings filled in.
    Returns:
        One line of text per label, such as "File" or "Train", in display order.
    """
    panel = select_bottom_level(dataset.panel)
    read_options = experiment.read
    details = {
        "encoding": read_options.encoding,
        "separator": read_options.separator and SEPARATOR_NAMES.get(read_options.separator, read_options.separator),
        "decimal mark": read_options.decimal and f'"{read_options.decimal}"',
        "sheet": read_options.sheet,
        "header on line": read_options.header if read_options.header != 1 else None,
    }
    time_description = (
        f"{' + '.join(experiment.time)} as {dataset.time_description}" if experiment.time else "row numbers"
    )
    missing_count = int(panel.observed_lengths.sum()) * len(experiment.target) - int(
        np.count_nonzero(~np.isnan(panel.targets))
    )
    missing_description = format_count(missing_count, "missing value") if missing_count else "no gaps"
    time_range = format_time_range(panel, np.zeros_like(panel.observed_lengths), panel.observed_lengths)
    summary = {
        "File": ", ".join(
            [
                dataset.source_name,
                format_count(dataset.row_count, "row"),
                *(f"{name} {value}" for name, value in details.items() if value),
            ]
        ),
        "Time": f"{time_description}, frequency {panel.timeline.name}, season {experiment.season}, {time_range}",
        "Target": f"{format_list(experiment.target)}; {missing_description}",
    }
    if experiment.absent == "zero" or missing_count:
        summary["No row"] = f"means {'0' if experiment.absent == 'zero' else 'missing'} (absent: {experiment.absent})"
    if experiment.aggregate:
        summary["Rows"] = _describe_aggregation(dataset.schema)
    if experiment.cycles:
        summary["Cycles"] = f"{' and '.join(map(str, experiment.cycles))} steps"
    if experiment.series:
        lengths = (
            f"{panel.observed_lengths.min():,} to {panel.observed_lengths.max():,}"
            if np.ptp(panel.observed_lengths)
            else f"{panel.observed_lengths[0]:,}"
        )
        summary["Series"] = (
            f"{len(panel.ids):,} by {format_list(experiment.series)}, of {lengths} steps: {format_list(panel.ids)}"
        )
    if panel.closed_ids:
        reason = "ended or long inactive," if experiment.lifecycle else "long inactive"
        summary["Closed"] = (
            f"{format_count(len(panel.closed_ids), 'series')}, {reason} and not forecast: "
            f"{format_list(panel.closed_ids)}"
        )
    if launch_ids := list(compress(panel.ids, panel.observed_lengths == 0)):
        summary["Launches"] = (
            f"{format_count(len(launch_ids), 'series')} without history, forecast from that of a predecessor or a "
            f"similar series: {format_list(launch_ids)}"
        )
    if exclusions := dataset.schema.annotations.exclusions:
        is_excluded = exclusions.build_row_mask(panel)
        summary["Excluded"] = f"{format_count(int(is_excluded.sum()), 'step')}, neither learnt from nor scored"
    if experiment.hierarchy:
        summary["Levels"] = ", ".join(
            f"{name} ({series_count:,})" for name, series_count in Counter(dataset.panel.levels).items()
        )
    covariates = experiment.covariates
    covariate_descriptions = [
        f"{kind} {format_list(names)}"
        for kind in ("past", "future", "static", "categorical", "calendar")
        if (names := getattr(covariates, kind))
    ]
    if event_names := list(dataset.schema.annotations.events):
        covariate_descriptions.append(f"events {format_list(event_names)}")
    if vintage_covariates := dataset.panel.vintage_covariates:
        covariate_descriptions.append(f"as issued {format_list(vintage_covariates)}")
    if covariate_descriptions := covariate_descriptions + (
        [f"holidays {covariates.holidays}"] if covariates.holidays else []
    ):
        summary["Covariates"] = "; ".join(covariate_descriptions)
    if covariates.future and (
        future_step_count := int(
            (panel.start_positions + panel.lengths).max() - 1 - panel.end_position
            if panel.end_position is not None
            else (panel.lengths - panel.observed_lengths).max()
        )
    ):
        summary["Covariates"] += f"; known for up to {format_count(future_step_count, 'step')} past the end"
    panel = dataset.model_panel
    scope_suffix = " over all series" if len(panel.ids) > 1 else ""
    for split in ("train", "val", "test"):
        origins_suffix = (
            ""
            if split == "train"
            else f", {format_count(len(select_scored_origins(panel, fold, split, experiment)), 'origin')}"
        )
        summary[split.title()] = (
            f"{format_time_range(panel, *fold.get_bounds(split))}, "
            f"{format_count(fold.count_rows(split), 'step')}{origins_suffix}{scope_suffix}"
            if fold.count_rows(split)
            else "none"
        )
    return summary


def _describe_aggregation(schema: DataSchema) -> str:
    """Return what the schema says of the source rows, and the rule by which they are merged."""
    experiment = schema.experiment
    parts = [f"{experiment.aggregate} of {'regular readings' if any(schema.readings.values()) else 'the rows'}"]
    if closed_days := [name for day, name in enumerate(WEEKDAYS) if day not in schema.open_weekdays]:
        parts.append(f"none on {', '.join(closed_days)}")
    parts += [f"key {format_list(experiment.key)}"] * bool(experiment.key)
    return "; ".join([*parts, f"merge {choose_strategy(experiment)}"])


def format_time_range(panel: Panel, starts: np.ndarray, stops: np.ndarray) -> str:
    """Format the earliest and latest time of the row ranges from `starts` to `stops` (exclusive), shape [series]."""
    series = np.flatnonzero(stops > starts)
    first_series = series[np.argmin((panel.start_positions + starts)[series])]
    last_series = series[np.argmax((panel.start_positions + stops)[series])]
    first_time = panel.format_time(first_series, starts[first_series])
    last_time = panel.format_time(last_series, stops[last_series] - 1)
    return f"{first_time} to {last_time}"
