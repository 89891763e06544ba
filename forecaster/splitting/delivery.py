"""The origins and steps of a future forecast when `split.origin_at` fixes a delivery period."""

import numpy as np

from forecaster.config.schema import Experiment
from forecaster.core.panel import Origins, Panel
from forecaster.core.timeline import DAY, HOUR
from forecaster.splitting.origins import match_origin_rule

MIN_SEARCH_STEPS = 16


def select_future_origins(panel: Panel, experiment: Experiment) -> Origins:
    """Return the end of the data or, with `split.origin_at`, the nearest time that matches it.

    This aligns the origin with those scored in training, wherever the data ends. The earlier match is also used for as
    long as its delivery period has not begun.
    """
    end_origins = panel.forecast_origins
    if not experiment.split.origin_at or not len(end_origins):
        return end_origins
    search_steps = max(MIN_SEARCH_STEPS, 8 * DAY // panel.timeline.step_duration)
    rows = end_origins.rows.copy()
    for _, is_on_timeline in panel.iter_timelines():
        positions = panel.get_positions(end_origins)
        is_origin_on_timeline = is_on_timeline[end_origins.series]
        for position in np.unique(positions[is_origin_on_timeline]):
            indices = np.flatnonzero(is_origin_on_timeline & (positions == position))
            shifts = np.arange(-search_steps, search_steps + 1)
            candidate_origins = Origins(
                np.full(len(shifts), end_origins.series[indices[0]]), end_origins.rows[indices[0]] + shifts
            )
            shifts = shifts[match_origin_rule(panel, candidate_origins, experiment.split.origin_at)]
            steps_back = -shifts[shifts <= 0].max(initial=-search_steps - 1)
            steps_forward = shifts[shifts > 0].min(initial=search_steps + 1)
            rows[indices] += (
                0
                if not len(shifts)
                else -steps_back
                if steps_back <= min(search_steps, max(experiment.gap, steps_forward))
                else steps_forward
            )
    return Origins(end_origins.series, rows)[rows >= 0]


def compute_delivery_mask(panel: Panel, origins: Origins, experiment: Experiment) -> np.ndarray | None:
    """Mask the steps in the delivery period in local time, where a daylight-saving day has 23 or 25 hours.

    Args:
        panel: Supplies the timeline and time zones.
        origins: The future origins.
        experiment: Supplies `split.origin_at`, the gap and the horizon.
    Returns:
        A mask of shape [origin, step], or None if the period equals the horizon for every origin.
    """
    step_duration = panel.timeline.step_duration
    horizon = experiment.horizon
    is_utc_intraday = panel.timeline.in_utc and len(panel.timeline.slots) == 1 and step_duration <= HOUR
    if not experiment.split.origin_at or not is_utc_intraday or horizon * step_duration < DAY / 2 or not len(origins):
        return None
    leads = np.arange(experiment.max_lead + HOUR // step_duration + 1)
    elapsed = np.zeros((len(origins), len(leads)), np.int64)
    for timeline, is_on_timeline in panel.iter_timelines():
        positions = panel.get_positions(origins)[is_selected := is_on_timeline[origins.series], None] + leads
        elapsed[is_selected] = timeline.get_local_timestamps(positions.ravel()).reshape(positions.shape)
    elapsed = (elapsed - elapsed[:, :1])[:, experiment.gap + 1 :]
    is_delivered = (elapsed > experiment.gap * step_duration) & (elapsed <= experiment.max_lead * step_duration)
    return (
        None
        if (is_delivered == (np.arange(is_delivered.shape[1]) < horizon)).all()
        else is_delivered[:, : np.flatnonzero(is_delivered.any(axis=0))[-1] + 1]
    )
