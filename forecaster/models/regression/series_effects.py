"""Per-series effects of future covariates and the calendar, shrunk toward the effects pooled over all series."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.labels import find_name_indices
from forecaster.core.panel import Origins, find_series_indices
from forecaster.features.encoded_panel import EncodedPanel
from forecaster.models.regression.covariate_effects import MAX_VALUES, CovariateBasis, CovariateEffects

CHUNK_VALUES = 4_000_000
MAX_ROWS = 30_000
MAX_MULTIPLICATIONS = 3e10
"""Above this estimated cost, all series use the pooled effects."""
PENALTY = 3e-3
POOLED_PRIOR_ROWS = 300
"""The weight of the pooled effects, as an equivalent number of rows of one series."""
BETWEEN_BLOCK_WEIGHT = 4
EXTRAPOLATION_MARGIN = 0.25
"""Effects extrapolate by this fraction of a covariate's training range, and are constant beyond that."""


@dataclass(frozen=True)
class SeriesEffects(CovariateEffects):
    basis: CovariateBasis
    ids: list[str]
    weights: np.ndarray
    """Shape [series, term, target], in the order of `ids`. An extra last entry is pooled, for all other series."""
    limits: np.ndarray
    """The range to which each channel is clipped, shape [(low, high), channel]."""

    @staticmethod
    def fit(features: EncodedPanel, stops: np.ndarray, experiment: ResolvedExperiment) -> SeriesEffects:
        """Fit the pooled weights, then each series' deviation from them, on the rows before `stops`."""
        sample_rows = features.panel.get_flat_rows(Origins.from_ranges(np.zeros_like(stops), stops).subsample(100_000))
        basis = CovariateBasis.build_nonlinear(features, experiment, sample_rows)
        series = np.flatnonzero(stops > 0)
        term_count = basis.compute_terms(features, sample_rows[:1], sample_rows[:1]).shape[1]
        block_length = int(min(max(4 * min(experiment.primary_cycle, 24), 28), stops.max()))
        row_count = block_length * -(-min(int(stops.max()), MAX_ROWS, MAX_VALUES // term_count) // block_length)
        individual_series = (
            series
            if len(series) > 1 and len(series) * (row_count + term_count) * term_count**2 <= MAX_MULTIPLICATIONS
            else series[:0]
        )
        weights = np.zeros((len(individual_series) + 1, term_count, features.n_targets), np.float32)
        identity = np.eye(term_count)

        def iter_chunks(series_indices: np.ndarray, target: int) -> Iterator[np.ndarray]:
            chunk_size = CHUNK_VALUES // (max(row_count, term_count) * term_count) + 1
            for chunk_series in (
                series_indices[start : start + chunk_size] for start in range(0, len(series_indices), chunk_size)
            ):
                rows = stops[chunk_series, None] + np.arange(-row_count, 0)
                series_starts = np.broadcast_to(features.offsets[chunk_series, None], rows.shape)
                flat_rows = series_starts + np.maximum(rows, 0)
                labels = np.where(rows >= 0, features.labels[flat_rows, target], np.nan).ravel()
                augmented = np.column_stack(
                    [basis.compute_terms(features, flat_rows.ravel(), series_starts.ravel()), labels]
                )
                yield augmented.reshape(len(chunk_series), -1, block_length, term_count + 1)

        for target in range(features.n_targets):
            pooled_weights = np.zeros(term_count)
            pooled_chunks = list(
                iter_chunks(series[:: len(series) * row_count * term_count // CHUNK_VALUES + 1], target)
            )
            penalty = PENALTY * sum(np.sum(~np.isnan(chunk[..., -1])) for chunk in pooled_chunks) + 1
            for _ in range(3):
                gram = np.sum(
                    [_compute_gram_matrices(chunk, pooled_weights).sum(axis=0) for chunk in pooled_chunks], axis=0
                )
                pooled_weights += np.linalg.solve(
                    gram[:-1, :-1] + penalty * identity, gram[:-1, -1] - penalty * pooled_weights
                )
            grams = (_compute_gram_matrices(chunk, pooled_weights) for chunk in iter_chunks(individual_series, target))
            deviations = [
                np.linalg.solve(chunk_grams[:, :-1, :-1] + POOLED_PRIOR_ROWS * identity, chunk_grams[:, :-1, -1:])[
                    ..., 0
                ]
                for chunk_grams in grams
            ]
            weights[:, :, target] = pooled_weights + np.concatenate([*deviations, np.zeros((1, term_count))])
        low, high = np.quantile(features.values[sample_rows], [0.001, 0.999], axis=0)
        # The ones of a rare binary covariate lie beyond these quantiles, but must stay within the limits.
        low = np.minimum(low, -1)
        high = np.maximum(high, 1)
        limits = np.array(
            [low - EXTRAPOLATION_MARGIN * (high - low), high + EXTRAPOLATION_MARGIN * (high - low)], np.float32
        )
        return SeriesEffects(basis, [features.panel.ids[index] for index in individual_series], weights, limits)

    def compute_as_of(self, features: EncodedPanel, rows: np.ndarray, as_of_rows: np.ndarray) -> np.ndarray:
        return super().compute_as_of(features.clip_channels(*self.limits), rows, as_of_rows)

    def compute_chunk(self, features: EncodedPanel, rows: np.ndarray, as_of_rows: np.ndarray) -> np.ndarray:
        series = find_series_indices(features.offsets, as_of_rows)
        weight_indices = find_name_indices(features.panel.ids, self.ids)[series]
        terms = self.basis.compute_terms(features, rows, features.offsets[series], as_of_rows)
        return np.asarray(np.einsum("rw,rwt->rt", terms, self.weights[weight_indices]))

    def to_state(self) -> dict[str, Any]:
        return {"basis": self.basis.to_state(), "ids": self.ids, "weights": self.weights, "limits": self.limits}

    @staticmethod
    def from_state(state: dict[str, Any]) -> SeriesEffects:
        return SeriesEffects(CovariateBasis.from_state(state["basis"]), state["ids"], state["weights"], state["limits"])


def _compute_weighted_mean(values: np.ndarray, weight: np.ndarray, axis: int | tuple[int, int]) -> np.ndarray:
    total = weight.sum(axis=axis, keepdims=True, dtype=np.float32)
    return np.asarray((values * weight).sum(axis=axis, keepdims=True) / np.maximum(total, 1e-9))


def _compute_gram_matrices(augmented: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return Gram matrices, shape [series, term, term], of `augmented`, shape [series, block, row, term].

    The last term is the label, which is replaced by its residual under `weights`. Outliers are downweighted. Each block
    is centered, which removes the trend. Changes between blocks contribute too, weighted by their inverse variance.
    """
    label_mask = ~np.isnan(augmented[..., -1:])
    residuals = np.nan_to_num(augmented[..., -1:] - augmented[..., :-1] @ weights.astype(np.float32)[:, None])
    augmented = np.concatenate([augmented[..., :-1], np.clip(residuals, -1e12, 1e12)], axis=3)
    absolute_residuals = np.abs(residuals - _compute_weighted_mean(residuals, label_mask, 2))
    huber_threshold = _compute_weighted_mean(absolute_residuals, label_mask, (1, 2)) + 1e-6
    row_weights = label_mask * huber_threshold / np.maximum(absolute_residuals, huber_threshold)
    block_means = _compute_weighted_mean(augmented, row_weights, 2)
    block_weights = row_weights.sum(axis=2)
    block_length = augmented.shape[2]
    centered = ((augmented - block_means) * np.sqrt(row_weights)).reshape(len(augmented), -1, augmented.shape[3])
    gram = (centered.transpose(0, 2, 1) @ centered).astype(np.float64)
    if augmented.shape[1] > 3:
        block_changes = np.diff(block_means[:, :, 0], axis=1)
        change_weights = np.minimum(block_weights[:, 1:], block_weights[:, :-1]) / block_length
        block_changes = (block_changes - _compute_weighted_mean(block_changes, change_weights, 1)) * np.sqrt(
            change_weights
        )
        variance_ratio = huber_threshold[:, 0] ** 2 / (
            np.mean(block_changes[..., -1:] ** 2, axis=1, keepdims=True) + 1e-12
        )
        gram += np.minimum(BETWEEN_BLOCK_WEIGHT * variance_ratio, block_length) * (
            block_changes.transpose(0, 2, 1) @ block_changes
        )
    return np.asarray(gram)
