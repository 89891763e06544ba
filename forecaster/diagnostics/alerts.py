"""Collects the rows of alerts.csv: what is unusual in a dataset, or in the rows that an update added."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from operator import attrgetter

import numpy as np
import pandas as pd

from forecaster.config.schema import Experiment
from forecaster.core.alerts import ALERT_COLUMNS, Alert
from forecaster.core.censoring import mask_censored_targets
from forecaster.core.hierarchy import select_bottom_level
from forecaster.core.labels import find_name_indices
from forecaster.core.panel import Origins, Panel, find_series_indices, make_span_mask
from forecaster.core.scaling import compute_series_means
from forecaster.diagnostics.change_alerts import find_monitored_starts, format_subject
from forecaster.diagnostics.outliers import detect_anomalies
from forecaster.errors import format_count, format_list
from forecaster.ingestion.dataset import Dataset

MAX_DISPLAYED_ALERTS = 3
SIZE_STEPS = 28
"""The latest steps whose mean absolute value is a series' size: four weeks of days even out the weekdays."""


def collect_alerts(
    dataset: Dataset, previous_panel: Panel | None = None, forecast_alerts: Sequence[Alert] = ()
) -> pd.DataFrame:
    """Return the alerts of `dataset`, most costly first.

    Args:
        dataset: A loaded or merged dataset.
        previous_panel: The panel before the merge. Only new and changed steps then get an alert.
        forecast_alerts: The alerts that need the model, to include. With `previous_panel` they must have those of
            `detect_changes`, which take the place of this function's outliers in the newest steps.
    """
    panel = select_bottom_level(dataset.panel)
    alerts = [*dataset.alerts, *forecast_alerts]
    is_new_value = flag_new_values(panel, previous_panel)
    monitored_starts = find_monitored_starts(panel, previous_panel) if previous_panel else panel.lengths
    is_retrospective = make_span_mask(
        len(panel.targets), panel.offsets[:-1], np.minimum(monitored_starts, panel.lengths)
    )
    shifted_steps = {(alert.series, alert.target, alert.time) for alert in alerts if alert.kind == "level_shift"}
    uncensored_panel = mask_censored_targets(panel, dataset.experiment.censored)
    for index, target in enumerate(panel.target_names):
        values = panel.targets[:, index]
        is_new = is_new_value[:, index]
        alerts += _iter_missing_alerts(panel, target, is_new & np.isnan(values))
        alerts += _iter_bound_alerts(panel, index, is_new, dataset.experiment)
        alerts += (
            alert
            for alert in _iter_anomaly_alerts(uncensored_panel, index, is_new, is_retrospective, dataset.season)
            if (alert.series, alert.target, alert.time) not in shifted_steps
        )
    return build_alerts_table(alerts, dataset.panel)


def build_alerts_table(alerts: Sequence[Alert], panel: Panel) -> pd.DataFrame:
    """Return `alerts`, which concern the series of `panel`, as a table with the most costly first.

    A cost is in the target's units: the distance from the expected value, or else the size of the series, times the
    steps that are affected. An alert about a whole export comes first.
    """
    table = _convert_alerts(alerts) if alerts else _get_empty_table().copy()
    if len(table) < 2:
        return table
    series = find_name_indices(table["series"].tolist(), panel.ids)
    # The `target` of an extrapolation is a covariate, so its values are in other units.
    targets = find_name_indices(table["target"].tolist(), panel.target_names)
    distances = (table["actual"] - table["expected"]).abs().where(targets >= 0).to_numpy()
    costs = np.where(np.isnan(distances), _compute_series_sizes(panel)[series, np.maximum(targets, 0)], distances)
    costs = np.where(series < 0, np.inf, costs * [alert.step_count for alert in alerts])
    return table.take(np.argsort(-costs, kind="stable")).reset_index(drop=True)


def _convert_alerts(alerts: Sequence[Alert]) -> pd.DataFrame:
    table = pd.DataFrame(map(attrgetter(*ALERT_COLUMNS), alerts), columns=ALERT_COLUMNS)
    return table.astype({"actual": float, "expected": float})


@cache
def _get_empty_table() -> pd.DataFrame:
    """Most requests to a loaded model have no alert, and building this table would take a fifth of their time."""
    return _convert_alerts([])


def _compute_series_sizes(panel: Panel) -> np.ndarray:
    """Return the mean absolute value of each series' latest steps, shape [series, target]; 0 if it has none."""
    recent = replace(panel, covariates={}).slice_rows(panel.observed_lengths - SIZE_STEPS, panel.observed_lengths)
    return np.nan_to_num(compute_series_means(np.abs(recent.targets), recent.offsets))


def flag_new_values(panel: Panel, previous_panel: Panel | None) -> np.ndarray:
    """Return the mask, shape [row, target], of the steps due in `panel` that are new or changed."""
    is_due = make_span_mask(len(panel.targets), panel.offsets[:-1], _count_due_rows(panel))[:, None]
    if not previous_panel:
        return np.broadcast_to(is_due, panel.targets.shape)
    previous_rows = _find_previous_rows(panel, previous_panel)
    old_values = previous_panel.targets[previous_rows]
    is_same = (panel.targets == old_values) | (np.isnan(panel.targets) & np.isnan(old_values))
    return np.asarray(is_due & ~(is_same & (previous_rows >= 0)[:, None]))


def _count_due_rows(panel: Panel) -> np.ndarray:
    """Return how many steps of each series should have a value: up to the shared end, unless closed or a launch."""
    if panel.end_position is None:
        return panel.observed_lengths
    is_closed = find_name_indices(panel.ids, panel.closed_ids) >= 0
    return np.where(
        is_closed | (panel.observed_lengths == 0),
        panel.observed_lengths,
        panel.end_position + 1 - panel.start_positions,
    )


def _find_previous_rows(panel: Panel, previous_panel: Panel) -> np.ndarray:
    """Return the flat row of `previous_panel` for each row of `panel`, or -1 where no value was due there."""
    series = find_name_indices(panel.ids, previous_panel.ids)
    shifts = previous_panel.start_positions[series] - panel.start_positions
    first_rows = shifts.clip(0, panel.lengths)
    stop_rows = (shifts + _count_due_rows(previous_panel)[series]).clip(first_rows, panel.lengths)
    is_shared = make_span_mask(
        len(panel.targets), panel.offsets[:-1] + first_rows, (stop_rows - first_rows) * (series >= 0)
    )
    distances = panel.repeat_per_row(previous_panel.offsets[series] - panel.offsets[:-1] - shifts)
    return np.where(is_shared, np.arange(len(is_shared)) + distances, -1)


def _describe_rows(panel: Panel, target: str, flat_rows: np.ndarray) -> Iterator[tuple[str, str, str]]:
    """Yield the series id and the time of each row, and the words that name its series and target in a message."""
    if not len(flat_rows):
        return
    series = find_series_indices(panel.offsets, flat_rows)
    times = panel.format_times(Origins(series, flat_rows - panel.offsets[series]))
    for index, time in zip(series.tolist(), times, strict=True):
        yield panel.ids[index], time, format_subject(panel, index, target)


def _find_latest_rows(panel: Panel, mask: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Return the last flat row that `mask` selects in each series that has any, and how many it selects there."""
    rows = np.flatnonzero(mask)
    last_indices = np.flatnonzero(np.diff(find_series_indices(panel.offsets, rows), append=-1))
    return rows[last_indices], np.diff(last_indices, prepend=-1).tolist()


def _iter_missing_alerts(panel: Panel, target: str, is_missing: np.ndarray) -> Iterator[Alert]:
    """Yield one alert for each series with missing values, at the latest of them."""
    rows, counts = _find_latest_rows(panel, is_missing)
    for (series_id, time, subject), count in zip(_describe_rows(panel, target, rows), counts, strict=True):
        message = f"{subject} is missing in {format_count(count, 'step')}, most recently at {time}."
        yield Alert(series_id, target, time, "missing_data", None, None, message, count)


def _iter_bound_alerts(panel: Panel, target_index: int, is_new: np.ndarray, experiment: Experiment) -> Iterator[Alert]:
    """Yield one alert for each series with values outside `bounds`, at the latest of them."""
    if not (ends := experiment.bound_pairs[target_index]):
        return
    target = panel.target_names[target_index]
    values = panel.targets[:, target_index]
    lower, upper = (panel.covariates[end] if isinstance(end, str) else np.nan if end is None else end for end in ends)
    nearest_values = np.fmin(np.fmax(values, lower), upper)
    rows, counts = _find_latest_rows(panel, is_new & (np.abs(values - nearest_values) > 0))
    for (series_id, time, subject), row, count in zip(_describe_rows(panel, target, rows), rows, counts, strict=True):
        value = float(values[row])
        bound = float(nearest_values[row])
        message = (
            f"{subject} is {value:.12g} at {time}, {'above' if value > bound else 'below'} its bound of {bound:g}."
        )
        message += f" It is outside its bounds in {format_count(count, 'step')}." * (count > 1)
        yield Alert(series_id, target, time, "out_of_bounds", value, bound, message, count)


def _iter_anomaly_alerts(
    panel: Panel, target_index: int, is_new: np.ndarray, is_retrospective: np.ndarray, season: int
) -> Iterator[Alert]:
    """Yield the constant runs that end in a new row, and the outliers in new rows that `is_retrospective` selects."""
    target = panel.target_names[target_index]
    values = panel.targets[:, target_index]
    outliers, constant_runs = detect_anomalies(values, panel.offsets, season)
    outliers = [outlier for outlier in outliers if is_retrospective[outlier.last_row]]
    anomalies = [anomaly for anomaly in [*outliers, *constant_runs] if is_new[anomaly.last_row]]
    first_rows = np.array([anomaly.first_row for anomaly in anomalies], np.int64)
    for anomaly, (series_id, time, subject) in zip(anomalies, _describe_rows(panel, target, first_rows), strict=True):
        value = float(values[anomaly.first_row])
        if anomaly.first_row == anomaly.last_row:
            message = f"{subject} is {value:.12g} at {time}, beside about {anomaly.local_median:g}. It is kept."
            yield Alert(series_id, target, time, "outlier", value, float(anomaly.local_median), message)
        else:
            message = f"{subject} is {value:.12g} for {anomaly.severity:,.0f} steps from {time}."
            yield Alert(series_id, target, time, "constant_run", value, None, message, int(anomaly.severity))


def summarize_export_alerts(alerts: Sequence[Alert]) -> list[str]:
    """Return the messages of the first alerts about whole exports, as notices."""
    return [alert.message for alert in alerts[:MAX_DISPLAYED_ALERTS]]


def summarize_alerts(alerts: pd.DataFrame) -> list[str]:
    """Return the messages of the first `alerts`, and a count by kind if there are more."""
    messages = alerts["message"][:MAX_DISPLAYED_ALERTS].tolist()
    if len(alerts) > len(messages):
        counts = [f"{count:,} {kind}" for kind, count in Counter(alerts["kind"]).items()]
        messages.append(f"There are {len(alerts):,} alerts in all: {format_list(counts)}.")
    return messages
