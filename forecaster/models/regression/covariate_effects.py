"""The effects of future covariates and the calendar on each target, as a regression over time steps."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.panel import Origins, find_series_indices
from forecaster.features.encoded_panel import EncodedPanel

MAX_VALUES = 12_000_000
CHUNK_VALUES = 2_000_000
MAX_TERMS = 500
KNOT_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
ALPHAS = (1e-4, 3e-3, 1e-1)
HARMONICS = {"year": 3, "month": 2, "week": 3, "day": 11, "hour": 2}
MODULATING_HARMONICS = 4


@dataclass(frozen=True)
class CovariateBasis:
    """A basis expansion of the future channels. With all fields empty, the terms are the channels themselves."""

    cycles: list[tuple[int, int]]
    """For each cycle, the index of its sine channel, which the cosine channel follows, and its harmonic count."""
    daily_cycle_index: int | None
    """The index in `cycles` of the time of day, which interacts with every other term."""
    knots: list[list[float]]
    """For each channel, the knots of its linear spline."""
    lags: list[int]
    """The lags at which the channels with knots are also included."""

    def to_state(self) -> dict[str, Any]:
        return {"cycles": self.cycles, "daily": self.daily_cycle_index, "knots": self.knots, "lags": self.lags}

    @staticmethod
    def from_state(state: dict[str, Any]) -> CovariateBasis:
        return CovariateBasis(state["cycles"], state["daily"], state["knots"], state["lags"])

    @classmethod
    def build_linear(cls) -> CovariateBasis:
        return cls([], None, [], [])

    @classmethod
    def build_nonlinear(
        cls, features: EncodedPanel, experiment: ResolvedExperiment, sample_rows: np.ndarray
    ) -> CovariateBasis:
        """Build the largest basis of splines, harmonics and lags that `sample_rows`, flat training rows, support."""
        cycle_names = experiment.covariates.calendar
        season = experiment.primary_cycle
        first_calendar_channel = features.calendar_channel_range[0] - (features.values.shape[1] - features.n_future)
        future_values = features.values[sample_rows, -features.n_future :]
        cycles = [(first_calendar_channel + 2 * index, HARMONICS[name]) for index, name in enumerate(cycle_names)]
        knots: list[list[float]] = [
            np.unique(np.quantile(column, KNOT_QUANTILES)).tolist()
            if index < first_calendar_channel and len(np.unique(column)) > 2
            else []
            for index, column in enumerate(future_values.T)
        ]
        is_sub_daily = "day" in cycle_names and season > 1
        lags = sorted({max(1, season // 8), season // 3, season} - {0}) if is_sub_daily else [1]
        basis = cls(cycles, cycle_names.index("day") if is_sub_daily else None, knots, lags)
        for candidate in (basis, replace(basis, lags=[]), replace(basis, lags=[], daily_cycle_index=None)):
            if candidate.compute_terms(features, sample_rows[:1], sample_rows[:1]).shape[1] <= min(
                MAX_TERMS, len(sample_rows) // 8
            ):
                return candidate
        return cls.build_linear()

    def compute_terms(
        self, features: EncodedPanel, rows: np.ndarray, series_starts: np.ndarray, as_of_rows: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the terms at `rows`, shape [row, term], from the vintages available at `as_of_rows`.

        All three arrays hold flat row indices. `series_starts` is the first row of each row's series.
        """
        future_values = features.get_future_values(rows, as_of_rows)
        fourier_terms = []
        lagged_values = [
            features.get_future_values(np.maximum(rows - lag, series_starts), as_of_rows) for lag in self.lags
        ]
        for sine_channel, harmonic_count in self.cycles:
            powers = np.cumprod(
                np.repeat(
                    future_values[:, [sine_channel + 1]] + 1j * future_values[:, [sine_channel]], harmonic_count, axis=1
                ),
                axis=1,
            )
            fourier_terms.append(np.ascontiguousarray(powers).view(np.float32))
        terms = [
            np.delete(
                future_values, [sine_channel + offset for sine_channel, _ in self.cycles for offset in (0, 1)], axis=1
            )
        ]
        for channel, knots in enumerate(self.knots):
            if knots:
                terms.append(np.maximum(future_values[:, [channel]] - np.array(knots, np.float32), 0))
                for lagged_channel in (values[:, [channel]] for values in lagged_values):
                    terms += [lagged_channel, np.maximum(lagged_channel - np.array(knots[1::2], np.float32), 0)]
        if self.daily_cycle_index is None:
            return np.hstack(terms + fourier_terms)
        daily_terms = fourier_terms.pop(self.daily_cycle_index)
        other_terms = np.hstack(terms + fourier_terms)
        interactions = other_terms[:, :, None] * daily_terms[:, None, : 2 * MODULATING_HARMONICS]
        return np.hstack([other_terms, daily_terms, interactions.reshape(len(rows), -1)])


class CovariateEffects(ABC):
    """The component of each target that the future channels explain."""

    weights: np.ndarray

    @abstractmethod
    def compute_chunk(self, features: EncodedPanel, rows: np.ndarray, as_of_rows: np.ndarray) -> np.ndarray:
        """Return the effects, shape [row, target], at one chunk of flat `rows`, as of the flat `as_of_rows`."""

    def compute_as_of(self, features: EncodedPanel, rows: np.ndarray, as_of_rows: np.ndarray) -> np.ndarray:
        """Return the effects, shape [*rows.shape, target], computed in chunks to bound memory use."""
        shape = rows.shape
        chunk_size = CHUNK_VALUES // math.prod(self.weights.shape[-2:]) + 1
        rows = rows.ravel()
        as_of_rows = np.broadcast_to(as_of_rows, shape).ravel()
        effects = np.zeros((len(rows), features.n_targets), np.float32)
        for start in range(0, len(rows), chunk_size):
            effects[start : start + chunk_size] = self.compute_chunk(
                features, rows[start : start + chunk_size], as_of_rows[start : start + chunk_size]
            )
        return effects.reshape(*shape, features.n_targets)

    def compute_all_rows(self, features: EncodedPanel) -> np.ndarray:
        """Return the effects, shape [row, target], from each row's own covariate values, ignoring vintages."""
        rows = np.arange(len(features.values))
        return self.compute_as_of(replace(features, panel=replace(features.panel, vintage_tables=())), rows, rows)

    def gather_as_of(
        self, features: EncodedPanel, row_effects: np.ndarray, rows: np.ndarray, as_of_rows: np.ndarray
    ) -> np.ndarray:
        """Index `row_effects`, the result of `compute_all_rows`, at `rows`; with vintages, recompute the effects."""
        return (
            self.compute_as_of(features, rows, as_of_rows)
            if features.vintage_channels
            else np.asarray(row_effects[rows])
        )


@dataclass(frozen=True)
class PooledEffects(CovariateEffects):
    """Effects with one set of weights for all series."""

    basis: CovariateBasis
    block_length: int
    """The number of rows that share an intercept during estimation, which keeps trends out of the weights."""
    alpha: float
    weights: np.ndarray

    def to_state(self) -> dict[str, Any]:
        return {
            "basis": self.basis.to_state(),
            "block": self.block_length,
            "alpha": self.alpha,
            "weights": self.weights,
        }

    @staticmethod
    def from_state(state: dict[str, Any]) -> PooledEffects:
        return PooledEffects(
            CovariateBasis.from_state(state["basis"]), state["block"], state["alpha"], state["weights"]
        )

    def compute_chunk(self, features: EncodedPanel, rows: np.ndarray, as_of_rows: np.ndarray) -> np.ndarray:
        series = find_series_indices(features.offsets, as_of_rows)
        return np.asarray(self.basis.compute_terms(features, rows, features.offsets[series], as_of_rows) @ self.weights)


def fit_candidate_effects(
    features: EncodedPanel,
    stops: np.ndarray,
    experiment: ResolvedExperiment,
    is_nonlinear: bool,
    is_searched: bool,
    is_robust: bool,
) -> Iterator[PooledEffects]:
    """Fit effects on the rows before `stops`: a grid of candidates if `is_searched`, otherwise one default."""
    season = experiment.primary_cycle
    sample = Origins.from_ranges(np.zeros_like(stops), stops).subsample(100_000)
    basis = (
        CovariateBasis.build_nonlinear(features, experiment, features.offsets[sample.series] + sample.rows)
        if is_nonlinear
        else CovariateBasis.build_linear()
    )
    for block_length in [max(4 * season, 28), max(30 * season, 730)][: 1 + is_searched]:
        yield from fit_effects(
            features,
            stops,
            basis,
            block_length,
            ALPHAS if is_searched and is_nonlinear else ALPHAS[is_nonlinear : 1 + is_nonlinear],
            is_robust,
        )


def fit_effects(
    features: EncodedPanel,
    stops: np.ndarray,
    basis: CovariateBasis,
    block_length: int,
    alphas: Sequence[float],
    is_robust: bool,
) -> Iterator[PooledEffects]:
    """Yield one fit per alpha. `is_robust` downweights outliers, which suits a median but would bias a mean."""
    block_rows = min(block_length, int(stops.max()))
    term_count = basis.compute_terms(features, np.zeros(1, int), np.zeros(1, int)).shape[1]
    # Blocks are aligned to the end of each series, so that the newest rows form a complete block.
    block_starts = Origins.from_ranges(-(-stops % block_rows), stops, block_rows).subsample(
        MAX_VALUES // (block_rows * (term_count + features.n_targets)) + 1
    )
    rows = block_starts.rows[:, None] + np.arange(block_rows)
    series_starts = features.offsets[block_starts.series, None]
    flat_rows = series_starts + np.maximum(rows, 0)
    terms = basis.compute_terms(
        features, flat_rows.ravel(), np.broadcast_to(series_starts, flat_rows.shape).ravel()
    ).reshape(*flat_rows.shape, term_count)
    grams = [
        _compute_gram_matrix(terms, np.where(rows >= 0, labels, np.nan), is_robust)
        for labels in features.labels[flat_rows].transpose(2, 0, 1)
    ]
    for alpha in alphas:
        yield PooledEffects(
            basis, block_length, alpha, np.column_stack([_solve_normal_equations(gram, alpha) for gram in grams])
        )


def _solve_normal_equations(gram: np.ndarray, alpha: float) -> np.ndarray:
    return np.linalg.solve(gram[:-1, :-1] + alpha * np.eye(len(gram) - 1), gram[:-1, -1])


def _compute_gram_matrix(terms: np.ndarray, labels: np.ndarray, is_robust: bool) -> np.ndarray:
    """Return the Gram matrix of `terms`, shape [block, row, term], and `labels`, centered within each block."""
    augmented = np.concatenate([terms, np.nan_to_num(labels)[..., None]], axis=2).astype(np.float64)
    label_mask = weight = ~np.isnan(labels)[..., None] * 1.0
    for is_last_pass in (False, True)[not is_robust :]:
        augmented -= (augmented * weight).sum(axis=1, keepdims=True) / np.maximum(
            weight.sum(axis=1, keepdims=True), 1e-9
        )
        weighted = (augmented * np.sqrt(weight)).reshape(-1, augmented.shape[2])
        gram = weighted.T @ weighted / max(weight.sum(), 1)
        if not is_last_pass and label_mask.any():
            absolute_residuals = np.abs(augmented @ np.append(_solve_normal_equations(gram, ALPHAS[1]), -1))[..., None]
            huber_threshold = max(1.5 * np.median(absolute_residuals[label_mask > 0]), 1e-9)
            weight = label_mask * huber_threshold / np.maximum(absolute_residuals, huber_threshold)
    return np.asarray(gram)
