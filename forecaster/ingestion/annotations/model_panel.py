"""Derives the panel that models and scores see from the true rows and their annotations."""

from dataclasses import replace
from itertools import compress

import numpy as np

from forecaster.config.schema import Experiment
from forecaster.core.annotations import Annotations
from forecaster.core.hierarchy import add_aggregate_series, select_bottom_level
from forecaster.core.labels import find_name_indices
from forecaster.core.panel import Lifetimes, Origins, Panel
from forecaster.core.time_ranges import TimeRanges
from forecaster.core.timeline import DAY
from forecaster.errors import make_setting_error
from forecaster.ingestion.annotations.borrowed_history import borrow_from_peers, borrow_from_predecessors
from forecaster.ingestion.annotations.lifetimes import compute_lifetimes, find_value_ranges, make_unbounded_lifetimes

MAX_ORIGIN_SHIFT = 16
"""`split.origin_at` moves a future origin by at most this many steps, or by 8 days if that is more."""


def build_model_panel(panel: Panel, annotations: Annotations, experiment: Experiment, horizon: int = 0) -> Panel:
    """Apply `annotations` to `panel`, and give each series without a value the history of another one.

    Args:
        panel: The true rows.
        annotations: The exclusions, which become missing values; the events, which become covariates; the lifecycle.
        experiment: The config.
        horizon: The steps that will be forecast, if they exceed those of `experiment`.
    Returns:
        A panel with the same series, whose first rows may differ. `panel` itself if there is nothing to apply.
    """
    if not annotations and panel.observed_lengths.all():
        return panel
    bottom = select_bottom_level(panel)
    if annotations.events:
        bottom = _add_events(bottom, annotations.events, experiment, horizon)
    lifecycle = annotations.lifecycle
    predecessors = np.full(len(bottom.ids), -1)
    if lifecycle:
        predecessor_ids = dict(zip(lifecycle.ids, lifecycle.predecessor_ids, strict=True))
        predecessors = find_name_indices([predecessor_ids.get(name, "") for name in bottom.ids], bottom.ids)
    lifetimes = compute_lifetimes(bottom, lifecycle, predecessors)
    bottom = _close_ended_series(bottom, lifetimes)
    bottom = apply_exclusions(bottom, annotations.exclusions, experiment)
    if np.isnan(bottom.targets).all():
        raise make_setting_error("exclude", "exclude covers every value of the data. Shorten its ranges.")
    bottom = replace(bottom, lifetimes=lifetimes)
    result = _drop_leading_rows(_add_aggregates(bottom, experiment) if panel.levels else bottom)
    aggregate_count = len(result.ids) - len(bottom.ids)
    predecessors = np.append(
        np.full(aggregate_count, -1), np.where(predecessors < 0, -1, predecessors + aggregate_count)
    )
    result = borrow_from_peers(borrow_from_predecessors(result, predecessors), experiment)
    # Borrowed rows may reach past those of a closed predecessor.
    return replace(
        result,
        covariates=result.covariates
        | {name: np.nan_to_num(result.covariates[name], copy=False) for name in annotations.events},
    )


def apply_exclusions(panel: Panel, exclusions: TimeRanges | None, experiment: Experiment) -> Panel:
    """Return `panel` with the same rows, and missing targets in `exclusions`. Aggregates are summed again."""
    if not exclusions:
        return panel
    bottom = select_bottom_level(panel)
    is_excluded = exclusions.build_row_mask(bottom)
    bottom = replace(bottom, targets=np.where(is_excluded[:, None], np.nan, bottom.targets), is_excluded=is_excluded)
    return _add_aggregates(bottom, experiment) if panel.levels else bottom


def _add_events(panel: Panel, events: dict[str, TimeRanges], experiment: Experiment, horizon: int) -> Panel:
    """Extend each open series over every step that a forecast may read, and add a binary covariate per event name."""
    step_count = experiment.gap + max(horizon, experiment.plots.chained or 0) + experiment.horizon
    if experiment.split.origin_at:
        step_count += max(MAX_ORIGIN_SHIFT, 8 * DAY // panel.timeline.step_duration)
    origins = panel.forecast_origins
    lengths = np.array(panel.lengths)
    lengths[origins.series] = np.maximum(lengths[origins.series], origins.rows + 1 + step_count)
    panel = panel.slice_rows(0, lengths)
    # Windows take their channels in the order of past and future covariates, so flag columns stay last.
    flags = {name: panel.covariates[name] for name in experiment.flag_columns if name in panel.covariates}
    inputs = {name: values for name, values in panel.covariates.items() if name not in flags}
    event_columns = {name: ranges.build_row_mask(panel).astype(float) for name, ranges in events.items()}
    return replace(panel, covariates=inputs | event_columns | flags)


def _close_ended_series(panel: Panel, lifetimes: Lifetimes) -> Panel:
    if panel.end_position is None:
        return panel
    is_closed = (lifetimes.stops <= panel.end_position + 1) | (find_name_indices(panel.ids, panel.closed_ids) >= 0)
    return replace(panel, closed_ids=list(compress(panel.ids, is_closed)))


def _add_aggregates(bottom: Panel, experiment: Experiment) -> Panel:
    """Sum the series' own rows. After its lifetime a series adds 0, and not an imputed value."""
    bottom_lifetimes = bottom.lifetimes or make_unbounded_lifetimes(len(bottom.ids))
    rows = Origins.from_ranges(np.zeros_like(bottom.lengths), bottom.lengths)
    positions = bottom.get_positions(rows)
    has_ended = (positions >= bottom_lifetimes.stops[rows.series]) & (positions <= (bottom.end_position or 0))
    terms = np.where(has_ended[:, None] & np.isnan(bottom.targets), 0, bottom.targets)
    panel = add_aggregate_series(replace(bottom, targets=terms), experiment.groupings)
    aggregate_row_count = len(panel.targets) - len(terms)
    panel.targets[aggregate_row_count:] = bottom.targets
    unbounded = make_unbounded_lifetimes(len(panel.ids) - len(bottom.ids))
    lifetimes = Lifetimes(
        np.append(unbounded.starts, bottom_lifetimes.starts), np.append(unbounded.stops, bottom_lifetimes.stops)
    )
    if bottom.is_excluded is None:
        return replace(panel, lifetimes=lifetimes)
    is_excluded = np.append(np.isnan(panel.targets[:aggregate_row_count]).all(axis=1), bottom.is_excluded)
    return replace(panel, lifetimes=lifetimes, is_excluded=is_excluded)


def _drop_leading_rows(panel: Panel) -> Panel:
    """Start each series at its first value within its lifetime. One that has none keeps only its last past row."""
    assert panel.lifetimes
    last_rows = panel.observed_lengths - 1 if panel.end_position is None else panel.end_position - panel.start_positions
    positions = panel.get_positions(Origins.from_ranges(np.zeros_like(panel.lengths), panel.lengths))
    has_value = ~np.isnan(panel.targets).all(axis=1) & (positions >= panel.repeat_per_row(panel.lifetimes.starts))
    first_rows, stop_rows = find_value_ranges(panel, has_value)
    is_empty = stop_rows == 0
    starts = np.where(is_empty, np.minimum(last_rows, panel.lengths - 1), first_rows)
    own_starts = panel.start_positions + np.where(is_empty, last_rows + 1, starts)
    result = panel.slice_rows(starts, panel.lengths)
    return replace(
        result,
        targets=np.where(result.repeat_per_row(is_empty)[:, None], np.nan, result.targets)
        if is_empty.any()
        else result.targets,
        observed_lengths=result.observed_lengths * ~is_empty,
        lifetimes=replace(panel.lifetimes, starts=np.maximum(panel.lifetimes.starts, own_starts)),
    )
