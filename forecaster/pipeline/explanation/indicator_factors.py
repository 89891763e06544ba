"""Reads the effects that a predictor applies to its forecast on recurring days."""

import numpy as np

from forecaster.core.panel import Origins, Panel
from forecaster.pipeline.predictor import Predictor
from forecaster.pipeline.preprocessing.effects.calendar_indicators import DayIndicator, NamedHolidayIndicator
from forecaster.pipeline.preprocessing.effects.indicators import Indicator
from forecaster.pipeline.preprocessing.effects.preprocessor import IndicatorEffects, StepEffects


def compute_day_effects(
    predictor: Predictor, panel: Panel, origins: Origins, points: np.ndarray
) -> dict[str, np.ndarray]:
    """Return, by name, the parts of `points`, shape [origin, step, target], due to the day of the month or the date."""
    effects = {}
    for name, step_effects in _compute_effects(predictor, panel, origins, points.shape[1], DayIndicator).items():
        if (effect := points - step_effects.remove(points)).any():
            effects[name] = effect
            points = points - effect
    return effects


def find_holiday_window_names(predictor: Predictor, panel: Panel, origins: Origins, points: np.ndarray) -> np.ndarray:
    """Return the holiday whose learnt window has the largest effect on `points`, or "". Shape [origin, step]."""
    effects_by_name = _compute_effects(predictor, panel, origins, points.shape[1], NamedHolidayIndicator)
    # A forecast of 0 would hide the effects.
    points = np.where(points > 0, points, 1)
    sizes = [np.abs(np.log(effects.remove(points) / points)).max(axis=2) for effects in effects_by_name.values()]
    return np.asarray(np.array(["", *effects_by_name], object)[np.argmax([np.zeros(points.shape[:2]), *sizes], 0)])


def _compute_effects(
    predictor: Predictor, panel: Panel, origins: Origins, horizon: int, indicator_type: type[Indicator]
) -> dict[str, StepEffects]:
    """Return the effects at the steps after the gap, by the name of their indicator."""
    return {
        name: effects.compute_future_effects(panel, origins, horizon, predictor.experiment.gap)
        for preprocessor in predictor.preprocessors.preprocessors.values()
        if isinstance(preprocessor, IndicatorEffects)
        for name, effects in preprocessor.split_by_name(indicator_type).items()
    }
