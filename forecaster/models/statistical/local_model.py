"""Base class of the local models: one model per series and target, estimated in vectorized batches."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from itertools import groupby, pairwise, starmap
from typing import Any

import numpy as np

from forecaster.config.options import Options
from forecaster.core.forecast import Forecast
from forecaster.core.imputation import fill_forward
from forecaster.core.panel import Origins, Panel
from forecaster.models.base import Model, State, Task
from forecaster.models.parallel import ParallelMap

MIN_ROWS = 10
LEVEL_SHIFT_ROWS = 3
ESTIMATION_ROWS = 400
ESTIMATION_SEASONS = 8
ESTIMATION_BATCH_VALUES = 50_000
FORECAST_BATCH_VALUES = 2_000_000
Parameters = dict[str, Any]
Column = tuple[np.ndarray, int]
"""The values of one target of one series, and the timeline position of the first value."""


class LocalModel(Model):
    """A column that is constant, or has fewer than `MIN_ROWS` rows, gets the naive forecast.

    Subclasses receive values of shape [row, column], divided by each column's mean absolute value. Shorter columns are
    padded with their last value.
    """

    @staticmethod
    @abstractmethod
    def estimate_parameters(
        model_options: Options, values: np.ndarray, lengths: np.ndarray, season: int
    ) -> list[Parameters]:
        """Return the parameters of each column of `values`. `lengths` holds the unpadded row counts."""

    @staticmethod
    @abstractmethod
    def get_batch_key(parameters: Parameters) -> int:
        """Return a key that is equal for columns that `forecast_columns` can process together."""

    @abstractmethod
    def forecast_columns(
        self, parameters: list[Parameters], values: np.ndarray, origins: Origins, steps: int
    ) -> np.ndarray:
        """Return forecasts, shape [origin, step].

        `values` starts at the first row used for estimation, and `origins.series` holds column indices.
        """

    def fit(self, task: Task) -> None:
        panel = task.train_panel
        parameters = self._estimate_columns(_extract_columns(panel), task.hooks.parallel_map)
        target_count = len(panel.target_names)
        self.series_parameters = {
            series_id: parameters[index * target_count : (index + 1) * target_count]
            for index, series_id in enumerate(panel.ids)
        }

    def _estimate_columns(self, columns: list[Column], parallel_map: ParallelMap = starmap) -> list[Parameters | None]:
        period = self.experiment.primary_cycle
        scaled_columns = dict[int, np.ndarray]()
        seasons = dict[int, int]()
        parameters: list[Parameters | None] = [None] * len(columns)
        for index, (values, start_position) in enumerate(columns):
            skipped_rows = max(
                int(np.isnan(values).sum()), len(values) - max(ESTIMATION_ROWS, ESTIMATION_SEASONS * period)
            )
            if len(values := values[skipped_rows:]) >= MIN_ROWS and np.ptp(values):
                scale = float(np.abs(values).mean())
                parameters[index] = {
                    "start": start_position + skipped_rows,
                    "unit": scale,
                    "head": values[:MIN_ROWS].tolist(),
                    "range": [float(values.min()), float(values.max())],
                }
                scaled_columns[index] = values / scale
                seasons[index] = period if len(values) >= max(2 * period, period + 8) else 1
        batches = list(_iter_batches(scaled_columns, seasons.__getitem__, ESTIMATION_BATCH_VALUES))
        arguments = (
            (self.experiment.model, *_pad_columns(scaled_columns, batch), seasons[batch[0]]) for batch in batches
        )
        for batch, estimates in zip(batches, parallel_map(self.estimate_parameters, arguments), strict=True):
            for index, estimate in zip(batch, estimates, strict=True):
                parameters[index] = estimate | (parameters[index] or {})
        return parameters

    def flag_unsupported_origins(self, panel: Panel, origins: Origins) -> np.ndarray:
        """Flag level shifts: the last values are all far outside the fitted range, and the model may never adapt."""
        series, inverse_indices = np.unique(origins.series, return_inverse=True)
        unfitted = [None] * len(panel.target_names)
        fitted = (self.series_parameters.get(panel.ids[series_index], unfitted) for series_index in series)
        ranges = np.array(
            [
                [(parameters or {}).get("range", (np.nan, np.nan)) for parameters in target_parameters]
                for target_parameters in fitted
            ]
        )[inverse_indices]
        recent_values = panel.get_future_targets(
            origins, np.maximum(np.arange(-LEVEL_SHIFT_ROWS, 0) + 1, -origins.rows[:, None])
        )
        return np.asarray(
            (np.abs(recent_values - ranges.mean(axis=2)[:, None]) > np.ptp(ranges, axis=2)[:, None])
            .all(axis=1)
            .any(axis=1)
        )

    def predict(self, panel: Panel, origins: Origins, steps: int) -> Forecast:
        all_columns = _extract_columns(panel)
        target_count = len(panel.target_names)
        points = np.zeros((len(origins), steps, target_count))
        order = np.argsort(origins.series, kind="stable")
        fitted_jobs: list[tuple[Parameters | None, Column, np.ndarray, int]] = []
        unfitted_jobs: list[tuple[Column, np.ndarray, int]] = []
        for origin_indices in np.split(order, np.flatnonzero(np.diff(origins.series[order])) + 1):
            series = origins.series[origin_indices[0]]
            for target, column_parameters in enumerate(
                self.series_parameters.get(panel.ids[series], [None] * target_count)
            ):
                values, start_position = all_columns[series * target_count + target]
                points[origin_indices, :, target] = np.nan_to_num(values[origins.rows[origin_indices], None])
                if (
                    column_parameters
                    and values[max(0, column_parameters["start"] - start_position) :][:MIN_ROWS].tolist()
                    == column_parameters["head"]
                ):
                    fitted_jobs.append((column_parameters, (values, start_position), origin_indices, target))
                else:
                    # The history differs from the fitted one, so each origin gets a fit on the rows up to it.
                    unfitted_jobs += [
                        ((values[: origins.rows[index] + 1], start_position), np.array([index]), target)
                        for index in origin_indices
                    ]
        fitted_jobs += [
            (column_parameters, *job)
            for column_parameters, job in zip(
                self._estimate_columns([job[0] for job in unfitted_jobs]), unfitted_jobs, strict=True
            )
        ]
        parameters = dict[int, Parameters]()
        scaled_columns = dict[int, np.ndarray]()
        output_indices = dict[int, np.ndarray]()
        for index, (column_parameters, (values, start_position), origin_indices, target) in enumerate(fitted_jobs):
            skipped_rows = max(0, column_parameters["start"] - start_position) if column_parameters else len(values)
            if column_parameters and len(
                origin_indices := origin_indices[origins.rows[origin_indices] >= skipped_rows]
            ):
                rows = origins.rows[origin_indices]
                parameters[index] = column_parameters
                scaled_columns[index] = values[skipped_rows : rows.max() + 1] / column_parameters["unit"]
                output_indices[index] = np.stack([origin_indices, rows - skipped_rows, np.full(len(rows), target)])
        for batch in _iter_batches(
            scaled_columns, lambda index: self.get_batch_key(parameters[index]), FORECAST_BATCH_VALUES
        ):
            batch_origin_indices, rows, targets = np.hstack([output_indices[index] for index in batch])
            columns = np.repeat(np.arange(len(batch)), [output_indices[index].shape[1] for index in batch])
            batch_parameters = [parameters[index] for index in batch]
            with np.errstate(all="ignore"):
                forecasts = self.forecast_columns(
                    batch_parameters, _pad_columns(scaled_columns, batch)[0], Origins(columns, rows), steps
                )
                forecasts *= stack_parameter(batch_parameters, "unit")[columns, None]
            points[batch_origin_indices, :, targets] = np.where(
                np.isfinite(forecasts), forecasts, points[batch_origin_indices, :, targets]
            )
        return Forecast(points)

    def to_state(self) -> State:
        return {"fitted": [[series_id, parameters] for series_id, parameters in self.series_parameters.items()]}

    def load_state(self, state: State) -> None:
        self.series_parameters = dict(state["fitted"])

    def describe(self) -> str:
        return f"{self.experiment.model.type}: a model for each target of {len(self.series_parameters):,} series\n"


def stack_parameter(parameters: list[Parameters], key: str) -> np.ndarray:
    """Stack the value of `key` of each column into an array of shape [..., column]."""
    return np.array([column_parameters[key] for column_parameters in parameters]).T


def _extract_columns(panel: Panel) -> list[Column]:
    filled = fill_forward(panel.targets, panel.offsets)
    extents = zip(pairwise(panel.offsets.tolist()), panel.start_positions.tolist(), strict=True)
    return [(values, start_position) for (start, stop), start_position in extents for values in filled[start:stop].T]


def _iter_batches(
    columns: dict[int, np.ndarray], get_key: Callable[[int], int], max_values: int
) -> Iterator[list[int]]:
    """Yield batches of column indices with equal keys and similar lengths, which minimizes padding."""
    for _, group in groupby(sorted(columns, key=lambda index: (get_key(index), -len(columns[index]))), get_key):
        remaining = list(group)
        while remaining:
            batch_size = max_values // len(columns[remaining[0]]) + 1
            yield remaining[:batch_size]
            remaining = remaining[batch_size:]


def _pad_columns(columns: dict[int, np.ndarray], batch: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the values, shape [row, column], padded with each column's last value, and the unpadded lengths."""
    lengths = np.array([len(columns[index]) for index in batch])
    rows = np.minimum(np.arange(lengths.max())[:, None], lengths - 1)
    return np.concatenate([columns[index] for index in batch])[rows + np.cumsum(lengths) - lengths], lengths
