"""The fitted response curves of `covariates.monotonic`: one shape for each covariate, and its size in each series."""

from dataclasses import dataclass

import numpy as np

from forecaster.core.labels import find_name_indices
from forecaster.core.panel import Panel
from forecaster.core.scaling import compute_series_means
from forecaster.models.base import State

MAX_LOG_FACTOR = 20.0
"""Keeps a factor finite where a target has always been 0 at one end of a curve."""


@dataclass(frozen=True)
class CovariateTransform:
    """An increasing map from each covariate to the input of its curve.

    A positive covariate becomes the logarithm of its ratio to the series' mean, so that products with different prices
    share one elasticity. Any other, such as a flag or a discount, is unchanged.
    """

    names: list[str]
    ids: list[str]
    is_relative: np.ndarray
    """Shape [covariate]."""
    references: np.ndarray
    """The mean in training, shape [series, covariate]. An extra last row is for series without training values."""

    @staticmethod
    def fit(train_panel: Panel, names: list[str]) -> CovariateTransform:
        values = np.column_stack([train_panel.covariates[name] for name in names])
        means = compute_series_means(values, train_panel.offsets)
        pooled_means = compute_series_means(means, np.array([0, len(means)]))
        references = np.vstack([np.where(np.isnan(means), pooled_means, means), pooled_means])
        return CovariateTransform(names, train_panel.ids, np.fmin.reduce(values, axis=0) > 0, references)

    def find_series(self, panel: Panel) -> np.ndarray:
        """Return the index in `ids` of each series of `panel`, or -1 for one without training rows."""
        return find_name_indices(panel.ids, self.ids)

    def get_references(self, panel: Panel) -> np.ndarray:
        """Return shape [series, covariate]. A new series uses its first row, which precedes every forecast step."""
        series_indices = self.find_series(panel)
        references = self.references[series_indices]
        new_series = np.flatnonzero((series_indices < 0) & (panel.observed_lengths > 0))
        first_values = np.column_stack([panel.covariates[name][panel.offsets[new_series]] for name in self.names])
        references[new_series] = np.where(first_values > 0, first_values, references[new_series])
        return np.asarray(references)

    def apply(self, columns: list[np.ndarray], references: np.ndarray) -> list[np.ndarray]:
        """Transform one array for each covariate, given `references` of shape [..., covariate]. NaN is the mean."""
        inputs = []
        for index, column in enumerate(columns):
            values = np.where(np.isnan(column), references[..., index], column)
            if self.is_relative[index]:
                values = np.log(np.maximum(values / references[..., index], np.finfo(float).tiny))
            inputs.append(np.nan_to_num(values))
        return inputs

    def to_state(self) -> State:
        return {"names": self.names, "ids": self.ids, "is_relative": self.is_relative, "references": self.references}

    @staticmethod
    def from_state(state: State) -> CovariateTransform:
        return CovariateTransform(state["names"], state["ids"], state["is_relative"], state["references"])


@dataclass(frozen=True)
class ResponseCurves:
    """The effect of the constrained covariates on one target: a sum of monotone, piecewise linear curves."""

    is_multiplicative: bool
    """Whether the effect is the logarithm of a factor. Otherwise it is a term in the target's units."""
    knots: list[np.ndarray]
    values: list[np.ndarray]
    """For each covariate, its curve at its `knots`. It is constant beyond them."""
    multipliers: np.ndarray
    """The non-negative size of each curve, shape [series, covariate]. An extra last row is for new series."""
    intercepts: np.ndarray
    """Shape [series], with the same extra entry."""

    def compute_effects(self, inputs: list[np.ndarray], series_indices: np.ndarray) -> np.ndarray:
        """Return the effect at `inputs`, from `CovariateTransform.apply`. `series_indices` broadcasts with each."""
        effects = self.intercepts[series_indices]
        for index, (values, knots, curve) in enumerate(zip(inputs, self.knots, self.values, strict=True)):
            effects = effects + self.multipliers[series_indices, index] * np.interp(values, knots, curve)
        return np.asarray(np.clip(effects, -MAX_LOG_FACTOR, MAX_LOG_FACTOR) if self.is_multiplicative else effects)

    def to_state(self) -> State:
        return {
            "is_multiplicative": self.is_multiplicative,
            "knots": self.knots,
            "values": self.values,
            "multipliers": self.multipliers,
            "intercepts": self.intercepts,
        }

    @staticmethod
    def from_state(state: State) -> ResponseCurves:
        return ResponseCurves(
            state["is_multiplicative"], state["knots"], state["values"], state["multipliers"], state["intercepts"]
        )
