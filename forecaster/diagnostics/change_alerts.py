"""Outliers and level shifts in new rows: changes from a series' history that the model did not forecast."""

from collections.abc import Iterator

import numpy as np

from forecaster.core.alerts import Alert
from forecaster.core.censoring import mask_censored_targets
from forecaster.core.hierarchy import get_bottom_level_mask
from forecaster.core.labels import find_name_indices
from forecaster.core.panel import Origins, Panel
from forecaster.diagnostics.change_detection import (
    MAX_RUN_LENGTH,
    MIN_HISTORY_STEPS,
    Changes,
    count_history_steps,
    screen_changes,
)
from forecaster.errors import truncate_text
from forecaster.ingestion.dataset import Dataset
from forecaster.pipeline.predictor import Predictor

MAX_MONITORED_STEPS = 200
"""It covers a week of hours. Thresholds from before the new steps would be stale after more of them."""
BLOCK_VALUES = 200_000
"""Series are screened in blocks of this many values, which bounds the temporary arrays."""


def format_subject(panel: Panel, series: int, column: str) -> str:
    """Return the words that name `column` of the series with the index `series` in a message."""
    return f'{column} of "{truncate_text(panel.ids[series])}"' if panel.keys else column


def find_monitored_starts(panel: Panel, previous_panel: Panel) -> np.ndarray:
    """Return the first row of each series that `detect_changes` checks, shape [series].

    Those are the latest rows after the end of `previous_panel`. A series with too little history has none.
    """
    indices = find_name_indices(panel.ids, previous_panel.ids)
    previous_stops = (previous_panel.start_positions + previous_panel.observed_lengths)[indices] - panel.start_positions
    starts = np.maximum(previous_stops * (indices >= 0), panel.observed_lengths - MAX_MONITORED_STEPS)
    return np.where(starts >= MIN_HISTORY_STEPS, starts, panel.observed_lengths)


def detect_changes(predictor: Predictor, dataset: Dataset, previous_panel: Panel) -> list[Alert]:
    """Return an `outlier` or `level_shift` alert for each change that the new rows establish.

    Args:
        predictor: Has not been fitted on the new rows. It forecasts only the candidates, from before each began.
        dataset: The merged rows.
        previous_panel: The true rows before the merge.
    """
    panel = dataset.model_panel
    starts = (
        find_monitored_starts(dataset.panel, previous_panel) + dataset.panel.start_positions - panel.start_positions
    )
    is_monitored = get_bottom_level_mask(panel) & (starts < panel.observed_lengths)
    if not is_monitored.any():
        return []
    origins = Origins(np.arange(len(starts)), starts - 1)[is_monitored]
    history_length = count_history_steps(dataset.season)
    leads = np.arange(-history_length, (panel.observed_lengths - starts)[is_monitored].max()) + 1
    uncensored_panel = mask_censored_targets(panel, dataset.experiment.censored)
    block_size = max(1, BLOCK_VALUES // len(leads))
    candidates = []
    for block in (origins[start : start + block_size] for start in range(0, len(origins), block_size)):
        values = _gather_values(uncensored_panel, block, leads, bool(predictor.experiment.cumulative))
        for target in range(values.shape[2]):
            history, new_values = np.split(values[..., target], [history_length], axis=1)
            changes = screen_changes(history, new_values, dataset.season, include_continuations=True)
            change_origins = Origins(block.series[changes.series], block.rows[changes.series] + changes.starts)
            # A continuation also needs the forecast of the step before it.
            previous_origins = Origins(change_origins.series, change_origins.rows - ~np.isnan(changes.previous_actual))
            candidates.append((target, changes, change_origins, previous_origins))
    all_origins = sum((first + second for *_, first, second in candidates), origins[:0]).union(origins[:0])
    if not len(all_origins):
        return []
    expected = _predict_next_steps(predictor, panel, all_origins)
    alerts = [
        alert
        for target, changes, change_origins, previous_origins in candidates
        for alert in _iter_alerts(
            predictor,
            panel,
            target,
            changes,
            change_origins,
            expected[all_origins.find_indices(change_origins), :, target],
            changes.flag_repeated(expected[all_origins.find_indices(previous_origins), 0, target]),
        )
    ]
    # A run with an explained first step and its continuation report the same step. The later of them is kept.
    return list({(alert.series, alert.target, alert.time): alert for alert in alerts}.values())


def _gather_values(panel: Panel, origins: Origins, leads: np.ndarray, as_increments: bool) -> np.ndarray:
    """Return each series' own values at `leads`, which may be negative, shape [origin, step, target]."""
    if as_increments:
        return np.diff(_gather_values(panel, origins, np.append(leads[0] - 1, leads), False), axis=1)
    values = panel.get_future_targets(origins, np.maximum(leads, -origins.rows[:, None]))
    values[(leads < -origins.rows[:, None]) | ~panel.is_within_lifetime(origins, leads)] = np.nan
    return values


def _predict_next_steps(predictor: Predictor, panel: Panel, origins: Origins) -> np.ndarray:
    """Forecast the `MAX_RUN_LENGTH` steps after `origins`, with overrides, and as increments in a running total."""
    experiment = predictor.experiment
    # With a gap, the increment of the first step needs the forecast of the step before it.
    extra_steps = 1 if experiment.cumulative and experiment.gap else 0
    rows = np.maximum(origins.rows - experiment.gap - extra_steps, 0)
    forecast_origins = Origins(origins.series, rows)
    step_count = MAX_RUN_LENGTH + extra_steps
    # Past covariates allow no recursive forecast, so the last step of the horizon stands in for later ones.
    horizon = min(step_count, experiment.horizon) if experiment.covariates.past else step_count
    forecast = predictor.predict_constrained(panel, forecast_origins, horizon)
    points = forecast.points if experiment.point == "mean" else forecast.centers
    points = points[:, np.minimum(np.arange(step_count), horizon - 1)]
    if predictor.overrides:
        values = predictor.overrides.lookup_values(panel, forecast_origins, experiment.gap + 1, step_count)
        points = np.where(np.isnan(values), points, values)
    if not experiment.cumulative:
        return points
    if not extra_steps:
        points = np.concatenate([panel.get_future_targets(origins, np.array([0])), points], axis=1)
    return np.diff(points, axis=1)


def _iter_alerts(
    predictor: Predictor,
    panel: Panel,
    target_index: int,
    changes: Changes,
    origins: Origins,
    expected: np.ndarray,
    is_repeated: np.ndarray,
) -> Iterator[Alert]:
    """`origins` has the row before each change, and `expected` the forecast from there. Skips `is_repeated` ones."""
    experiment = predictor.experiment
    target = panel.target_names[target_index]
    column = f"The increment of {target}" if experiment.cumulative else target
    is_unexplained = changes.flag_unexplained(expected) & ~is_repeated[:, None]
    is_shift = (changes.lengths > 1) & (is_unexplained.sum(axis=1) == changes.lengths)
    is_outlier = is_unexplained & (changes.starts[:, None] + np.arange(MAX_RUN_LENGTH) >= 0)
    # Runs overlap after an explained step, and a step of a level shift is not also an outlier.
    rows = origins.rows[:, None] + np.arange(MAX_RUN_LENGTH)
    step_keys = rows * len(panel.ids) + origins.series[:, None]
    is_outlier &= ~np.isin(step_keys, step_keys[is_unexplained & is_shift[:, None]])
    indices = np.flatnonzero(is_shift | is_outlier.any(axis=1))
    steps = np.where(is_shift, 0, is_outlier.argmax(axis=1))[indices]
    times = panel.format_times(Origins(origins.series[indices], origins.rows[indices] + 1 + steps))
    for index, step, time in zip(indices, steps, times, strict=True):
        series = origins.series[index]
        subject = format_subject(panel, series, column)
        length = int(changes.lengths[index]) if is_shift[index] else 1
        value, forecast = (float(values[index, step : step + length].mean()) for values in (changes.actual, expected))
        if is_shift[index]:
            message = f"{subject} averages {value:.6g} in the {length} steps from {time}; {forecast:.6g} was expected."
            step_count = max(length, experiment.horizon)
            yield Alert(panel.ids[series], target, time, "level_shift", value, forecast, message, step_count)
        else:
            message = f"{subject} is {value:.12g} at {time}; {forecast:.6g} was expected. It is kept."
            yield Alert(panel.ids[series], target, time, "outlier", value, forecast, message)
