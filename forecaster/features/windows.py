"""Extracts input windows and labels from the flat arrays of a panel.

`xp` is the array namespace: NumPy, or its TensorFlow equivalent inside the compiled training loop. `spans` has shape
[window, 4]: the origin's flat row, its series' first flat row, the last readable flat row, and the series index.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from forecaster.core.future_covariates import gather_future_values

WINDOW_SCALE_FLOOR = 0.1


@dataclass(frozen=True)
class WindowShape:
    """The dimensions of a window model's inputs and outputs."""

    n_steps: int
    horizon: int
    n_targets: int
    n_channels: int
    n_future: int
    n_static: int
    calendar_channel_range: tuple[int, int]
    """The (start, stop) indices of the calendar's sine and cosine channels."""
    season: int
    normalizes_windows: bool
    """Whether each window is normalized by its own mean and standard deviation (instance normalization)."""
    quantile_levels: tuple[float, ...] = ()
    """The quantile levels that the model learns, including 0.5; empty for a point forecast."""
    has_mean_output: bool = False
    """Whether the model has an additional last output for the mean, after the median or the quantiles."""
    vintage_channels: tuple[int, ...] = ()
    """The channels of covariates with vintages, whose future values depend on the origin."""
    scale_floor: float = WINDOW_SCALE_FLOOR
    """The scale of a constant window. Its square is added to the variance of every window."""

    @property
    def n_past(self) -> int:
        """The number of past-covariate channels."""
        return self.n_channels - self.n_targets - self.n_future

    @property
    def n_outputs(self) -> int:
        return (len(self.quantile_levels) or 1) + self.has_mean_output

    def to_state(self) -> dict[str, Any]:
        """Return the fields under their stored keys, as `from_state` expects them."""
        return {
            "n_steps": self.n_steps,
            "horizon": self.horizon,
            "n_targets": self.n_targets,
            "n_channels": self.n_channels,
            "n_future": self.n_future,
            "n_static": self.n_static,
            "cycles": self.calendar_channel_range,
            "season": self.season,
            "rescales": self.normalizes_windows,
            "levels": self.quantile_levels,
            "adds_mean": self.has_mean_output,
            "issued": self.vintage_channels,
            "scale_floor": self.scale_floor,
        }

    @staticmethod
    def from_state(state: dict[str, Any]) -> WindowShape:
        return WindowShape(
            n_steps=state["n_steps"],
            horizon=state["horizon"],
            n_targets=state["n_targets"],
            n_channels=state["n_channels"],
            n_future=state["n_future"],
            n_static=state["n_static"],
            calendar_channel_range=tuple(state["cycles"]),
            season=state["season"],
            normalizes_windows=state["rescales"],
            quantile_levels=tuple(state["levels"]),
            has_mean_output=state["adds_mean"],
            vintage_channels=tuple(state["issued"]),
            scale_floor=state["scale_floor"],
        )


class Windows(NamedTuple):
    """A model's inputs. `outputs * scale + level` is in the units of the `EncodedPanel`."""

    past: Any  # [window, n_steps, channel]
    future: Any  # [window, horizon, future covariate]
    static: Any  # [window, static covariate]
    level: Any  # [window, 1, target]
    scale: Any  # [window, 1, target]


def get_history_values(xp: Any, values: Any, spans: Any, shape: WindowShape) -> Any:
    """Gather the input window of each origin.

    Args:
        xp: The array namespace.
        values: Shape [row, channel].
        spans: Shape [window, 4].
        shape: Provides `n_steps` and `season`.
    Returns:
        Shape [window, n_steps, channel], padded as in `get_history_rows`.
    """
    return xp.take(values, get_history_rows(xp, spans, shape), axis=0)


def get_history_rows(xp: Any, spans: Any, shape: WindowShape) -> Any:
    """Return the flat rows of each input window, shape [window, n_steps], ending at the origin.

    A history shorter than `n_steps` is left-padded by repeating its first season, or its first row if it has no
    complete season.
    """
    origin_rows = spans[:, 0:1]
    first_rows = spans[:, 1:2]
    series_rows = origin_rows - first_rows + xp.arange(1 - shape.n_steps, 1, dtype="int32")
    padding_period = xp.where(origin_rows - first_rows + 1 >= shape.season, shape.season, 1)
    return first_rows + xp.where(series_rows < 0, series_rows % padding_period, series_rows)


def extract_windows(
    xp: Any, values: Any, static: Any, spans: Any, shape: WindowShape, targets: Any = None, vintage_values: Any = None
) -> Windows:
    """Extract the model inputs of each origin.

    Args:
        xp: The array namespace.
        values: Shape [row, channel].
        static: Shape [series, static covariate].
        spans: Shape [window, 4].
        shape: The window dimensions.
        targets: Shape [window, n_steps, target]. Replaces the target history in a recursive forecast.
        vintage_values: Shape [window, horizon, vintage channel]. Replaces those channels' future values.
    Returns:
        The windows, with normalized targets if `shape.normalizes_windows`.
    """
    past = get_history_values(xp, values, spans, shape)
    targets = past[:, :, : shape.n_targets] if targets is None else targets
    if shape.normalizes_windows:
        level = xp.mean(targets, axis=1, keepdims=True)
        scale = xp.sqrt(xp.mean(xp.square(targets - level), axis=1, keepdims=True) + shape.scale_floor**2)
        targets = (targets - level) / scale
    else:
        level = xp.zeros_like(targets[:, :1])
        scale = xp.ones_like(targets[:, :1])
    if shape.n_channels > shape.n_targets:
        targets = xp.concatenate([targets, past[:, :, shape.n_targets :]], axis=2)
    future_start = shape.n_channels - shape.n_future
    future = gather_future_values(xp, values, spans, shape.horizon)[0][:, :, future_start:]
    if vintage_values is not None:
        vintage_columns = {channel: shape.n_future + index for index, channel in enumerate(shape.vintage_channels)}
        column_order = [vintage_columns.get(future_start + index, index) for index in range(shape.n_future)]
        future = xp.take(xp.concatenate([future, vintage_values], axis=2), column_order, axis=2)
    return Windows(targets, future, xp.take(static, spans[:, 3], axis=0), level, scale)


def extract_labels(xp: Any, labels: Any, spans: Any, horizon: int) -> tuple[Any, Any]:
    """Extract the target values after each origin.

    Args:
        xp: The array namespace.
        labels: Shape [row, target], NaN where missing.
        spans: Shape [window, 4].
        horizon: The number of steps.
    Returns:
        The labels, with 0 where missing or beyond the span, and the mask of observed labels. Both have shape [window,
            step, target].
    """
    values, is_readable = gather_future_values(xp, labels, spans, horizon)
    is_observed = xp.logical_and(is_readable[:, :, None], xp.logical_not(xp.isnan(values)))
    return xp.where(is_observed, values, xp.zeros_like(values)), is_observed
