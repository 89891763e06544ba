"""Removes the effects of indicators from the targets, and applies them to the forecasts: as factors, or as terms."""

from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.forecast import Forecast, expand_level_axis
from forecaster.core.hierarchy import get_bottom_level_mask
from forecaster.core.labels import find_name_indices
from forecaster.core.panel import Origins, Panel
from forecaster.errors import format_list
from forecaster.models.base import State
from forecaster.models.parallel import list_series_blocks
from forecaster.pipeline.preprocessing.base import Adjustment, Preprocessor
from forecaster.pipeline.preprocessing.effects.additive import (
    MAX_FACTOR,
    add_terms,
    compute_terms,
    detect_additive_effects,
)
from forecaster.pipeline.preprocessing.effects.backfitting import Backfitter
from forecaster.pipeline.preprocessing.effects.calendar_indicators import (
    AnyHolidayIndicator,
    DayIndicator,
    NamedHolidayIndicator,
    count_days_per_step,
)
from forecaster.pipeline.preprocessing.effects.indicators import (
    CategoryIndicator,
    Indicator,
    NumberIndicator,
    Steps,
    list_covariate_indicators,
)
from forecaster.pipeline.preprocessing.effects.selection import select_indicators

INDICATOR_TYPES: dict[str, type[Indicator]] = {
    "category": CategoryIndicator,
    "number": NumberIndicator,
    "day": DayIndicator,
    "any_holiday": AnyHolidayIndicator,
    "named_holiday": NamedHolidayIndicator,
}
"""By the key under which a run stores each."""
MAX_SAMPLE_ROWS = 500_000
"""Indicators are selected on a sample of the series with about this many rows, since most candidates have no effect."""
MIN_LOG_EFFECT = 0.01
MIN_SERIES_SHARE = 0.01
"""An indicator is kept if this share of the series has an effect of at least `MIN_LOG_EFFECT`. Among thousands of
series with heavy-tailed noise, a few have occurrences that agree by chance."""


@dataclass(frozen=True)
class Effect:
    indicator: Indicator
    target: int
    log_effects: np.ndarray
    """Shape [series + 1, level]. The last row is the panel's effect, which applies to unseen series."""
    terms: np.ndarray | None
    """The same in the target's units, if the effects are additive. Where one is NaN, its factor applies."""

    def to_state(self) -> State:
        kind = next(key for key, indicator_type in INDICATOR_TYPES.items() if type(self.indicator) is indicator_type)
        tables = {"log_effects": self.log_effects, "terms": self.terms}
        return {"kind": kind, "fields": asdict(self.indicator), "target": self.target, **tables}

    @staticmethod
    def from_state(state: State) -> Effect:
        indicator = INDICATOR_TYPES[state["kind"]](**state["fields"])
        return Effect(indicator, state["target"], state["log_effects"], state["terms"])


@dataclass(frozen=True)
class StepEffects:
    """The combined effects at some steps. The arrays have shape [step, target], or [origin, step, target]."""

    factors: np.ndarray
    terms: np.ndarray | None

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Return `values`, which may have a level axis too, with the effects."""
        values = values * expand_level_axis(self.factors, values)
        return values if self.terms is None else add_terms(values, expand_level_axis(self.terms, values))

    def remove(self, values: np.ndarray) -> np.ndarray:
        return np.asarray((values if self.terms is None else add_terms(values, -self.terms)) / self.factors)


@dataclass(frozen=True)
class IndicatorEffects(Preprocessor):
    """The model, its imputation and the cold start then see each series as it would be without its indicators."""

    series_ids: list[str]
    effects: list[Effect]

    @classmethod
    def fit(cls, experiment: ResolvedExperiment, panel: Panel, stops: np.ndarray) -> Self | None:
        has_candidates = experiment.covariates.future or count_days_per_step(panel.timeline)
        if not experiment.capabilities.adjusts_targets or not has_candidates:
            return None
        panel = replace(panel, covariates={name: panel.covariates[name] for name in experiment.covariates.future})
        stops = np.clip(stops, 0, panel.observed_lengths)
        sample = _select_rows(panel, _sample_series(panel, stops), stops)
        if not len(sample.targets):
            return None
        effects = [
            effect
            for target in range(len(panel.target_names))
            for effect in _fit_target_effects(experiment, panel, stops, sample, target)
        ]
        return cls(panel.ids, effects) if effects else None

    def apply(self, panel: Panel) -> Adjustment:
        def restore(forecast: Forecast, origins: Origins) -> Forecast:
            return forecast.map_arrays(self.compute_future_effects(panel, origins, forecast.points.shape[1]).apply)

        targets = self.compute_step_effects(Steps.from_rows(panel)).remove(panel.targets)
        return Adjustment(replace(panel, targets=targets), restore, self._describe_choices)

    def compute_step_effects(self, steps: Steps) -> StepEffects:
        """Return the effects at each of `steps`, shape [step, target]."""
        table_rows = find_name_indices(steps.panel.ids, self.series_ids)
        log_factors = np.zeros((len(steps.series), len(steps.panel.target_names)))
        terms = None
        for effect in self.effects:
            step_indices, levels, weights = effect.indicator.compute_activation(steps)
            indices = table_rows[steps.series[step_indices]], levels
            log_effects = weights * effect.log_effects[indices].astype(float)
            if effect.terms is not None:
                terms = np.zeros_like(log_factors) if terms is None else terms
                entry_terms = weights * effect.terms[indices]
                np.add.at(terms[:, effect.target], step_indices, np.nan_to_num(entry_terms))
                log_effects *= np.isnan(entry_terms)
            np.add.at(log_factors[:, effect.target], step_indices, log_effects)
        factors = np.exp(log_factors, out=log_factors)
        return StepEffects(factors.clip(1 / MAX_FACTOR, MAX_FACTOR, out=factors), terms)

    def compute_future_effects(self, panel: Panel, origins: Origins, step_count: int, gap: int = 0) -> StepEffects:
        """Return the effects at the `step_count` steps that follow `gap` steps, shape [origin, step, target]."""
        effects = self.compute_step_effects(Steps.from_origins(panel, origins, gap + step_count))
        shape = len(origins), gap + step_count, len(panel.target_names)
        terms = None if effects.terms is None else effects.terms.reshape(shape)[:, gap:]
        return StepEffects(effects.factors.reshape(shape)[:, gap:], terms)

    def split_by_name(self, indicator_type: type[Indicator]) -> dict[str, IndicatorEffects]:
        """Return the effects of the indicators of `indicator_type`, separately for each name."""
        effects_by_name = dict[str, list[Effect]]()
        for effect in self.effects:
            if isinstance(effect.indicator, indicator_type):
                effects_by_name.setdefault(effect.indicator.name, []).append(effect)
        return {name: replace(self, effects=effects) for name, effects in effects_by_name.items()}

    def _describe_choices(self) -> list[str]:
        names_by_verb = dict[str, dict[str, None]]()
        for effect in self.effects:
            verb = "are multiplied by" if effect.terms is None else "are shifted by"
            names_by_verb.setdefault(verb, {})[effect.indicator.name] = None
        return [
            f"forecasts {verb} the recurring effects of {format_list(list(names))}"
            for verb, names in names_by_verb.items()
        ]

    def to_state(self) -> State:
        return {"series_ids": self.series_ids, "effects": [effect.to_state() for effect in self.effects]}

    @classmethod
    def from_state(cls, experiment: ResolvedExperiment, state: State) -> Self:
        return cls(state["series_ids"], list(map(Effect.from_state, state["effects"])))


def _sample_series(panel: Panel, stops: np.ndarray) -> np.ndarray:
    """Return a deterministic mask of bottom-level series. Aggregates would repeat their evidence."""
    order = np.random.default_rng(0).permutation(np.flatnonzero(get_bottom_level_mask(panel) & (stops > 0)))
    sampled_series = order[: np.searchsorted(np.cumsum(stops[order]), MAX_SAMPLE_ROWS) + 1]
    return np.isin(np.arange(len(stops)), sampled_series)


def _select_rows(panel: Panel, series_mask: np.ndarray, stops: np.ndarray) -> Panel:
    return panel.select_series(series_mask).slice_rows(0, stops[series_mask])


def _fit_target_effects(
    experiment: ResolvedExperiment, panel: Panel, stops: np.ndarray, sample: Panel, target: int
) -> list[Effect]:
    """Select the indicators, their priors and their form on `sample`, then fit the effects of each series."""
    series_count = len(panel.ids)
    candidates = list_covariate_indicators(experiment, sample)
    backfitter = Backfitter(experiment, sample, target, series_count, candidates)
    estimates = select_indicators(experiment, backfitter, candidates)
    if not any(_has_enough_series(estimate.log_effects) for estimate in estimates):
        return []
    is_additive = detect_additive_effects(backfitter, estimates, candidates)
    effects = []
    for estimate in estimates:
        table = np.tile(estimate.prior.log_effects.astype(np.float32), (series_count + 1, 1))
        effects.append(Effect(estimate.indicator, target, table, np.full(table.shape, np.nan) if is_additive else None))
    for block in list_series_blocks(panel.offsets):
        if not (is_fitted := stops[block] > 0).any():
            continue
        rows = _select_rows(panel.slice_series(block), is_fitted, stops[block])
        backfitter = Backfitter(experiment, rows, target, series_count, [effect.indicator for effect in effects])
        for estimate in estimates:
            backfitter.remove_effects(estimate.indicator, estimate.prior.log_effects)
        for effect, estimate in zip(effects, estimates, strict=True):
            block_estimate = backfitter.update_effects(estimate.indicator, estimate.prior.log_effects, estimate.prior)
            effect.log_effects[block][is_fitted] = block_estimate.log_effects
            if effect.terms is not None:
                effect.terms[block][is_fitted] = compute_terms(block_estimate)
    return [effect for effect in effects if _has_enough_series(effect.log_effects)]


def _has_enough_series(log_effects: np.ndarray) -> bool:
    return bool(np.mean(np.abs(log_effects).max(axis=1) >= MIN_LOG_EFFECT) >= MIN_SERIES_SHARE)
