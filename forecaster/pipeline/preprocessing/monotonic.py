"""`covariates.monotonic`: removes monotone response curves from the targets, and hides their covariates from the model.

The model's forecast is then independent of those covariates, so the restored one is exactly monotone in them.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.censoring import mask_censored_targets
from forecaster.core.forecast import Forecast
from forecaster.core.future_covariates import get_future_covariate
from forecaster.core.imputation import fill_forward
from forecaster.core.panel import Origins, Panel
from forecaster.models.base import State
from forecaster.pipeline.preprocessing.base import Adjustment, Preprocessor
from forecaster.pipeline.preprocessing.monotonic_curves import CovariateTransform, ResponseCurves
from forecaster.pipeline.preprocessing.monotonic_fitting import fit_response_curves

MIN_FACTOR = 0.05
"""A target divided by a smaller factor is mostly noise, as on a closed day, so the model gets a missing value."""


@dataclass(frozen=True)
class MonotonicResponse(Preprocessor):
    experiment: ResolvedExperiment
    transform: CovariateTransform
    curves: list[ResponseCurves]
    """One entry for each target."""

    @classmethod
    def fit(cls, experiment: ResolvedExperiment, panel: Panel, stops: np.ndarray) -> Self | None:
        if not experiment.covariates.monotonic:
            return None
        train_panel = mask_censored_targets(panel.slice_rows(0, stops), experiment.censored)
        train_panel = train_panel.select_series(train_panel.observed_lengths > 0)
        transform = CovariateTransform.fit(train_panel, list(experiment.covariates.monotonic))
        curves = [
            fit_response_curves(experiment, train_panel, transform, target) for target in range(len(panel.target_names))
        ]
        return cls(experiment, transform, curves)

    def apply(self, panel: Panel) -> Adjustment:
        names = self.transform.names
        filled_columns = {name: fill_forward(panel.covariates[name][:, None], panel.offsets)[:, 0] for name in names}
        filled_panel = replace(panel, covariates=panel.covariates | filled_columns)
        series_indices = self.transform.find_series(panel)
        references = self.transform.get_references(panel)

        def compute_effects(series: np.ndarray, columns: list[np.ndarray]) -> list[np.ndarray]:
            inputs = self.transform.apply(columns, references[series])
            return [curves.compute_effects(inputs, series_indices[series]) for curves in self.curves]

        def restore(forecast: Forecast, origins: Origins) -> Forecast:
            columns = [_get_visible_values(filled_panel, name, origins, forecast.points.shape[1]) for name in names]
            return self._add_effects(forecast, np.stack(compute_effects(origins.series[:, None], columns), axis=-1))

        row_effects = compute_effects(panel.repeat_per_row(np.arange(len(panel.ids))), list(filled_columns.values()))
        targets = [
            _divide_by_factors(values, np.exp(effects), panel.offsets) if curves.is_multiplicative else values - effects
            for values, effects, curves in zip(panel.targets.T, row_effects, self.curves, strict=True)
        ]
        adjusted_panel = replace(panel, targets=np.column_stack(targets))
        for name in names:
            adjusted_panel = adjusted_panel.with_covariate(name, np.zeros(len(panel.targets)))
        return Adjustment(adjusted_panel, restore, self._describe_choices)

    def _add_effects(self, forecast: Forecast, effects: np.ndarray) -> Forecast:
        """Apply `effects`, shape [origin, step, target], so that every output is increasing in them.

        Quantiles are shifted with their center, and not scaled. Calibration pools their distances over the steps, so
        scaled ones would let the covariate of one step move a quantile of another in the opposite direction.
        """
        is_multiplicative = np.array([curves.is_multiplicative for curves in self.curves])
        relative_changes = np.expm1(effects * is_multiplicative)

        def compute_shift(values: np.ndarray) -> np.ndarray:
            # A factor would move a negative forecast in the opposite direction.
            return np.where(is_multiplicative, np.maximum(values, 0) * relative_changes, effects)

        center_shift = compute_shift(forecast.centers)
        return Forecast(
            forecast.points + compute_shift(forecast.points),
            None if forecast.quantiles is None else forecast.quantiles + center_shift[..., None],
            None if forecast.medians is None else forecast.medians + center_shift,
        )

    def _describe_choices(self) -> list[str]:
        lines = []
        for target, curves in zip(self.experiment.target, self.curves, strict=True):
            for name, values in zip(self.transform.names, curves.values, strict=True):
                direction = self.experiment.covariates.monotonic[name]
                kind = "factor" if curves.is_multiplicative else "term"
                lines.append(
                    f"{target} is {direction} in {name}, by a fitted {kind}"
                    if values.any()
                    else f"{name} has no effect on {target}: the training rows show no {direction} response"
                )
        return lines

    def to_state(self) -> State:
        return {"transform": self.transform.to_state(), "curves": [curves.to_state() for curves in self.curves]}

    @classmethod
    def from_state(cls, experiment: ResolvedExperiment, state: State) -> Self:
        curves = list(map(ResponseCurves.from_state, state["curves"]))
        return cls(experiment, CovariateTransform.from_state(state["transform"]), curves)


def _get_visible_values(panel: Panel, name: str, origins: Origins, step_count: int) -> np.ndarray:
    """Return the covariate as of each origin, shape [origin, step]. A step without a value has that of the origin."""
    values = get_future_covariate(panel, name, origins, step_count)
    origin_rows = np.minimum(panel.get_flat_rows(origins), panel.offsets[origins.series + 1] - 1)
    origin_values = np.where(origins.rows >= 0, panel.covariates[name][origin_rows], np.nan)
    return np.where(np.isnan(values), origin_values[:, None], values)


def _divide_by_factors(values: np.ndarray, factors: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return `values / factors`. Below `MIN_FACTOR` it is NaN, if the series has an earlier value to impute it from."""
    quotients = values / np.maximum(factors, MIN_FACTOR)
    if not (factors < MIN_FACTOR).any():
        return np.asarray(quotients)
    reliable_quotients = np.where(factors < MIN_FACTOR, np.nan, quotients)
    has_no_history = np.isnan(fill_forward(reliable_quotients[:, None], offsets)[:, 0])
    return np.where(has_no_history, quotients, reliable_quotients)
