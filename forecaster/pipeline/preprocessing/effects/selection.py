"""Selects the indicators that have effects. Where several explain the same steps, the one fitted first keeps them."""

from dataclasses import replace

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.timeline import DAY
from forecaster.pipeline.preprocessing.effects.backfitting import Backfitter, Estimate
from forecaster.pipeline.preprocessing.effects.calendar_indicators import (
    DATE,
    DAY_OF_MONTH,
    DAYS_IN_EVERY_MONTH,
    DAYS_IN_EVERY_YEAR,
    DayIndicator,
    count_days_per_step,
    list_day_of_month_indicators,
    list_holiday_indicators,
)
from forecaster.pipeline.preprocessing.effects.indicators import Indicator

DAYS_PER_WEEK = 7
MIN_DATE_YEARS = 3
"""With fewer years, most days of a week fit its effect equally, so a lag of 52 weeks is as accurate. Shorter steps get
no dates: there the models' similar days are more accurate, since they also match the weekday."""
TIE_BREAKING_KERNEL = 1e-3 * np.array([1, 2, 3, 0, 3, 2, 1])
"""Adds a little of its neighbors' gains to a day's. Of consecutive days that fit equally, the middle one then wins."""


def select_indicators(
    experiment: ResolvedExperiment, backfitter: Backfitter, covariate_indicators: list[Indicator]
) -> list[Estimate]:
    """Fit covariates, which the user declared, then holidays and days of the month, then dates, which fit anything."""
    steps = backfitter.steps
    timeline = steps.panel.timeline
    estimates = _fit_candidates(backfitter, covariate_indicators)
    days_per_step = count_days_per_step(timeline)
    timestamps = timeline.get_timestamps(np.array([steps.positions.min(), steps.positions.max()]))
    day_count = np.ptp(timestamps) // DAY if days_per_step else 0
    is_weekly = days_per_step == DAYS_PER_WEEK
    if day_count >= DAYS_IN_EVERY_MONTH:
        month_days = DayIndicator(DAY_OF_MONTH, "from_month_start", list(range(DAYS_IN_EVERY_MONTH)))
        candidates = _select_days(backfitter, month_days) if is_weekly else list_day_of_month_indicators()
        estimates += _fit_candidates(backfitter, [*list_holiday_indicators(experiment.covariates, steps), *candidates])
    if is_weekly and day_count >= MIN_DATE_YEARS * DAYS_IN_EVERY_YEAR:
        dates = DayIndicator(DATE, "from_march", list(range(DAYS_IN_EVERY_YEAR)))
        estimates += _fit_candidates(backfitter, _select_days(backfitter, dates))
    # The first estimates were made while the later effects were still in the values.
    estimates = [backfitter.update_effects(estimate.indicator, estimate.log_effects) for estimate in estimates]
    return [estimate for estimate in estimates if estimate.log_effects.any()]


def _fit_candidates(backfitter: Backfitter, candidates: list[Indicator]) -> list[Estimate]:
    """Remove the effects of `candidates` in the order of their separate gains, and return those that have any."""
    gains = np.array([backfitter.estimate_effects(indicator).gains.sum() for indicator in candidates])
    estimates = []
    for index in np.argsort(-gains, kind="stable") if (gains > 0).any() else ():
        if (estimate := backfitter.estimate_effects(candidates[index])).gains.sum() > 0:
            backfitter.remove_effects(estimate.indicator, estimate.log_effects)
            estimates.append(estimate)
    return estimates


def _select_days(backfitter: Backfitter, all_days: DayIndicator) -> list[Indicator]:
    """For weekly steps, restrict `all_days` to the days that best explain their weeks. Return [] if none does."""
    gains = np.zeros(all_days.level_count)
    # No week may contain two days of one group, so the day after the last whole week has its own.
    stop = len(gains) // DAYS_PER_WEEK * DAYS_PER_WEEK
    groups = [all_days.day_numbers[first_day:stop:DAYS_PER_WEEK] for first_day in range(DAYS_PER_WEEK)]
    for days in filter(None, [*groups, all_days.day_numbers[stop:]]):
        gains[days] = backfitter.estimate_effects(replace(all_days, day_numbers=days)).gains
    gains = np.where(gains > 0, gains + np.convolve(gains, TIE_BREAKING_KERNEL, "same"), 0)
    # The days are cyclic, so the search starts where no effect crosses its boundary.
    shift = int(np.argmin(sum(np.roll(gains, offset) for offset in range(1 - DAYS_PER_WEEK, DAYS_PER_WEEK))))
    days = sorted(
        (index + shift) % len(gains) for index in select_spaced_indices(np.roll(gains, -shift), DAYS_PER_WEEK)
    )
    return [replace(all_days, day_numbers=days)] if days else []


def select_spaced_indices(gains: np.ndarray, min_distance: int) -> list[int]:
    """Return the indices, at least `min_distance` apart, whose `gains` have the largest sum."""
    solutions: list[tuple[float, list[int]]] = [(0.0, [])] * min_distance
    for index, gain in enumerate(gains):
        total, indices = solutions[-min_distance]
        solutions.append((total + gain, [*indices, index]) if total + gain > solutions[-1][0] else solutions[-1])
    return solutions[-1][1]
