"""Selects the training, validation and scored origins of a fold."""

import re

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.config.schema import Experiment
from forecaster.core.fold import Fold
from forecaster.core.panel import Origins, Panel
from forecaster.core.timeline import DAY, HOUR, MINUTE, MONDAY, WEEKDAYS
from forecaster.errors import make_setting_error


def select_scored_origins(
    panel: Panel, fold: Fold, split: str, experiment: Experiment, stride: int | None = None, drop_redundant: bool = True
) -> Origins:
    """Select the origins whose labels lie in a split. They depend on neither the model nor `n_steps`.

    Args:
        panel: Supplies the times for `split.origin_at`.
        fold: The split boundaries.
        split: "train", "val" or "test".
        experiment: Supplies the gap, horizon and default stride.
        stride: The steps between origins, or None for the experiment's stride.
        drop_redundant: Whether to drop origins that follow one whose forecast already reaches the split's end.
    Returns:
        The origins, sorted by series and row.
    """
    starts, stops = fold.get_bounds(split)
    stride = stride or experiment.stride
    gap = experiment.gap
    if split == "train":
        first_rows = starts + (stops - starts - 1 - experiment.max_lead) % stride
    else:
        # A series that starts within the split is aligned with the origins of the other series.
        boundary_rows = (fold.train_end if split == "val" else fold.val_end) - 1
        first_rows = np.where(boundary_rows < 0, boundary_rows % stride, boundary_rows)
    origins = Origins.from_ranges(first_rows, stops - 1 - gap, stride)
    if experiment.split.origin_at:
        origins = origins[match_origin_rule(panel, origins, experiment.split.origin_at)]
    # A forecast that extends past the end of the split is kept only if it scores rows that no other does.
    reaches_end = origins.rows + experiment.max_lead >= stops[origins.series] - 1
    is_redundant = np.zeros(len(origins), bool)
    is_redundant[1:] = reaches_end[:-1] & (origins.series[1:] == origins.series[:-1])
    return origins[~is_redundant] if drop_redundant else origins


def select_training_origins(fold: Fold, experiment: ResolvedExperiment, gap: int = 0) -> Origins:
    """Select every origin with a long enough window and a label among the training rows.

    Args:
        fold: The split boundaries.
        experiment: Supplies the minimum window length.
        gap: The steps between an origin and the label that must be a training row.
    Returns:
        The origins, sorted by series and row.
    """
    starts, stops = fold.get_bounds("train")
    return Origins.from_ranges(starts + experiment.min_window_steps - 1, stops - 1 - gap)


def select_validation_origins(fold: Fold, horizon: int) -> Origins:
    """Select every origin whose labels are all validation rows, or the first if a series has too few of those.

    Args:
        fold: The split boundaries.
        horizon: The number of label steps after an origin.
    Returns:
        The origins, sorted by series and row.
    """
    starts, stops = fold.get_bounds("val")
    return Origins.from_ranges(
        starts - 1, np.where((stops > starts) & (starts > 0), np.maximum(stops - horizon, starts), -1)
    )


def match_origin_rule(panel: Panel, origins: Origins, rule: str) -> np.ndarray:
    """Test the local time of each origin against a `split.origin_at` rule.

    Args:
        panel: Supplies the timeline and time zones.
        origins: The origins to test.
        rule: A weekday, a time of day, or both, such as "fri 12:00".
    Returns:
        A mask of shape [origin].
    Raises:
        InputError: If `rule` is malformed, or the rows have no dates.
    """
    rule_match = re.fullmatch(r"([a-z]{3})?[a-z]*[\s,]*(?:(\d\d?)(?::(\d\d))?(?::00)?)?", rule.strip().lower())
    weekday = (rule_match[1] or "").upper() if rule_match else ""
    if (
        not rule_match
        or not (weekday or rule_match[2])
        or weekday not in ("", *WEEKDAYS)
        or panel.timeline.unit == "step"
    ):
        raise make_setting_error(
            "split.origin_at", f'split.origin_at is "{rule}". With dated rows, give "12:00", fri or both.'
        )
    local_timestamps = np.zeros(len(origins), np.int64)
    for timeline, is_on_timeline in panel.iter_timelines():
        is_selected = is_on_timeline[origins.series]
        local_timestamps[is_selected] = timeline.get_local_timestamps(
            panel.start_positions[origins.series[is_selected]] + origins.rows[is_selected]
        )
    is_match = np.ones(len(origins), bool)
    if weekday:
        is_match &= (local_timestamps - MONDAY) // DAY % 7 == WEEKDAYS.index(weekday)
    if rule_match[2]:
        is_match &= local_timestamps % DAY == int(rule_match[2]) * HOUR + int(rule_match[3] or 0) * MINUTE
    elif panel.timeline.step_duration < DAY:
        is_match &= (local_timestamps + panel.timeline.step_duration) % DAY < panel.timeline.step_duration
    return is_match
