"""Encodes a panel for a model: scales numeric columns, one-hot encodes categories and imputes missing values."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import compress, count
from typing import Any

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.config.training import MEDIAN_LOSSES
from forecaster.core.imputation import fill_forward, fill_seasonally
from forecaster.core.labels import find_name_indices
from forecaster.core.panel import Origins, Panel
from forecaster.core.scaling import compute_series_error_scale, ensure_positive_scale, fit_scaler
from forecaster.features.calendar import compute_calendar_features
from forecaster.features.encoded_panel import MAX_SCALED_VALUE, EncodedPanel
from forecaster.features.holidays import count_holiday_channels
from forecaster.features.saturation import fit_saturation_limits, saturate_values
from forecaster.features.similar_days import SimilarDays

MAX_CATEGORIES = 50


@dataclass(frozen=True)
class PanelEncoder:
    """The scalers and categories, fitted on training rows, that convert a `Panel` to an `EncodedPanel`."""

    experiment: ResolvedExperiment
    ids: list[str]
    scalers: np.ndarray
    """[(offset, scale, mean), series, column] of the targets and numeric covariates."""
    pooled_scalers: np.ndarray
    """[(offset, scale, mean), column] over all series: the columns of `scalers`, then the numeric static ones."""
    binary_covariates: list[str]
    """Covariates that contain only 0 and 1. They are not scaled."""
    categories: dict[str, list[str]]
    saturation_limits: np.ndarray | None = None
    """[(low, high, width), column] of the scaled numeric covariates, then the static ones. None disables saturation."""

    @classmethod
    def fit(
        cls, train_panel: Panel, experiment: ResolvedExperiment, reference: PanelEncoder | None = None
    ) -> PanelEncoder:
        """Fit an encoder.

        Args:
            train_panel: The training rows.
            experiment: Provides the scaling and covariate settings.
            reference: An encoder whose categories and binary covariates are reused, so that the channels of a fitted
                model keep their meaning. Only the scalers are then refitted.
        Returns:
            The fitted encoder.
        """
        has_rows = train_panel.observed_lengths > 0
        categories = (
            reference.categories
            if reference
            else {name: _select_frequent_categories(train_panel, name) for name in train_panel.categories}
        )
        numeric_covariates = {name: values for name, values in train_panel.covariates.items() if name not in categories}
        binary_covariates = [
            name
            for name, values in numeric_covariates.items()
            if _is_binary(values) and (not reference or name in reference.binary_covariates)
        ]
        columns = [*train_panel.targets.T, *numeric_covariates.values()]
        columns += [values[has_rows] for name, values in train_panel.static.items() if name not in categories]
        pooled_scalers = np.array([_fit_pooled_scaler(column) for column in columns]).T
        encoder = cls(experiment, [], np.zeros(0), pooled_scalers, binary_covariates, categories)
        encoder = encoder.refit_scalers([train_panel])
        return replace(encoder, saturation_limits=encoder._fit_saturation_limits(train_panel, columns))

    def _fit_saturation_limits(self, train_panel: Panel, columns: list[np.ndarray]) -> np.ndarray | None:
        """Fit on `columns`, the values of each pooled scaler. All series share the limits, as they share a model."""
        n_targets = len(train_panel.target_names)
        if len(columns) == n_targets:
            return None
        static_start = self.scalers.shape[2]
        scaler_indices = train_panel.repeat_per_row(find_name_indices(train_panel.ids, self.ids))
        series_rows = np.arange(len(scaler_indices)) - train_panel.repeat_per_row(train_panel.offsets[:-1])
        relative_times = series_rows / train_panel.repeat_per_row(train_panel.lengths)
        limits = []
        for index in range(n_targets, len(columns)):
            is_static = index >= static_start
            offset, scale = self.pooled_scalers[:2, index] if is_static else self.scalers[:2, scaler_indices, index]
            limits.append(
                fit_saturation_limits((columns[index] - offset) / scale, None if is_static else relative_times)
            )
        return np.array(limits).T

    def refit_scalers(self, blocks: Iterable[Panel]) -> PanelEncoder:
        """Replace the per-series scalers.

        Args:
            blocks: Panels of training rows, with disjoint series.
        Returns:
            A copy with one scaler for each series of `blocks` that has rows.
        """
        ids = list[str]()
        scalers = list[np.ndarray]()
        for train_panel in blocks:
            ids += compress(train_panel.ids, train_panel.observed_lengths > 0)
            block_scalers = _fit_series_scalers(
                train_panel, self.experiment, self.binary_covariates, self.pooled_scalers
            )
            scalers.append(block_scalers[:, train_panel.observed_lengths > 0])
        return replace(self, ids=ids, scalers=np.concatenate(scalers, axis=1))

    def find_unseen_series(self, panel: Panel) -> np.ndarray:
        """Return a mask, shape [series], of the series of `panel` that had no training rows."""
        return np.asarray(find_name_indices(panel.ids, self.ids) < 0)

    def encode(
        self, panel: Panel, visible_lengths: np.ndarray | None = None, lead_steps: int = 0, starts: np.ndarray | int = 0
    ) -> EncodedPanel:
        """Scale, saturate, impute and one-hot encode `panel`, and append the calendar and similar-day channels.

        Args:
            panel: The data.
            visible_lengths: Shape [series]. A series without a fitted scaler is scaled on this many leading rows; None
                for all its observed rows.
            lead_steps: Similar-day features of a row use only data at least this many steps older; 0 for
                `experiment.max_lead`.
            starts: The first row of each series that needs similar-day features.
        Returns:
            The encoded panel, with the same rows as `panel`.
        """
        experiment = self.experiment
        covariates = self.experiment.covariates
        scaler_indices = find_name_indices(panel.ids, self.ids)
        scalers = self.scalers[:, scaler_indices]
        if (scaler_indices < 0).any():
            unseen_panel = panel.slice_rows(
                0,
                np.where(scaler_indices < 0, panel.observed_lengths if visible_lengths is None else visible_lengths, 0),
            )
            scalers[:, scaler_indices < 0] = _fit_series_scalers(
                unseen_panel, experiment, self.binary_covariates, self.pooled_scalers
            )[:, scaler_indices < 0]
        offset, scale, mean = scalers
        scaled = _stack_numeric_columns(panel) - panel.repeat_per_row(offset)
        scaled /= panel.repeat_per_row(scale)
        scaled = np.clip(scaled, -MAX_SCALED_VALUE, MAX_SCALED_VALUE, out=scaled).astype(np.float32)
        n_targets = len(panel.target_names)
        for column in range(n_targets, scaled.shape[1]):
            scaled[:, column] = self._saturate_column(scaled[:, column], column)
        imputed = fill_seasonally(scaled[:, :n_targets], panel.offsets, experiment.primary_cycle)
        if scaled.shape[1] > n_targets:
            imputed = np.hstack([imputed, fill_forward(scaled[:, n_targets:], panel.offsets)])
        if np.isnan(imputed).any():
            imputed = np.where(np.isnan(imputed), panel.repeat_per_row((mean - offset) / scale), imputed).astype(
                np.float32
            )
        numeric_channels = iter(imputed.T[n_targets:])

        def encode_covariate(name: str) -> np.ndarray:
            if name not in self.categories:
                return np.asarray(next(numeric_channels)[:, None])
            return self._encode_one_hot(panel, name, fill_forward(panel.covariates[name][:, None], panel.offsets)[:, 0])

        past = [encode_covariate(name) for name in covariates.past]
        future = [encode_covariate(name) for name in covariates.future]
        future.append(compute_calendar_features(panel, covariates))
        labels = np.ascontiguousarray(scaled[:, :n_targets])
        calendar_stop = (
            n_targets
            + sum(block.shape[1] for block in past + future)
            - count_holiday_channels(panel.timeline, covariates)
        )
        source_names = [*covariates.past, *covariates.future, "(calendar)"]
        if covariates.like_days:
            target_rows = Origins.from_ranges(np.clip(starts, 0, panel.lengths), panel.lengths)
            for target in labels.T:
                similar_day_values = SimilarDays(panel, target, covariates).compute_features(
                    target_rows, target_rows.rows - (lead_steps or experiment.max_lead)
                )
                future.append(np.zeros((len(labels), len(similar_day_values)), np.float32))
                future[-1][panel.get_flat_rows(target_rows)] = similar_day_values.T
                source_names.append("(like days)")
        n_future = sum(block.shape[1] for block in future)
        values = np.hstack([imputed[:, :n_targets], *past, *future]) if past or n_future else imputed
        calendar_channel_range = (calendar_stop - 2 * len(covariates.calendar), calendar_stop)
        vintage_columns = np.array(list(map(_list_numeric_columns(panel).index, panel.vintage_covariates)), int)
        return EncodedPanel(
            values,
            labels,
            self._encode_static(panel),
            panel,
            n_future,
            calendar_channel_range,
            offset[:, :n_targets],
            scale[:, :n_targets],
            [
                *panel.target_names,
                *(name for name, block in zip(source_names, past + future, strict=True) for _ in block.T),
            ],
            scalers[:2, :, vintage_columns],
            None if self.saturation_limits is None else self.saturation_limits[:, vintage_columns - n_targets],
        )

    def _saturate_column(self, scaled_values: np.ndarray, column: int) -> np.ndarray:
        """Saturate the values of the covariate whose index in `pooled_scalers` is `column`."""
        if self.saturation_limits is None:
            return scaled_values
        limits = self.saturation_limits[:, column - len(self.experiment.target)].tolist()
        return np.asarray(saturate_values(np, scaled_values, limits))

    def _encode_static(self, panel: Panel) -> np.ndarray:
        static_columns = count(self.scalers.shape[2])
        blocks = [np.zeros((len(panel.ids), 0))]
        for name, values in panel.static.items():
            if name in self.categories:
                blocks.append(self._encode_one_hot(panel, name, values))
            else:
                offset, scale, _ = self.pooled_scalers[:, column := next(static_columns)]
                blocks.append(np.nan_to_num(self._saturate_column((values[:, None] - offset) / scale, column)))
        return np.hstack(blocks).astype(np.float32)

    def _encode_one_hot(self, panel: Panel, name: str, codes: np.ndarray) -> np.ndarray:
        """One-hot encode `codes`. A category that is missing, or absent from the training rows, is all zeros."""
        one_hot_table = np.array([*panel.categories[name], ""], object)[:, None] == np.array(
            self.categories[name], object
        )
        return np.asarray(one_hot_table.astype(np.float32)[np.nan_to_num(codes, nan=-1).astype(int)])

    def to_state(self) -> dict[str, Any]:
        """Return the fitted fields under their stored keys, as `from_state` expects them."""
        return {
            "ids": self.ids,
            "scalers": self.scalers,
            "pooled": self.pooled_scalers,
            "flags": self.binary_covariates,
            "categories": self.categories,
            "saturation_limits": self.saturation_limits,
        }

    @classmethod
    def from_state(cls, experiment: ResolvedExperiment, state: dict[str, Any]) -> PanelEncoder:
        return cls(
            experiment,
            *(state[key] for key in ("ids", "scalers", "pooled", "flags", "categories", "saturation_limits")),
        )


def _select_frequent_categories(train_panel: Panel, name: str) -> list[str]:
    codes = (
        train_panel.covariates[name]
        if name in train_panel.covariates
        else train_panel.static[name][train_panel.observed_lengths > 0]
    )
    counts = np.bincount(codes[~np.isnan(codes)].astype(int), minlength=len(train_panel.categories[name]))
    selected_codes = np.sort(np.argsort(-counts, kind="stable")[:MAX_CATEGORIES])
    return [train_panel.categories[name][code] for code in selected_codes if counts[code]]


def _is_binary(values: np.ndarray) -> bool:
    return bool(((values == 0) | (values == 1) | np.isnan(values)).all())


def _list_numeric_columns(panel: Panel) -> list[str]:
    return [*panel.target_names, *(name for name in panel.covariates if name not in panel.categories)]


def _stack_numeric_columns(panel: Panel) -> np.ndarray:
    columns = [values for name, values in panel.covariates.items() if name not in panel.categories]
    return np.column_stack([panel.targets, *columns]) if columns else panel.targets


def _fit_pooled_scaler(values: np.ndarray) -> tuple[float, float, float]:
    """Return the (offset, scale, mean) of the non-NaN `values`. The scale is always positive."""
    values = values[~np.isnan(values)]
    mean, std = (float(values.mean()), float(values.std())) if len(values) else (0.0, 0.0)
    return mean, std if std > 1e-9 * abs(mean) else abs(mean) or 1.0, mean


def _fit_series_scalers(
    panel: Panel, experiment: ResolvedExperiment, binary_covariates: list[str], pooled_scalers: np.ndarray
) -> np.ndarray:
    """Return [(offset, scale, mean), series, column]. Empty columns and constant covariates use `pooled_scalers`."""
    offset, scale, mean = fit_scaler(panel, _stack_numeric_columns(panel), experiment.scaling)
    n_targets = len(panel.target_names)
    column_count = mean.shape[1]
    if experiment.scaling == "window" and experiment.training.loss in MEDIAN_LOSSES:
        # Each window is normalized separately, so this scale only weights the series in the loss, as MASE does.
        scale[:, :n_targets] = compute_series_error_scale(panel, experiment.season)
    uses_pooled = np.isnan(mean)
    uses_pooled[:, n_targets:] |= ~(scale > 1e-9 * np.abs(mean))[:, n_targets:]
    mean = np.where(np.isnan(mean), pooled_scalers[2, :column_count], mean)
    if experiment.scaling != "none":
        offset = np.where(uses_pooled, pooled_scalers[0, :column_count], offset)
        scale = np.where(uses_pooled, pooled_scalers[1, :column_count], scale)
    is_binary = np.isin(_list_numeric_columns(panel), binary_covariates)
    return np.stack([np.where(is_binary, 0, offset), np.where(is_binary, 1, ensure_positive_scale(scale, mean)), mean])
