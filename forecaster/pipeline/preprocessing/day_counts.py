"""Divides monthly and quarterly values by the effect of their numbers of working days and of days."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.forecast import Forecast, expand_level_axis
from forecaster.core.labels import find_name_indices
from forecaster.core.panel import Origins, Panel
from forecaster.core.timeline import DAY, WEEK, YEAR
from forecaster.errors import format_count
from forecaster.features.holidays import get_day_ranges, list_holidays
from forecaster.models.base import State
from forecaster.pipeline.preprocessing.base import Adjustment, Preprocessor
from forecaster.pipeline.preprocessing.effects.indicators import Steps
from forecaster.pipeline.preprocessing.effects.shrinkage import compute_significance_weights, compute_smoothstep

MONTHS_PER_YEAR = 12
WORKING_DAY_SHARE = 5 * DAY / WEEK
MAX_ELASTICITY = 1.0
"""A value can at most be proportional to its days."""
EXPLAINED_SHARE_RANGE = (0.4, 0.7)
"""The share of the variance of a series' changes that the number of days must explain. That number repeats each year,
so with a smaller share it cannot be distinguished from a seasonal pattern, which the models learn."""


@dataclass(frozen=True)
class DayCountEffects(Preprocessor):
    experiment: ResolvedExperiment
    series_ids: list[str]
    elasticities: np.ndarray
    """Shape [series + 1, target, (working days, days)]. The last row is the median, which applies to unseen series."""

    @classmethod
    def fit(cls, experiment: ResolvedExperiment, panel: Panel, stops: np.ndarray) -> Self | None:
        timeline = panel.timeline
        steps_per_year = round(YEAR / timeline.step_duration) if timeline.unit == "month" else 1
        if not experiment.capabilities.adjusts_targets or steps_per_year <= 1:
            return None
        steps = Steps.from_rows(replace(panel, covariates={}).slice_rows(0, np.clip(stops, 0, panel.lengths)))
        log_counts = _compute_log_day_counts(experiment, steps)
        elasticities = np.stack(
            [_fit_elasticities(steps, values, log_counts, steps_per_year) for values in steps.panel.targets.T], axis=1
        )
        if not elasticities.any():
            return None
        return cls(experiment, panel.ids, np.vstack([elasticities, np.median(elasticities, axis=0)[None]]))

    def apply(self, panel: Panel) -> Adjustment:
        elasticities = self.elasticities[find_name_indices(panel.ids, self.series_ids)]

        def compute_factors(steps: Steps) -> np.ndarray:
            log_counts = _compute_log_day_counts(self.experiment, steps)
            return np.asarray(np.exp((elasticities[steps.series] * log_counts[:, None]).sum(axis=2)))

        def restore(forecast: Forecast, origins: Origins) -> Forecast:
            steps = Steps.from_origins(panel, origins, forecast.points.shape[1])
            factors = compute_factors(steps).reshape(forecast.points.shape)
            return forecast.map_arrays(lambda values: values * expand_level_axis(factors, values))

        targets = panel.targets / compute_factors(Steps.from_rows(panel))
        return Adjustment(replace(panel, targets=targets), restore, self._describe_choices)

    def _describe_choices(self) -> list[str]:
        series_counts = self.elasticities[:-1].any(axis=1).sum(axis=0).tolist()
        return [
            f"forecasts follow the number of {name} in each step, as found in {format_count(count, 'series')}"
            for name, count in zip(("working days", "days"), series_counts, strict=True)
            if count
        ]

    def to_state(self) -> State:
        return {"series_ids": self.series_ids, "elasticities": self.elasticities}

    @classmethod
    def from_state(cls, experiment: ResolvedExperiment, state: State) -> Self:
        return cls(experiment, state["series_ids"], state["elasticities"])


def _compute_log_day_counts(experiment: ResolvedExperiment, steps: Steps) -> np.ndarray:
    """Return the log ratios of the working days and the days to those of an average step, shape [step, 2]."""
    log_counts = np.zeros((len(steps.series), 2))
    region = experiment.covariates.holidays
    for timeline, is_member in steps.panel.iter_timelines():
        positions, indices = np.unique(steps.positions[is_member[steps.series]], return_inverse=True)
        if not len(positions):
            continue
        starts, stops = get_day_ranges(timeline, positions, experiment.covariates)[0]
        holidays = [holiday.day for holiday in list_holidays(region, starts[0], stops[-1])] if region else []
        working_day_counts = np.busday_count(
            starts.astype("M8[D]"), stops.astype("M8[D]"), holidays=np.array(holidays, "M8[D]")
        )
        counts = np.column_stack([working_day_counts / WORKING_DAY_SHARE, stops - starts])
        log_counts[is_member[steps.series]] = np.log(counts * DAY / timeline.step_duration)[indices]
    return log_counts


def _fit_elasticities(steps: Steps, values: np.ndarray, log_counts: np.ndarray, steps_per_year: int) -> np.ndarray:
    """Regress the log changes of `values`, shape [row], on those of `log_counts`. Return shape [series, 2]."""
    series_count = len(steps.panel.ids)
    changes = np.diff(np.column_stack([np.log(np.where(values > 0, values, np.nan)), log_counts]), axis=0)
    is_used = (np.diff(steps.series) == 0) & ~np.isnan(changes[:, 0])
    series = steps.series[1:][is_used]
    target_changes, working_day_changes, day_changes = changes[is_used].T

    def fit_slopes(inputs: np.ndarray, outputs: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each series' significant slope and its share of explained variance, with an intercept per group."""
        group_sizes = np.bincount(groups)[groups]
        inputs, outputs = (array - np.bincount(groups, array)[groups] / group_sizes for array in (inputs, outputs))
        covariances, input_variances, output_variances, degrees_of_freedom = (
            np.bincount(series, terms, series_count)
            for terms in (inputs * outputs, inputs**2, outputs**2, 1 - 1 / group_sizes)
        )
        with np.errstate(all="ignore"):
            slopes = np.nan_to_num(covariances / input_variances).clip(-MAX_ELASTICITY, MAX_ELASTICITY)
            shares = np.nan_to_num(slopes * (2 * covariances - slopes * input_variances) / output_variances).clip(0, 1)
            # The likelihood ratio, unlike a t statistic, is about normal also for a short series.
            z_scores = np.sqrt(np.nan_to_num(np.maximum(degrees_of_freedom - 1, 0) * -np.log1p(-shares)))
            return slopes * compute_significance_weights(z_scores, series_count), shares

    # Only the differences between years are evidence for working days, since the rest may be a seasonal pattern.
    phases = series.astype(np.int64) * steps_per_year + steps.positions[1:][is_used] % steps_per_year
    working_day_slopes, _ = fit_slopes(working_day_changes, target_changes, phases)
    day_slopes, shares = fit_slopes(
        day_changes, target_changes - working_day_slopes[series] * working_day_changes, series
    )
    # The days of a quarter vary by only 1%, and its four phases can match them by chance.
    day_slopes *= steps_per_year == MONTHS_PER_YEAR
    return np.column_stack([working_day_slopes, day_slopes * compute_smoothstep(shares, EXPLAINED_SHARE_RANGE)])
