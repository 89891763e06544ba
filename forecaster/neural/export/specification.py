"""The preprocessing and postprocessing between the data's units and a network, as plain arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from forecaster.features.windows import WindowShape
from forecaster.models.regression.covariate_effects import PooledEffects


@dataclass(frozen=True)
class TensorSpecification:
    """An input or output of an exported model."""

    name: str
    shape: tuple[int, ...]
    """Without the batch axis."""
    description: str
    labels: tuple[str, ...] = ()
    """For an integer-coded input, the label of each code, starting at 0."""

    @property
    def dtype(self) -> str:
        return "int32" if self.labels else "float32"

    def to_document(self) -> dict[str, Any]:
        """Return the JSON-serializable description of this tensor."""
        document = {"name": self.name, "dtype": self.dtype, "shape": [None, *self.shape], "meaning": self.description}
        return document | ({"labels": list(self.labels)} if self.labels else {})


@dataclass(frozen=True)
class InputSource:
    """An exported input that becomes network channels: scaled, one-hot encoded, or unchanged."""

    tensor: TensorSpecification
    column: str | None = None
    scaler: np.ndarray | None = None
    """[(offset, scale), series, channel]"""
    saturation_limits: np.ndarray | None = None
    """[(low, high, width), channel] of the scaled values."""

    @property
    def channel_count(self) -> int:
        return len(self.tensor.labels) or (self.tensor.shape[1] if len(self.tensor.shape) > 1 else 1)


@dataclass(frozen=True)
class LogTransformParameters:
    """The parameters of `transform: log`."""

    shift: np.ndarray
    floor: np.ndarray
    """[target]"""
    variance_factors: np.ndarray | None
    """[step] after the gap: the multipliers of `log_variance` that convert a median to a mean; or None."""


@dataclass(frozen=True)
class ExportSpecification:
    """All that is needed, besides the network, to build a standalone model."""

    shape: WindowShape
    gap: int
    horizon: int
    series_ids: list[str]
    """The series that index the scalers and `bounds`."""
    history: InputSource
    past: list[InputSource]
    future: list[InputSource]
    static: list[InputSource]
    bounds: np.ndarray
    """[(low, high), series, target]"""
    log_transform: LogTransformParameters | None
    forecasts_mean: bool
    quantiles: list[float]
    """The quantile levels that the run requests, if the network was trained on them."""
    effects: PooledEffects | None
    """Curves of the future channels, without lags or harmonics. The network forecasts the targets without them."""

    @property
    def last_step(self) -> int:
        return self.gap + self.horizon

    @property
    def series_input(self) -> TensorSpecification | None:
        """The series-index input, or None if all series have the same scalers and bounds."""
        scalers = [source.scaler for source in (self.history, *self.past, *self.future) if source.scaler is not None]
        if all(has_identical_rows(table) for pair in (self.bounds, *scalers) for table in pair):
            return None
        return TensorSpecification("series", (), "Which series the window is from", tuple(self.series_ids))

    @property
    def variance_input(self) -> TensorSpecification | None:
        if self.log_transform is None or self.log_transform.variance_factors is None:
            return None
        description = "The square of the logarithm's recent mean change, which turns a median into a mean"
        return TensorSpecification("log_variance", (self.shape.n_targets,), description)

    @property
    def inputs(self) -> list[TensorSpecification]:
        covariates = [source.tensor for source in (*self.past, *self.future, *self.static)]
        return [
            tensor for tensor in (self.history.tensor, self.series_input, *covariates, self.variance_input) if tensor
        ]

    @property
    def outputs(self) -> list[TensorSpecification]:
        forecast_shape = (self.horizon, self.shape.n_targets)
        statistic = "mean" if self.forecasts_mean else "median"
        steps = f"steps {self.gap + 1} to {self.last_step}" if self.horizon > 1 else f"step {self.last_step}"
        tensors = [TensorSpecification("forecast", forecast_shape, f"The {statistic} of {steps} after the origin")]
        if self.quantiles:
            levels = ", ".join(f"{level:g}" for level in self.quantiles)
            tensors.append(
                TensorSpecification(
                    "quantiles", (*forecast_shape, len(self.quantiles)), f"The network's own, uncalibrated: {levels}"
                )
            )
        return tensors


def has_identical_rows(table: np.ndarray) -> bool:
    """Return whether all rows of `table`, one per series, are equal."""
    return bool((table == table[:1]).all())
