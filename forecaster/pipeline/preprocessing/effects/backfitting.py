"""Fits the effects of several indicators on one target, each on the residuals that the others leave."""

from dataclasses import dataclass

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.panel import Panel
from forecaster.core.timeline import WEEK
from forecaster.pipeline.preprocessing.effects.baseline import (
    MIN_PHASE_ROWS,
    Residuals,
    compute_group_medians,
    compute_residuals,
)
from forecaster.pipeline.preprocessing.effects.calendar_indicators import CalendarIndicator, count_days_per_step
from forecaster.pipeline.preprocessing.effects.indicators import MIN_REFERENCE_SHARE, Activation, Indicator, Steps
from forecaster.pipeline.preprocessing.effects.shrinkage import (
    Occurrences,
    Prior,
    estimate_prior,
    shrink_effects,
    summarize_series,
)

WINDOW_CYCLES = 13
"""The length of the baseline's running median; in weeks for calendar indicators. A quarter follows a yearly cycle, and
is over twice as long as the longest effect before a holiday."""
MAX_NEGATIVE_SHARE = 0.1
"""The share of negative values, such as returns, above which a series has no ratio scale, and so no effects."""
COUNT_RESOLUTION = 0.5
"""The least noise of an integer series, in its units. Small counts are mostly equal, so their median deviation is 0."""


@dataclass(frozen=True)
class Estimate:
    indicator: Indicator
    prior: Prior
    log_effects: np.ndarray
    """Shape [series, level]."""
    gains: np.ndarray
    """The decrease in the sum of absolute residuals, shape [level]."""
    occurrences: Occurrences
    noise: np.ndarray
    """Shape [series]."""


class Backfitter:
    """Holds the log values of one target of `panel`, minus the effects that have been removed from them.

    Values that are not positive, such as those of closed days, count as missing.
    """

    def __init__(
        self, experiment: ResolvedExperiment, panel: Panel, target: int, series_count: int, indicators: list[Indicator]
    ) -> None:
        """`panel` has only rows that may be fitted on, and may be a part of a panel with `series_count` series.

        Those of `indicators` that are rare covariates, such as events, share one baseline.
        """
        self.steps = Steps.from_rows(panel)
        self._series_count = series_count
        values = panel.targets[:, target]

        def count_rows(mask: np.ndarray) -> np.ndarray:
            return np.bincount(self.steps.series[mask], minlength=len(panel.ids))

        self._has_ratio_scale = count_rows(values < 0) <= MAX_NEGATIVE_SHARE * count_rows(~np.isnan(values))
        values = np.where((values > 0) & self._has_ratio_scale[self.steps.series], values, np.nan)
        is_count = count_rows(values == np.round(values)) > count_rows(values > 0) / 2
        self._min_noise = is_count * COUNT_RESOLUTION / compute_group_medians(values, self.steps.series, len(panel.ids))
        self._log_values = np.log(values)
        self.period, self._covariate_window, self._calendar_window = _choose_baseline_lengths(experiment, panel)
        self._calendar_residuals: Residuals | None = None
        self._rare_indicators, self._is_ordinary = _find_rare_indicators(self.steps, indicators)
        self._rare_residuals: Residuals | None = None

    def estimate_effects(self, indicator: Indicator, prior: Prior | None = None) -> Estimate:
        """Estimate the effects of `indicator` on the current values. Without `prior`, estimate that too."""
        activation = indicator.compute_activation(self.steps)
        is_calendar = isinstance(indicator, CalendarIndicator)
        residuals = (
            self.get_calendar_residuals() if is_calendar else self._get_covariate_residuals(indicator, activation)
        )
        occurrences = _find_occurrences(self.steps, activation, residuals)
        noise = np.fmax(residuals.noise, self._min_noise)
        summary = summarize_series(occurrences, noise, indicator.level_count)
        prior = prior or estimate_prior(occurrences, summary, noise, self._series_count, is_calendar)
        log_effects = shrink_effects(summary, prior) * self._has_ratio_scale[:, None]
        remainders = occurrences.values - log_effects[occurrences.series, occurrences.levels]
        decreases = occurrences.row_counts * (np.abs(occurrences.values) - np.abs(remainders))
        gains = np.bincount(occurrences.levels, decreases, indicator.level_count)
        return Estimate(indicator, prior, log_effects, gains, occurrences, noise)

    def remove_effects(self, indicator: Indicator, log_effects: np.ndarray) -> None:
        """Subtract `log_effects`, which broadcast to [series, level], from the values."""
        if not log_effects.any():
            return
        step_indices, levels, weights = indicator.compute_activation(self.steps)
        log_effects = np.broadcast_to(log_effects, (len(self.steps.panel.ids), indicator.level_count))
        entry_effects = weights * log_effects[self.steps.series[step_indices], levels]
        # Calendar effects cover a minority of each window, so they hardly move the running median.
        if not isinstance(indicator, CalendarIndicator):
            self._calendar_residuals = None
        if indicator not in self._rare_indicators:
            self._rare_residuals = None
        np.subtract.at(self._log_values, step_indices, entry_effects)
        for residuals in filter(None, (self._calendar_residuals, self._rare_residuals)):
            np.subtract.at(residuals.values, step_indices, entry_effects)

    def update_effects(self, indicator: Indicator, log_effects: np.ndarray, prior: Prior | None = None) -> Estimate:
        """Replace `log_effects`, which have been removed from the values, with a new estimate."""
        if isinstance(indicator, CalendarIndicator):
            # The baseline is more accurate while the effects are still removed.
            self.get_calendar_residuals()
        self.remove_effects(indicator, -log_effects)
        estimate = self.estimate_effects(indicator, prior)
        self.remove_effects(indicator, estimate.log_effects)
        return estimate

    def get_calendar_residuals(self) -> Residuals:
        """All calendar indicators share one baseline, since together they are active at every step."""
        if self._calendar_residuals is None:
            is_reference = np.ones(len(self._log_values), bool)
            self._calendar_residuals = compute_residuals(
                self.steps, self._log_values, is_reference, self._calendar_window, self.period
            )
        return self._calendar_residuals

    def _get_covariate_residuals(self, indicator: Indicator, activation: Activation) -> Residuals:
        """The baseline is computed from the rows where `indicator`, or each of the rare ones, is inactive."""
        if indicator not in self._rare_indicators:
            is_reference = np.ones(len(self._log_values), bool)
            is_reference[activation.step_indices] = False
            return compute_residuals(self.steps, self._log_values, is_reference, self._covariate_window, self.period)
        if self._rare_residuals is None:
            self._rare_residuals = compute_residuals(
                self.steps, self._log_values, self._is_ordinary, self._covariate_window, self.period
            )
        return self._rare_residuals


def _find_rare_indicators(steps: Steps, indicators: list[Indicator]) -> tuple[list[Indicator], np.ndarray]:
    """Return covariate indicators that together leave enough rows for a baseline, and the mask of those rows."""
    active_rows = [
        (indicator, indicator.compute_activation(steps).step_indices)
        for indicator in indicators
        if not isinstance(indicator, CalendarIndicator)
    ]
    rare_indicators = []
    is_ordinary = np.ones(len(steps.series), bool)
    for indicator, rows in sorted(active_rows, key=lambda pair: len(pair[1])):
        is_left = is_ordinary.copy()
        is_left[rows] = False
        # One that is active throughout a series would leave that series no baseline for the others.
        active_shares = np.bincount(steps.series[rows], minlength=len(steps.panel.ids)) / steps.panel.lengths
        if min(is_left.mean(), 1 - active_shares.max()) >= MIN_REFERENCE_SHARE:
            rare_indicators.append(indicator)
            is_ordinary = is_left
    return rare_indicators, is_ordinary


def _choose_baseline_lengths(experiment: ResolvedExperiment, panel: Panel) -> tuple[int, int, int]:
    """Return the period of the baseline's cycle, and its windows for covariates and for the calendar, in steps."""
    timeline = panel.timeline
    steps_per_week = timeline.count_steps_in(WEEK)
    has_enough_weeks = panel.lengths.max() >= WINDOW_CYCLES * steps_per_week
    period = experiment.primary_cycle
    if count_days_per_step(timeline):
        # A longer cycle is left to the running median, so that it does not absorb the effects of dates.
        period = steps_per_week if steps_per_week and has_enough_weeks else min(period, steps_per_week or period)
    if panel.lengths.max() < (MIN_PHASE_ROWS + 1) * period:
        period = 1
    cycle_length = 1 if timeline.unit == "month" else min(experiment.primary_cycle, steps_per_week or period)
    return period, WINDOW_CYCLES * cycle_length | 1, WINDOW_CYCLES * (steps_per_week or cycle_length) | 1


def _find_occurrences(steps: Steps, activation: Activation, residuals: Residuals) -> Occurrences:
    """Average `residuals` over each run of one level, since the steps of one run are not independent evidence."""
    is_nearest_level = activation.weights > 0.5
    rows, levels = activation.step_indices[is_nearest_level], activation.levels[is_nearest_level]
    series = steps.series[rows]
    is_run_start = np.ones(len(rows), bool)
    is_run_start[1:] = (np.diff(rows) > 1) | (np.diff(levels) != 0) | (np.diff(series) != 0)
    is_known = ~np.isnan(residuals.values[rows])
    if is_run_start.all():
        rows = rows[is_known]
        labels = series[is_known], levels[is_known].astype(int), steps.positions[rows]
        return Occurrences(*labels, np.ones(len(rows)), residuals.values[rows], residuals.log_baselines[rows])
    run_indices = (np.cumsum(is_run_start) - 1)[is_known]
    row_counts = np.bincount(run_indices)
    runs = np.flatnonzero(row_counts)
    starts = np.flatnonzero(is_run_start)[runs]
    means, log_baselines = (
        np.bincount(run_indices, values[rows[is_known]])[runs] / row_counts[runs]
        for values in (residuals.values, residuals.log_baselines)
    )
    return Occurrences(
        series[starts],
        levels[starts].astype(int),
        steps.positions[rows[starts]],
        row_counts[runs],
        means,
        log_baselines,
    )
